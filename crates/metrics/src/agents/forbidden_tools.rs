use evalpipe_core::{OptionError, Role, parse_options, schema_of};
use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GROUP, calls_made, describe_calls, has_calls, shown};
use crate::metric::{Entry, premised, verdict};

pub const FORBIDDEN_TOOLS: Entry = Entry {
    name: "forbidden_tools",
    aliases: &[],
    group: GROUP,
    inputs: &[Role::ToolCalls],
    range: "pass or fail",
    docs: "Whether the agent called none of these `tools`. A call counts even if it failed.",
    example: r#"{ tools = ["delete_*", "send_email"] }"#,
    options: schema_of::<Settings>,
    build: |options, _| {
        let settings: Settings = parse_options(options)?;
        if settings.tools.is_empty() {
            return Err(OptionError::general("list the forbidden `tools`"));
        }
        let names = Vec::from_iter(
            settings.tools.iter().map(|name| regex::escape(name.trim()).replace(r"\*", ".*")),
        );
        let forbidden = Regex::new(&format!("^(?:{})$", names.join("|")));
        let forbidden = forbidden.map_err(|error| OptionError::at("tools", error.to_string()))?;
        premised(describe_calls("forbidden_tools", &settings), has_calls(), move |row, _| {
            let calls = calls_made(row)?;
            verdict(
                calls
                    .iter()
                    .find(|call| forbidden.is_match(&call.name))
                    .map(|call| format!("it called {}", shown(call))),
            )
        })
    },
};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// Their names. A `*` stands for any text.
    tools: Vec<String>,
}
