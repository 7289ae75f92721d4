//! Recognising chats, replies, messages and parts, by asking each dialect in turn.
//!
//! `None` means that a value is something else, and `Some(Err(_))` that it is one but cannot be read.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, Match, MatchKind};
use serde_json::Value as Json;

use super::dialects::DIALECTS;
use super::{FILTERED, Message, Part, Speaker, ToolResult, Transcript};
use crate::{Cell, excerpt};

/// A value, or what was not understood.
pub(super) type Read<T> = Result<T, String>;

/// The keys under which a request or a wrapper has its list of messages.
const LIST_KEYS: [&str; 6] =
    ["messages", "contents", "conversations", "conversation", "turns", "input"];
const REQUEST_KEYS: [&str; 3] = ["body", "params", "request"];
const TEXT_BLOCK_KEYS: [&str; 11] = [
    "type",
    "text",
    "content",
    "value",
    "citations",
    "annotations",
    "cache_control",
    "id",
    "index",
    "extras",
    "parsed_output",
];
const SYSTEM_KEYS: [&str; 4] =
    ["system", "systemInstruction", "system_instruction", "instructions"];
/// The ways in which vendors say that a reply failed, or is not finished yet.
const FAILED_ENDINGS: [&str; 10] = [
    "error",
    "abort",
    "insufficient_system_resource",
    "pause_turn",
    "malformed_model_output",
    "malformed_tool_use",
    "failed",
    "cancelled",
    "in_progress",
    "queued",
];

impl Transcript {
    /// A list of messages, or a request or wrapper that holds one.
    pub fn read_chat(value: &Json) -> Option<Read<Transcript>> {
        if let Some(items) = value.as_array() {
            return Transcript::read_messages(items);
        }
        let wrapper = value.as_object()?;
        let listed = |key: &&'static str| {
            Some((*key, Transcript::read_messages(value.at(key).as_array()?)?))
        };
        let Some((key, chat)) = LIST_KEYS.iter().find_map(listed) else {
            // A line of a batch has its request one level down.
            return REQUEST_KEYS.iter().find_map(|key| {
                Transcript::read_chat(Some(value.at(key)).filter(|inner| inner.is_object())?)
            });
        };
        let with_wrapper = |mut chat: Transcript| {
            if let Some(system) = field(value, &SYSTEM_KEYS) {
                let parts = content(system.get("parts").unwrap_or(system))?;
                chat.messages.insert(0, Message::new(Speaker::System, parts));
            }
            let others = wrapper.iter().filter(|(name, _)| *name != key);
            chat.extra = others.map(|(name, value)| (name.clone(), value.clone())).collect();
            Ok(chat)
        };
        Some(chat.and_then(with_wrapper))
    }

    /// The same for a cell, whose text may spell the chat.
    pub fn read_cell(cell: &Cell) -> Option<Read<Transcript>> {
        if let Some(chat) = Transcript::read_plain(cell.as_str()) {
            return Some(Ok(chat));
        }
        match cell.structure()? {
            Json::Array(items) if items.is_empty() => Some(Ok(Transcript::default())),
            value => Transcript::read_chat(&value),
        }
    }

    /// The error for a cell that should hold a chat.
    pub fn no_chat(cell: &Cell) -> String {
        let found = excerpt(cell.as_str(), 60);
        if cell.as_str().starts_with("[{")
            && cell.structure().is_none()
            && let Err(fault) = serde_json::from_str::<Json>(cell.as_str())
        {
            return format!("the chat is not valid JSON: {fault}; found `{found}`");
        }
        format!(
            "a chat must be a list of messages, each with a `role` and a `content`; found `{found}`"
        )
    }

    /// What a user asked: a chat, one message, or the parts of one.
    pub fn read_query(value: &Json) -> Option<Read<Transcript>> {
        let read =
            Transcript::read_chat(value).or_else(|| read_message_of(Speaker::User, value))?;
        Some(read)
            .filter(|read| read.as_ref().map_or(true, |chat| chat.last_of(Speaker::User).is_some()))
    }

    /// What an application answered: a provider's whole reply or batch line, messages, or the parts of one.
    pub fn read_reply(value: &Json) -> Option<Read<Transcript>> {
        let read = DIALECTS
            .iter()
            .find_map(|dialect| (dialect.reply)(value))
            .or_else(|| Transcript::read_chat(value))
            .or_else(|| read_message_of(Speaker::Assistant, value))?;
        Some(read).filter(|read| {
            read.as_ref().map_or(true, |chat| chat.last_of(Speaker::Assistant).is_some())
        })
    }

    /// Whether the cell is an object of the user's own, which need not be parsed to know that it is no reply.
    pub fn is_own_object(cell: &Cell) -> bool {
        static KEYS: LazyLock<AhoCorasick> = LazyLock::new(|| {
            let keys = DIALECTS.iter().flat_map(|dialect| dialect.keys);
            let mut builder = AhoCorasick::builder();
            builder.match_kind(MatchKind::LeftmostLongest);
            builder.build(keys.chain(&LIST_KEYS).chain(&REQUEST_KEYS)).expect("fixed words")
        });
        let text = cell.as_str();
        let is_key = |word: Match| text[word.end()..].trim_start().starts_with(['"', '\'', ':']);
        // An escape could hide a key.
        let is_own =
            text.starts_with("{\"") && !text.contains("\\u00") && !KEYS.find_iter(text).any(is_key);
        debug_assert!(
            !is_own || cell.structure().and_then(|value| Transcript::read_reply(&value)).is_none(),
            "a dialect's `keys` lack one of {text}"
        );
        is_own
    }

    /// It is a list of messages if any item is one. Then all must be.
    pub(super) fn read_messages(items: &[Json]) -> Option<Read<Transcript>> {
        let messages = Vec::from_iter(items.iter().map(known_message));
        if messages.iter().all(Option::is_none) {
            return None;
        }
        let each = messages.into_iter().zip(items).zip(1..).map(|((message, item), number)| {
            let message = message.unwrap_or_else(|| Err(unknown_message(item)));
            message.map_err(|fault| format!("in message {number}, {fault}"))
        });
        Some(each.collect::<Read<Vec<_>>>().map(Transcript::of))
    }

    /// Whether a `finish_reason` says that the server gave up in the middle of its reply.
    pub fn is_failed_ending(finish_reason: &str) -> bool {
        FAILED_ENDINGS.contains(&finish_reason)
    }

    /// A reply of one message.
    pub(super) fn of_reply(parts: Vec<Part>, is_cut_off: bool) -> Transcript {
        Transcript { is_cut_off, ..Transcript::of([Message::new(Speaker::Assistant, parts)]) }
    }

    /// A reply that a provider's filter withheld.
    pub(super) fn filtered() -> Transcript {
        Transcript::of_reply(vec![Part::Refusal(FILTERED.to_owned())], false)
    }
}

