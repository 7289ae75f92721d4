//! One figure's numbers for some rows of a score column, as the statistics read them.

use std::sync::Arc;

use evalpipe_config::Figure;
use evalpipe_core::{Description, Result};
use evalpipe_stats::{Formula, Scale, Values};
use evalpipe_store::{ScoreColumn, StoredColumn};

use crate::ScoredRun;
use crate::passes::Tasks;

pub(crate) struct FigureValues<'a, RowAt> {
    pub column: &'a ScoreColumn,
    pub description: &'a Description,
    pub figure: Figure,
    pub rows: usize,
    /// The column's row at each place, if the run has one.
    pub row_at: RowAt,
}

impl<RowAt: Fn(usize) -> Option<usize> + Sync> Values for FigureValues<'_, RowAt> {
    fn rows(&self) -> usize {
        self.rows
    }

    fn width(&self) -> usize {
        if self.figure == Figure::Corpus { self.column.width() } else { 1 }
    }

    fn score(&self, place: usize) -> Option<f64> {
        let score = self.column.get((self.row_at)(place)?)?;
        match self.figure {
            Figure::Mean | Figure::P50 | Figure::P95 | Figure::Pass(_) => Some(score),
            Figure::Corpus => (self.column.width() > 0).then_some(score),
            Figure::PassRate => passes(self.description, score).map(f64::from),
            Figure::DefectRate => Some((score >= self.description.defect_at?).into()),
        }
    }

    fn add_to(&self, place: usize, sums: &mut [f64]) {
        match (self.figure, (self.row_at)(place)) {
            (Figure::Corpus, Some(row)) => self.column.add_counts(row, sums),
            _ => sums[0] += self.score(place).unwrap_or(0.0),
        }
    }
}

/// Reads what a figure needs, as `description` has the metric now. Counts are most of a column,
/// so they are read only where they count.
pub(crate) fn read_column(
    figure: Figure,
    side: &ScoredRun,
    stored: &StoredColumn,
    description: &Description,
) -> Result<ScoreColumn> {
    let Figure::Pass(figure) = figure else {
        return Ok(if figure == Figure::Corpus {
            stored.scores_and_counts()
        } else {
            stored.scores()
        }?);
    };
    let (summary, column) = (&side.run.summary, stored.scores_and_counts()?);
    // Repeats were counted when they were scored, by the threshold of that day.
    let counted_by =
        summary.metrics.get(&stored.name).and_then(|metric| metric.description.threshold);
    let is_current = column.width() == 0 || counted_by == description.threshold;
    let tasks = Tasks::new(&side.table, summary.data.has_trials, &column, description);
    Ok(tasks
        .filter(|_| is_current)
        .unwrap_or_else(|| Tasks::none(side.table.rows()))
        .column(figure))
}

/// Whether a higher figure is better, and its scale.
pub(crate) fn direction_and_scale(
    figure: Figure,
    description: &Description,
) -> (bool, Option<Scale>) {
    match figure {
        Figure::PassRate | Figure::Pass(_) => (true, Some(Scale(0.0, 1.0))),
        Figure::DefectRate => (false, Some(Scale(0.0, 1.0))),
        _ => (description.higher_is_better, scale(description)),
    }
}

/// `None` for a metric that has no corpus score.
pub(crate) fn formula(description: &Description) -> Option<Formula> {
    let pooling = description.pooling.clone()?;
    Some(Arc::new(move |sums| evalpipe_metrics::corpus_score(&pooling, sums)))
}

pub fn scale(description: &Description) -> Option<Scale> {
    description.scale.map(|scale| Scale(scale.0, scale.1))
}

/// Whether a score is at least as good as the metric's threshold; `None` without one.
pub fn passes(description: &Description, score: f64) -> Option<bool> {
    description.threshold.map(|threshold| {
        if description.higher_is_better { score >= threshold } else { score <= threshold }
    })
}

/// The figure that stands for a metric unless a gate names another.
pub fn leading_figure(description: &Description) -> Figure {
    if description.pooling.as_ref().is_some_and(|pooling| pooling.leads) {
        Figure::Corpus
    } else {
        Figure::Mean
    }
}

/// Whether a score is low: by the threshold, else the defect level, else with `goes_by_scale` the worst quarter of the scale.
pub fn is_low(description: &Description, score: f64, goes_by_scale: bool) -> bool {
    let by_scale = || {
        let scale = description.scale.filter(|_| goes_by_scale)?;
        let worst = if description.higher_is_better { scale.0 } else { scale.1 };
        Some((score - worst).abs() <= scale.width() / 4.0)
    };
    let fails = passes(description, score).map(|passes| !passes);
    fails.or(description.defect_at.map(|at| score >= at)).or_else(by_scale).unwrap_or(false)
}
