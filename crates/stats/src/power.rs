//! The smallest drop that a paired test would catch, and the rows that a given drop needs.
//!
//! A drop of `δ` adds variance of its own, since it comes from some rows falling by a whole step.
//! So `δ` is caught four times in five when `δ = z · sqrt((noise + δ · step) / rows)`.

use statrs::distribution::{ContinuousCDF, Normal};

use crate::basics::{Units, change};

/// The normal distribution's 0.8 quantile.
const Z_POWER: f64 = 0.841_621_233_572_914;

/// How much the differences between two runs vary.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Noise {
    rows: usize,
    /// Of a row's difference, apart from any change that was seen. Groups make it larger.
    variance: f64,
    /// How far a row falls, if it does.
    step: f64,
}

impl Noise {
    /// From each row's score in the baseline and in the candidate.
    pub fn of(pairs: impl Iterator<Item = (f64, f64)>, units: &Units) -> Noise {
        let (mut rows, mut are_whole) = (0, true);
        let (mut first, mut sum, mut squares) = (None, 0.0, 0.0);
        let (mut total, mut size_squares, mut products) = (0.0, 0.0, 0.0);
        // The squared differences of the units that fell, and of those that rose.
        let mut squares_by_sign = [0.0; 2];
        let mut add_unit = |(difference, size): (f64, f64)| {
            total += difference;
            squares_by_sign[usize::from(difference > 0.0)] += difference * difference;
            size_squares += size * size;
            products += difference * size;
        };
        let is_grouped = units.is_grouped();
        let mut by_unit = vec![(0.0, 0.0); if is_grouped { units.count } else { 0 }];
        for (position, (before, after)) in pairs.enumerate() {
            rows += 1;
            are_whole &= after as i64 as f64 == after;
            let centered = after - *first.get_or_insert(after);
            sum += centered;
            squares += centered * centered;
            if is_grouped {
                let unit = &mut by_unit[units.of(position)];
                *unit = (unit.0 + change(before, after), unit.1 + 1.0);
            } else {
                add_unit((change(before, after), 1.0));
            }
        }
        by_unit.into_iter().for_each(add_unit);
        let count = rows.max(1) as f64;
        let spread = (squares / count - (sum / count).powi(2)).max(0.0).sqrt();
        // A group falls as one.
        let step = spread.max(f64::from(are_whole)) * size_squares / count;
        let mean = total / count;
        let [fell, rose] = squares_by_sign;
        let variance = (fell + rose - 2.0 * mean * products + mean * mean * size_squares) / count;
        // Noise goes both ways about equally. What goes much further one way is a change.
        let variance = variance.min(3.0 * fell.min(rose) / count).max(0.0);
        Noise { rows, variance, step }
    }

    /// For a one-sided test at `alpha`, by a gate that lets a drop of `limit` pass.
    pub fn detectable(self, alpha: f64, limit: f64) -> f64 {
        let significant = self.beyond(0.0, z_of(alpha) + Z_POWER);
        significant.max(self.beyond(limit, Z_POWER))
    }

    pub fn rows_needed(self, alpha: f64, drop: f64) -> Option<usize> {
        let z = z_of(alpha) + Z_POWER;
        let rows = z * z * (self.variance + drop * self.step) / (drop * drop);
        (drop > 0.0).then(|| (rows.ceil() as usize).max((1.0 / alpha).log2().ceil() as usize))
    }

    /// The drop that lies `z` of its own standard errors beyond `limit`.
    fn beyond(self, limit: f64, z: f64) -> f64 {
        let factor = z * z / self.rows.max(1) as f64;
        let half = factor * self.step / 2.0;
        limit + half + (half * half + factor * (self.variance + limit * self.step)).sqrt()
    }
}

fn z_of(alpha: f64) -> f64 {
    -Normal::standard().inverse_cdf(alpha)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn noise(pairs: &[(f64, f64)]) -> Noise {
        Noise::of(pairs.iter().copied(), &Units::new(0..pairs.len(), None))
    }

    #[test]
    fn a_steady_pass_rate_shows_about_six_broken_rows_whatever_was_seen() {
        let steady = noise(&[(1.0, 1.0); 100]);
        assert!((steady.detectable(0.05, 0.0) - 0.0618).abs() < 1e-3);
        assert_eq!(steady.rows_needed(0.05, 0.02), Some(310));
        assert_eq!(noise(&[[(1.0, 1.0); 50], [(1.0, 0.0); 50]].concat()), steady);
    }

    #[test]
    fn the_rows_needed_make_that_drop_the_detectable_one() {
        let noisy = noise(&[(1.0, 0.0), (0.0, 1.0), (1.0, 1.0), (0.0, 0.0)]);
        let rows = noisy.rows_needed(0.01, 0.05).unwrap();
        assert!((Noise { rows, ..noisy }.detectable(0.01, 0.0) - 0.05).abs() < 1e-4);
    }
}
