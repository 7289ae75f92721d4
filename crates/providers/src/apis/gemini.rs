//! Gemini's `generateContent`.

use std::borrow::Cow;

use evalpipe_core::OptionError;
use reqwest::Url;
use serde_json::{Value as Json, json};

use super::wire::{
    arguments, as_list, declare, is_under, items, join, parts, push_turn, said, set_root,
    split_system, text, to_bytes,
};
use super::{Answer, Api, BatchApi, ChatApi, EmbeddingApi, Given, Target, Verdict};
use crate::error::{FaultKind, RowFault, Severities};
use crate::failure::Failure;
use crate::message::{Echo, Message, PDF, Part, Reply, TokenLogprob};
use crate::parameters::{self, Parameters};
use crate::tokens::{Tokens, count};

pub(super) const API: Api = Api {
    url_variable: "GOOGLE_GEMINI_BASE_URL",
    public_url: |_| Some("https://generativelanguage.googleapis.com".into()),
    is_official: |host| is_under(host, &["generativelanguage.googleapis.com"]),
    locate,
    key_variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
    key_header: "x-goog-api-key",
    seller: "gemini",
    chat: |_| Some(&GENERATE),
    batches: Some(BatchApi::Operation),
    embeddings: Some(EmbeddingApi {
        url: |root, model| model_url(root, model, "batchEmbedContents"),
        body: embedding_body,
        vectors: ("embeddings", "values"),
    }),
    ..Api::BLANK
};

pub(super) const GENERATE: ChatApi = ChatApi {
    url: |target| generate_url(target.model_root, target),
    lacks: &["logit_bias", "parallel_tool_calls", "n", "store", "user"],
    prepare: |_, _| {},
    media: &MEDIA,
    can_stream: true,
    batch_path: "",
    body: |target, messages, parameters| Ok(to_bytes(&body(target.model, &messages, parameters)?)),
    read,
};

const MEDIA: [&str; 16] = [
    "image/png",
    "image/jpeg",
    "image/webp",
    "image/gif",
    "image/heic",
    "image/heif",
    PDF,
    "audio/wav",
    "audio/mp3",
    "audio/aiff",
    "audio/aac",
    "audio/ogg",
    "audio/flac",
    "audio/mp4",
    "audio/m4a",
    "audio/webm",
];
/// Gemini 3 rejects a function call without its own signature, or this stand-in for one.
const UNSIGNED: &str = "skip_thought_signature_validator";

const RENAMED: [(&str, &str); 8] = [
    ("max_tokens", "maxOutputTokens"),
    ("max_completion_tokens", "maxOutputTokens"),
    ("top_p", "topP"),
    ("top_k", "topK"),
    ("frequency_penalty", "frequencyPenalty"),
    ("presence_penalty", "presencePenalty"),
    ("logprobs", "responseLogprobs"),
    ("top_logprobs", "logprobs"),
];

const BLOCKED: [&str; 8] = [
    "SAFETY",
    "RECITATION",
    "PROHIBITED_CONTENT",
    "SPII",
    "BLOCKLIST",
    "IMAGE_SAFETY",
    "IMAGE_PROHIBITED_CONTENT",
    "IMAGE_RECITATION",
];

fn locate(url: &mut Url, &Given { path, .. }: &Given) -> Result<Url, OptionError> {
    let has_version = path.rsplit('/').next().is_some_and(|end| end.starts_with("v1"));
    Ok(set_root(url, &format!("{path}{}", if has_version { "" } else { "/v1beta" })))
}

pub(super) fn generate_url(root: &Url, target: &Target) -> Url {
    if !target.streams {
        return model_url(root, target.model, "generateContent");
    }
    let mut url = model_url(root, target.model, "streamGenerateContent");
    url.query_pairs_mut().append_pair("alt", "sse");
    url
}

pub(super) fn model_url(root: &Url, model: &str, method: &str) -> Url {
    join(root, &["models", &format!("{}:{method}", model.trim_start_matches("models/"))])
}

