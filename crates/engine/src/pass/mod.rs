//! The pass that makes paid calls, with a window of rows in flight so that no slow row holds up others.

mod crashes;

mod row;
mod variant_run;

use std::sync::Arc;
use std::time::Duration;

use evalpipe_core::{Error, Outcome, Result, count};
use evalpipe_llm::{Halt, HaltKind};
use evalpipe_store::Shortfall;
use evalpipe_variant::Journalled;
use evalpipe_worker::Unfinished;
use futures::FutureExt;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep};

use self::row::{Input, RowWork};
use crate::data::Cursor;
use crate::plan::{FEWEST_ROWS, Plan};

pub use self::crashes::crashed_rows;

pub use self::variant_run::{Opponent, VariantRun};

const JOURNAL_CHECK: Duration = Duration::from_millis(10);
const DEFAULT_BATCH_WAIT: Duration = Duration::from_secs(60);

/// Chooses the rows of a pass, and sees their outcomes as they come. Early stopping is one.
pub trait Steering: Send {
    /// The row that starts at this place in the order.
    fn row_at(&self, place: usize) -> usize;

    /// The most rows in flight.
    fn window(&self, plan: &Plan) -> usize {
        plan.slots()
    }

    /// Whether the row at this place may start, if starts may be `lead` places ahead of results.
    fn allows(&self, place: usize, lead: usize) -> bool;

    /// Whether the run at `position` takes this row.
    fn take(&mut self, position: usize, row: usize) -> bool;

    /// A row's outcomes by run and metric, or `None` if it could not be finished.
    fn push(&mut self, place: usize, outcomes: Option<&[Option<Vec<Outcome>>]>);
}

/// What a pass left undone.
#[derive(Default)]
pub struct PassEnd {
    pub halt: Option<Halt>,
    /// Requests that wait in a provider's batch.
    pending: usize,
}

impl PassEnd {
    pub fn is_complete(&self) -> bool {
        self.halt.is_none() && self.pending == 0
    }

    pub fn cause(&self, variant_run: &VariantRun) -> Option<String> {
        let pending = || {
            (self.pending > 0).then(|| {
                format!("a batch of {} is pending at the provider", count(self.pending, "request"))
            })
        };
        variant_run
            .halt
            .get()
            .or(self.halt.as_ref())
            .map(|halt| halt.message.clone())
            .or_else(pending)
    }

    /// The kind of [`PassEnd::cause`].
    pub fn shortfall(&self, variant_run: &VariantRun) -> Shortfall {
        if variant_run.halt.get().or(self.halt.as_ref()).is_some() {
            Shortfall::Halted
        } else {
            Shortfall::BatchPending
        }
    }

    pub fn row_error(&self, variant_run: &VariantRun) -> String {
        format!(
            "not reached: {}",
            self.cause(variant_run).as_deref().unwrap_or("the run ended first")
        )
    }
}

impl Plan {
    /// Makes every call that the runs' journals lack, for all their rows or for those that `steering` chooses.
    pub async fn run(
        self: &Arc<Plan>,
        variant_runs: &Arc<[VariantRun]>,
        mut steering: Option<&mut (dyn Steering + 'static)>,
    ) -> Result<PassEnd> {
        let (plan, progress, is_dry) =
            (self, &self.executor.progress, self.executor.options.is_dry);
        if steering.is_none()
            && !variant_runs.iter().any(|variant_run| variant_run.workload.pays(plan))
        {
            return Ok(PassEnd::default());
        }
        let wait = plan
            .pipeline()
            .config
            .batch_wait
            .as_ref()
            .and_then(|wait| wait.duration().ok())
            .unwrap_or(DEFAULT_BATCH_WAIT);
        let halted = |halt| Ok(PassEnd { halt: Some(halt), pending: 0 });
        if let Err(halt) = progress.unless_stopped(plan.executor.clients.collect_batches()).await? {
            return halted(halt);
        }
        // A reply that has to be asked for again needs another batch, and so another pass.
        for round in 0.. {
            let pass = Pass { plan, variant_runs, retries: round == 0 };
            match pass.run(steering.take()).await? {
                Some(Unfinished::Deferred) if !is_dry => {}
                Some(Unfinished::Halt(halt)) if halt.kind == HaltKind::Budget => {
                    return halted(
                        plan.executor.clients.submit_batches().await.err().unwrap_or(halt),
                    );
                }
                Some(Unfinished::Halt(halt)) => return halted(halt),
                _ => break,
            }
            // Not cut short by a signal: a batch that was sent and not noted would be paid for twice.
            if let Err(halt) = plan.executor.clients.submit_batches().await {
                return halted(halt);
            }
            progress.stage("Waiting for the batch", None);
            let (deadline, mut pause) = (Instant::now() + wait, Duration::from_millis(250));
            loop {
                match progress.unless_stopped(plan.executor.clients.collect_batches()).await? {
                    Ok(0) => break,
                    Ok(pending) if Instant::now() >= deadline => {
                        return Ok(PassEnd { halt: None, pending });
                    }
                    Ok(_) => {
                        progress.unless_stopped(sleep(pause.min(deadline - Instant::now()))).await?
                    }
                    Err(halt) => return halted(halt),
                }
                pause = (pause * 2).min(Duration::from_secs(30));
            }
        }
        Ok(PassEnd::default())
    }
}

#[derive(Clone, Copy)]
struct Pass<'a> {
    plan: &'a Arc<Plan>,
    variant_runs: &'a Arc<[VariantRun]>,
    retries: bool,
}

