//! What the difference between two runs becomes when units swap runs.

use crate::basics::{Units, change, norm};
use crate::corpus::{self, Formula};
use crate::flips::Signs;
use crate::scores::Scores;

/// Standardized differences this close are ties.
pub(crate) const TIE: f64 = 1e-9;

/// The units in which two runs differ, and by how much.
pub(crate) struct Swaps {
    pub units: Vec<usize>,
    /// For each of `units`, `width` values: the candidate's sums less the baseline's.
    pub changes: Vec<f64>,
    width: usize,
    corpus: Option<Corpus>,
}

struct Corpus {
    baseline: Vec<f64>,
    candidate: Vec<f64>,
    formula: Formula,
}

impl Swaps {
    /// `rows` are scored in both runs, and `unit_at` maps a position among them to its unit.
    pub fn new(
        scores: Scores,
        rows: &[usize],
        units: &Units,
        unit_at: impl Fn(usize) -> usize,
    ) -> Self {
        let width = scores.width();
        let corpus = scores.formula.map(|formula| Corpus {
            baseline: scores.baseline.totals(rows, width),
            candidate: scores.candidate.totals(rows, width),
            formula: formula.clone(),
        });
        let mut changes = vec![0.0; units.count * width];
        scores.for_each(rows, |position, before, after| {
            let sums = &mut changes[unit_at(position) * width..];
            for (sum, (&from, &to)) in sums.iter_mut().zip(before.iter().zip(after)) {
                accumulate(sum, change(from, to));
            }
        });
        let mut changed = Vec::new();
        for unit in 0..changes.len() / width {
            let place = unit * width..(unit + 1) * width;
            if changes[place.clone()].iter().any(|&change| change != 0.0) {
                changes.copy_within(place, changed.len() * width);
                changed.push(unit);
            }
        }
        changes.truncate(changed.len() * width);
        changes.shrink_to_fit();
        Swaps { units: changed, changes, width, corpus }
    }

    /// For a corpus metric, the baseline's score and the candidate's.
    pub fn corpus_scores(&self) -> Option<(f64, f64)> {
        let Corpus { baseline, candidate, formula } = self.corpus.as_ref()?;
        corpus::score(formula, baseline).zip(corpus::score(formula, candidate))
    }

    /// The test under `signs`, among whose units `place` finds each of ours.
    pub fn test(&self, signs: &Signs, place: impl Fn(usize) -> usize) -> Test {
        let width = self.width;
        let mut table = vec![0.0; signs.units * width];
        for (&unit, changes) in self.units.iter().zip(self.changes.chunks_exact(width)) {
            table[place(unit) * width..][..width].copy_from_slice(changes);
        }
        let moved = signs.flipped_sums(&table, width);
        match &self.corpus {
            None => Test::of_sum(&self.changes, moved.into_iter()),
            Some(corpus) => corpus.test(&moved),
        }
    }
}

/// Changes that cancel within a group leave exactly zero, so that the group counts as unchanged.
fn accumulate(sum: &mut f64, step: f64) {
    *sum = change(-step, *sum);
}

impl Corpus {
    fn test(&self, moved: &[f64]) -> Test {
        let (mut baseline, mut candidate) = (self.baseline.clone(), self.candidate.clone());
        let mut difference = |moved: &[f64]| {
            for (column, &moved) in moved.iter().enumerate() {
                baseline[column] = change(-moved, self.baseline[column]);
                candidate[column] = change(moved, self.candidate[column]);
            }
            let score = |totals| corpus::score(&self.formula, totals);
            Some(change(score(&baseline)?, score(&candidate)?))
        };
        let width = self.baseline.len();
        let observed = difference(&vec![0.0; width]).unwrap_or(0.0);
        // An undefined swap counts as a tie, which can only raise p.
        let swapped: Vec<f64> =
            moved.chunks_exact(width).map(|moved| difference(moved).unwrap_or(observed)).collect();
        // The observed value is one of the draws, so that standardizing keeps the test exact.
        let all = swapped.iter().copied().chain([observed]);
        let spread = norm(all) / (swapped.len() as f64 + 1.0).sqrt();
        Test::standardized(observed, swapped.into_iter(), spread)
    }
}

/// `candidate - baseline` as observed and under each sign vector, in standard deviations.
pub(crate) struct Test {
    pub observed: f64,
    pub swapped: Vec<f64>,
}

impl Test {
    /// From each unit's difference, and each draw's sum over the flipped units.
    pub fn of_sum(differences: &[f64], flipped: impl Iterator<Item = f64>) -> Self {
        let total: f64 = differences.iter().sum();
        let swapped = flipped.map(|flipped| total - 2.0 * flipped);
        Self::standardized(total, swapped, norm(differences.iter().copied()))
    }

    fn standardized(observed: f64, swapped: impl Iterator<Item = f64>, spread: f64) -> Self {
        let scale = |value: f64| Some(value / spread).filter(|x| x.is_finite()).unwrap_or(0.0);
        Test { observed: scale(observed), swapped: swapped.map(scale).collect() }
    }

    pub fn two_sided(&self) -> f64 {
        let tail = |sign: f64| {
            upper_tail(sign * self.observed, self.swapped.iter().map(|value| sign * value))
        };
        (2.0 * tail(1.0).min(tail(-1.0))).min(1.0)
    }
}

/// The share of values at least as large as `observed`, which is itself counted among them.
fn upper_tail(observed: f64, draws: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = draws.len() + 1;
    (draws.filter(|&value| value >= observed - TIE).count() + 1) as f64 / count as f64
}
