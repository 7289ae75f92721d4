//! Scoring a row's own checks. Its judges' verdicts are paid for and journalled; the rest is computed afresh.

use evalpipe_core::{Description, Name, Outcome, Score, excerpt, round};
use evalpipe_llm::Meter;
use evalpipe_worker::{Unfinished, first_halt};
use futures::future::join_all;

use super::paid::score_units;
use super::{Subject, WORKSPACE, evaluate, missing_input, score_code, score_together};
use crate::plan::{Check, Checks, Metric, MetricKind, Plan, Test};

const LONGEST_REASON: usize = 1000;

enum Verdict {
    Passed,
    /// With a line that names the check and says why.
    Failed(String),
    /// Its `when` leaves this row out.
    Exempt,
    /// It has no score, for this reason.
    Unknown(String),
}

/// What the journal calls the verdict of the row's check at this place.
fn paid_name(place: usize) -> Name {
    Name::Own(place.to_string())
}

/// A score for each check that asks a model. If one has none, a resume asks again.
pub(super) async fn pay(
    metric: &Metric,
    checks: &Checks,
    subject: &Subject<'_>,
    meter: &Meter,
    is_dry: bool,
) -> Result<Outcome, Unfinished> {
    let row = subject.row().filter(|row| missing_input(metric, row).is_none());
    let Some(all) = row.and_then(|row| checks.of_row(row).ok()) else {
        return Ok(Outcome::Skipped);
    };
    let asked = Vec::from_iter(all.iter().enumerate().filter_map(|(place, check)| {
        let own = check.metric()?;
        let paid = own.paid()?;
        Some(async move {
            let outcome = score_units(own, paid, subject, meter, is_dry).await?;
            Ok((place, own_verdict(check, own, subject, &outcome)))
        })
    }));
    let mut scores = Vec::new();
    for (place, verdict) in first_halt(join_all(asked).await)? {
        match verdict {
            Verdict::Passed => scores.push(Score::new(true).named(paid_name(place))),
            Verdict::Failed(why) => {
                scores.push(Score::new(false).named(paid_name(place)).because(why))
            }
            Verdict::Exempt => {}
            Verdict::Unknown(cause) => return Ok(Outcome::Failed(cause)),
        }
    }
    Ok(Outcome::Scored(scores))
}

/// The row's outcome. `outcomes` are its metrics', and at `position` what [`pay`] gave.
pub(super) fn conclude(
    plan: &Plan,
    position: usize,
    checks: &Checks,
    subject: &Subject,
    outcomes: &[Outcome],
) -> Outcome {
    let Some(row) = subject.row() else {
        return Outcome::Failed(subject.failure().unwrap_or_default().to_owned());
    };
    if let Some(outcome) = missing_input(&plan.metrics[position], row) {
        return outcome;
    }
    let all = match checks.of_row(row) {
        Ok(all) => all,
        Err(fault) => return Outcome::Failed(format!("in the row's checks, {}", fault.message)),
    };
    let (mut faults, mut unknown, mut has_passed) = (Vec::new(), None, false);
    for (place, check) in all.iter().enumerate() {
        let verdict = match &check.test {
            Test::Own(own) if own.paid().is_some() => paid_verdict(&outcomes[position], place),
            Test::Own(own) => {
                own_verdict(check, own, subject, &score_free_check(plan, own, subject, outcomes))
            }
            Test::Named { position, name, description } => {
                let (key, outcome) = (&plan.metrics[*position].key, &outcomes[*position]);
                match outcome.score_called(key, name) {
                    Some(score) => judged(check, description, &[score]),
                    None if name == key || outcome.scores().is_empty() => {
                        verdict(check, description, outcome)
                    }
                    None => Verdict::Unknown(format!("`{key}` gave no score `{name}`")),
                }
            }
        };
        match verdict {
            Verdict::Passed => has_passed = true,
            Verdict::Failed(why) => faults.push(why),
            Verdict::Exempt => {}
            Verdict::Unknown(cause) => unknown = unknown.or(Some(cause)),
        }
    }
    // A check that failed settles the row, whatever one without a score would say.
    match unknown {
        _ if !faults.is_empty() => Score::new(false).because(faults.join("\n")).into(),
        Some(cause) => Outcome::Failed(cause),
        None if has_passed => Outcome::of(true),
        None => Outcome::Skipped,
    }
}

