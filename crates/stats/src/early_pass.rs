//! A test that may be consulted after every row, to end a run that is clearly fine.

use crate::gate::{MAX_MISSING, too_many_missing};

/// The share of its wealth that a bet may lose on one unit.
const LARGEST_LOSS: f64 = 0.9;
/// So few units say little about how often a variant fails outright.
const FEWEST_UNITS: usize = 30;

/// Bets against the claim that the mean worsening over all units is at least `allowed`. Feed it the
/// units in random order. Each worsening lies from -1 to 1.
#[derive(Clone, Debug)]
pub struct EarlyPass {
    allowed: f64,
    alpha: f64,
    units: usize,
    /// How many units' worth of weight the guess has that nothing changed.
    prior: f64,
    seen: usize,
    unpaired: usize,
    sum: f64,
    squares: f64,
    log_wealth: f64,
}

impl EarlyPass {
    /// `alpha` is the chance that it passes a run whose mean worsening would have been `allowed` or more.
    pub fn new(allowed: f64, units: usize, alpha: f64) -> EarlyPass {
        // Against a fixed limit, nothing suggests that the scores lie just at it.
        let prior = if allowed > 0.0 { 400.0 } else { 2.0 };
        EarlyPass {
            allowed,
            alpha,
            units,
            prior,
            seen: 0,
            unpaired: 0,
            sum: 0.0,
            squares: 0.0,
            log_wealth: 0.0,
        }
    }

    pub fn push(&mut self, worsening: Option<f64>) {
        let Some(worsening) = worsening else {
            self.unpaired += 1;
            return;
        };
        // What the claim leaves for the mean of the units that are still to come.
        let claimed = ((self.units as f64 * self.allowed - self.sum)
            / self.units.saturating_sub(self.seen).max(1) as f64)
            .min(0.999);
        let count = self.seen as f64;
        let margin = (claimed - self.sum / (count + self.prior)).max(0.0);
        let spread = (0.25 + self.squares - self.sum * self.sum / count.max(1.0)) / (count + 1.0);
        let stake = (margin / (spread + margin * margin)).min(LARGEST_LOSS / (1.0 - claimed));
        self.log_wealth += (stake * (claimed - worsening)).ln_1p();
        self.seen += 1;
        self.sum += worsening;
        self.squares += worsening * worsening;
    }

    pub fn has_passed(&self) -> bool {
        self.log_wealth >= -self.alpha.ln()
            && self.seen >= FEWEST_UNITS
            && !too_many_missing(self.unpaired, self.seen + self.unpaired, MAX_MISSING)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shuffled;

    /// How many of 2,000 units it takes to pass, when `fallen` of them fell and `risen` rose.
    fn units_to_pass(fallen: usize, risen: usize, seed: u64) -> Option<usize> {
        let mut test = EarlyPass::new(0.05, 2000, 0.05);
        shuffled(2000, seed).into_iter().position(|unit| {
            test.push(Some(if unit < fallen { 1.0 } else { -f64::from(unit < fallen + risen) }));
            test.has_passed()
        })
    }

    #[test]
    fn an_unchanged_run_passes_on_a_third_of_its_units() {
        for flips in [0, 100, 250] {
            let total: usize =
                (0..100).map(|seed| units_to_pass(flips, flips, seed).unwrap_or(2000)).sum();
            assert!(total / 100 < 2000 / 3, "{flips}: {total}");
        }
    }

    #[test]
    fn a_drop_just_past_the_limit_seldom_passes() {
        for flips in [0, 100, 400] {
            let passes =
                (0..1000).filter(|&seed| units_to_pass(flips + 101, flips, seed).is_some());
            assert!(passes.count() <= 60, "{flips}");
        }
    }
}
