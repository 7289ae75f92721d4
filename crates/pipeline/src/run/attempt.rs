//! One go at a group of runs, from their folders being made to their summaries being saved.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use evalpipe_analysis::{ScoredRun, summarise};
use evalpipe_config::Rules;
use evalpipe_core::{Error, Result, count, interface};
use evalpipe_engine::{
    Metric, PassEnd, Plan, Unreached, VariantRun, Workload, Written, crashed_rows, write_results,
};
use evalpipe_store::{GateOutcome, Run, RunLock, Shortfall, Status, StepRecord, Summary};
use tokio::task::block_in_place;
use tokio_util::task::AbortOnDropHandle;

use super::conclude::Verdicts;
use super::early_stop::EarlyStop;
use super::finish::Gated;
use super::manifest::Manifest;
use super::race::Race;
use super::rescore::Rescoring;
use super::{RunOptions, judges, tries};
use crate::baseline::{Baseline, Choice};
use crate::project::Project;

/// A run that ends sooner than this is never shown as running, which saves its requests.
const SHOW_RUNNING_AFTER: Duration = Duration::from_secs(1);
/// How long a stopped run tries to tell the tracking server.
const LAST_SYNC: Duration = Duration::from_secs(2);

/// One go at a command's runs. A scheduled run that fails a gate has a second.
#[derive(Clone, Copy)]
pub(crate) struct Attempt<'a> {
    pub project: &'a Project,
    pub plan: &'a Arc<Plan>,
    pub workloads: &'a [Workload],
    pub rules: &'a Rules,
    pub choices: &'a [Choice],
    pub options: &'a RunOptions,
}