fn read_message_of(speaker: Speaker, value: &Json) -> Option<Read<Transcript>> {
    let message = match value {
        Json::Array(items) => {
            let is_part = |item: &Json| known_part(item).is_some();
            let are_all_parts =
                items.iter().all(|item| is_part(item) || item.at("type").is_string());
            if !are_all_parts || !items.iter().any(is_part) {
                return None;
            }
            parts(items).map(|parts| Message::new(speaker, parts))
        }
        // With other keys it is the user's own object, such as a form's field.
        Json::Object(block) if value.at("type") == "text" => {
            if block
                .iter()
                .any(|(key, field)| !TEXT_BLOCK_KEYS.contains(&key.as_str()) && !field.is_null())
            {
                return None;
            }
            known_part(value)?.map(|parts| Message::new(speaker, parts))
        }
        _ => known_message(value)?,
    };
    Some(message.map(|message| Transcript::of([message])))
}

pub(super) fn known_message(value: &Json) -> Option<Read<Message>> {
    DIALECTS.iter().find_map(|dialect| (dialect.message)(value))
}

pub(super) fn known_part(value: &Json) -> Option<Read<Vec<Part>>> {
    DIALECTS.iter().find_map(|dialect| (dialect.part)(value))
}

/// A message's content: nothing, text, one part or a list of them.
pub(super) fn content(value: &Json) -> Read<Vec<Part>> {
    match value {
        Json::Null => Ok(Vec::new()),
        Json::Array(items) => parts(items),
        Json::Number(_) | Json::Bool(_) => Ok(vec![Part::Text(value.to_string())]),
        one => parts(std::slice::from_ref(one)),
    }
}

