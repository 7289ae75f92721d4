//! From rows to outcomes, for everything that is free to compute, and from outcomes to files.

mod checks;
mod labels;
mod paid;
mod results;
mod steps;
mod subject;
mod tries;
mod workload;

use std::borrow::Cow;
use std::cell::RefCell;

use evalpipe_core::{Name, Outcome, Role, Row, Score, ScoreId, Secrets};
use evalpipe_metrics::Workspace;
use evalpipe_prompt::Expr;
use evalpipe_worker::outcome_of;
use rayon::prelude::*;
use serde_json::Value as Json;

use crate::plan::{Metric, MetricKind, Plan};

pub use self::paid::score_paid;
pub use self::results::{Unreached, Written, variant_scores, write_results};
pub(crate) use self::subject::missing_input;
pub use self::subject::{Subject, combine, within_scale};
pub(crate) use self::tries::{combine_tries, score_forfeits};
pub use self::workload::Workload;

/// Rows are shared among threads in pieces this small, so that a few long ones hold up no others.
const ROWS_PER_TASK: usize = 32;

thread_local! {
    static WORKSPACE: RefCell<Workspace> = RefCell::default();
}

/// Fills in every outcome that is not paid for. `outcomes` has one for each subject and metric, a
/// subject's together, and already holds the paid ones. Metrics that are not `active` are left alone.
pub fn score_free(plan: &Plan, active: &[bool], subjects: &[Subject], outcomes: &mut [Outcome]) {
    let width = plan.metrics.len();
    let metrics = || plan.metrics.iter().enumerate().filter(|(position, _)| active[*position]);
    for (position, metric) in metrics() {
        if let MetricKind::Encoder(encoder) = &metric.kind {
            let encoder = encoder.read().unwrap_or_else(std::sync::PoisonError::into_inner);
            let slots = outcomes.iter_mut().skip(position).step_by(width);
            slots
                .zip(score_together(metric, subjects, |rows| encoder.score(rows)))
                .for_each(|(slot, outcome)| *slot = outcome);
        }
    }
    let code: Vec<_> = metrics()
        .filter_map(|(position, metric)| match &metric.kind {
            MetricKind::Code(code) => Some((position, metric, code.as_ref())),
            _ => None,
        })
        .collect();
    let tasks =
        subjects.par_chunks(ROWS_PER_TASK).zip(outcomes.par_chunks_mut(ROWS_PER_TASK * width));
    tasks.for_each(|(subjects, outcomes)| {
        for (subject, outcomes) in subjects.iter().zip(outcomes.chunks_mut(width)) {
            WORKSPACE.with_borrow_mut(|workspace| {
                // A plain row is tokenised once for all its metrics. A chat's turns are not worth that.
                workspace.next_row();
                for &(position, metric, code) in &code {
                    outcomes[position] = score_code(plan, metric, code, subject, workspace);
                }
            });
            for (position, metric) in metrics().filter(|(_, metric)| {
                !matches!(metric.kind, MetricKind::Expr(_)) && metric.checks().is_none()
            }) {
                if outcomes[position] == Outcome::Skipped && subject.is_owed(metric) {
                    outcomes[position] = Outcome::Withheld;
                }
            }
            for &position in plan.expression_order.iter().filter(|&&position| active[position]) {
                let metric = &plan.metrics[position];
                if let MetricKind::Expr(expr) = &metric.kind {
                    outcomes[position] = evaluate(plan, metric, expr, subject, outcomes);
                } else if let Some(checks) = metric.checks() {
                    outcomes[position] =
                        checks::conclude(plan, position, checks, subject, outcomes);
                }
            }
        }
    });
}

fn score_code(
    plan: &Plan,
    metric: &Metric,
    code: &dyn evalpipe_metrics::Metric,
    subject: &Subject,
    workspace: &mut Workspace,
) -> Outcome {
    let has_own_text = !subject.is_single() || metric.changes_row();
    let outcome = subject.score(metric, |unit| {
        if has_own_text {
            workspace.next_row();
        }
        match with_leaks_marked(metric, unit, &plan.env().secrets) {
            Some(marked) => code.score(&marked, workspace),
            None => code.score(unit, workspace),
        }
    });
    if has_own_text {
        workspace.next_row();
    }
    outcome
}

