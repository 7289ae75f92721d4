//! Azure OpenAI: OpenAI's calls, at the v1 API's addresses or a dated API's.

use evalpipe_core::OptionError;
use evalpipe_net::{SignIn, Token};
use reqwest::Url;

use super::wire::{is_under, join, set_root};
use super::{Api, BatchApi, ChatApi, Given, SignInApi, Target, openai, responses};

pub(super) const API: Api = Api {
    url_variable: "AZURE_OPENAI_ENDPOINT",
    locate,
    key_variables: &["AZURE_OPENAI_API_KEY", "AZURE_OPENAI_KEY"],
    key_header: "api-key",
    token_variable: Some("AZURE_OPENAI_AD_TOKEN"),
    model_variable: Some("AZURE_OPENAI_DEPLOYMENT_NAME"),
    limits_each_model: true,
    chat: |_| Some(&ChatApi { prepare: |_, _| {}, ..openai::CHAT }),
    responses: Some(&ChatApi { url: responses_url, ..responses::RESPONSES }),
    batches: Some(BatchApi::File),
    embeddings: Some(openai::EMBEDDINGS),
    ..SERVICE
};

/// What all of Azure's AI services have in common.
pub(super) const SERVICE: Api = Api {
    is_official: |host| {
        is_under(
            host,
            &["azure.com", "azure.us", "azure.cn", "azure-api.net", "cognitive.microsoft.com"],
        )
    },
    sign_in: Some(SignInApi {
        find: |root, _, env| Ok(Token::entra(env, &entra_scope(root)).map(SignIn::Bearer)),
        advice: "install `az` and run `az login`, or set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET",
    }),
    seller: "azure",
    ..Api::BLANK
};

/// The first dated version with the Responses API.
const FIRST_WITH_RESPONSES: &str = "2025-03-01-preview";

/// Foundry has a scope of its own, and so have the US government's cloud and China's.
fn entra_scope(url: &Url) -> String {
    let is_in = |cloud: &&str| url.host_str().is_some_and(|host| host.ends_with(cloud));
    let cloud = [".azure.us", ".azure.cn"].into_iter().find(is_in).unwrap_or(".azure.com");
    let is_foundry = url.path().contains("/api/projects/") || url.path().ends_with("/anthropic/v1");
    format!("https://{}{cloud}/.default", if is_foundry { "ai" } else { "cognitiveservices" })
}

fn locate(url: &mut Url, given: &Given) -> Result<Url, OptionError> {
    let version = given.version.or(given.env.get("AZURE_OPENAI_API_VERSION")).map(str::trim);
    // Projects have only the v1 API, and the versions of `/models` are not OpenAI's.
    let is_v1 = given.path.ends_with("/openai/v1")
        || given.path.ends_with("/models")
        || given.path.contains("/api/projects/");
    let date =
        version.filter(|version| !is_v1 && version.starts_with(|c: char| c.is_ascii_digit()));
    set_version(url, date);
    let resource = given.path.split_once("/openai/").map_or(given.path, |(resource, _)| resource);
    let root =
        format!("{}/openai", resource.trim_end_matches("/openai").trim_end_matches("/models"));
    Ok(match date {
        Some(_) => join(&set_root(url, &root), &["deployments", given.model]),
        None => set_root(url, &format!("{root}/v1")),
    })
}

/// Where the dated version is too old for the Responses API, it is called under v1.
fn responses_url(target: &Target) -> Url {
    let mut root = target.root.clone();
    let version = root.query_pairs().find(|(key, _)| key == "api-version");
    if version.is_some_and(|(_, date)| &*date < FIRST_WITH_RESPONSES) {
        set_version(&mut root, None);
        return join(&root, &["v1", "responses"]);
    }
    join(&root, &["responses"])
}

pub(super) fn set_version(url: &mut Url, version: Option<&str>) {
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
    #[test]
    fn a_token_is_for_the_cloud_of_the_endpoint() {
        let scope = |url: &str| super::entra_scope(&url.parse().unwrap());
        assert_eq!(
            scope("https://a.openai.azure.us"),
            "https://cognitiveservices.azure.us/.default"
        );
        assert_eq!(
            scope("https://a.services.ai.azure.com/api/projects/p/openai/v1"),
            "https://ai.azure.com/.default"
        );
        assert_eq!(
            scope("https://a.azure-api.net"),
            "https://cognitiveservices.azure.com/.default"
        );
    }
}
