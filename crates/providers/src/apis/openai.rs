//! OpenAI's API, which Azure and the compatible servers speak too.

use std::borrow::Cow;

use evalpipe_core::Env;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::wire::{is_under, items, join, said, set_root, text, to_bytes};
use super::{
    Answer, Api, BatchApi, Caching, ChatApi, EmbeddingApi, ModerationApi, Target, Verdict,
    responses,
};
use crate::error::{FaultKind, RowFault, Severities};
use crate::failure::{Failure, filter_severities};
use crate::message::{Echo, Message, PDF, Reply};
use crate::parameters::Parameters;
use crate::tokens::{Tokens, count};

pub(super) const API: Api = Api {
    url_variable: "OPENAI_BASE_URL",
    public_url: |_| Some("https://api.openai.com/v1".into()),
    is_official: |host| is_under(host, &["api.openai.com"]),
    locate: |url, given| {
        Ok(set_root(
            url,
            if given.is_official && given.path.is_empty() { "/v1" } else { given.path },
        ))
    },
    key_variables: &["OPENAI_API_KEY"],
    headers: account,
    model_variable: Some("EVALPIPE_MODEL"),
    seller: "openai",
    chat: |_| Some(&CHAT),
    responses: Some(&responses::RESPONSES),
    batches: Some(BatchApi::File),
    embeddings: Some(EMBEDDINGS),
    moderation: Some(ModerationApi {
        path: "moderations",
        body: |model, text| json!({"model": model, "input": text}),
        read: severities,
    }),
    ..Api::BLANK
};

pub(super) const CHAT: ChatApi = ChatApi {
    url: |target| join(target.model_root, &["chat", "completions"]),
    lacks: &[],
    prepare,
    media: &["image/", PDF, "audio/wav", "audio/mp3"],
    can_stream: true,
    batch_path: "/v1/chat/completions",
    body,
    read,
};

/// A shorter text is never cached. OpenAI says 1,024, and the count here is an estimate.
const SHORTEST_CACHED: u64 = 700;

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

fn body(
    target: &Target,
    messages: Cow<'_, [Message]>,
    mut parameters: Parameters,
) -> Result<Vec<u8>, String> {
    let mut sent = Vec::from_iter(messages.iter().map(Echoed::of));
    if let Some(system) = mark_cache(target, &messages, &mut parameters, "text") {
        sent[0] = Echoed::Extended(system);
    }
    if target.streams {
        parameters.insert("stream".into(), true.into());
        parameters.insert("stream_options".into(), json!({"include_usage": true}));
    }
    Ok(to_bytes(&Body { model: target.model, messages: sent, parameters }))
}

/// Newer models write each whole prompt to their cache, at a higher price, unless they are told
/// what to keep. Gives the first message with the mark, if it is to be kept.
pub(super) fn mark_cache(
    target: &Target,
    messages: &[Message],
    parameters: &mut Parameters,
    part_type: &str,
) -> Option<Json> {
    let takes_marks = target.listing.is_some_and(|listing| listing.takes_cache_marks);
    if target.caching == Caching::Usual
        || !takes_marks
        || parameters.contains_key("prompt_cache_options")
    {
        return None;
    }
    parameters.insert("prompt_cache_options".into(), json!({"mode": "explicit"}));
    let system = messages
        .first()
        .filter(|first| first.is_system() && target.caching == Caching::SystemText)?;
    let text =
        Some(system.content.text()).filter(|text| Tokens::in_text(text) >= SHORTEST_CACHED)?;
    let part =
        json!({"type": part_type, "text": text, "prompt_cache_breakpoint": {"mode": "explicit"}});
    Some(json!({"role": system.role, "content": [part]}))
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
fn account(_: Option<&str>, env: &Env, has_usual_key: bool) -> Vec<(&'static str, String)> {
    let names = [("openai-organization", "OPENAI_ORG_ID"), ("openai-project", "OPENAI_PROJECT_ID")];
    let header = |(header, variable)| Some((header, env.get(variable)?.to_owned()));
    names.into_iter().filter(|_| has_usual_key).filter_map(header).collect()
}

/// Users' data is not to be kept at OpenAI, and all its models take the limit's newer name.
fn prepare(parameters: &mut Parameters, target: &Target) {
    if target.is_official {
        parameters.entry("store").or_insert(false.into());
        if let Some(limit) = parameters.shift_remove("max_tokens") {
            parameters.entry("max_completion_tokens").or_insert(limit);
        }
    }
}

fn read(body: &Json) -> Result<Answer<Reply>, Failure> {
    let choice = &body["choices"][0];
    let (message, ending) = (&choice["message"], text(&choice["finish_reason"]));
    let tokens = tokens(&body["usage"], "prompt_tokens", "completion_tokens");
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

/// The two APIs count alike, under other names.
pub(super) fn tokens(usage: &Json, input_name: &str, output_name: &str) -> Option<Tokens> {
    let input = count(usage.get(input_name).filter(|count| count.is_number())?);
    let details = &usage[format!("{input_name}_details")];
    Some(Tokens {
        input,
        cache_read: count(&details["cached_tokens"]),
        // The second is LiteLLM's name.
        cache_write: count(&details["cache_write_tokens"])
            .max(count(&usage["cache_creation_input_tokens"])),
        audio_input: count(&details["audio_tokens"]),
        // xAI and Google count reasoning only in the total.
        output: count(&usage[output_name]).max(count(&usage["total_tokens"]).saturating_sub(input)),
    })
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
