//! One try of a row as metrics meet it: one unit to score, or one for each turn of a chat.

use std::borrow::Cow;
use std::collections::HashMap;

use evalpipe_core::{
    Cell, Description, Input, Name, Outcome, Role, Row, SPANS, STEPS, Score, Secrets, Turn, Turns,
    UNREADABLE, Value, excerpt,
};
use evalpipe_ingest::Roles;
use evalpipe_variant::{Answers, FinishReason, GIVEN_ROLES, VariantOutput};
use indexmap::IndexMap;

use super::steps::{add_steps, steps_before_query, wants_steps};
use crate::plan::{Metric, PaidMetric, object_fault};

pub struct Subject<'a> {
    /// The row with its roles read, or why there is no response to score.
    row: Result<Row<'a>, String>,
    /// The answers of a chat that are scored one by one. Empty if the row has one response.
    turns: Vec<Turn>,
    /// The columns that the variant should have given, and left out or empty.
    lacking: Vec<String>,
    /// Whether it is a stored response from which a secret was removed.
    has_lost_text: bool,
    pub ending: Option<FinishReason>,
    /// For a failed try that gets the worst scores: the row with an empty response.
    forfeit: Option<Box<Row<'a>>>,
    /// How many of the chat's steps are history that the application was given.
    earlier_steps: usize,
}

impl<'a> Subject<'a> {
    fn new(row: Result<Row<'a>, String>) -> Subject<'a> {
        Subject {
            row,
            turns: Vec::new(),
            lacking: Vec::new(),
            has_lost_text: false,
            ending: None,
            forfeit: None,
            earlier_steps: 0,
        }
    }

    pub fn failed(cause: String) -> Subject<'a> {
        Subject::new(Err(cause))
    }

    /// A row that holds its own response. `has_responses` says whether the data has that column.
    pub fn recorded(mut row: Row<'a>, has_responses: bool) -> Subject<'a> {
        let answer = match row.read_inputs().and_then(|()| row.read_response()) {
            Ok(answer) => answer,
            Err(fault) => return Subject::failed(fault),
        };
        let turns = match (row.role(Role::Response), row.chat()) {
            (None, Some(chat)) if !chat.is_query => match chat.turns() {
                turns if turns.is_empty() => {
                    return Subject::failed(
                        "no response: the chat has no assistant turn".to_owned(),
                    );
                }
                turns => turns,
            },
            (None, _) if let Some(fault) = row.get(UNREADABLE) => {
                return Subject::failed(fault.as_str().to_owned());
            }
            (None, _) if has_responses => {
                let cause = row
                    .get("error")
                    .map(|error| format!(". Its `error` is: {}", excerpt(error.as_str(), 200)));
                return Subject::failed(NO_RESPONSE.to_owned() + &cause.unwrap_or_default());
            }
            _ => Vec::new(),
        };
        let earlier_steps =
            if row.role(Role::Response).is_some() { steps_before_query(&row) } else { 0 };
        let has_lost_text =
            row.text(Role::Response).is_some_and(|text| text.contains(Secrets::REMOVED));
        Subject {
            turns,
            earlier_steps,
            has_lost_text,
            ending: answer.as_ref().and_then(FinishReason::of),
            ..Subject::new(Ok(row))
        }
    }

    /// Adds one for each of the row's tries. `answers` is empty without a variant. `owed` are the
    /// columns that only the variant can give.
    pub fn push_tries(
        subjects: &mut Vec<Subject<'a>>,
        mut row: Row<'a>,
        answers: &Answers,
        has_responses: bool,
        roles: &Roles,
        owed: &[String],
    ) {
        let lacking = |row: &Row, given: Option<&VariantOutput>| {
            // An application that calls no tool has left nothing out.
            let added = given.into_iter().flat_map(|given| given.columns.keys());
            let names = owed.iter().chain(added.filter(|name| *name != Role::ToolCalls.name()));
            let is_blank = |name: &&String| {
                row.get(name).is_none_or(|cell| matches!(cell.as_str().trim(), "" | "[]" | "{}"))
            };
            names.filter(is_blank).cloned().collect()
        };
        match answers.as_deref() {
            Ok([]) => {
                let lacking = lacking(&row, None);
                subjects.push(Subject { lacking, ..Subject::recorded(row, has_responses) });
            }
            _ if let Err(fault) = row.read_inputs() => subjects.push(Subject::failed(fault)),
            Err(cause) => subjects.push(Subject::failed(format!("no response: {cause}"))),
            Ok(answers) => {
                row.pose();
                let earlier_steps = steps_before_query(&row);
                for given in answers {
                    let mut row = row.clone();
                    if let Some(failure) = &given.failure {
                        row.give(Role::Response, Some("".into()));
                        subjects.push(Subject {
                            lacking: lacking(&row, None),
                            forfeit: failure.scores_worst.then(|| row.into()),
                            ..Subject::failed(format!("no response: {}", failure.cause))
                        });
                        continue;
                    }
                    if !given.spans.is_empty() {
                        row.set_column(
                            SPANS.into(),
                            Cell::from_json(&serde_json::json!(given.spans)),
                        );
                    }
                    if let Some(usage) = given.usage {
                        for (name, tokens) in [
                            ("input_tokens", usage.input_tokens),
                            ("output_tokens", usage.output_tokens),
                        ] {
                            row.set_column(name.into(), Cell::from_json(&tokens.into()));
                        }
                    }

                    row.give_tool_calls(&[]);
                    given.apply(&mut row);
                    for role in GIVEN_ROLES {
                        if role != Role::Context || given.columns.contains_key(role.name()) {
                            roles.write_back(&mut row, role);
                        }
                    }
                    row.end_chat_with_response();
                    let lacking = lacking(&row, Some(given));
                    subjects.push(Subject {
                        lacking,
                        earlier_steps,
                        ending: given.finish_reason(),
                        ..Subject::new(Ok(row))
                    });
                }
            }
        }
    }

    pub fn is_single(&self) -> bool {
        self.turns.is_empty()
    }

    pub(super) fn row(&self) -> Option<&Row<'a>> {
        self.row.as_ref().ok()
    }

