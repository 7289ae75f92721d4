//! The two tests that decide whether something made the fallen rows worse. `docs/why.md` has the reasoning.

use evalpipe_stats::{Paired, Scores, compare};

use crate::sample::Sample;

/// They give one look a false alarm in 400 and in 160, so that four looks at each of three
/// questions stay under 5%.
const TWO_SIDED_ALPHA: f64 = 0.005;
const CLEAR_Z: f64 = 2.5;
/// An effect this many standard errors above zero earns another look.
const PROMISING_Z: f64 = 1.3;
/// A smaller part of the drop is not worth the many calls that would prove it.
const SMALLEST_SOUGHT: f64 = 0.125;

/// By how much something lowers the score of a fallen row, on average.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Effect {
    pub size: f64,
    /// Its standard error.
    pub error: f64,
    pub tries: usize,
    pub is_real: bool,
}

/// Some values' count, mean and squared distances from it.
#[derive(Clone, Copy)]
pub(crate) struct Moments {
    count: f64,
    pub mean: f64,
    squares: f64,
}

impl Moments {
    pub fn of(values: &[f64]) -> Moments {
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count.max(1.0);
        Moments { count, mean, squares: values.iter().map(|value| (value - mean).powi(2)).sum() }
    }

    /// The standard error of the mean.
    pub fn error(self) -> f64 {
        (self.squares / (self.count * (self.count - 1.0)).max(1.0)).sqrt()
    }
}

/// Whether the first group's mean is clearly above the second's, by the normal form of a
/// permutation test. Unlike Welch's, it is not misled by a small group whose values are all equal.
pub(crate) fn is_clearly_above(first: &[f64], second: &[f64]) -> bool {
    let [all, first, second] = [&[first, second].concat(), first, second].map(Moments::of);
    if first.count == 0.0 || second.count == 0.0 {
        return false;
    }
    let variance = all.squares / (all.count - 1.0) * (1.0 / first.count + 1.0 / second.count);
    first.mean - second.mean > CLEAR_Z * variance.sqrt() + 1e-9
}

impl Effect {
    /// Between two versions that were both asked afresh. How the rows were chosen then favours neither.
    pub fn between(before: &Vec<Option<f64>>, after: &Vec<Option<f64>>) -> Effect {
        let falls = Vec::from_iter(
            before.iter().zip(after).filter_map(|(old, new)| Some((*old)? - (*new)?)),
        );
        let scores = Scores { baseline: before, candidate: after, formula: None };
        let test = compare(&Paired { scores, higher_is_better: true, scale: None }, None, 0);
        let moments = Moments::of(&falls);
        Effect {
            size: moments.mean,
            error: moments.error(),
            tries: falls.len(),
            is_real: test.is_some_and(|test| test.delta < 0.0 && test.p < TWO_SIDED_ALPHA),
        }
    }

    /// Between stored scores and fresh ones. `fallen` has how far each row's baseline score sinks
    /// when it is made again. Some of that is the luck for which the row was chosen, so `risen`
    /// has the same for the rows that were lucky in the other run.
    pub fn beyond_luck(fallen: &[f64], risen: &[f64], sample: &Sample) -> Effect {
        let (ours, mirror) = (Moments::of(fallen), Moments::of(risen));
        let rows = sample.fallen.len() as f64;
        let lucky = (sample.risen.len() as f64 / rows).min(1.0);
        // Where hardly any row rose there is no mirror, but neither can luck have felled many.
        let rises = || sample.risen.iter().map(|pair| -pair.fall());
        let spread =
            rises().chain([sample.mean_fall()]).map(|rise| rise * rise).sum::<f64>().sqrt();
        let is_beyond_chance =
            rows * (ours.mean - 2.0 * ours.error()) > rises().sum::<f64>() + CLEAR_Z * spread;
        let size = ours.mean - lucky * mirror.mean;
        Effect {
            size,
            error: ours.error().hypot(lucky * mirror.error()),
            tries: fallen.len(),
            is_real: size > 0.0 && (is_beyond_chance || is_clearly_above(fallen, risen)),
        }
    }

    /// Whether more tries may yet show it to be real, or as large as `expected`.
    pub fn is_open(self, expected: f64, sample: &Sample) -> bool {
        let may_be_large = expected > 0.0 && self.size + 2.0 * self.error > expected;
        let is_promising =
            self.size > (PROMISING_Z * self.error).max(SMALLEST_SOUGHT * sample.net_drop);
        !self.is_real && self.size > 0.0 && (is_promising || may_be_large)
    }

    /// Its size if it is real.
    pub fn proven(self) -> f64 {
        if self.is_real { self.size } else { 0.0 }
    }
}
