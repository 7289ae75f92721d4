//! Rows matched by id, and one metric's scores laid side by side for the statistics.

use evalpipe_config::Figure;
use evalpipe_core::{Description, Result};
use evalpipe_stats::{Formula, Paired, Scale, Scores, Values};
use evalpipe_store::{MetricSummary, ScoreColumn};

use crate::figure::{FigureValues, direction_and_scale, formula, leading_figure, read_column};
use crate::scored_run::ScoredRun;

/// Its positions are the candidate's rows in order, then those that only the baseline has.
pub struct Pairing<'a> {
    pub baseline: &'a ScoredRun,
    pub candidate: &'a ScoredRun,
    /// The baseline's row at each position. `None` if both runs have the same rows in the same order.
    partners: Option<Vec<Option<u32>>>,
}

/// One metric's scores in both runs, as the candidate describes it.
pub struct Columns<'a> {
    pub name: &'a str,
    pub metric: &'a MetricSummary,
    pub description: &'a Description,
    pub before: ScoreColumn,
    pub after: ScoreColumn,
}

impl<'a> Pairing<'a> {
    pub fn new(baseline: &'a ScoredRun, candidate: &'a ScoredRun) -> Self {
        if baseline.table.ids == candidate.table.ids {
            return Pairing { baseline, candidate, partners: None };
        }
        let mut partners = evalpipe_store::partners(&baseline.table.ids, &candidate.table.ids);
        let mut is_paired = vec![false; baseline.table.rows()];
        partners.iter().flatten().for_each(|&row| is_paired[row as usize] = true);
        let others = (0..).zip(is_paired).filter(|(_, is_paired)| !is_paired);
        partners.extend(others.map(|(row, _)| Some(row)));
        Pairing { baseline, candidate, partners: Some(partners) }
    }

    /// Reads what `figure` needs; by default, the leading one. `None` unless both runs have the score.
    pub fn columns(&self, name: &str, figure: Option<Figure>) -> Result<Option<Columns<'a>>> {
        let both = self.baseline.metric(name).zip(self.candidate.metric(name));
        let Some(((_, before), (metric, after))) = both else { return Ok(None) };
        let (name, description) = (&after.name, &metric.description);
        let figure = figure.unwrap_or(leading_figure(description));
        let (before, after) = rayon::join(
            || read_column(figure, self.baseline, before, description),
            || read_column(figure, self.candidate, after, description),
        );
        Ok(Some(Columns { name, metric, description, before: before?, after: after? }))
    }

    pub(crate) fn len(&self) -> usize {
        self.partners.as_ref().map_or(self.candidate.table.rows(), Vec::len)
    }

    /// The baseline's row and the candidate's.
    pub fn rows(&self, at: usize) -> (Option<usize>, Option<usize>) {
        (
            self.partners
                .as_ref()
                .map_or(Some(at), |partners| partners[at].map(|row| row as usize)),
            (at < self.candidate.table.rows()).then_some(at),
        )
    }

    pub fn both(&self, at: usize) -> Option<(usize, usize)> {
        let (baseline, candidate) = self.rows(at);
        baseline.zip(candidate)
    }

    pub fn seed(&self) -> u64 {
        self.candidate.run.summary.data.seed
    }

    /// The clusters of these positions, as the candidate has them or else the baseline.
    pub fn groups(&self, positions: &[usize]) -> Option<Vec<u32>> {
        let (groups, is_own) = match self.candidate.table.groups() {
            Some(groups) => (groups, true),
            None => (self.baseline.table.groups()?, false),
        };
        let group = |&at: &usize| {
            let (baseline, candidate) = self.rows(at);
            (if is_own { candidate } else { baseline })
                .map_or((groups.len() + at) as u32, |row| groups[row])
        };
        Some(positions.iter().map(group).collect())
    }
}

/// What a [`Paired`] borrows from.
pub(crate) struct Series<'a> {
    baseline: Box<dyn Values + 'a>,
    candidate: Box<dyn Values + 'a>,
    formula: Option<Formula>,
    higher_is_better: bool,
    scale: Option<Scale>,
}

impl<'a> Series<'a> {
    /// `None` unless the metric has that figure.
    pub fn new(
        pairing: &'a Pairing,
        columns: &'a Columns,
        figure: Figure,
        positions: &'a [usize],
    ) -> Option<Self> {
        let (Columns { description, before, after, .. }, rows) = (columns, positions.len());
        let formula = match figure {
            Figure::Corpus => Some(formula(description)?),
            _ => None,
        };
        let (higher_is_better, scale) = direction_and_scale(figure, description);
        let row_at = move |place: usize| pairing.rows(positions[place]).0;
        let baseline = Box::new(FigureValues { column: before, description, figure, rows, row_at });
        let row_at = move |place: usize| pairing.rows(positions[place]).1;
        let candidate = Box::new(FigureValues { column: after, description, figure, rows, row_at });
        Some(Series { baseline, candidate, formula, higher_is_better, scale })
    }

    pub fn paired(&self) -> Paired<'_> {
        let scores = Scores {
            baseline: &*self.baseline,
            candidate: &*self.candidate,
            formula: self.formula.as_ref(),
        };
        Paired { scores, higher_is_better: self.higher_is_better, scale: self.scale }
    }
}
