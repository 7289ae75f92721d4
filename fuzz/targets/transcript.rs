//! Chats, replies, tool calls and tool definitions, in any dialect.

#![no_main]

use evalpipe_core::{AgentStep, Cell, ToolCall, ToolDefinition, Transcript, split_reasoning};
use libfuzzer_sys::fuzz_target;
use serde_json::Value as Json;

fuzz_target!(|data: &[u8]| {
    let text = String::from_utf8_lossy(data.get(1..).unwrap_or_default());
    if let Some((reasoning, answer)) = split_reasoning(&text) {
        assert!(reasoning.len() + answer.len() < text.len());
    }
    let cell = Cell::from(&*text);
    let _ = (ToolCall::read_all(&cell), ToolDefinition::read_all(&cell));
    let Some(value) = cell.structure() else { return };
    let readers: [fn(&Json) -> _; 3] =
        [Transcript::read_chat, Transcript::read_query, Transcript::read_reply];
    for chat in readers.into_iter().filter_map(|read| read(&value)?.ok()) {
        check(&chat);
    }
});

fn check(chat: &Transcript) {
    for turn in chat.turns() {
        assert!(turn.start <= turn.answer && turn.answer < chat.messages.len());
    }
    AgentStep::of_messages(&chat.messages);
    chat.to_outline(&mut Vec::new());
    if let Some(stored) = Transcript::read_chat(&chat.to_stored()) {
        let stored = stored.expect("a stored chat cannot be read again");
        assert_eq!(tools_called(&stored), tools_called(chat), "storing changed the calls");
    }
}

fn tools_called(chat: &Transcript) -> Vec<&str> {
    chat.messages.iter().flat_map(|message| message.tool_calls()).map(|call| &*call.name).collect()
}
