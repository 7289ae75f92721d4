//! Rows matched by id, and one metric's scores laid side by side for the statistics.

use arrow_array::StringArray;
use evalpipe_core::Pooling;
use evalpipe_stats::{Paired, Scale, Scores};
use foldhash::HashMap;

use super::Side;
use crate::config::Figure;
use crate::score::{Counts, passes};

pub(crate) struct Pairing<'a> {
    pub baseline: &'a Side,
    pub candidate: &'a Side,
    /// The baseline's row and the candidate's: first the candidate's rows in order, then the rest.
    pub rows: Vec<(Option<u32>, Option<u32>)>,
}

impl<'a> Pairing<'a> {
    pub fn new(baseline: &'a Side, candidate: &'a Side) -> Self {
        let partners = Pairing::partners(&baseline.table.ids, &candidate.table.ids);
        let mut is_paired = vec![false; baseline.table.rows()];
        partners.iter().flatten().for_each(|&row| is_paired[row as usize] = true);
        let others = (0..)
            .zip(is_paired)
            .filter(|(_, is_paired)| !is_paired)
            .map(|(row, _)| (Some(row), None));
        let rows = partners.into_iter().zip((0..).map(Some)).chain(others).collect();
        Pairing { baseline, candidate, rows }
    }

    /// For each of `ids`, the baseline's row with that id.
    pub fn partners(baseline: &StringArray, ids: &StringArray) -> Vec<Option<u32>> {
        let rows: HashMap<_, u32> = baseline.iter().zip(0..).collect();
        ids.iter().map(|id| rows.get(&id).copied()).collect()
    }

    pub fn both(&self, at: usize) -> Option<(usize, usize)> {
        let (baseline, candidate) = self.rows[at];
        Some((baseline? as usize, candidate? as usize))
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
            let (baseline, candidate) = self.rows[at];
            (if is_own { candidate } else { baseline })
                .map_or((groups.len() + at) as u32, |row| groups[row as usize])
        };
        Some(positions.iter().map(group).collect())
    }
}

pub(crate) struct Series {
    values: Values,
    higher_is_better: bool,
    scale: Option<Scale>,
}

enum Values {
    Rows([Vec<Option<f64>>; 2]),
    Corpus([Counts; 2], Pooling),
}

/// What a [`Paired`] borrows from.
pub(crate) struct View<'a> {
    series: &'a Series,
    counts: [Vec<Option<&'a [f64]>>; 2],
    formula: Formula<'a>,
}

type Formula<'a> = Box<dyn Fn(&[f64]) -> Option<f64> + Sync + 'a>;

impl Series {
    /// `None` unless both runs have the column, and it has that figure.
    pub fn new(
        pairing: &Pairing,
        name: &str,
        figure: Figure,
        positions: &[usize],
    ) -> Option<Series> {
        let ((_, before), (metric, after)) =
            (pairing.baseline.metric(name)?, pairing.candidate.metric(name)?);
        let description = &metric.description;
        let rows = |side: usize| {
            positions.iter().map(move |&at| {
                [pairing.rows[at].0, pairing.rows[at].1][side].map(|row| row as usize)
            })
        };
        let of_rows = |value: &dyn Fn(f64) -> Option<f64>| {
            Values::Rows(
                [(0, before), (1, after)]
                    .map(|(side, column)| rows(side).map(|row| value(column.get(row?)?)).collect()),
            )
        };
        let own_scale =
            (description.higher_is_better, description.scale.map(|scale| Scale(scale.0, scale.1)));
        let (values, (higher_is_better, scale)) = match figure {
            Figure::Mean => (of_rows(&Some), own_scale),
            Figure::Corpus => (
                Values::Corpus(
                    [Counts::of(before, rows(0)), Counts::of(after, rows(1))],
                    description.pooling.clone()?,
                ),
                own_scale,
            ),
            Figure::PassRate => (
                of_rows(&|score| passes(description, score).map(f64::from)),
                (true, Some(Scale(0.0, 1.0))),
            ),
            Figure::DefectRate => (
                of_rows(&|score| Some((score >= description.defect_at?).into())),
                (false, Some(Scale(0.0, 1.0))),
            ),
        };
        Some(Series { values, higher_is_better, scale })
    }

    pub fn view(&self) -> View<'_> {
        match &self.values {
            Values::Rows(_) => {
                View { series: self, counts: Default::default(), formula: Box::new(|_| None) }
            }
            Values::Corpus(counts, pooling) => View {
                series: self,
                counts: counts.each_ref().map(Counts::rows),
                formula: Box::new(|sums| evalpipe_metrics::corpus_score(pooling, sums)),
            },
        }
    }
}

impl View<'_> {
    pub fn paired(&self) -> Paired<'_> {
        let scores = match &self.series.values {
            Values::Rows([baseline, candidate]) => Scores::Rows { baseline, candidate },
            Values::Corpus(..) => Scores::Corpus {
                baseline: &self.counts[0],
                candidate: &self.counts[1],
                formula: &self.formula,
            },
        };
        Paired { scores, higher_is_better: self.series.higher_is_better, scale: self.series.scale }
    }
}
