//! The `run` command: plan, read, pay, score, compare, gate, store, track.

mod attempt;
pub(crate) mod conclude;
mod crashes;
mod dry;
mod early_stop;
mod judges;
mod lane;
pub(crate) mod origin;
mod paid;
pub(crate) mod publish;
mod recorded;
pub(crate) mod rescore;
mod resume;
mod row;
mod side_run;
mod tries;

use std::path::PathBuf;
use std::sync::Arc;

use evalpipe_store::{Comparison, GateOutcome, GateResult, Run, Scope, Shard, Status, Summary};
use serde::Serialize;

use self::attempt::Attempt;
pub use self::dry::{Forecast, dry_run};
pub(crate) use self::row::{Unfinished, score_paid};
use crate::baseline::{self, Baseline, Candidate, Choice, Request};
use crate::compare::{Rank, Side};
use crate::config::Rules;
use crate::data::{Data, Edits, Selection};
use crate::plan::{Plan, PlanOptions};
use crate::score::Job;
use crate::variant::{Source, Variant};
use crate::{Ending, Error, Pipeline, Project, Result, Watch};

#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// In place of the pipeline's data, and relative to the working directory.
    pub data: Option<String>,
    pub out: Option<PathBuf>,
    pub limit: Option<usize>,
    /// The variants to run; all if empty.
    pub variants: Vec<String>,
    pub baseline: Option<String>,
    /// A run whose stored responses are scored again.
    pub responses: Option<String>,
    /// `Some(None)` is the pipeline's latest unfinished run.
    pub resume: Option<Option<String>>,
    pub no_cache: bool,
    pub early_stop: bool,
    pub scheduled: bool,
    pub shard: Option<Shard>,
    /// Makes the HTML page that goes to the tracking server with each run.
    pub render: Option<Render>,
}

pub type Render = fn(&[Run], &evalpipe_core::Env) -> Result<String>;

/// What `run --json` prints.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub runs: Vec<Summary>,
    pub comparisons: Vec<Comparison>,
    pub gates: Vec<GateResult>,
    /// With three or more variants.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ranking: Vec<Rank>,
    /// Why the tracking server lacks the runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracking_error: Option<String>,
    /// Where each of `runs` has its files.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub folders: Vec<String>,
    /// Whether `--resume` would have anything to do.
    #[serde(skip)]
    pub is_resumable: bool,
}

impl Report {
    pub fn of(runs: &[Run]) -> Report {
        let summaries = || runs.iter().map(|run| &run.summary);
        Report {
            runs: summaries().cloned().collect(),
            comparisons: summaries().filter_map(|summary| summary.comparison.clone()).collect(),
            gates: summaries().flat_map(|summary| summary.gates.clone()).collect(),
            folders: runs.iter().map(|run| run.folder.display().to_string()).collect(),
            is_resumable: runs.iter().any(resume::is_unfinished),
            ..Default::default()
        }
    }

    pub fn ending(&self) -> Ending {
        match self.gates.iter().map(|gate| gate.outcome).max() {
            Some(GateOutcome::Failed) => Ending::GateFailed,
            Some(GateOutcome::Undecided) => Ending::Incomplete,
            _ if self.runs.iter().any(|run| run.status == Status::Incomplete) => Ending::Incomplete,
            _ if self.tracking_error.is_some() => Ending::NotTracked,
            _ => Ending::Success,
        }
    }
}

/// Needs a multi-threaded runtime: the passes that only compute block the calling thread.
pub async fn run(pipeline: Pipeline, options: &RunOptions, watch: &Watch) -> Result<Report> {
    let herald = crate::notify::Herald::new(&pipeline, options);
    let result = run_unannounced(pipeline, options, watch).await;
    herald.announce(&result, watch).await;
    result
}