/// For a metric that looks for leaks: the row with a mark in place of each of our secrets, if it has any.
fn with_leaks_marked<'r>(metric: &Metric, row: &'r Row, secrets: &Secrets) -> Option<Row<'r>> {
    let response = row.text(Role::Response).filter(|_| metric.description.finds_secrets)?;
    let Cow::Owned(redacted) = secrets.redact_data(response) else { return None };
    let mut marked = row.borrowed();
    marked.give(Role::Response, Some(redacted.into()));
    Some(marked)
}

/// For a metric that is quicker on many rows at once.
fn score_together(
    metric: &Metric,
    subjects: &[Subject],
    score: impl Fn(&[Row]) -> Vec<Outcome>,
) -> Vec<Outcome> {
    let units = subjects.iter().flat_map(|subject| subject.units(metric));
    let complete = Vec::from_iter(units.filter(|unit| missing_input(metric, unit).is_none()));
    let mut scored = complete.chunks(1024).flat_map(|units| {
        score(&Vec::from_iter(units.iter().map(|unit| metric.shown(unit)).map(
            |shown| match shown {
                Cow::Borrowed(row) => row.borrowed(),
                Cow::Owned(row) => row,
            },
        )))
    });
    subjects
        .iter()
        .map(|subject| subject.score(metric, |_| scored.next().unwrap_or(Outcome::Skipped)))
        .collect()
}

fn evaluate(
    plan: &Plan,
    metric: &Metric,
    expr: &Expr,
    subject: &Subject,
    outcomes: &[Outcome],
) -> Outcome {
    let mut scores = Vec::new();
    for (name, position) in &metric.reads {
        let is_needed =
            expr.variables.iter().any(|variable| variable.name == *name && variable.is_needed);
        match (
            &outcomes[*position],
            read_score(name, &plan.metrics[*position].key, outcomes[*position].scores()),
        ) {
            (Outcome::Failed(cause), _) => {
                return Outcome::Failed(format!("`{name}` has no score: {cause}"));
            }
            (Outcome::Skipped, None) if is_needed => return Outcome::Skipped,
            (_, None) if is_needed => return Outcome::Withheld,
            (_, value) => scores.push((name, value)),
        }
    }
    let outcome = subject.score(metric, |unit| {
        match expr.evaluate(unit, |name| {
            scores.iter().find(|(score_name, _)| *score_name == name)?.1.clone()
        }) {
            Ok(value)
                if value.is_number()
                    && f64::try_from(value.clone()).is_ok_and(|number| !number.is_finite()) =>
            {
                Outcome::Failed(format!("the expression gave {value}, which is no score"))
            }
            Ok(value) => serde_json::to_value(value)
                .map_or_else(|error| Outcome::Failed(error.to_string()), |json| outcome_of(&json)),
            Err(message) => Outcome::Failed(message),
        }
    });
    if outcome == Outcome::Skipped && subject.is_owed(metric) { Outcome::Withheld } else { outcome }
}

/// One score by its name, or under the metric's key a table of its named scores.
fn read_score(name: &str, key: &str, scores: &[Score]) -> Option<Json> {
    let value = |score: &Score| serde_json::to_value(&score.value).unwrap_or_default();
    let own_name = |score: &Score| {
        (!matches!(score.name, Name::Detail(_) | Name::Field(_)))
            .then(|| ScoreId { metric: key, name: &score.name }.short_name())
    };
    let named: serde_json::Map<_, _> =
        scores.iter().filter_map(|score| Some((own_name(score)?, value(score)))).collect();
    named.get(name).cloned().or_else(|| (name == key && !named.is_empty()).then(|| named.into()))
}
