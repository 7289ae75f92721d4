//! LangChain's messages, as `model_dump`, `messages_to_dict` and `dumpd` write them. ragas uses the same.

use serde_json::Value as Json;

use super::Dialect;
use crate::transcript::read::{Fields, Read, field, list, one, text};
use crate::transcript::{Media, Message, Part, Speaker, ToolCall, Transcript, read};

pub(super) const DIALECT: Dialect = Dialect {
    keys: &["type", "generations", "response_metadata"],
    message,
    part,
    reply,
    ..Dialect::BLANK
};

fn message(value: &Json) -> Option<Read<Message>> {
    // A template's `("human", "Hello")`.
    if let [Json::String(role), content] = list(value) {
        let speaker = Speaker::named(role)?;
        return Some(
            read::content_of(speaker, &Json::Null, content)
                .map(|parts| Message::new(speaker, parts)),
        );
    }
    let (kind, fields) = match value.at("type").as_str()? {
        "constructor" => (list(value.at("id")).last()?.as_str()?, value.at("kwargs")),
        kind => (kind, value.get("data").unwrap_or(value)),
    };
    let kind = kind.trim_end_matches("Chunk").trim_end_matches("Message");
    let speaker = Speaker::named(if kind.eq_ignore_ascii_case("chat") {
        fields.at("role").as_str()?
    } else {
        kind
    })?;
    let content = fields.get("content")?;
    Some(parts(speaker, fields, content).map(|parts| Message::new(speaker, parts)))
}

fn parts(speaker: Speaker, fields: &Json, content: &Json) -> Read<Vec<Part>> {
    let raw = fields.at("additional_kwargs");
    let mut parts = Vec::from_iter(
        text(raw, &["reasoning_content"]).map(|thought| Part::Reasoning(thought.into())),
    );
    parts.extend(read::content_of(speaker, fields, content)?);
    parts.extend(text(raw, &["refusal"]).map(|refusal| Part::Refusal(refusal.into())));
    let mut calls = Vec::from_iter(
        list(fields.at("tool_calls")).iter().chain(list(fields.at("invalid_tool_calls"))),
    );
    if calls.is_empty() {
        calls.extend(list(raw.at("tool_calls")).iter().chain(field(raw, &["function_call"])));
    }
    // The provider's own blocks in `content` repeat these calls.
    if !calls.is_empty() {
        parts.retain(|part| !matches!(part, Part::ToolCall(_)));
    }
    for call in calls {
        parts.push(Part::ToolCall(ToolCall::read_plain(call)?));
    }
    Ok(parts)
}

/// Its standard content blocks.
fn part(value: &Json) -> Option<Read<Vec<Part>>> {
    match value.at("type").as_str()? {
        "reasoning" => one(Part::Reasoning(text(value, &["reasoning", "text"])?.into())),
        "function_call" => Some(ToolCall::read_plain(value).map(|call| vec![Part::ToolCall(call)])),
        kind @ ("image" | "audio" | "video" | "file") => {
            let media_type = text(value, &["mime_type"]).unwrap_or(kind);
            one(Part::Media(match text(value, &["base64", "data"]) {
                Some(data) => Media::inline(media_type, data),
                None => Media::at(media_type, text(value, &["url", "file_id"])?),
            }))
        }
        _ => None,
    }
}

/// An `LLMResult`, or an AI message with the provider's reason for ending.
fn reply(value: &Json) -> Option<Read<Transcript>> {
    if let Some(first) = list(value.at("generations")).first() {
        return Transcript::read_reply(list(first).first().unwrap_or(first).get("message")?);
    }
    let ending = text(value.at("response_metadata"), &["finish_reason", "stop_reason"])?;
    if let Some(error) = read::failed_ending(&ending.into()) {
        return Some(Err(error));
    }
    let is_cut_off = matches!(ending, "length" | "max_tokens" | "MAX_TOKENS");
    Some(message(value)?.map(|message| Transcript::of_reply(message.parts, is_cut_off)))
}
