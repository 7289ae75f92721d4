//! All that is paid for on one row: each variant's steps, then each judge and user's metric.

use std::collections::BTreeMap;
use std::sync::Arc;

use evalpipe_core::{Cell, Outcome, Role, Row};
use evalpipe_llm::{Halt, HaltKind, Meter};
use futures::future::join_all;
use futures::{StreamExt, stream};

use super::lane::Lane;
use crate::baseline::Baseline;
use crate::plan::{Metric, Paid, Plan, row_fault};
use crate::score::{
    Stored, Subject, combine, combine_tries, missing_input, score_free, within_scale,
};
use crate::variant::{Answers, Given, Step, StepResult, Variant, posed};
use crate::worker::{Failure, outcome_of};
use crate::{Result, compare};

/// Each turn's prompt holds the chat so far, so only this many of one chat are made at once.
const TURNS_AT_ONCE: usize = 16;

/// A row as one lane starts on it.
pub(super) struct Input {
    pub row: Row<'static>,
    /// What earlier attempts left.
    pub stored: Stored,
}

/// Why a row's work is not complete. It has no entry in the journal, so the next pass takes it up.
#[derive(Clone)]
pub(crate) enum Unfinished {
    Deferred,
    Halt(Halt),
}

pub(super) struct RowWork {
    pub plan: Arc<Plan>,
    pub lanes: Arc<[Lane]>,
    pub row: usize,
    /// Calls no function, program or endpoint, and models only in rehearsal.
    pub is_dry: bool,
    /// Whether failures in the journal are tried again, as they are once after a resume.
    pub retries: bool,
    /// Whether the free metrics are wanted at once too, as early stopping needs.
    pub wants_all: bool,
}

