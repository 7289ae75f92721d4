//! OTLP in JSON, also as Tempo and protobuf's own printer write it.
//!
//! The generated types take only the specification's spelling, so this has its own.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::Value as Json;

use super::{hex, with_ids};
use crate::raw::{Attributes, Event, LogRecord, RawSpan};

/// A request, or any level within it down to the list of spans or records.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Level {
    #[serde(
        rename = "resourceSpans",
        alias = "scopeSpans",
        alias = "resourceLogs",
        alias = "scopeLogs"
    )]
    #[serde(
        alias = "resource_spans",
        alias = "scope_spans",
        alias = "instrumentationLibrarySpans"
    )]
    below: Vec<Level>,
    spans: Vec<Record>,
    #[serde(rename = "logRecords")]
    logs: Vec<Record>,
}

/// A span, an event or a log record.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Record {
    #[serde(alias = "trace_id")]
    trace_id: String,
    #[serde(alias = "span_id")]
    span_id: String,
    #[serde(alias = "parent_span_id")]
    parent_span_id: Option<String>,
    #[serde(alias = "eventName")]
    name: String,
    kind: Json,
    #[serde(alias = "start_time_unix_nano")]
    start_time_unix_nano: Json,
    #[serde(alias = "end_time_unix_nano")]
    end_time_unix_nano: Json,
    attributes: Vec<KeyValue>,
    events: Vec<Record>,
    status: Status,
    body: AnyValue,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    code: Json,
    message: String,
}

#[derive(Deserialize)]
struct KeyValue {
    key: String,
    #[serde(default)]
    value: AnyValue,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AnyValue {
    #[serde(alias = "string_value", alias = "bytesValue")]
    string_value: Option<String>,
    #[serde(alias = "bool_value")]
    bool_value: Option<bool>,
    #[serde(alias = "int_value", alias = "doubleValue", alias = "double_value")]
    int_value: Option<Json>,
    #[serde(alias = "array_value")]
    array_value: Option<Values<AnyValue>>,
    #[serde(alias = "kvlist_value")]
    kvlist_value: Option<Values<KeyValue>>,
}

#[derive(Deserialize)]
struct Values<T> {
    #[serde(default = "Vec::new")]
    values: Vec<T>,
}

pub(super) fn spans(body: &[u8]) -> Result<Vec<RawSpan>, String> {
    records(parse(body)?).into_iter().map(raw).collect()
}

pub(super) fn run(bytes: &[u8]) -> Result<Vec<RawSpan>, String> {
    let records = serde_json::Deserializer::from_slice(bytes).into_iter();
    records.map(|record| raw(record.map_err(invalid)?)).collect()
}

pub(super) fn logs(body: &[u8]) -> Result<Vec<LogRecord>, String> {
    let log = |record: Record| LogRecord {
        trace: id(&record.trace_id),
        span: id(&record.span_id),
        event: event(record),
    };
    Ok(records(parse(body)?).into_iter().map(log).collect())
}

/// The specification has hexadecimal ids, and protobuf's own printer base64.
pub(super) fn id(text: &str) -> String {
    let is_hex = text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let decoded = (!is_hex).then(|| BASE64_STANDARD.decode(text).ok()).flatten();
    decoded.map_or_else(|| text.to_ascii_lowercase(), |bytes| hex(&bytes))
}

fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, String> {
    serde_json::from_slice(bytes).map_err(invalid)
}

fn invalid(error: serde_json::Error) -> String {
    format!("invalid OTLP: {error}")
}

fn records(level: Level) -> Vec<Record> {
    level.below.into_iter().flat_map(records).chain(level.spans).chain(level.logs).collect()
}

fn raw(span: Record) -> Result<RawSpan, String> {
    let time = |value: &Json| {
        value
            .as_u64()
            .or_else(|| value.as_str()?.parse().ok())
            .or(value.as_f64().map(|time| time as u64))
    };
    let has_failed = span.status.code == 2 || span.status.code == "STATUS_CODE_ERROR";
    with_ids(RawSpan {
        trace: id(&span.trace_id),
        id: id(&span.span_id),
        parent: span.parent_span_id.as_deref().map(id).unwrap_or_default(),
        name: span.name,
        start: time(&span.start_time_unix_nano).unwrap_or(0),
        end: time(&span.end_time_unix_nano).unwrap_or(0),
        is_server: span.kind == 2 || span.kind == "SPAN_KIND_SERVER",
        error: has_failed.then_some(span.status.message),
        attributes: attributes(span.attributes),
        events: span.events.into_iter().map(event).collect(),
    })
}

fn event(record: Record) -> Event {
    Event { name: record.name, attributes: attributes(record.attributes), body: json(record.body) }
}

fn attributes(pairs: Vec<KeyValue>) -> Attributes {
    Attributes(pairs.into_iter().map(|pair| (pair.key.into(), json(pair.value))).collect())
}

fn json(value: AnyValue) -> Json {
    match value {
        AnyValue { string_value: Some(text), .. } => text.into(),
        AnyValue { bool_value: Some(truth), .. } => truth.into(),
        AnyValue { int_value: Some(Json::String(digits)), .. } => {
            digits.parse().map_or(Json::Null, Json::Number)
        }
        AnyValue { int_value: Some(number), .. } => number,
        AnyValue { array_value: Some(list), .. } => list.values.into_iter().map(json).collect(),
        AnyValue { kvlist_value: Some(table), .. } => {
            attributes(table.values).0.into_iter().collect()
        }
        _ => Json::Null,
    }
}
