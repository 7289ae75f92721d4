//! A fault in a prompt file.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct PromptError {
    /// The path as it was given, or `template` for inline text.
    pub file: String,
    /// Counted from 1.
    pub line: Option<usize>,
    pub message: String,
}

impl PromptError {
    pub(super) fn new(file: &str, line: Option<usize>, message: impl Into<String>) -> Self {
        PromptError { file: file.to_owned(), line, message: message.into() }
    }
}

impl fmt::Display for PromptError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}, line {line}: {}", self.file, self.message),
            None => write!(f, "{}: {}", self.file, self.message),
        }
    }
}
