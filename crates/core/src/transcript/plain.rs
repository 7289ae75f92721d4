//! The commonest messages and calls, read straight from their JSON text.
//!
//! This takes a third of the time of building a JSON value and asking each dialect. It gives just
//! what the dialects would, and leaves to them any text with a key or a shape that is not listed here.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value as Json;

use super::{Message, Part, Speaker, ToolCall, ToolResult, Transcript};

/// OpenAI's message with text, or OpenTelemetry's with parts.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PlainMessage<'a> {
    role: &'a str,
    content: Option<String>,
    #[serde(borrow)]
    parts: Option<Vec<Object<PlainPart<'a>>>>,
    tool_calls: Option<Vec<Object<PlainCall<'a>>>>,
    tool_call_id: Option<&'a str>,
    name: Option<&'a str>,
    finish_reason: Option<&'a str>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PlainPart<'a> {
    r#type: &'a str,
    content: Option<String>,
    id: Option<&'a str>,
    name: Option<&'a str>,
    arguments: Option<Box<Json>>,
    response: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PlainCall<'a> {
    id: Option<&'a str>,
    r#type: Option<&'a str>,
    name: Option<&'a str>,
    arguments: Option<Box<Json>>,
    function: Option<Object<Function<'a>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Function<'a> {
    name: &'a str,
    arguments: Option<Json>,
}

impl Transcript {
    /// The chat in a JSON text, if it is a list of plain messages.
    pub fn read_plain(text: &str) -> Option<Transcript> {
        let items = items::<PlainMessage>(text)?;
        let mut chat =
            Transcript { messages: Vec::with_capacity(items.len()), ..Transcript::default() };
        for Object(message) in items {
            chat.push(message.read()?);
        }
        Some(chat)
    }
}

/// The calls in a JSON text, if it is a list of plain calls.
pub(super) fn calls(text: &str) -> Option<Vec<ToolCall>> {
    items::<PlainCall>(text)?.into_iter().map(|Object(call)| call.read()).collect()
}

fn items<'a, T: Deserialize<'a>>(text: &'a str) -> Option<Vec<Object<T>>> {
    text.starts_with("[{").then(|| serde_json::from_str(text).ok())?
}

impl PlainMessage<'_> {
    fn read(self) -> Option<Message> {
        let speaker = Speaker::named(self.role)?;
        let is_tool = speaker == Speaker::Tool;
        let mut parts = match (self.content, self.parts) {
            (Some(text), None) if is_tool => vec![result(self.tool_call_id, self.name, text)],
            _ if self.name.or(self.tool_call_id).is_some() => return None,
            (Some(text), None) => vec![Part::Text(text)],
            (None, Some(parts)) => {
                parts.into_iter().map(|Object(part)| part.read()).collect::<Option<_>>()?
            }
            (None, None) if self.tool_calls.is_some() => Vec::new(),
            _ => return None,
        };
        if is_tool && !parts.iter().any(|part| matches!(part, Part::ToolResult(_))) {
            return None;
        }
        for Object(call) in self.tool_calls.into_iter().flatten() {
            parts.push(Part::ToolCall(call.read()?));
        }
        let mut message = Message::new(speaker, parts);
        if let Some(reason) = self.finish_reason {
            message.extra.insert("finish_reason".into(), reason.into());
        }
        Some(message)
    }
}

impl PlainPart<'_> {
    fn read(self) -> Option<Part> {
        match (self.r#type, self.content, self.response) {
            ("text", Some(text), None) => Some(Part::Text(text)),
            ("tool_call", None, None) => {
                Some(Part::ToolCall(ToolCall::of(self.id, self.name?, self.arguments.map(|a| *a))))
            }
            ("tool_call_response", None, Some(text)) => Some(result(self.id, self.name, text)),
            _ => None,
        }
    }
}

