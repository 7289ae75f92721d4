//! Asking a variant about one row: its steps in order, each paid for at most once.

use evalpipe_config::MetricSpec;
use evalpipe_core::Row;
use evalpipe_llm::{Halt, Meter};
use evalpipe_variant::{CallContext, Checkpoints, Step, StepResult, Variant, VariantOutput, posed};
use evalpipe_worker::Failure;
use serde_json::Value as Json;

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

/// The result of a step whose call came back.
fn ended(
    variant: &Variant,
    step: &Step,
    mut output: VariantOutput,
    owes_response: bool,
) -> StepResult {
    if let Some(failure) = output.failure.take() {
        return StepResult::Unfinished(failure.cause, output);
    }
    if owes_response && output.response().is_none() {
        return StepResult::Crashed(output.no_response());
    }
    if variant.steps().len() > 1 && output.spans.is_empty() {
        output.spans.push(step.span(&output));
    }
    StepResult::Ok(output)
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
            let result = match log.recall(position, step) {
                Some(known) => known,
                None if self.options.is_dry && step.model().is_none() => {
                    StepResult::Ok(step.placeholder(&log.label(position)))
                }
                None => {
                    let meter = Meter::default();
                    let checkpoints =
                        log.checkpoints(position, step).unwrap_or_else(|| Box::new(Unkept(&meter)));
                    let called = step
                        .call(
                            &row,
                            CallContext { meter: &meter, checkpoints: &*checkpoints, ticket: None },
                        )
                        .await;
                    drop(checkpoints);
                    let owes_response =
                        position + 1 == variant.steps().len() && whole.response().is_none();
                    let result = match called {
                        Ok(output) if owes_response && self.takes_object_from(step) => {
                            ended(variant, step, output.with_object_as_response(), owes_response)
                        }
                        Ok(output) => ended(variant, step, output, owes_response),
                        Err(Failure::Row(cause)) => StepResult::Crashed(cause),
                        Err(Failure::Disconnected(cause)) => StepResult::Disconnected(cause),
                        Err(Failure::Unavailable(cause)) => StepResult::Outage(cause),
                        Err(Failure::Deferred) => {
                            StepResult::Ok(step.placeholder(&log.label(position)))
                        }
                        Err(Failure::Halt(halt)) => return Err(halt),
                    };
                    log.record(position, step, &result, &meter).await;
                    result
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
