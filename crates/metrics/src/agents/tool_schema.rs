use evalpipe_core::{Input, Role, ToolDefinition, parse_options, schema_of};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GROUP, arguments, calls_with_arguments, describe, shown};
use crate::metric::{Entry, premised, read, verdict};
use crate::unscored::Unscored;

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
                let (calls, tools) = (
                    calls_with_arguments(row)?,
                    ToolDefinition::read_all(&read(row, &DEFINITIONS)?)?,
                );
                if calls.is_empty() {
                    return Err(Unscored::Skipped);
                }
                for call in &calls {
                    let tool = tools.iter().find(|tool| tool.name == call.name);
                    let fault = match (tool.map(|tool| tool.parameters.as_ref()), arguments(call)) {
                        (None, _) => Some("no such tool is defined".into()),
                        (_, Err(fault)) => Some(fault),
                        (Some(None), _) => None,
                        (Some(Some(schema)), Ok(arguments)) => {
                            let checked = workspace.validators.violation(schema, &arguments);
                            checked.map_err(|cause| {
                                format!("the definition of {} is {cause}", shown(call))
                            })?
                        }
                    };
                    if let Some(fault) = fault {
                        return verdict(Some(format!("{}: {fault}", shown(call))));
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
