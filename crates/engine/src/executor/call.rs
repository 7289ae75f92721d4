//! Asking a variant about one row: its steps in order, each paid for at most once.

use std::sync::Arc;

use evalpipe_config::MetricSpec;
use evalpipe_core::Row;
use evalpipe_llm::{Halt, Meter};
use evalpipe_variant::{CallContext, Checkpoints, Step, StepResult, Variant, VariantOutput, posed};
use evalpipe_worker::Failure;
use serde_json::Value as Json;
use tokio::sync::OnceCell;

use super::Executor;

/// Where the results of one call's steps are kept, so that a resume finds them again.
pub trait StepLog {
    /// What the step gave before, unless it is to be called now.
    fn recall(&mut self, position: usize, step: &Step) -> Option<StepResult>;

    fn record(
        &mut self,
        position: usize,
        step: &Step,
        result: &StepResult,
        meter: &Meter,
    ) -> impl Future<Output = ()> + Send;

    /// Makes a dry run's stand-in for the step's result differ from others, as real ones would.
    fn label(&self, position: usize) -> String;

    /// What an earlier run got for this [`Step::key`], if that may stand in for a call.
    fn reusable(&self, _key: &str) -> Option<StepResult> {
        None
    }

    /// The result of a step that other variants have too, which only the first to come calls.
    fn shared(&self, _position: usize) -> Option<Arc<OnceCell<StepResult>>> {
        None
    }

    /// Where the step keeps the calls that it makes on the way. By default they are only counted.
    fn checkpoints<'s>(
        &'s self,
        _position: usize,
        _step: &'s Step,
    ) -> Option<Box<dyn Checkpoints + 's>> {
        None
    }
}

/// Adds each call's usage to that of its step.
struct Unkept<'a>(&'a Meter);

impl Checkpoints for Unkept<'_> {
    fn recall(&self, _: &str) -> Option<Json> {
        None
    }

    fn record(&self, _: &str, _: &Json, meter: &Meter) {
        self.0.add(meter.usage());
    }
}

/// One step of a try, about to be called.
struct StepCall<'a> {
    variant: &'a Variant,
    position: usize,
    row: &'a Row<'a>,
    meter: &'a Meter,
    /// Whether it is the last, and no earlier one gave a response.
    owes_response: bool,
    /// Whether an object that it gives is the response, as where a metric reads its fields.
    takes_object: bool,
}

impl StepCall<'_> {
    async fn make(
        self,
        checkpoints: Option<&dyn Checkpoints>,
        key: String,
        label: &str,
    ) -> Result<StepResult, Halt> {
        let (steps, unkept) = (self.variant.steps(), Unkept(self.meter));
        let step = &steps[self.position];
        let context = CallContext {
            meter: self.meter,
            checkpoints: checkpoints.unwrap_or(&unkept),
            ticket: None,
        };
        let mut output = match step.call(self.row, context).await {
            Ok(output) if self.owes_response && self.takes_object => {
                output.with_object_as_response()
            }
            Ok(output) => output,
            Err(Failure::Row(cause)) => VariantOutput::default().failed(cause, true),
            Err(Failure::Disconnected(cause)) => return Ok(StepResult::Disconnected(cause)),
            Err(Failure::Unavailable(cause)) => return Ok(StepResult::Outage(cause)),
            Err(Failure::Deferred) => return Ok(StepResult::Ok(step.placeholder(label))),
            Err(Failure::Halt(halt)) => return Err(halt),
        };
        output.key = key;
        if let Some(failure) = output.failure.take() {
            return Ok(StepResult::Crashed(failure.cause, output));
        }
        if self.owes_response && output.response().is_none() {
            let cause = output.no_response();
            return Ok(StepResult::Crashed(
                cause,
                VariantOutput { key: output.key, ..Default::default() },
            ));
        }
        if steps.len() > 1 && output.spans.is_empty() {
            output.spans.push(step.span(&output));
        }
        Ok(StepResult::Ok(output))
    }
}

impl Executor {
    /// What the variant gives for the row, or why this row has no response.
    pub async fn call(
        &self,
        variant: &Variant,
        row: &Row<'_>,
        log: &mut impl StepLog,
    ) -> Result<Result<VariantOutput, String>, Halt> {
        Ok(self.attempt(variant, row, log).await?.into_result())
    }

    /// Whether an object that the step's function returns may be the response itself.
    fn takes_object_from(&self, step: &Step) -> bool {
        step.output.is_none()
            && step.action.names_columns()
            && self.pipeline.metrics.iter().any(MetricSpec::reads_objects)
    }

    /// One try, as far as it comes.
    pub async fn attempt(
        &self,
        variant: &Variant,
        row: &Row<'_>,
        log: &mut impl StepLog,
    ) -> Result<VariantOutput, Halt> {
        let mut whole = VariantOutput::default();
        let mut row = match posed(row) {
            Ok(row) => row,
            Err(fault) => return Ok(whole.failed(fault, false)),
        };
        for (position, step) in variant.steps().iter().enumerate() {
            let shared = log.shared(position).unwrap_or_default();
            let result = match log.recall(position, step) {
                Some(known) => {
                    shared.get_or_init(async || known.clone()).await;
                    known
                }
                None => {
                    let meter = Meter::default();
                    let call = StepCall {
                        variant,
                        position,
                        row: &row,
                        meter: &meter,
                        owes_response: position + 1 == variant.steps().len()
                            && whole.response().is_none(),
                        takes_object: self.takes_object_from(step),
                    };
                    let (label, checkpoints) =
                        (log.label(position), log.checkpoints(position, step));
                    let key = step.key(&row);
                    let reused = log.reusable(&key);
                    let made = shared.get_or_try_init(async || match reused {
                        Some(result) => Ok(result),
                        None if self.options.is_dry && step.model().is_none() => {
                            Ok(StepResult::Ok(step.placeholder(&label)))
                        }
                        None => call.make(checkpoints.as_deref(), key, &label).await,
                    });
                    let made = made.await.cloned();
                    drop(checkpoints);
                    match &made {
                        Ok(result) => log.record(position, step, result, &meter).await,
                        // The calls that it did make still count.
                        Err(halt) if meter.usage() != Default::default() => {
                            log.record(
                                position,
                                step,
                                &StepResult::Outage(halt.message.clone()),
                                &meter,
                            )
                            .await;
                        }
                        Err(_) => {}
                    }
                    made?
                }
            };
            let output = result.into_output();
            output.apply(&mut row);
            whole.extend(output);
            if whole.failure.is_some() {
                break;
            }
        }
        Ok(whole)
    }
}
