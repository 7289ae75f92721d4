//! Running only some of a pipeline's rows: those that failed last time, or those that match.

use std::collections::HashSet;

use evalpipe_analysis::{ScoredRun, case_name};
use evalpipe_config::Pipeline;
use evalpipe_core::{Error, Progress, Result, count, interface};
use evalpipe_engine::{Data, Plan};
use evalpipe_prompt::Expr;
use evalpipe_store::Run;
use serde::Serialize;

use super::RunOptions;
use super::prepare::prepare;

/// What the command line says about which rows to run. A row must meet all that is given.
#[derive(Clone, Default)]
pub struct RowChoice {
    /// Those that did not pass when the experiment last ran them.
    pub failed: bool,
    /// An expression that is true for the rows to keep.
    pub filter: Option<String>,
    pub ids: Vec<String>,
}

/// A row as a test runner lists it before the run.
#[derive(Serialize)]
pub struct ListedCase {
    pub id: String,
    pub name: String,
}

/// The tests that a run would have.
#[derive(Serialize)]
pub struct Listing {
    /// Empty without a `must_pass` gate.
    pub cases: Vec<ListedCase>,
}

impl RowChoice {
    pub(super) fn is_all(&self) -> bool {
        !self.failed && self.filter.is_none() && self.ids.is_empty()
    }
}

/// Leaves the chosen rows, and then only as many as the limit allows.
pub(super) fn narrow(plan: &Plan, data: &mut Data, options: &RunOptions) -> Result<()> {
    let choice = &options.rows;
    if choice.is_all() {
        return Ok(());
    }
    let in_filter =
        |message: String| Error::Input(format!("{}: {message}", interface::option("filter")));
    let filter = choice.filter.as_deref().map(Expr::compile).transpose().map_err(in_filter)?;
    let failed =
        if choice.failed { last_failures(plan, data, options.resume.is_some())? } else { None };
    let ids: HashSet<_> = choice.ids.iter().map(String::as_str).collect();

    let (mut keep, mut room) =
        (Vec::with_capacity(data.rows()), options.limit.unwrap_or(usize::MAX));
    data.each_row(|id, row| {
        let is_named = (ids.is_empty() || ids.contains(id))
            && failed.as_ref().is_none_or(|failed| failed.contains(id));
        let is_kept =
            room > 0 && is_named && filter.as_ref().map_or(Ok(true), |filter| filter.holds(row))?;
        room -= usize::from(is_kept);
        keep.push(is_kept);
        Ok(())
    })?;
    if keep.contains(&true) {
        data.keep_chosen(&keep);
        return Ok(());
    }
    let columns = data.dataset.columns();
    let mut needed =
        filter.iter().flat_map(|filter| &filter.variables).filter(|variable| variable.is_needed);
    Err(match needed.find(|variable| columns.find(&variable.name).is_none()) {
        Some(unknown) => {
            in_filter(format!("no row matches. {}", columns.instead_of(&unknown.name)))
        }
        None => Error::Input(format!("no row of {} is among those chosen", data.about.path)),
    })
}

/// `None` where no row of the data failed, so that all are run and a pass means what it says.
fn last_failures(plan: &Plan, data: &Data, is_resuming: bool) -> Result<Option<HashSet<String>>> {
    let experiment = plan.pipeline().experiment();
    let is_ours = |runs: &Vec<Run>| {
        runs[0].summary.experiment == experiment && runs[0].summary.data.shard.is_none()
    };
    let has_gates = |run: &Run| !run.summary.gates.is_empty();
    let mut history = plan.executor.store.history()?.filter(is_ours).peekable();
    // The run to resume chose its rows by the one before it.
    history.next_if(|runs| is_resuming && runs.iter().any(Run::is_resumable));
    // A row's latest result counts, so a run on other rows hides no failure.
    let (mut failed, mut seen) = (HashSet::new(), HashSet::new());
    for runs in history.filter(|runs| runs.iter().all(Run::has_results)) {
        let (is_gated, is_whole) = (runs.iter().any(has_gates), runs[0].summary.data.is_whole);
        let mut ids = Vec::new();
        for run in runs.into_iter().filter(|run| !is_gated || has_gates(run)) {
            let scored = ScoredRun::load(run)?;
            let unseen = scored.failed_ids()?.into_iter().filter(|id| !seen.contains(*id));
            failed.extend(unseen.map(str::to_owned));
            ids.extend(scored.table.ids.iter().flatten().map(str::to_owned));
        }
        if is_whole {
            break;
        }
        seen.extend(ids);
    }
    let found = data.ids.iter().flatten().filter(|id| failed.contains(*id)).count();
    if found == 0 {
        tracing::info!("none of these rows failed last time, so all are run");
        return Ok(None);
    }
    tracing::info!("running the {} that failed last time", count(found, "row"));
    Ok(Some(failed))
}

/// Checks the pipeline as a dry run does, and calls nothing.
pub async fn list_cases(
    pipeline: Pipeline,
    options: &RunOptions,
    progress: &Progress,
) -> Result<Listing> {
    let prepared = prepare(pipeline, options, true, progress).await?;
    let (workloads, mut cases) = (&prepared.workloads, Vec::new());
    if prepared.plan.pipeline().rules.gates.iter().any(|(_, gate)| gate.must_pass.is_some()) {
        workloads[0].data.each_row(|id, row| {
            cases.push(ListedCase { id: id.to_owned(), name: case_name(id, row) });
            Ok(())
        })?;
    }
    Ok(Listing { cases })
}
