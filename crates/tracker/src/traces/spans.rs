//! A row's spans, as MLflow takes them.

use base64::prelude::{BASE64_STANDARD, Engine};
use evalpipe_core::{Row, Span, SpanKind, StableHash};
use evalpipe_store::{StoredTry, Summary};
use serde_json::{Map, Value as Json, json};

/// A longer input or output is left to the results files.
const LONGEST_VALUE: usize = 200_000;

/// `top`, given its name and times, and below it the row's tries and their steps.
pub(super) fn of_row(top: Span, summary: &Summary, row: &Row) -> Vec<Span> {
    let tries = StoredTry::of_row(row);
    let mut below = if tries.len() > 1 { Vec::new() } else { Span::of_row(row) };
    for (stored, number) in tries.iter().zip(1..).filter(|_| tries.len() > 1) {
        let steps = Span::of_row(&Row::from_object(&stored.columns));
        let head = Span {
            id: StableHash::of_json(&(&top.id, number)).hex(16),
            name: format!("try {number}"),
            output: stored.columns.get("response").cloned().unwrap_or_default(),
            error: stored.error.clone(),
            attributes: stored.scores.clone(),
            ..Span::default()
        };
        below.extend(if steps.is_empty() { Vec::new() } else { around(head, steps) });
    }
    let top = Span { name: "row".to_owned(), ..top };
    if !below.is_empty() {
        return around(top, below);
    }
    // A single call has no spans of its own. Its start is not kept, so the run's stands in.
    let number = |name: &str| {
        let is_measured = summary.metrics.get(name).is_some_and(|metric| metric.metric.is_none());
        row.get(name).filter(|_| is_measured)?.as_str().parse::<f64>().ok()
    };
    let input_tokens = number("input_tokens").map(|tokens| tokens as u64);
    vec![Span {
        kind: if input_tokens.is_some() { SpanKind::Model } else { SpanKind::Other },
        start: summary.started.as_microsecond() as f64 / 1e6,
        seconds: number("latency").unwrap_or(0.0),
        output_tokens: number("output_tokens").map(|tokens| tokens as u64),
        input_tokens,
        ..top
    }]
}

fn around(mut head: Span, mut spans: Vec<Span>) -> Vec<Span> {
    head.start = spans.iter().map(|span| span.start).fold(f64::MAX, f64::min);
    head.seconds = spans.iter().map(Span::end).fold(head.start, f64::max) - head.start;
    for span in &mut spans {
        span.parent.get_or_insert_with(|| head.id.clone());
    }
    spans.insert(0, head);
    spans
}

pub(super) fn as_otlp(span: &Span, trace: &str) -> Json {
    let attribute = |(key, value)| json!({"key": key, "value": {"stringValue": value}});
    json!({
        "traceId": trace,
        "spanId": span.id,
        "parentSpanId": span.parent.as_deref().unwrap_or_default(),
        "name": span.name,
        "startTimeUnixNano": nanoseconds(span.start).to_string(),
        "endTimeUnixNano": nanoseconds(span.end()).to_string(),
        "status": {"code": if span.error.is_some() { 2 } else { 1 }, "message": span.error.as_deref().unwrap_or_default()},
        "attributes": Vec::from_iter(attributes(span, trace).into_iter().map(attribute)),
    })
}

/// As `traces.json` has it.
pub(super) fn as_stored(span: &Span, trace: &str) -> Json {
    let encoded = |hex: &str| {
        let bytes = u128::from_str_radix(hex, 16).unwrap_or_default().to_be_bytes();
        BASE64_STANDARD.encode(&bytes[16 - (hex.len() / 2).min(16)..])
    };
    let code = if span.error.is_some() { "STATUS_CODE_ERROR" } else { "STATUS_CODE_OK" };
    json!({
        "trace_id": encoded(trace),
        "span_id": encoded(&span.id),
        "parent_span_id": span.parent.as_deref().map(encoded),
        "name": span.name,
        "start_time_unix_nano": nanoseconds(span.start),
        "end_time_unix_nano": nanoseconds(span.end()),
        "events": [],
        "status": {"code": code, "message": span.error.as_deref().unwrap_or_default()},
        "attributes": attributes(span, trace),
    })
}

fn nanoseconds(seconds: f64) -> u64 {
    ((seconds * 1e6).round() as u64).saturating_mul(1000)
}

/// Each value is JSON text.
fn attributes(span: &Span, trace: &str) -> Map<String, Json> {
    let kind = match span.kind {
        SpanKind::Agent => "AGENT",
        SpanKind::Model => "CHAT_MODEL",
        SpanKind::Embedding => "EMBEDDING",
        SpanKind::Tool => "TOOL",
        SpanKind::Retrieval => "RETRIEVER",
        SpanKind::Other => "CHAIN",
    };
    let tokens = span.input_tokens.map(|input| {
        let output = span.output_tokens.unwrap_or(0);
        json!({"input_tokens": input, "output_tokens": output, "total_tokens": input.saturating_add(output)})
    });
    let known = [
        ("mlflow.traceRequestId", json!(format!("tr-{trace}"))),
        ("mlflow.spanType", json!(kind)),
        ("mlflow.spanInputs", span.input.clone()),
        ("mlflow.spanOutputs", span.output.clone()),
        ("mlflow.chat.tokenUsage", json!(tokens)),
        ("mlflow.llm.model", json!(span.model)),
    ];
    // The server would count the tokens that an agent's span sums up a second time.
    let others = span.attributes.iter().filter(|(key, _)| !key.starts_with("gen_ai.usage."));
    let known = known.iter().filter(|(_, value)| !value.is_null());
    let spelled = |(key, value): (&str, &Json)| {
        let text = Some(value.to_string()).filter(|text| text.len() <= LONGEST_VALUE);
        (
            key.to_owned(),
            text.unwrap_or_else(|| json!("[too long; see eval_results.jsonl]").to_string()).into(),
        )
    };
    others
        .map(|(key, value)| (key.as_str(), value))
        .chain(known.map(|(key, value)| (*key, value)))
        .map(spelled)
        .collect()
}
