//! What one span says, in OpenTelemetry's GenAI conventions, OpenInference or MLflow's.

use evalpipe_core::{Span, SpanKind};
use serde_json::{Value as Json, json};

use crate::facts::{Fact, Facts};
use crate::flattened::{take_list, take_messages};
use crate::payload::{Payload, structured};
use crate::raw::{Attributes, Event, RawSpan};

/// Attributes that only repeat what is kept.
const REPEATS: [&str; 6] =
    ["mlflow.", "input.", "output.", "gcp.vertex.agent.llm_", "embedding.", "llm.token_count."];

const JSON_TYPE: &str = "application/json";

/// A span, and what a transcript needs of it.
pub(crate) struct Reading {
    /// Without its input and output.
    pub span: Span,
    /// A model call's input and output are its messages, in any dialect.
    pub input: Payload,
    pub output: Payload,
    pub tool: String,
    pub call_id: Option<String>,
    /// The tools that a model was offered.
    pub tools: Payload,
    /// Whether the model's reply ended in order to call a tool.
    pub ended_for_tools: bool,
    /// Whether the model was asked for several replies, of which the first counts.
    pub has_choices: bool,
    pub session: Option<String>,
}

impl Reading {
    pub fn into_span(self) -> Span {
        Span { input: self.input.into_value(), output: self.output.into_value(), ..self.span }
    }

