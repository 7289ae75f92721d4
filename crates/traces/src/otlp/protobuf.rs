//! OTLP in protobuf.

use base64::prelude::{BASE64_STANDARD, Engine};
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::logs::v1::LogsData;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{Span, TracesData};
use prost::Message;
use prost::bytes::Bytes;
use serde_json::Value as Json;

use super::{hex, with_ids};
use crate::raw::{Attributes, Event, LogRecord, RawSpan};

/// `ResourceSpans`, with its spans left as bytes.
#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = "2")]
    scopes: Vec<Scope>,
}

#[derive(Message)]
struct Scope {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    spans: Vec<Bytes>,
}

#[derive(Message)]
struct SpanHead {
    #[prost(bytes = "bytes", tag = "1")]
    trace: Bytes,
}

/// Calls `each` with the trace id and the bytes of each span of one `ResourceSpans`.
pub fn split_protobuf(resource: Vec<u8>, mut each: impl FnMut(&str, &[u8])) -> Result<(), String> {
    let resource = Resource::decode(Bytes::from(resource)).map_err(invalid)?;
    for span in resource.scopes.iter().flat_map(|scope| &scope.spans) {
        each(&hex(&SpanHead::decode(span.clone()).map_err(invalid)?.trace), span);
    }
    Ok(())
}

pub(super) fn spans(body: &[u8]) -> Result<Vec<RawSpan>, String> {
    let resources = TracesData::decode(body).map_err(invalid)?.resource_spans.into_iter();
    resources
        .flat_map(|resource| resource.scope_spans)
        .flat_map(|scope| scope.spans)
        .map(raw)
        .collect()
}

pub(super) fn span(bytes: &[u8]) -> Result<RawSpan, String> {
    raw(Span::decode(bytes).map_err(invalid)?)
}

pub(super) fn logs(body: &[u8]) -> Result<Vec<LogRecord>, String> {
    let resources = LogsData::decode(body).map_err(invalid)?.resource_logs.into_iter();
    let records =
        resources.flat_map(|resource| resource.scope_logs).flat_map(|scope| scope.log_records);
    Ok(Vec::from_iter(records.map(|record| LogRecord {
        trace: hex(&record.trace_id),
        span: hex(&record.span_id),
        event: Event {
            name: record.event_name,
            attributes: attributes(record.attributes),
            body: json(record.body),
        },
    })))
}

fn invalid(error: prost::DecodeError) -> String {
    format!("invalid OTLP: {error}")
}

fn raw(span: Span) -> Result<RawSpan, String> {
    let events = span.events.into_iter().map(|event| Event {
        name: event.name,
        attributes: attributes(event.attributes),
        body: Json::Null,
    });
    with_ids(RawSpan {
        trace: hex(&span.trace_id),
        id: hex(&span.span_id),
        parent: hex(&span.parent_span_id),
        name: span.name,
        start: span.start_time_unix_nano,
        end: span.end_time_unix_nano,
        is_server: span.kind == SpanKind::Server as i32,
        error: span
            .status
            .filter(|status| status.code == StatusCode::Error as i32)
            .map(|status| status.message),
        attributes: attributes(span.attributes),
        events: events.collect(),
    })
}

fn attributes(pairs: Vec<KeyValue>) -> Attributes {
    Attributes(pairs.into_iter().map(|pair| (pair.key, json(pair.value))).collect())
}

fn json(value: Option<AnyValue>) -> Json {
    match value.and_then(|value| value.value) {
        Some(Value::StringValue(text)) => text.into(),
        Some(Value::BoolValue(truth)) => truth.into(),
        Some(Value::IntValue(number)) => number.into(),
        Some(Value::DoubleValue(number)) => number.into(),
        Some(Value::BytesValue(bytes)) => BASE64_STANDARD.encode(bytes).into(),
        Some(Value::ArrayValue(list)) => list.values.into_iter().map(Some).map(json).collect(),
        Some(Value::KvlistValue(table)) => attributes(table.values).0.into_iter().collect(),
        _ => Json::Null,
    }
}
