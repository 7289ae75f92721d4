//! `max_drop` gates, tested together so that their false alarms add up to alpha.

use super::evidence::{DropGate, Evidence};
use super::permutation::adjusted_p;
use super::{Look, Outcome, Policy};
use crate::basics::{Groups, Scale};

/// A drop of this share of the scale never passes.
pub(super) const LARGE_DROP: f64 = 0.25;
/// With fewer rows or groups than this, a drop that matters can easily fall short of significance.
const SMALL_SUITE: usize = 100;
/// On a small suite, a drop of this share of the scale passes only if more tries show it to be noise.
const LARGE_DROP_OF_SMALL_SUITE: f64 = 0.1;
/// They show that when p is still above this.
const NOISE_P: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DropResult {
    pub reason: DropReason,
    /// The baseline's figure and the candidate's, over the paired rows and all tries.
    pub figures: Option<(f64, f64)>,
    /// One-sided, and adjusted for the other gates. Only a drop beyond `max_drop` is tested.
    pub adjusted_p: Option<f64>,
    /// The rows that the gate is about.
    pub rows: usize,
    pub unpaired: usize,
    /// The smallest drop that the gate would catch four times in five.
    pub detectable: Option<f64>,
    /// The rows with which it would catch a drop of `max_drop` as often. `None` if that is 0.
    pub rows_needed: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DropReason {
    /// Passed: every paired row has the same score.
    Identical,
    /// Passed: no worse, or by no more than `max_drop`.
    WithinMaxDrop,
    /// Passed: worse, but by less than the policy's `minimum`, in the metric's units.
    BelowMinimum { minimum: f64 },
    /// Passed: worse by more than `max_drop`, but not by more than chance.
    NotSignificant,
    /// Failed: significantly worse, by more than `max_drop`.
    Regression,
    /// Failed: many rows are unpaired, but it would fail by `at_least` this whatever they scored.
    RegressionDespiteUnpaired { at_least: f64 },
    /// Undecided for now: ask the variant again, and take the next [`Look`].
    NeedsMoreTries,
    /// Undecided: the drop is large, and the rows are too few to tell it from chance.
    TooFewRows,
    /// Undecided: over [`crate::MAX_MISSING`] of the rows are unpaired.
    TooManyUnpaired,
    /// Undecided: the gate has no rows, or its corpus score is undefined.
    NoScore,
}

impl DropReason {
    pub fn outcome(self) -> Outcome {
        use DropReason::*;
        match self {
            Identical | WithinMaxDrop | BelowMinimum { .. } | NotSignificant => Outcome::Passed,
            Regression | RegressionDespiteUnpaired { .. } => Outcome::Failed,
            NeedsMoreTries | TooFewRows | TooManyUnpaired | NoScore => Outcome::Undecided,
        }
    }
}

/// All `max_drop` gates of a run. Each is added in turn, so that only one's scores are in memory.
pub struct DropGates<'a> {
    groups: Groups<'a>,
    seed: u64,
    gates: Vec<Gathered>,
}

struct Gathered {
    evidence: Evidence,
    max_drop: f64,
    scale: Option<Scale>,
}

#[derive(Clone, Copy, PartialEq)]
enum Finding {
    Significant,
    MayBeNoise,
    MayBeReshuffle,
}

impl<'a> DropGates<'a> {
    pub fn new(groups: Groups<'a>, seed: u64) -> Self {
        DropGates { groups, seed, gates: Vec::new() }
    }

    pub fn add(&mut self, gate: &DropGate) {
        let evidence = Evidence::gather(gate, self.groups, self.seed);
        self.gates.push(Gathered { evidence, max_drop: gate.max_drop, scale: gate.scale });
    }