impl Pass<'_> {
    async fn run(
        &self,
        mut steering: Option<&mut (dyn Steering + 'static)>,
    ) -> Result<Option<Unfinished>> {
        let (Pass { plan, variant_runs, retries }, progress) =
            (*self, &self.plan.executor.progress);
        let rows = variant_runs[0].workload.data.rows();
        let window = steering.as_ref().map_or(plan.window(), |steering| steering.window(plan));
        let journals = || {
            variant_runs.iter().filter_map(|variant_run| variant_run.workload.journal.as_deref())
        };
        let is_fresh = journals()
            .map(|journal| journal.is_empty())
            .collect::<Result<Vec<_>, _>>()?
            .into_iter()
            .all(|is_empty| is_empty);
        let mut cursors: Vec<_> = variant_runs.iter().map(|_| Cursor::default()).collect();
        let (mut tasks, mut started, mut ended, mut unfinished) = (JoinSet::new(), 0, 0, None);
        let mut checks = tokio::time::interval(JOURNAL_CHECK);
        progress.stage("Calling", Some(rows));
        loop {
            let may_start = |started, steering: Option<&dyn Steering>| {
                started < rows
                    && steering.is_none_or(|steering| steering.allows(started, 2 * window))
            };
            while tasks.len() < window
                && !matches!(unfinished, Some(Unfinished::Halt(_)))
                && may_start(started, steering.as_deref())
            {
                let (place, row) = (
                    started,
                    steering.as_ref().map_or(started, |steering| steering.row_at(started)),
                );
                let mut inputs = Vec::with_capacity(variant_runs.len());
                for (position, variant_run) in variant_runs.iter().enumerate() {
                    let is_shared =
                        Arc::ptr_eq(&variant_run.workload.data, &variant_runs[0].workload.data);
                    let cursor = &mut cursors[if is_shared { 0 } else { position }];
                    let journal = variant_run.workload.journal.as_deref().filter(|_| !is_fresh);
                    inputs.push(
                        match steering.as_mut().is_none_or(|steering| steering.take(position, row))
                        {
                            true => Some(Input {
                                row: cursor.row(&variant_run.workload.data, row)?,
                                stored: Journalled::read(journal, row..row + 1)?.remove(0),
                            }),
                            false => None,
                        },
                    );
                }
                let work = RowWork {
                    plan: plan.clone(),
                    variant_runs: variant_runs.clone(),
                    row,
                    retries,
                    wants_all: steering.is_some(),
                    shared_steps: Default::default(),
                };
                tasks.spawn(work.start(inputs).map(move |outcomes| (place, outcomes)));
                started += 1;
            }
            // A row of many calls may take long to end, and must not go on unsaved meanwhile.
            let next = loop {
                tokio::select! {
                    biased;
                    next = progress.unless_stopped(next_ended(&mut tasks)) => break next,
                    _ = checks.tick() => journals().try_for_each(|journal| journal.check())?,
                }
            };
            let Ok(next) = next else {
                return Err(plan
                    .executor
                    .wind_down(async { while tasks.join_next().await.is_some() {} })
                    .await);
            };
            let Some(next) = next else { break };
            match next.map_err(|error| Error::Internal(error.to_string()))? {
                (place, Ok(outcomes)) => {
                    if let Some(steering) = &mut steering {
                        steering.push(place, Some(&outcomes));
                    }
                }
                (_, Err(_)) if matches!(unfinished, Some(Unfinished::Halt(_))) => {}
                (place, Err(reason)) => {
                    if let Unfinished::Halt(halt) = &reason {
                        plan.executor.halt(halt);
                    }
                    if let Some(steering) = &mut steering
                        && !matches!(&reason, Unfinished::Halt(halt) if halt.kind != HaltKind::Budget)
                    {
                        steering.push(place, None);
                    }
                    unfinished = Some(reason);
                }
            }
            journals().try_for_each(|journal| journal.check())?;
            ended += 1;
            progress.advance(ended);
        }
        for journal in journals() {
            journal.flush().await?;
        }
        Ok(unfinished)
    }
}

/// Being woken for each row is dear, so while many are in flight their ends are left to gather.
async fn next_ended<T: 'static>(tasks: &mut JoinSet<T>) -> Option<Result<T, JoinError>> {
    let ended = tasks.try_join_next();
    if ended.is_none() && tasks.len() >= FEWEST_ROWS {
        sleep(Duration::from_millis(1)).await;
    }
    if ended.is_some() { ended } else { tasks.join_next().await }
}
