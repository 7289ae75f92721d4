use evalpipe_core::{Description, OptionError, Row, Span, Turns, parse_options, schema_of};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::GROUP;
use crate::metric::{Entry, metric, pass_fail, verdict};

pub const TOKEN_BUDGET: Entry = Entry {
    name: "token_budget",
    aliases: &[],
    group: GROUP,
    inputs: &[],
    range: "pass or fail",
    docs: "Whether the application's model calls took at most `max` tokens, in and out together.\n\n\
        They come from a prompt variant, from the application's spans, or from the columns \
        `input_tokens` and `output_tokens`. A row that has none of those is a row error.",
    example: "{ max = 20000 }",
    options: schema_of::<Settings>,
    build: |options, _| {
        let settings: Settings = parse_options(options)?;
        let max = settings.max.ok_or(OptionError::general("give the most tokens as `max`"))?;
        let description =
            Description { turns: Turns::Whole, ..pass_fail("token_budget", &settings, &[]) };
        metric(description, move |row, _| {
            let unknown =
                || "the row's tokens are not known. For a function, set `trace = true`".to_owned();
            let tokens = tokens(row).ok_or_else(unknown)?;
            verdict((tokens > max).then(|| format!("{tokens} tokens, and the most is {max}")))
        })
    },
};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// The most that pass.
    max: Option<u64>,
}

fn tokens(row: &Row) -> Option<u64> {
    let column = |name| Some(row.get(name)?.as_str().trim().parse::<f64>().ok()? as u64);
    let of_columns =
        column("input_tokens").zip(column("output_tokens")).map(|(input, output)| input + output);
    of_columns.or_else(|| {
        Span::usage(&Span::of_row(row)).map(|usage| usage.input_tokens + usage.output_tokens)
    })
}
