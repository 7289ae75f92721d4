//! Precision, recall and F-beta, which exist only for a set of rows.

use evalpipe_core::{OptionError, Options, Pooling, Score, excerpt, parse_options, schema_of};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{GROUP, INPUTS, Label, Labels, classes};
use crate::metric::{Built, Entry, check_beta, pass_fail, premised};
use crate::unscored::Unscored;

pub const PRECISION: Entry = Entry {
    name: "precision",
    aliases: &[],
    group: GROUP,
    inputs: INPUTS,
    range: "0 to 1, over all rows",
    docs: "Of the rows predicted positive, the share that are.\n\n\
           It is the corpus score that tables and gates use; a row's own value only says whether \
           it was classified correctly. Set `positive` for two classes, or `labels` for more. With \
           no row predicted positive it is undefined, not 0. Reference: scikit-learn.",
    example: r#"{ positive = "spam" }"#,
    options: schema_without_beta,
    build: |options, _| build("precision", Some(1.0), options),
};

pub const RECALL: Entry = Entry {
    name: "recall",
    aliases: &["sensitivity"],
    docs: "Of the rows that are positive, the share predicted so.\n\nOtherwise like `precision`.",
    build: |options, _| build("recall", Some(0.0), options),
    ..PRECISION
};

pub const FBETA: Entry = Entry {
    name: "fbeta",
    aliases: &["f_beta", "fbeta_score"],
    docs: "The harmonic mean of `precision` and `recall`, with recall weighing `beta` times as \
           much.\n\nWith the default `beta`, it is a classifier's F1. Otherwise like `precision`.",
    example: r#"{ beta = 2, labels = ["billing", "shipping", "returns"], average = "macro" }"#,
    options: schema_of::<Settings>,
    build: |options, _| build("fbeta", None, options),
    ..PRECISION
};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// The positive label of two classes. If neither this nor `labels` is set, `true`, `yes`, `1`
    /// and `positive` are positive.
    positive: Option<Label>,
    /// All the classes. A response that is none of them is a miss; such a reference is a row error.
    labels: Vec<Label>,
    /// How the `labels` are combined: `macro` (the default) weighs the classes that occur equally,
    /// `weighted` by their rows, and `micro` pools their counts.
    average: Option<Average>,
    /// How many times recall outweighs precision; 1 if not set.
    beta: Option<f64>,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Average {
    Macro,
    Micro,
    Weighted,
}

fn schema_without_beta() -> Json {
    let mut schema = schema_of::<Settings>();
    schema["properties"].as_object_mut().map(|properties| properties.shift_remove("beta"));
    schema
}

/// All three are hits / (hits + w × false alarms + (1 − w) × misses), for some `alarm_weight` w.
fn build(name: &str, alarm_weight: Option<f64>, options: &Options) -> Built {
    let settings: Settings = parse_options(options)?;
    let (classes, positive) =
        (classes(&settings.labels)?, settings.positive.as_ref().map(Label::normal));
    let beta = settings.beta.unwrap_or(1.0);
    check_beta(beta)?;
    if alarm_weight.is_some() && settings.beta.is_some() {
        return Err(OptionError::at("beta", "only `fbeta` takes this"));
    }
    if positive.is_some() && !classes.is_empty() {
        return Err(OptionError::at("positive", "set either this, for two classes, or `labels`"));
    }
    let formula = match (settings.average, classes.is_empty()) {
        (Some(_), true) => {
            return Err(OptionError::at("average", "needs `labels`, the list of classes"));
        }
        (None, true) | (Some(Average::Micro), _) => "f_micro",
        (None | Some(Average::Macro), _) => "f_macro",
        (Some(Average::Weighted), _) => "f_weighted",
    };
    let parameters = vec![alarm_weight.unwrap_or(1.0 / (1.0 + beta * beta))];
    let mut description = pass_fail(name, &settings, INPUTS);
    description.pooling = Some(Pooling { formula: formula.into(), parameters, leads: true });

    premised(description, super::occurs(&positive), move |row, _| {
        let labels = Labels::of(row)?;
        let (expected, predicted) = if classes.is_empty() {
            let (expected, predicted) = labels.binary(positive.as_deref())?;
            (expected.then_some(0), predicted.then_some(0))
        } else {
            let class = |label| classes.iter().position(|class| class == label);
            let Some(expected) = class(&labels.expected) else {
                let label = excerpt(&labels.expected, 40);
                return Err(Unscored::Failed(format!(
                    "the reference `{label}` is not in `labels`"
                )));
            };
            (Some(expected), class(&labels.predicted))
        };
        // For each class: hits, false alarms, misses.
        let counts = (0..classes.len().max(1)).flat_map(|class| {
            let (is, said) = (expected == Some(class), predicted == Some(class));
            [is && said, !is && said, is && !said].map(f64::from)
        });
        let score = Score::new(expected == predicted).with_counts(counts.collect());
        Ok(if expected == predicted { score } else { score.because(labels.mismatch()) }.into())
    })
}

pub fn corpus(formula: &str, parameters: &[f64], counts: &[f64]) -> Option<f64> {
    let (&[alarm_weight], (classes, [])) = (parameters, counts.as_chunks::<3>()) else {
        return None;
    };
    let whole = |&[hits, alarms, misses]: &[f64; 3]| {
        hits + alarm_weight * alarms + (1.0 - alarm_weight) * misses
    };
    // Each class's weight in the mean. Pooling the counts is weighing by the denominator.
    let weight = |class: &[f64; 3]| match formula {
        "f_micro" => whole(class),
        "f_macro" => f64::from(*class != [0.0; 3]),
        "f_weighted" => class[0] + class[2],
        _ => 0.0,
    };
    let found = classes.iter().filter(|class| class[0] > 0.0);
    let sum = found.fold(0.0, |sum, class| sum + weight(class) * class[0] / whole(class));
    let total: f64 = classes.iter().map(weight).sum();
    (total > 0.0).then(|| (sum / total).min(1.0))
}
