//! The test behind `max_drop`: if nothing changed, any of a row's tries could be the candidate's.
//!
//! A gate's statistic is the sum of `d` over its cells, in standard deviations, where `d` is a
//! cell's mean loss in the candidate's tries less that in the baseline's.

use std::collections::BTreeSet;

use rand::Rng;

use super::evidence::{CellKey, Cells};
use crate::basics::norm;
use crate::flips::DRAWS;
use crate::random::generator;
use crate::swaps::TIE;

/// With this many draws as large as what was seen, p is known to within a twentieth of itself.
const ENOUGH_HITS: usize = 400;
/// The hits that a p of exactly alpha gives, where alpha is too small for the usual draws.
const HITS_AT_ALPHA: f64 = 10.0;

struct Gate {
    cells: Vec<Cell>,
    observed: f64,
    /// Hoeffding's bound on its own p.
    bound: f64,
}

struct Cell {
    key: usize,
    /// `d` is the sum of these over the tries that are picked for the side that has fewer.
    weights: Vec<f64>,
}

/// One-sided p-values for the gates that are `tested`, each against the largest statistic that any
/// gate shows in the same draw (max-T). The others get `None`.
pub(super) fn adjusted_p(
    gates: &[&Cells],
    tested: &[bool],
    alpha: f64,
    seed: u64,
) -> Vec<Option<f64>> {
    let keys =
        Vec::from_iter(BTreeSet::from_iter(gates.iter().flat_map(|cells| cells.keys().copied())));
    let gates: Vec<Gate> = gates.iter().map(|cells| Gate::new(cells, &keys)).collect();
    let most_draws = DRAWS.max((HITS_AT_ALPHA / alpha) as usize);
    let bound = |gate: &Gate| gates.len() as f64 * gate.bound;
    let (mut source, mut picks) = (generator(seed), vec![0; keys.len()]);
    let (mut hits, mut draws) = (vec![0; gates.len()], 0);
    let is_open = |at: usize, hits: usize, draws: usize| {
        let is_hopeless = hits as f64 > 2.0 * HITS_AT_ALPHA;
        let is_certain = hits == 0 && bound(&gates[at]) <= alpha;
        let is_known = hits >= ENOUGH_HITS || (hits >= ENOUGH_HITS / 8 && 4 * hits > draws);
        tested[at] && !is_known && (draws < DRAWS || !(is_hopeless || is_certain))
    };
    while draws < most_draws && (0..gates.len()).any(|at| is_open(at, hits[at], draws)) {
        for (picked, key) in picks.iter_mut().zip(&keys) {
            *picked = pick(key, &mut source);
        }
        let statistics = gates.iter().map(|gate| gate.statistic(|key| picks[key]));
        let largest = statistics.fold(f64::MIN, f64::max);
        for (hits, gate) in hits.iter_mut().zip(&gates) {
            *hits += usize::from(largest >= gate.observed - TIE);
        }
        draws += 1;
    }
    let p = |at: usize| {
        let counted = (hits[at] + 1) as f64 / (draws + 1) as f64;
        if hits[at] == 0 { counted.min(bound(&gates[at])) } else { counted }
    };
    (0..gates.len()).map(|at| tested[at].then(|| p(at))).collect()
}

/// As many of the cell's tries as its smaller side has, as a mask.
fn pick(key: &CellKey, source: &mut impl Rng) -> u64 {
    let tries = (key.baseline_tries + key.candidate_tries) as u64;
    let (mut picked, mut left) = (0, key.baseline_tries.min(key.candidate_tries));
    while left > 0 {
        let bit = 1 << (((source.next_u64() >> 32) * tries) >> 32);
        left -= usize::from(picked & bit == 0);
        picked |= bit;
    }
    picked
}

impl Gate {
    fn new(cells: &Cells, keys: &[CellKey]) -> Gate {
        let (mut deviations, mut ranges) = (Vec::new(), Vec::new());
        let mut cell = |(key, losses): (&CellKey, &Vec<f64>)| {
            let (before, after) = (key.baseline_tries as f64, key.candidate_tries as f64);
            let center = losses.iter().sum::<f64>() / (before + after);
            let centered = || losses.iter().map(move |loss| loss - center);
            let factor = 1.0 / before + 1.0 / after;
            deviations.push(norm(centered()) * (factor / (before + after - 1.0)).sqrt());
            ranges.push(centered().fold(0.0, f64::max) - centered().fold(0.0, f64::min));
            let factor = if after <= before { factor } else { -factor };
            let weights = centered().map(|loss| factor * loss).collect();
            Cell { key: keys.partition_point(|other| other < key), weights }
        };
        let mut gate =
            Gate { cells: cells.iter().map(&mut cell).collect(), observed: 0.0, bound: 1.0 };
        if gate.cells.is_empty() {
            return gate;
        }
        let deviation = norm(deviations.into_iter());
        for weight in gate.cells.iter_mut().flat_map(|cell| &mut cell.weights) {
            *weight /= deviation;
        }
        gate.observed = gate.statistic(|key| {
            let CellKey { baseline_tries, candidate_tries, .. } = keys[key];
            if candidate_tries <= baseline_tries {
                ((1 << candidate_tries) - 1) << baseline_tries
            } else {
                (1 << baseline_tries) - 1
            }
        });
        let in_ranges = gate.observed.max(0.0) * deviation / norm(ranges.into_iter());
        gate.bound = (-in_ranges * in_ranges / 2.0).exp();
        gate
    }

    fn statistic(&self, picks: impl Fn(usize) -> u64) -> f64 {
        let mut sum = 0.0;
        for cell in &self.cells {
            let mut picked = picks(cell.key);
            while picked != 0 {
                sum += cell.weights[picked.trailing_zeros() as usize];
                picked &= picked - 1;
            }
        }
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rows that are right in each of the baseline's tries, and wrong in each of the candidate's.
    fn p(rows: usize, baseline_tries: usize, candidate_tries: usize) -> f64 {
        let losses = [vec![0.0; baseline_tries], vec![1.0; candidate_tries]].concat();
        let cell = |block| (CellKey { block, baseline_tries, candidate_tries }, losses.clone());
        adjusted_p(&[&(0..rows).map(cell).collect()], &[true], 1e-4, 1)[0].unwrap()
    }

    #[test]
    fn p_is_the_chance_that_the_bad_tries_are_all_the_candidates() {
        for (rows, before, after, ways) in
            [(4, 1, 1, 16.0), (3, 1, 2, 27.0), (2, 3, 1, 16.0), (1, 3, 3, 20.0), (2, 2, 4, 225.0)]
        {
            assert!((p(rows, before, after) * ways - 1.0).abs() < 0.3, "{rows} {before} {after}");
        }
        assert!(p(60, 1, 1) < 1e-9);
    }
}
