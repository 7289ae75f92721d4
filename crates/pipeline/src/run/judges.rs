//! Having one snapshot of each judge score both sides, when a provider has swapped it.

use std::collections::BTreeSet;
use std::sync::Arc;

use evalpipe_analysis::{Member, ScoredRun};
use evalpipe_core::{Progress, Result};
use evalpipe_engine::{PassEnd, Plan, VariantRun};
use evalpipe_store::{GateKind, GateOutcome, GateResult};

use super::conclude::hold_back_for_judges;
use super::rescore::has_other_judges;
use crate::baseline::{Candidate, Choice, Request};

/// Judges again whatever came from the cache of a snapshot that may no longer answer, where that
/// differs from another row's or from the baseline's. Gives how the pass ended, if one was needed.
pub(super) async fn align(
    plan: &Arc<Plan>,
    variant_runs: &Arc<[VariantRun]>,
    choices: &[Choice],
) -> Result<Option<PassEnd>> {
    let mut is_due = false;
    for (at, metric) in plan.metrics.iter().enumerate() {
        let models = &metric.judges();
        if models.is_empty() {
            continue;
        }
        let names: BTreeSet<_> = variant_runs
            .iter()
            .flat_map(|variant_run| variant_run.snapshots(plan).swap_remove(at))
            .collect();
        let mut baselines = choices.iter().filter_map(|choice| choice.baseline.stored());
        let differs_from_baseline = baselines.any(|stored| {
            stored.members.iter().all(|member| has_other_judges(&member.side.run, metric, &names))
        });
        if (names.len() <= models.len() && !differs_from_baseline)
            || models.iter().any(|model| model.is_batched())
        {
            continue;
        }
        for model in models {
            model.require_current();
        }
        let is_current = |name: &String| models.iter().any(|model| model.is_current(name));
        for variant_run in variant_runs
            .iter()
            .filter(|variant_run| !variant_run.snapshots(plan)[at].iter().all(is_current))
        {
            variant_run.forget_judgements(&metric.key);
            is_due = true;
        }
    }
    if !is_due {
        return Ok(None);
    }
    tracing::info!(
        "a judge's snapshot has changed, so the replies of the old one are asked for again"
    );
    plan.run(variant_runs, None).await.map(Some)
}

/// A bound that fails under a new snapshot of its judge may say nothing about the application.
pub(super) async fn doubt_bounds(
    request: &Request<'_>,
    candidates: &[Candidate<'_>],
    sides: &mut [ScoredRun],
    progress: &Progress,
) -> Result<()> {
    let is_failed_bound =
        |gate: &GateResult| gate.outcome == GateOutcome::Failed && gate.kind != GateKind::MaxDrop;
    for (candidate, side) in candidates.iter().zip(sides) {
        let summary = &side.run.summary;
        if !summary
            .gates
            .iter()
            .any(|gate| is_failed_bound(gate) && !summary.judged_by(&gate.metric).is_empty())
        {
            continue;
        }
        let earned = Request { given: Some("baseline"), ..*request };
        let choices = earned.choose(std::slice::from_ref(candidate), progress).await?;
        let Some(stored) = choices[0].baseline.stored() else { continue };
        let is_earlier = |member: &&Member| member.id() != summary.id;
        if let Some(latest) = stored.members.iter().rev().find(is_earlier) {
            let mut gates = summary.gates.clone();
            hold_back_for_judges(
                gates.iter_mut().filter(|gate| is_failed_bound(gate)),
                &latest.side.run,
                &side.run,
            );
            side.run.summary.gates = gates;
        }
    }
    Ok(())
}
