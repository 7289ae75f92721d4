//! A stored run whose scores are at hand.

use evalpipe_core::{Error, Result};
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
