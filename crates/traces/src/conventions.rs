//! What one span says, in OpenTelemetry's GenAI conventions, OpenInference or MLflow's.
//!
//! Real traces mix them, so each fact has one list of the attributes that may hold it, the best first.

use evalpipe_core::{Span, SpanKind};
use serde_json::{Value as Json, json};

use crate::flattened::{take_list, take_messages};
use crate::raw::{Attributes, Event, RawSpan};

const KIND: &[&str] = &[
    "openinference.span.kind",
    "mlflow.spanType",
    "gen_ai.operation.name",
    "llm.request.type",
    "traceloop.span.kind",
];
const INPUT: &[&str] =
    &["mlflow.spanInputs", "input.value", "traceloop.entity.input", "gen_ai.retrieval.query.text"];
const OUTPUT: &[&str] =
    &["mlflow.spanOutputs", "output.value", "traceloop.entity.output", "gen_ai.output"];
const ARGUMENTS: &[&str] =
    &["gen_ai.tool.call.arguments", "gen_ai.tool.args", "gcp.vertex.agent.tool_call_args"];
const RESULT: &[&str] = &["gen_ai.tool.call.result", "gcp.vertex.agent.tool_response"];
const TOOL: &[&str] = &["gen_ai.tool.name", "tool.name", "traceloop.entity.name"];
const CALL_ID: &[&str] = &["gen_ai.tool.call.id", "tool_call.id", "tool.id"];
const MODEL: &[&str] = &[
    "gen_ai.response.model",
    "llm.model_name",
    "mlflow.llm.model",
    "gen_ai.request.model",
    "embedding.model_name",
];
const INPUT_TOKENS: &[&str] =
    &["gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"];
const OUTPUT_TOKENS: &[&str] =
    &["gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"];
const COST: &[&str] = &["llm.cost.total", "gen_ai.usage.cost", "mlflow.llm.cost"];
const FINISH: &[&str] = &["gen_ai.response.finish_reasons", "llm.finish_reason"];
const SESSION: &[&str] = &["gen_ai.conversation.id", "session.id"];
/// Attributes that only repeat what is kept.
const REPEATS: [&str; 6] =
    ["mlflow.", "input.", "output.", "gcp.vertex.agent.llm_", "embedding.", "llm.token_count."];

/// A span, and what a transcript needs of it.
pub(crate) struct Reading {
    /// A model call's input and output are its messages, in any dialect.
    pub span: Span,
    pub tool: String,
    pub call_id: Option<String>,
    /// The tools that a model was offered.
    pub tools: Json,
    /// Whether the model's reply ended in order to call a tool.
    pub ended_for_tools: bool,
    pub session: Option<String>,
}

pub(crate) fn read(raw: RawSpan) -> Reading {
    let RawSpan { id, parent, name, start, end, error, mut attributes, mut events, .. } = raw;
    for (_, value) in attributes.0.iter_mut().filter(|(key, _)| key.starts_with("mlflow.")) {
        // MLflow writes every value as JSON text.
        if let Some(parsed) = value.as_str().and_then(|text| serde_json::from_str(text).ok()) {
            *value = parsed;
        }
    }
    for event in events
        .iter_mut()
        .filter(|event| event_name(event) == "gen_ai.client.inference.operation.details")
    {
        attributes.0.append(&mut event.attributes.0);
    }
    let error = error.map(|message| error_text(message, &events));
    let seconds = (end.saturating_sub(start) / 1000) as f64 / 1e6;
    let mut span = Span {
        parent: Some(parent).filter(|id| id.bytes().any(|digit| digit != b'0')),
        kind: kind(&mut attributes),
        start: (start / 1000) as f64 / 1e6,
        input: structured(attributes.take(INPUT)),
        output: structured(attributes.take(OUTPUT)),
        id,
        name,
        seconds,
        error,
        ..Span::default()
    };
    let (mut tool, mut call_id, mut tools, mut ended_for_tools) = Default::default();
    match span.kind {
        SpanKind::Tool => {
            let of_name = span.name.strip_prefix("execute_tool ").unwrap_or(&span.name);
            tool = text(attributes.take(TOOL)).unwrap_or_else(|| of_name.to_owned());
            call_id = text(attributes.take(CALL_ID));
            prefer(&mut span.input, structured(attributes.take(ARGUMENTS)));
            prefer(&mut span.output, structured(attributes.take(RESULT)));
        }
        SpanKind::Retrieval => {
            prefer(&mut span.output, structured(attributes.take(&["gen_ai.retrieval.documents"])));
            prefer(&mut span.output, take_list(&mut attributes, "retrieval.documents."));
        }
        SpanKind::Model => {
            tools = offered_tools(&mut attributes, &span.input);
            let finish = attributes.take(FINISH).to_string();
            ended_for_tools =
                ["tool_call", "tool_use", "function_call"].iter().any(|word| finish.contains(word));
            read_usage(&mut attributes, &mut span);
            read_messages(&mut attributes, &events, &mut span);
        }
        SpanKind::Embedding => {
            read_usage(&mut attributes, &mut span);
            span.output = Json::Null;
        }
        SpanKind::Agent | SpanKind::Other => read_messages(&mut attributes, &events, &mut span),
    }
    let session = text(attributes.take(SESSION));
    let others = attributes
        .0
        .into_iter()
        .filter(|(key, _)| !REPEATS.iter().any(|start| key.starts_with(start)));
    span.attributes = others.collect();
    Reading { span, tool, call_id, tools, ended_for_tools, session }
}

