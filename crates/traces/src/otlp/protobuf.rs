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
use crate::facts::key_of;
use crate::raw::{Attributes, Event, Key, LogRecord, RawSpan};

/// The numbers of `ResourceSpans.scope_spans`, `ScopeSpans.spans` and `Span.trace_id`.
const SCOPES: u32 = 2;
const SPANS: u32 = 2;
const TRACE_ID: u32 = 1;
/// That of `Span.attributes`.
const ATTRIBUTES: u8 = 9;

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
        let (span, attributes) = decode_span(span).map_err(invalid)?;
        spans.push(RawSpan { attributes, ..raw(span)? });
    }
    Ok(spans)
}

/// A span, with its attributes beside it. They are most of its bytes, and are decoded without a stop on the way.
fn decode_span(mut bytes: &[u8]) -> Result<(Span, Attributes), DecodeError> {
    let (mut span, mut attributes) = (Span::default(), Vec::with_capacity(8));
    while !bytes.is_empty() {
        let mut rest = bytes;
        match delimited(&mut rest, ATTRIBUTES).and_then(text_attribute) {
            Some(attribute) => {
                attributes.push(attribute);
                bytes = rest;
            }
            None => {
                let (number, wire_type) = decode_key(&mut bytes)?;
                span.merge_field(number, wire_type, &mut bytes, DecodeContext::default())?;
                attributes.extend(span.attributes.pop().map(attribute));
            }
        }
    }
    Ok((span, Attributes(attributes)))
}

/// A `KeyValue` that has just a key and a text.
fn text_attribute(mut pair: &[u8]) -> Option<(Key, Json)> {
    let (key, mut value) = (delimited(&mut pair, 1)?, delimited(&mut pair, 2)?);
    let text = delimited(&mut value, 1).filter(|_| pair.is_empty() && value.is_empty())?;
    Some((key_of(key)?, str::from_utf8(text).ok()?.into()))
}

/// Moves past the first field, if it has this number and a length. Gives its content.
fn delimited<'a>(message: &mut &'a [u8], number: u8) -> Option<&'a [u8]> {
    *message = message.strip_prefix(&[number << 3 | WireType::LengthDelimited as u8])?;
    let length = decode_varint(message).ok()?;
    message.split_off(..usize::try_from(length).ok()?)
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
    Attributes(pairs.into_iter().map(attribute).collect())
}

fn attribute(pair: KeyValue) -> (Key, Json) {
    (pair.key.into(), json(pair.value))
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

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded_span() -> Vec<u8> {
        let pair = |key: &str, value| KeyValue {
            key: key.to_owned(),
            value: Some(AnyValue { value }),
            ..KeyValue::default()
        };
        let attributes = vec![
            pair("gen_ai.tool.name", Some(Value::StringValue("find".into()))),
            pair("count", Some(Value::IntValue(3))),
            pair("größe", Some(Value::StringValue("é".repeat(70)))),
            pair("", Some(Value::StringValue(String::new()))),
            pair("nothing", None),
        ];
        Span { trace_id: vec![1; 16], name: "step".into(), attributes, ..Span::default() }
            .encode_to_vec()
    }

    proptest::proptest! {
        #[test]
        fn a_span_reads_as_the_generated_types_read_it(
            damage in proptest::collection::vec((0..240_usize, 0..=255_u8), 0..3),
        ) {
            let mut bytes = encoded_span();
            for (at, byte) in damage {
                let at = at % bytes.len();
                bytes[at] = byte;
            }
            let expected = Span::decode(&*bytes).ok().map(|mut span| {
                let pairs = std::mem::take(&mut span.attributes);
                (span, attributes(pairs))
            });
            assert_eq!(decode_span(&bytes).ok(), expected);
        }
    }
}
