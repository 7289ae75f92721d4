//! Building and calling metrics as the runner does.

use std::path::Path;

use evalpipe_core::{OptionError, Outcome, Row};
use evalpipe_metrics::{BUILTINS, Metric, Workspace, corpus_score};
use serde_json::Value as Json;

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
    Row::from_object(columns.as_object().unwrap())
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
