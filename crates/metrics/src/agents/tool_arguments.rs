use evalpipe_core::{Role, ToolCall, parse_options, schema_of};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GROUP, arguments, calls_with_arguments, describe, shown};
use crate::json::difference;
use crate::metric::{Entry, column_or, premised, verdict};
use crate::unscored::Unscored;

pub const TOOL_ARGUMENTS: Entry = Entry {
    name: "tool_arguments",
    aliases: &["tool_args"],
    group: GROUP,
    inputs: &[Role::GroundTruth, Role::ToolCalls],
    range: "pass or fail",
    docs: "Whether each expected call was made with the expected arguments.\n\n\
           Arguments are compared as in `json_equal`. The order of calls and any further calls are \
           left to `tool_names`, and the tool's schema to `tool_schema`. A row whose expected calls \
           give no arguments is skipped.",
    example: r#"{ ignore = ["request_id"] }"#,
    options: schema_of::<Settings>,
    build: |options, _| {
        let settings: Settings = parse_options(options)?;
        let source = column_or(settings.expected.as_deref(), Role::GroundTruth);
        premised(
            describe("tool_arguments", &settings, source.clone()),
            super::has_calls(),
            move |row, _| {
                let mut expected = super::expected_calls(row, &source)?;
                expected.retain(|call| call.arguments.is_some());
                if expected.is_empty() {
                    return Err(Unscored::Skipped);
                }
                let made = calls_with_arguments(row)?;
                let mut unused: Vec<_> =
                    made.iter().map(|call| (&call.name, settings.compared(call))).collect();
                let mut unmet = Vec::new();
                for call in &expected {
                    let wanted = settings
                        .compared(call)
                        .map_err(|fault| format!("in the expected {}, {fault}", shown(call)))?;
                    let same = |(name, given): &(&String, _)| {
                        **name == call.name && fault(given, &wanted).is_none()
                    };
                    match unused.iter().position(same) {
                        Some(index) => drop(unused.remove(index)),
                        None => unmet.push((call, wanted)),
                    }
                }
                // Explained only now, so that a call that is right for another is not blamed.
                verdict(unmet.first().map(|(call, wanted)| {
                    let nearest = unused.iter().find(|(name, _)| **name == call.name);
                    let fault = nearest.and_then(|(_, given)| fault(given, wanted));
                    format!(
                        "{}: {}",
                        shown(call),
                        fault.unwrap_or_else(|| "the call is missing".into())
                    )
                }))
            },
        )
    },
};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// The column of expected calls; the ground truth if not set.
    expected: Option<String>,
    /// Arguments that may have any value, or be absent.
    ignore: Vec<String>,
}

impl Settings {
    /// The arguments that count, as JSON text.
    fn compared(&self, call: &ToolCall) -> Result<String, String> {
        let mut arguments = arguments(call)?;
        if self.ignore.iter().any(|key| arguments.get(key).is_some())
            && let Some(object) = arguments.to_mut().as_object_mut()
        {
            object.retain(|key, _| !self.ignore.contains(key));
        }
        serde_json::to_string(&arguments).map_err(|error| error.to_string())
    }
}

fn fault(given: &Result<String, String>, wanted: &str) -> Option<String> {
    given.as_ref().map_or_else(|fault| Some(fault.clone()), |given| difference(given, wanted))
}
