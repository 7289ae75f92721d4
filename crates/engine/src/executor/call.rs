//! Asking a variant about one row: its steps in order, each paid for at most once.

use evalpipe_core::Row;
use evalpipe_llm::{Halt, Meter};
use evalpipe_variant::{Step, StepResult, Variant, VariantOutput, posed};
use evalpipe_worker::Failure;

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
}

impl Executor {
    /// What the variant gives for the row, or why this row has no response.
    pub async fn call(
        &self,
        variant: &Variant,
        row: &Row<'_>,
        log: &mut impl StepLog,
    ) -> Result<Result<VariantOutput, String>, Halt> {
        let mut row = match posed(row) {
            Ok(row) => row,
            Err(fault) => return Ok(Err(fault)),
        };
        let mut whole = VariantOutput::default();
        for (position, step) in variant.steps().iter().enumerate() {
            let result = match log.recall(position, step) {
                Some(known) => known,
                None if self.options.is_dry && step.model().is_none() => {
                    StepResult::Ok(step.placeholder(&log.label(position)))
                }
                None => {
                    let owes_response =
                        position + 1 == variant.steps().len() && whole.response().is_none();
                    let meter = Meter::default();
                    let result = match step.call(&row, &meter).await {
                        Ok(output) if owes_response && output.response().is_none() => {
                            StepResult::Crashed(output.no_response())
                        }
                        Ok(output) => StepResult::Ok(output),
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
            match result.into_result() {
                Ok(output) => {
                    output.apply(&mut row);
                    whole.extend(output);
                }
                Err(cause) => return Ok(Err(cause)),
            }
        }
        Ok(Ok(whole))
    }
}
