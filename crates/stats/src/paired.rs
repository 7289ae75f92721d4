//! Two runs over the same rows: their difference, its interval and its p-value.

use serde::{Deserialize, Serialize};

use crate::basics::{Groups, Interval, Scale, Units, change, mean, norm, worsening};
use crate::bootstrap::Bootstrap;
use crate::corpus::{self, Counts, Formula};
use crate::flips::{MAX_EXACT, Signs};
use crate::swaps::{Swaps, TIE, Test};

/// With fewer changed units, an interval would be falsely narrow.
const MIN_CHANGED: usize = 6;

/// One metric in two runs, whose rows are already matched.
#[derive(Clone, Copy)]
pub struct Paired<'a> {
    pub scores: Scores<'a>,
    pub higher_is_better: bool,
    pub scale: Option<Scale>,
}

#[derive(Clone, Copy)]
pub enum Scores<'a> {
    /// A metric that is the mean of its rows.
    Rows {
        baseline: &'a [Option<f64>],
        candidate: &'a [Option<f64>],
    },
    Corpus {
        baseline: Counts<'a>,
        candidate: Counts<'a>,
        formula: Formula<'a>,
    },
}

impl<'a> Scores<'a> {
    pub(crate) fn len(self) -> usize {
        let (baseline, candidate) = match self {
            Scores::Rows { baseline, candidate } => (baseline.len(), candidate.len()),
            Scores::Corpus { baseline, candidate, .. } => (baseline.len(), candidate.len()),
        };
        assert_eq!(baseline, candidate, "both runs need an entry for every row");
        baseline
    }

    /// A row's score or counts in the baseline and in the candidate, empty where it has none.
    pub(crate) fn values(self, row: usize) -> (&'a [f64], &'a [f64]) {
        match self {
            Scores::Rows { baseline, candidate } => {
                (baseline[row].as_slice(), candidate[row].as_slice())
            }
            Scores::Corpus { baseline, candidate, .. } => {
                (baseline[row].unwrap_or_default(), candidate[row].unwrap_or_default())
            }
        }
    }

    pub(crate) fn is_paired(self, row: usize) -> bool {
        let (baseline, candidate) = self.values(row);
        !baseline.is_empty() && !candidate.is_empty()
    }

    /// The score of a paired row on its own, in each run.
    fn of_row(self, row: usize) -> Option<(f64, f64)> {
        match self {
            Scores::Rows { baseline, candidate } => baseline[row].zip(candidate[row]),
            Scores::Corpus { baseline, candidate, formula } => {
                corpus::score(formula, baseline[row]?).zip(corpus::score(formula, candidate[row]?))
            }
        }
    }
}

/// All numbers are in the metric's own units and direction, over the rows scored in both runs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    pub baseline: f64,
    pub candidate: f64,
    /// `candidate - baseline`.
    pub delta: f64,
    /// `None` when fewer than six rows or groups changed.
    pub ci: Option<Interval>,
    /// Two-sided.
    pub p: f64,
    /// The rows scored in both runs.
    pub n: usize,
    pub better: usize,
    pub worse: usize,
    /// The rows, or groups, that differ. `p` cannot fall below `2 / 2^changed`.
    pub changed: usize,
    /// Rows scored in the baseline alone.
    pub only_baseline: usize,
    pub only_candidate: usize,
    /// The least and most that `delta` could be if those rows had their other score. `None` when
    /// there are no such rows, without a scale, and for a corpus metric.
    pub bounds: Option<Interval>,
    pub higher_is_better: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Better,
    Worse,
    NoEvidence,
}

impl Difference {
    /// How much worse the candidate is. Negative when it is better.
    pub fn worsening(&self) -> f64 {
        worsening(self.higher_is_better) * self.delta + 0.0
    }

    pub fn verdict(&self, alpha: f64) -> Verdict {
        match self.worsening() {
            drop if self.p <= alpha && drop > 0.0 => Verdict::Worse,
            drop if self.p <= alpha && drop < 0.0 => Verdict::Better,
            _ => Verdict::NoEvidence,
        }
    }
}

/// `None` when no row is scored in both runs, or a corpus score is undefined on those that are.
pub fn compare(metric: &Paired, groups: Groups, seed: u64) -> Option<Difference> {
    compare_rows(metric, 0..metric.scores.len(), groups, seed)
}

