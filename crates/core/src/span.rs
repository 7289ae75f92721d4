//! One timed step of an application's work.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use crate::{Cell, Row};

/// The column that lists a try's spans.
pub const SPANS: &str = "spans";

/// The column that says why a trace's messages could not be read.
pub const UNREADABLE: &str = "unreadable";

/// One timed step of an application's work, whether evalpipe ran it or the application reported it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Span {
    /// Sixteen hexadecimal digits.
    pub id: String,
    /// `None` at the top.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    pub name: String,
    pub kind: SpanKind,
    /// In seconds since 1970.
    pub start: f64,
    pub seconds: f64,
    #[serde(skip_serializing_if = "Json::is_null")]
    pub input: Json,
    #[serde(skip_serializing_if = "Json::is_null")]
    pub output: Json,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Only a model call has tokens and a cost, so they add up over a trace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// The application's other attributes.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub attributes: Map<String, Json>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SpanKind {
    Agent,
    Model,
    Embedding,
    Tool,
    Retrieval,
    #[default]
    Other,
}

impl Span {
    /// The time, as [`Span::start`] counts it.
    pub fn now() -> f64 {
        std::time::UNIX_EPOCH.elapsed().map_or(0.0, |since| since.as_micros() as f64 / 1e6)
    }

    /// A span with a new id.
    pub fn between(start: f64, end: f64, kind: SpanKind, name: &str) -> Span {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let id = crate::StableHash::of_json(&(start, MADE.fetch_add(1, Relaxed))).hex(16);
        let seconds = ((end - start) * 1e6).round().max(0.0) / 1e6;
        Span { id, name: name.to_owned(), kind, start, seconds, ..Span::default() }
    }

    /// The spans of a row. It has none if its `spans` column holds something else.
    pub fn of_row(row: &Row) -> Vec<Span> {
        let read = |cell: &Cell| serde_json::from_str::<Vec<Span>>(cell.as_str()).ok();
        let spans = row.get(SPANS).and_then(read).unwrap_or_default();
        if spans.iter().all(|span| !span.id.is_empty()) { spans } else { Vec::new() }
    }

    pub fn with_usage(self, usage: Option<crate::Usage>) -> Span {
        Span {
            input_tokens: usage.map(|usage| usage.input_tokens),
            output_tokens: usage.map(|usage| usage.output_tokens),
            cost: usage.and_then(|usage| usage.cost),
            ..self
        }
    }

    /// What their model calls took. `None` if there were none, or if one does not say.
    pub fn usage<'a>(
        spans: impl IntoIterator<Item = &'a Span, IntoIter: Clone>,
    ) -> Option<crate::Usage> {
        let is_call = |span: &&Span| {
            span.input_tokens.is_some() || (span.kind == SpanKind::Model && span.error.is_none())
        };
        let calls = spans.into_iter().filter(is_call);
        let requests = Some(calls.clone().count() as u64).filter(|&calls| calls > 0)?;
        let mut usage = crate::Usage {
            requests,
            cost: calls.clone().map(|span| span.cost).sum(),
            ..Default::default()
        };
        for span in calls {
            usage.input_tokens = usage.input_tokens.saturating_add(span.input_tokens?);
            usage.output_tokens =
                usage.output_tokens.saturating_add(span.output_tokens.unwrap_or(0));
        }
        Some(usage)
    }

    pub fn end(&self) -> f64 {
        self.start + self.seconds
    }
}
