//! Spans as they were sent, before any convention is read.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

/// A span's or an event's attributes, in the order in which they came.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Attributes(pub Vec<(Key, Json)>);

/// An attribute's name. The well-known ones are not copied.
pub(crate) type Key = Cow<'static, str>;

/// One span. Ids are lower-case hexadecimal, and times are nanoseconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RawSpan {
    pub trace: String,
    pub id: String,
    /// Empty at the top.
    pub parent: String,
    pub name: String,
    pub start: u64,
    pub end: u64,
    /// Whether it stands for a request that a server answered.
    pub is_server: bool,
    pub(crate) error: Option<String>,
    pub(crate) attributes: Attributes,
    pub(crate) events: Vec<Event>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Event {
    pub name: String,
    pub attributes: Attributes,
    pub body: Json,
}

/// A log record of a span. Some instrumentations send a model's messages this way.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogRecord {
    pub trace: String,
    pub span: String,
    pub(crate) event: Event,
}

/// What one request brought.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Export {
    pub spans: Vec<RawSpan>,
    pub logs: Vec<LogRecord>,
}

impl Export {
    /// The spans, each with its log records among its events.
    pub fn into_spans(mut self) -> Vec<RawSpan> {
        self.spans.sort_by(|a, b| a.id.cmp(&b.id));
        self.spans.dedup_by(|a, b| a.id == b.id);
        for record in self.logs {
            if let Ok(at) = self.spans.binary_search_by(|span| span.id.cmp(&record.span)) {
                self.spans[at].events.push(record.event);
            }
        }
        self.spans
    }
}

impl Attributes {
    pub fn get(&self, name: &str) -> Option<&Json> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }
}
