//! A request's parameters, which have OpenAI's chat names whatever the provider.

use std::borrow::Cow;

use serde_json::{Map, Value as Json};

use crate::message::{Content, Message, Part};

pub type Parameters = Map<String, Json>;

/// The two names of the limit on a reply's tokens.
pub const LIMITS: [&str; 2] = ["max_completion_tokens", "max_tokens"];
pub const EFFORT: &str = "reasoning_effort";

pub fn limit(parameters: &Parameters) -> Option<u64> {
    let limit = LIMITS.iter().find_map(|name| parameters.get(*name)?.as_u64())?;
    Some(limit.min(u32::MAX.into()))
}

pub fn schema(parameters: &Parameters) -> Option<&Json> {
    parameters.get("response_format")?.get("json_schema")?.get("schema")
}

pub fn wants_json(parameters: &Parameters) -> bool {
    parameters.get("response_format").is_some_and(|format| format["type"] != "text")
}

/// Says in the prompt what `response_format` would have enforced.
pub fn ask_for_json(messages: &mut Cow<'_, [Message]>, parameters: &Parameters) {
    let wish = match schema(parameters) {
        Some(schema) => format!("Reply with one JSON object that follows this schema:\n{schema}"),
        None if wants_json(parameters) => "Reply with one JSON object and nothing else.".to_owned(),
        None => return,
    };
    let messages = messages.to_mut();
    match messages.first_mut().filter(|first| first.is_system()).map(|first| &mut first.content) {
        Some(Content::Text(text)) => *text = format!("{text}\n\n{wish}"),
        Some(Content::Parts(parts)) => parts.push(Part::text(wish)),
        None => messages.insert(0, Message::system(wish)),
    }
}
