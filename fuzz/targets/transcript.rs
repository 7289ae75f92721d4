//! Chats, replies, tool calls and tool definitions, in any dialect.

#![no_main]

use evalpipe_core::{AgentStep, Cell, Message, ToolCall, ToolDefinition, Transcript};
use libfuzzer_sys::fuzz_target;
use serde_json::{Value as Json, json};

fuzz_target!(|data: &[u8]| {
    let text = String::from_utf8_lossy(data.get(1..).unwrap_or_default());
    let said = Transcript::read_reply(&json!({"role": "assistant", "content": text}));
    check(&said.and_then(Result::ok).expect("any text is a reply"));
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
    for message in &chat.messages {
        message.to_outline(&mut Vec::new());
    }
    let stored = chat.messages.iter().map(Message::to_stored).collect();
    if let Some(stored) = Transcript::read_chat(&stored) {
        let stored = stored.expect("a stored chat cannot be read again");
        assert_eq!(tools_called(&stored), tools_called(chat), "storing changed the calls");
    }
}

fn tools_called(chat: &Transcript) -> Vec<&str> {
    chat.messages.iter().flat_map(|message| message.tool_calls()).map(|call| &*call.name).collect()
}
