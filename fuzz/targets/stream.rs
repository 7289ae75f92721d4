//! Server-sent events and JSON lines, put together as a provider's whole reply.

#![no_main]

use evalpipe_core::Transcript;
use evalpipe_providers::stream::{StreamEvent, assemble};
use libfuzzer_sys::fuzz_target;
use serde_json::Value as Json;

fuzz_target!(|data: &[u8]| {
    let text = String::from_utf8_lossy(data.get(1..).unwrap_or_default()).replace('\r', "");
    let events = StreamEvent::of_sse(&text);
    assert!(events.iter().all(|event| event.end <= text.len()));
    let windows = StreamEvent::of_sse(&text.replace('\n', "\r\n"));
    assert_eq!(reply(&windows), reply(&events), "Windows line endings changed the reply");
    reply(&StreamEvent::of_json_lines(&text).unwrap_or_default());
});

fn reply(events: &[StreamEvent]) -> Option<Json> {
    let assembled = assemble(events)?.ok()?;
    assert!(assembled.first_output.is_none_or(|position| position < events.len()));
    Transcript::read_reply(&assembled.body);
    Some(assembled.body)
}
