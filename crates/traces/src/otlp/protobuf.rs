//! OTLP in protobuf.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::logs::v1::LogsData;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{Span, TracesData};
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost::{DecodeError, Message};
use serde_json::Value as Json;

use super::{hex, with_ids};
use crate::raw::{Attributes, Event, LogRecord, RawSpan};

/// The numbers of `ResourceSpans.scope_spans`, `ScopeSpans.spans` and `Span.trace_id`.
const SCOPES: u32 = 2;
const SPANS: u32 = 2;
const TRACE_ID: u32 = 1;

/// Calls `each` with the trace id and the place of each span in one `ResourceSpans`.
/// The bytes at any such places, put together, are what [`Encoding::run`] reads.
///
/// [`Encoding::run`]: super::Encoding::run
pub fn split_protobuf(
    resource: &[u8],
    mut each: impl FnMut(&[u8], Range<usize>),
) -> Result<(), String> {
    let mut scopes = resource;
    while let Some((_, mut spans)) = next_field(&mut scopes, SCOPES).map_err(invalid)? {
        let scope_end = resource.len() - scopes.len();
        while let Some((length, mut span)) = next_field(&mut spans, SPANS).map_err(invalid)? {
            let trace = next_field(&mut span, TRACE_ID).map_err(invalid)?.unwrap_or_default().1;
            let end = scope_end - spans.len();
            each(trace, end - length..end);
        }
    }
    Ok(())
}

/// Moves past the next field with this number. Gives its whole length, and its content.
fn next_field<'a>(
    message: &mut &'a [u8],
    wanted: u32,
) -> Result<Option<(usize, &'a [u8])>, DecodeError> {
    while !message.is_empty() {
        let before = message.len();
        let (number, wire_type) = decode_key(message)?;
        let mut content = *message;
        skip_field(wire_type, number, message, DecodeContext::default())?;
        if number == wanted && wire_type == WireType::LengthDelimited {
            let length = decode_varint(&mut content)? as usize;
            return Ok(Some((before - message.len(), &content[..length])));
        }
    }
    Ok(None)
}

pub(super) fn spans(body: &[u8]) -> Result<Vec<RawSpan>, String> {
    let resources = TracesData::decode(body).map_err(invalid)?.resource_spans.into_iter();
    resources
        .flat_map(|resource| resource.scope_spans)
        .flat_map(|scope| scope.spans)
        .map(raw)
        .collect()
}

pub(super) fn run(mut bytes: &[u8]) -> Result<Vec<RawSpan>, String> {
    let mut spans = Vec::with_capacity(32);
    while let Some((_, span)) = next_field(&mut bytes, SPANS).map_err(invalid)? {
        spans.push(raw(Span::decode(span).map_err(invalid)?)?);
    }
    Ok(spans)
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

fn invalid(error: DecodeError) -> String {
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
