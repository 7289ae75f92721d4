//! Metrics of the tools that an agent called.

pub(crate) mod forbidden_tools;
pub(crate) mod repeated_calls;
pub(crate) mod step_budget;
pub(crate) mod token_budget;
pub(crate) mod tool_arguments;
pub(crate) mod tool_errors;
pub(crate) mod tool_names;

pub(crate) mod tool_schema;

use std::borrow::Cow;

use evalpipe_core::{
    AgentStep, Answer, Cell, Description, Input, Role, Row, STEPS, ToolCall, Turns, excerpt,
    interface,
};
use serde::Serialize;
use serde_json::{Value as Json, json};

use crate::metric::{Premise, pass_fail, read, revised};
use crate::unscored::Unscored;

const GROUP: &str = "Agents";
/// Calls are paired in time that grows with the square of their number.
const MAX_CALLS: usize = 1000;

/// The calls are no required input: a row without any is an agent that called nothing, and
/// skipping it would hide just that failure.
fn describe(name: &str, settings: &impl Serialize, other: Input) -> Description {
    let description = revised(pass_fail(name, settings, &[]), 2).parsing();
    Description { inputs: vec![other], turns: Turns::Whole, ..description }
}

/// Beside deepeval's `expected_tools`, the ground truth is the expected answer and names no tool.
fn expected_calls(row: &Row, source: &Input) -> Result<Vec<ToolCall>, Unscored> {
    let is_listed =
        matches!(source, Input::Role(_)) && row.columns().any(|(name, _)| name == "expected_tools");
    let listed = Input::Column("expected_tools".to_owned());
    Ok(calls_in(&read(row, if is_listed { &listed } else { source })?)?)
}

/// For a metric that reads the calls alone.
fn describe_calls(name: &str, settings: &impl Serialize) -> Description {
    Description { turns: Turns::Whole, ..pass_fail(name, settings, &[]).parsing() }
}

/// For a metric that reads the agent's steps.
fn describe_path(name: &str, settings: &impl Serialize) -> Description {
    Description { inputs: vec![Input::Column(STEPS.to_owned())], ..describe_calls(name, settings) }
}

fn steps(row: &Row) -> Result<Vec<AgentStep>, String> {
    let text = row.get(STEPS).map_or("", Cell::as_str);
    serde_json::from_str(text)
        .map_err(|_| format!("the column `{STEPS}` hides the agent's own. Rename it"))
}

/// A dataset whose calls are in a column of another name would score as if none had been made.
fn has_calls() -> Option<Premise> {
    let holds = |row: &Row| {
        row.columns().any(|(name, _)| Role::named(name) == Some(Role::ToolCalls))
            || row.role(Role::ToolCalls).or(row.role(Role::Messages)).is_some()
            || row.role(Role::Response).and_then(Answer::read).is_some_and(|answer| answer.is_ok())
    };
    let otherwise = format!(
        "there is no `tool_calls` column and no chat. Name the column with {}",
        interface::column_setting(Role::ToolCalls, "NAME")
    );
    Some(Premise { role: Role::ToolCalls, holds: Box::new(holds), otherwise })
}

/// The calls in a cell, such as the expected ones.
fn calls_in(cell: &Cell) -> Result<Vec<ToolCall>, String> {
    within_limit(ToolCall::read_all(cell)?)
}

fn calls_made(row: &Row) -> Result<Vec<ToolCall>, String> {
    within_limit(row.tool_calls()?)
}

/// For a metric that reads their arguments.
fn calls_with_arguments(row: &Row) -> Result<Vec<ToolCall>, String> {
    let calls = calls_made(row)?;
    match calls.iter().find(|call| call.has_unrecorded_arguments()) {
        Some(call) => Err(unrecorded(call)),
        None => Ok(calls),
    }
}

fn unrecorded(call: &ToolCall) -> String {
    format!(
        "no span has the arguments of {}. Have the application capture the content of its calls",
        shown(call)
    )
}

fn within_limit(calls: Vec<ToolCall>) -> Result<Vec<ToolCall>, String> {
    if calls.len() > MAX_CALLS {
        return Err(format!("the row has {} tool calls; the limit is {MAX_CALLS}", calls.len()));
    }
    Ok(calls)
}

fn shown(call: &ToolCall) -> String {
    format!("`{}`", excerpt(&call.name, 60))
}

/// The arguments as an object, or the fault of not being one.
fn arguments(call: &ToolCall) -> Result<Cow<'_, Json>, String> {
    match &call.arguments {
        None => Ok(Cow::Owned(json!({}))),
        Some(object @ Json::Object(_)) => Ok(Cow::Borrowed(object)),
        Some(other) => {
            Err(format!("the arguments are not a JSON object: {}", excerpt(&other.to_string(), 60)))
        }
    }
}
