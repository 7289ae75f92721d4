//! The types and small formulas that every method shares.

use std::sync::Arc;

use rand::Rng;
use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::random::generator;

/// The normal distribution's 0.975 quantile.
pub(crate) const Z: f64 = 1.959_963_984_540_054;

/// The most units that a paired test treats one by one. With this many blocks it loses next to no power.
pub(crate) const MAX_UNITS: usize = 1 << 14;

/// For each row, the number of its group. `None` when all rows are independent.
///
/// Numbers may have gaps, so a subset of rows keeps the numbers that it had in the whole.
pub type Groups<'a> = Option<&'a [u32]>;

/// A 95% interval, serialized as `[low, high]`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interval(pub f64, pub f64);

impl Interval {
    pub fn contains(self, value: f64) -> bool {
        (self.0..=self.1).contains(&value)
    }

    /// Student's interval around the mean of `count` independent values.
    pub(crate) fn student(center: f64, variance_of_mean: f64, count: usize) -> Option<Self> {
        let margin = student_quantile(count.checked_sub(1)?)? * variance_of_mean.sqrt();
        margin.is_finite().then_some(Interval(center - margin, center + margin))
    }

    /// The middle 95% of `draws` resampled values, by the ranks at which a p-value reaches 0.05.
    /// Draws that gave no value count as lying in both tails.
    pub(crate) fn middle(values: &mut [f64], draws: usize) -> Option<Self> {
        let outside = ((draws + 1) / 40).checked_sub(draws - values.len() + 1)?;
        let last = values.len() - 1;
        let mut at = |rank| *values.select_nth_unstable_by(rank, f64::total_cmp).1;
        Some(Interval(at(outside), at(last - outside)))
    }
}

/// The lowest and highest possible score.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scale(pub f64, pub f64);

impl Scale {
    pub(crate) fn width(self) -> f64 {
        self.1 - self.0
    }

    pub(crate) fn clip(self, value: f64) -> f64 {
        value.max(self.0).min(self.1)
    }

    /// Whether a score can be stated as a share of this scale.
    pub(crate) fn is_bounded(&self) -> bool {
        self.width().is_finite() && self.width() > 0.0
    }
}

/// The sign that turns `candidate - baseline` into a worsening.
pub(crate) fn worsening(higher_is_better: bool) -> f64 {
    if higher_is_better { -1.0 } else { 1.0 }
}

/// `to - from`, or zero when they differ by rounding alone.
pub(crate) fn change(from: f64, to: f64) -> f64 {
    let change = to - from;
    if change.abs() < 1e-13 * from.abs().max(to.abs()) { 0.0 } else { change }
}

/// The Euclidean length, safe from overflow and underflow.
pub(crate) fn norm(values: impl Iterator<Item = f64> + Clone) -> f64 {
    let largest = values.clone().fold(f64::MIN_POSITIVE, |most, value| most.max(value.abs()));
    largest * values.map(|value| (value / largest).powi(2)).sum::<f64>().sqrt()
}

pub(crate) fn add(sums: &mut [f64], values: &[f64]) {
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum += value;
    }
}

fn student_quantile(freedom: usize) -> Option<f64> {
    let freedom = freedom as f64;
    // The library's search is slow and loses digits out here, where this series is exact to 1e-11.
    if freedom > 10_000.0 {
        let first = (Z.powi(3) + Z) / 4.0;
        let second = (5.0 * Z.powi(5) + 16.0 * Z.powi(3) + 3.0 * Z) / 96.0;
        return Some(Z + (first + second / freedom) / freedom);
    }
    Some(StudentsT::new(0.0, 1.0, freedom).ok()?.inverse_cdf(0.975))
}

/// The second pass removes the first one's rounding, so equal values have exactly their own mean.
pub(crate) fn mean_of(values: impl Iterator<Item = f64> + Clone) -> f64 {
    let tally = |(sum, count, are_whole), value: f64| {
        (sum + value, count + 1.0, are_whole && value.fract() == 0.0)
    };
    let (sum, count, are_whole): (f64, f64, _) = values.clone().fold((0.0, 0.0, true), tally);
    let rough = sum / count;
    if are_whole { rough } else { rough + values.map(|value| value - rough).sum::<f64>() / count }
}

pub(crate) fn mean(values: &[f64]) -> f64 {
    mean_of(values.iter().copied())
}

/// The sample covariance, which needs two values.
pub(crate) fn covariance(left: &[f64], right: &[f64]) -> f64 {
    let (left_mean, right_mean) = (mean(left), mean(right));
    let products = left.iter().zip(right).map(|(l, r)| (l - left_mean) * (r - right_mean));
    products.sum::<f64>() / (left.len() as f64 - 1.0)
}

pub(crate) fn variance(values: &[f64]) -> f64 {
    covariance(values, values)
}

/// The independent units that some rows form: their groups, or else the rows themselves.
#[derive(Clone)]
pub(crate) struct Units {
    of_row: Option<Arc<[u32]>>,
    /// The seed that deals the units into blocks, if they are.
    deal: Option<u64>,
    pub count: usize,
}

impl Units {
    pub fn new(rows: impl Iterator<Item = usize>, groups: Groups) -> Self {
        let Some(groups) = groups else {
            return Units { of_row: None, deal: None, count: rows.count() };
        };
        // Renumbering keeps the cost of a small slice independent of the whole dataset's size.
        let mut numbers = foldhash::HashMap::default();
        let renumber = |row: usize| {
            let next = numbers.len() as u32;
            *numbers.entry(groups[row]).or_insert(next)
        };
        let of_row = rows.map(renumber).collect();
        Units { of_row: Some(of_row), deal: None, count: numbers.len() }
    }

    /// Deals more than `most` units at random into that many blocks, which then count as the units.
    /// Blocks are as independent as what they hold, so a test on them is still exact, and its tables
    /// stop growing with the run. A later deal starts afresh from the units themselves.
    pub fn in_blocks(self, most: usize, seed: u64) -> Self {
        if self.count <= most {
            return self;
        }
        Units { deal: Some(generator(seed).next_u64()), count: most, ..self }
    }

    pub fn is_grouped(&self) -> bool {
        self.of_row.is_some()
    }

    /// The unit of the row at this position among those given to `new`.
    pub fn of(&self, position: usize) -> usize {
        let unit = self.of_row.as_ref().map_or(position, |units| units[position] as usize);
        self.deal
            .map_or(unit, |deal| generator(deal ^ unit as u64).next_u64() as usize % self.count)
    }
}
