use evalpipe_core::{Role, parse_options, schema_of};
use foldhash::HashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GROUP, calls_made, describe_calls, has_calls, shown, unrecorded};
use crate::metric::{Entry, premised, verdict};

pub const REPEATED_CALLS: Entry = Entry {
    name: "repeated_calls",
    aliases: &[],
    group: GROUP,
    inputs: &[Role::ToolCalls],
    range: "pass or fail",
    docs: "Whether the agent avoided calling a tool again with the same arguments, as one that is stuck does.",
    example: r#"{ max = 2, ignore = ["get_status"] }"#,
    options: schema_of::<Settings>,
    build: |options, _| {
        let settings: Settings = parse_options(options)?;
        premised(describe_calls("repeated_calls", &settings), has_calls(), move |row, _| {
            let (calls, mut seen) = (calls_made(row)?, HashMap::default());
            for call in calls.iter().filter(|call| !settings.ignore.contains(&call.name)) {
                // Objects are equal, and hash alike, whatever the order of their keys.
                let arguments = call.arguments.as_ref().filter(|given| !is_empty(given));
                let times = seen.entry((&call.name, arguments)).or_insert(0);
                *times += 1;
                if *times > settings.max && call.has_unrecorded_arguments() {
                    return Err(unrecorded(call).into());
                }
                if *times > settings.max {
                    return verdict(Some(format!(
                        "{} was called {times} times with the same arguments",
                        shown(call)
                    )));
                }
            }
            verdict(None)
        })
    },
};

fn is_empty(arguments: &serde_json::Value) -> bool {
    arguments.as_object().is_some_and(serde_json::Map::is_empty)
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// How often one call may be made.
    max: usize,
    /// Tools that may be repeated, such as one that polls.
    ignore: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Settings { max: 1, ignore: Vec::new() }
    }
}
