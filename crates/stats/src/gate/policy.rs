//! How a command's chance of a false alarm is shared among its variants, nights and looks.

/// The error rate of one variant's `max_drop` gates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Policy {
    /// The chance that any of the gates fails when nothing changed.
    pub alpha: f64,
    /// The same when the variants differ in which rows they get right, and are as good on average.
    pub reshuffle_alpha: f64,
    /// A drop below this share of the scale never fails. It does not apply without a scale.
    pub min_drop: f64,
}

/// One test of a variant's gates. When the evidence is short, the variant is asked again and the
/// next look has more tries of each row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Look {
    number: usize,
    can_ask_again: bool,
}

struct Step {
    tries: usize,
    /// The looks' shares add up to 1, so that together they keep to alpha.
    alpha_share: f64,
    /// A drop with a larger p is not worth more calls.
    promising_p: f64,
}

const STEPS: [Step; 4] = [
    Step { tries: 1, alpha_share: 0.2, promising_p: 0.1 },
    Step { tries: 2, alpha_share: 0.3, promising_p: 0.04 },
    Step { tries: 4, alpha_share: 0.2, promising_p: 0.02 },
    Step { tries: 8, alpha_share: 0.3, promising_p: 0.0 },
];

/// A smaller alpha would take too many draws to test.
const MIN_ALPHA: f64 = 2e-6;
const NIGHTS_A_MONTH: usize = 30;

impl Policy {
    pub const DEFAULT: Policy = Policy { alpha: 0.05, reshuffle_alpha: 0.05, min_drop: 0.0 };
    /// For unattended runs. See [`Policy::for_night`].
    pub const SCHEDULED: Policy = Policy { alpha: 0.01, min_drop: 0.025, ..Policy::DEFAULT };

    pub fn with_alpha(self, alpha: f64) -> Policy {
        Policy { alpha, reshuffle_alpha: alpha, ..self }
    }

    /// The share of each of several variants or tests.
    pub fn split(self, parts: usize) -> Policy {
        let parts = parts.max(1) as f64;
        Policy { alpha: self.alpha / parts, reshuffle_alpha: self.reshuffle_alpha / parts, ..self }
    }

    /// One night of a schedule, whose baseline pools this many runs, or will not grow (`None`).
    /// Each quiet night adds a run, so the shares 1/2, 1/6, 1/12... keep a month near alpha.
    pub fn for_night(self, pooled: Option<usize>) -> Policy {
        let parts = pooled.map_or(NIGHTS_A_MONTH, |runs| runs * (runs + 1));
        Policy { alpha: self.alpha / parts.max(1) as f64, ..self }
    }
}

impl Look {
    pub fn first(can_ask_again: bool) -> Look {
        Look { number: 0, can_ask_again }
    }

    /// The tries of each row that this look sees.
    pub fn tries(self) -> usize {
        STEPS[self.number].tries
    }

    pub fn next(self) -> Option<Look> {
        let number = self.number + 1;
        self.can_ask_again.then_some(Look { number, can_ask_again: number + 1 < STEPS.len() })
    }

    /// This look as the last, as when the budget allows no more.
    pub fn last(self) -> Look {
        Look { can_ask_again: false, ..self }
    }

    pub(super) fn can_ask_again(self) -> bool {
        self.can_ask_again
    }

    pub(super) fn has_all_tries(self) -> bool {
        self.number + 1 == STEPS.len()
    }

    /// The last look also takes the shares of those that will not happen.
    pub(super) fn alpha(self, policy: Policy) -> f64 {
        let end = if self.can_ask_again { self.number + 1 } else { STEPS.len() };
        let share: f64 = STEPS[self.number..end].iter().map(|step| step.alpha_share).sum();
        (policy.alpha * share).max(MIN_ALPHA)
    }

    pub(super) fn is_promising(self, p: f64) -> bool {
        p <= STEPS[self.number].promising_p
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_looks_spend_alpha_exactly_wherever_they_end() {
        let looks: Vec<_> =
            std::iter::successors(Some(Look::first(true)), |look| look.next()).collect();
        assert_eq!(Vec::from_iter(looks.iter().map(|look| look.tries())), [1, 2, 4, 8]);
        for end in 0..looks.len() {
            let before: f64 = looks[..end].iter().map(|look| look.alpha(Policy::DEFAULT)).sum();
            assert!((before + looks[end].last().alpha(Policy::DEFAULT) - 0.05).abs() < 1e-12);
        }
    }

    #[test]
    fn a_month_of_nights_stays_under_two_percent() {
        let night = |night: usize| Policy::SCHEDULED.for_night(Some(night.min(8))).alpha;
        assert!((1..=30).map(night).sum::<f64>() < 0.02);
        assert!(30.0 * Policy::SCHEDULED.for_night(None).alpha < 0.02);
    }
}
