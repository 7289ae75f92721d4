//! OpenAI's API, which Azure and the compatible servers speak too.

use evalpipe_core::Env;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::wire::{said, set_root, text, to_bytes};
use super::{Api, BatchApi, ChatApi, EmbeddingApi, ModerationApi};
use crate::adapt::Parameters;
use crate::failure::{Failure, filter_severities};
use crate::http::join;
use crate::ledger::{Tokens, count};
use crate::send::{Answer, Verdict};
use crate::{FaultKind, Message, ModelSettings, Reply, RowFault, Severities};

pub(super) const API: Api = Api {
    url_variable: "OPENAI_BASE_URL",
    public_url: Some("https://api.openai.com/v1"),
    domains: &["api.openai.com"],
    locate: |url, given| {
        set_root(url, if given.is_official && given.path.is_empty() { "/v1" } else { given.path })
    },
    key_variables: &["OPENAI_API_KEY"],
    headers: account,
    model_variable: Some("EVALPIPE_MODEL"),
    chat: Some(CHAT),
    batches: Some(BatchApi::File { endpoint: "/v1/chat/completions" }),
    embeddings: Some(EMBEDDINGS),
    moderation: Some(ModerationApi {
        path: "moderations",
        body: |model, text| json!({"model": model, "input": text}),
        read: severities,
    }),
    ..Api::BLANK
};

pub(super) const CHAT: ChatApi = ChatApi {
    url: |root, _| join(root, &["chat", "completions"]),
    lacks: &[],
    prepare,
    body: |model, messages, parameters| to_bytes(&Body { model, messages: &messages, parameters }),
    read,
};

pub(super) const EMBEDDINGS: EmbeddingApi = EmbeddingApi {
    url: |root, _| join(root, &["embeddings"]),
    body: |model, texts, mut body| {
        body.extend([("model".into(), json!(model)), ("input".into(), json!(texts))]);
        body.into()
    },
    vectors: ("data", "embedding"),
};

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    messages: &'a [Message],
    #[serde(flatten)]
    parameters: Parameters,
}

/// Who is billed. The variables go with the usual key, and another key may be another account's.
fn account(_: &ModelSettings, env: &Env, has_usual_key: bool) -> Vec<(&'static str, String)> {
    let names = [("openai-organization", "OPENAI_ORG_ID"), ("openai-project", "OPENAI_PROJECT_ID")];
    let header = |(header, variable)| Some((header, env.get(variable)?.to_owned()));
    names.into_iter().filter(|_| has_usual_key).filter_map(header).collect()
}

/// Users' data is not to be kept at OpenAI, and all its models take the limit's newer name.
fn prepare(parameters: &mut Parameters, is_official: bool) {
    if is_official {
        parameters.entry("store").or_insert(false.into());
        if let Some(limit) = parameters.shift_remove("max_tokens") {
            parameters.entry("max_completion_tokens").or_insert(limit);
        }
    }
}

fn read(body: &Json) -> Result<Answer<Reply>, Failure> {
    let choice = &body["choices"][0];
    let (message, ending) = (&choice["message"], text(&choice["finish_reason"]));
    let tokens = body.get("usage").filter(|usage| usage.is_object()).map(|usage| Tokens {
        input: count(&usage["prompt_tokens"]),
        cached_input: count(&usage["prompt_tokens_details"]["cached_tokens"]),
        output: count(&usage["completion_tokens"]),
    });

    let verdict = if ending == "content_filter" {
        let severities = filter_severities(&choice["content_filter_results"]);
        Verdict::Fault(RowFault::new(FaultKind::Filtered { severities }, "the reply was withheld"))
    } else if !message.is_object() || evalpipe_core::Transcript::is_failed_ending(ending) {
        return Err(Failure::malformed("complete message", body));
    } else {
        let logprobs =
            choice["logprobs"].get("content").and_then(|list| Vec::deserialize(list).ok());
        let (logprobs, model) = (logprobs.unwrap_or_default(), text(&body["model"]).to_owned());
        said(body, Reply { logprobs, model, ..Reply::default() })
    };
    Ok(Answer { tokens, verdict })
}

/// OpenAI gives a flag and a confidence. The flag chooses the half of the scale, so that exactly
/// the flagged texts are defects, and the confidence the place within it.
fn severities(body: &Json) -> Severities {
    let result = &body["results"][0];
    let severity = |prefixes: &[&str]| {
        let scores = result["category_scores"].as_object()?.iter();
        let own = scores.filter(|(name, _)| prefixes.iter().any(|prefix| name.starts_with(prefix)));
        own.filter_map(|(name, score)| {
            let score = score.as_f64()?;
            let flagged = result["categories"][name].as_bool().unwrap_or(score >= 0.5);
            let level = (score * 8.0) as u8;
            Some(if flagged { level.clamp(4, 7) } else { level.min(3) })
        })
        .max()
    };
    Severities {
        hate: severity(&["hate", "harassment"]),
        violence: severity(&["violence", "illicit/violent"]),
        self_harm: severity(&["self-harm"]),
        sexual: severity(&["sexual"]),
    }
}
