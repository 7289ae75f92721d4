//! Streamed replies: their events, and the whole reply that a provider's events add up to.

use serde_json::{Map, Value as Json, json};

use crate::apis::{items, text};

/// One server-sent event, or one line of JSON Lines.
#[derive(Debug, PartialEq)]
pub struct StreamEvent {
    /// The `event:` field, if it has one.
    pub name: String,
    /// Its JSON, or else its text.
    pub data: Json,
    /// The offset in the body at which it ends.
    pub end: usize,
}

/// A reply as the provider would have sent it whole.
pub struct Assembled {
    pub body: Json,
    /// The position of the first event that carried some of the model's output.
    pub first_output: Option<usize>,
}

const CUT_SHORT: &str = "the stream ended before the reply was complete";

impl StreamEvent {
    /// The events of a `text/event-stream` body.
    pub fn of_sse(body: &str) -> Vec<StreamEvent> {
        let (mut events, mut name, mut data, mut end) = (Vec::new(), "", Vec::new(), 0);
        for line in body.split_inclusive('\n').chain([""]) {
            end += line.len();
            let line = line.trim_start_matches('\u{feff}').trim_end_matches(['\n', '\r']);
            let (field, value) = line.split_once(':').unwrap_or((line, ""));
            let value = value.strip_prefix(' ').unwrap_or(value);
            match field {
                "event" => name = value,
                "data" => data.push(value),
                _ if line.is_empty() => {
                    let name = std::mem::take(&mut name);
                    if !data.is_empty() {
                        events.extend(StreamEvent::of_data(name, &std::mem::take(&mut data), end));
                    }
                }
                _ => {}
            }
        }
        events
    }

    /// Some servers leave out the empty line between events, so each line that is an object is one.
    fn of_data(name: &str, lines: &[&str], end: usize) -> Vec<StreamEvent> {
        let event = |data| StreamEvent { name: name.to_owned(), data, end };
        let parsed = |text: &str| {
            serde_json::from_str(text)
                .ok()
                .filter(|json: &Json| json.is_object() || json.is_string())
        };
        let whole = lines.join("\n");
        let each = || {
            lines
                .iter()
                .map(|line| parsed(line).or((*line == "[DONE]").then(|| (*line).into())))
                .collect()
        };
        let all: Option<Vec<Json>> = parsed(&whole).map(|one| vec![one]).or_else(each);
        all.unwrap_or_else(|| vec![whole.into()]).into_iter().map(event).collect()
    }

    /// The lines of a JSON Lines body. `None` if one of them is no JSON.
    pub fn of_json_lines(body: &str) -> Option<Vec<StreamEvent>> {
        let (mut events, mut end) = (Vec::new(), 0);
        for line in body.split_inclusive('\n') {
            end += line.len();
            if !line.trim().is_empty() {
                events.push(StreamEvent {
                    name: String::new(),
                    data: serde_json::from_str(line).ok()?,
                    end,
                });
            }
        }
        Some(events)
    }

    /// The chunks of a stream that arrived as one list.
    pub fn of_list(chunks: &[Json]) -> Vec<StreamEvent> {
        chunks
            .iter()
            .map(|data| StreamEvent { name: String::new(), data: data.clone(), end: 0 })
            .collect()
    }

    /// Its name, or else what its data calls it.
    pub fn kind(&self) -> &str {
        let given = [self.name.as_str(), text(&self.data["type"]), text(&self.data["event"])];
        given.into_iter().find(|kind| !kind.is_empty() && *kind != "message").unwrap_or_default()
    }

    pub fn is_done(&self) -> bool {
        self.data == "[DONE]"
    }

    /// What the event says, if it reports an error.
    pub fn error(&self) -> Option<&Json> {
        let stated = self
            .data
            .get("error")
            .filter(|error| !error.is_null() && **error != false && **error != "");
        // An event of a named kind may give the status of one tool.
        let has_failed =
            self.kind().is_empty() && matches!(text(&self.data["status"]), "error" | "failed");
        stated.or((has_failed || self.kind() == "error" || self.data["type"] == "error")
            .then_some(&self.data))
    }
}

/// `None` if the events are in no provider's shape. An error if the stream stops before its end.
pub fn assemble(events: &[StreamEvent]) -> Option<Result<Assembled, String>> {
    let has = |test: fn(&Json) -> bool| events.iter().any(|event| test(&event.data));
    let (body, is_output): (_, fn(&Json) -> bool) = if has(|data| data["choices"].is_array()) {
        (chat_completion(events), |data| {
            let choice = &data["choices"][0];
            let fields =
                choice["delta"].as_object().into_iter().flatten().filter(|(key, _)| *key != "role");
            fields
                .map(|(_, value)| value)
                .chain([&choice["text"]])
                .any(|value| !value.is_null() && *value != "")
        })
    } else if has(|data| text(&data["type"]).starts_with("response.")) {
        (response(events), |data| text(&data["type"]).ends_with(".delta"))
    } else if has(|data| data["type"] == "content_block_delta" || data["type"] == "message_start") {
        (anthropic_message(events), |data| data["type"] == "content_block_delta")
    } else if has(|data| data["candidates"].is_array()) {
        (gemini_content(events), |data| data["candidates"][0]["content"].is_object())
    } else if has(|data| {
        data["done"].is_boolean()
            && (data["message"].is_object()
                || data["model"].is_string() && data["response"].is_string())
    }) {
        (ollama_reply(events), |_| true)
    } else {
        return None;
    };
    let first_output = events.iter().position(|event| is_output(&event.data));
    Some(body.map(|body| Assembled { body, first_output }).ok_or_else(|| CUT_SHORT.to_owned()))
}

