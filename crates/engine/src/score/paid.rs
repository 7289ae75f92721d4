//! Scoring with the metrics that cost money: judges, hosted embeddings and users' code.

use evalpipe_config::row_fault;
use evalpipe_core::{Cell, Outcome, Result, Role, Row};
use evalpipe_llm::{HaltKind, Meter};
use evalpipe_variant::Answers;
use evalpipe_worker::{Failure, Unfinished, first_halt};
use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use tokio::task::block_in_place;

use super::score_free;
use super::subject::{Subject, combine, missing_input, within_scale};
use super::tries::{combine_tries, score_forfeits};
use crate::plan::{Metric, PaidMetric, Plan};

/// Each turn's prompt holds the chat so far, so only this many of one chat are made at once.
const TURNS_AT_ONCE: usize = 16;

/// Outcomes, one for each subject and metric, a subject's together.
pub struct Outcomes {
    pub all: Vec<Outcome>,
    /// How many subjects a spent budget kept from some metric.
    pub over_budget: usize,
}

impl Plan {
    /// As [`Plan::score`], with the outcomes of each row's tries put together as in a run.
    pub async fn score_answers(
        &self,
        rows: &[Row<'_>],
        answers: &[Answers],
        meter: &Meter,
    ) -> Result<Outcomes> {
        let (mut subjects, mut tries, width) = (Vec::new(), Vec::new(), self.metrics.len());
        for (row, answers) in rows.iter().zip(answers) {
            let first = subjects.len();
            Subject::push_tries(
                &mut subjects,
                row.borrowed(),
                answers,
                row.role(Role::Response).is_some(),
                &Default::default(),
                &[],
            );
            tries.push(first..subjects.len());
        }
        let Outcomes { all: mut outcomes, over_budget } = self.score(&subjects, meter).await?;
        score_forfeits(self, None, &subjects, &mut outcomes);
        let mut all = Vec::new();
        for tries in tries {
            let outcomes = &mut outcomes[tries.start * width..tries.end * width];
            all.extend(combine_tries(self, &subjects[tries], outcomes));
        }
        Ok(Outcomes { all, over_budget })
    }

    /// Scores outputs with every metric, without a journal. Fails if an endpoint is down or refuses its key.
    pub async fn score(&self, subjects: &[Subject<'_>], meter: &Meter) -> Result<Outcomes> {
        let (executor, width) = (&self.executor, self.metrics.len());
        let mut all = vec![Outcome::Skipped; subjects.len() * width];
        let slots = (0..all.len()).filter_map(|at| Some((at, self.metrics[at % width].paid()?)));
        let calls = slots.map(async |(at, paid)| {
            let (metric, subject) = (&self.metrics[at % width], &subjects[at / width]);
            let outcome = score_paid(metric, paid, subject, meter, executor.options.is_dry).await;
            if let Err(Unfinished::Halt(halt)) = &outcome {
                executor.halt(halt);
            }
            (at, outcome)
        });
        let mut is_short = vec![false; subjects.len()];
        for (at, outcome) in executor.all(self.window() * width, calls).await? {
            match outcome {
                Ok(outcome) => all[at] = outcome,
                Err(Unfinished::Halt(halt)) if halt.kind != HaltKind::Budget => {
                    return Err(halt.into());
                }
                Err(_) => is_short[at / width] = true,
            }
        }
        block_in_place(|| score_free(self, &vec![true; width], subjects, &mut all));
        for outcome in &mut all {
            outcome.redact(&self.env().secrets);
        }
        Ok(Outcomes { all, over_budget: is_short.into_iter().filter(|&is_short| is_short).count() })
    }
}

/// A judge's or a user's metric on one try of a row.
pub async fn score_paid(
    metric: &Metric,
    paid: &PaidMetric,
    subject: &Subject<'_>,
    meter: &Meter,
    is_dry: bool,
) -> Result<Outcome, Unfinished> {
    if let Some(cause) = subject.failure() {
        return Ok(Outcome::Failed(cause.to_owned()));
    }
    if let PaidMetric::Checks(checks) = paid {
        return super::checks::pay(metric, checks, subject, meter, is_dry).await;
    }
    score_units(metric, paid, subject, meter, is_dry).await
}

/// Scores the row, or each turn of its chat, with one call of a metric.
pub(super) async fn score_units(
    metric: &Metric,
    paid: &PaidMetric,
    subject: &Subject<'_>,
    meter: &Meter,
    is_dry: bool,
) -> Result<Outcome, Unfinished> {
    let units = Vec::from_iter(subject.units(metric));
    let calls = Vec::from_iter(units.iter().map(async |unit| match missing_input(metric, unit) {
        Some(outcome) => Ok(outcome),
        None => match call_on_shown(metric, paid, unit, meter, is_dry).await {
            Ok(outcome) => Ok(outcome),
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

/// Boxed, which keeps the future of a row with many metrics small.
fn call_on_shown<'a>(
    metric: &'a Metric,
    paid: &'a PaidMetric,
    unit: &'a Row<'a>,
    meter: &'a Meter,
    is_dry: bool,
) -> BoxFuture<'a, Result<Outcome, Failure>> {
    Box::pin(async move {
        let shown = metric.shown(unit);
        let outcome = call(metric, paid, &shown, meter, is_dry).await?;
        Ok(metric.with_extracted(within_scale(outcome, &metric.description), &shown))
    })
}

async fn call(
    metric: &Metric,
    paid: &PaidMetric,
    unit: &Row<'_>,
    meter: &Meter,
    is_dry: bool,
) -> Result<Outcome, Failure> {
    match paid {
        PaidMetric::Judge(judge) => {
            let for_row = match &metric.row_options {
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
            for_row.as_ref().unwrap_or(judge).score(unit, meter).await.map_err(|stop| match stop {
                evalpipe_judge::Stop::Halt(halt) => Failure::Halt(halt),
                evalpipe_judge::Stop::Deferred => Failure::Deferred,
            })
        }
        PaidMetric::Embeddings(hosted) => Ok(hosted.score(unit, meter).await?),
        PaidMetric::Checks(_) => Err(Failure::Row("a check cannot hold further checks".to_owned())),
        PaidMetric::Worker { .. } if is_dry => Ok(Outcome::Skipped),
        PaidMetric::Worker { pool, columns } => {
            let mut mapped = unit.borrowed();
            for (parameter, path) in columns {
                mapped.set_column(parameter.as_str().into(), unit.path(path).map(Cell::into_owned));
            }
            pool.score(&mapped).await
        }
    }
}
