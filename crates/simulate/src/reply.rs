//! The fields of a simulator's reply, in the forms that models give them.

use serde_json::Value as Json;

/// A field of a model's reply that holds some text.
pub(crate) fn text_in(value: &Json) -> Option<String> {
    let text = match value {
        Json::Number(number) => number.to_string(),
        other => other.as_str()?.trim().to_owned(),
    };
    (!text.is_empty()).then_some(text)
}

/// A field of a model's reply that says yes or no.
pub(crate) fn flag_in(value: &Json) -> Option<bool> {
    value.as_bool().or_else(|| match value.as_str()?.trim().to_lowercase().as_str() {
        "true" | "yes" => Some(true),
        "false" | "no" => Some(false),
        _ => None,
    })
}

/// The list under `key` in a model's reply, which may also be the bare list.
pub(crate) fn list_in<'a>(reply: &'a Json, key: &str) -> &'a [Json] {
    match reply.get(key).unwrap_or(reply) {
        Json::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}
