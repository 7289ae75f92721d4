//! A row as the conversation that it was.

use evalpipe_core::{Media, Message, Part, REASONING, Role, Row, SPANS, Span, Speaker, Transcript};
use evalpipe_store::{DataRecord, REPEATS_COLUMN, StoredTry};
use serde::Serialize;

use super::shortened;
use super::timeline::{Timeline, timeline};

/// The column in which a variant leaves its whole chat.
const TRANSCRIPT: &str = "transcript";

/// One try of a row, from its first message to its response.
#[derive(Serialize)]
pub struct TryView {
    messages: Vec<MessageView>,
    timeline: Option<Timeline>,
    /// Its own scores, or why it has no response. `None` for a row that has only its one response.
    outcome: Option<StoredTry>,
}

#[derive(Serialize)]
pub struct MessageView {
    speaker: &'static str,
    parts: Vec<PartView>,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum PartView {
    Text {
        text: String,
    },
    Reasoning {
        text: String,
    },
    Refusal {
        text: String,
    },
    ToolCall {
        name: String,
        text: String,
    },
    ToolResult {
        name: Option<String>,
        text: String,
        is_error: bool,
    },
    /// Only `data:` is shown in place. A page loads nothing from another address.
    Media {
        medium: &'static str,
        source: String,
        is_inline: bool,
    },
}

/// Each of the row's tries, of which most rows have one. No text is longer than `longest` characters.
pub fn tries(data: &DataRecord, row: &Row, longest: usize) -> Vec<TryView> {
    let view = |row: &Row, outcome| TryView {
        messages: conversation(data, row, longest),
        timeline: timeline(row),
        outcome,
    };
    let stored = StoredTry::of_row(row);
    if stored.is_empty() {
        return vec![view(row, None)];
    }
    let of_try = |(at, own): (usize, &StoredTry)| {
        view(
            &StoredTry::as_row(row, &stored, at),
            Some(StoredTry { columns: Default::default(), ..own.clone() }),
        )
    };
    stored.iter().enumerate().map(of_try).collect()
}

/// The row's messages, with its response last.
fn conversation(data: &DataRecord, row: &Row, longest: usize) -> Vec<MessageView> {
    let given = |name: &str| row.get(name).filter(|_| is_given(data, name));
    let mut chat = match given(TRANSCRIPT).and_then(Transcript::read_cell) {
        Some(Ok(chat)) => chat.messages,
        _ => asked_and_answered(data, row.borrowed()),
    };
    let has_reasoning = chat.iter().any(|message| message.reasoning().next().is_some());
    if let Some(reasoning) = given(REASONING).filter(|_| !has_reasoning)
        && let Some(answer) = last_answer(&mut chat)
    {
        answer.parts.insert(0, Part::Reasoning(reasoning.as_str().to_owned()));
    }
    messages(&chat, longest)
}

pub fn messages(chat: &[Message], longest: usize) -> Vec<MessageView> {
    let view = |message: &Message| MessageView {
        speaker: message.speaker.name(),
        parts: message.parts.iter().flat_map(|part| views(part, longest)).collect(),
    };
    chat.iter().map(view).collect()
}

/// Whether [`tries`] shows what this column holds.
pub(super) fn is_in_chat(data: &DataRecord, row: &Row, name: &str) -> bool {
    let is_chat = || matches!(row.get(name).and_then(Transcript::read_cell), Some(Ok(_)));
    let holds_chat = data.roles.get(&Role::Messages).is_some_and(|column| column == name);
    match name {
        REASONING => is_given(data, name),
        REPEATS_COLUMN => !StoredTry::of_row(row).is_empty(),
        SPANS => !Span::of_row(row).is_empty(),
        TRANSCRIPT if is_given(data, name) => is_chat(),
        _ => holds_chat && is_chat(),
    }
}

fn is_given(data: &DataRecord, name: &str) -> bool {
    data.given.iter().any(|given| given == name)
}

/// What cannot be read as a chat is shown as plain text.
fn asked_and_answered(data: &DataRecord, mut row: Row) -> Vec<Message> {
    let mut answer = None;
    if row.read_inputs().is_ok() {
        if is_given(data, Role::Response.name()) {
            row.pose();
        }
        answer = row.read_response().ok().flatten();
    }
    let mut chat = match row.chat() {
        Some(chat) => chat.messages().to_vec(),
        None => {
            let said = [(Speaker::User, Role::Query), (Speaker::Assistant, Role::Response)];
            let message = |(speaker, role)| Some(Message::of_text(speaker, row.text(role)?));
            said.into_iter().filter_map(message).collect()
        }
    };
    let has_calls = chat.iter().any(|message| message.tool_calls().next().is_some());
    if let Some(last) = last_answer(&mut chat) {
        let calls = row.tool_calls().unwrap_or_default().into_iter().filter(|_| !has_calls);
        let thought = answer.filter(|answer| !answer.has_steps() && !answer.reasoning.is_empty());
        let reasoning = thought.map(|answer| Part::Reasoning(answer.reasoning));
        last.parts.splice(0..0, reasoning.into_iter().chain(calls.map(Part::ToolCall)));
    }
    chat
}

fn last_answer(chat: &mut [Message]) -> Option<&mut Message> {
    chat.last_mut().filter(|message| message.speaker == Speaker::Assistant)
}

fn views(part: &Part, longest: usize) -> Vec<PartView> {
    let cut = |text: &str| shortened(text, longest);
    let shown = |media: &Media| PartView::Media {
        medium: media.kind.name(),
        source: media.source.clone(),
        is_inline: media.data().is_some(),
    };
    match part {
        Part::Text(text) | Part::Reasoning(text) if text.is_empty() => Vec::new(),
        Part::Text(text) => vec![PartView::Text { text: cut(text) }],
        Part::Reasoning(text) => vec![PartView::Reasoning { text: cut(text) }],
        Part::Refusal(text) => vec![PartView::Refusal { text: cut(text) }],
        Part::Media(media) => vec![shown(media)],
        Part::ToolCall(call) => {
            vec![PartView::ToolCall { name: call.name.clone(), text: cut(&call.arguments_text()) }]
        }
        Part::ToolResult(result) => {
            let (name, text) = (result.name.clone(), cut(&result.text));
            let own = PartView::ToolResult { name, text, is_error: result.is_error };
            std::iter::once(own).chain(result.media.iter().map(shown)).collect()
        }
    }
}
