//! All that is paid for on one row: each variant's steps, then each judge and user's metric.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use evalpipe_core::{Outcome, Result, Role, Row};
use evalpipe_llm::{HaltKind, Meter};
use evalpipe_variant::{Answers, Checkpoints, Journalled, Step, StepResult, Variant};
use evalpipe_worker::{Unfinished, first_halt};
use futures::future::{BoxFuture, join_all};
use serde_json::Value as Json;
use tokio::sync::OnceCell;

use super::variant_run::{Opponent, VariantRun};
use crate::executor::StepLog;
use crate::plan::{Metric, PaidMetric, Plan};
use crate::score::{Subject, Workload, combine_tries, score_forfeits, score_free, score_paid};

/// A row as one variant starts on it.
pub(super) struct Input {
    pub row: Row<'static>,
    /// What earlier attempts left.
    pub stored: Journalled,
}

/// The results of the steps that variants may share, by their repeat and all the steps up to them.
pub(super) type SharedSteps = Mutex<HashMap<(usize, String), Arc<OnceCell<StepResult>>>>;

/// With `wants_all`, each variant's outcomes by metric.
type RowOutcomes = Result<Vec<Option<Vec<Outcome>>>, Unfinished>;

pub(super) struct RowWork {
    pub plan: Arc<Plan>,
    pub variant_runs: Arc<[VariantRun]>,
    pub row: usize,
    /// Whether failures in the journal are tried again, as they are once after a resume.
    pub retries: bool,
    /// Whether the free metrics are wanted at once too, as early stopping needs.
    pub wants_all: bool,
    pub shared_steps: SharedSteps,
}

