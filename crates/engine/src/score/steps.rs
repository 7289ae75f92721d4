//! Giving metrics an agent's path, as the `steps` of a row.

use evalpipe_core::{AgentStep, Cell, Role, Row, STEPS};

use crate::plan::Metric;

/// Whether the metric reads `steps`, and the row has a path and no such column of its own.
pub(super) fn wants_steps(metric: &Metric, row: &Row) -> bool {
    (row.chat().is_some() || row.role(Role::ToolCalls).is_some())
        && metric.may_read(|name| name == STEPS)
        && row.get(STEPS).is_none()
}

/// How many steps come before the user's last message.
pub(super) fn steps_before_query(row: &Row) -> usize {
    row.chat().map_or(0, |chat| {
        let history = &chat.messages()[..chat.messages().len() - chat.reply().len()];
        history.iter().filter(|message| message.is_step()).count()
    })
}

/// Leaves out the first `earlier` steps. Calls that cannot be read leave the row without a path.
pub(super) fn add_steps(row: &mut Row, earlier: usize) {
    let mut steps =
        row.chat().map(|chat| AgentStep::of_messages(chat.messages())).unwrap_or_default();
    steps.drain(..earlier.min(steps.len()));
    if steps.iter().all(|step| step.tool_calls.is_empty()) && row.role(Role::ToolCalls).is_some() {
        match row.tool_calls() {
            Ok(calls) if calls.is_empty() => {}
            Ok(calls) => steps = AgentStep::of_calls(calls),
            Err(_) => return,
        }
    }
    row.set_column(STEPS.into(), Cell::from_json(&serde_json::json!(steps)));
}
