//! Corpus metrics, such as BLEU: a formula on counts that are summed over rows.

use crate::basics::{Groups, Units, add};
use crate::bootstrap::Bootstrap;
use crate::estimate::Estimate;

/// Each row's additive counts, or `None` for a row without a score.
pub type Counts<'a> = &'a [Option<&'a [f64]>];

/// Turns summed counts into a score, or `None` where the score is undefined.
pub type Formula<'a> = &'a (dyn Fn(&[f64]) -> Option<f64> + Sync);

/// The corpus score with its bootstrap interval, or `None` if it is undefined.
pub fn corpus_estimate(
    counts: Counts,
    formula: Formula,
    groups: Groups,
    seed: u64,
) -> Option<Estimate> {
    let rows: Vec<usize> = (0..counts.len()).filter(|&row| counts[row].is_some()).collect();
    let width = width(counts, &rows)?;
    let mean = score(formula, &totals(counts, &rows, width))?;
    let units = Units::new(rows.iter().copied(), groups);
    let mut bootstrap = Bootstrap::new(units.count, width, seed);
    for (position, counts) in counts.iter().flatten().enumerate() {
        bootstrap.add(units.of(position), 0, counts);
    }
    Some(Estimate { mean, ci: bootstrap.interval(formula), n: rows.len() })
}

pub(crate) fn score(formula: Formula, totals: &[f64]) -> Option<f64> {
    formula(totals).filter(|score| score.is_finite())
}

/// The most counts that any of these rows has, if any has some. Shorter rows end in zeros.
pub(crate) fn width(counts: Counts, rows: &[usize]) -> Option<usize> {
    rows.iter().filter_map(|&row| counts[row]).map(<[f64]>::len).max().filter(|&most| most > 0)
}

pub(crate) fn totals(counts: Counts, rows: &[usize], width: usize) -> Vec<f64> {
    let mut totals = vec![0.0; width];
    rows.iter().filter_map(|&row| counts[row]).for_each(|counts| add(&mut totals, counts));
    totals
}