pub(crate) fn compare_rows(
    metric: &Paired,
    considered: impl Iterator<Item = usize>,
    groups: Groups,
    seed: u64,
) -> Option<Difference> {
    let Paired { scores, higher_is_better, .. } = *metric;
    let (rows, unpaired): (Vec<usize>, Vec<usize>) =
        considered.partition(|&row| scores.is_paired(row));
    if rows.is_empty() {
        return None;
    }
    let units = Units::new(rows.iter().copied(), groups);
    let swaps = Swaps::new(scores, &rows, &units, |position| units.of(position));
    let (before, after): (Vec<f64>, Vec<f64>) =
        rows.iter().filter_map(|&row| scores.of_row(row)).unzip();
    let ((baseline, candidate), (p, ci)) = match scores {
        Scores::Rows { .. } => {
            ((mean(&before), mean(&after)), test_means(&swaps, rows.len(), &units, seed))
        }
        Scores::Corpus { formula, .. } => {
            let ci = || bootstrap(scores, formula, &rows, &units, swaps.width(), seed);
            let ci = (swaps.units.len() >= MIN_CHANGED).then(ci).flatten();
            (swaps.corpus_scores()?, (test_changed(&swaps, seed), ci))
        }
    };
    let sign = worsening(higher_is_better);
    let drops = before.iter().zip(&after).map(|(&from, &to)| sign * change(from, to));
    let lone = unpaired.iter().map(|&row| scores.values(row));
    let delta = change(baseline, candidate);
    Some(Difference {
        baseline,
        candidate,
        delta,
        ci,
        p,
        n: rows.len(),
        better: drops.clone().filter(|&drop| drop < 0.0).count(),
        worse: drops.filter(|&drop| drop > 0.0).count(),
        changed: swaps.units.len(),
        only_baseline: lone.clone().filter(|(baseline, _)| !baseline.is_empty()).count(),
        only_candidate: lone.filter(|(_, candidate)| !candidate.is_empty()).count(),
        bounds: bounds(metric, delta, rows.len(), &unpaired),
        higher_is_better,
    })
}

/// The two-sided p alone, to which unchanged units make no difference.
fn test_changed(swaps: &Swaps, seed: u64) -> f64 {
    let signs = Signs::new(swaps.units.len(), swaps.units.len(), seed);
    swaps.test(&signs, |unit| swaps.units.partition_point(|&other| other < unit)).two_sided()
}

/// The two-sided p, and the interval that the same sign vectors give.
fn test_means(swaps: &Swaps, rows: usize, units: &Units, seed: u64) -> (f64, Option<Interval>) {
    let changed = swaps.units.len();
    if changed < MIN_CHANGED {
        return (test_changed(swaps, seed), None);
    }
    // Each unit's summed difference, and its number of rows.
    let mut table = vec![[0.0; 2]; units.count];
    (0..rows).for_each(|position| table[units.of(position)][1] += 1.0);
    for (&unit, &change) in swaps.units.iter().zip(&swaps.changes) {
        table[unit][0] = change;
    }
    if changed <= MAX_EXACT {
        table.sort_by_key(|[change, _]| *change == 0.0);
    }
    let signs = Signs::new(units.count, changed, seed);
    let flipped = signs.flipped_sums(table.as_flattened(), 2);
    let flipped = flipped.as_chunks::<2>().0.iter();
    let p = Test::of_sum(&swaps.changes, flipped.clone().map(|[sum, _]| *sum)).two_sided();
    // A sum that the test counts as a tie is zero here too, so that the two always agree.
    let tie = TIE / 2.0 * norm(swaps.changes.iter().copied());
    let mut means: Vec<f64> = flipped
        .filter(|[_, rows]| *rows > 0.0)
        .map(|[sum, rows]| if sum.abs() <= tie { 0.0 } else { sum / rows })
        .collect();
    (p, Interval::middle(&mut means, signs.draws))
}

/// Resamples the same units in both runs.
fn bootstrap(
    scores: Scores,
    formula: Formula,
    rows: &[usize],
    units: &Units,
    width: usize,
    seed: u64,
) -> Option<Interval> {
    let mut bootstrap = Bootstrap::new(units.count, 2 * width, seed);
    for (position, &row) in rows.iter().enumerate() {
        let (baseline, candidate) = scores.values(row);
        bootstrap.add(units.of(position), 0, baseline);
        bootstrap.add(units.of(position), width, candidate);
    }
    bootstrap
        .interval(|totals| Some(change(formula(&totals[..width])?, formula(&totals[width..])?)))
}

fn bounds(metric: &Paired, delta: f64, paired: usize, unpaired: &[usize]) -> Option<Interval> {
    let Scores::Rows { baseline, candidate } = metric.scores else { return None };
    let Scale(low, high) = metric.scale.filter(Scale::is_bounded)?;
    let lone = unpaired.iter().filter(|&&row| baseline[row].or(candidate[row]).is_some());
    let count = lone.clone().count();
    let filled = |before: f64, after: f64| {
        let change =
            |&row: &usize| candidate[row].unwrap_or(after) - baseline[row].unwrap_or(before);
        (delta * paired as f64 + lone.clone().map(change).sum::<f64>()) / (paired + count) as f64
    };
    (count > 0).then(|| Interval(filled(high, low), filled(low, high)))
}
