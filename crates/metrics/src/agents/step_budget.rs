use evalpipe_core::{AgentStepKind, OptionError, Role, parse_options, schema_of};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GROUP, calls_made, describe_path, steps};
use crate::metric::{Entry, metric, verdict};
use crate::unscored::Unscored;

pub const STEP_BUDGET: Entry = Entry {
    name: "step_budget",
    aliases: &[],
    group: GROUP,
    inputs: &[Role::Messages],
    range: "pass or fail",
    docs: "Whether the agent took at most `max` steps.\n\n\
        A step is a reply of its model or a result of a tool. Counting replies needs a transcript.",
    example: r#"{ max = 8, of = "tool_calls" }"#,
    options: schema_of::<Settings>,
    build: |options, _| {
        let settings: Settings = parse_options(options)?;
        let max = settings.max.ok_or(OptionError::general("give the most steps as `max`"))?;
        metric(describe_path("step_budget", &settings), move |row, _| {
            let steps = steps(row)?;
            let replies = steps.iter().filter(|step| step.kind == AgentStepKind::Model).count();
            let (taken, noun) = match settings.of {
                Counted::ToolCalls => (calls_made(row)?.len(), "tool calls"),
                _ if replies == 0 => {
                    let remedy = "Return its `messages`, or set `of = \"tool_calls\"`";
                    return Err(Unscored::Failed(format!(
                        "the row does not show the model's replies. {remedy}"
                    )));
                }
                Counted::ModelCalls => (replies, "model calls"),
                Counted::Steps => (steps.len(), "steps"),
            };
            verdict((taken > max).then(|| format!("{taken} {noun}, and the most is {max}")))
        })
    },
};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// The most that pass.
    max: Option<usize>,
    /// What is counted.
    of: Counted,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Counted {
    #[default]
    Steps,
    ModelCalls,
    ToolCalls,
}
