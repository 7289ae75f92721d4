//! Whether a stream of scores has become worse than a reference, however long it is watched.
//!
//! Scores become losses from 0 to 1. The reference gives a ceiling on its true mean loss, once.
//! Gamblers then bet that the stream's losses exceed that ceiling. Each window adds a little new
//! money, one unit over all time, so their wealth reaches `1 / risk` with a chance of at most `risk`.

use serde::{Deserialize, Serialize};

use crate::basics::{Scale, mean};
use crate::quantile::quantile;

/// Shares of wealth to stake. Large ones win fast on a large change, small ones on a slight one.
const STAKES: [f64; 9] = [0.9, 0.6, 0.35, 0.2, 0.1, 0.05, 0.025, 0.01, 0.004];
/// The share of alpha spent on the ceiling, which decides the smallest change that can be seen.
const CEILING_SHARE: f64 = 0.8;
/// Half of the new money arrives within this many windows.
const HALF_SPENT: f64 = 100.0;
/// Scores are clipped this many times the width of the reference's middle 90% beyond it.
const OUTLIER_REACH: f64 = 2.0;
/// An alarm ends when a batch of this many rows is near the reference, and bets that the stream is
/// better than it was during the alarm have grown by these odds. A lucky batch in a decline is not enough.
const RECOVERY_ROWS: usize = 200;
const RECOVERY_ODDS: f64 = 100.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DriftStatus {
    Steady,
    /// This window raised the alarm.
    Drifted,
    StillDrifted,
    /// This window ended the alarm.
    Recovered,
}

/// One metric's test. Its size is fixed, and it continues exactly after being saved and loaded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drift {
    /// The scores whose losses are 0 and 1.
    best: f64,
    worst: f64,
    reference_loss: f64,
    ceiling: f64,
    risk: f64,
    windows: u64,
    wealth: [f64; STAKES.len()],
    alarm: Option<Alarm>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Alarm {
    /// The number and summed loss of all rows since it was raised.
    all: (usize, f64),
    /// The same for those that have not yet been looked at for a recovery.
    rows: usize,
    loss: f64,
    /// The logarithm of each stake's winnings on a recovery, since they were last at their lowest.
    winnings: [f64; STAKES.len()],
}

impl Drift {
    /// `alpha` is the chance of ever raising a false alarm: divide it among the metrics watched.
    /// Without a scale, scores are clipped to the reference's range. `None` for an empty reference.
    pub fn new(
        reference: &[f64],
        scale: Option<Scale>,
        higher_is_better: bool,
        alpha: f64,
    ) -> Option<Self> {
        let range = observed_range(reference)?;
        let Scale(low, high) = scale.filter(Scale::is_bounded).unwrap_or(range);
        let (best, worst) = if higher_is_better { (high, low) } else { (low, high) };
        let losses: Vec<f64> = reference.iter().map(|&score| loss(score, best, worst)).collect();
        Some(Drift {
            best,
            worst,
            reference_loss: mean(&losses),
            ceiling: ceiling(&losses, alpha * CEILING_SHARE),
            risk: alpha * (1.0 - CEILING_SHARE),
            windows: 0,
            wealth: [0.0; STAKES.len()],
            alarm: None,
        })
    }

    /// A test of whether more than `rate` of the rows are events, which are pushed as 1 and others as 0.
    pub fn of_events(rate: f64, alpha: f64) -> Self {
        Drift {
            best: 0.0,
            worst: 1.0,
            reference_loss: 0.0,
            ceiling: rate,
            risk: alpha,
            windows: 0,
            wealth: [0.0; STAKES.len()],
            alarm: None,
        }
    }

    /// Takes the next window's scores. Windows may have any size.
    pub fn push(&mut self, window: &[f64]) -> DriftStatus {
        let losses: Vec<f64> = window.iter().map(|&x| loss(x, self.best, self.worst)).collect();
        match self.alarm {
            Some(alarm) => self.look_for_recovery(alarm, &losses),
            None if losses.is_empty() => DriftStatus::Steady,
            None => self.look_for_drift(&losses),
        }
    }

    pub fn is_drifted(&self) -> bool {
        self.alarm.is_some()
    }

    fn look_for_drift(&mut self, losses: &[f64]) -> DriftStatus {
        let age = HALF_SPENT + self.windows as f64;
        let new_money = HALF_SPENT / (age * (age + 1.0));
        self.windows += 1;
        for (wealth, stake) in self.wealth.iter_mut().zip(STAKES) {
            let returns = losses.iter().map(|loss| loss / self.ceiling - 1.0);
            *wealth = (*wealth + new_money) * growth(stake, returns);
        }
        if !is_rich(self.wealth, self.risk) {
            return DriftStatus::Steady;
        }
        self.wealth = [0.0; STAKES.len()];
        self.alarm = Some(Alarm { all: (losses.len(), losses.iter().sum()), ..Alarm::default() });
        DriftStatus::Drifted
    }

