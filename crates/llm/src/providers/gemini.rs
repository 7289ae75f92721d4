//! Gemini's `generateContent`.

use std::borrow::Cow;

use reqwest::Url;
use serde_json::{Value as Json, json};

use super::wire::{
    arguments, as_list, declare, items, parts, push_turn, said, set_root, split_system, text,
    to_bytes,
};
use super::{Api, ChatApi, EmbeddingApi, Given};
use crate::Echo;
use crate::adapt::{self, Parameters};
use crate::failure::Failure;
use crate::http::join;
use crate::ledger::{Tokens, count};
use crate::message::PDF;
use crate::send::{Answer, Verdict};
use crate::{FaultKind, Message, Part, Reply, RowFault, Severities, TokenLogprob};

pub(super) const API: Api = Api {
    url_variable: "GOOGLE_GEMINI_BASE_URL",
    public_url: Some("https://generativelanguage.googleapis.com"),
    domains: &["generativelanguage.googleapis.com"],
    locate,
    key_variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
    key_header: "x-goog-api-key",
    chat: Some(ChatApi {
        url: |root, model| model_url(root, model, "generateContent"),
        lacks: &["logit_bias", "parallel_tool_calls", "n", "store", "user"],
        prepare: |_, _| {},
        media: &MEDIA,
        body: |model, messages, parameters| to_bytes(&body(model, &messages, parameters)),
        read,
    }),
    embeddings: Some(EmbeddingApi {
        url: |root, model| model_url(root, model, "batchEmbedContents"),
        body: embedding_body,
        vectors: ("embeddings", "values"),
    }),
    ..Api::BLANK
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

fn locate(url: &mut Url, &Given { path, .. }: &Given) -> Url {
    let has_version = path.rsplit('/').next().is_some_and(|end| end.starts_with("v1"));
    set_root(url, &format!("{path}{}", if has_version { "" } else { "/v1beta" }))
}

fn model_url(root: &Url, model: &str, method: &str) -> Url {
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

fn body(model: &str, messages: &[Message], parameters: Parameters) -> Json {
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
    if adapt::wants_json(&parameters) {
        config["responseMimeType"] = "application/json".into();
    }
    if let Some(schema) = adapt::schema(&parameters) {
        config["responseJsonSchema"] = schema.clone();
    }
    for (name, value) in parameters {
        match name.as_str() {
            "response_format" => {}
            "stop" => config["stopSequences"] = as_list(value),
            "reasoning_effort" => config["thinkingConfig"] = thinking(model, value),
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
    body
}

/// Levels came with Gemini 3. Earlier models get the budgets that Google's OpenAI endpoint gives.
fn thinking(model: &str, effort: Json) -> Json {
    let budget = match text(&effort) {
        "none" => 0,
        _ if !model.contains("gemini-2") => return json!({"thinkingLevel": effort}),
        "minimal" | "low" => 1024,
        "medium" => 8192,
        _ => 24_576,
    };
    json!({"thinkingBudget": budget})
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
        (None, Part::Image { image_url }) => json!({"fileData": {"fileUri": image_url.url}}),
        (None, Part::Text { text }) => json!({"text": text}),
        (None, other) => json!(other),
    });
    let calls = message.tool_calls.iter().map(|call| {
        let function = json!({"name": call["function"]["name"], "args": arguments(call)});
        json!({"functionCall": function, "thoughtSignature": UNSIGNED})
    });
    content.chain(calls).collect()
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
    let tokens = body.get("usageMetadata").map(|usage| Tokens {
        input: count(&usage["promptTokenCount"]),
        cached_input: count(&usage["cachedContentTokenCount"]),
        output: count(&usage["candidatesTokenCount"]) + count(&usage["thoughtsTokenCount"]),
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