impl RowWork {
    /// `inputs` has an entry for each lane that still takes rows. With `wants_all`, gives each one's outcomes by metric.
    pub async fn run(
        self,
        inputs: Vec<Option<Input>>,
    ) -> Result<Vec<Option<Vec<Outcome>>>, Unfinished> {
        let lanes =
            || self.lanes.iter().zip(&inputs).map(|(lane, input)| Some((lane, input.as_ref()?)));
        let answers = join_all(lanes().map(async |lane| {
            let Some((lane, input)) = lane else { return Ok(Ok(Vec::new())) };
            self.answers(lane, input).await
        }));
        let answers = first_halt(answers.await)?;
        let first_response = || match answers[0].as_deref().ok()? {
            [first, ..] => first.response(),
            [] => compare::response(&inputs[0].as_ref()?.row),
        };
        let outcomes = join_all(lanes().zip(&answers).map(async |(lane, answers)| {
            let Some((lane, input)) =
                lane.filter(|(lane, _)| lane.halt.get().is_none() || answers.is_ok())
            else {
                return Ok(None);
            };
            let other = match &lane.opponent {
                _ if !self.plan.metrics.iter().any(Metric::is_pairwise) => None,
                Baseline::FirstVariant => first_response(),
                Baseline::Stored(stored) => stored.members.iter().find_map(|member| {
                    let row = member.partners[self.row]? as usize;
                    compare::response(
                        member.side.run.rows(&member.side.table, [row]).ok()?.first()?,
                    )
                }),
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
                lane.job.data.roles.has(Role::Response),
                &lane.owed,
            );
            let metrics = self.plan.metrics.iter().zip(&lane.job.active);
            let paid = metrics.map(async |(metric, &is_active)| {
                match metric.paid().filter(|_| is_active) {
                    Some(paid) => self.outcomes(lane, metric, paid, &subjects, &input.stored).await,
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
                score_free(&self.plan, &lane.job.active, &subjects, &mut outcomes)
            });
            Ok(Some(combine_tries(&self.plan, &mut outcomes).collect()))
        }));
        first_halt(outcomes.await)
    }

    async fn answers(&self, lane: &Lane, input: &Input) -> Result<Answers, Unfinished> {
        let Some(variant) = &lane.job.variant else { return Ok(Ok(Vec::new())) };
        let chains = (0..variant.repeats).map(|repeat| self.chain(lane, variant, repeat, input));
        let mut done: BTreeMap<_, _> = match first_halt(join_all(chains).await) {
            Ok(chains) => chains.into_iter().flatten().collect(),
            // A variant that cannot be reached must not cost the others their results.
            Err(Unfinished::Halt(halt)) if halt.kind != HaltKind::Budget => {
                let halt = lane.halt.get_or_init(|| halt);
                let is_running = |other: &Lane| other.halt.get().is_none();
                return match self.lanes.iter().any(is_running) {
                    true => Ok(Err(halt.message.clone())),
                    false => Err(Unfinished::Halt(halt.clone())),
                };
            }
            Err(unfinished) => return Err(unfinished),
        };
        Ok(variant
            .answers(&input.row, |step| done.remove(step).unwrap_or_else(|| Err(String::new()))))
    }

    /// Each step's result by its key in the journal, up to the first that fails.
    async fn chain(
        &self,
        lane: &Lane,
        variant: &Variant,
        repeat: usize,
        input: &Input,
    ) -> Result<Vec<(String, Result<Given, String>)>, Unfinished> {
        let (mut results, mut has_response) = (Vec::new(), false);
        let mut row = match posed(&input.row) {
            Ok(row) => row,
            Err(fault) => return Ok(vec![(Variant::journal_key(repeat, 0), Err(fault))]),
        };
        let sees_history = |step: &Step| step.model().is_some() || step.may_read(Role::Messages);
        if row.chat().is_some_and(|chat| chat.is_query && chat.messages().len() > 1)
            && !variant.steps().iter().any(sees_history)
        {
            lane.has_warned_of_history.call_once(|| {
                tracing::warn!("the query is a chat, and the variant reads only its last message. `messages` has all of it");
            });
        }
        for (position, step) in variant.steps().iter().enumerate() {
            let key = Variant::journal_key(repeat, position);
            let placeholder = || {
                step.placeholder(&format!(
                    "{} {} {key}",
                    variant.name.as_deref().unwrap_or_default(),
                    self.row + 1
                ))
            };
            let is_due = self.retries && !lane.crashed.contains(&self.row);
            let known = input
                .stored
                .get(&key)
                .map(StepResult::into_result)
                .filter(|result| result.is_ok() || !is_due);
            let result = match known {
                Some(result) => result,
                None if self.is_dry && step.model().is_none() => Ok(placeholder()),
                None => {
                    let meter = Meter::default();
                    let result = match step.call(&row, &meter).await {
                        Ok(given)
                            if position + 1 == variant.steps().len()
                                && !has_response
                                && given.response().is_none() =>
                        {
                            StepResult::Crashed(given.no_response())
                        }
                        Ok(given) => StepResult::Ok(given),
                        Err(Failure::Row(cause)) => StepResult::Crashed(cause),
                        Err(Failure::Disconnected(cause)) => StepResult::Disconnected(cause),
                        Err(Failure::Unavailable(cause)) => StepResult::Outage(cause),
                        Err(Failure::Deferred) => StepResult::Ok(placeholder()),
                        Err(Failure::Halt(halt)) => return Err(Unfinished::Halt(halt)),
                    };
                    lane.record(self.row, &key, &result, &meter, step.model());
                    result.into_result()
                }
            };
            let given = result.clone();
            results.push((key, result));
            let Ok(given) = given else { break };
            has_response |= given.response().is_some();
            given.apply(&mut row);
        }
        Ok(results)
    }

    /// A paid metric's outcome for each try.
    async fn outcomes(
        &self,
        lane: &Lane,
        metric: &Metric,
        paid: &Paid,
        subjects: &[Subject<'_>],
        stored: &Stored,
    ) -> Result<Vec<Outcome>, Unfinished> {
        if let Some(cause) = subjects[0].failure() {
            return Ok(vec![Outcome::Failed(cause.to_owned())]);
        }
        let is_settled = |outcome: &Outcome| match outcome {
            Outcome::Scored(_) | Outcome::Withheld => true,
            Outcome::Skipped => !self.retries || !metric.is_pairwise(),
            Outcome::Failed(_) => !self.retries,
        };
        let known = stored
            .outcomes(&metric.key, subjects.len())
            .filter(|_| !lane.has_forgotten(&metric.key));
        if let Some(known) = known.as_ref().filter(|known| known.iter().all(is_settled)) {
            return Ok(known.clone());
        }
        let meter = Meter::default();
        let tries = subjects.iter().enumerate().map(async |(at, subject)| {
            match known.as_ref().map(|known| &known[at]).filter(|outcome| is_settled(outcome)) {
                Some(outcome) => Ok(outcome.clone()),
                None => score_paid(metric, paid, subject, &meter, self.is_dry).await,
            }
        });
        let outcomes = first_halt(join_all(tries).await);
        let model = if let Paid::Judge(judge) = paid {
            judge.models().first().filter(|_| judge.models().len() == 1)
        } else {
            None
        };
        match outcomes.as_deref() {
            Ok([only]) => lane.record(self.row, &metric.key, only, &meter, model),
            Ok(several) => lane.record(self.row, &metric.key, &several, &meter, model),
            // The calls that it did make still count.
            Err(_) if meter.usage().requests > 0 => {
                lane.record(self.row, &metric.key, &(), &meter, model)
            }
            Err(_) => {}
        }
        outcomes
    }
}

/// A judge's or a user's metric on one try of a row.
pub(crate) async fn score_paid(
    metric: &Metric,
    paid: &Paid,
    subject: &Subject<'_>,
    meter: &Meter,
    is_dry: bool,
) -> Result<Outcome, Unfinished> {
    if let Some(cause) = subject.failure() {
        return Ok(Outcome::Failed(cause.to_owned()));
    }
    let units = Vec::from_iter(subject.units(metric));
    let calls = Vec::from_iter(units.iter().map(async |unit| match missing_input(metric, unit) {
        Some(outcome) => Ok(outcome),
        None => match call(metric, paid, unit, meter, is_dry).await {
            Ok(outcome) => Ok(within_scale(outcome, &metric.description)),
            Err(
                Failure::Row(cause) | Failure::Disconnected(cause) | Failure::Unavailable(cause),
            ) => Ok(Outcome::Failed(cause)),
            Err(Failure::Halt(halt)) => Err(Unfinished::Halt(halt)),
            Err(Failure::Deferred) => Err(Unfinished::Deferred),
        },
    }));
    let outcomes = stream::iter(calls).buffered(TURNS_AT_ONCE).collect().await;
    first_halt(outcomes).map(|outcomes| combine(outcomes, &metric.description))
}

async fn call(
    metric: &Metric,
    paid: &Paid,
    unit: &Row<'_>,
    meter: &Meter,
    is_dry: bool,
) -> Result<Outcome, Failure> {
    match paid {
        Paid::Judge(judge) => {
            let own = match &metric.row_options {
                Some(options) => {
                    let options = options.for_row(unit).map_err(Failure::Row)?;
                    Some(
                        judge
                            .with_options(&options)
                            .map_err(|error| Failure::Row(row_fault(error)))?,
                    )
                }
                None => None,
            };
            own.as_ref().unwrap_or(judge).score(unit, meter).await.map_err(|stop| match stop {
                evalpipe_judge::Stop::Halt(halt) => Failure::Halt(halt),
                evalpipe_judge::Stop::Deferred => Failure::Deferred,
            })
        }
        Paid::Embeddings(hosted) => Ok(hosted.score(unit, meter).await?),
        Paid::Worker { .. } if is_dry => Ok(Outcome::Skipped),
        Paid::Worker { pool, columns } => {
            let mut mapped = unit.borrowed();
            for (parameter, path) in columns {
                mapped.set_column(parameter.as_str().into(), unit.path(path).map(Cell::into_owned));
            }
            Ok(outcome_of(&pool.call(&mapped).await?.0))
        }
    }
}

/// All the values, or else why some are missing. A halt matters more than a deferral.
fn first_halt<T>(results: Vec<Result<T, Unfinished>>) -> Result<Vec<T>, Unfinished> {
    let halt = results.iter().find_map(|result| {
        result.as_ref().err().filter(|error| matches!(error, Unfinished::Halt(_)))
    });
    match halt {
        Some(halt) => Err(halt.clone()),
        None => results.into_iter().collect(),
    }
}
