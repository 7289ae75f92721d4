use evalpipe_core::{
    AgentStep, AgentStepKind, OptionError, Role, excerpt, parse_options, schema_of,
};
use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GROUP, describe_path, steps};
use crate::metric::{Entry, metric, verdict};
use crate::unscored::Unscored;

pub const TOOL_ERRORS: Entry = Entry {
    name: "tool_errors",
    aliases: &[],
    group: GROUP,
    inputs: &[Role::Messages],
    range: "pass or fail",
    docs: "Whether at most `max` of the agent's tool calls failed.\n\n\
        A call failed if its message or span says so, or if its result matches `pattern`. \
        A row that has calls and none of their results is a row error.",
    example: "{ max = 1 }",
    options: schema_of::<Settings>,
    build: |options, _| {
        let settings: Settings = parse_options(options)?;
        let pattern = Regex::new(&settings.pattern)
            .map_err(|error| OptionError::at("pattern", error.to_string()))?;
        metric(describe_path("tool_errors", &settings), move |row, _| {
            let steps = steps(row)?;
            let results = || steps.iter().filter(|step| step.kind == AgentStepKind::Tool);
            if results().count() == steps.len() && !steps.is_empty() {
                return Err(Unscored::Failed(
                    "the row has tool calls without their results. Return its `messages`"
                        .to_owned(),
                ));
            }
            let failed =
                Vec::from_iter(results().filter(|step| step.error || pattern.is_match(&step.text)));
            verdict(failed.get(settings.max).map(|AgentStep { number, name, text, .. }| {
                let name = name.as_deref().unwrap_or("a tool");
                format!(
                    "{} failed; at step {number}, `{name}` gave {}",
                    evalpipe_core::count(failed.len(), "call"),
                    excerpt(text, 120)
                )
            }))
        })
    },
};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// How many failed calls still pass.
    max: usize,
    /// Matches the result of a call that failed.
    pattern: String,
}

impl Default for Settings {
    fn default() -> Self {
        Settings { max: 0, pattern: r#"(?i)^\s*(error:|\{\s*"error"\s*:\s*["{])"#.to_owned() }
    }
}
