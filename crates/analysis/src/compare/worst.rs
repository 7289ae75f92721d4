//! One run's worst rows.

use evalpipe_core::{Result, Role, Row};
use evalpipe_store::State;
use serde::Serialize;

use super::contrast::Contrast;
use crate::scored_run::ScoredRun;

#[derive(Clone, Debug, Serialize)]
pub struct WorstRow {
    pub id: String,
    pub metric: String,
    pub score: Option<f64>,
    pub reason: Option<String>,
    pub error: Option<String>,
    pub query: Option<String>,
    pub response: Option<String>,
    pub ground_truth: Option<String>,
}

impl ScoredRun {
    /// By `metric`, or else the first that gives numbers. Failed rows come first, but take at most half.
    pub fn worst_rows(&self, metric: Option<&str>, most: usize) -> Result<Vec<WorstRow>> {
        let metrics = &self.run.summary.metrics;
        let first =
            metrics.iter().find(|(_, metric)| metric.figures.mean.is_some()).or(metrics.first());
        let name = metric.or(first.map(|(name, _)| name.as_str())).unwrap_or_default();
        let (about, stored) = self.require_metric(name)?;
        let column = stored.scores()?;
        let sign = if about.description.higher_is_better { 1.0 } else { -1.0 };
        let scored =
            column.values().enumerate().filter_map(|(row, score)| Some((row, sign * score?)));
        let scored = lowest(scored, most);
        let failed = (0..self.table.rows()).filter(|&row| column.states[row] == State::Failed);
        let room = (most / 2).max(most.saturating_sub(scored.len()));
        let chosen: Vec<_> =
            failed.take(room).chain(scored.into_iter().map(|(row, _)| row)).take(most).collect();
        let describe = |(&at, row): (&usize, Row)| {
            let worst = Contrast::of(&Row::default(), &row, name, &about.description).bad;
            let row = worst.unwrap_or(row);
            let beside =
                |kind| row.get(&format!("{name}_{kind}")).map(|cell| cell.as_str().to_owned());
            WorstRow {
                id: self.table.ids.value(at).to_owned(),
                metric: name.to_owned(),
                score: column.get(at),
                reason: beside("reason"),
                error: beside("error"),
                query: row.text(Role::Query).map(str::to_owned),
                response: row.exchange().1,
                ground_truth: row.text(Role::GroundTruth).map(str::to_owned),
            }
        };
        Ok(chosen
            .iter()
            .zip(self.run.rows(&self.table, chosen.iter().copied())?)
            .map(describe)
            .collect())
    }
}

/// The `most` items with the lowest keys, the earlier of equals first, without holding all of them.
pub(super) fn lowest<T>(items: impl Iterator<Item = (T, f64)>, most: usize) -> Vec<(T, f64)> {
    let (mut items, mut kept) = (items.peekable(), Vec::<(T, f64)>::new());
    while items.peek().is_some() {
        let bar = most.checked_sub(1).and_then(|last| kept.get(last)).map(|(_, key)| *key);
        let may_be_kept = |(_, key): &(T, f64)| bar.is_none_or(|bar| key.total_cmp(&bar).is_lt());
        kept.extend(items.by_ref().filter(may_be_kept).take(most.max(64)));
        kept.sort_by(|a, b| a.1.total_cmp(&b.1));
        kept.truncate(most);
    }
    kept
}
