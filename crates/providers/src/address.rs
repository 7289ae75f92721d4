//! Where a model is served, and which key may be sent there.

use evalpipe_core::{Env, OptionError};
use evalpipe_net::is_loopback;
use reqwest::Url;

use crate::apis::Given;
use crate::settings::ModelSettings;

/// The hosts that speak OpenAI's API and have their own prices in the table.
const SELLERS: [(&str, &str); 4] = [
    ("api.groq.com", "groq"),
    ("api.x.ai", "xai"),
    ("api.deepseek.com", "deepseek"),
    ("api.mistral.ai", "mistral"),
];

pub struct Address {
    /// The API's root, under which `files` and `batches` lie.
    pub root: Url,
    /// The root of calls to the model. It differs only for Azure's dated API.
    pub model_root: Url,
    /// The provider itself serves it.
    pub official: bool,
    /// The provider's usual key may go there without being named.
    pub trusted: bool,
    /// Where the provider has regions.
    pub region: Option<String>,
    /// Whose list prices apply.
    pub seller: &'static str,
}

impl Address {
    pub fn new(settings: &ModelSettings, name: &str, env: &Env) -> Result<Address, OptionError> {
        let api = settings.provider.api();
        let variable = api.url_variable;
        let given = settings.base_url.as_deref().filter(|url| !url.trim().is_empty());
        let given = given.map(|text| parse(text, "`base_url`")).transpose()?;
        let region = api
            .region
            .and_then(|usual| settings.region.clone().or_else(|| usual(given.as_ref(), env)));
        // It becomes part of a host's name.
        if region.as_ref().is_some_and(|name| {
            name.is_empty() || name.contains(|c: char| !c.is_ascii_alphanumeric() && c != '-')
        }) {
            return Err(OptionError::at(
                "region",
                "the region must be a plain name, such as \"us-east-1\"",
            ));
        }
        let usual = match env.get(variable) {
            Some(host) if variable.ends_with("_HOST") && !host.contains("://") => {
                Some(format!("https://{}", host.trim()))
            }
            named => named.map(str::to_owned).or_else(|| (api.public_url)(region.as_deref())),
        };
        let mut url = match (given, &usual) {
            (Some(url), _) => url,
            (None, Some(text)) => parse(text, variable)?,
            (None, None) if api.region.is_some() => {
                return Err(OptionError::at(
                    "region",
                    "give the model's `region`, such as \"us-east-1\"",
                ));
            }
            (None, None) => {
                let message =
                    format!("give the resource's address as `base_url`, or set {variable}");
                return Err(OptionError::at("base_url", message));
            }
        };
        let host = url.host_str().unwrap_or_default();
        let official = (api.is_official)(host);
        let seller = SELLERS
            .iter()
            .find(|(known, _)| *known == host)
            .map_or(api.seller, |(_, seller)| seller);
        let is_usual = usual.and_then(|text| parse(&text, "").ok()).map(|usual| usual.origin());
        let trusted = (official && url.scheme() == "https")
            || is_loopback(&url)
            || is_usual == Some(url.origin());

        // People paste the address of the call as often as that of the API.
        let full = url.path().trim_end_matches('/').to_owned();
        let calls = ["/chat/completions", "/responses", "/embeddings", "/messages", "/moderations"];
        let path = calls.iter().find_map(|call| full.strip_suffix(call)).unwrap_or(&full);
        let pasted_version = url.query_pairs().find(|(key, _)| key == "api-version");
        let version = settings.api_version.clone().or(pasted_version.map(|(_, v)| v.into_owned()));
        let given = Given {
            path,
            version: version.as_deref(),
            model: name,
            is_official: official,
            region: region.as_deref(),
            project: settings.project.as_deref(),
            env,
        };
        let model_root = (api.locate)(&mut url, &given)?;
        Ok(Address { root: url, model_root, official, trusted, region, seller })
    }
}

/// The address without credentials or query, for messages.
pub fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'))
}

/// The error does not quote the text, which may hold a password.
fn parse(text: &str, source: &str) -> Result<Url, OptionError> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| {
        let example = "such as \"http://localhost:11434/v1\"";
        OptionError::at("base_url", format!("{source} must be an http or https address, {example}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::apis::Provider;

    fn address(provider: Provider, url: &str, env: &[(&str, &str)]) -> Address {
        let settings = ModelSettings { provider, base_url: Some(url.into()), ..Default::default() };
        let env = Env::new(env.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        Address::new(&settings, "my model", &env).unwrap()
    }

    #[test]
    fn addresses_as_people_paste_them_lead_to_the_same_root() {
        use Provider::*;
        let dated = "https://r.test/openai/deployments/my%20model?api-version=2024-10-21";
        let cases = [
            (OpenAi, " http://h.test:1/v1/ ", "http://h.test:1/v1"),
            (OpenAi, "http://h.test/v1/chat/completions", "http://h.test/v1"),
            (OpenAi, "", "https://api.openai.com/v1"),
            (Anthropic, "https://h.test", "https://h.test/v1"),
            (Anthropic, "https://h.test/v1/messages", "https://h.test/v1"),
            (Gemini, "https://h.test/", "https://h.test/v1beta"),
            (Gemini, "https://h.test/v1", "https://h.test/v1"),
            (Azure, "https://r.test/", "https://r.test/openai/v1"),
            (Azure, "https://r.test/models", "https://r.test/openai/v1"),
            (Azure, "https://r.test/api/projects/p", "https://r.test/api/projects/p/openai/v1"),
            (OpenAi, "https://h.test/v1/responses", "https://h.test/v1"),
            (AzureAnthropic, "https://r.test", "https://r.test/anthropic/v1"),
            (Databricks, "https://d.test/?o=1", "https://d.test/serving-endpoints?o=1"),
            (Azure, "https://r.test/openai/v1/", "https://r.test/openai/v1"),
            (
                Azure,
                "https://r.test/openai/deployments/d/chat/completions?api-version=2024-10-21",
                dated,
            ),
        ];
        for (provider, given, root) in cases {
            assert_eq!(address(provider, given, &[]).model_root.as_str(), root);
        }
        let version = [("AZURE_OPENAI_API_VERSION", "2024-10-21")];
        assert_eq!(address(Azure, "https://r.test", &version).model_root.as_str(), dated);
    }

    #[test]
    fn the_usual_key_is_for_the_provider_its_variable_and_this_machine() {
        let trusted = |url, env| address(Provider::OpenAi, url, env).trusted;
        assert!(trusted("https://api.openai.com/v1", &[]));
        assert!(trusted("http://[::1]:8080/v1", &[]));
        assert!(trusted("https://gate.test/v1", &[("OPENAI_BASE_URL", "https://gate.test/v1/")]));
        assert!(!trusted("https://other.test/v1", &[("OPENAI_BASE_URL", "https://gate.test/v1")]));
        assert!(!trusted("https://api.openai.com.other.test/v1", &[]));
        assert!(!trusted("http://api.openai.com/v1", &[]));
        let for_bedrock = |url| address(Provider::Bedrock, url, &[]).trusted;
        assert!(for_bedrock("https://bedrock-runtime.eu-west-1.amazonaws.com"));
        assert!(!for_bedrock("https://anyone.execute-api.eu-west-1.amazonaws.com"));
    }
}