impl Attempt<'_> {
    /// Continues `unfinished`, or if that is empty starts the runs that `summaries` describe.
    pub async fn run(
        self,
        summaries: Vec<Summary>,
        unfinished: Vec<Run>,
        reuse_cache: bool,
    ) -> Result<Gated> {
        let early_stop =
            self.options.early_stop.then(|| EarlyStop::new(self)).transpose()?.flatten();
        let race = self.options.race.as_ref().map(|column| Race::new(self, column)).transpose()?;
        self.plan.join_shared_cache(reuse_cache).await?;
        let (mut runs, locks) = self.open(summaries, unfinished)?;
        let tracker = self.project.tracker.clone().filter(|_| self.options.shard.is_none());
        if let Some(tracker) = &tracker {
            runs.iter().try_for_each(|run| tracker.claim(run))?;
        }
        let showing = tracker.clone().map(|tracker| {
            let runs = runs.clone();
            AbortOnDropHandle::new(tokio::spawn(async move {
                tokio::time::sleep(SHOW_RUNNING_AFTER).await;
                tracker.begin(&runs).await;
            }))
        });
        self.plan.open_cache(&runs[0].summary.group.id, reuse_cache)?;
        let result = self.work(&runs, early_stop, race).await;
        let result = self.record_steps(&runs).and(result);
        self.plan.executor.close_cache();
        self.plan.executor.share_replies().await;
        drop(showing);

        let error = match result {
            Ok(done) => return Ok(Gated { locks, ..done }),
            Err(error) => error,
        };
        for run in &mut runs {
            run.summary.status = Status::Interrupted;
            (run.summary.shortfall, run.summary.problems) =
                (Some(Shortfall::Halted), vec![error.to_string()]);
            // Where this fails, the released lock says the same.
            let _ = run.save();
        }
        drop(locks);
        if let Some(tracker) = tracker {
            // A later `sync` catches up.
            let _ = tokio::time::timeout(LAST_SYNC, tracker.sync(&mut runs)).await;
        }
        Err(if matches!(error, Error::Stopped(_)) {
            Error::Stopped(Some(runs[0].summary.id.clone()))
        } else {
            error
        })
    }

    fn open(
        self,
        summaries: Vec<Summary>,
        unfinished: Vec<Run>,
    ) -> Result<(Vec<Run>, Vec<RunLock>)> {
        if let Some(run) = unfinished.first() {
            tracing::info!("resuming run {}", run.summary.id);
            let has_errors = |run: &Run| run.summary.shortfall == Some(Shortfall::RowErrors);
            if unfinished.iter().any(has_errors) && !self.plan.all_models().is_empty() {
                self.plan.executor.store.cache(&run.summary.group.id, true)?.forget_unusable()?;
            }
        }
        let mut unfinished = unfinished.into_iter();
        let open = |(mut summary, choice): (Summary, &Choice)| {
            summary.held_to = choice.held_to();
            let (run, lock) = match unfinished.next() {
                None => self.plan.executor.store.create_run(summary)?,
                Some(mut run) => {
                    let lock = run.lock()?;
                    let Summary { id, group, started, tracking, origin, .. } = run.summary;
                    run.summary = Summary { id, group, started, tracking, ..summary };
                    run.summary.origin.served_by = origin.served_by;
                    run.summary.origin.is_reused |= origin.is_reused;
                    run.summary.data.is_whole &= !origin.is_reused;
                    run.save()?;
                    (run, lock)
                }
            };
            run.save_source(
                self.plan.pipeline().file_name(),
                self.plan.pipeline().source().as_bytes(),
            )?;
            self.plan
                .sources
                .iter()
                .try_for_each(|(name, content)| run.save_source(name, content))?;
            evalpipe_why::keep_edits(&run, &self.plan.pipeline().folder, self.plan.env())?;
            Ok((run, lock))
        };
        summaries.into_iter().zip(self.choices).map(open).collect()
    }

    async fn work(
        self,
        runs: &[Run],
        mut early_stop: Option<EarlyStop>,
        mut race: Option<Race>,
    ) -> Result<Gated> {
        let Attempt { plan, rules, .. } = self;
        let mut choices = self.choices.to_vec();
        let variant_run = |((position, workload), run): ((usize, &Workload), &Run)| {
            let opponent = match self.options.scheduled
                && self.options.baseline.is_none()
                && self.rules.compare.baseline.is_none()
            {
                true if runs.len() > 1 => Baseline::among_variants(position, runs.len()),
                _ => choices[position].baseline.clone(),
            };
            let is_active =
                |metric: &Metric| !(metric.is_pairwise() && matches!(opponent, Baseline::IsFirst));
            VariantRun::new(
                plan,
                Workload {
                    active: plan.metrics.iter().map(is_active).collect(),
                    ..workload.clone()
                },
                opponent.as_opponent(),
                run,
            )
        };
        let variant_runs: Arc<[VariantRun]> =
            self.workloads.iter().enumerate().zip(runs).map(variant_run).collect::<Result<_>>()?;
        if let Some(stop) = &mut early_stop {
            stop.use_baselines(plan, &self.rescored(&choices, &variant_runs, runs).await?)?;
        }
        let steering =
            early_stop.as_mut().map(|stop| stop as _).or(race.as_mut().map(|race| race as _));
        let mut ended = plan.run(&variant_runs, steering).await?;
        let stopped =
            |position: usize| early_stop.as_ref()?.gates(position, &runs[position].summary.id);
        let stopped: Vec<_> = (0..runs.len()).map(stopped).collect();
        if ended.is_complete() && race.is_none() && stopped.iter().all(Option::is_none) {
            ended = judges::align(plan, &variant_runs, &choices).await?.unwrap_or(ended);
        }
        if let Some(halt) = ended.halt.as_ref().filter(|halt| halt.is_refusal()) {
            return Err(halt.clone().into());
        }

        choices = self.rescored(&choices, &variant_runs, runs).await?;

        let mut scored = Vec::new();
        for (position, (variant_run, run)) in variant_runs.iter().zip(runs).enumerate() {
            let reached = early_stop.as_ref().and_then(|stop| stop.reached(position));
            let reached = reached.or_else(|| race.as_ref()?.reached(position));
            let is_cut_short = reached.is_some();
            let mut side =
                block_in_place(|| self.score(variant_run, run.clone(), &ended, reached))?;
            let (summary, baseline) = (&mut side.run.summary, &choices[position].baseline);
            summary.usage += baseline.usage();
            let has_failed =
                stopped[position].iter().flatten().any(|gate| gate.outcome == GateOutcome::Failed);
            if has_failed && is_cut_short {
                summary.status = Status::StoppedEarly;
            }
            if let Some(cause) = baseline.stored().and_then(|stored| stored.problem.as_ref())
                && summary.status == Status::Finished
            {
                summary.fall_short(
                    Shortfall::Baseline,
                    format!("the baseline could not be scored again: {cause}"),
                );
            }
            scored.push(vec![side]);
        }
        plan.executor.progress.stage("Comparing", None);
        let mut verdicts = Verdicts {
            rules,
            choices: &choices,
            tries: scored,
            shares_alpha: early_stop.is_some(),
        };
        let is_whole_race = ended.is_complete()
            && variant_runs.iter().all(|variant_run| variant_run.halt.get().is_none());
        let race = race.map(|race| race.result(is_whole_race));
        if let Some(race) = race.as_ref().filter(|race| race.winner.is_none()) {
            let unscored =
                format!("no variant has a number for `{}`, so the race has no winner", race.metric);
            for (scored, variant_run) in
                verdicts.tries.iter_mut().flatten().zip(variant_runs.iter())
            {
                if scored.run.summary.problems.is_empty()
                    && (is_whole_race || ended.cause(variant_run).is_some())
                {
                    scored.run.summary.fall_short(
                        Shortfall::Halted,
                        ended.cause(variant_run).unwrap_or(unscored.clone()),
                    );
                }
            }
        }
        let gates = tries::decide(plan, &variant_runs, &mut verdicts, stopped).await?;
        let (runs, decision) = block_in_place(|| verdicts.conclude(gates, race))?;
        Ok(Gated { runs, choices, decision, locks: Vec::new() })
    }

    /// A step's result may come from another variant or an earlier run, so their files count too.
    fn record_steps(self, runs: &[Run]) -> Result<()> {
        let of_workload = |workload: &Workload| {
            workload.variant.as_ref().map(|variant| variant.step_records()).unwrap_or_default()
        };
        let records = Vec::from_iter(self.workloads.iter().map(of_workload));
        let reused = self.workloads[0].reusable.iter().flat_map(|reusable| &reusable.steps);
        // Relative paths, so that a copy of the project is not taken for its original.
        let folder = std::path::absolute(Path::new(".").join(&self.plan.pipeline().folder))
            .unwrap_or_default();
        let real_folder = folder.canonicalize().unwrap_or_default();
        let relative = |(file, digest): (&PathBuf, &String)| {
            let within = file.strip_prefix(&folder).or_else(|_| file.strip_prefix(&real_folder));
            (within.unwrap_or(file).to_owned(), digest.clone())
        };
        let mut files = HashMap::<&str, BTreeMap<_, _>>::new();
        for step in records.iter().flatten().chain(reused) {
            files.entry(&step.identity).or_default().extend(step.files.iter().map(relative));
        }
        if let Some(watched) = &self.options.watched {
            watched
                .add(files.values().flat_map(|files| files.keys().map(|file| folder.join(file))));
        }
        for (run, steps) in runs.iter().zip(&records).filter(|(_, steps)| !steps.is_empty()) {
            let completed = |step: &StepRecord| StepRecord {
                files: files[step.identity.as_str()].clone(),
                ..step.clone()
            };
            run.save_step_records(steps.iter().map(completed).collect())?;
        }
        Ok(())
    }

    /// The baselines, made comparable with what the variants have scored so far.
    async fn rescored(
        self,
        choices: &[Choice],
        variant_runs: &[VariantRun],
        runs: &[Run],
    ) -> Result<Vec<Choice>> {
        let mut choices = choices.to_vec();
        if self.options.shard.is_none() {
            for ((choice, variant_run), run) in choices.iter_mut().zip(variant_runs).zip(runs) {
                let (plan, snapshots) = (self.plan, &variant_run.snapshots(self.plan));
                let rescoring =
                    Rescoring { plan, run, data: Some(&variant_run.workload.data), snapshots };
                choice.baseline = rescoring.baseline(&choice.baseline).await?;
            }
        }
        Ok(choices)
    }

    /// Writes one variant's results, and fills in its summary up to the gates.
    fn score(
        self,
        variant_run: &VariantRun,
        mut run: Run,
        ended: &PassEnd,
        reached: Option<Vec<bool>>,
    ) -> Result<ScoredRun> {
        let plan = self.plan;
        let unreached = Unreached { cause: ended.row_error(variant_run), reached };
        let Written { table, writer, placement } =
            write_results(plan, &variant_run.workload, &unreached, &mut run)?;
        if let Some(whole) = variant_run.workload.data.whole {
            Manifest::new(plan, &run, whole, writer, placement).save(&run)?;
        }
        let summary = &mut run.summary;
        summarise(summary, &table, self.rules.max_error_rate)?;
        let has_errors = summary.metrics.values().any(|metric| metric.figures.errors > 0)
            || summary.failed_tries.left_out > 0;
        // One cause explains all the rows that it left without a score.
        if let Some(cause) = ended.cause(variant_run).filter(|_| has_errors) {
            summary.problems.clear();
            summary.fall_short(ended.shortfall(variant_run), cause);
        }
        if let Some(journal) =
            variant_run.workload.journal.as_ref().filter(|_| !summary.problems.is_empty())
        {
            summary.crashed_rows = crashed_rows(journal, summary.rows)?.len();
        }
        if summary.crashed_rows > 0 {
            summary.notes.push(format!(
                "the application itself failed on {}, which {} does not ask again. Mend it and start a new run", count(summary.crashed_rows, "row"), interface::option("resume")
            ));
        }
        summary.usage = variant_run.workload.usage()?;
        variant_run.note_judges(plan, summary);
        summary.notes.extend(plan.executor.clients.notices());

        if let Some(reached) = &unreached.reached {
            summary.notes.extend(
                self.options.race.is_none().then(|| savings(reached, summary.usage.requests)),
            );
            if summary.status == Status::Finished {
                summary.status = Status::StoppedEarly;
            }
        }
        summary.notes.extend(reuse_note(variant_run));
        Ok(ScoredRun { run, table })
    }
}

/// What an early stop saved.
fn savings(reached: &[bool], requests: u64) -> String {
    let done = reached.iter().filter(|&&is_reached| is_reached).count();
    let saved = reached.len() - done;
    let calls = match (requests as f64 * saved as f64 / done as f64).round() as usize {
        0 => String::new(),
        calls => format!(" and about {}", count(calls, "model call")),
    };
    format!(
        "stopped early after {done} of {} rows, so its means are partial. That saved {saved} rows{calls}",
        reached.len()
    )
}

fn reuse_note(variant_run: &VariantRun) -> Option<String> {
    let reused = Some(variant_run.reused.load(Relaxed)).filter(|&reused| reused > 0)?;
    let variant = variant_run.workload.variant.as_ref()?;
    let all = variant_run.workload.data.rows() * variant.repeats * variant.steps().len();
    let unseen = Vec::from_iter(variant.steps().iter().filter_map(|step| step.action.unseen()))
        .join(", or ");
    let blind = if unseen.is_empty() {
        unseen
    } else {
        format!(". evalpipe cannot see a change to {unseen}")
    };
    Some(format!(
        "{reused} of {all} results are reused from earlier runs, so this run is no fresh evidence{blind}"
    ))
}
