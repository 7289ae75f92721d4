//! From the outcomes of a row's tries to the row's own.

use evalpipe_core::{Description, Name, Outcome, Score, ScoreId};
use evalpipe_metrics::Workspace;
use evalpipe_store::StoredTry;
use evalpipe_variant::VariantOutput;

use super::{Subject, Workload, combine};
use crate::plan::{Metric, MetricKind, Plan};

/// Gives the worst scores to the tries that failed under `on_error = "fail"`. Without a workload,
/// every metric is scored.
pub(crate) fn score_forfeits<'w>(
    plan: &Plan,
    workload: impl Into<Option<&'w Workload>>,
    subjects: &[Subject],
    outcomes: &mut [Outcome],
) {
    if subjects.iter().all(|subject| subject.forfeit().is_none()) {
        return;
    }
    let (width, workload) = (plan.metrics.len(), workload.into());
    let is_active = |at: usize| workload.is_none_or(|workload| workload.active[at]);
    for (position, metric) in plan.metrics.iter().enumerate().filter(|(at, _)| is_active(*at)) {
        let scored = outcomes
            .iter()
            .skip(position)
            .step_by(width)
            .find(|outcome| !outcome.scores().is_empty());
        let names =
            score_names(metric, scored.cloned().or_else(|| journalled_example(workload?, metric)));
        for (subject, outcomes) in subjects.iter().zip(outcomes.chunks_mut(width)) {
            let (Some(row), Some(cause)) = (subject.forfeit(), subject.failure()) else { continue };
            outcomes[position] = match &metric.kind {
                _ if subject.is_exempt(metric, row) => Outcome::Skipped,
                // A corpus score needs the counts of an empty answer.
                MetricKind::Code(code) if metric.description.pooling.is_some() => {
                    code.score(row, &mut Workspace::default())
                }
                _ if names.is_empty() => Outcome::Skipped,
                _ => {
                    let worst = Score::new(metric.description.worst()).because(cause);
                    Outcome::Scored(
                        names.iter().map(|name| worst.clone().named(name.clone())).collect(),
                    )
                }
            };
        }
    }
}

/// The names of the metric's numbers, going by an outcome of another row where there is one.
fn score_names(metric: &Metric, example: Option<Outcome>) -> Vec<Name> {
    match example {
        Some(example) => {
            let is_number = |score: &&Score| {
                score.value.number().is_some()
                    && !matches!(score.name, Name::Detail(_) | Name::Field(_))
            };
            example.scores().iter().filter(is_number).map(|score| score.name.clone()).collect()
        }
        None if metric.names.is_empty() => vec![Name::Key],
        None => metric.names.iter().cloned().map(Name::Own).collect(),
    }
}

fn journalled_example(workload: &Workload, metric: &Metric) -> Option<Outcome> {
    // The journal has only a part of the checks' outcome.
    let is_whole = metric.paid().is_some() && metric.checks().is_none();
    let result = workload.journal.as_ref().filter(|_| is_whole)?.first_scores(&metric.key)?;
    let outcomes = serde_json::from_str(&result)
        .or_else(|_| serde_json::from_str(&result).map(|one| vec![one]));
    outcomes.ok()?.into_iter().find(|outcome: &Outcome| !outcome.scores().is_empty())
}

/// Whether the try is left out of its row's scores: it has no response, and another has.
pub(super) fn left_out<'s>(subjects: &'s [Subject]) -> impl Iterator<Item = bool> + Clone + 's {
    let is_lost = |subject: &Subject| subject.failure().is_some() && subject.forfeit().is_none();
    let has_survivor = !subjects.iter().all(is_lost);
    subjects.iter().map(move |subject| has_survivor && is_lost(subject))
}

/// A row's outcome for each metric, from those of its tries, which it takes out of `outcomes`.
pub(crate) fn combine_tries<'o>(
    plan: &'o Plan,
    subjects: &'o [Subject],
    outcomes: &'o mut [Outcome],
) -> impl Iterator<Item = Outcome> + 'o {
    let width = plan.metrics.len();
    plan.metrics.iter().enumerate().map(move |(position, metric)| {
        let take = |outcome: &mut Outcome| std::mem::replace(outcome, Outcome::Skipped);
        if subjects.len() == 1
            || subjects
                .iter()
                .all(|subject| subject.failure().is_some() && subject.forfeit().is_none())
        {
            return take(&mut outcomes[position]);
        }
        let tries = outcomes.iter_mut().skip(position).step_by(width).zip(left_out(subjects));
        let tries =
            Vec::from_iter(tries.map(
                |(outcome, is_left_out)| if is_left_out { Outcome::Skipped } else { take(outcome) },
            ));
        let mut combined = combine(tries.clone(), &metric.description);
        if let (Outcome::Scored(scores), None) = (&mut combined, &metric.description.pooling) {
            for score in scores.iter_mut().filter(|score| !matches!(score.name, Name::Detail(_))) {
                score.counts =
                    successes(&tries, &score.name, &metric.description).unwrap_or_default();
            }
        }
        combined
    })
}

/// The successes and the tries, if the score is pass/fail.
fn successes(tries: &[Outcome], name: &Name, description: &Description) -> Option<Vec<f64>> {
    let mut counts = vec![0.0; 2];
    for score in tries.iter().flat_map(Outcome::scores).filter(|score| score.name == *name) {
        counts[0] += f64::from(description.try_passes(score.value.number()?)?);
        counts[1] += 1.0;
    }
    Some(counts)
}

/// One try as the results keep it. `outcomes` has one for each of the plan's metrics.
pub(super) fn stored_try(
    plan: &Plan,
    active: &[bool],
    given: &VariantOutput,
    outcomes: &[Outcome],
) -> StoredTry {
    let mut stored = StoredTry {
        columns: given.stored_columns().into_owned(),
        error: given.failure.as_ref().map(|failure| failure.cause.clone()),
        scored_worst: given.failure.as_ref().is_some_and(|failure| failure.scores_worst),
        ..Default::default()
    };
    let scored = plan.metrics.iter().zip(outcomes).zip(active).filter(|(_, is_active)| **is_active);
    for ((metric, outcome), _) in scored {
        if let (Outcome::Failed(cause), None) = (outcome, &given.failure) {
            stored.errors.insert(metric.key.clone(), cause.clone());
        }
        for score in outcome.scores() {
            let name = ScoreId { metric: &metric.key, name: &score.name }
                .column(|name| stored.scores.contains_key(name));
            stored.reasons.extend(
                score
                    .reason
                    .clone()
                    .filter(|_| given.failure.is_none())
                    .map(|reason| (name.clone(), reason)),
            );
            stored.scores.insert(name, serde_json::json!(score.value));
        }
    }
    stored
}