pub(crate) async fn run_unannounced(
    pipeline: Pipeline,
    options: &RunOptions,
    watch: &Watch,
) -> Result<Report> {
    let (folder, env) = (pipeline.folder.clone(), pipeline.env.clone());
    let git = tokio::task::spawn_blocking(move || crate::git::inspect(&folder, &env));
    let (plan, jobs) = prepare(pipeline, options, false, watch).await?;
    publish::check_out_folder(&plan, &jobs, options)?;
    let summaries = origin::summaries(&plan, &jobs, git.await.ok().flatten(), options.scheduled);
    let resume::Resumed { runs: unfinished, is_superseded } =
        resume::find(&plan, &summaries, options, watch).await?;

    let is_pairwise = plan.metrics.iter().any(|metric| metric.is_pairwise());
    // Only a baseline shows that the model behind a name has changed.
    let watches_models = options.scheduled && !plan.models.is_empty();
    let needs_one =
        plan.pipeline.rules.needs_baseline() || options.early_stop || is_pairwise || watches_models;
    let candidates: Vec<_> = (summaries.iter().zip(&jobs))
        .map(|(summary, job)| Candidate { summary, ids: job.data.ids.clone() })
        .collect();
    let resumed = unfinished.first().map(|run| run.summary.group.id.clone());
    let request = Request {
        project: &plan.project,
        rules: &plan.pipeline.rules,
        folder: &plan.pipeline.folder,
        given: options.baseline.as_deref(),
        is_needed: needs_one,
        resumed: resumed.as_deref(),
    };
    let mut choices = match options.shard {
        // Shards are compared and gated once they are merged.
        Some(_) if !is_pairwise => vec![Choice::fixed(Baseline::Nothing); jobs.len()],
        _ => request.choose(&candidates, watch).await?,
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
    if options.shard.is_some() && !plan.pipeline.rules.gates.is_empty() {
        tracing::info!("a shard is not gated; `evalpipe merge` applies the gates");
    }
    let attempt = Attempt { plan: &plan, jobs: &jobs, choices: &choices, options, watch };
    let mut done = attempt.run(summaries.clone(), unfinished, !options.no_cache).await?;
    judges::doubt_bounds(&request, &candidates, &mut done.sides, watch).await?;

    let mut gates = done.sides.iter().flat_map(|side| &side.run.summary.gates);
    let has_failed = gates.any(|gate| gate.outcome == GateOutcome::Failed);
    let mut tracking_error = None;
    if options.scheduled && has_failed && done.sides.iter().any(|side| side.run.has_journal()) {
        tracing::warn!("a gate failed, so the run is repeated without the cache to confirm it");
        let mut first = done;
        first.sides.iter().try_for_each(|side| side.run.save())?;
        first.locks.clear();
        done = attempt.run(origin::renewed(summaries.clone()), Vec::new(), false).await?;
        judges::doubt_bounds(&request, &candidates, &mut done.sides, watch).await?;
        conclude::confirm(&mut first.sides, &mut done.sides)?;
        let mut runs = Vec::from_iter(first.sides.into_iter().map(|side| side.run));
        tracking_error = publish::track(&plan.project, &mut runs, options, watch).await?;
    }
    let mut runs = finish(&plan.project, &plan.pipeline.rules, &done.choices, done.sides)?;
    drop(done.locks);
    let tracking_error =
        publish::publish(&plan.project, &mut runs, options, watch).await?.or(tracking_error);
    Ok(Report { ranking: done.ranking, tracking_error, ..Report::of(&runs) })
}

/// Saves gated runs, and what they have shown about their baselines.
pub(crate) fn finish(
    project: &Project,
    rules: &Rules,
    choices: &[Choice],
    sides: Vec<Side>,
) -> Result<Vec<Run>> {
    for (side, choice) in sides.iter().zip(choices) {
        side.run.save()?;
        tokio::task::block_in_place(|| baseline::update(project, rules, choice, side))?;
    }
    Ok(sides.into_iter().map(|side| side.run).collect())
}

/// The plan, and a job for each run that it makes.
async fn prepare(
    pipeline: Pipeline,
    options: &RunOptions,
    is_dry: bool,
    watch: &Watch,
) -> Result<(Arc<Plan>, Vec<Job>)> {
    let is_recorded = recorded::applies(&pipeline);
    let variants =
        (options.responses.is_none() && !is_recorded).then_some(options.variants.as_slice());
    let plan = watch
        .unless_stopped(Plan::new(
            pipeline,
            PlanOptions { is_dry, variants, shard: options.shard },
            watch,
        ))
        .await??;
    let selection = Selection { limit: options.limit };
    let mut is_taught = false;
    // Metrics learn from all the rows, so that a row scores the same in any shard.
    let mut ready = |mut data: Data| {
        if !std::mem::replace(&mut is_taught, true) {
            data.teach(&plan)?;
        }
        options.shard.into_iter().for_each(|shard| data.keep_shard(shard));
        Ok::<_, Error>(Arc::new(data))
    };
    let job = |data, variant| Job {
        data,
        variant,
        journal: None,
        active: vec![true; plan.metrics.len()],
    };
    let jobs = match &options.responses {
        None if is_recorded => tokio::task::block_in_place(|| {
            let loaded = recorded::load(&plan, options, selection, watch)?.into_iter();
            loaded
                .map(|(data, variant)| Ok(job(ready(data)?, Some(variant))))
                .collect::<Result<_>>()
        })?,
        None => {
            let data = tokio::task::block_in_place(|| {
                ready(Data::load(&plan, options.data.as_deref(), selection, watch)?)
            })?;
            match plan.variants.as_slice() {
                [] => vec![job(data, None)],
                variants => variants
                    .iter()
                    .map(|variant| job(data.clone(), Some(variant.clone())))
                    .collect(),
            }
        }
        Some(text) => {
            let experiment = plan.pipeline.experiment();
            let own = Scope { experiment: Some(&experiment), ..Default::default() };
            let mut runs = match plan.project.resolve(text, own).await {
                Err(Error::Input(_)) => plan.project.resolve(text, Scope::default()).await?,
                found => found?,
            };
            runs.retain(|run| {
                options.variants.is_empty()
                    || run
                        .summary
                        .variant
                        .as_ref()
                        .is_some_and(|name| options.variants.contains(name))
            });
            if runs.is_empty() {
                return Err(Error::Input(format!(
                    "`{text}` has no variant `{}`",
                    options.variants.join("`, `")
                )));
            }
            // Variants share a data file. Those of a simulation do not, and theirs is never the pipeline's.
            let edited =
                tokio::task::block_in_place(|| crate::data::edited(&plan, &runs[0], watch))?;
            let edits = edited.as_ref().map(Edits::AllColumns);
            let of_run = |run: &Run| {
                let (data, _) = Data::of_run(&plan, run, selection, edits, watch)?;
                Ok(job(ready(data)?, Some(stored_variant(run))))
            };
            tokio::task::block_in_place(|| runs.iter().map(of_run).collect::<Result<_>>())?
        }
    };
    Ok((Arc::new(plan), jobs))
}

fn stored_variant(run: &Run) -> Arc<Variant> {
    Arc::new(Variant {
        name: run.summary.variant.clone(),
        repeats: 1,
        source: Source::Stored(Box::new(run.summary.clone())),
    })
}
