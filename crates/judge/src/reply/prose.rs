//! The score in a reply that is not JSON.

use std::collections::HashSet;

use evalpipe_core::{Name, Scale, Score, Value};

use super::cues::{Names, Sequel, Strength, sequel, strength};
use super::tokens::Token::{Break, Label, Mark, Number, Word};
use super::tokens::{HYPHEN, Token, tokens};
use super::words::{JUDGE, OUT_OF, SCALE, UNABLE, UP_TO};
use super::{CONFLICT, CUT_OFF, Ending, Expected, NO_SCORE, score, words};

/// A cut-off reply's score must start within this many tokens.
const OPENING: usize = 6;

struct Statement {
    strength: Strength,
    value: Result<Value, String>,
    /// It opens the reply, and text follows that shows it to be complete.
    is_safe_from_cut: bool,
}

pub(super) fn scores(
    text: &str,
    ending: Ending,
    expected: &Expected,
) -> Result<Vec<Score>, String> {
    let reason = reason(text);
    match &expected.aspects[..] {
        [] => Ok(vec![score(Name::Key, value(text, ending, expected)?, reason)]),
        [only] => {
            let value = value(text, ending, &expected.of_aspect(only))?;
            Ok(vec![score(Name::Own(only.name.clone()), value, reason)])
        }
        _ if ending != Ending::Finished => Err(CUT_OFF.into()),
        several => {
            let each = several.iter().map(|aspect| {
                let value = decide(statements(text, &expected.of_aspect(aspect), true))
                    .map_err(|cause| format!("for `{}`, {cause}", aspect.name))?;
                Ok(score(Name::Own(aspect.name.clone()), value, reason))
            });
            each.collect()
        }
    }
}

/// The one value that the text gives.
pub(super) fn value(text: &str, ending: Ending, expected: &Expected) -> Result<Value, String> {
    let bare = text.trim();
    if ending == Ending::Finished
        && expected.labels.is_empty()
        && let Ok(number) = bare.parse::<u32>()
    {
        return expected.number(number.into());
    }
    let statements = statements(text, expected, false);
    // Not every server says when it has cut a reply off.
    let is_open_json =
        bare.trim_start_matches("```json").trim_start().starts_with('{') && !bare.contains('}');
    let is_whole = match ending {
        Ending::Finished => !is_open_json,
        Ending::AtScoreLimit => !may_continue(bare, expected),
        Ending::CutOff => false,
    };
    if is_whole || statements.first().is_some_and(|first| first.is_safe_from_cut) {
        decide(statements)
    } else {
        Err(CUT_OFF.into())
    }
}

/// Whether another answer starts as this one ends: `1` of `10`, `0` of `0.8`, `not` of `not sure`.
fn may_continue(text: &str, expected: &Expected) -> bool {
    let lower = text.to_lowercase();
    let starts =
        |label: &str| label.len() > lower.len() && label.to_lowercase().starts_with(&lower);
    if !expected.labels.is_empty() {
        return expected.labels.iter().any(|(label, _)| starts(label));
    }
    match (text.parse::<u32>().map(f64::from), expected.scale) {
        (Ok(number), Some(Scale(_, high))) => {
            (number > 0.0 && number * 10.0 <= high) || (high <= 1.0 && number == 0.0)
        }
        (Ok(number), None) => number <= 1.0,
        (Err(_), _) => words::truth(&lower).or(words::number(&lower).map(|_| true)).is_none(),
    }
}

/// Whether the text plainly states another score than `value`.
pub(super) fn contradicts(text: &str, value: &Value, expected: &Expected) -> bool {
    statements(text, expected, false)
        .iter()
        .any(|other| other.strength >= Strength::Stated && other.value.as_ref() != Ok(value))
}

fn decide(statements: Vec<Statement>) -> Result<Value, String> {
    let strongest = statements.iter().map(|statement| statement.strength).max();
    let mut values =
        statements.into_iter().filter(|s| Some(s.strength) == strongest).map(|s| s.value);
    let first = values.next().ok_or(NO_SCORE)?;
    if values.all(|other| other == first) { first } else { Err(CONFLICT.into()) }
}

