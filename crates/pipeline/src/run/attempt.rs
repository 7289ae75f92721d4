//! One go at a group of runs, from their folders being made to their summaries being saved.

use std::sync::Arc;
use std::time::Duration;

use evalpipe_llm::HaltKind;
use evalpipe_store::{Run, RunLock, Status, Summary};
use tokio::task::block_in_place;
use tokio_util::task::AbortOnDropHandle;

use super::conclude::Verdicts;
use super::crashes::crashed_rows;
use super::early_stop::EarlyStop;
use super::lane::Lane;
use super::paid::{self, Ended};
use super::rescore::Rescoring;
use super::{RunOptions, judges, tries};
use crate::baseline::{Baseline, Choice};
use crate::compare::{Rank, Side};
use crate::plan::Plan;
use crate::score::{Job, Paid, score_run, summarise};
use crate::{Error, Result, Watch, count};

/// A run that ends sooner than this is never shown as running, which saves its requests.
const SHOW_RUNNING_AFTER: Duration = Duration::from_secs(1);
/// How long a stopped run tries to tell the tracking server.
const LAST_SYNC: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(super) struct Attempt<'a> {
    pub plan: &'a Arc<Plan>,
    pub jobs: &'a [Job],
    pub choices: &'a [Choice],
    pub options: &'a RunOptions,
    pub watch: &'a Watch,
}

pub(super) struct Done {
    /// Scored and gated, but not yet saved.
    pub sides: Vec<Side>,
    /// With their baselines as they were scored again.
    pub choices: Vec<Choice>,
    /// The runs show as running until these are dropped.
    pub locks: Vec<RunLock>,
    pub ranking: Vec<Rank>,
}