impl PlainCall<'_> {
    fn read(self) -> Option<ToolCall> {
        let (name, arguments) = match (self.r#type, self.function) {
            (None | Some("function"), Some(Object(inner))) => (inner.name, inner.arguments),
            (None, None) => (self.name?, self.arguments.map(|arguments| *arguments)),
            _ => return None,
        };
        Some(ToolCall::of(self.id, name, arguments))
    }
}

fn result(id: Option<&str>, name: Option<&str>, text: String) -> Part {
    let [id, name] = [id, name].map(|text| text.filter(|text| !text.is_empty()).map(str::to_owned));
    Part::ToolResult(ToolResult { id, name, text, ..ToolResult::default() })
}

/// A struct that must be written as an object. Serde would also take a list of its fields.
struct Object<T>(T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ObjectVisitor(PhantomData))
    }
}

struct ObjectVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ObjectVisitor<T> {
    type Value = Object<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Object<T>, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map)).map(Object)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Every object that has at most one of the values of each key.
    fn objects(keys: Json) -> Vec<Json> {
        let mut all = vec![json!({})];
        for (key, values) in keys.as_object().unwrap() {
            for (mut object, value) in all.clone().into_iter().flat_map(|object| {
                values.as_array().unwrap().iter().map(move |value| (object.clone(), value))
            }) {
                object[key] = value.clone();
                all.push(object);
            }
        }
        all
    }

    fn some_calls() -> Vec<Json> {
        let arguments = json!([null, "", "{\"a\": 1}", "word", {"a": [1]}]);
        objects(json!({
            "id": ["c", "", null],
            "type": ["function", "tool_use", null],
            "name": [" f", null],
            "arguments": arguments,
            "function": objects(json!({"name": ["g"], "arguments": arguments})),
        }))
    }

    /// How many of the messages are plain. Each follows a call, and comes twice.
    fn agreeing(messages: impl IntoIterator<Item = Json>) -> usize {
        let asking = json!({"role": "assistant", "tool_calls": [{"id": "c", "name": "f"}]});
        let check = |message: Json| {
            let chat = json!([asking, message, message]);
            let plain = Transcript::read_plain(&chat.to_string())?;
            assert_eq!(Transcript::read_chat(&chat), Some(Ok(plain)), "{message}");
            Some(())
        };
        messages.into_iter().filter_map(check).count()
    }

    #[test]
    fn messages_read_as_the_dialects_read_them() {
        let messages = objects(json!({
            "role": ["user", "AI", "tool", "system", "judge", null],
            "content": ["Hi", "", "<think>a</think>b", null, 1],
            "parts": [[], [{"type": "text", "content": "a"}], [{"type": "tool_call_response", "response": "r"}], null],
            "tool_calls": [[], [{"name": "f"}], null],
            "tool_call_id": ["c", ""],
            "name": ["f", null],
            "finish_reason": ["stop", null],
        }));
        assert!(agreeing(messages) > 500);
        assert_eq!(agreeing([json!(["user", "Hi", null, null, null, null, null])]), 0);
    }

    #[test]
    fn parts_read_as_the_dialects_read_them() {
        let parts = objects(json!({
            "type": ["text", "tool_call", "tool_call_response", "reasoning"],
            "content": ["a", null],
            "id": ["c", "", null],
            "name": ["f", "", null],
            "arguments": ["{}", {"a": 1}, null],
            "response": ["r", {"a": 1}, null],
        }));
        let message =
            |part| ["assistant", "tool"].map(|role| json!({"role": role, "parts": [part]}));
        assert!(agreeing(parts.iter().flat_map(message)) > 500);
    }

    #[test]
    fn calls_read_as_the_dialects_read_them() {
        let message = |call| json!({"role": "assistant", "tool_calls": [call]});
        assert!(agreeing(some_calls().into_iter().map(message)) > 500);
        for call in some_calls() {
            if let Some(plain) = calls(&json!([call]).to_string()) {
                // Text that starts with a space is not plain.
                assert_eq!(ToolCall::read_all(&format!(" [{call}]").into()), Ok(plain), "{call}");
            }
        }
    }
}