fn score_free_check(plan: &Plan, own: &Metric, subject: &Subject, outcomes: &[Outcome]) -> Outcome {
    match &own.kind {
        MetricKind::Code(code) => WORKSPACE.with_borrow_mut(|workspace| {
            workspace.next_row();
            score_code(plan, own, code.as_ref(), subject, workspace)
        }),
        MetricKind::Expr(expr) => evaluate(plan, own, expr, subject, outcomes),
        MetricKind::Encoder(encoder) => {
            let encoder = encoder.read().unwrap_or_else(std::sync::PoisonError::into_inner);
            score_together(own, std::slice::from_ref(subject), |rows| encoder.score(rows)).remove(0)
        }
        MetricKind::Paid(_) | MetricKind::Unloaded(_) => Outcome::Skipped,
    }
}

fn paid_verdict(paid: &Outcome, place: usize) -> Verdict {
    let scores = match paid {
        Outcome::Scored(scores) => scores,
        Outcome::Failed(cause) => return Verdict::Unknown(cause.clone()),
        Outcome::Skipped | Outcome::Withheld => {
            return Verdict::Unknown("the row's judges were not asked".to_owned());
        }
    };
    let name = paid_name(place);
    match scores.iter().find(|score| score.name == name) {
        Some(score) if score.value == true.into() => Verdict::Passed,
        Some(score) => Verdict::Failed(score.reason.clone().unwrap_or_default()),
        None => Verdict::Exempt,
    }
}

fn own_verdict(check: &Check, own: &Metric, subject: &Subject, outcome: &Outcome) -> Verdict {
    let is_exempt = || subject.units(own).all(|unit| own.applies_to(&unit) == Ok(false));
    if *outcome == Outcome::Skipped && is_exempt() {
        Verdict::Exempt
    } else {
        verdict(check, &own.description, outcome)
    }
}

fn verdict(check: &Check, description: &Description, outcome: &Outcome) -> Verdict {
    let scores = match outcome {
        Outcome::Scored(scores) => scores,
        Outcome::Failed(cause) => return Verdict::Unknown(format!("`{}`: {cause}", check.title)),
        Outcome::Skipped | Outcome::Withheld => {
            return Verdict::Unknown(format!(
                "`{}` has no score: the row lacks what it reads, or it returned nothing",
                check.title
            ));
        }
    };
    match scores.iter().find(|score| score.name == Name::Key) {
        Some(score) => judged(check, description, &[score]),
        None => judged(
            check,
            description,
            &Vec::from_iter(scores.iter().filter(|score| matches!(score.name, Name::Own(_)))),
        ),
    }
}

/// A metric with several scores passes when all of them do.
fn judged(check: &Check, description: &Description, scores: &[&Score]) -> Verdict {
    let mut failing = None;
    for &score in scores {
        match score.value.number().and_then(|number| description.case_passes(number)) {
            Some(passes) => failing = failing.or((!passes).then_some(score)),
            None => {
                let value = serde_json::json!(score.value);
                return Verdict::Unknown(format!(
                    "`{}` gave {value}, which is no pass or failure. A number needs a `threshold`",
                    check.title
                ));
            }
        }
    }
    let Some(&shown) = failing.as_ref().or(scores.first()) else {
        return Verdict::Unknown(format!("`{}` gave no score", check.title));
    };
    if failing.is_some() == check.is_negated {
        return Verdict::Passed;
    }
    let against = description.threshold.or(description.defect_at).zip(shown.value.number());
    let figure = against
        .map(|(limit, number)| format!("scored {} against a limit of {limit}", round(number)));
    let why = Vec::from_iter(figure.into_iter().chain(shown.reason.clone())).join(": ");
    let line =
        if why.is_empty() { check.title.clone() } else { format!("{} → {why}", check.title) };
    Verdict::Failed(excerpt(&line, LONGEST_REASON))
}
