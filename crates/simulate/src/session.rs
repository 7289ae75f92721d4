//! A simulation's paid calls. The simulator's replies go to the reply cache, and the application's
//! to the journal, each under all that was asked, so a resume replays them for free.

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, PoisonError};

use evalpipe_config::{PromptSource, SimulateConfig};
use evalpipe_core::{Error, Result, Row, StableHash, excerpt};
use evalpipe_engine::{Plan, Planner, Purpose, StepLog};
use evalpipe_judge::json_in;
use evalpipe_llm::{CallError, Halt, Meter, Model, Reply};
use evalpipe_prompt::Prompt;
use evalpipe_store::{Entry, Simulation};
use evalpipe_variant::{Checkpoints, Step, StepResult, Variant, VariantOutput};
use futures::FutureExt;
use serde_json::Value as Json;

use crate::Discarded;
use crate::rows::{Columns, Lines, columns};

/// How often the simulator is asked before its replies count as unusable.
const ATTEMPTS: u32 = 2;

/// A built-in prompt's file name and text.
pub(crate) type Builtin = (&'static str, &'static str);

/// The model that writes questions and plays users.
pub(crate) struct Simulator {
    model: Model,
    /// In place of the built-in one.
    prompt: Option<Prompt>,
}

impl Simulator {
    pub async fn plan(planner: &mut Planner<'_>, config: &SimulateConfig) -> Option<Simulator> {
        let path = ["simulate"];
        let prompt = match &config.prompt {
            Some(name) => Some(planner.prompt(&path, &PromptSource::named(name)).await?),
            None => None,
        };
        let model =
            planner.model(&path, config.model.as_deref(), Purpose::Simulator, prompt.as_ref())?;
        Some(Simulator { model, prompt })
    }
}

/// One simulation's calls, and the tally of those that gave nothing.
pub(crate) struct Session<'a> {
    plan: &'a Plan,
    config: &'a SimulateConfig,
    /// Absent if there is nothing for a model to write.
    model: Option<Model>,
    /// The user's, or the kind's built-in one.
    prompt: Option<Prompt>,
    /// Absent in a dry run.
    kept: Option<&'a Simulation>,
    is_resumed: bool,
    tally: Mutex<Tally>,
}

#[derive(Default)]
pub(crate) struct Tally {
    pub discarded: Discarded,
    pub first_fault: Option<String>,
    pub notes: Vec<String>,
    /// Whether a call failed that a resume would make again.
    pub may_recover: bool,
}

/// One request to the simulator.
pub(crate) struct Ask<'a> {
    /// A prompt that checks, in place of the simulation's own, which writes.
    pub prompt: Option<&'a Prompt>,
    /// A `json!` object.
    pub inputs: Json,
    /// Tells apart requests that read the same and should get different replies.
    pub purpose: &'a str,
}

pub(crate) fn compile((name, text): Builtin) -> Result<Prompt> {
    Prompt::from_source(text, name, "".as_ref(), &Default::default())
        .map_err(|error| Error::Internal(error.to_string()))
}

impl<'a> Session<'a> {
    pub fn new(
        plan: &'a Plan,
        config: &'a SimulateConfig,
        simulator: Option<Simulator>,
        builtin: Option<Builtin>,
        kept: Option<&'a Simulation>,
    ) -> Result<Self> {
        let builtin = builtin.map(compile).transpose()?;
        let (model, custom) =
            simulator.map_or((None, None), |simulator| (Some(simulator.model), simulator.prompt));
        if let Some((custom, builtin)) = custom.as_ref().zip(builtin.as_ref()) {
            let known = builtin.all_variables();
            if let Some(name) = custom.variables().iter().find(|name| !known.contains(name)) {
                let message = format!("it needs `{name}`, and can read only {}", known.join(", "));
                let mut checker = plan.pipeline().checker();
                checker.report(&["simulate", "prompt"], message);
                return Err(checker.into_error(plan.env()));
            }
        }
        Ok(Session {
            plan,
            config,
            model,
            prompt: custom.or(builtin),
            is_resumed: !kept.map_or(Ok(true), |kept| kept.journal.is_empty())?,
            kept,
            tally: Mutex::default(),
        })
    }

    pub fn is_dry(&self) -> bool {
        self.kept.is_none()
    }

    /// A name for one conversation that no other simulation uses, for applications that keep state.
    pub fn name_for(&self, conversation: u64) -> String {
        format!("{}-{conversation:016x}", self.kept.map_or("", |kept| &kept.id))
    }

    pub fn lines(&self, rows: impl IntoIterator<Item = Columns>) -> Lines {
        Lines::of(rows, &self.plan.env().secrets)
    }