    /// Why there is nothing to score, if there is not.
    pub fn failure(&self) -> Option<&str> {
        self.row.as_ref().err().map(String::as_str)
    }

    pub(super) fn forfeit(&self) -> Option<&Row<'a>> {
        self.forfeit.as_deref()
    }

    /// The rows that the metric scores. A chat's turns are made one at a time, and borrow from it.
    pub fn units<'s>(
        &'s self,
        metric: &Metric,
    ) -> impl Iterator<Item = Cow<'s, Row<'s>>> + use<'s, 'a> {
        let is_whole = self.turns.is_empty() || metric.description.turns == Turns::Whole;
        let row: Option<&'s Row<'s>> = self.row.as_ref().ok();
        let turns = if is_whole { &[] } else { self.turns.as_slice() };
        let whole = row.filter(|_| is_whole).map(Cow::Borrowed);
        let wants_steps = row.is_some_and(|row| wants_steps(metric, row));
        let whole = whole.into_iter().map(|unit| (unit, self.earlier_steps));
        let turns = turns.iter().filter_map(move |turn| {
            let unit = row?.turn(*turn);
            let earlier = if wants_steps { steps_before_query(&unit) } else { 0 };
            Some((Cow::Owned(unit), earlier))
        });
        whole.chain(turns).map(move |(mut unit, earlier)| {
            if wants_steps {
                add_steps(unit.to_mut(), earlier);
            }
            unit
        })
    }

    /// The try's outcome, from `score` on each unit that the metric applies to.
    pub fn score(&self, metric: &Metric, mut score: impl FnMut(&Row) -> Outcome) -> Outcome {
        let description = &metric.description;
        // Judges are always shown the mark, and leak detectors look for it.
        let reads_true_text =
            !description.finds_secrets && !matches!(metric.paid(), Some(PaidMetric::Judge(_)));
        if self.has_lost_text && reads_true_text {
            return Outcome::Failed(
                "a secret was removed from this stored response, so its true text is gone"
                    .to_owned(),
            );
        }
        let mut of_unit = |unit: &Row| {
            missing_input(metric, unit).unwrap_or_else(|| {
                let shown = metric.shown(unit);
                metric.with_extracted(within_scale(score(&shown), description), &shown)
            })
        };
        match &self.row {
            Err(cause) => Outcome::Failed(cause.clone()),
            Ok(row) if self.turns.is_empty() && !wants_steps(metric, row) => of_unit(row),
            Ok(_) => combine(self.units(metric).map(|unit| of_unit(&unit)).collect(), description),
        }
    }

    /// Whether a metric that gave no score should have. Rows that the data or `when` exempts are not missed.
    pub fn is_owed(&self, metric: &Metric) -> bool {
        let is_owed_by = |unit: &Row| {
            !self.is_exempt(metric, unit)
                && !metric.optional_inputs().into_iter().any(|name| self.lacks_in_data(unit, name))
                && (metric.is_user_code() || metric.may_read(|name| self.is_lacking(name)))
        };
        self.units(metric).any(|unit| is_owed_by(&unit))
    }

    /// Whether `when` or the data itself keeps the metric from this unit.
    pub(super) fn is_exempt(&self, metric: &Metric, unit: &Row) -> bool {
        let is_output = |name: &str| {
            self.forfeit.is_some()
                && (name == STEPS
                    || matches!(Role::named(name), Some(Role::Response | Role::ToolCalls)))
        };
        let mut inputs = metric.description.inputs.iter().map(Input::name);
        metric.applies_to(unit) == Ok(false)
            || inputs.any(|name| !is_output(name) && self.lacks_in_data(unit, name))
    }

    fn lacks_in_data(&self, unit: &Row, name: &str) -> bool {
        unit.chat_named(name).is_none()
            && unit.path(name).is_none_or(|cell| cell.as_str().is_empty())
            && !self.is_lacking(name)
    }

    fn is_lacking(&self, name: &str) -> bool {
        let head = name.split('.').next().unwrap_or(name);
        let role = Role::named(head);
        self.lacking
            .iter()
            .any(|needed| needed == head || (role.is_some() && Role::named(needed) == role))
    }
}

