//! One try of a row as metrics meet it: one unit to score, or one for each turn of a chat.

use evalpipe_core::{
    Cell, Description, Input, Name, Outcome, Role, Row, Score, Turns, Value, excerpt,
};
use indexmap::IndexMap;
use serde_json::json;

use crate::plan::Metric;
use crate::variant::{Answers, Given, posed};

pub(crate) struct Subject<'a> {
    units: Units<'a>,
    /// The columns that the variant should have given, and left out or empty.
    lacking: Vec<String>,
}

#[expect(
    clippy::large_enum_variant,
    reason = "nearly all are single, and boxing would cost each an allocation"
)]
enum Units<'a> {
    Single(Row<'a>),
    Chat {
        whole: Box<Row<'a>>,
        turns: Vec<Row<'a>>,
    },
    /// There is no response to score, for this reason.
    Failed(String),
}

impl<'a> Subject<'a> {
    pub fn failed(cause: String) -> Subject<'a> {
        Subject { units: Units::Failed(cause), lacking: Vec::new() }
    }

    /// A row that holds its own response. `has_responses` says whether the data has that column.
    pub fn recorded(row: Row<'a>, has_responses: bool) -> Subject<'a> {
        let is_chat = row.role(Role::Messages).is_some();
        let units = match row.role(Role::Response) {
            Some(_) if is_chat => Units::Single(with_response_in_chat(posed(&row).into_owned())),
            None if is_chat => match row.turns() {
                Ok(turns) if turns.is_empty() => {
                    Units::Failed("no response: the chat has no assistant turn".to_owned())
                }
                Ok(turns) => {
                    let turns = turns.into_iter().map(Row::into_owned).collect();
                    Units::Chat { whole: Box::new(row), turns }
                }
                Err(fault) => Units::Failed(fault),
            },
            None if has_responses => Units::Failed(NO_RESPONSE.to_owned()),
            _ => Units::Single(row),
        };
        Subject { units, lacking: Vec::new() }
    }

    /// Adds one for each of the row's tries. `answers` is empty without a variant. `owed` are the
    /// columns that only the variant can give.
    pub fn push_tries(
        subjects: &mut Vec<Subject<'a>>,
        row: Row<'a>,
        answers: &Answers,
        has_responses: bool,
        owed: &[String],
    ) {
        let lacking = |row: &Row, given: Option<&Given>| {
            let names = owed.iter().chain(given.into_iter().flat_map(|given| given.columns.keys()));
            let is_blank = |name: &&String| {
                row.get(name).is_none_or(|cell| matches!(cell.as_str().trim(), "" | "[]" | "{}"))
            };
            names.filter(is_blank).cloned().collect()
        };
        match answers.as_deref() {
            Err(cause) => subjects.push(Subject::failed(format!("no response: {cause}"))),
            Ok([]) => {
                let lacking = lacking(&row, None);
                subjects.push(Subject { lacking, ..Subject::recorded(row, has_responses) });
            }
            Ok(answers) => {
                for given in answers {
                    let is_chat = row.role(Role::Messages).is_some();
                    let mut whole = if is_chat { posed(&row).into_owned() } else { row.clone() };
                    given.apply(&mut whole);
                    let lacking = lacking(&whole, Some(given));
                    subjects.push(Subject {
                        units: Units::Single(with_response_in_chat(whole)),
                        lacking,
                    });
                }
            }
        }
    }

    pub fn is_single(&self) -> bool {
        matches!(self.units, Units::Single(_))
    }

    /// The rows that the metric scores, or why there are none.
    pub fn units(&self, metric: &Metric) -> Result<&[Row<'a>], &str> {
        match &self.units {
            Units::Single(row) => Ok(std::slice::from_ref(row)),
            Units::Chat { whole, .. } if metric.description.turns == Turns::Whole => {
                Ok(std::slice::from_ref(whole))
            }
            Units::Chat { turns, .. } => Ok(turns),
            Units::Failed(cause) => Err(cause),
        }
    }

    /// The try's outcome, from `score` on each unit that the metric applies to.
    pub fn score(&self, metric: &Metric, mut score: impl FnMut(&Row) -> Outcome) -> Outcome {
        let description = &metric.description;
        let mut of_unit = |unit: &Row| {
            missing_input(metric, unit).unwrap_or_else(|| within_scale(score(unit), description))
        };
        match self.units(metric) {
            Ok([only]) => of_unit(only),
            Ok(several) => combine(several.iter().map(of_unit).collect(), description),
            Err(cause) => Outcome::Failed(cause.to_owned()),
        }
    }

    /// Whether a metric that gave no score should have. Rows that the data or `when` exempts are not missed.
    pub fn is_owed(&self, metric: &Metric) -> bool {
        let is_lacking = |name: &str| {
            let head = name.split('.').next().unwrap_or(name);
            let role = Role::named(head);
            self.lacking
                .iter()
                .any(|own| own == head || (role.is_some() && Role::named(own) == role))
        };
        let is_owed_by = |unit: &Row| {
            let is_exempt = |name: &str| {
                unit.path(name).is_none_or(|cell| cell.as_str().is_empty()) && !is_lacking(name)
            };
            let inputs = metric.description.inputs.iter().map(Input::name);
            metric.when.as_ref().is_none_or(|when| when.holds(unit).unwrap_or(true))
                && !inputs.chain(metric.optional_inputs()).any(is_exempt)
                && (metric.is_user_code() || metric.may_read(is_lacking))
        };
        self.units(metric).is_ok_and(|units| units.iter().any(is_owed_by))
    }
}

const NO_RESPONSE: &str = "the row has no response";

fn with_response_in_chat(mut row: Row) -> Row {
    if let (Ok(mut messages), Some(response)) = (row.messages(), row.text(Role::Response))
        && !messages.is_empty()
    {
        messages.push(json!({"role": "assistant", "content": response}));
        row.give(Role::Messages, Cell::from_json(&messages.into()));
    }
    row
}

/// The outcome of a unit that is not scored: an error without a response, and otherwise a skip.
pub(crate) fn missing_input(metric: &Metric, unit: &Row) -> Option<Outcome> {
    match metric.when.as_ref().map(|when| when.holds(unit)) {
        Some(Ok(false)) => return Some(Outcome::Skipped),
        Some(Err(message)) => {
            return Some(Outcome::Failed(format!("`when` fails here: {message}")));
        }
        Some(Ok(true)) | None => {}
    }
    let is_missing = |input: &&Input| match input {
        Input::Role(role) => unit.role(*role).is_none(),
        Input::Column(name) => unit.path(name).is_none(),
    };
    let missing = metric.description.inputs.iter().filter(is_missing);
    let lacks_response = missing
        .map(|input| Role::named(input.name()) == Some(Role::Response))
        .reduce(|a, b| a || b)?;
    Some(if lacks_response { Outcome::Failed(NO_RESPONSE.to_owned()) } else { Outcome::Skipped })
}

pub(crate) fn within_scale(mut outcome: Outcome, description: &Description) -> Outcome {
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
pub(crate) fn combine(mut outcomes: Vec<Outcome>, description: &Description) -> Outcome {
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
        let own = outcomes[position].scores().iter().find(|score| score.name == Name::Key)?;
        Some(&own.value).filter(|value| value.number().is_none())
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
    values.clone().rev().max_by_key(|value| values.clone().filter(|own| own == value).count())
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