    pub fn is_halted(&self) -> bool {
        self.plan.executor.halted().is_some()
    }

    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn finish(self) -> Tally {
        self.tally.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs the jobs as a stage of the progress shown, and gives their results to `consume` in order.
    pub async fn each<T>(
        &self,
        stage: &str,
        jobs: impl ExactSizeIterator<Item: Future<Output = Result<T>>>,
        consume: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let (executor, done) = (&self.plan.executor, Cell::new(0));
        executor.progress.stage(stage, Some(jobs.len()));
        let counted = jobs.map(async |job| {
            let result = job.await;
            done.update(|done| done + 1);
            executor.progress.advance(done.get());
            self.kept.map_or(Ok(()), |kept| kept.journal.check())?;
            result
        });
        executor.each(self.plan.window(), counted, consume).await
    }

    /// As [`Session::each`], for jobs that cannot fail and results that fit in memory.
    pub async fn all<T>(
        &self,
        stage: &str,
        jobs: impl ExactSizeIterator<Item: Future<Output = T>>,
    ) -> Result<Vec<T>> {
        let mut results = Vec::new();
        let keep = |result| {
            results.push(result);
            Ok(())
        };
        self.each(stage, jobs.map(|job| job.map(Ok)), keep).await?;
        Ok(results)
    }

    /// What `read` makes of the simulator's reply, or why there is nothing. A dry run gets `stand_in`.
    pub async fn ask<T>(
        &self,
        ask: Ask<'_>,
        read: impl Fn(&Json) -> Option<T> + Sync,
        stand_in: impl FnOnce() -> T,
    ) -> Result<T, String> {
        let (Some(model), Some(prompt)) = (&self.model, ask.prompt.or(self.prompt.as_ref())) else {
            return Err("no simulator was planned".to_owned());
        };
        let mut inputs = columns(ask.inputs);
        inputs.extend(
            self.config.instructions.clone().map(|text| ("instructions".into(), text.into())),
        );
        let mut request = prompt.request(&inputs).map_err(|cause| self.fault(cause))?;
        if !model.parameters().contains_key("temperature") {
            // What is written should vary, and what checks it should not.
            request
                .parameters
                .entry("temperature")
                .or_insert(u8::from(ask.prompt.is_none()).into());
        }
        let read = |reply: &Reply| read(&json_in(&reply.text)?);
        let mut cause = String::new();
        for attempt in 0..ATTEMPTS {
            let sample =
                StableHash::of_json(&(self.config.seed, ask.purpose, attempt)).number() as u32;
            // As with judges, only the last unusable reply is asked for again by a later simulation.
            let is_kept = |reply: &Reply| attempt + 1 < ATTEMPTS || read(reply).is_some();
            let meter = Meter::default();
            let reply = model.judge(&request, sample, &is_kept, &meter).await;
            // A resume replays the earlier replies from the cache, and they are counted already.
            let is_replay = self.is_resumed && meter.usage().requests == 0;
            if meter.usage() != Default::default() && !is_replay {
                drop(self.record(0, "simulator".to_owned(), String::new(), &meter));
            }
            let reply = match reply {
                Ok(reply) => reply,
                Err(CallError::Deferred) => return Ok(stand_in()),
                Err(CallError::Halt(halt)) => return Err(self.halt(&halt)),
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
    ) -> Result<VariantOutput, String> {
        let mut log = TurnLog { session: self, place: (turn >> 33) as usize, key: turn };
        match self.plan.executor.call(variant, &Row::from_object(row), &mut log).await {
            Ok(output) => {
                output.map_err(|cause| self.failed_call(format!("the application: {cause}")))
            }
            Err(halt) => Err(self.halt(&halt)),
        }
    }

    fn recall<T: serde::de::DeserializeOwned>(&self, place: usize, name: &str) -> Option<T> {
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

    fn halt(&self, halt: &Halt) -> String {
        self.plan.executor.halt(halt).message.clone()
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

/// The journal's entries for one turn. Each step is kept under all that it was asked.
struct TurnLog<'a> {
    session: &'a Session<'a>,
    place: usize,
    key: u64,
}

impl TurnLog<'_> {
    fn name(&self) -> String {
        format!("{:016x}", self.key)
    }

    /// A later step's result holds only for what the earlier ones gave.
    fn follow(&mut self, output: &VariantOutput) {
        self.key = StableHash::of_json(&(self.key, &output.columns)).number();
    }
}

impl StepLog for TurnLog<'_> {
    fn recall(&mut self, _: usize, step: &Step) -> Option<StepResult> {
        self.key = StableHash::of_json(&(self.key, step.settings())).number();
        let output = self.session.recall(self.place, &self.name())?;
        self.follow(&output);
        Some(StepResult::Ok(output))
    }

    async fn record(&mut self, _: usize, _: &Step, result: &StepResult, meter: &Meter) {
        let output = if let StepResult::Ok(output) = result { Some(output) } else { None };
        let kept = serde_json::to_string(&output).unwrap_or_default();
        if let Some(committed) = self.session.record(self.place, self.name(), kept, meter) {
            committed.await;
        }
        if let Some(output) = output {
            self.follow(output);
        }
    }

    fn checkpoints<'s>(&'s self, _: usize, _: &'s Step) -> Option<Box<dyn Checkpoints + 's>> {
        Some(Box::new(TurnLog { ..*self }))
    }

    fn label(&self, _: usize) -> String {
        self.place.to_string()
    }
}

impl Checkpoints for TurnLog<'_> {
    fn recall(&self, name: &str) -> Option<Json> {
        self.session.recall(self.place, &format!("{}/{name}", self.name()))
    }

    fn record(&self, name: &str, result: &Json, meter: &Meter) {
        drop(self.session.record(
            self.place,
            format!("{}/{name}", self.name()),
            result.to_string(),
            meter,
        ));
    }
}
