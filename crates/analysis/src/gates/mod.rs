//! A run's gates, decided and explained. The statistics are in `evalpipe-stats`.

mod bound;
mod drop;
mod must_pass;

use evalpipe_config::Rules;
use evalpipe_core::{Description, Result, count};
use evalpipe_stats as stats;
use evalpipe_stats::{Bound, Look, Policy};
use evalpipe_store::{GateKind, GateOutcome, GateResult};

use crate::baseline::StoredBaseline;
use crate::scored_run::ScoredRun;

pub use self::drop::{has_new_rows, shift};

/// The scores that a safety gate needs in order to pass, where its metric skipped most rows.
const FEWEST_AMONG_SKIPPED: usize = 100;

/// What `max_drop` gates measure against.
#[derive(Clone, Copy)]
pub enum Against<'a> {
    Stored(&'a StoredBaseline),
    /// The tries of another variant of the same command.
    Variant(&'a [ScoredRun]),
    /// There is none, for this reason, and the gates pass.
    Nothing(&'a str),
    /// There may be one, but it cannot be had or used, for this reason.
    Unavailable(&'a str),
}

/// One run's gates at one look.
pub struct Checked {
    /// One for each `min`, `max`, `max_drop` and `must_pass`, in the pipeline's order.
    pub gates: Vec<GateResult>,
    pub needs_more_tries: bool,
}

/// A gate's outcome with its reason in words.
#[derive(Clone)]
struct Decision {
    outcome: GateOutcome,
    reason: String,
    test: Option<stats::DropResult>,
}

impl Decision {
    fn new(outcome: GateOutcome, reason: impl Into<String>) -> Decision {
        Decision { outcome, reason: reason.into(), test: None }
    }
}

/// The error rate and other terms on which a command's gates are decided.
pub fn policy(rules: &Rules, is_scheduled: bool) -> Policy {
    let usual = if is_scheduled { Policy::SCHEDULED } else { Policy::DEFAULT };
    rules.compare.alpha.map_or(usual, |alpha| usual.with_alpha(alpha))
}

/// `tries` starts with the run itself. Bounds are about that alone.
pub fn check(
    rules: &Rules,
    tries: &[ScoredRun],
    against: Against,
    policy: Policy,
    look: Look,
) -> Result<Checked> {
    let side = &tries[0];
    let drops = drop::check(&Vec::from_iter(rules.drop_gates()), tries, against, policy, look)?;
    let wants_more = |decision: &Decision| {
        decision.test.is_some_and(|test| test.reason == stats::DropReason::NeedsMoreTries)
    };
    let needs_more_tries = drops.iter().any(wants_more);
    let (mut drops, mut gates) = (drops.into_iter(), Vec::new());
    for (column, gate) in &rules.gates {
        if let Some(rows) = &gate.must_pass {
            gates.push(must_pass::check(side, column, gate, rows)?);
            continue;
        }
        let figures = bound::figures_of(side, column, gate)?;
        let mut decisions = Vec::new();
        for (kind, bound) in
            [(GateKind::Min, gate.min.map(Bound::Min)), (GateKind::Max, gate.max.map(Bound::Max))]
        {
            let Some(bound @ (Bound::Min(limit) | Bound::Max(limit))) = bound else { continue };
            let decision = figures
                .as_ref()
                .map(|(metric, figures)| bound::check(metric, figures, gate, bound));
            decisions.push((kind, limit, decision));
        }
        decisions.extend(gate.max_drop.map(|limit| (GateKind::MaxDrop, limit, drops.next())));
        for (kind, limit, decision) in decisions {
            let Decision { outcome, reason, test } = match (&figures, decision) {
                (Some((metric, figures)), Some(decision)) => {
                    let Description { defect_at, is_conditional, .. } = metric.description;
                    in_view_of_skipped(decision, figures, defect_at.is_some() && !is_conditional)
                }
                _ => Decision::new(
                    GateOutcome::Undecided,
                    format!("the run has no score named `{column}`"),
                ),
            };
            gates.push(GateResult {
                run: side.run.summary.id.clone(),
                metric: column.clone(),
                outcome,
                reason,
                kind,
                rule: format!("{} = {limit}{}", kind.key(), gate.qualifiers()),
                p: test.and_then(|test| test.adjusted_p),
                detectable: test.and_then(|test| test.detectable),
                rows_needed: test.and_then(|test| test.rows_needed),
                tries: Some(tries.len()).filter(|&tries| tries > 1 && test.is_some()),
                cases: Vec::new(),
            });
        }
    }
    Ok(Checked { gates, needs_more_tries })
}

/// Rows that a metric does not apply to are no defects. But a few scores among many skipped rows
/// more likely mean a missing column than a safe application, unless `when` chose them.
fn in_view_of_skipped(
    mut decision: Decision,
    figures: &evalpipe_store::Figures,
    is_safety: bool,
) -> Decision {
    if decision.outcome != GateOutcome::Passed || figures.skipped <= figures.n {
        return decision;
    }
    let rows = count(figures.n + figures.skipped + figures.errors, "row");
    decision.reason += &format!(". {} of {rows} were skipped", figures.skipped);
    if is_safety && figures.n < FEWEST_AMONG_SKIPPED {
        decision.outcome = GateOutcome::Undecided;
        decision.reason += ", which leaves too few to call it safe. Give them what the metric reads, or gate a `slice` of \
                            the rows that it applies to";
    }
    decision
}

/// Turns failures into "undecided", since they may have another cause than the application.
pub fn hold_back<'g>(gates: impl IntoIterator<Item = &'g mut GateResult>, why: &str) {
    for gate in gates.into_iter().filter(|gate| gate.outcome == GateOutcome::Failed) {
        gate.outcome = GateOutcome::Undecided;
        gate.reason = format!("{}. {why}", gate.reason);
    }
}

fn outcome(outcome: stats::Outcome) -> GateOutcome {
    match outcome {
        stats::Outcome::Passed => GateOutcome::Passed,
        stats::Outcome::Failed => GateOutcome::Failed,
        stats::Outcome::Undecided => GateOutcome::Undecided,
    }
}
