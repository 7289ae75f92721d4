//! The types and small formulas that every method shares.

use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, StudentsT};

/// The normal distribution's 0.975 quantile.
pub(crate) const Z: f64 = 1.959_963_984_540_054;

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
pub(crate) fn mean(values: &[f64]) -> f64 {
    let count = values.len() as f64;
    let rough = values.iter().sum::<f64>() / count;
    if values.iter().all(|value| value.fract() == 0.0) {
        return rough;
    }
    rough + values.iter().map(|value| value - rough).sum::<f64>() / count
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

/// The independent units of a dataset: its groups, or else its rows.
pub(crate) struct Units {
    of_row: Option<Vec<u32>>,
    pub count: usize,
}

impl Units {
    pub fn new(rows: usize, groups: Groups) -> Self {
        let Some(groups) = groups else { return Units { of_row: None, count: rows } };
        assert_eq!(groups.len(), rows, "every row needs a group");
        // Renumbering keeps the cost of a small slice independent of the whole dataset's size.
        let mut numbers = std::collections::HashMap::new();
        let renumber = |group| {
            let next = numbers.len() as u32;
            *numbers.entry(group).or_insert(next)
        };
        let of_row = groups.iter().copied().map(renumber).collect();
        Units { of_row: Some(of_row), count: numbers.len() }
    }

    pub fn of(&self, row: usize) -> usize {
        self.of_row.as_ref().map_or(row, |units| units[row] as usize)
    }
}
