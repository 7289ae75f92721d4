//! What a column means to a metric.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The part that a column plays in a row.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Id,
    Query,
    Response,
    GroundTruth,
    Context,
    Messages,
    ToolCalls,
    ToolDefinitions,
}

impl Role {
    pub const ALL: [Role; 8] = [
        Role::Id,
        Role::Query,
        Role::Response,
        Role::GroundTruth,
        Role::Context,
        Role::Messages,
        Role::ToolCalls,
        Role::ToolDefinitions,
    ];

    /// The role's own name, then its usual other names.
    pub fn names(self) -> &'static [&'static str] {
        match self {
            Role::Id => &["id"],
            Role::Query => &["query", "question", "input"],
            Role::Response => &["response", "answer", "output"],
            Role::GroundTruth => &["ground_truth", "reference", "expected"],
            Role::Context => &["context", "contexts"],
            Role::Messages => &["messages", "conversation"],
            Role::ToolCalls => &["tool_calls"],
            Role::ToolDefinitions => &["tool_definitions"],
        }
    }

    /// The names that a dataset's column for it may have: its own, then those of other tools.
    pub fn column_names(self) -> impl Iterator<Item = &'static str> + Clone {
        let of_other_tools: &[&str] = match self {
            Role::Id => &[],
            Role::Query => &["user_input", "instruction"],
            Role::Response => &["actual_output"],
            Role::GroundTruth => {
                &["expected_output", "expected_response", "ground_truths", "ideal"]
            }
            Role::Context => &["retrieval_context", "retrieved_contexts"],
            Role::Messages => &["conversations"],
            Role::ToolCalls => &["tools_called"],
            Role::ToolDefinitions => &["tools"],
        };
        self.names().iter().chain(of_other_tools).copied()
    }

    pub fn name(self) -> &'static str {
        self.names()[0]
    }

    /// The role that goes by `name`, in any spelling.
    pub fn named(name: &str) -> Option<Role> {
        Role::ALL.into_iter().find(|role| role.names().iter().any(|other| same_name(other, name)))
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Whether two column names differ only in case and word separators, as `Ground Truth`,
/// `groundTruth` and `ground_truth` do.
#[inline]
pub fn same_name(a: &str, b: &str) -> bool {
    // Rows look up many names, and most differ in their first letter.
    let initial = |name: &str| name.bytes().next().filter(u8::is_ascii_alphanumeric);
    let differs = initial(a).zip(initial(b)).is_some_and(|(a, b)| !a.eq_ignore_ascii_case(&b));
    !differs && (a == b || same_letters(a, b))
}

fn same_letters(a: &str, b: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars()
            .filter(|c| !c.is_whitespace() && !matches!(c, '_' | '-'))
            .flat_map(char::to_lowercase)
    }
    fn ascii_letters(name: &str) -> impl Iterator<Item = u8> {
        let is_separator =
            |byte: u8| char::from(byte).is_whitespace() || matches!(byte, b'_' | b'-');
        name.bytes().filter(move |&byte| !is_separator(byte)).map(|byte| byte.to_ascii_lowercase())
    }
    // A leading underscore marks a different column, such as a database's `_id`.
    a.starts_with('_') == b.starts_with('_')
        && if a.is_ascii() && b.is_ascii() {
            ascii_letters(a).eq(ascii_letters(b))
        } else {
            letters(a).eq(letters(b))
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_in_any_spelling() {
        assert_eq!(Role::named(" Ground Truth"), Some(Role::GroundTruth));
        assert_eq!(Role::named("toolCalls"), Some(Role::ToolCalls));
        assert_eq!(Role::named("ANSWER"), Some(Role::Response));
        assert_eq!(Role::named("answer_v2"), None);
        assert_eq!(Role::named("_id"), None);
    }
}
