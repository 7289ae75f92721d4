//! The `run` command: plan, read, pay, score, compare, gate, store, track.

pub(crate) mod attempt;
mod chosen;
pub(crate) mod conclude;
mod dry;
mod early_stop;
pub(crate) mod finish;
mod judges;
pub(crate) mod manifest;
pub(crate) mod origin;
pub(crate) mod prepare;
pub(crate) mod publish;
mod race;
mod recorded;
pub(crate) mod rescore;
mod resume;
mod side_run;
mod tries;
mod units;

use std::path::PathBuf;
use std::sync::Arc;

use evalpipe_config::Pipeline;
use evalpipe_core::{Progress, Result, interface};
use evalpipe_report::Report;
use evalpipe_store::{GateOutcome, Shard};
use evalpipe_worker::Caller;

use self::prepare::{Prepared, prepare};
use crate::baseline::{Baseline, Candidate, Choice, Request};
use crate::notifier::Notifier;

pub(crate) use self::attempt::Attempt;
pub use self::chosen::{RowChoice, list_cases};
pub use self::dry::dry_run;
pub(crate) use self::finish::Gated;
pub(crate) use self::manifest::Manifest;
pub(crate) use self::origin::summaries;
pub(crate) use self::prepare::{workloads, workloads_of_each};

/// What the command line says about a run.
#[derive(Clone, Default)]
pub struct RunOptions {
    /// In place of the pipeline's data, and relative to the working directory.
    pub data: Option<String>,
    pub out: Option<PathBuf>,
    pub limit: Option<usize>,
    pub rows: RowChoice,
    /// The variants to run; all if empty.
    pub variants: Vec<String>,
    pub baseline: Option<String>,
    /// A run whose stored responses are scored again.
    pub responses: Option<String>,
    /// `Some(None)` is the pipeline's latest unfinished run.
    pub resume: Option<Option<String>>,
    /// What the author says about the run.
    pub note: Option<String>,
    pub no_cache: bool,
    pub early_stop: bool,
    /// The score on which the variants race.
    pub race: Option<String>,
    /// Takes the results of unchanged steps from earlier runs.
    pub reuse: bool,
    /// Learns which files the run depends on.
    pub watched: Option<Arc<crate::Watched>>,
    pub scheduled: bool,
    pub shard: Option<Shard>,
    /// The program that started this one, if it serves functions.
    pub caller: Option<Caller>,
}

impl RunOptions {
    /// Someone's trial, or one shard, says nothing about the condition that the team is following.
    fn is_news(&self) -> bool {
        let is_trial = self.limit.is_some()
            || !self.rows.is_all()
            || self.baseline.is_some()
            || self.responses.is_some()
            || self.reuse
            || self.race.is_some();
        self.shard.is_none() && (self.scheduled || !is_trial)
    }
}

/// Needs a multi-threaded runtime: the passes that only compute block the calling thread.
pub async fn run(pipeline: Pipeline, options: &RunOptions, progress: &Progress) -> Result<Report> {
    let notifier = Notifier::new(&pipeline, options.scheduled).filter(|_| options.is_news());
    let result = run_unannounced(pipeline, options, progress).await;
    if let Some(notifier) = notifier {
        notifier.announce(&result, progress).await;
    }
    result
}

