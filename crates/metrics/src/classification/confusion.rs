use evalpipe_core::{Description, Outcome, Shape, excerpt, parse_options, schema_of, signature};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GROUP, INPUTS, Label, Labels, classes};
use crate::metric::{Entry, metric};

pub const CONFUSION: Entry = Entry {
    name: "confusion",
    aliases: &["confusion_matrix"],
    group: GROUP,
    inputs: INPUTS,
    range: "a table of counts",
    docs: "How often each expected label was given each predicted one.\n\n\
           Each row gets the label `expected → predicted`, and the summary shows them as a table. \
           Set `labels` to keep stray responses from each getting a column.",
    example: r#"{ labels = ["billing", "shipping", "returns"] }"#,
    options: schema_of::<Settings>,
    build: |options, _| {
        let settings: Settings = parse_options(options)?;
        let classes = classes(&settings.labels)?;
        let description = Description::new(signature("confusion", 1, &settings), INPUTS);
        metric(Description { shape: Shape::Confusion, ..description }, move |row, _| {
            let Labels { expected, predicted } = Labels::of(row)?;
            let [expected, predicted] = [expected, predicted].map(|label| match label {
                _ if !classes.is_empty() && !classes.contains(&label) => "(other)".into(),
                _ if label.is_empty() => "(empty)".into(),
                _ => excerpt(&label, 80).replace('→', "->"),
            });
            Ok(Outcome::of(format!("{expected} → {predicted}")))
        })
    },
};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// The classes. Any other label is counted as `(other)`.
    labels: Vec<Label>,
}
