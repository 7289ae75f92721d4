//! Mistakes in a pipeline, with what a front end needs to point at them.

use std::fmt;
use std::ops::Range;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The dotted key; empty for the file as a whole.
    pub path: String,
    /// Bytes of [`Problems::text`]; `None` for what is not in the file.
    pub span: Option<Range<usize>>,
    pub message: String,
}

#[derive(Clone, Debug, thiserror::Error)]
pub struct Problems {
    pub file: String,
    pub text: String,
    /// In the order of the file.
    pub list: Vec<Problem>,
}

impl Problems {
    pub fn new(file: &str, text: &str, mut list: Vec<Problem>) -> Self {
        list.sort_by_key(|problem| problem.span.as_ref().map(|span| span.start));
        list.dedup();
        Problems { file: file.to_owned(), text: text.to_owned(), list }
    }

    pub fn line(&self, problem: &Problem) -> Option<usize> {
        let start = problem.span.as_ref()?.start;
        Some(1 + self.text.bytes().take(start).filter(|&byte| byte == b'\n').count())
    }

    /// One problem on one line.
    pub fn describe(&self, problem: &Problem) -> String {
        let place = match self.line(problem) {
            Some(line) => format!("{}, line {line}", self.file),
            None if problem.path.is_empty() => self.file.clone(),
            None => String::new(),
        };
        let parts = [place.as_str(), &problem.path, &problem.message];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self.list.iter().map(|problem| self.describe(problem)).collect::<Vec<_>>().join("\n"),
        )
    }
}
