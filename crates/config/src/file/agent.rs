//! The keys of a variant that is an agent.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

/// What a try counts as when the application raises an exception or spends its steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnError {
    /// It has no score, and counts towards `max_error_rate`.
    #[default]
    Error,
    /// It gets each metric's worst score.
    Fail,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected a Python file, `true`, or a table of tools that each have a `description`, `parameters` or `result`"
)]
pub enum ToolsConfig {
    /// `file.py` for its functions, or `file.py:Class` for its methods.
    Python(String),
    /// The tools are those of the prompt and the row, and the row has their results.
    OfRow(bool),
    Canned(IndexMap<String, CannedTool>),
}

/// A tool that always gives the same result, unless the row has another.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CannedTool {
    pub description: Option<String>,
    /// The JSON Schema of its arguments.
    pub parameters: Option<Json>,
    pub result: Option<Json>,
}
