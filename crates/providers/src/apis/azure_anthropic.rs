//! Claude in Microsoft Foundry: Anthropic's calls, with Azure's sign-in.

use super::wire::set_root;
use super::{Api, anthropic, azure};

pub(super) const API: Api = Api {
    url_variable: "ANTHROPIC_FOUNDRY_BASE_URL",
    locate: |url, given| {
        let resource = given.path.trim_end_matches("/v1").trim_end_matches("/anthropic");
        Ok(set_root(url, &format!("{resource}/anthropic/v1")))
    },
    key_variables: &["ANTHROPIC_FOUNDRY_API_KEY"],
    key_header: "x-api-key",
    headers: anthropic::API.headers,
    limits_each_model: true,
    chat: anthropic::API.chat,
    ..azure::SERVICE
};
