//! Pieces of addresses, requests and replies that several providers share.

use std::borrow::Cow;

use evalpipe_core::{Answer, Transcript};
use reqwest::Url;
use serde_json::{Value as Json, json};

use super::Verdict;
use crate::error::{FaultKind, RowFault};
use crate::message::{Content, Echo, Finish, Message, Part, Reply};

pub fn join(base: &Url, segments: &[&str]) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

/// Whether a host is one of these domains, or lies under one.
pub(super) fn is_under(host: &str, domains: &[&str]) -> bool {
    let mut rests = domains.iter().filter_map(|domain| host.strip_suffix(domain));
    rests.any(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// For an API whose root is also that of calls to a model.
pub(super) fn set_root(url: &mut Url, path: &str) -> Url {
    url.set_path(path);
    url.clone()
}

/// In bytes.
const USUAL_REQUEST: usize = 4096;

pub fn to_bytes(value: &impl serde::Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(USUAL_REQUEST);
    serde_json::to_writer(&mut bytes, value)
        .expect("every map that is serialised here has text keys");
    bytes
}

pub fn items(list: &Json) -> &[Json] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Json) -> &str {
    value.as_str().unwrap_or_default()
}

/// The system text, and the other messages. Most providers need a turn from the user, so a prompt
/// of system text alone becomes one.
pub(super) fn split_system(messages: &[Message]) -> (Option<String>, Vec<Cow<'_, Message>>) {
    let (system, turns): (Vec<_>, Vec<_>) =
        messages.iter().partition(|message| message.is_system());
    let system =
        system.iter().map(|message| message.content.text()).collect::<Vec<_>>().join("\n\n");
    if turns.is_empty() {
        return (None, vec![Cow::Owned(Message::user(system))]);
    }
    ((!system.trim().is_empty()).then_some(system), turns.into_iter().map(Cow::Borrowed).collect())
}

/// A message's parts, without the blank texts that most providers reject.
pub(super) fn parts(content: &Content) -> Vec<Part> {
    let mut parts = match content {
        Content::Text(text) => vec![Part::text(text)],
        Content::Parts(parts) => parts.clone(),
    };
    parts.retain(|part| !matches!(part, Part::Text { text } if text.trim().is_empty()));
    parts
}

/// Adds a turn, joining it to the last if that has the same role, as the results of tools must be.
/// An empty turn would be rejected, and is left out.
pub(super) fn push_turn(turns: &mut Vec<Json>, role: &str, field: &str, blocks: Vec<Json>) {
    let last = turns.last_mut().filter(|last| last["role"] == role);
    match last.and_then(|last| last[field].as_array_mut()) {
        Some(earlier) => earlier.extend(blocks),
        None if blocks.is_empty() => {}
        None => turns.push(json!({"role": role, field: blocks})),
    }
}

pub(super) fn arguments(call: &Json) -> Json {
    let given = &call["function"]["arguments"];
    let parsed = given.as_str().and_then(|text| serde_json::from_str(text).ok());
    Some(parsed.unwrap_or_else(|| given.clone())).filter(Json::is_object).unwrap_or(json!({}))
}

/// What a provider's reply says, with the `model` and `logprobs` of `rest`.
pub(super) fn said(
    body: &Json,
    rest: Reply,
    echo: impl FnOnce() -> Option<Echo>,
) -> Verdict<Reply> {
    let unknown = || Err("the reply has no message".to_owned());
    let answer = match Transcript::read_reply(body).unwrap_or_else(unknown) {
        Ok(reply) => Answer::of(reply),
        Err(fault) => return Verdict::Fault(RowFault::new(FaultKind::Other, fault)),
    };
    let finish = if answer.is_refusal {
        Finish::Refusal
    } else if answer.is_cut_off {
        Finish::Length
    } else if answer.tool_calls.is_empty() {
        Finish::Stop
    } else {
        Finish::ToolCalls
    };
    let mut tool_calls = Vec::from_iter(answer.tool_calls.iter().map(|call| call.to_openai()));
    // Parallel calls to one function must be told apart, also where the provider gives no ids.
    for (position, call) in answer.tool_calls.iter().enumerate() {
        if call.id.as_deref().is_none_or(str::is_empty) {
            tool_calls[position]["id"] = format!("call_{position}").into();
        }
    }
    let echo = if tool_calls.is_empty() { None } else { echo() };
    Verdict::Done(Reply {
        text: answer.text,
        reasoning: answer.reasoning,
        tool_calls,
        finish,
        echo,
        ..rest
    })
}

/// Declares each function with its schema under `field`. Other tools pass as they are.
pub(super) fn declare(tool: &Json, field: &str) -> Option<Json> {
    let function = tool.get("function")?;
    let schema = function.get("parameters").cloned().unwrap_or(json!({"type": "object"}));
    let mut declared = json!({"name": function["name"], field: schema});
    if let Some(description) = function.get("description") {
        declared["description"] = description.clone();
    }
    Some(declared)
}

pub(super) fn as_list(value: Json) -> Json {
    if value.is_array() { value } else { json!([value]) }
}

/// An object without its null fields, which replies may have and requests may not.
pub(super) fn without_nulls(object: &Json) -> Json {
    let mut object = object.clone();
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

/// The same for the APIs that can enforce a function's schema.
pub(super) fn declare_strictly(tool: &Json, field: &str) -> Option<Json> {
    let mut declared = declare(tool, field)?;
    if tool["function"]["strict"] == true {
        declared["strict"] = true.into();
    }
    Some(declared)
}
