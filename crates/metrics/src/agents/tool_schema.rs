use evalpipe_core::{Input, Role, parse_options, schema_of};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{GROUP, calls_made, describe, items};
use crate::metric::{Entry, Unscored, premised, read, verdict};

const DEFINITIONS: Input = Input::Role(Role::ToolDefinitions);

pub const TOOL_SCHEMA: Entry = Entry {
    name: "tool_schema",
    aliases: &["tool_call_valid"],
    group: GROUP,
    inputs: &[Role::ToolDefinitions, Role::ToolCalls],
    range: "pass or fail",
    docs: "Whether each call names a defined tool, and its arguments satisfy that tool's JSON \
           Schema.\n\n\
           It needs no reference. A row without calls is skipped, and a schema that is invalid or \
           refers to another document is a row error.",
    example: "{}",
    options: schema_of::<Settings>,
    build: |options, _| {
        let settings: Settings = parse_options(options)?;
        premised(
            describe("tool_schema", &settings, DEFINITIONS),
            super::has_calls(),
            |row, workspace| {
                let (calls, definitions) = (calls_made(row)?, items(&read(row, &DEFINITIONS)?)?);
                if calls.is_empty() {
                    return Err(Unscored::Skipped);
                }
                for call in &calls {
                    let mut tools =
                        definitions.iter().map(|tool| tool.get("function").unwrap_or(tool));
                    let tool = tools.find(|tool| tool["name"] == call.name || **tool == call.name);
                    let fault = match (tool.map(schema), call.object()) {
                        (None, _) => Some("no such tool is defined".into()),
                        (_, Err(fault)) => Some(fault),
                        (Some(None), _) => None,
                        (Some(Some(schema)), Ok(arguments)) => {
                            let checked = workspace.validators.violation(schema, &arguments);
                            checked.map_err(|cause| {
                                format!("the definition of {} is {cause}", call.shown())
                            })?
                        }
                    };
                    if let Some(fault) = fault {
                        return verdict(Some(format!("{}: {fault}", call.shown())));
                    }
                }
                verdict(None)
            },
        )
    },
};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Settings {}

fn schema(tool: &Json) -> Option<&Json> {
    ["parameters", "input_schema", "inputSchema"]
        .iter()
        .map(|key| &tool[key])
        .find(|own| !own.is_null())
}