const NO_RESPONSE: &str = "the row has no response";

/// The outcome of a unit that is not scored: an error without a response, and otherwise a skip.
pub(crate) fn missing_input(metric: &Metric, unit: &Row) -> Option<Outcome> {
    match metric.applies_to(unit) {
        Ok(true) => {}
        Ok(false) => return Some(Outcome::Skipped),
        Err(message) => return Some(Outcome::Failed(format!("`when` fails here: {message}"))),
    }
    let is_missing = |input: &&Input| match input {
        Input::Role(role) => unit.role(*role).is_none(),
        Input::Column(name) => !unit.has(name),
    };
    let missing = metric.description.inputs.iter().filter(is_missing);
    let lacks_response = missing
        .map(|input| Role::named(input.name()) == Some(Role::Response))
        .reduce(|a, b| a || b);
    let column = |role| {
        let holder = unit.columns().find(|(_, cell)| *cell == unit.role(role));
        holder.map_or(role.name(), |(name, _)| name).to_owned()
    };
    match lacks_response {
        Some(true) => Some(Outcome::Failed(NO_RESPONSE.to_owned())),
        Some(false) => Some(Outcome::Skipped),
        None => object_fault(metric, unit, column).map(Outcome::Failed),
    }
}

pub fn within_scale(mut outcome: Outcome, description: &Description) -> Outcome {
    let Outcome::Scored(scores) = &mut outcome else { return outcome };
    let is_alone =
        scores.iter().filter(|score| !matches!(score.name, Name::Detail(_))).count() == 1;
    for score in scores {
        let scale = description.scale.filter(|_| !matches!(score.name, Name::Detail(_)));
        match (&mut score.value, scale) {
            (Value::Number(number), _) if !number.is_finite() => {
                return Outcome::Failed(format!("{number} is no score"));
            }
            (Value::Number(number), Some(scale)) if !scale.contains(*number) => {
                // Rounding can put a perfect score just past the end.
                let clamped = number.max(scale.0).min(scale.1);
                if (*number - clamped).abs() > 1e-9 * scale.width() {
                    return Outcome::Failed(format!(
                        "{number} is outside the scale of {} to {}",
                        scale.0, scale.1
                    ));
                }
                *number = clamped;
            }
            (Value::Label(label), Some(scale)) if is_alone => {
                return Outcome::Failed(format!(
                    "`{}` is not a number from {} to {}",
                    excerpt(label, 60),
                    scale.0,
                    scale.1
                ));
            }
            _ => {}
        }
    }
    outcome
}

