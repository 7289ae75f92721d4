//! OTLP's two encodings.

mod json;
mod protobuf;
mod splitter;

pub use self::protobuf::split_protobuf;
pub use self::splitter::{JsonSplitter, is_json_export};
use crate::{Export, RawSpan};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Json,
    Protobuf,
}

impl Encoding {
    /// The body of a request to `/v1/traces`.
    pub fn traces(self, body: &[u8]) -> Result<Export, String> {
        let spans = match self {
            Encoding::Json => json::spans(body)?,
            Encoding::Protobuf => protobuf::spans(body)?,
        };
        Ok(Export { spans, logs: Vec::new() })
    }

    /// The body of a request to `/v1/logs`. Only the records of a span are kept.
    pub fn logs(self, body: &[u8]) -> Result<Export, String> {
        let mut logs = match self {
            Encoding::Json => json::logs(body)?,
            Encoding::Protobuf => protobuf::logs(body)?,
        };
        logs.retain(|record| !record.span.is_empty());
        Ok(Export { spans: Vec::new(), logs })
    }

    /// Spans one after another, as [`JsonSplitter`] and [`split_protobuf`] find them.
    pub fn run(self, bytes: &[u8]) -> Result<Vec<RawSpan>, String> {
        match self {
            Encoding::Json => json::run(bytes),
            Encoding::Protobuf => protobuf::run(bytes),
        }
    }
}

fn hex(bytes: &[u8]) -> String {
    let mut digits = vec![0; 2 * bytes.len()];
    for (pair, byte) in digits.chunks_exact_mut(2).zip(bytes) {
        pair.copy_from_slice(
            &[byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]),
        );
    }
    String::from_utf8(digits).unwrap_or_default()
}

fn with_ids(span: RawSpan) -> Result<RawSpan, String> {
    if span.trace.is_empty() || span.id.is_empty() {
        return Err(format!(
            "the span `{}` lacks its trace id or its own",
            evalpipe_core::excerpt(&span.name, 60)
        ));
    }
    Ok(span)
}