    /// The results, in the order in which the gates were added.
    pub fn decide(&self, policy: Policy, look: Look) -> Vec<DropResult> {
        let cells: Vec<_> = self.gates.iter().map(|gate| &gate.evidence.cells).collect();
        let tested: Vec<_> =
            self.gates.iter().map(|gate| gate.tolerated(policy).is_none()).collect();
        let p_values = adjusted_p(&cells, &tested, look.alpha(policy), self.seed);
        let is_significant = |p: &Option<f64>| p.is_some_and(|p| p <= look.alpha(policy));
        // Tries show that these very rows got worse. Where other rows gained, that may be a reshuffle
        // which other data would not repeat, and only the number of rows can tell.
        let may_be_reshuffle =
            |(gate, p): (&Gathered, _)| is_significant(p) && gate.evidence.has_clear_gain();
        let tested: Vec<_> = self.gates.iter().zip(&p_values).map(may_be_reshuffle).collect();
        let averaged: Vec<_> =
            self.gates.iter().map(|gate| gate.evidence.averaged_cells()).collect();
        let reshuffle_p =
            adjusted_p(&Vec::from_iter(&averaged), &tested, policy.reshuffle_alpha, self.seed);
        let alpha = policy.split(self.gates.len()).alpha;
        let result = |((gate, p), reshuffle_p): ((&Gathered, Option<f64>), Option<f64>)| {
            let Evidence { figures, rows, unpaired, noise, .. } = gate.evidence;
            let reshuffle_p = reshuffle_p.filter(|&p| p > policy.reshuffle_alpha);
            let adjusted_p = reshuffle_p.or(p);
            let finding = match reshuffle_p {
                Some(_) => Finding::MayBeReshuffle,
                None if is_significant(&p) => Finding::Significant,
                None => Finding::MayBeNoise,
            };
            let limit = gate.max_drop.max(gate.minimum(policy));
            DropResult {
                reason: gate.reason(finding, adjusted_p, policy, look),
                detectable: figures.map(|_| {
                    noise.detectable(alpha, limit).min(gate.scale.map_or(f64::MAX, Scale::width))
                }),
                rows_needed: figures.and_then(|_| noise.rows_needed(alpha, gate.max_drop)),
                figures,
                adjusted_p,
                rows,
                unpaired,
            }
        };
        self.gates.iter().zip(p_values).zip(reshuffle_p).map(result).collect()
    }
}

impl Gathered {
    fn minimum(&self, policy: Policy) -> f64 {
        self.scale.filter(Scale::is_bounded).map_or(0.0, |scale| policy.min_drop * scale.width())
    }

    /// Why the drop needs no test, if it does not.
    fn tolerated(&self, policy: Policy) -> Option<DropReason> {
        let minimum = self.minimum(policy);
        match self.evidence.drop {
            None => Some(DropReason::NoScore),
            Some(_) if self.evidence.cells.is_empty() && self.evidence.drop == Some(0.0) => {
                Some(DropReason::Identical)
            }
            Some(drop) if !exceeds(drop, self.max_drop) => Some(DropReason::WithinMaxDrop),
            Some(drop) if exceeds(minimum, drop) => Some(DropReason::BelowMinimum { minimum }),
            Some(_) => None,
        }
    }

    fn reason(
        &self,
        finding: Finding,
        adjusted_p: Option<f64>,
        policy: Policy,
        look: Look,
    ) -> DropReason {
        let evidence = &self.evidence;
        let drop = evidence.drop.unwrap_or(0.0);
        let is_significant = finding == Finding::Significant;
        if evidence.has_too_many_unpaired() {
            return if is_significant {
                DropReason::RegressionDespiteUnpaired { at_least: drop }
            } else {
                DropReason::TooManyUnpaired
            };
        }
        if let Some(reason) = self.tolerated(policy) {
            return reason;
        }
        if is_significant {
            return DropReason::Regression;
        }
        let reaches = |share: f64| !exceeds(share * evidence.span, drop);
        let is_small_suite = evidence.units < SMALL_SUITE;
        let has_tries = look.can_ask_again() || look.tries() > 1;
        let is_shown_to_be_noise = look.has_all_tries()
            && finding == Finding::MayBeNoise
            && evidence.has_noise()
            && adjusted_p.is_some_and(|p| p > NOISE_P);
        let cannot_pass = reaches(LARGE_DROP)
            || (evidence.is_consistent() && (is_small_suite || has_tries))
            || (is_small_suite && reaches(LARGE_DROP_OF_SMALL_SUITE) && !is_shown_to_be_noise);
        let is_promising = adjusted_p.is_some_and(|p| look.is_promising(p));
        if look.can_ask_again() && (cannot_pass || is_promising) {
            DropReason::NeedsMoreTries
        } else if cannot_pass {
            DropReason::TooFewRows
        } else {
            DropReason::NotSignificant
        }
    }
}

/// A drop of exactly the limit is within it, though the subtraction of two means may round up.
fn exceeds(value: f64, limit: f64) -> bool {
    value - limit > 1e-9 * limit.abs()
}
