//! Lists that a convention spreads over keys such as `llm.input_messages.0.message.role`.

use std::collections::BTreeMap;

use evalpipe_core::ToolCall;
use serde_json::{Map, Value as Json, json};

use crate::facts::{Facts, HIDDEN};

/// Steps of OpenInference's keys that only repeat what the list holds.
const WRAPPERS: [&str; 5] = ["message", "message_content", "tool_call", "document", "tool"];
const DEEPEST_KEY: usize = 12;

#[derive(Default)]
struct Node {
    value: Json,
    items: BTreeMap<usize, Node>,
    fields: Vec<(String, Node)>,
}

/// Takes the attributes under `prefix`, and gives the list that they spell.
pub(crate) fn take_list(facts: &mut Facts, prefix: &str) -> Option<Json> {
    let is_item = |key: &str| {
        key.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
    };
    let mut root = None;
    for (key, value) in facts.take_others(is_item) {
        let value = if value == HIDDEN && key.ends_with("arguments") {
            ToolCall::UNRECORDED.into()
        } else {
            value
        };
        let steps =
            key[prefix.len()..].splitn(DEEPEST_KEY, '.').filter(|step| !WRAPPERS.contains(step));
        steps.fold(root.get_or_insert_default(), Node::child).value = value;
    }
    root.map(Node::into_json)
}

/// The same for a list of messages, which comes out in OpenAI's shape.
pub(crate) fn take_messages(facts: &mut Facts, prefix: &str, usual_role: &str) -> Option<Json> {
    let mut list = take_list(facts, prefix)?;
    for message in list.as_array_mut().into_iter().flatten().filter_map(Json::as_object_mut) {
        *message = as_openai(std::mem::take(message), usual_role);
    }
    Some(list)
}

fn as_openai(mut message: Map<String, Json>, usual_role: &str) -> Map<String, Json> {
    if let Some(Json::Array(parts)) = message.shift_remove("contents") {
        let part = |part: Json| match (part["type"].as_str(), part.pointer("/image/image/url")) {
            (Some("image"), Some(url)) => json!({"type": "image_url", "image_url": {"url": url}}),
            (Some("reasoning"), _) => {
                json!({"type": "reasoning", "content": part["text"].as_str().unwrap_or_default()})
            }
            _ => part,
        };
        // A call among the parts is listed under `tool_calls` too.
        message.insert(
            "content".into(),
            parts.into_iter().filter(|part| part["type"] != "tool_use").map(part).collect(),
        );
    }
    message.retain(|key, _| {
        ["role", "content", "tool_calls", "tool_call_id", "name"].contains(&key.as_str())
    });
    message.entry("role").or_insert(usual_role.into());
    message.entry("content").or_insert(Json::Null);
    message
}

impl Node {
    fn child(&mut self, step: &str) -> &mut Node {
        if let Ok(position) = step.parse() {
            return self.items.entry(position).or_default();
        }
        let at = self.fields.iter().position(|(name, _)| name == step).unwrap_or_else(|| {
            self.fields.push((step.to_owned(), Node::default()));
            self.fields.len() - 1
        });
        &mut self.fields[at].1
    }

    fn into_json(self) -> Json {
        if !self.items.is_empty() {
            self.items.into_values().map(Node::into_json).collect()
        } else if !self.fields.is_empty() {
            self.fields.into_iter().map(|(name, node)| (name, node.into_json())).collect()
        } else {
            self.value
        }
    }
}
