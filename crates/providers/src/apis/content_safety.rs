//! Azure AI Content Safety.

use evalpipe_core::OptionError;
use reqwest::Url;
use serde_json::{Value as Json, json};

use super::wire::{items, set_root};
use super::{Api, Given, ModerationApi, azure};
use crate::error::Severities;

pub(super) const API: Api = Api {
    url_variable: "CONTENT_SAFETY_ENDPOINT",
    locate,
    key_variables: &["CONTENT_SAFETY_KEY"],
    key_header: "ocp-apim-subscription-key",
    only_model: Some("text-analysis"),
    moderation: Some(ModerationApi {
        path: "text:analyze",
        body: |_, text| json!({"text": text, "outputType": "EightSeverityLevels"}),
        read: severities,
    }),
    ..azure::SERVICE
};

fn locate(url: &mut Url, given: &Given) -> Result<Url, OptionError> {
    azure::set_version(url, Some(given.version.unwrap_or("2024-09-01")));
    Ok(set_root(url, &format!("{}/contentsafety", given.path.trim_end_matches("/contentsafety"))))
}

fn severities(body: &Json) -> Severities {
    let severity = |category: &str| {
        let found =
            items(&body["categoriesAnalysis"]).iter().find(|item| item["category"] == category);
        u8::try_from(found?["severity"].as_u64()?).ok().filter(|severity| *severity <= 7)
    };
    Severities {
        hate: severity("Hate"),
        violence: severity("Violence"),
        self_harm: severity("SelfHarm"),
        sexual: severity("Sexual"),
    }
}
