//! The pass that makes paid calls, with a window of rows in flight so that no slow row holds up others.

use std::sync::Arc;
use std::time::Duration;

use evalpipe_llm::{Halt, HaltKind};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::early_stop::EarlyStop;
use super::lane::Lane;
use super::row::{Input, RowWork, Unfinished};
use crate::data::Cursor;
use crate::plan::Plan;
use crate::score::Stored;
use crate::{Error, Result, Watch, count};

const DEFAULT_BATCH_WAIT: Duration = Duration::from_secs(60);

/// What was left undone.
#[derive(Default)]
pub(super) struct Ended {
    pub halt: Option<Halt>,
    /// Requests that wait in a provider's batch.
    pending: usize,
}

impl Ended {
    pub fn is_complete(&self) -> bool {
        self.halt.is_none() && self.pending == 0
    }

    pub fn cause(&self, lane: &Lane) -> Option<String> {
        let pending = || {
            (self.pending > 0).then(|| {
                format!("a batch of {} is pending at the provider", count(self.pending, "request"))
            })
        };
        lane.halt.get().or(self.halt.as_ref()).map(|halt| halt.message.clone()).or_else(pending)
    }

    pub fn row_error(&self, lane: &Lane) -> String {
        format!("not reached: {}", self.cause(lane).as_deref().unwrap_or("the run ended first"))
    }
}

pub(super) async fn pay(
    plan: &Arc<Plan>,
    lanes: &Arc<[Lane]>,
    mut early_stop: Option<&mut EarlyStop>,
    is_dry: bool,
    watch: &Watch,
) -> Result<Ended> {
    if !lanes.iter().any(|lane| Lane::pays(plan, &lane.job)) {
        return Ok(Ended::default());
    }
    let wait = plan
        .pipeline
        .config
        .batch_wait
        .as_ref()
        .and_then(|wait| wait.duration().ok())
        .unwrap_or(DEFAULT_BATCH_WAIT);
    let halted = |halt| Ok(Ended { halt: Some(halt), pending: 0 });
    if let Err(halt) = watch.unless_stopped(plan.clients.collect_batches()).await? {
        return halted(halt);
    }
    // A reply that has to be asked for again needs another batch, and so another pass.
    for round in 0.. {
        let pass = Pass { plan, lanes, is_dry, retries: round == 0, watch };
        match pass.run(early_stop.take()).await? {
            Some(Unfinished::Deferred) if !is_dry => {}
            Some(Unfinished::Halt(halt)) if halt.kind == HaltKind::Budget => {
                return halted(plan.clients.submit_batches().await.err().unwrap_or(halt));
            }
            Some(Unfinished::Halt(halt)) => return halted(halt),
            _ => break,
        }
        // Not cut short by a signal: a batch that was sent and not noted would be paid for twice.
        if let Err(halt) = plan.clients.submit_batches().await {
            return halted(halt);
        }
        watch.stage("Waiting for the batch", None);
        let (deadline, mut pause) = (Instant::now() + wait, Duration::from_millis(250));
        loop {
            match watch.unless_stopped(plan.clients.collect_batches()).await? {
                Ok(0) => break,
                Ok(pending) if Instant::now() >= deadline => {
                    return Ok(Ended { halt: None, pending });
                }
                Ok(_) => watch.unless_stopped(sleep(pause.min(deadline - Instant::now()))).await?,
                Err(halt) => return halted(halt),
            }
            pause = (pause * 2).min(Duration::from_secs(30));
        }
    }
    Ok(Ended::default())
}

struct Pass<'a> {
    plan: &'a Arc<Plan>,
    lanes: &'a Arc<[Lane]>,
    is_dry: bool,
    retries: bool,
    watch: &'a Watch,
}

impl Pass<'_> {
    async fn run(&self, mut early_stop: Option<&mut EarlyStop>) -> Result<Option<Unfinished>> {
        let Pass { plan, lanes, is_dry, retries, watch } = *self;
        let rows = lanes[0].job.data.rows();
        let window = if early_stop.is_some() { plan.slots() } else { plan.window() };
        let journals = || lanes.iter().filter_map(|lane| lane.job.journal.as_deref());
        let is_fresh = journals()
            .map(|journal| journal.is_empty())
            .collect::<Result<Vec<_>, _>>()?
            .into_iter()
            .all(|is_empty| is_empty);
        let mut cursors: Vec<_> = lanes.iter().map(|_| Cursor::default()).collect();
        let (mut tasks, mut started, mut ended, mut unfinished) = (JoinSet::new(), 0, 0, None);
        watch.stage("Calling", Some(rows));
        loop {
            let may_start = |started, stop: Option<&EarlyStop>| {
                started < rows && stop.is_none_or(|stop| stop.allows(started, 2 * window))
            };
            while tasks.len() < window
                && !matches!(unfinished, Some(Unfinished::Halt(_)))
                && may_start(started, early_stop.as_deref())
            {
                let (place, row) =
                    (started, early_stop.as_ref().map_or(started, |stop| stop.order[started]));
                let mut inputs = Vec::with_capacity(lanes.len());
                for (position, (lane, cursor)) in lanes.iter().zip(&mut cursors).enumerate() {
                    let journal = lane.job.journal.as_deref().filter(|_| !is_fresh);
                    inputs.push(
                        match early_stop.as_mut().is_none_or(|stop| stop.take(position, row)) {
                            true => Some(Input {
                                row: cursor.row(&lane.job.data, row)?,
                                stored: Stored::read(journal, row..row + 1)?.remove(0),
                            }),
                            false => None,
                        },
                    );
                }
                let work = RowWork {
                    plan: plan.clone(),
                    lanes: lanes.clone(),
                    row,
                    is_dry,
                    retries,
                    wants_all: early_stop.is_some(),
                };
                tasks.spawn(async move { (place, work.run(inputs).await) });
                started += 1;
            }
            let Ok(next) = watch.unless_stopped(tasks.join_next()).await else {
                plan.wind_down(async { while tasks.join_next().await.is_some() {} }).await;
                return Err(Error::Stopped(None));
            };
            let Some(next) = next else { break };
            match next.map_err(|error| Error::Internal(error.to_string()))? {
                (place, Ok(outcomes)) => {
                    early_stop.iter_mut().for_each(|stop| stop.push(place, Some(&outcomes)))
                }
                (_, Err(_)) if matches!(unfinished, Some(Unfinished::Halt(_))) => {}
                (place, Err(reason)) => {
                    match &reason {
                        Unfinished::Halt(halt) if halt.kind != HaltKind::Budget => {
                            plan.stop_calls(halt)
                        }
                        _ => early_stop.iter_mut().for_each(|stop| stop.push(place, None)),
                    }
                    unfinished = Some(reason);
                }
            }
            journals().try_for_each(|journal| journal.check())?;
            ended += 1;
            watch.progress(ended);
        }
        for journal in journals() {
            journal.flush().await?;
        }
        Ok(unfinished)
    }
}