    /// Appends the JSON of [`Reading::into_span`].
    pub fn write(&self, out: &mut Vec<u8>) -> serde_json::Result<()> {
        serde_json::to_writer(&mut *out, &self.span)?;
        out.pop();
        for (key, payload) in [(r#","input":"#, &self.input), (r#","output":"#, &self.output)] {
            if !payload.is_missing() {
                out.extend_from_slice(key.as_bytes());
                payload.write(out)?;
            }
        }
        out.push(b'}');
        Ok(())
    }
}

pub(crate) fn read(raw: RawSpan) -> Reading {
    let RawSpan { id, parent, name, start, end, error, mut attributes, mut events, .. } = raw;
    parse_mlflow_values(&mut attributes);
    for event in events
        .iter_mut()
        .filter(|event| event_name(event) == "gen_ai.client.inference.operation.details")
    {
        attributes.0.append(&mut event.attributes.0);
    }
    let seconds = (end.saturating_sub(start) / 1000) as f64 / 1e6;
    let facts = &mut Facts::new(attributes);
    let error = error
        .map(|message| error_text(message, &events))
        .or_else(|| text(facts.take(Fact::ErrorType)?));
    let mut reading = Reading {
        span: Span {
            parent: Some(parent).filter(|id| id.bytes().any(|digit| digit != b'0')),
            kind: kind(facts),
            start: (start / 1000) as f64 / 1e6,
            id,
            name,
            seconds,
            error,
            ..Span::default()
        },
        input: Payload::Missing,
        output: Payload::Missing,
        tool: String::new(),
        call_id: None,
        tools: Payload::Missing,
        ended_for_tools: false,
        has_choices: false,
        session: facts.take(Fact::Session).and_then(text),
    };
    reading.input.prefer(take_payload(facts, Fact::Input, Fact::InputType));
    reading.output.prefer(take_payload(facts, Fact::Output, Fact::OutputType));
    match reading.span.kind {
        SpanKind::Tool => {
            let name = &reading.span.name;
            let of_name = || name.strip_prefix("execute_tool ").unwrap_or(name).to_owned();
            reading.tool = facts.take(Fact::Tool).and_then(text).unwrap_or_else(of_name);
            reading.call_id = facts.take(Fact::CallId).and_then(text);
            reading.input.prefer(facts.take(Fact::Arguments).map(structured));
            reading.output.prefer(facts.take(Fact::ToolResult).map(structured));
        }
        SpanKind::Retrieval => {
            reading.output.prefer(facts.take(Fact::Documents).map(structured));
            reading.output.prefer(take_list(facts, "retrieval.documents."));
        }
        SpanKind::Model => {
            let finish = facts.take(Fact::FinishReason).map(|finish| finish.to_string());
            reading.ended_for_tools = finish.is_some_and(|finish| {
                ["tool_call", "tool_use", "function_call"].iter().any(|word| finish.contains(word))
            });
            reading.has_choices =
                facts.take(Fact::Choices).is_some_and(|count| count.as_u64() > Some(1));
            read_usage(facts, &mut reading);
            read_offered_tools(facts, &mut reading);
            read_messages(facts, &events, &mut reading);
        }
        SpanKind::Embedding => {
            read_usage(facts, &mut reading);
            reading.output = Payload::Missing;
        }
        SpanKind::Agent | SpanKind::Other => read_messages(facts, &events, &mut reading),
    }
    for (key, value) in facts.rest() {
        if !REPEATS.iter().any(|start| key.starts_with(start)) {
            reading.span.attributes.insert(key.into_owned(), value);
        }
    }
    reading
}

/// MLflow writes every value as JSON text. An input or output that does not parse is marked as JSON.
fn parse_mlflow_values(attributes: &mut Attributes) {
    let mut marks = Vec::new();
    for (key, value) in attributes.0.iter_mut().filter(|(key, _)| key.starts_with("mlflow.")) {
        match (value.as_str().map(serde_json::from_str), &**key) {
            (Some(Ok(parsed)), _) => *value = parsed,
            (Some(Err(_)), "mlflow.spanInputs") => marks.push("input.mime_type"),
            (Some(Err(_)), "mlflow.spanOutputs") => marks.push("output.mime_type"),
            _ => {}
        }
    }
    attributes.0.extend(marks.into_iter().map(|key| (key.into(), JSON_TYPE.into())));
}

fn take_payload(facts: &mut Facts, value: Fact, media_type: Fact) -> Option<Payload> {
    let value = facts.take(value)?;
    let is_json = facts.take(media_type).is_some_and(|named| named == JSON_TYPE);
    Some(if is_json { Payload::of_json(value) } else { structured(value).into() })
}

fn kind(facts: &mut Facts) -> SpanKind {
    let mut named = facts.take(Fact::Kind).and_then(text).unwrap_or_default();
    named.make_ascii_lowercase();
    let has = |names: &[&str]| names.iter().any(|name| facts.has_attribute(name));
    match named.as_str() {
        "llm" | "chat" | "chat_model" | "generate_content" | "text_completion" | "completion"
        | "call_llm" => SpanKind::Model,
        "embedding" | "embeddings" => SpanKind::Embedding,
        "tool" | "execute_tool" => SpanKind::Tool,
        "retriever" | "retrieval" => SpanKind::Retrieval,
        "agent" | "invoke_agent" => SpanKind::Agent,
        "" if has(&["gen_ai.tool.name"]) => SpanKind::Tool,
        "" if has(&["gen_ai.request.model", "gen_ai.response.model"]) => SpanKind::Model,
        _ => SpanKind::Other,
    }
}

fn read_usage(facts: &mut Facts, Reading { span, input, .. }: &mut Reading) {
    let number = |value: &Json| value.as_f64().or_else(|| value.as_str()?.parse().ok());
    let of_mlflow = facts.take(Fact::Usage);
    let mut tokens = |fact, key| {
        let count = facts.take(fact).as_ref().and_then(number);
        count.or_else(|| number(&of_mlflow.as_ref()?[key])).map(|count| count as u64)
    };
    span.input_tokens = tokens(Fact::InputTokens, "input_tokens");
    span.output_tokens = tokens(Fact::OutputTokens, "output_tokens");
    span.cost =
        facts.take(Fact::Cost).and_then(|cost| number(&cost).or(number(&cost["total_cost"])));
    let of_request = || text(input.value().get("model")?.clone());
    span.model = facts.take(Fact::Model).and_then(text).or_else(of_request);
}

fn read_messages(facts: &mut Facts, events: &[Event], Reading { input, output, .. }: &mut Reading) {
    let (asked, answered) = event_messages(events);
    input.prefer(asked);
    output.prefer(answered);
    if facts.has_others() {
        for prefix in ["gen_ai.prompt.", "llm.input_messages."] {
            input.prefer(take_messages(facts, prefix, "user"));
        }
        for prefix in ["gen_ai.completion.", "llm.output_messages."] {
            output.prefer(take_messages(facts, prefix, "assistant"));
        }
    }
    input.prefer(facts.take(Fact::InputMessages).map(Payload::of_messages));
    output.prefer(facts.take(Fact::OutputMessages).map(Payload::of_messages));
    let system = match facts.take(Fact::Instructions).map(structured) {
        Some(parts @ Json::Array(_)) => json!({"role": "system", "parts": parts}),
        Some(Json::String(text)) => json!({"role": "system", "content": text}),
        _ => return,
    };
    input.parse();
    if let Payload::Value(chat) = input
        && let Some(messages) = chat.as_array_mut()
    {
        messages.insert(0, system);
    }
}

/// The input and output of the older conventions, which have an event for each message.
fn event_messages(events: &[Event]) -> (Option<Json>, Option<Json>) {
    let (mut asked, mut answered) = (Vec::new(), Vec::new());
    for event in events {
        let body = event
            .attributes
            .get("gen_ai.event.content")
            .cloned()
            .map_or_else(|| event.body.clone(), structured);
        let (list, role, body) = match event_name(event).strip_prefix("gen_ai.") {
            Some("choice") => (&mut answered, "assistant", &body["message"]),
            Some(name) if let Some(role) = name.strip_suffix(".message") => {
                (&mut asked, role, &body)
            }
            _ => continue,
        };
        // Without the capture of content, a call has no arguments and a message no text.
        let has_arguments = |call: &Json| !call["function"]["arguments"].is_null();
        if !body["content"].is_null() || body["tool_calls"].get(0).is_some_and(has_arguments) {
            list.push(json!({"role": role, "content": body["content"], "tool_calls": body["tool_calls"], "tool_call_id": body["id"]}));
        }
    }
    let listed = |messages: Vec<Json>| (!messages.is_empty()).then(|| messages.into());
    (listed(asked), listed(answered))
}

fn read_offered_tools(facts: &mut Facts, Reading { input, tools, .. }: &mut Reading) {
    tools.prefer(input.value().get("tools").cloned());
    tools.prefer(take_list(facts, "llm.request.functions."));
    if let Some(Json::Array(listed)) = take_list(facts, "llm.tools.") {
        let schemas = listed.iter().map(|tool| structured(tool["json_schema"].clone()));
        *tools = Json::from_iter(schemas).into();
    }
    tools.prefer(facts.take(Fact::OfferedTools).map(structured));
}

fn event_name(event: &Event) -> &str {
    let of_attribute =
        || event.attributes.get("event.name").and_then(Json::as_str).unwrap_or_default();
    if event.name.is_empty() { of_attribute() } else { &event.name }
}

fn error_text(status: String, events: &[Event]) -> String {
    let raised =
        || events.iter().find_map(|event| event.attributes.get("exception.message")?.as_str());
    if status.is_empty() { raised().unwrap_or("it failed").to_owned() } else { status }
}

fn text(value: Json) -> Option<String> {
    if let Json::String(text) = value { Some(text).filter(|text| !text.is_empty()) } else { None }
}