fn statements(text: &str, expected: &Expected, only_own: bool) -> Vec<Statement> {
    let all = tokens(text, expected.labels.iter().map(|(label, _)| label.as_str()));
    let (tokens, on_other_scale) = without_scales(&all, expected);
    let parts =
        expected.names.iter().map(|name| words::parts(name)).filter(|name| !name.is_empty());
    let names = Names { own: parts.collect(), only_own, has_labels: !expected.labels.is_empty() };
    let list = list_numbers(&tokens);
    let declines = tokens.windows(3).any(|w| w[0].is(UNABLE) && w[1..].iter().any(|t| t.is(JUDGE)));

    let mut found = Vec::new();
    for (at, token) in tokens.iter().enumerate() {
        let value = match token {
            Label(index) => Ok(expected.labels[*index].1.clone()),
            Number(number) if expected.labels.is_empty() && !list.contains(&at) => {
                expected.number(*number)
            }
            Word(word) if expected.takes_truth() => match words::truth(word) {
                Some(truth) => Ok(truth.into()),
                None => continue,
            },
            _ => continue,
        };
        let (value, after) = match sequel(&tokens[at + 1..], expected) {
            Sequel::NoScore => continue,
            Sequel::Hedged => (Err("it wavers between two scores".into()), &[][..]),
            Sequel::OtherScale => (Err(expected.other_scale()), &[][..]),
            Sequel::Ends(after) if on_other_scale[at] => (Err(expected.other_scale()), after),
            Sequel::Ends(after) => (value, after),
        };
        let Some(strength) = strength(&tokens[..at], after, &names) else { continue };
        if strength >= Strength::Stated || !declines {
            let goes_on = after.iter().take(4).any(|token| token.word().is_some());
            let is_safe_from_cut = at < OPENING && strength >= Strength::Headed && goes_on;
            found.push(Statement { strength, value, is_safe_from_cut });
        }
    }
    found
}

/// The tokens without restated scales such as "1 to 5", and for each whether its sentence restates
/// another scale than the one expected.
fn without_scales(tokens: &[Token], expected: &Expected) -> (Vec<Token>, Vec<bool>) {
    let (mut kept, mut on_other_scale) = (Vec::new(), Vec::new());
    for sentence in tokens.split_inclusive(|token| *token == Break || token.is_mark(".!?")) {
        let (mut at, mut is_other) = (0, false);
        while at < sentence.len() {
            let nearby = &sentence[at.saturating_sub(3)..sentence.len().min(at + 5)];
            let is_called_scale = || nearby.iter().any(|token| token.is(SCALE));
            let in_brackets = at > 0 && sentence[at - 1].is_mark("([");
            match &sentence[at..] {
                [Number(low), link, Number(high), ..]
                    if (link.is(UP_TO) || link.is_mark("-~"))
                        && low < high
                        && (expected.scale == Some(Scale(*low, *high))
                            || is_called_scale()
                            || (in_brackets && *low <= 1.0)) =>
                {
                    is_other |= expected.scale.is_some_and(|scale| scale != Scale(*low, *high));
                    at += 3;
                }
                [Number(high), Mark(HYPHEN), Word(unit), ..]
                    if unit == "point" && is_called_scale() =>
                {
                    is_other |= !expected.ends_at(*high);
                    at += 3;
                }
                // "Out of 10, I give it 4" and "Score (out of 10): 4".
                [Word(out), of, Number(high), ..]
                    if out == "out" && of.is(OUT_OF) && (at == 0 || in_brackets) =>
                {
                    is_other |= !expected.ends_at(*high);
                    at += 3;
                }
                _ => {
                    kept.push(sentence[at].clone());
                    at += 1;
                }
            }
        }
        on_other_scale.resize(kept.len(), is_other);
    }
    (kept, on_other_scale)
}

/// The places of the numbers that count the items of a list, or the levels of a restated rubric.
fn list_numbers(tokens: &[Token]) -> HashSet<usize> {
    let heads = tokens.windows(3).enumerate().filter_map(|(at, window)| match window {
        _ if at > 0 && tokens[at - 1] != Break => None,
        [Number(_), _, Break] | [Number(_), Break, _] => None,
        [Number(number), Mark(mark), _] => Some((at, *number as i64, *mark)),
        [Number(number), Word(_), _] => Some((at, *number as i64, ' ')),
        _ => None,
    });
    let seen: HashSet<_> = heads.clone().map(|(_, number, mark)| (number, mark)).collect();
    let counts = |&(_, number, mark): &(usize, i64, char)| {
        (number == 1 && ".)".contains(mark))
            || [-1, 1].iter().any(|step| seen.contains(&(number.saturating_add(*step), mark)))
    };
    heads.filter(counts).map(|(at, ..)| at).collect()
}

/// The part of the text that is marked as the reason, or else all of it if it is more than a score.
fn reason(text: &str) -> Option<&str> {
    for tag in ["S1", "reason", "explanation"].into_iter().filter(|_| text.contains("</")) {
        let inside =
            text.split_once(&format!("<{tag}>")).and_then(|(_, rest)| rest.split_once("</"));
        if let Some((reason, _)) = inside {
            return Some(reason);
        }
    }
    let decoration = |c: char| "*#_-\" ".contains(c);
    let mut end = 0;
    for line in text.split_inclusive('\n') {
        end += line.len();
        if let Some((label, rest)) = line.split_once([':', '：'])
            && words::is_reason(label.trim_matches(decoration))
        {
            return Some(text[end - rest.len()..].trim_start_matches(decoration));
        }
    }
    (text.chars().filter(|c| c.is_alphabetic()).count() > 16).then_some(text)
}
