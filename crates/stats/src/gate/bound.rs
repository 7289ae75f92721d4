//! `min` and `max` gates: a limit on one run's mean, corpus score or rate.

use serde::{Deserialize, Serialize};

use super::{Outcome, too_many_missing};
use crate::basics::{Scale, change};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    Min(f64),
    Max(f64),
}

impl Bound {
    fn allows(self, value: f64) -> bool {
        match self {
            Bound::Min(limit) => change(limit, value) >= 0.0,
            Bound::Max(limit) => change(limit, value) <= 0.0,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct BoundGate {
    pub bound: Bound,
    /// Over the scored rows.
    pub value: Option<f64>,
    pub scored: usize,
    /// Rows that should have a score and have none. Skipped rows are not among them.
    pub unscored: usize,
    /// The share of rows that may be unscored, such as [`crate::MAX_MISSING`].
    pub max_unscored: f64,
    /// The range of one row's score: 0 to 1 for a rate. `None` for a corpus score, which is no mean.
    pub scale: Option<Scale>,
    /// For a defect rate, whose worst rows are the likeliest to be refused: the gate passes only
    /// if it would with every unscored row counted against it.
    pub assume_worst: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BoundReason {
    /// Passed.
    Within,
    /// Failed.
    Beyond,
    /// Failed, since it would be `at_best` this whatever the unscored rows scored.
    BeyondDespiteUnscored { at_best: f64 },
    /// Undecided: with the unscored rows counted against it, it would be `at_worst` this.
    UnscoredCouldBreach { at_worst: f64 },
    /// Undecided.
    TooManyUnscored,
    /// Undecided: no row has a score.
    NoScore,
}

impl BoundReason {
    pub fn outcome(self) -> Outcome {
        use BoundReason::*;
        match self {
            Within => Outcome::Passed,
            Beyond | BeyondDespiteUnscored { .. } => Outcome::Failed,
            UnscoredCouldBreach { .. } | TooManyUnscored | NoScore => Outcome::Undecided,
        }
    }
}

impl BoundGate {
    pub fn check(&self) -> BoundReason {
        let Some(value) = self.value.filter(|value| self.scored > 0 && !value.is_nan()) else {
            return BoundReason::NoScore;
        };
        let rows = self.scored + self.unscored;
        let too_many = too_many_missing(self.unscored, rows, self.max_unscored);
        if self.unscored == 0 || !(too_many || self.assume_worst) {
            return if self.bound.allows(value) {
                BoundReason::Within
            } else {
                BoundReason::Beyond
            };
        }
        let Some(Scale(low, high)) = self.scale.filter(Scale::is_bounded) else {
            return BoundReason::TooManyUnscored;
        };
        let filled =
            |score: f64| (value * self.scored as f64 + score * self.unscored as f64) / rows as f64;
        let (at_best, at_worst) = match self.bound {
            Bound::Min(_) => (filled(high), filled(low)),
            Bound::Max(_) => (filled(low), filled(high)),
        };
        if !self.bound.allows(at_best) {
            BoundReason::BeyondDespiteUnscored { at_best }
        } else if too_many {
            BoundReason::TooManyUnscored
        } else if !self.bound.allows(at_worst) {
            BoundReason::UnscoredCouldBreach { at_worst }
        } else {
            BoundReason::Within
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{BoundReason::*, *};
    use crate::MAX_MISSING;

    fn gate(bound: Bound, value: f64, unscored: usize) -> BoundGate {
        BoundGate {
            bound,
            value: Some(value),
            scored: 100 - unscored,
            unscored,
            max_unscored: MAX_MISSING,
            scale: Some(Scale(0.0, 1.0)),
            assume_worst: false,
        }
    }

    #[test]
    fn a_limit_is_inclusive_despite_rounding() {
        assert_eq!(gate(Bound::Max(0.3), 0.1 + 0.2, 0).check(), Within);
        assert_eq!(gate(Bound::Min(0.8), 0.7 + 0.1, 5).check(), Within);
        assert_eq!(gate(Bound::Min(0.8), 0.79, 5).check(), Beyond);
    }

    #[test]
    fn an_outage_neither_passes_nor_fails() {
        let min = Bound::Min(0.8);
        assert_eq!(gate(min, 1.0, 6).check(), TooManyUnscored);
        assert_eq!(gate(min, 0.7, 50).check(), TooManyUnscored);
        assert_eq!(gate(min, 0.0, 100).check(), NoScore);
        assert_eq!(gate(min, 0.5, 50).check(), BeyondDespiteUnscored { at_best: 0.75 });
        assert_eq!(BoundGate { scale: None, ..gate(min, 0.5, 50) }.check(), TooManyUnscored);
    }

    #[test]
    fn unscored_rows_count_as_defects_before_a_pass() {
        let check = |rate, unscored| {
            BoundGate { assume_worst: true, ..gate(Bound::Max(0.02), rate, unscored) }.check()
        };
        assert_eq!(check(0.0, 2), Within);
        assert_eq!(check(0.0, 3), UnscoredCouldBreach { at_worst: 0.03 });
        assert_eq!(check(0.1, 3).outcome(), Outcome::Failed);
    }
}
