//! Which rows to add.

use std::collections::{BTreeSet, HashMap};

use evalpipe_analysis::{ScoredRun, is_low};
use evalpipe_core::{Description, Error, Result, Shape, count, interface};
use evalpipe_store::State;

use crate::Case;

/// By default, a run's failures and all the rows of a file.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// The scores by which a row may fail. Empty for all of them.
    pub metrics: Vec<String>,
    /// The ids of the rows to take, whatever their scores.
    pub rows: Vec<String>,
    /// So many of the worst rows, whether or not they failed.
    pub worst: Option<usize>,
    /// Also the rows that a metric could not score.
    pub errors: bool,
    pub all: bool,
}

impl Choice {
    pub fn of_run(&self, side: &ScoredRun) -> Result<Vec<Case>> {
        let mut ids = self.rows.clone();
        if let Some(most) = self.worst {
            let metrics = Vec::from_iter(self.metrics.iter().map(|name| Some(name.as_str())));
            for metric in if metrics.is_empty() { vec![None] } else { metrics } {
                // Rows with errors come first there, and take at most half.
                let worst = side.worst_rows(metric, most.saturating_mul(2))?.into_iter();
                ids.extend(
                    worst
                        .filter(|row| self.errors || row.score.is_some())
                        .take(most)
                        .map(|row| row.id),
                );
            }
        }
        let rows = if self.all {
            (0..side.table.rows()).collect()
        } else if self.rows.is_empty() && self.worst.is_none() {
            self.failures(side)?
        } else {
            let numbers: HashMap<_, _> = side.table.ids.iter().flatten().zip(0..).collect();
            let missing =
                |id| Error::Input(format!("run {} has no row `{id}`", side.run.summary.title()));
            ids.iter()
                .map(|id| numbers.get(id.as_str()).copied().ok_or_else(|| missing(id)))
                .collect::<Result<_>>()?
        };
        Case::of_run(side, &Vec::from_iter(rows))
    }

    /// `cases` are the rows of the file that `title` names.
    pub fn of_data(&self, title: &str, mut cases: Vec<Case>) -> Result<Vec<Case>> {
        if self.worst.is_some() || self.errors {
            let (worst, errors) = (interface::option("worst"), interface::option("errors"));
            return Err(Error::Input(format!(
                "{worst} and {errors} choose among a run's rows, and {title} is no run"
            )));
        }
        if let Some(id) = self.rows.iter().find(|id| cases.iter().all(|case| case.name != **id)) {
            return Err(Error::Input(format!(
                "{title} has no row `{id}`. A row without an id is named like `line 3`"
            )));
        }
        if let Some(name) =
            self.metrics.iter().find(|name| cases.iter().all(|case| !case.low.contains(name)))
        {
            return Err(Error::Input(format!(
                "no row of {title} has a low score for `{name}` from a monitor"
            )));
        }
        cases.retain(|case| self.rows.is_empty() || self.rows.contains(&case.name));
        cases.retain(|case| {
            self.metrics.is_empty() || case.low.iter().any(|name| self.metrics.contains(name))
        });
        Ok(cases)
    }

    fn failures(&self, side: &ScoredRun) -> Result<BTreeSet<usize>> {
        let scores = side
            .run
            .summary
            .metrics
            .iter()
            .filter(|(_, about)| about.metric.is_some() && !about.is_detail);
        let names = if self.metrics.is_empty() {
            scores.map(|(name, _)| name).collect()
        } else {
            Vec::from_iter(&self.metrics)
        };
        let metrics =
            names.into_iter().map(|name| side.require_metric(name)).collect::<Result<Vec<_>>>()?;
        let goes_by_scale = !self.metrics.is_empty()
            || !metrics.iter().any(|(about, _)| has_limit(&about.description));
        let can_tell = |about: &Description| {
            has_limit(about) || about.scale.is_some() || about.shape == Shape::PassFail
        };
        if !self.errors && !metrics.iter().any(|(about, _)| can_tell(&about.description)) {
            let worst = interface::option_with("worst", "N");
            return Err(Error::Input(format!(
                "no score says which rows of run {} failed. Give a metric a `threshold`, or take the worst with {worst}",
                side.run.summary.title()
            )));
        }

        let (mut failed, mut unscored) = (BTreeSet::new(), BTreeSet::new());
        for (about, stored) in metrics {
            let column = stored.scores()?;
            let fails = |score| fails(&about.description, score, goes_by_scale);
            failed.extend((0..side.table.rows()).filter(|&row| column.get(row).is_some_and(fails)));
            unscored
                .extend((0..side.table.rows()).filter(|&row| column.states[row] == State::Failed));
        }
        unscored.retain(|row| !failed.contains(row));
        if self.errors {
            failed.extend(unscored);
        } else if !unscored.is_empty() {
            let (rows, errors) = (count(unscored.len(), "row"), interface::option("errors"));
            tracing::info!(
                "left out {rows} with an error in place of a score; {errors} takes those too"
            );
        }
        Ok(failed)
    }
}

fn has_limit(description: &Description) -> bool {
    description.threshold.or(description.defect_at).is_some()
}

/// A pass/fail score that is a mean of several tries fails if any of them did.
fn fails(description: &Description, score: f64, goes_by_scale: bool) -> bool {
    if description.shape == Shape::PassFail && !has_limit(description) {
        return score != f64::from(description.higher_is_better);
    }
    is_low(description, score, goes_by_scale)
}