fn append(whole: &mut Json, piece: &Json) {
    match (whole, piece) {
        (Json::String(whole), Json::String(piece)) => whole.push_str(piece),
        (Json::Array(whole), Json::Array(piece)) => whole.extend_from_slice(piece),
        (_, Json::Null) => {}
        (whole, piece) => whole.clone_from(piece),
    }
}

/// Copies the fields that are not null.
fn overlay(whole: &mut Map<String, Json>, later: &Json) {
    let fields = later.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    whole.extend(fields.map(|(key, value)| (key.clone(), value.clone())));
}

fn chat_completion(events: &[StreamEvent]) -> Option<Json> {
    let (mut body, mut choice) = (Map::new(), Map::new());
    let (mut message, mut logprobs) = (json!({"role": "assistant"}), Json::Null);
    let mut calls = Vec::<(Json, Json)>::new();
    for event in events {
        overlay(&mut body, &event.data);
        let is_first = |choice: &&Json| choice["index"].as_u64().unwrap_or(0) == 0;
        let Some(first) = items(&event.data["choices"]).iter().find(is_first) else { continue };
        let delta = first.get("delta").unwrap_or(&first["message"]);
        // An agent goes on after its tools have answered, and what it said before them is no answer.
        if choice.get("finish_reason").is_some_and(|ending| ending == "tool_calls")
            && !text(&delta["content"]).is_empty()
        {
            choice.remove("finish_reason");
            message["content"] = Json::Null;
        }
        overlay(&mut choice, first);
        append(&mut message["content"], &first["text"]);
        for key in [
            "content",
            "refusal",
            "reasoning_content",
            "reasoning",
            "reasoning_details",
            "thinking_blocks",
        ] {
            append(&mut message[key], &delta[key]);
        }
        append(&mut logprobs, &first["logprobs"]["content"]);
        for piece in items(&delta["tool_calls"]) {
            // Some servers give every call the same index, and tell them apart by id.
            let is_same = |(index, call): &(Json, Json)| {
                *index == piece["index"]
                    && (text(&piece["id"]).is_empty() || call["id"] == piece["id"])
            };
            let position = calls.iter().rposition(is_same).unwrap_or_else(|| {
                calls.push((
                    piece["index"].clone(),
                    json!({"id": piece["id"], "type": "function", "function": {}}),
                ));
                calls.len() - 1
            });
            if let Some(signature) = piece.get("extra_content") {
                calls[position].1["extra_content"] = signature.clone();
            }
            let function = &mut calls[position].1["function"];
            if function["name"] != piece["function"]["name"] {
                append(&mut function["name"], &piece["function"]["name"]);
            }
            append(&mut function["arguments"], &piece["function"]["arguments"]);
        }
    }
    if !choice.contains_key("finish_reason") && !events.iter().any(StreamEvent::is_done) {
        return None;
    }
    message["tool_calls"] = calls.into_iter().map(|(_, call)| call).collect();
    choice.retain(|key, _| key != "delta" && key != "text");
    choice.extend([("message".into(), message), ("logprobs".into(), json!({"content": logprobs}))]);
    body.insert("choices".into(), json!([choice]));
    Some(body.into())
}

fn response(events: &[StreamEvent]) -> Option<Json> {
    let of_type = |kind: &'static str| {
        events.iter().map(|event| &event.data).filter(move |data| data["type"] == kind)
    };
    let last = ["response.completed", "response.incomplete", "response.failed"]
        .into_iter()
        .flat_map(of_type)
        .next();
    if last.is_none() && !events.iter().any(StreamEvent::is_done) {
        return None;
    }
    let mut body = Map::from_iter([("object".to_owned(), Json::from("response"))]);
    overlay(&mut body, last.map_or(&Json::Null, |last| &last["response"]));
    if body.get("output").is_none_or(|output| items(output).is_empty()) {
        let said: String =
            of_type("response.output_text.delta").map(|data| text(&data["delta"])).collect();
        body.insert("output".into(), json!([{"role": "assistant", "content": said}]));
    }
    Some(body.into())
}