    fn look_for_recovery(&mut self, mut alarm: Alarm, losses: &[f64]) -> DriftStatus {
        let during_alarm = alarm.all.1 / alarm.all.0.max(1) as f64;
        let near_ceiling = self.ceiling - (self.ceiling - self.reference_loss) / 4.0;
        let limit = near_ceiling.max(self.reference_loss.midpoint(during_alarm));
        for (winnings, stake) in alarm.winnings.iter_mut().zip(STAKES) {
            let returns = losses.iter().map(|loss| (limit - loss) / (1.0 - limit));
            *winnings = (*winnings + growth(stake, returns).ln()).clamp(0.0, RECOVERY_ODDS);
        }
        let loss: f64 = losses.iter().sum();
        alarm.all = (alarm.all.0 + losses.len(), alarm.all.1 + loss);
        (alarm.rows, alarm.loss) = (alarm.rows + losses.len(), alarm.loss + loss);
        if alarm.rows >= RECOVERY_ROWS {
            let is_near =
                alarm.loss / alarm.rows as f64 <= self.reference_loss.midpoint(self.ceiling);
            if is_near && is_rich(alarm.winnings.map(f64::exp), 1.0 / RECOVERY_ODDS) {
                self.alarm = None;
                return DriftStatus::Recovered;
            }
            (alarm.rows, alarm.loss) = (0, 0.0);
        }
        self.alarm = Some(alarm);
        DriftStatus::StillDrifted
    }
}

fn loss(score: f64, best: f64, worst: f64) -> f64 {
    ((score - best) / (worst - best)).clamp(0.0, 1.0)
}

/// Without the furthest outliers, beside which any other change would look like none.
fn observed_range(scores: &[f64]) -> Option<Scale> {
    let mut scores = scores.to_vec();
    let [least, bottom, top, most] =
        [0.0, 0.05, 0.95, 1.0].map(|level| quantile(&mut scores, level));
    let reach = if bottom == top { f64::INFINITY } else { OUTLIER_REACH * (top? - bottom?) };
    let (low, high) = (least?.max(bottom? - reach), most?.min(top? + reach));
    let margin = if low == high { low.abs().max(1.0) } else { 0.0 };
    Some(Scale(low - margin, high + margin))
}

/// The factor by which wealth grows when `stake` of it is bet on each return, none below -1.
fn growth(stake: f64, returns: impl Iterator<Item = f64>) -> f64 {
    returns.map(|gain| (stake * gain).ln_1p()).sum::<f64>().exp()
}

fn is_rich(wealth: [f64; STAKES.len()], risk: f64) -> bool {
    wealth.iter().sum::<f64>() * risk >= STAKES.len() as f64
}

/// The lowest mean loss that betting on the reference refutes, wrongly with a chance of `risk`.
fn ceiling(losses: &[f64], risk: f64) -> f64 {
    let (mut plausible, mut refuted) = (mean(losses), 1.0);
    for _ in 0..24 {
        let claim = plausible.midpoint(refuted);
        let returns = losses.iter().map(|loss| (claim - loss) / (1.0 - claim));
        if is_rich(STAKES.map(|stake| growth(stake, returns.clone())), risk) {
            refuted = claim;
        } else {
            plausible = claim;
        }
    }
    refuted
}

#[cfg(test)]
mod tests {
    use super::{DriftStatus::*, *};

    fn window(passes_in_ten: usize) -> Vec<f64> {
        (0..200).map(|row| f64::from(row % 10 < passes_in_ten)).collect()
    }

    #[test]
    fn an_alarm_is_raised_once_and_ends_across_restarts() {
        let mut unbroken = Drift::new(&window(9), Some(Scale(0.0, 1.0)), true, 0.05).unwrap();
        let mut saved = serde_json::to_string(&unbroken).unwrap();
        let steps = [
            (9, Steady),
            (10, Steady),
            (0, Drifted),
            (5, StillDrifted),
            (9, Recovered),
            (9, Steady),
        ];
        for (passes, expected) in steps {
            let mut restarted: Drift = serde_json::from_str(&saved).unwrap();
            assert_eq!(restarted.push(&window(passes)), expected);
            unbroken.push(&window(passes));
            assert_eq!(restarted, unbroken);
            saved = serde_json::to_string(&restarted).unwrap();
        }
    }

    #[test]
    fn a_constant_reference_without_a_scale_follows_the_direction() {
        assert_eq!(Drift::new(&[], None, true, 0.05), None);
        let mut drift = Drift::new(&[0.0; 200], None, false, 0.05).unwrap();
        assert_eq!(drift.push(&[]), Steady);
        assert_eq!(drift.push(&[0.0; 100_000]), Steady);
        assert_eq!(drift.push(&[-1.0; 200]), Steady);
        assert_eq!(drift.push(&[1.0; 100_000]), Drifted);
    }
}
