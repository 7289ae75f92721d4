use evalpipe_core::{parse_options, schema_of};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GROUP, INPUTS, Labels};
use crate::metric::{Entry, metric, pass_fail, verdict};

pub const ACCURACY: Entry = Entry {
    name: "accuracy",
    aliases: &[],
    group: GROUP,
    inputs: INPUTS,
    range: "pass or fail",
    docs: "Whether the response is the expected label; the mean is the accuracy.\n\n\
           All classification metrics ignore case, quotation marks, asterisks and a final period, \
           and take `1.0` for `1`. They do not look for a label inside a sentence: `extract` \
           and `choice` do, and the run says so when most responses are no label. A list in the \
           reference is a choice of acceptable labels. Reference: scikit-learn.",
    example: "{}",
    options: schema_of::<Settings>,
    build: |options, _| {
        let settings: Settings = parse_options(options)?;
        metric(pass_fail("accuracy", &settings, INPUTS), |row, _| {
            let labels = Labels::of(row)?;
            verdict((labels.expected != labels.predicted).then(|| labels.mismatch()))
        })
    },
};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Settings {}
