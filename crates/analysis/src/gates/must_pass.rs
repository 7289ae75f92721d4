//! `must_pass` gates: one failed case fails the run, with no statistics.

use evalpipe_config::{GateConfig, MustPass};
use evalpipe_core::{Result, count};
use evalpipe_store::{GateKind, GateOutcome, GateResult};

use crate::cases::{Verdicts, describe};
use crate::scored_run::ScoredRun;

/// How many of the cases that did not pass a gate keeps with its result.
const MOST_SHOWN: usize = 20;

pub(super) fn check(
    side: &ScoredRun,
    column: &str,
    gate: &GateConfig,
    rows: &MustPass,
) -> Result<GateResult> {
    let summary = &side.run.summary;
    let result = |outcome, reason, cases| GateResult {
        kind: GateKind::MustPass,
        run: summary.id.clone(),
        metric: column.to_owned(),
        rule: format!("must_pass = {}{}", serde_json::json!(rows), gate.qualifiers()),
        outcome,
        reason,
        cases,
        ..Default::default()
    };
    let Some(verdicts) = Verdicts::of(side, column, gate)? else {
        return Ok(result(
            GateOutcome::Undecided,
            format!("the run has no score named `{column}`"),
            Vec::new(),
        ));
    };
    let [passed, undecided, failed] =
        [GateOutcome::Passed, GateOutcome::Undecided, GateOutcome::Failed]
            .map(|outcome| verdicts.rows_with(outcome));
    let all = count(passed.len() + undecided.len() + failed.len(), "case");
    let (outcome, reason) = match (failed.len(), undecided.len()) {
        (0, 0) if !passed.is_empty() => {
            let skipped = match summary.metrics[column].figures.skipped {
                0 => String::new(),
                rows => format!(", and the metric skipped {}", count(rows, "row")),
            };
            (GateOutcome::Passed, format!("{} of {all} passed{skipped}", passed.len()))
        }
        (0, 0) if !summary.data.is_whole => {
            (GateOutcome::Passed, "it covers none of the rows that were chosen".to_owned())
        }
        (0, 0) => (
            GateOutcome::Undecided,
            "it covers no row: the metric skipped them all, or the gate picks none".to_owned(),
        ),
        (0, open) => (GateOutcome::Undecided, format!("{open} of {all} could not be checked")),
        (failures, 0) => (GateOutcome::Failed, format!("{failures} of {all} failed")),
        (failures, open) => (
            GateOutcome::Failed,
            format!("{failures} of {all} failed, and {open} could not be checked"),
        ),
    };
    let shown = Vec::from_iter(failed.into_iter().chain(undecided).take(MOST_SHOWN));
    Ok(result(outcome, reason, describe(side, &[verdicts], &shown)?))
}