impl RowWork {
    /// Boxed, so that it is compiled here, for speed, and not in each crate that awaits a pass.
    pub fn start(self, inputs: Vec<Option<Input>>) -> BoxFuture<'static, RowOutcomes> {
        Box::pin(self.run(inputs))
    }

    /// `inputs` has an entry for each variant that still takes rows.
    async fn run(self, inputs: Vec<Option<Input>>) -> RowOutcomes {
        let variant_runs = || {
            self.variant_runs
                .iter()
                .zip(&inputs)
                .map(|(variant_run, input)| Some((variant_run, input.as_ref()?)))
        };
        let answers = join_all(variant_runs().map(async |variant_run| {
            let Some((variant_run, input)) = variant_run else { return Ok(Ok(Vec::new())) };
            self.answers(variant_run, input).await
        }));
        let answers = first_halt(answers.await)?;
        let first_response = || match answers[0].as_deref().ok()? {
            [] => inputs[0].as_ref()?.row.exchange().1,
            tries => tries.iter().find(|given| given.failure.is_none())?.response(),
        };
        let outcomes =
            join_all(variant_runs().zip(&answers).map(async |(variant_run, answers)| {
                let Some((variant_run, input)) = variant_run
                    .filter(|(variant_run, _)| variant_run.halt.get().is_none() || answers.is_ok())
                else {
                    return Ok(None);
                };
                let other = match &variant_run.opponent {
                    _ if !self.plan.metrics.iter().any(Metric::is_pairwise) => None,
                    Opponent::FirstVariant => first_response(),
                    Opponent::Stored(response_at) => response_at(self.row),
                    _ => None,
                };
                let (mut row, mut subjects) = (input.row.borrowed(), Vec::new());
                if let Some(response) = other {
                    row.set_column(evalpipe_judge::BASELINE_RESPONSE.into(), Some(response.into()));
                }
                Subject::push_tries(
                    &mut subjects,
                    row,
                    answers,
                    variant_run.workload.data.roles.has(Role::Response),
                    &variant_run.workload.data.roles,
                    &variant_run.owed,
                );
                let metrics = self.plan.metrics.iter().zip(&variant_run.workload.active);
                let paid = metrics.map(async |(metric, &is_active)| {
                    match metric.paid().filter(|_| is_active) {
                        Some(paid) => {
                            self.outcomes(variant_run, metric, paid, &subjects, &input.stored).await
                        }
                        None => Ok(Vec::new()),
                    }
                });
                let by_metric = first_halt(join_all(paid).await)?;
                if !self.wants_all {
                    return Ok(None);
                }
                let of_try = |at: usize| {
                    by_metric
                        .iter()
                        .map(move |tries| tries.get(at).cloned().unwrap_or(Outcome::Skipped))
                };
                let mut outcomes: Vec<_> = (0..subjects.len()).flat_map(of_try).collect();
                tokio::task::block_in_place(|| {
                    score_free(&self.plan, &variant_run.workload.active, &subjects, &mut outcomes)
                });
                score_forfeits(&self.plan, &variant_run.workload, &subjects, &mut outcomes);
                Ok(Some(combine_tries(&self.plan, &subjects, &mut outcomes).collect()))
            }));
        first_halt(outcomes.await)
    }

    async fn answers(
        &self,
        variant_run: &VariantRun,
        input: &Input,
    ) -> Result<Answers, Unfinished> {
        let Some(variant) = &variant_run.workload.variant else { return Ok(Ok(Vec::new())) };
        variant_run.warn_of_unread_history(variant, &input.row);
        let repeats = (0..variant.repeats).map(async |repeat| {
            let mut log = JournalLog { work: self, variant_run, input, repeat };
            self.plan
                .executor
                .attempt(variant, &input.row, &mut log)
                .await
                .map_err(Unfinished::Halt)
        });
        match first_halt(join_all(repeats).await) {
            Ok(mut outputs) => {
                Ok(variant.answers(&input.row, |repeat| std::mem::take(&mut outputs[repeat])))
            }
            // A variant that cannot be reached must not cost the others their results.
            Err(Unfinished::Halt(halt)) if halt.kind != HaltKind::Budget => {
                let halt = variant_run.halt.get_or_init(|| halt);
                let are_others_running =
                    self.variant_runs.iter().any(|other| other.halt.get().is_none());
                if are_others_running {
                    Ok(Err(halt.message.clone()))
                } else {
                    Err(Unfinished::Halt(halt.clone()))
                }
            }
            Err(unfinished) => Err(unfinished),
        }
    }

    /// A paid metric's outcome for each try.
    async fn outcomes(
        &self,
        variant_run: &VariantRun,
        metric: &Metric,
        paid: &PaidMetric,
        subjects: &[Subject<'_>],
        stored: &Journalled,
    ) -> Result<Vec<Outcome>, Unfinished> {
        let failed =
            subjects.iter().map(|subject| Some(Outcome::Failed(subject.failure()?.to_owned())));
        if let Some(failed) = failed.collect() {
            return Ok(failed);
        }
        let is_settled = |outcome: &Outcome| match outcome {
            Outcome::Scored(_) | Outcome::Withheld => true,
            Outcome::Skipped => !self.retries || !metric.is_pairwise(),
            Outcome::Failed(_) => !self.retries,
        };
        let known = stored
            .outcomes(&metric.key, subjects.len())
            .filter(|_| !variant_run.has_forgotten(&metric.key));
        if let Some(known) = known.as_ref().filter(|known| known.iter().all(is_settled)) {
            return Ok(known.clone());
        }
        let meter = Meter::default();
        let tries = subjects.iter().enumerate().map(async |(at, subject)| {
            match known.as_ref().map(|known| &known[at]).filter(|outcome| is_settled(outcome)) {
                Some(outcome) => Ok(outcome.clone()),
                None => {
                    score_paid(metric, paid, subject, &meter, self.plan.executor.options.is_dry)
                        .await
                }
            }
        });
        let outcomes = first_halt(join_all(tries).await);
        let model = if let PaidMetric::Judge(judge) = paid {
            judge.models().first().filter(|_| judge.models().len() == 1)
        } else {
            None
        };
        match outcomes.as_deref() {
            Ok([only]) => variant_run.record(self.row, &metric.key, only, &meter, model),
            Ok(several) => variant_run.record(self.row, &metric.key, &several, &meter, model),
            // The calls that it did make still count.
            Err(_) if meter.usage().requests + meter.usage().input_tokens > 0 => {
                variant_run.record(self.row, &metric.key, &(), &meter, model)
            }
            Err(_) => {}
        }
        outcomes
    }
}

