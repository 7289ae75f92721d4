//! A stored run whose scores are at hand.

use evalpipe_config::GateConfig;
use evalpipe_core::{Cell, Error, Result};
use evalpipe_store::{MetricSummary, Run, ScoreTable, StoredColumn};

/// A run with its table of scores.
#[derive(Clone)]
pub struct ScoredRun {
    pub run: Run,
    pub table: ScoreTable,
}

impl ScoredRun {
    pub fn load(run: Run) -> Result<ScoredRun> {
        Ok(ScoredRun { table: run.scores()?, run })
    }

    pub fn metric(&self, name: &str) -> Option<(&MetricSummary, &StoredColumn)> {
        self.run.summary.metrics.get(name).zip(self.table.column(name))
    }

    pub fn require_metric(&self, name: &str) -> Result<(&MetricSummary, &StoredColumn)> {
        self.metric(name).ok_or_else(|| {
            let known = Vec::from_iter(self.run.summary.metrics.keys().map(String::as_str));
            Error::Input(format!("the run has no score `{name}`. It has {}", known.join(", ")))
        })
    }
}

/// A test for whether a row is in the gate's slice.
pub(crate) fn in_slice<'a>(
    table: &'a ScoreTable,
    gate: &GateConfig,
) -> impl Fn(usize) -> bool + use<'a> {
    let wanted = |(column, value): (&String, _)| {
        (table.slices.iter().find(|slice| slice.column == *column), Cell::from_json(value))
    };
    let wanted: Vec<_> = gate.slice.iter().map(wanted).collect();
    move |row| {
        wanted.iter().all(|(slice, value)| {
            slice.map(|slice| slice.value(row)) == value.as_ref().map(Cell::as_str)
        })
    }
}
