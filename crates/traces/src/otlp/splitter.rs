//! Finding the spans in OTLP JSON of any size, however it is wrapped and indented.

use memchr::memchr2;

use super::json::id;

/// The keys that an export starts with: OTLP's own, and Tempo's.
const OPENINGS: [&str; 4] =
    ["\"resourceSpans\"", "\"resource_spans\"", "\"batches\"", "\"trace\":{\"resourceSpans\""];

/// Whether a file that starts with these bytes holds exported spans.
pub fn is_json_export(start: &[u8]) -> bool {
    let solid = start.iter().copied().filter(|byte| !byte.is_ascii_whitespace());
    let solid = Vec::from_iter(solid.take(1 << 16));
    let opened = solid.strip_prefix(b"[").unwrap_or(&solid).strip_prefix(b"{").unwrap_or_default();
    let has = |text: &str| memchr::memmem::find(opened, text.as_bytes()).is_some();
    OPENINGS.iter().any(|key| opened.starts_with(key.as_bytes()))
        && (has("\"spans\":[") || has("\"resource\":"))
}

/// Takes the text piece by piece, and holds only the span that it is in.
#[derive(Default)]
pub struct JsonSplitter {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    /// The latest string, as far as it could be a key or an id.
    text: Vec<u8>,
    /// Whether the next string is the trace id of the span in hand.
    expects_trace: bool,
    /// The depth within a list of spans, while it is in one.
    list: Option<usize>,
    span: Vec<u8>,
    trace: String,
}

impl JsonSplitter {
    /// Calls `each` with the trace id and the text of every span that ends in this piece.
    pub fn push(&mut self, piece: &[u8], mut each: impl FnMut(&str, &[u8])) {
        let (mut at, mut span_start) = (0, 0);
        while at < piece.len() {
            if self.is_in_string {
                at += self.read_string(&piece[at..]);
                continue;
            }
            let is_between_spans = self.list == Some(self.depth);
            match piece[at] {
                b'"' => {
                    self.is_in_string = true;
                    self.text.clear();
                }
                b':' if self.list.is_some_and(|list| self.depth == list + 1) => {
                    self.expects_trace = self.text == b"traceId" || self.text == b"trace_id";
                }
                b',' => self.expects_trace = false,
                bracket @ (b'{' | b'[') => {
                    self.depth += 1;
                    if is_between_spans {
                        span_start = at;
                    } else if bracket == b'[' && self.list.is_none() && self.text == b"spans" {
                        self.list = Some(self.depth);
                    }
                    self.text.clear();
                }
                b'}' | b']' => {
                    self.depth = self.depth.saturating_sub(1);
                    if is_between_spans {
                        self.list = None;
                    } else if self.list == Some(self.depth) {
                        self.span.extend_from_slice(&piece[span_start..=at]);
                        each(&std::mem::take(&mut self.trace), &self.span);
                        self.span.clear();
                    }
                    self.text.clear();
                }
                _ => {}
            }
            at += 1;
        }
        if self.list.is_some_and(|list| self.depth > list) {
            self.span.extend_from_slice(&piece[span_start..]);
        }
    }

    /// The bytes of the span in hand so far.
    pub fn held(&self) -> usize {
        self.span.len()
    }

    /// Whether all that was opened has been closed.
    pub fn is_complete(&self) -> bool {
        self.depth == 0 && !self.is_in_string
    }

    /// Gives how many bytes it took.
    fn read_string(&mut self, rest: &[u8]) -> usize {
        if std::mem::take(&mut self.is_escaped) {
            self.keep(&rest[..1]);
            return 1;
        }
        let end = memchr2(b'"', b'\\', rest).unwrap_or(rest.len());
        self.keep(&rest[..end]);
        match rest.get(end) {
            Some(b'\\') => self.is_escaped = true,
            Some(_) => {
                self.is_in_string = false;
                if std::mem::take(&mut self.expects_trace) {
                    self.trace = id(&String::from_utf8_lossy(&self.text));
                }
            }
            None => return end,
        }
        end + 1
    }

    fn keep(&mut self, bytes: &[u8]) {
        self.text
            .extend_from_slice(&bytes[..bytes.len().min(64_usize.saturating_sub(self.text.len()))]);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value as Json, json};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(21), ..ProptestConfig::with_cases(200) })]

        #[test]
        fn pieces_of_any_size_give_the_same_spans(
            names in prop::collection::vec(r#"(spans|traceId|["\\\[\]{}:,é ]){0,8}"#, 0..6),
            size in 1..40_usize,
            is_indented: bool,
        ) {
            let span = |(at, name): (usize, &String)| json!({
                "name": name,
                "links": [{"traceId": "ff"}],
                "traceId": format!("{at:032X}"),
                "attributes": [{"key": "spans", "value": {"spans": [{}]}}],
            });
            let spans = Vec::from_iter(names.iter().enumerate().map(span));
            let scope = json!({"scope": {"name": "spans"}, "spans": spans});
            let export = json!({"resourceSpans": [{"scopeSpans": [scope]}]});
            let text = if is_indented { format!("{export:#}") } else { export.to_string() };
            prop_assert!(is_json_export(text.as_bytes()));

            let (mut splitter, mut found) = (JsonSplitter::default(), Vec::new());
            for piece in text.as_bytes().chunks(size) {
                splitter.push(piece, |trace, span| found.push((trace.to_owned(), serde_json::from_slice::<Json>(span).unwrap())));
            }
            prop_assert!(splitter.is_complete());
            let wanted = spans.into_iter().enumerate().map(|(at, span)| (format!("{at:032x}"), span));
            prop_assert_eq!(found, Vec::from_iter(wanted));
        }
    }
}
