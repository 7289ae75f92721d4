//! A simulation's paid calls. The simulator's replies go to the reply cache, and the application's
//! to the journal, each under all that was asked, so a resume replays them for free.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use evalpipe_core::{Row, excerpt};
use evalpipe_judge::{Prompt, json_in};
use evalpipe_llm::{CallError, Halt, HaltKind, Meter, Reply};
use evalpipe_store::{Entry, Simulation};
use futures::{StreamExt, stream};
use serde_json::Value as Json;

use super::{Columns, Discarded, columns, number_for};
use crate::config::SimulateConfig;
use crate::plan::Plan;
use crate::variant::{Given, Variant, posed};
use crate::worker::Failure;
use crate::{Error, Result, Watch};

/// How often the simulator is asked before its replies count as unusable.
const ATTEMPTS: u32 = 2;

/// A built-in prompt's file name and text.
pub(super) type Builtin = (&'static str, &'static str);

pub(super) struct Session<'a> {
    plan: &'a Plan,
    config: &'a SimulateConfig,
    /// The user's, or the kind's built-in one.
    prompt: Option<Prompt>,
    /// Absent in a dry run.
    kept: Option<&'a Simulation>,
    watch: &'a Watch,
    halt: OnceLock<Halt>,
    tally: Mutex<Tally>,
}

#[derive(Default)]
pub(super) struct Tally {
    pub discarded: Discarded,
    pub first_fault: Option<String>,
    pub notes: Vec<String>,
    /// Whether a call failed that a resume would make again.
    pub may_recover: bool,
}

/// One request to the simulator.
pub(super) struct Ask<'a> {
    /// A prompt that checks, in place of the simulation's own, which writes.
    pub prompt: Option<&'a Prompt>,
    /// A `json!` object.
    pub inputs: Json,
    /// Tells apart requests that read the same and should get different replies.
    pub purpose: &'a str,
}

pub(super) fn compile((name, text): Builtin) -> Result<Prompt> {
    Prompt::from_source(text, name, "".as_ref(), &Default::default())
        .map_err(|error| Error::Internal(error.to_string()))
}

impl<'a> Session<'a> {
    pub fn new(
        plan: &'a Plan,
        config: &'a SimulateConfig,
        builtin: Option<Builtin>,
        kept: Option<&'a Simulation>,
        watch: &'a Watch,
    ) -> Result<Self> {
        let builtin = builtin.map(compile).transpose()?;
        let own = plan.simulator.as_ref().and_then(|simulator| simulator.prompt.clone());
        if let Some((own, builtin)) = own.as_ref().zip(builtin.as_ref()) {
            let known = builtin.all_variables();
            if let Some(name) = own.variables().iter().find(|name| !known.contains(name)) {
                let message = format!("it needs `{name}`, and can read only {}", known.join(", "));
                let mut checker = plan.pipeline.checker();
                checker.report(&["simulate", "prompt"], message);
                return Err(checker.into_error(plan.env()));
            }
        }
        let (halt, tally) = Default::default();
        Ok(Session { plan, config, prompt: own.or(builtin), kept, watch, halt, tally })
    }

    pub fn is_dry(&self) -> bool {
        self.kept.is_none()
    }

    /// A name for one conversation that no other simulation uses, for applications that keep state.
    pub fn name_for(&self, conversation: u64) -> String {
        format!("{}-{conversation:016x}", self.kept.map_or("", |kept| &kept.id))
    }

    pub fn is_halted(&self) -> bool {
        self.halt.get().is_some()
    }

    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn finish(self) -> (Option<Halt>, Tally) {
        (self.halt.into_inner(), self.tally.into_inner().unwrap_or_else(PoisonError::into_inner))
    }

    /// Each job's result, in order. A window of them is in flight, so no slow one holds up others.
    pub async fn each<T>(
        &self,
        stage: &str,
        jobs: impl ExactSizeIterator<Item: Future<Output = T>>,
    ) -> Result<Vec<T>> {
        self.watch.stage(stage, Some(jobs.len()));
        let mut results = Vec::with_capacity(jobs.len());
        let jobs = jobs.enumerate().take_while(|_| !self.watch.stop.is_cancelled());
        let mut running = stream::iter(jobs)
            .map(|(place, job)| async move { (place, job.await) })
            .buffer_unordered(self.plan.window());
        while let Ok(Some(result)) = self.watch.unless_stopped(running.next()).await {
            self.kept.map(|kept| kept.journal.check()).transpose()?;
            results.push(result);
            self.watch.progress(results.len());
        }
        if self.watch.stop.is_cancelled() {
            self.plan.wind_down(running.for_each(async |_| ())).await;
            return Err(Error::Stopped(None));
        }
        results.sort_unstable_by_key(|(place, _)| *place);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }

    /// What `read` makes of the simulator's reply, or why there is nothing. A dry run gets `stand_in`.
    pub async fn ask<T>(
        &self,
        ask: Ask<'_>,
        read: impl Fn(&Json) -> Option<T> + Sync,
        stand_in: impl FnOnce() -> T,
    ) -> Result<T, String> {
        let (Some(simulator), Some(prompt)) =
            (&self.plan.simulator, ask.prompt.or(self.prompt.as_ref()))
        else {
            return Err("no simulator was planned".to_owned());
        };
        let mut inputs = columns(ask.inputs);
        inputs.extend(
            self.config.instructions.clone().map(|own| ("instructions".into(), own.into())),
        );
        let mut request = prompt.request(&inputs).map_err(|cause| self.fault(cause))?;
        if !simulator.model.parameters().contains_key("temperature") {
            // What is written should vary, and what checks it should not.
            request
                .parameters
                .entry("temperature")
                .or_insert(u8::from(ask.prompt.is_none()).into());
        }
        let read = |reply: &Reply| read(&json_in(&reply.text)?);
        let mut cause = String::new();
        for attempt in 0..ATTEMPTS {
            let sample = number_for(&(self.config.seed, ask.purpose, attempt)) as u32;
            // As with judges, only the last unusable reply is asked for again by a later simulation.
            let is_kept = |reply: &Reply| attempt + 1 < ATTEMPTS || read(reply).is_some();
            let meter = Meter::default();
            let reply = simulator.model.judge(&request, sample, &is_kept, &meter).await;
            if meter.usage() != Default::default() {
                drop(self.record(0, "simulator".to_owned(), String::new(), &meter));
            }
            let reply = match reply {
                Ok(reply) => reply,
                Err(CallError::Deferred) => return Ok(stand_in()),
                Err(CallError::Halt(halt)) => return Err(self.halt(halt)),
                Err(CallError::Row(fault)) => {
                    self.tally().discarded.failed_calls += 1;
                    return Err(self.failed_call(format!("the simulator: {fault}")));
                }
            };
            if let Some(value) = read(&reply) {
                return Ok(value);
            }
            self.tally().discarded.unusable_replies += 1;
            cause = format!("cannot use the simulator's reply `{}`", excerpt(&reply.text, 200));
        }
        Err(self.fault(cause))
    }

    /// What the application gives for a row, or why it gives no response. `turn` identifies the row.
    pub async fn answer(
        &self,
        variant: &Variant,
        row: &Columns,
        turn: u64,
    ) -> Result<Given, String> {
        let row = Row::from_object(row);
        let (mut row, mut whole) = (posed(&row)?, Given::default());
        let (place, mut key) = ((turn >> 33) as usize, turn);
        for step in variant.steps() {
            key = number_for(&(key, step.settings()));
            let name = format!("{key:016x}");
            let given = match (self.recall(place, &name), self.halt.get()) {
                (Some(given), _) => given,
                (None, Some(halt)) => return Err(halt.message.clone()),
                _ if self.is_dry() && step.model().is_none() => {
                    step.placeholder(&place.to_string())
                }
                _ => {
                    let meter = Meter::default();
                    let result = step.call(&row, &meter).await;
                    let kept = serde_json::to_string(&result.as_ref().ok()).unwrap_or_default();
                    if let Some(committed) = self.record(place, name, kept, &meter) {
                        committed.await;
                    }
                    match result {
                        Ok(given) => given,
                        Err(Failure::Deferred) => step.placeholder(&place.to_string()),
                        Err(Failure::Halt(halt)) => return Err(self.halt(halt)),
                        Err(
                            Failure::Row(cause)
                            | Failure::Disconnected(cause)
                            | Failure::Unavailable(cause),
                        ) => {
                            return Err(self.failed_call(format!("the application: {cause}")));
                        }
                    }
                }
            };
            // A later step's result holds only for what the earlier ones gave.
            key = number_for(&(key, &given.columns));
            given.apply(&mut row);
            whole.extend(given);
        }
        match whole.response() {
            Some(_) => Ok(whole),
            None => Err(self.fault("the application: its result has no `response`".to_owned())),
        }
    }

    fn recall(&self, place: usize, name: &str) -> Option<Given> {
        let mut known = None;
        let read = self.kept?.journal.results(place..place + 1, |_, step, result| {
            if step == name {
                known = serde_json::from_str(result).ok();
            }
        });
        read.ok().and(known)
    }

    /// Queues an entry at once. The future ends when it is committed.
    fn record(
        &self,
        row: usize,
        step: String,
        result: String,
        meter: &Meter,
    ) -> Option<impl Future<Output = ()> + use<>> {
        Some(self.kept?.journal.append(Entry {
            row,
            step,
            result,
            usage: meter.usage(),
            exchanges: None,
        }))
    }

    fn halt(&self, halt: Halt) -> String {
        // Calls that have their share of a budget may still go.
        if halt.kind != HaltKind::Budget {
            self.plan.stop_calls(&halt);
        }
        self.halt.get_or_init(|| halt).message.clone()
    }

    fn failed_call(&self, cause: String) -> String {
        self.tally().may_recover = true;
        self.fault(cause)
    }

    fn fault(&self, cause: String) -> String {
        let cause = self.plan.env().redact(&cause).into_owned();
        self.tally().first_fault.get_or_insert_with(|| cause.clone());
        cause
    }
}