fn embedding_body(model: &str, texts: &[String], mut parameters: Parameters) -> Json {
    if let Some(size) = parameters.shift_remove("dimensions") {
        parameters.insert("outputDimensionality".into(), size);
    }
    let mut request = Json::from(parameters);
    request["model"] = format!("models/{}", model.trim_start_matches("models/")).into();
    let requests = texts.iter().map(|text| {
        request["content"] = json!({"parts": [{"text": text}]});
        request.clone()
    });
    json!({"requests": requests.collect::<Json>()})
}

fn body(model: &str, messages: &[Message], parameters: Parameters) -> Result<Json, String> {
    let (system, others) = split_system(messages);
    let mut turns = Vec::new();
    for (position, message) in others.iter().enumerate() {
        let role = if message.role == "assistant" { "model" } else { "user" };
        push_turn(&mut turns, role, "parts", message_parts(message, &others[..position]));
    }
    let mut body = json!({"contents": turns});
    if let Some(system) = system {
        body["systemInstruction"] = json!({"parts": [{"text": system}]});
    }

    let mut config = json!({});
    if parameters::wants_json(&parameters) {
        config["responseMimeType"] = "application/json".into();
    }
    if let Some(schema) = parameters::schema(&parameters) {
        config["responseJsonSchema"] = schema.clone();
    }
    for (name, value) in parameters {
        match name.as_str() {
            "response_format" => {}
            "stop" => config["stopSequences"] = as_list(value),
            "reasoning_effort" => config["thinkingConfig"] = thinking(model, value)?,
            "safety_settings" | "safetySettings" => body["safetySettings"] = value,
            "tools" => {
                let declared = |tool| declare(tool, "parametersJsonSchema");
                let functions: Vec<_> = items(&value).iter().filter_map(declared).collect();
                let functions =
                    (!functions.is_empty()).then(|| json!({"functionDeclarations": functions}));
                let others = items(&value).iter().filter(|tool| tool.get("function").is_none());
                body["tools"] = functions.into_iter().chain(others.cloned()).collect();
            }
            "tool_choice" => {
                let choice = match value.as_str() {
                    Some("required") => json!({"mode": "ANY"}),
                    Some(mode) => json!({"mode": mode.to_uppercase()}),
                    None => {
                        json!({"mode": "ANY", "allowedFunctionNames": [value["function"]["name"]]})
                    }
                };
                body["toolConfig"] = json!({"functionCallingConfig": choice});
            }
            name => {
                let renamed = RENAMED.iter().find(|(from, _)| *from == name);
                config[renamed.map_or(name, |(_, to)| to)] = value;
            }
        }
    }
    body["generationConfig"] = config;
    Ok(body)
}

/// Gemini 2 takes a budget of tokens, and later models a level.
fn thinking(model: &str, effort: Json) -> Result<Json, String> {
    let generation =
        model.split_once("gemini-").and_then(|(_, rest)| rest.chars().next()?.to_digit(10));
    let budget = match (text(&effort), generation) {
        ("none", Some(3..)) => {
            return Err("it cannot stop thinking, so `reasoning_effort` cannot be \"none\". Use \"minimal\" or \"low\"".into());
        }
        ("none", _) => 0,
        (_, None | Some(3..)) => return Ok(json!({"thinkingLevel": effort})),
        ("minimal", _) => 512,
        ("low", _) => 1024,
        ("medium", _) => 8192,
        ("high", _) => 24_576,
        _ => {
            return Err(format!(
                "`reasoning_effort` cannot be {effort}. Use none, minimal, low, medium or high"
            ));
        }
    };
    Ok(json!({"thinkingBudget": budget}))
}

