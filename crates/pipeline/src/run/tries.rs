//! Asking variants again while a gate sees a drop and its evidence is short.
//!
//! A further try scores only the gated metrics. It serves the gates alone, so the run's own results
//! and means stay those of its first pass.

use std::sync::Arc;

use evalpipe_core::{Result, Usage};
use evalpipe_engine::{Metric, Plan, VariantRun, Workload};
use evalpipe_llm::HaltKind;
use evalpipe_stats::Look;
use evalpipe_store::{GateOutcome, GateResult, Shortfall, Status};

use super::conclude::Verdicts;
use super::side_run::SideRun;
use crate::baseline::Baseline;

/// How a pass of further tries ended.
enum Asked {
    Done,
    OverBudget,
    Outage(String),
}

/// Each variant's gates. `stopped` has the gates of any that an early stop ended.
pub(super) async fn decide(
    plan: &Arc<Plan>,
    variant_runs: &[VariantRun],
    verdicts: &mut Verdicts<'_>,
    stopped: Vec<Option<Vec<GateResult>>>,
) -> Result<Vec<Vec<GateResult>>> {
    // A batch may take a day, and the run has waited for one already.
    let can_ask: Vec<_> = (variant_runs.iter().zip(&verdicts.tries))
        .map(|(variant_run, tries)| {
            variant_run.workload.variant.as_ref().is_some_and(|variant| !variant.steps().is_empty())
                && tries[0].run.summary.status == Status::Finished
                && !plan.all_models().iter().any(|model| model.is_batched())
        })
        .collect();
    let check = |verdicts: &Verdicts, position, look| {
        tokio::task::block_in_place(|| verdicts.check(position, look))
    };
    let mut open: Vec<_> =
        (0..variant_runs.len()).filter(|&position| stopped[position].is_none()).collect();
    let mut gates: Vec<Vec<_>> = stopped.into_iter().map(Option::unwrap_or_default).collect();
    let mut look = Look::first(true);
    loop {
        let mut wanting = Vec::new();
        for &position in &open {
            let mut checked =
                check(verdicts, position, if can_ask[position] { look } else { look.last() })?;
            let has_failed = checked.gates.iter().any(|gate| gate.outcome == GateOutcome::Failed);
            if checked.needs_more_tries && has_failed {
                checked = check(verdicts, position, look.last())?;
            }
            wanting.extend(checked.needs_more_tries.then_some(position));
            gates[position] = checked.gates;
        }
        let Some(next) = look.next().filter(|_| !wanting.is_empty()) else { return Ok(gates) };
        let mut asked = wanting.clone();
        let is_against_first = |&position: &usize| {
            matches!(verdicts.choices[position].baseline, Baseline::FirstVariant)
        };
        if can_ask[0] && !wanting.contains(&0) && wanting.iter().any(is_against_first) {
            asked.insert(0, 0);
        }
        tracing::info!(
            "a gate sees a drop that may be chance, so each row gets {} tries",
            next.tries()
        );
        match ask(plan, variant_runs, verdicts, &asked, next.tries()).await? {
            Asked::Done => (open, look) = (wanting, next),
            ending => {
                for position in wanting {
                    let summary = &mut verdicts.tries[position][0].run.summary;
                    if let Asked::Outage(cause) = &ending {
                        summary.fall_short(
                            Shortfall::FurtherTries,
                            format!("a gate needed more tries, which failed: {cause}"),
                        );
                    } else {
                        summary.notes.push(
                            "a gate could have used more tries, but the budget does not cover them"
                                .to_owned(),
                        );
                        gates[position] = check(verdicts, position, look.last())?.gates;
                    }
                }
                return Ok(gates);
            }
        }
    }
}

/// Brings each of the variants at `positions` up to `wanted` tries.
async fn ask(
    plan: &Arc<Plan>,
    variant_runs: &[VariantRun],
    verdicts: &mut Verdicts<'_>,
    positions: &[usize],
    wanted: usize,
) -> Result<Asked> {
    let is_gated = |metric: &Metric| {
        let summary = &verdicts.tries[positions[0]][0].run.summary;
        let key_of = |column| summary.metrics.get(column)?.metric.as_ref();
        verdicts.rules.drop_gates().any(|(column, _)| key_of(column) == Some(&metric.key))
    };
    let active = plan.with_metrics_read(plan.metrics.iter().map(is_gated).collect());
    let mut needed = Usage::default();
    for &position in positions {
        let first = variant_runs[position].workload.usage()?;
        // Judges are asked afresh, so what the first pass had from the cache is paid for now.
        let calls = first.requests + first.cached;
        let cost = first.cost.map(|cost| cost * calls as f64 / first.requests.max(1) as f64);
        for _ in verdicts.tries[position].len()..wanted {
            needed += Usage { requests: calls, cost, ..Usage::default() };
        }
    }
    if !plan.executor.clients.can_afford(needed) {
        return Ok(Asked::OverBudget);
    }
    for number in 2..=wanted {
        let due: Vec<_> = positions
            .iter()
            .copied()
            .filter(|&position| verdicts.tries[position].len() < number)
            .collect();
        let Some(&first) = due.first() else { continue };
        // A cached judgement would repeat the first try's noise as if it were new evidence.
        plan.open_cache(
            &format!("{}-try-{number}", verdicts.tries[first][0].run.summary.group.id),
            false,
        )?;
        let (mut runs, mut fresh) = (Vec::new(), Vec::new());
        for &position in &due {
            let run = &verdicts.tries[position][0].run;
            let side_run = SideRun::new(run, &format!("try-{number}"), &run.summary)?;
            fresh.push(side_run.variant_run(
                plan,
                Workload {
                    active: active.clone(),
                    reusable: None,
                    ..variant_runs[position].workload.clone()
                },
            )?);
            runs.push(side_run);
        }
        let fresh: Arc<[VariantRun]> = fresh.into();
        let ended = plan.run(&fresh, None).await?;
        let mut outage = None;
        for ((position, side_run), variant_run) in due.into_iter().zip(runs).zip(fresh.iter()) {
            let side = side_run.score(plan, variant_run, &ended)?;
            verdicts.tries[position][0].run.summary.usage += variant_run.workload.usage()?;
            outage =
                outage.or(ended.cause(variant_run)).or(side.run.summary.problems.first().cloned());
            verdicts.tries[position].push(side);
        }
        match (outage, &ended.halt) {
            (_, Some(halt)) if halt.kind == HaltKind::Budget => return Ok(Asked::OverBudget),
            (Some(cause), _) => return Ok(Asked::Outage(cause)),
            (None, _) => {}
        }
    }
    Ok(Asked::Done)
}
