//! Where a model is served, and which key may be sent there.

use evalpipe_core::{Env, OptionError};
use evalpipe_net::is_loopback;
use reqwest::Url;

use crate::ModelSettings;
use crate::providers::Given;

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
        let api = settings.provider.api();
        let variable = api.url_variable;
        let usual = env.get(variable).or(api.public_url);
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
        let official = api.domains.iter().any(|domain| host.ends_with(&format!(".{domain}")));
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
        let given =
            Given { path, version: version.as_deref(), model: name, is_official: official, env };
        let model_root = (api.locate)(&mut url, &given);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Provider;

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
