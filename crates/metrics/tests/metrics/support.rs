//! Building and calling metrics as the runner does.

use std::path::Path;

use evalpipe_core::{OptionError, Outcome, Row, Value, excerpt};
use evalpipe_metrics::{BUILTINS, Metric, Workspace, corpus_score};
use serde_json::{Value as Json, json};

/// Builds a metric from its name and, optionally, an inline TOML table: `rougeL { stem = true }`.
pub fn try_build(spec: &str) -> Result<Box<dyn Metric>, OptionError> {
    let (name, table) = spec.split_once(' ').unwrap_or((spec, "{}"));
    let builtin = BUILTINS.iter().find(|builtin| builtin.name == name).expect(name);
    let file: Json = toml::from_str(&format!("options = {table}")).expect(spec);
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    (builtin.build)(file["options"].as_object().unwrap(), &folder)
}

pub fn build(spec: &str) -> Box<dyn Metric> {
    try_build(spec).unwrap_or_else(|error| panic!("{spec}: {error}"))
}

pub fn row(columns: &Json) -> Row<'static> {
    let mut row = Row::from_object(columns.as_object().unwrap());
    row.read_inputs().unwrap();
    row
}

/// Scores rows with one workspace, and checks that each value is on the metric's scale.
pub fn outcomes(metric: &dyn Metric, rows: &[Json]) -> Vec<Outcome> {
    let mut workspace = Workspace::default();
    let score = |columns| {
        workspace.next_row();
        let outcome = metric.score(&row(columns), &mut workspace);
        if let (Some(value), Some(scale)) = (outcome.number(), metric.description().scale) {
            assert!(scale.contains(value), "{value} from {}", metric.description().signature);
        }
        outcome
    };
    rows.iter().map(score).collect()
}

pub fn pool(metric: &dyn Metric, outcomes: &[Outcome]) -> Option<f64> {
    let mut sums = vec![0.0; outcomes[0].scores()[0].counts.len()];
    for counts in outcomes.iter().map(|outcome| &outcome.scores()[0].counts) {
        assert_eq!(counts.len(), sums.len());
        sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
    }
    corpus_score(metric.description().pooling.as_ref()?, &sums)
}

pub fn close(actual: Option<f64>, expected: &Json) -> bool {
    actual.is_some_and(|actual| (actual - expected.as_f64().unwrap()).abs() < 1e-6)
}

pub fn read_lines(path: &Path) -> Vec<Json> {
    let text = std::fs::read_to_string(path).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn outcome(spec: &str, columns: Json) -> Outcome {
    outcomes(&*build(spec), &[columns]).remove(0)
}

/// An outcome in a few words: `1`, `0: reason`, `skipped` or `error: cause`.
pub fn told(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Skipped | Outcome::Withheld => "skipped".into(),
        Outcome::Failed(cause) => format!("error: {cause}"),
        Outcome::Scored(scores) => {
            let value = match &scores[0].value {
                Value::Number(number) => number.to_string(),
                Value::Label(label) => label.clone(),
            };
            scores[0].reason.iter().fold(value, |value, reason| format!("{value}: {reason}"))
        }
    }
}

/// Checks rows against how they should be [`told`]. Of a reason, any part will do.
#[track_caller]
pub fn expect(spec: &str, cases: impl IntoIterator<Item = (Json, &'static str)>) {
    let (rows, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    let mut faults = Vec::new();
    for ((row, outcome), expected) in rows.iter().zip(outcomes(&*build(spec), &rows)).zip(expected)
    {
        let actual = told(&outcome);
        let [given, wanted] =
            [&actual, expected].map(|text| text.split_once(": ").unwrap_or((text, "")));
        if given.0 != wanted.0 || !given.1.contains(wanted.1) {
            faults
                .push(format!("{}: `{actual}`, not `{expected}`", excerpt(&row.to_string(), 200)));
        }
    }
    assert!(faults.is_empty(), "{spec}\n{}", faults.join("\n"));
}

#[track_caller]
pub fn expect_responses(spec: &str, cases: &[(&str, &'static str)]) {
    expect(spec, cases.iter().map(|(text, expected)| (json!({"response": text}), *expected)));
}

#[track_caller]
pub fn expect_pairs(spec: &str, cases: &[(&str, &str, &'static str)]) {
    expect(spec, cases.iter().map(|(text, truth, expected)| (pair(text, truth), *expected)));
}

pub fn pair(response: &str, truth: &str) -> Json {
    json!({"response": response, "ground_truth": truth})
}
