//! One figure's numbers for some rows of a score column, as the statistics read them.

use std::sync::Arc;

use evalpipe_config::Figure;
use evalpipe_core::{Description, Result};
use evalpipe_stats::{Formula, Scale, Values};
use evalpipe_store::{ScoreColumn, StoredColumn};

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
            Figure::Mean | Figure::P50 | Figure::P95 => Some(score),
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

/// Reads what a figure needs. Counts are most of a column, and only a corpus score needs them.
pub(crate) fn read_column(figure: Figure, column: &StoredColumn) -> Result<ScoreColumn> {
    Ok(if figure == Figure::Corpus { column.scores_and_counts() } else { column.scores() }?)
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
