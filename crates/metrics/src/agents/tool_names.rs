use evalpipe_core::{Role, ToolCall, excerpt, parse_options, schema_of};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GROUP, calls_made, describe};
use crate::metric::{Entry, column_or, premised, verdict};

pub const TOOL_NAMES: Entry =
    Entry {
        name: "tool_names",
        aliases: &["tool_match"],
        group: GROUP,
        inputs: &[Role::GroundTruth, Role::ToolCalls],
        range: "pass or fail",
        docs: "Whether the agent called the expected tools.\n\n\
           The expected tools are a list of names or of calls, and an empty list expects no call. \
           A tool expected twice must be called twice. Without `tool_calls`, the calls are those \
           of the whole chat; a row with neither has called nothing.",
        example: r#"{ order = "any" }"#,
        options: schema_of::<Settings>,
        build: |options, _| {
            let settings: Settings = parse_options(options)?;
            let source = column_or(settings.expected.as_deref(), Role::GroundTruth);
            premised(
                describe("tool_names", &settings, source.clone()),
                super::has_calls(),
                move |row, _| {
                    let names = |calls: Vec<ToolCall>| -> Vec<_> {
                        calls.into_iter().map(|call| call.name).collect()
                    };
                    let expected = names(super::expected_calls(row, &source)?);
                    let called = names(calls_made(row)?);
                    let shown = |names: &[String]| format!("[{}]", excerpt(&names.join(", "), 200));
                    let passed = settings.order.accepts(&called, &expected);
                    verdict((!passed).then(|| {
                        format!("expected {}, called {}", shown(&expected), shown(&called))
                    }))
                },
            )
        },
    };

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// `exact`: those tools in that order. `any`: those tools in any order. `subset`: those in any
    /// order, and others too. `subsequence`: those in that order, and others too.
    order: Order,
    /// The column of expected tools; the ground truth if not set.
    expected: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Order {
    #[default]
    Exact,
    Any,
    Subset,
    Subsequence,
}

impl Order {
    fn accepts(&self, called: &[String], expected: &[String]) -> bool {
        let [mut called, mut expected] =
            [called, expected].map(|names| names.iter().collect::<Vec<_>>());
        if matches!(self, Order::Any | Order::Subset) {
            called.sort();
            expected.sort();
        }
        let mut rest = called.iter();
        match self {
            Order::Exact | Order::Any => called == expected,
            Order::Subset | Order::Subsequence => {
                expected.iter().all(|name| rest.any(|found| found == name))
            }
        }
    }
}