pub(crate) async fn run_unannounced(
    pipeline: Pipeline,
    options: &RunOptions,
    progress: &Progress,
) -> Result<Report> {
    let (folder, env) = (pipeline.folder.clone(), pipeline.env.clone());
    let git = tokio::task::spawn_blocking(move || evalpipe_why::git::inspect(&folder, &env));
    let Prepared { project, plan, workloads } = prepare(pipeline, options, false, progress).await?;
    let mut rules = plan.pipeline().rules.clone();
    if options.race.is_some() && !std::mem::take(&mut rules.gates).is_empty() {
        tracing::warn!(
            "a race checks no gate. To gate its winner, run that with {}",
            interface::option("variant")
        );
    }
    let rules = &rules;
    let mut summaries =
        origin::summaries(&plan, &workloads, git.await.ok().flatten(), options.scheduled);
    for summary in &mut summaries {
        summary.data.is_whole &= options.race.is_none();
    }
    let resume::Resumed { runs: unfinished, is_superseded } =
        resume::find(&project, &plan, &summaries, options, progress).await?;

    let note = options
        .note
        .as_ref()
        .map(|note| plan.env().redact(&evalpipe_core::mask_secrets(note)).into_owned());
    let note = note.or_else(|| unfinished.first()?.summary.note.clone());
    summaries.iter_mut().for_each(|summary| summary.note.clone_from(&note));
    let is_pairwise = plan.metrics.iter().any(|metric| metric.is_pairwise());
    // Only a baseline shows that the model behind a name has changed.
    let watches_models = options.scheduled && !plan.all_models().is_empty();
    let needs_one = rules.needs_baseline() || options.early_stop || is_pairwise || watches_models;
    let candidates: Vec<_> = (summaries.iter().zip(&workloads))
        .map(|(summary, workload)| Candidate { summary, ids: workload.data.ids.clone() })
        .collect();
    let resumed = unfinished.first().map(|run| run.summary.group.id.clone());
    let request = Request {
        project: &project,
        rules,
        folder: &plan.pipeline().folder,
        given: options.baseline.as_deref(),
        is_needed: needs_one,
        resumed: resumed.as_deref(),
    };
    let mut choices = match options.shard {
        _ if options.race.is_some() => vec![Choice::fixed(Baseline::Nothing); workloads.len()],
        // Shards are compared and gated once they are merged.
        Some(_) if !is_pairwise => vec![Choice::fixed(Baseline::Nothing); workloads.len()],
        _ => request.choose(&candidates, progress).await?,
    };
    for standing in choices.iter_mut().filter_map(|choice| choice.standing.as_mut()) {
        standing.may_update &= !is_superseded;
    }
    if is_pairwise
        && matches!(choices[..], [Choice { baseline: Baseline::Nothing | Baseline::FirstRun, .. }])
    {
        tracing::warn!(
            "a pairwise judge needs a baseline or a second variant, and there is none yet"
        );
    }
    if options.shard.is_some() && !rules.gates.is_empty() {
        tracing::info!("a shard is not gated; `evalpipe merge` applies the gates");
    }
    let attempt = Attempt {
        project: &project,
        plan: &plan,
        rules,
        workloads: &workloads,
        choices: &choices,
        options,
    };
    let mut gated = attempt.run(summaries.clone(), unfinished, !options.no_cache).await?;
    judges::doubt_bounds(&request, &candidates, &mut gated.runs, progress).await?;

    let mut gates = gated.runs.iter().flat_map(|side| &side.run.summary.gates);
    let has_failed = gates.any(|gate| gate.outcome == GateOutcome::Failed);
    let mut tracking_error = None;
    if options.scheduled && has_failed && gated.runs.iter().any(|side| side.run.has_journal()) {
        tracing::warn!("a gate failed, so the run is repeated without the cache to confirm it");
        let mut first = gated;
        first.runs.iter().try_for_each(|side| side.run.save())?;
        first.locks.clear();
        gated = attempt.run(origin::renewed(summaries.clone()), Vec::new(), false).await?;
        judges::doubt_bounds(&request, &candidates, &mut gated.runs, progress).await?;
        conclude::confirm(&mut first.runs, &mut gated.runs)?;
        let mut runs = Vec::from_iter(first.runs.into_iter().map(|side| side.run));
        tracking_error = publish::track(&project, &mut runs, progress).await?;
    }
    let mut report = gated.finish(&project, rules, options.out.as_deref(), progress).await?;
    options.watched.iter().for_each(|watched| watched.add(plan.files()));
    plan.close().await;
    if options.scheduled && plan.pipeline().config.schedule.why {
        Box::pin(project.explain_failures(plan.pipeline(), &mut report, progress)).await?;
    }
    Ok(Report { tracking_error: report.tracking_error.clone().or(tracking_error), ..report })
}
