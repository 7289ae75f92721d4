//! Finding the query and the response in what a traced function took and returned.

use evalpipe_core::{Answer, Role, Row, Transcript};
use serde_json::Value as Json;

/// The query in a span's inputs, or the response in its outputs.
pub fn said(value: &Json, role: Role) -> Option<Json> {
    let row = value.as_object().map(Row::from_object).unwrap_or_default();
    let named = row.role(role).map(|cell| cell.to_json());
    let read = |value: &Json| match role {
        Role::Query => Transcript::read_query(value)?.ok()?.user_texts().next_back(),
        _ => Some(Answer::of(Transcript::read_reply(value)?.ok()?).text),
    };
    let texts = Vec::from_iter(
        value.as_object().into_iter().flatten().filter(|(_, field)| field.is_string()),
    );
    let is_answer =
        |key: &str| role == Role::Response && ["text", "result", "content"].contains(&key);
    let only = texts
        .iter()
        .find(|(key, _)| is_answer(key) || (role == Role::Query && row.columns().count() == 1));
    (named.clone().filter(Json::is_string))
        .or_else(|| read(value).or_else(|| read(named.as_ref()?)).map(Json::from))
        .or_else(|| contents(value).filter(|_| role == Role::Query))
        .or_else(|| only.map(|(_, text)| (*text).clone()))
        .or(named)
        // What is not understood stays as it is, and the row's error names it.
        .or_else(|| {
            Some(value.clone())
                .filter(|value| !value.is_null() && (role == Role::Response || !value.is_object()))
        })
}

/// Whether a span's inputs say which of them is the query, so that [`said`] need not guess.
pub(crate) fn names_query(inputs: &Json) -> bool {
    let Some(fields) = inputs.as_object().filter(|fields| fields.len() == 1) else { return true };
    !fields.values().all(Json::is_string) || Row::from_object(fields).role(Role::Query).is_some()
}

/// Google's client also takes a user's message as bare text, or as a list of texts and files.
fn contents(inputs: &Json) -> Option<Json> {
    let given = inputs.get("contents")?;
    let items = given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice);
    let texts = Vec::from_iter(items.iter().filter_map(Json::as_str));
    (!texts.is_empty()).then(|| texts.join("\n").into())
}