/// One outcome from those of a row's turns or repeats. If any failed, the rest would mislead.
pub fn combine(mut outcomes: Vec<Outcome>, description: &Description) -> Outcome {
    if outcomes.len() == 1 {
        return outcomes.remove(0);
    }
    let of = outcomes.len();
    let numbered = |position: usize, text: &str| format!("answer {} of {of}: {text}", position + 1);
    // A defect that was seen stands, whatever a failed turn may hide.
    let is_defect = |outcome: &Outcome| {
        outcome.number().zip(description.defect_at).is_some_and(|(score, at)| score >= at)
    };
    if description.turns == Turns::Worst && outcomes.iter().any(is_defect) {
        outcomes.retain(is_defect);
    }
    let mut by_name = IndexMap::<&Name, Vec<(usize, &Score)>>::new();
    for (position, outcome) in outcomes.iter().enumerate() {
        if let Outcome::Failed(cause) = outcome {
            return Outcome::Failed(numbered(position, cause));
        }
        outcome
            .scores()
            .iter()
            .for_each(|score| by_name.entry(&score.name).or_default().push((position, score)));
    }
    // The tries that did get a score are the lucky ones, and so is a number beside a word.
    let is_mixed = |scores: &Vec<(usize, &Score)>| {
        let numbers = scores.iter().filter(|(_, score)| score.value.number().is_some()).count();
        numbers > 0 && numbers < scores.len()
    };
    if outcomes.contains(&Outcome::Withheld) || by_name.get(&Name::Key).is_some_and(is_mixed) {
        return Outcome::Withheld;
    }
    if description.turns == Turns::Worst {
        let badness = |outcome: &Outcome| {
            outcome
                .number()
                .map(|number| if description.higher_is_better { -number } else { number })
        };
        let worst = outcomes.iter().rev().filter(|outcome| badness(outcome).is_some());
        return worst
            .max_by(|a, b| badness(a).partial_cmp(&badness(b)).unwrap_or(std::cmp::Ordering::Equal))
            .cloned()
            .unwrap_or(Outcome::Skipped);
    }
    let label_at = |position: usize| {
        let found = outcomes[position].scores().iter().find(|score| score.name == Name::Key)?;
        Some(&found.value).filter(|value| value.number().is_none())
    };
    let labels: Vec<_> = (0..outcomes.len()).filter_map(label_at).collect();
    let winner = commonest(labels.into_iter());
    let merge = |(name, mut scores): (&Name, Vec<(usize, &Score)>)| {
        // A detail, such as a probability, is about its own answer's label.
        scores.retain(|(at, _)| !matches!(name, Name::Detail(_)) || label_at(*at) == winner);
        let values = || scores.iter().map(|(_, score)| &score.value);
        let value = match values().map(Value::number).sum::<Option<f64>>() {
            Some(sum) => Value::Number(sum / scores.len() as f64),
            None => commonest(values())?.clone(),
        };
        let reasons: Vec<_> = scores
            .iter()
            .filter_map(|(at, score)| Some(numbered(*at, score.reason.as_ref()?)))
            .collect();
        let mut counts = vec![0.0; scores.iter().map(|(_, score)| score.counts.len()).max()?];
        for (_, score) in &scores {
            counts.iter_mut().zip(&score.counts).for_each(|(sum, count)| *sum += count);
        }
        Some(Score {
            name: name.clone(),
            value,
            reason: (!reasons.is_empty()).then(|| reasons.join("\n")),
            counts,
        })
    };
    let scores: Vec<_> = by_name.into_iter().filter_map(merge).collect();
    if scores.is_empty() { Outcome::Skipped } else { Outcome::Scored(scores) }
}

/// Of values that tie, the first.
fn commonest<'v>(values: impl DoubleEndedIterator<Item = &'v Value> + Clone) -> Option<&'v Value> {
    let mut counts = HashMap::<String, usize>::new();
    for value in values.clone() {
        *counts.entry(format!("{value:?}")).or_default() += 1;
    }
    values.rev().max_by_key(|value| counts[&format!("{value:?}")])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_are_averaged_without_the_skipped_and_fail_together() {
        let mean = Description::new(String::new(), &[]);
        let turns = vec![Outcome::of(1.0), Outcome::Skipped, Outcome::of(4.0)];
        assert_eq!(combine(turns.clone(), &mean), Outcome::of(2.5));
        let worst = Description { turns: Turns::Worst, ..mean.clone() }.lower_is_better();
        assert_eq!(combine(turns, &worst), Outcome::of(4.0));
        let broken = vec![Outcome::of(1.0), Outcome::Failed("down".into())];
        assert_eq!(
            combine(broken.clone(), &Description { defect_at: Some(1.0), ..worst }),
            Outcome::of(1.0)
        );
        assert_eq!(combine(broken, &mean), Outcome::Failed("answer 2 of 2: down".into()));
    }

    #[test]
    fn a_detail_comes_from_the_turns_with_the_winning_label() {
        let turn = |label: &str, chance: f64| {
            let chance = Score::new(chance).named(Name::Detail("probability".into()));
            Outcome::Scored(vec![Score::new(label.to_owned()), chance])
        };
        let turns = vec![turn("glad", 1.0), turn("sad", 0.5), turn("sad", 0.75)];
        assert_eq!(combine(turns, &Description::new(String::new(), &[])), turn("sad", 0.625));
    }
}