impl Attempt<'_> {
    /// Continues `unfinished`, or if that is empty starts the runs that `summaries` describe.
    pub async fn run(
        self,
        summaries: Vec<Summary>,
        unfinished: Vec<Run>,
        reuse_cache: bool,
    ) -> Result<Done> {
        let early_stop =
            self.options.early_stop.then(|| EarlyStop::new(self)).transpose()?.flatten();
        let (mut runs, locks) = self.open(summaries, unfinished)?;
        let tracker = self.plan.project.tracker.clone().filter(|_| self.options.shard.is_none());
        tracker
            .iter()
            .try_for_each(|tracker| runs.iter().try_for_each(|run| tracker.claim(run)))?;
        let showing = tracker.clone().map(|tracker| {
            let runs = runs.clone();
            AbortOnDropHandle::new(tokio::spawn(async move {
                tokio::time::sleep(SHOW_RUNNING_AFTER).await;
                tracker.begin(&runs).await;
            }))
        });
        self.plan.open_cache(&runs[0].summary.group.id, reuse_cache)?;
        let result = self.work(&runs, early_stop).await;
        self.plan.cache.set(None);
        drop(showing);

        let error = match result {
            Ok(done) => return Ok(Done { locks, ..done }),
            Err(error) => error,
        };
        for run in &mut runs {
            run.summary.status = Status::Interrupted;
            run.summary.problems = vec![error.to_string()];
            let _a_released_lock_says_the_same = run.save();
        }
        drop(locks);
        if let Some(tracker) = tracker {
            let _sync_catches_up_later =
                tokio::time::timeout(LAST_SYNC, tracker.sync(&mut runs)).await;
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
        }
        let mut unfinished = unfinished.into_iter();
        let open = |(mut summary, choice): (Summary, &Choice)| {
            summary.held_to = choice.held_to();
            let (run, lock) = match unfinished.next() {
                None => self.plan.project.store.create_run(summary)?,
                Some(mut run) => {
                    let lock = run.lock()?;
                    let Summary { id, group, started, tracking, origin, .. } = run.summary;
                    run.summary = Summary { id, group, started, tracking, ..summary };
                    run.summary.origin.served_by = origin.served_by;
                    run.save()?;
                    (run, lock)
                }
            };
            let name = self
                .plan
                .pipeline
                .file
                .as_ref()
                .and_then(|file| file.file_name()?.to_str())
                .unwrap_or("pipeline.toml");
            run.save_source(name, self.plan.pipeline.source().as_bytes())?;
            self.plan
                .sources
                .iter()
                .try_for_each(|(name, content)| run.save_source(name, content))?;
            Ok((run, lock))
        };
        summaries.into_iter().zip(self.choices).map(open).collect()
    }

    async fn work(self, runs: &[Run], mut early_stop: Option<EarlyStop>) -> Result<Done> {
        let Attempt { plan, watch, .. } = self;
        let mut choices = self.choices.to_vec();
        let lane = |((position, job), run): ((usize, &Job), &Run)| {
            let opponent = match self.options.scheduled
                && self.options.baseline.is_none()
                && plan.pipeline.rules.compare.baseline.is_none()
            {
                true if runs.len() > 1 => Baseline::among_variants(position, runs.len()),
                _ => choices[position].baseline.clone(),
            };
            let is_active = |metric: &crate::plan::Metric| {
                !(metric.is_pairwise() && matches!(opponent, Baseline::IsFirst))
            };
            Lane::new(
                plan,
                Job { active: plan.metrics.iter().map(is_active).collect(), ..job.clone() },
                opponent,
                run,
            )
        };
        let lanes: Arc<[Lane]> =
            self.jobs.iter().enumerate().zip(runs).map(lane).collect::<Result<_>>()?;
        if let Some(stop) = &mut early_stop {
            stop.use_baselines(plan, &self.rescored(&choices, &lanes, runs).await?)?;
        }
        let mut ended = paid::pay(plan, &lanes, early_stop.as_mut(), false, watch).await?;
        let stopped =
            |position: usize| early_stop.as_ref()?.failure(position, &runs[position].summary.id);
        let stopped: Vec<_> = (0..runs.len()).map(stopped).collect();
        if ended.is_complete() && stopped.iter().all(Option::is_none) {
            ended = judges::align(plan, &lanes, &choices, watch).await?.unwrap_or(ended);
        }
        if let Some(halt) = ended
            .halt
            .as_ref()
            .filter(|halt| matches!(halt.kind, HaltKind::Credentials | HaltKind::UnknownModel))
        {
            return Err(Error::Input(halt.message.clone()));
        }
        choices = self.rescored(&choices, &lanes, runs).await?;

        let mut scored = Vec::new();
        for (position, (lane, run)) in lanes.iter().zip(runs).enumerate() {
            let reached = early_stop.as_ref().and_then(|stop| stop.reached(position));
            let mut side = block_in_place(|| self.score(lane, run.clone(), &ended, reached))?;
            let (summary, baseline) = (&mut side.run.summary, &choices[position].baseline);
            summary.usage += baseline.usage();
            if let Some(cause) = baseline.stored().and_then(|stored| stored.problem.as_ref())
                && summary.status == Status::Finished
            {
                summary.problems.push(format!("the baseline could not be scored again: {cause}"));
                summary.status = Status::Incomplete;
            }
            scored.push(vec![side]);
        }
        watch.stage("Comparing", None);
        let rules = &plan.pipeline.rules;
        let mut verdicts = Verdicts {
            rules,
            choices: &choices,
            tries: scored,
            shares_alpha: early_stop.is_some(),
        };
        let gates = tries::decide(plan, &lanes, &mut verdicts, stopped, watch).await?;
        let (sides, ranking) = block_in_place(|| verdicts.conclude(gates))?;
        Ok(Done { sides, choices, ranking, locks: Vec::new() })
    }

    /// The baselines, made comparable with what the lanes have scored so far.
    async fn rescored(
        self,
        choices: &[Choice],
        lanes: &[Lane],
        runs: &[Run],
    ) -> Result<Vec<Choice>> {
        let mut choices = choices.to_vec();
        if self.options.shard.is_none() {
            for ((choice, lane), run) in choices.iter_mut().zip(lanes).zip(runs) {
                let (plan, snapshots) = (self.plan, &lane.snapshots(self.plan));
                let rescoring = Rescoring {
                    plan,
                    run,
                    data: Some(&lane.job.data),
                    snapshots,
                    watch: self.watch,
                };
                choice.baseline = rescoring.baseline(&choice.baseline).await?;
            }
        }
        Ok(choices)
    }

    /// Writes one variant's results, and fills in its summary up to the gates.
    fn score(
        self,
        lane: &Lane,
        mut run: Run,
        ended: &Ended,
        reached: Option<Vec<bool>>,
    ) -> Result<Side> {
        let plan = self.plan;
        let paid = Paid { cause: ended.row_error(lane), reached };
        let table = score_run(plan, &lane.job, &paid, &mut run, self.watch)?;
        let summary = &mut run.summary;
        summarise(summary, &table, plan.pipeline.rules.max_error_rate)?;
        let has_errors = summary.metrics.values().any(|metric| metric.figures.errors > 0);
        // One cause explains all the rows that it left without a score.
        if let Some(cause) = ended.cause(lane).filter(|_| has_errors) {
            summary.problems = vec![cause];
        }
        if let Some(journal) = lane.job.journal.as_ref().filter(|_| !summary.problems.is_empty()) {
            summary.crashed_rows = crashed_rows(journal, summary.rows)?.len();
        }
        if summary.crashed_rows > 0 {
            summary.notes.push(format!(
                "the application itself failed on {}, which `--resume` does not ask again. Mend it and start a new run",
                count(summary.crashed_rows, "row")
            ));
        }
        summary.usage = lane.job.usage()?;
        lane.note_judges(plan, summary);
        summary.notes.extend(plan.clients.notices());
        summary.status =
            if summary.problems.is_empty() { Status::Finished } else { Status::Incomplete };
        if let Some(reached) = &paid.reached {
            summary.notes.push(savings(reached, summary.usage.requests));
            summary.status = Status::StoppedEarly;
        }
        Ok(Side { run, table })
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