/// The journal's entries for one repeat of one row.
struct JournalLog<'a> {
    work: &'a RowWork,
    variant_run: &'a VariantRun,
    input: &'a Input,
    repeat: usize,
}

impl StepLog for JournalLog<'_> {
    fn recall(&mut self, position: usize, _: &Step) -> Option<StepResult> {
        let is_due = self.work.retries && !self.variant_run.crashed.contains(&self.work.row);
        let known = self.input.stored.get(&Variant::journal_key(self.repeat, position));
        known.filter(|result| match result {
            StepResult::Ok(_) => true,
            StepResult::Outage(_) => !self.work.retries,
            _ => !is_due,
        })
    }

    async fn record(&mut self, position: usize, step: &Step, result: &StepResult, meter: &Meter) {
        let key = Variant::journal_key(self.repeat, position);
        self.variant_run.record(self.work.row, &key, result, meter, step.model());
    }

    fn reusable(&self, key: &str) -> Option<StepResult> {
        let Workload { data, variant, reusable, .. } = &self.variant_run.workload;
        let found = reusable.as_ref()?.get(
            variant.as_ref()?,
            data.ids.value(self.work.row),
            self.repeat,
            key,
        )?;
        self.variant_run.reused.fetch_add(1, Relaxed);
        Some(found)
    }

    /// The last step is each variant's own, so that two equal variants still show their noise.
    fn shared(&self, position: usize) -> Option<Arc<OnceCell<StepResult>>> {
        let Workload { data, variant, .. } = &self.variant_run.workload;
        let steps = variant.as_ref()?.steps().split_last()?.1.get(..=position)?;
        if !Arc::ptr_eq(data, &self.work.variant_runs[0].workload.data) {
            return None;
        }
        let key = (self.repeat, steps.iter().map(|step| step.identity.as_str()).collect());
        Some(
            self.work
                .shared_steps
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .entry(key)
                .or_default()
                .clone(),
        )
    }

    fn checkpoints<'s>(
        &'s self,
        position: usize,
        step: &'s Step,
    ) -> Option<Box<dyn Checkpoints + 's>> {
        Some(Box::new(JournalCheckpoints {
            log: self,
            step,
            key: Variant::journal_key(self.repeat, position),
        }))
    }

    fn label(&self, position: usize) -> String {
        let name =
            self.variant_run.workload.variant.as_ref().and_then(|variant| variant.name.as_deref());
        format!(
            "{} {} {}",
            name.unwrap_or_default(),
            self.work.row + 1,
            Variant::journal_key(self.repeat, position)
        )
    }
}

/// The journal's entries for the calls within one step.
struct JournalCheckpoints<'a> {
    log: &'a JournalLog<'a>,
    step: &'a Step,
    key: String,
}

// They are written as `Ok`, which is how the journal tells steps that went well.
impl Checkpoints for JournalCheckpoints<'_> {
    fn recall(&self, name: &str) -> Option<Json> {
        self.log.input.stored.get::<Result<Json, ()>>(&format!("{}/{name}", self.key))?.ok()
    }

    fn record(&self, name: &str, result: &Json, meter: &Meter) {
        let JournalLog { work, variant_run, .. } = self.log;
        let key = format!("{}/{name}", self.key);
        variant_run.record(work.row, &key, &Ok::<_, ()>(result), meter, self.step.model());
    }
}
