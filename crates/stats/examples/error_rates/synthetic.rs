//! Synthetic scores for the simulations, the tests and the benchmark.

use std::sync::{Arc, LazyLock};

use evalpipe_stats::*;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub const ONE_TO_FIVE: Scale = Scale(1.0, 5.0);

pub type Column = Vec<Option<f64>>;

pub struct Source(Xoshiro256PlusPlus);

impl Source {
    pub fn new(seed: u64) -> Self {
        Source(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub fn seed(&mut self) -> u64 {
        self.0.random()
    }

    pub fn uniform(&mut self) -> f64 {
        self.0.random()
    }

    pub fn pass(&mut self, rate: f64) -> f64 {
        f64::from(self.uniform() < rate)
    }

    pub fn normal(&mut self) -> f64 {
        let radius = (-2.0 * (1.0 - self.uniform()).ln()).sqrt();
        radius * (std::f64::consts::TAU * self.uniform()).cos()
    }

    pub fn normals(&mut self, count: usize) -> Vec<f64> {
        (0..count).map(|_| self.normal()).collect()
    }

    /// Standard normal values. Two calls with the same `shared` values have this correlation.
    pub fn correlated(&mut self, shared: &[f64], correlation: f64) -> Vec<f64> {
        let mix = |value| correlation.sqrt() * value + (1.0 - correlation).sqrt() * self.normal();
        shared.iter().map(mix).collect()
    }

    /// A run of ratings. Runs on rows of the same `difficulty` are correlated 0.6 once rounded.
    pub fn ratings(&mut self, difficulty: &[f64], drop: f64) -> Column {
        self.correlated(difficulty, 0.69).into_iter().map(|x| Some(to_rating(x, drop))).collect()
    }

    /// BLEU's counts for a sentence in which each word is right with this chance.
    fn bleu_counts(&mut self, words: usize, chance: f64) -> [f64; 10] {
        let mut counts = [0.0; 10];
        counts[..2].fill(words as f64);
        let mut streak = 0;
        for word in 0..words {
            streak = if self.uniform() < chance { streak + 1 } else { 0 };
            for order in 0..4 {
                counts[2 + order] += f64::from(streak > order);
                counts[6 + order] += f64::from(word >= order);
            }
        }
        counts
    }

    pub fn bleu_run(&mut self, rows: usize, chance: f64) -> Vec<[f64; 10]> {
        (0..rows).map(|row| self.bleu_counts(6 + row % 20, chance)).collect()
    }
}

/// A whole number from 1 to 5, with mean `3.2 - drop` and standard deviation 0.8 once rounded.
pub fn to_rating(normal: f64, drop: f64) -> f64 {
    (3.2 - drop + 0.75 * normal).round().clamp(1.0, 5.0)
}

/// From both lengths, then matches and totals for each order.
pub fn bleu(counts: &[f64]) -> Option<f64> {
    let precision: f64 = (2..6).map(|order| counts[order] / counts[order + 4]).product();
    Some(100.0 * (1.0 - counts[1] / counts[0]).min(0.0).exp() * precision.sqrt().sqrt())
}

#[derive(Clone)]
pub struct Counts(pub Vec<Option<Vec<f64>>>);

impl Values for Counts {
    fn rows(&self) -> usize {
        self.0.len()
    }

    fn width(&self) -> usize {
        self.0.iter().flatten().next().map_or(0, Vec::len)
    }

    fn score(&self, row: usize) -> Option<f64> {
        Some(self.0[row].as_ref()?[0])
    }

    fn add_to(&self, row: usize, sums: &mut [f64]) {
        sums.iter_mut().zip(self.0[row].iter().flatten()).for_each(|(sum, count)| *sum += count);
    }
}

pub fn as_counts<const WIDTH: usize>(rows: &[[f64; WIDTH]]) -> Counts {
    Counts(rows.iter().map(|counts| Some(counts.to_vec())).collect())
}

pub fn rating_metric<'a>(baseline: &'a Column, candidate: &'a Column) -> Paired<'a> {
    let scores = Scores { baseline, candidate, formula: None };
    Paired { scores, higher_is_better: true, scale: Some(ONE_TO_FIVE) }
}

pub fn bleu_metric<'a>(baseline: &'a Counts, candidate: &'a Counts) -> Paired<'a> {
    let scores = Scores { baseline, candidate, formula: Some(&*BLEU) };
    Paired { scores, higher_is_better: true, scale: Some(Scale(0.0, 100.0)) }
}

pub static BLEU: LazyLock<Formula> = LazyLock::new(|| Arc::new(bleu));

/// A gate on one try a side.
#[derive(Clone, Copy)]
pub struct Gate<'a> {
    pub metric: Paired<'a>,
    pub included: Option<&'a [bool]>,
    pub max_drop: f64,
}

/// The gates of a run that cannot be asked again.
pub fn check_drops(gates: &[Gate], groups: Groups, policy: Policy, seed: u64) -> Vec<DropResult> {
    let mut together = DropGates::new(groups, seed);
    for &Gate { metric: Paired { scores, higher_is_better, scale }, included, max_drop } in gates {
        let statistic = scores.formula.map_or(Statistic::Mean, Statistic::Corpus);
        let (baseline, candidate) = (&[scores.baseline], &[scores.candidate]);
        together.add(&DropGate {
            baseline,
            candidate,
            statistic,
            higher_is_better,
            scale,
            included,
            max_drop,
        });
    }
    together.decide(policy, Look::first(false))
}
