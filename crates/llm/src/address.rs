//! Where a model is served, and which key may be sent there.

use evalpipe_core::{Env, OptionError};
use reqwest::Url;

use crate::http::{is_loopback, join};
use crate::{ModelSettings, Provider};

const AZURE_DOMAINS: &[&str] =
    &["azure.com", "azure.us", "azure.cn", "azure-api.net", "cognitive.microsoft.com"];

/// What a provider's own tools assume.
pub(crate) struct Conventions {
    pub url_variable: &'static str,
    pub key_variables: &'static [&'static str],
    pub key_header: &'static str,
    /// Where it takes Entra tokens, their scope.
    pub scope: Option<&'static str>,
    public_url: Option<&'static str>,
    domains: &'static [&'static str],
}

impl Provider {
    pub(crate) fn conventions(self) -> Conventions {
        let scope = Some("https://cognitiveservices.azure.com/.default");
        match self {
            Provider::OpenAi => Conventions {
                url_variable: "OPENAI_BASE_URL",
                key_variables: &["OPENAI_API_KEY"],
                key_header: "authorization",
                scope: None,
                public_url: Some("https://api.openai.com/v1"),
                domains: &["api.openai.com"],
            },
            Provider::Azure => Conventions {
                url_variable: "AZURE_OPENAI_ENDPOINT",
                key_variables: &["AZURE_OPENAI_API_KEY", "AZURE_OPENAI_KEY"],
                key_header: "api-key",
                scope,
                public_url: None,
                domains: AZURE_DOMAINS,
            },
            Provider::Anthropic => Conventions {
                url_variable: "ANTHROPIC_BASE_URL",
                key_variables: &["ANTHROPIC_API_KEY"],
                key_header: "x-api-key",
                scope: None,
                public_url: Some("https://api.anthropic.com"),
                domains: &["api.anthropic.com"],
            },
            Provider::Gemini => Conventions {
                url_variable: "GOOGLE_GEMINI_BASE_URL",
                key_variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
                key_header: "x-goog-api-key",
                scope: None,
                public_url: Some("https://generativelanguage.googleapis.com"),
                domains: &["generativelanguage.googleapis.com"],
            },
            Provider::AzureContentSafety => Conventions {
                url_variable: "CONTENT_SAFETY_ENDPOINT",
                key_variables: &["CONTENT_SAFETY_KEY"],
                key_header: "ocp-apim-subscription-key",
                scope,
                public_url: None,
                domains: AZURE_DOMAINS,
            },
        }
    }
}

pub(crate) struct Address {
    /// The API's root, under which `files` and `batches` lie.
    pub root: Url,
    /// The root of calls to the model. It differs only for Azure's dated API.
    pub model_root: Url,
    /// The provider itself serves it.
    pub official: bool,
    /// The provider's usual key may go there without being named.
    pub trusted: bool,
}

impl Address {
    pub fn new(settings: &ModelSettings, name: &str, env: &Env) -> Result<Address, OptionError> {
        let conventions = settings.provider.conventions();
        let variable = conventions.url_variable;
        let usual = env.get(variable).or(conventions.public_url);
        let given = settings.base_url.as_deref().filter(|url| !url.trim().is_empty());
        let mut url = match (given, usual) {
            (Some(text), _) => parse(text, "`base_url`")?,
            (None, Some(text)) => parse(text, variable)?,
            (None, None) => {
                let message =
                    format!("give the resource's address as `base_url`, or set {variable}");
                return Err(OptionError::at("base_url", message));
            }
        };

        let host = format!(".{}", url.host_str().unwrap_or_default());
        let official =
            conventions.domains.iter().any(|domain| host.ends_with(&format!(".{domain}")));
        let is_usual = usual.and_then(|text| parse(text, "").ok()).map(|usual| usual.origin());
        let trusted = (official && url.scheme() == "https")
            || is_loopback(&url)
            || is_usual == Some(url.origin());

        // People paste the address of the call as often as that of the API.
        let full = url.path().trim_end_matches('/').to_owned();
        let calls = ["/chat/completions", "/embeddings", "/messages", "/moderations"];
        let path = calls.iter().find_map(|call| full.strip_suffix(call)).unwrap_or(&full);
        let pasted_version = url.query_pairs().find(|(key, _)| key == "api-version");
        let version = settings.api_version.clone().or(pasted_version.map(|(_, v)| v.into_owned()));
        let mut dated = false;
        let root = match settings.provider {
            Provider::OpenAi if official && path.is_empty() => "/v1".to_owned(),
            Provider::OpenAi => path.to_owned(),
            Provider::Anthropic => format!("{}/v1", path.trim_end_matches("/v1")),
            Provider::Gemini
                if path.rsplit('/').next().is_some_and(|end| end.starts_with("v1")) =>
            {
                path.to_owned()
            }
            Provider::Gemini => format!("{path}/v1beta"),
            Provider::AzureContentSafety => {
                set_version(&mut url, Some(version.as_deref().unwrap_or("2023-10-01")));
                format!("{}/contentsafety", path.trim_end_matches("/contentsafety"))
            }
            Provider::Azure => {
                let version =
                    version.as_deref().or(env.get("AZURE_OPENAI_API_VERSION")).map(str::trim);
                let version = version
                    .filter(|v| v.starts_with(|c: char| c.is_ascii_digit()))
                    .filter(|_| !path.ends_with("/openai/v1"));
                dated = version.is_some();
                set_version(&mut url, version);
                let resource = path.split_once("/openai/").map_or(path, |(resource, _)| resource);
                let resource = resource.trim_end_matches("/openai");
                format!("{resource}/openai{}", if dated { "" } else { "/v1" })
            }
        };
        url.set_path(&root);
        let model_root = if dated { join(&url, &["deployments", name]) } else { url.clone() };
        Ok(Address { root: url, model_root, official, trusted })
    }
}

/// The address without credentials or query, for messages.
pub(crate) fn shown(url: &Url) -> String {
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

fn set_version(url: &mut Url, version: Option<&str>) {
    let mut pairs: Vec<_> = url.query_pairs().into_owned().collect();
    pairs.retain(|(key, _)| key != "api-version");
    pairs.extend(version.map(|version| ("api-version".to_owned(), version.to_owned())));
    url.set_query(None);
    if !pairs.is_empty() {
        url.query_pairs_mut().extend_pairs(pairs);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
    }
}
