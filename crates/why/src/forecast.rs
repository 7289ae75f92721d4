//! `--dry-run`: the experiments that one cause would take, and their cost.

use evalpipe_store::{ChangeKind, Explanation, PlannedStep, StepKind, Suspect, TrialPlan};

use crate::case::{Case, Runs};
use crate::chain::Link;
use crate::edits::has_application;
use crate::sample::Sample;
use crate::search::{CONTROLS, PROBE_SIZE, Side};

/// Nothing is checked out, started or sent.
pub(crate) fn plan(
    runs: &Runs,
    case: &Case,
    sample: &Sample,
    links: &[Link],
    so_far: &Explanation,
) -> TrialPlan {
    let run = runs.summary(Side::Candidate);
    let has = |kind| so_far.changes.iter().any(|change| change.kind == kind);
    let (look, mirror) = (sample.look_size(), sample.risen.len().min(sample.look_size() / 2));
    let can_ask = has_application(run) && !sample.fallen.is_empty();
    let locating = |links: usize| {
        links.next_power_of_two().ilog2() as usize * (PROBE_SIZE + CONTROLS[0]) + 2 * look
    };
    let all = [
        (StepKind::RescoreBaseline, case.needs_rescoring(runs), runs.shared().count()),
        (StepKind::Noise, can_ask, (look + CONTROLS[0]) * if links.is_empty() { 1 } else { 2 }),
        (StepKind::Data, can_ask && has(ChangeKind::Data), look),
        (StepKind::Judge, !sample.fallen.is_empty(), look + mirror),
        (StepKind::Provider, can_ask, mirror),
        (StepKind::Bisect, can_ask && links.len() > 1, locating(links.len())),
        (StepKind::Prompt, can_ask && has(ChangeKind::Prompt), locating(4)),
    ];
    let steps = Vec::from_iter(
        all.into_iter()
            .filter(|(_, applies, _)| *applies)
            .map(|(step, _, calls)| PlannedStep { step, calls }),
    );
    let calls = steps.iter().map(|step| step.calls).sum();
    // Judges are asked afresh, so what the run had from the cache is paid for now.
    let rows_asked = run.rows * run.gates.iter().filter_map(|gate| gate.tries).max().unwrap_or(1);
    let requests =
        (run.usage.requests + run.usage.cached) as f64 * calls as f64 / rows_asked as f64;
    TrialPlan {
        commits: links.iter().filter(|link| matches!(link.suspect, Suspect::Commit { .. })).count(),
        cost: run.usage.cost.map(|cost| cost * requests / run.usage.requests.max(1) as f64),
        requests: requests.ceil() as u64,
        steps,
        calls,
    }
}