fn kind(attributes: &mut Attributes) -> SpanKind {
    let named = text(attributes.take(KIND)).unwrap_or_default().to_ascii_lowercase();
    let has = |names: &[&str]| names.iter().any(|name| attributes.get(name).is_some());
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

fn read_usage(attributes: &mut Attributes, span: &mut Span) {
    let number = |value: &Json| value.as_f64().or_else(|| value.as_str()?.parse().ok());
    let of_mlflow = attributes.take(&["mlflow.chat.tokenUsage"]);
    let mut tokens = |names, key| {
        number(&attributes.take(names)).or(number(&of_mlflow[key])).map(|count| count as u64)
    };
    span.input_tokens = tokens(INPUT_TOKENS, "input_tokens");
    span.output_tokens = tokens(OUTPUT_TOKENS, "output_tokens");
    let cost = attributes.take(COST);
    span.cost = number(&cost).or(number(&cost["total_cost"]));
    span.model =
        text(attributes.take(MODEL)).or_else(|| span.input.get("model").cloned().and_then(text));
}

fn read_messages(attributes: &mut Attributes, events: &[Event], span: &mut Span) {
    let (asked, answered) = event_messages(events);
    prefer(&mut span.input, asked);
    prefer(&mut span.output, answered);
    if attributes.0.is_empty() {
        return;
    }
    for prefix in ["gen_ai.prompt.", "llm.input_messages."] {
        prefer(&mut span.input, take_messages(attributes, prefix, "user"));
    }
    for prefix in ["gen_ai.completion.", "llm.output_messages."] {
        prefer(&mut span.output, take_messages(attributes, prefix, "assistant"));
    }
    prefer(&mut span.input, structured(attributes.take(&["gen_ai.input.messages"])));
    prefer(&mut span.output, structured(attributes.take(&["gen_ai.output.messages"])));
    let instructions = structured(attributes.take(&["gen_ai.system_instructions"]));
    match (instructions, span.input.as_array_mut()) {
        (parts @ Json::Array(_), Some(messages)) => {
            messages.insert(0, json!({"role": "system", "parts": parts}))
        }
        (Json::String(text), Some(messages)) => {
            messages.insert(0, json!({"role": "system", "content": text}))
        }
        _ => {}
    }
}

/// The input and output of the older conventions, which have an event for each message.
fn event_messages(events: &[Event]) -> (Json, Json) {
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
    let listed =
        |messages: Vec<Json>| if messages.is_empty() { Json::Null } else { messages.into() };
    (listed(asked), listed(answered))
}

fn offered_tools(attributes: &mut Attributes, request: &Json) -> Json {
    let mut tools = request.get("tools").cloned().unwrap_or_default();
    prefer(&mut tools, take_list(attributes, "llm.request.functions."));
    if let Json::Array(listed) = take_list(attributes, "llm.tools.") {
        tools = listed.iter().map(|tool| structured(tool["json_schema"].clone())).collect();
    }
    prefer(
        &mut tools,
        structured(attributes.take(&["gen_ai.tool.definitions", "mlflow.chat.tools"])),
    );
    tools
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

fn prefer(value: &mut Json, better: Json) {
    if !better.is_null() {
        *value = better;
    }
}

fn text(value: Json) -> Option<String> {
    if let Json::String(text) = value { Some(text).filter(|text| !text.is_empty()) } else { None }
}

/// A structured attribute may be JSON text or nested values.
fn structured(value: Json) -> Json {
    let text = value.as_str().filter(|text| text.starts_with(['[', '{']));
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or(value)
}