fn message_parts(message: &Message, earlier: &[Cow<'_, Message>]) -> Vec<Json> {
    if message.role == "tool" {
        return vec![function_response(message, earlier)];
    }
    if let Some(Echo::Gemini(parts)) = &message.echo {
        return parts.clone();
    }
    let content = parts(&message.content).into_iter().map(|part| match (part.inline(), &part) {
        (Some((media, data)), _) => json!({"inlineData": {"mimeType": media, "data": data}}),
        (None, Part::Image { image_url }) => {
            json!({"fileData": {"mimeType": image_type(&image_url.url), "fileUri": image_url.url}})
        }
        (None, Part::Text { text }) => json!({"text": text}),
        (None, other) => json!(other),
    });
    let calls = message.tool_calls.iter().map(|call| {
        let function = json!({"name": call["function"]["name"], "args": arguments(call)});
        json!({"functionCall": function, "thoughtSignature": UNSIGNED})
    });
    content.chain(calls).collect()
}

/// Vertex wants the type of an image that it fetches.
fn image_type(url: &str) -> &'static str {
    let path = url.split(['?', '#']).next().unwrap_or_default().to_ascii_lowercase();
    let known = MEDIA
        .into_iter()
        .find(|kind| kind.strip_prefix("image/").is_some_and(|ending| path.ends_with(ending)));
    known.unwrap_or("image/jpeg")
}

/// A result is matched to its call by name, and by id only if the model gave one. Ids may repeat.
fn function_response(message: &Message, earlier: &[Cow<'_, Message>]) -> Json {
    let id = message.tool_call_id.as_deref();
    let asked = earlier.iter().rev().find_map(|asking| {
        Some((asking, asking.tool_calls.iter().find(|call| call["id"].as_str() == id)?))
    });
    let name = asked.map(|(_, call)| text(&call["function"]["name"])).or(message.name.as_deref());
    let mut response = json!({"name": name, "response": {"output": message.content.text()}});
    if let Some(Echo::Gemini(parts)) = asked.and_then(|(asking, _)| asking.echo.as_ref())
        && parts.iter().any(|part| id.is_some_and(|id| part["functionCall"]["id"] == id))
    {
        response["id"] = id.into();
    }
    json!({"functionResponse": response})
}

fn read(body: &Json) -> Result<Answer<Reply>, Failure> {
    let tokens = body.get("usageMetadata").map(|usage| {
        let audio =
            items(&usage["promptTokensDetails"]).iter().find(|part| part["modality"] == "AUDIO");
        Tokens {
            input: count(&usage["promptTokenCount"]) + count(&usage["toolUsePromptTokenCount"]),
            cache_read: count(&usage["cachedContentTokenCount"]),
            cache_write: 0,
            audio_input: audio.map_or(0, |audio| count(&audio["tokenCount"])),
            output: count(&usage["candidatesTokenCount"]) + count(&usage["thoughtsTokenCount"]),
        }
    });
    let candidate = &body["candidates"][0];
    let ending = text(&candidate["finishReason"]);
    let blocked = body["promptFeedback"]["blockReason"].as_str();
    let verdict = if let Some(reason) = blocked.or(BLOCKED.contains(&ending).then_some(ending)) {
        // Gemini rates how likely harm is, which says nothing of how severe it is.
        let kind = FaultKind::Filtered { severities: Severities::default() };
        Verdict::Fault(RowFault::new(kind, reason))
    } else if !candidate.is_object() {
        return Err(Failure::malformed("`candidates`", body));
    } else if matches!(ending, "STOP" | "MAX_TOKENS" | "") {
        let model = text(&body["modelVersion"]).to_owned();
        let rest = Reply { model, logprobs: logprobs(candidate), ..Reply::default() };
        said(body, rest, || Some(Echo::Gemini(items(&candidate["content"]["parts"]).to_vec())))
    } else {
        Verdict::Fault(RowFault::new(FaultKind::Other, format!("the reply ended with {ending}")))
    };
    Ok(Answer { tokens, verdict })
}

fn logprobs(candidate: &Json) -> Vec<TokenLogprob> {
    // The API leaves out a field at its default, so a missing log-probability is 0.
    let token = |entry: &Json| TokenLogprob {
        token: text(&entry["token"]).to_owned(),
        logprob: entry["logProbability"].as_f64().unwrap_or(0.0),
        top_logprobs: Vec::new(),
    };
    let result = &candidate["logprobsResult"];
    let logprobs = items(&result["chosenCandidates"]).iter().enumerate().map(|(index, chosen)| {
        let top_logprobs = items(&result["topCandidates"][index]["candidates"]).iter().map(token);
        TokenLogprob { top_logprobs: top_logprobs.collect(), ..token(chosen) }
    });
    logprobs.collect()
}
