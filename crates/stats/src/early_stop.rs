//! A test that may be consulted after every row, to end a clearly worse run early.

use crate::basics::{Scale, worsening};
use crate::gate::{MAX_MISSING, too_many_missing};

/// The shares of its wealth that each of six gamblers stakes on the next row being worse.
const STAKES: [f64; 6] = [0.05, 0.1, 0.2, 0.4, 0.6, 0.9];

/// One metric's test. Feed it rows in the order of [`crate::shuffled`], never as they complete,
/// since slow rows differ from quick ones. Where rows are grouped, feed each group's means.
#[derive(Clone, Debug)]
pub struct EarlyStop {
    /// Turns `candidate - baseline` into a worsening, as a share of the scale.
    factor: f64,
    /// `max_drop` as a share of the scale.
    allowed: f64,
    alpha: f64,
    log_wealth: [f64; STAKES.len()],
    seen: usize,
    unpaired: usize,
    stopped: bool,
}

impl EarlyStop {
    /// `alpha` is this metric's share of the run's: divide by the number of metrics, and by two if
    /// a final test follows. `None` for a scale without both ends, which the test needs.
    pub fn new(scale: Scale, higher_is_better: bool, max_drop: f64, alpha: f64) -> Option<Self> {
        scale.is_bounded().then(|| EarlyStop {
            factor: worsening(higher_is_better) / scale.width(),
            allowed: max_drop.max(0.0) / scale.width(),
            alpha,
            log_wealth: [0.0; STAKES.len()],
            seen: 0,
            unpaired: 0,
            stopped: false,
        })
    }

    /// Takes the next row, and says whether the drop is now shown to exceed `max_drop`. That is
    /// final. Like a gate, it draws no conclusion while too many rows are unpaired.
    pub fn push(&mut self, baseline: Option<f64>, candidate: Option<f64>) -> bool {
        if self.stopped {
            return true;
        }
        self.seen += 1;
        let Some((baseline, candidate)) = baseline.zip(candidate) else {
            self.unpaired += 1;
            return false;
        };
        let drop = (self.factor * (candidate - baseline)).clamp(-1.0, 1.0);
        let excess = (drop - self.allowed) / (1.0 + self.allowed);
        for (wealth, stake) in self.log_wealth.iter_mut().zip(STAKES) {
            *wealth += (stake * excess).ln_1p();
        }
        self.stopped =
            self.p() <= self.alpha && !too_many_missing(self.unpaired, self.seen, MAX_MISSING);
        self.stopped
    }

    /// A one-sided p that is valid whenever one looks.
    pub fn p(&self) -> f64 {
        let wealth: f64 = self.log_wealth.iter().map(|wealth| wealth.exp()).sum();
        (STAKES.len() as f64 / wealth).min(1.0)
    }

    /// The rows taken, up to the one that stopped it.
    pub fn seen(&self) -> usize {
        self.seen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stop(higher_is_better: bool, max_drop: f64, candidate: &[Option<f64>]) -> Option<usize> {
        let mut test = EarlyStop::new(Scale(1.0, 5.0), higher_is_better, max_drop, 0.05).unwrap();
        let mut rows = candidate.iter().cycle().take(5_000);
        rows.any(|&score| test.push(Some(3.0), score)).then(|| test.seen())
    }

    #[test]
    fn it_stops_when_the_average_wealth_reaches_one_over_alpha() {
        let wealth = |rows| STAKES.iter().map(|s| (1.0 + s / 4.0).powi(rows)).sum::<f64>() / 6.0;
        let expected = (1..).find(|&rows| wealth(rows) >= 20.0).map(|rows| rows as usize);
        assert_eq!(stop(true, 0.0, &[Some(2.0)]), expected);
        assert_eq!(stop(false, 0.0, &[Some(4.0)]), expected);
    }

    #[test]
    fn gains_allowed_drops_and_outages_never_stop_it() {
        assert_eq!(stop(false, 0.0, &[Some(2.0)]), None);
        assert_eq!(stop(true, 1.0, &[Some(2.0)]), None);
        assert_eq!(stop(true, 0.0, &[Some(2.0), None]), None);
    }
}