pub(super) fn parts(items: &[Json]) -> Read<Vec<Part>> {
    let mut parts = Vec::with_capacity(items.len());
    for item in items {
        match item {
            Json::String(text) => parts.push(Part::Text(text.clone())),
            _ => parts.extend(known_part(item).unwrap_or_else(|| Err(unknown_part(item)))?),
        }
    }
    Ok(parts)
}

/// The content of a message. A tool's is its result, which may be any value.
pub(super) fn content_of(speaker: Speaker, message: &Json, value: &Json) -> Read<Vec<Part>> {
    if speaker != Speaker::Tool {
        return content(value);
    }
    let id = message.at("tool_call_id");
    match content(value) {
        Ok(mut parts) if parts.iter().any(|part| matches!(part, Part::ToolResult(_))) => {
            for part in &mut parts {
                if let Part::ToolResult(result) = part {
                    result.id = result.id.take().or(id.as_str().map(str::to_owned));
                }
            }
            Ok(parts)
        }
        _ => Ok(vec![
            ToolResult::read(id, message.at("name"), value)
                .failed_if(message.at("status") == "error"),
        ]),
    }
}

fn unknown_part(part: &Json) -> String {
    match (part.at("type").as_str(), part.as_object().and_then(|part| part.keys().next())) {
        (Some(kind), _) => {
            format!("a part of type `{}` is not understood: {}", excerpt(kind, 60), shown(part))
        }
        (None, Some(key)) => {
            format!("a part with `{}` is not understood: {}", excerpt(key, 60), shown(part))
        }
        (None, None) => format!("a part is not understood: {}", shown(part)),
    }
}

fn unknown_message(item: &Json) -> String {
    match (item.at("role").as_str().or(item.at("from").as_str()), item.at("type").as_str()) {
        (Some(role), _) if Speaker::named(role).is_none() => format!(
            "the role `{}` is not understood. Use system, user, assistant or tool",
            excerpt(role, 60)
        ),
        (None, Some(kind)) => format!("an item of type `{}` is not understood", excerpt(kind, 60)),
        _ => format!("expected a `role` and a `content`; found {}", shown(item)),
    }
}

pub(super) fn shown(value: &Json) -> String {
    excerpt(&value.to_string(), 80)
}

/// Reading the fields of a value that may be no object.
pub(super) trait Fields {
    /// As `value[key]`, but quicker on small objects. Every dialect asks each message for its keys.
    fn at(&self, key: &str) -> &Json;
}

impl Fields for Json {
    fn at(&self, key: &str) -> &Json {
        let Json::Object(object) = self else { return &Json::Null };
        // To compare a few keys takes less than to hash one.
        let found = match object.len() {
            ..=16 => object.iter().find(|(name, _)| *name == key).map(|(_, value)| value),
            _ => object.get(key),
        };
        found.unwrap_or(&Json::Null)
    }
}

/// The text under the first of these keys that has one.
pub(super) fn text<'a>(value: &'a Json, keys: &[&str]) -> Option<&'a str> {
    keys.iter().find_map(|key| value.at(key).as_str())
}

/// The value under the first of these keys that is not null. SDKs write every unused field as null.
pub(super) fn field<'a>(value: &'a Json, keys: &[&str]) -> Option<&'a Json> {
    keys.iter().map(|key| value.at(key)).find(|field| !field.is_null())
}

pub(super) fn list(value: &Json) -> &[Json] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// For a dialect's reader that has found one part.
pub(super) fn one(part: Part) -> Option<Read<Vec<Part>>> {
    Some(Ok(vec![part]))
}

/// The error for a reply that holds a provider's error in place of an answer.
pub(super) fn failed_request(error: &Json) -> String {
    let inner = error.get("error").unwrap_or(error);
    let message =
        inner.at("message").as_str().map_or_else(|| shown(inner), |message| excerpt(message, 200));
    format!("the request failed, so there is no answer: {message}")
}

/// The error for a reply that ended in this way, if it holds no whole answer.
pub(super) fn failed_ending(ending: &Json) -> Option<String> {
    let ending = ending.as_str().filter(|ending| Transcript::is_failed_ending(ending))?;
    Some(format!("the reply ended with `{ending}`, so it is no whole answer"))
}
