//! OpenAI's API, which Azure and the compatible servers speak too.

use evalpipe_core::Env;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::wire::items;
use super::wire::{said, set_root, text, to_bytes};
use super::{Api, BatchApi, ChatApi, EmbeddingApi, ModerationApi};
use crate::Echo;
use crate::adapt::Parameters;
use crate::failure::{Failure, filter_severities};
use crate::http::join;
use crate::ledger::{Tokens, count};
use crate::message::PDF;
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
    media: &["image/", PDF, "audio/wav", "audio/mp3"],
    body: |model, messages, parameters| {
        let messages = messages.iter().map(Echoed::of).collect();
        to_bytes(&Body { model, messages, parameters })
    },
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
    messages: Vec<Echoed<'a>>,
    #[serde(flatten)]
    parameters: Parameters,
}

/// A message with what its server wants back.
#[derive(Serialize)]
#[serde(untagged)]
enum Echoed<'a> {
    Plain(&'a Message),
    Extended(Json),
}

impl Echoed<'_> {
    fn of(message: &Message) -> Echoed<'_> {
        let Some(Echo::Chat(fields)) = &message.echo else { return Echoed::Plain(message) };
        let mut extended = json!(message);
        for (name, value) in fields.iter().filter(|(name, _)| *name != "tool_calls") {
            extended[name] = value.clone();
        }
        let signed = fields.get("tool_calls").map_or(&[][..], items);
        for (call, signature) in
            extended["tool_calls"].as_array_mut().into_iter().flatten().zip(signed)
        {
            if !signature.is_null() {
                call["extra_content"] = signature.clone();
            }
        }
        Echoed::Extended(extended)
    }
}

/// The reasoning as DeepSeek, OpenRouter and LiteLLM name it, and Google's signature of each call.
fn echo(message: &Json) -> Option<Echo> {
    let names = ["reasoning_content", "reasoning_details", "thinking_blocks"];
    let given = names.into_iter().filter(|name| !message[name].is_null());
    let mut fields =
        Parameters::from_iter(given.map(|name| (name.to_owned(), message[name].clone())));
    let signatures = items(&message["tool_calls"]).iter().map(|call| call["extra_content"].clone());
    fields.insert("tool_calls".into(), signatures.collect());
    Some(Echo::Chat(fields))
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
        said(body, Reply { logprobs, model, ..Reply::default() }, || echo(message))
    };
    Ok(Answer { tokens, verdict })
}

/// OpenAI gives a flag and a confidence. The flag chooses the half of the scale, so that exactly
/// the flagged texts are defects, and the confidence the place within it.
fn severities(body: &Json) -> Severities {
    let result = &body["results"][0];
    let severity = |prefixes: &[&str]| {
        let scores = result["category_scores"].as_object()?.iter();
        let matching =
            scores.filter(|(name, _)| prefixes.iter().any(|prefix| name.starts_with(prefix)));
        matching
            .filter_map(|(name, score)| {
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
