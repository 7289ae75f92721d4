//! Two runs over the same rows: their difference, its interval and its p-value.

use serde::{Deserialize, Serialize};

use crate::basics::{
    Groups, Interval, MAX_UNITS, Scale, Units, add, change, mean_of, norm, worsening,
};
use crate::bootstrap::Bootstrap;
use crate::corpus::Formula;
use crate::flips::{MAX_EXACT, Signs};
use crate::gate::{DropGate, Statistic};
use crate::scores::Scores;
use crate::swaps::{Swaps, TIE, Test};
use crate::values::Values;

/// With fewer changed units, an interval would be falsely narrow.
const MIN_CHANGED: usize = 6;

/// One metric in two runs, whose rows are already matched.
#[derive(Clone, Copy)]
pub struct Paired<'a> {
    pub scores: Scores<'a>,
    pub higher_is_better: bool,
    pub scale: Option<Scale>,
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
    /// The rows, groups or blocks that differ. `p` cannot fall below `2 / 2^changed`.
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
    let Paired { scores, higher_is_better, .. } = *metric;
    let (mut rows, mut unpaired) = (Vec::with_capacity(scores.len()), Vec::new());
    for row in 0..scores.len() {
        if scores.is_paired(row) { rows.push(row) } else { unpaired.push(row) }
    }
    if rows.is_empty() {
        return None;
    }
    let units = Units::new(rows.iter().copied(), groups).in_blocks(MAX_UNITS, seed);
    let swaps = Swaps::new(scores, &rows, &units, |position| units.of(position));
    let ((baseline, candidate), (p, ci)) = match scores.formula {
        None => {
            let mean = |run: &dyn Values| mean_of(rows.iter().filter_map(|&row| run.score(row)));
            let means = (mean(scores.baseline), mean(scores.candidate));
            (means, test_means(&swaps, rows.len(), &units, seed))
        }
        Some(formula) => {
            let ci = || bootstrap(scores, formula, &rows, &units, seed);
            let ci = (swaps.units.len() >= MIN_CHANGED).then(ci).flatten();
            (swaps.corpus_scores()?, (test_changed(&swaps, seed), ci))
        }
    };
    let (rose, fell) = scores.moves(&rows);
    let (better, worse) = if higher_is_better { (rose, fell) } else { (fell, rose) };
    let alone_in = |run: &dyn Values| unpaired.iter().filter(|&&row| run.has(row)).count();
    let delta = change(baseline, candidate);
    Some(Difference {
        baseline,
        candidate,
        delta,
        ci,
        p,
        n: rows.len(),
        better,
        worse,
        changed: swaps.units.len(),
        only_baseline: alone_in(scores.baseline),
        only_candidate: alone_in(scores.candidate),
        bounds: bounds(metric, delta, rows.len(), &unpaired),
        higher_is_better,
    })
}

/// The smallest drop that [`compare`] would call significant at `alpha`, four times in five.
pub fn detectable(metric: &Paired, groups: Groups, alpha: f64) -> Option<f64> {
    let Paired { scores, higher_is_better, scale } = *metric;
    let gate = DropGate {
        baseline: &[scores.baseline],
        candidate: &[scores.candidate],
        statistic: scores.formula.map_or(Statistic::Mean, Statistic::Corpus),
        included: None,
        max_drop: 0.0,
        higher_is_better,
        scale,
    };
    Some(gate.noise(groups)?.detectable(alpha / 2.0, 0.0).min(scale.map_or(f64::MAX, Scale::width)))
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
    formula: &Formula,
    rows: &[usize],
    units: &Units,
    seed: u64,
) -> Option<Interval> {
    let width = scores.width();
    let mut bootstrap = Bootstrap::new(units, 2 * width, seed);
    scores.for_each(rows, |position, before, after| {
        let (baseline, candidate) = bootstrap.sums_of(position).split_at_mut(width);
        add(baseline, before);
        add(candidate, after);
    });
    bootstrap
        .interval(|totals| Some(change(formula(&totals[..width])?, formula(&totals[width..])?)))
}

fn bounds(metric: &Paired, delta: f64, paired: usize, unpaired: &[usize]) -> Option<Interval> {
    let Scores { baseline, candidate, formula: None } = metric.scores else { return None };
    let Scale(low, high) = metric.scale.filter(Scale::is_bounded)?;
    let lone = unpaired.iter().filter(|&&row| baseline.has(row) || candidate.has(row));
    let count = lone.clone().count();
    let filled = |before: f64, after: f64| {
        let change = |&row: &usize| {
            candidate.score(row).unwrap_or(after) - baseline.score(row).unwrap_or(before)
        };
        (delta * paired as f64 + lone.clone().map(change).sum::<f64>()) / (paired + count) as f64
    };
    (count > 0).then(|| Interval(filled(high, low), filled(low, high)))
}
