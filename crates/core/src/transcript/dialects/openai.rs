//! OpenAI's chat completions, whose `role` and `content` most other tools share.

use serde_json::Value as Json;

use super::Dialect;
use crate::transcript::read::{Fields, Read, field, list, one, text};
use crate::transcript::{
    Media, MediaKind, Message, Part, Speaker, ToolCall, ToolDefinition, Transcript, read,
};

pub(super) const DIALECT: Dialect = Dialect {
    keys: &["role", "choices", "finish_reason", "done", "custom_id", "status_code", "error"],
    message,
    part,
    reply,
    definitions,
};

/// Where a message may have what it says. `tools_called` is deepeval's.
const CONTENT_KEYS: [&str; 7] =
    ["content", "parts", "tool_calls", "tools_called", "function_call", "refusal", "audio"];
/// What compatible servers call the model's thinking.
const REASONING_KEYS: [&str; 3] = ["reasoning_content", "reasoning", "thinking"];
const PROTOCOL_KEYS: [&str; 5] = ["role", "tool_call_id", "annotations", "status", "type"];

fn message(value: &Json) -> Option<Read<Message>> {
    let speaker = Speaker::named(value.at("role").as_str()?)?;
    let object = value.as_object()?;
    let says = |key: &str| CONTENT_KEYS.contains(&key) || REASONING_KEYS.contains(&key);
    let is_message = object.keys().any(|key| says(key));
    is_message.then(|| {
        let is_read = |key: &str| {
            says(key) || PROTOCOL_KEYS.contains(&key) || (speaker == Speaker::Tool && key == "name")
        };
        let extra = object.iter().filter(|(key, value)| !is_read(key) && !value.is_null());
        let extra = extra.map(|(key, value)| (key.clone(), value.clone())).collect();
        Ok(Message { speaker, parts: parts(speaker, value)?, extra })
    })
}

fn parts(speaker: Speaker, message: &Json) -> Read<Vec<Part>> {
    let mut parts = Vec::from_iter(
        text(message, &REASONING_KEYS).map(|thought| Part::Reasoning(thought.into())),
    );
    let content = field(message, &["content", "parts"]).unwrap_or(&Json::Null);
    parts.extend(read::content_of(speaker, message, content)?);
    parts
        .extend(text(message.at("audio"), &["transcript"]).map(|spoken| Part::Text(spoken.into())));
    let refusal = text(message, &["refusal"]).filter(|refusal| !refusal.is_empty());
    parts.extend(refusal.map(|refusal| Part::Refusal(refusal.into())));
    let calls = match field(message, &["tool_calls", "tools_called"]) {
        Some(Json::Array(calls)) => calls.as_slice(),
        Some(other) => {
            return Err(format!("`tool_calls` must be a list; found {}", read::shown(other)));
        }
        None => &[],
    };
    for call in calls.iter().chain(field(message, &["function_call"])) {
        parts.push(Part::ToolCall(ToolCall::read(call)?));
    }
    Ok(parts)
}

fn part(value: &Json) -> Option<Read<Vec<Part>>> {
    match value.at("type").as_str()? {
        "text" => one(Part::Text(value.at("text").as_str()?.into())),
        "refusal" => one(Part::Refusal(value.at("refusal").as_str()?.into())),
        "image_url" => {
            let image = value.at("image_url");
            let source = image.as_str().or(image.at("url").as_str())?.into();
            one(Part::Media(Media { kind: MediaKind::Image, source }))
        }
        "input_audio" => {
            let audio = value.at("input_audio");
            let media_type = format!("audio/{}", audio.at("format").as_str()?);
            one(Part::Media(Media::inline(&media_type, audio.at("data").as_str()?)))
        }
        "file" => {
            let source = text(value.at("file"), &["file_data", "file_id"])?.into();
            one(Part::Media(Media { kind: MediaKind::Document, source }))
        }
        _ => None,
    }
}

fn reply(value: &Json) -> Option<Read<Transcript>> {
    // A line of a batch's results, or the `response` within it.
    if value.at("custom_id").is_string() {
        return match field(value, &["error"]) {
            Some(error) => Some(Err(read::failed_request(error))),
            None => Transcript::read_reply(field(value, &["response"])?),
        };
    }
    if let Some(status) = value.at("status_code").as_u64() {
        let body = field(value, &["body"])?;
        return if status < 300 {
            Transcript::read_reply(body)
        } else {
            Some(Err(read::failed_request(body)))
        };
    }
    // Hugging Face's text generation.
    if let [only] = list(value)
        && let Some(said) = only.at("generated_text").as_str()
    {
        return Some(Ok(Transcript::of_reply(vec![Part::Text(said.into())], false)));
    }
    if value.as_object()?.len() == 1 && value.at("error").at("message").is_string() {
        return Some(Err(read::failed_request(value)));
    }
    // Ollama's reply is one choice.
    let is_choice = value.at("done").is_boolean() || value.get("finish_reason").is_some();
    let choice = if is_choice { value } else { list(value.at("choices")).first()? };
    let ending = text(choice, &["finish_reason", "done_reason"]).unwrap_or_default();
    if ending == "content_filter" {
        return Some(Ok(Transcript::filtered()));
    }
    let is_ollama = choice.at("done").is_boolean() && choice.at("model").is_string();
    let parts =
        match (choice.at("message"), choice.at("text").as_str(), choice.at("response").as_str()) {
            (message @ Json::Object(_), ..) => parts(Speaker::Assistant, message),
            (_, Some(said), _) if choice.get("finish_reason").is_some() => {
                Ok(vec![Part::Text(said.into())])
            }
            (.., Some(said)) if is_ollama => {
                let reasoning =
                    text(choice, &REASONING_KEYS).map(|thought| Part::Reasoning(thought.into()));
                Ok(reasoning.into_iter().chain([Part::Text(said.into())]).collect())
            }
            _ => return None,
        };
    if Transcript::is_failed_ending(ending) || choice.at("done") == false {
        return Some(Err(format!("the reply broke off before its end: {}", read::shown(choice))));
    }
    Some(
        parts.map(|parts| Transcript::of_reply(parts, matches!(ending, "length" | "model_length"))),
    )
}

fn definitions(value: &Json) -> Option<Read<Vec<ToolDefinition>>> {
    let function = field(value, &["function", "custom"]).filter(|inner| inner.is_object())?;
    Some(ToolDefinition::read_plain(function).map(|tool| vec![tool]))
}
