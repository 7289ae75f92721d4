use evalpipe_core::{
    Description, OptionError, Outcome, Score, Shape, parse_options, schema_of, signature,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GROUP, INPUTS, Label, Labels};
use crate::metric::{Entry, premised};

pub const WEIGHTED_ERROR: Entry = Entry {
    name: "weighted_error",
    aliases: &["cost_weighted_error"],
    group: GROUP,
    inputs: INPUTS,
    range: "0 to the higher cost, lower is better",
    docs: "The cost of each row's mistake, where a missed positive and a false alarm cost \
           differently.\n\n\
           The mean is the expected cost of a row. Any response but the positive label is a \
           negative prediction.",
    example: r#"{ positive = "fraud", false_negative = 10, false_positive = 1 }"#,
    options: schema_of::<Settings>,
    build: |options, _| {
        let settings: Settings = parse_options(options)?;
        let (miss, alarm) = (settings.false_negative, settings.false_positive);
        if miss < 0.0 || alarm < 0.0 || miss + alarm == 0.0 {
            let key = if alarm < 0.0 { "false_positive" } else { "false_negative" };
            return Err(OptionError::at(key, "costs cannot be negative, nor both 0"));
        }
        let positive = settings.positive.as_ref().map(Label::normal);
        let description = Description::new(signature("weighted_error", 1, &settings), INPUTS);
        let description = description.scaled(Shape::Continuous, 0.0, miss.max(alarm));
        premised(description.lower_is_better(), super::occurs(&positive), move |row, _| {
            Ok(match Labels::of(row)?.binary(positive.as_deref())? {
                (true, false) => Score::new(miss).because("a false negative").into(),
                (false, true) => Score::new(alarm).because("a false positive").into(),
                _ => Outcome::of(0.0),
            })
        })
    },
};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// The positive label. If not set, `true`, `yes`, `1` and `positive` are.
    positive: Option<Label>,
    /// The cost of missing a positive.
    false_negative: f64,
    /// The cost of a false alarm.
    false_positive: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Settings { positive: None, false_negative: 1.0, false_positive: 1.0 }
    }
}
