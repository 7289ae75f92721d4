//! What a monitor reads.

use std::sync::Arc;

/// A line of a log, or a trace as one.
pub(crate) struct Line {
    /// The file, or the trace's id.
    pub source: Arc<str>,
    pub number: Option<u64>,
    /// Or why it has none.
    pub text: Result<String, String>,
}

impl Line {
    pub fn place(&self) -> String {
        match self.number {
            Some(number) => format!("{}, line {number}", self.source),
            None => format!("trace {}", self.source),
        }
    }
}
