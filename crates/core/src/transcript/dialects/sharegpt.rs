//! ShareGPT's `from` and `value`, with the tool turns that fine-tuning sets add to it.

use serde_json::Value as Json;

use super::Dialect;
use crate::parse_lenient;
use crate::transcript::read::{self, Fields, Read};
use crate::transcript::{Message, Part, Speaker, ToolCall};

pub(super) const DIALECT: Dialect = Dialect { keys: &["from"], message, ..Dialect::BLANK };

fn message(value: &Json) -> Option<Read<Message>> {
    let (from, said) = (value.at("from").as_str()?, value.get("value")?);
    if from == "function_call" {
        return Some(calls(said).map(|parts| Message::new(Speaker::Assistant, parts)));
    }
    let speaker = Speaker::named(from)?;
    let parts = match said.as_str() {
        Some(text) if speaker == Speaker::Assistant && text.contains("<tool_call>") => {
            tagged_calls(text)
        }
        _ => read::content_of(speaker, value, said),
    };
    Some(parts.map(|parts| Message::new(speaker, parts)))
}

/// One call or a list of them, usually as JSON text.
fn calls(value: &Json) -> Read<Vec<Part>> {
    let parsed = match value.as_str() {
        Some(text) => parse_lenient(text)
            .ok_or_else(|| format!("a tool call is not JSON: {}", read::shown(value)))?,
        None => value.clone(),
    };
    let calls = parsed.as_array().map_or(std::slice::from_ref(&parsed), Vec::as_slice);
    calls.iter().map(|call| ToolCall::read_plain(call).map(Part::ToolCall)).collect()
}

/// Hermes writes each call between tags in the text.
fn tagged_calls(text: &str) -> Read<Vec<Part>> {
    let mut pieces = text.split("<tool_call>");
    let mut parts = vec![Part::Text(pieces.next().unwrap_or_default().trim().to_owned())];
    for piece in pieces {
        let (call, after) = piece.split_once("</tool_call>").unwrap_or((piece, ""));
        parts.extend(calls(&call.trim().into())?);
        parts.push(Part::Text(after.trim().to_owned()));
    }
    Ok(parts)
}