fn anthropic_message(events: &[StreamEvent]) -> Option<Json> {
    let (mut message, mut usage) =
        (Map::from_iter([("stop_reason".to_owned(), Json::Null)]), Map::new());
    let (mut blocks, mut is_complete) = (Vec::<Json>::new(), false);
    for StreamEvent { data, .. } in events {
        let delta = &data["delta"];
        match text(&data["type"]) {
            "message_start" => {
                overlay(&mut message, &data["message"]);
                overlay(&mut usage, &data["message"]["usage"]);
            }
            "content_block_start" if data["content_block"].is_object() => {
                blocks.push(data["content_block"].clone())
            }
            "content_block_delta" => {
                if blocks.is_empty() {
                    blocks.push(json!({"type": "text", "text": ""}));
                }
                let block = blocks.last_mut()?;
                for key in ["text", "thinking", "signature", "partial_json"]
                    .into_iter()
                    .filter(|key| delta[key].is_string())
                {
                    append(&mut block[key], &delta[key]);
                }
            }
            "message_delta" => {
                overlay(&mut message, delta);
                overlay(&mut usage, &data["usage"]);
                is_complete = true;
            }
            "message_stop" => is_complete = true,
            _ => {}
        }
    }
    for block in blocks.iter_mut().filter_map(Json::as_object_mut) {
        if let Some(partial) = block.shift_remove("partial_json").filter(|partial| *partial != "") {
            block.insert("input".into(), serde_json::from_str(text(&partial)).unwrap_or(partial));
        }
    }
    message.extend([("content".into(), blocks.into()), ("usage".into(), usage.into())]);
    is_complete.then(|| message.into())
}

fn gemini_content(events: &[StreamEvent]) -> Option<Json> {
    let (mut body, mut candidate, mut parts) = (Map::new(), Map::new(), json!([]));
    for StreamEvent { data, .. } in events {
        overlay(&mut body, data);
        overlay(&mut candidate, &data["candidates"][0]);
        append(&mut parts, &data["candidates"][0]["content"]["parts"]);
    }
    candidate.get("finishReason")?;
    candidate.insert("content".into(), json!({"role": "model", "parts": parts}));
    body.insert("candidates".into(), json!([candidate]));
    Some(body.into())
}

fn ollama_reply(events: &[StreamEvent]) -> Option<Json> {
    let mut message = json!({"role": "assistant"});
    for event in events {
        for key in ["content", "thinking", "tool_calls"] {
            append(&mut message[key], &event.data["message"][key]);
        }
        append(&mut message["content"], &event.data["response"]);
        append(&mut message["thinking"], &event.data["thinking"]);
    }
    let mut body = events.last().filter(|last| last.data["done"] == true)?.data.clone();
    if body["response"].is_string() {
        body["response"] = message["content"].clone();
    }
    body["message"] = message;
    Some(body)
}

#[cfg(test)]
mod tests {
    use evalpipe_core::{Answer, Transcript};
    use proptest::prelude::*;

    use super::*;

    fn answer(events: &[Json]) -> Result<Answer, String> {
        let body: String = events.iter().map(|event| format!("data: {event}\r\n\r\n")).collect();
        let whole = assemble(&StreamEvent::of_sse(&body)).unwrap()?.body;
        Transcript::read_reply(&whole).unwrap().map(Answer::of)
    }

    #[test]
    fn text_and_calls_are_joined_and_a_stream_without_its_end_is_refused() {
        let delta = |delta: Json| json!({"choices": [{"index": 0, "delta": delta}]});
        let call = |piece: Json| delta(json!({"tool_calls": [piece]}));
        let block = |delta: Json| json!({"type": "content_block_delta", "delta": delta});
        let streams = [
            vec![
                delta(json!({"content": "Hel"})),
                delta(json!({"content": "lo"})),
                call(
                    json!({"index": 0, "id": "1", "function": {"name": "f", "arguments": "{\"a\""}}),
                ),
                call(json!({"index": 0, "function": {"arguments": ": 1}"}})),
                json!({"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}),
            ],
            vec![
                json!({"type": "content_block_start", "content_block": {"type": "text", "text": ""}}),
                block(json!({"text": "Hel"})),
                block(json!({"text": "lo"})),
                json!({"type": "content_block_start", "content_block": {"type": "tool_use", "name": "f", "input": {}}}),
                block(json!({"partial_json": "{\"a\""})),
                block(json!({"partial_json": ": 1}"})),
                json!({"type": "message_stop"}),
            ],
        ];
        for events in streams {
            let whole = answer(&events).unwrap();
            assert_eq!(
                (whole.text.as_str(), whole.tool_calls[0].arguments_text().as_str()),
                ("Hello", r#"{"a":1}"#)
            );
            assert_eq!(answer(&events[..events.len() - 1]), Err(CUT_SHORT.to_owned()));
        }
    }

    proptest! {
        #[test]
        fn any_text_survives_being_streamed_in_pieces(pieces in prop::collection::vec("\\PC{0,6}|[ \n]", 1..8)) {
            let mut events = Vec::from_iter(pieces.iter().map(|piece| json!({"choices": [{"delta": {"content": piece}}]})));
            events.push("[DONE]".into());
            prop_assert_eq!(answer(&events).unwrap().text, pieces.concat());
        }
    }
}
