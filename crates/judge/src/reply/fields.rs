//! The scores in the fields of a JSON reply.

use evalpipe_core::{Name, Score, Value, same_name};
use serde_json::Value as Json;

use super::json::Object;
use super::words::{FINAL, OTHER_SCORE, OUTCOME, QUALITY, SCORE, is_reason};
use super::{Aspect, CONFLICT, Ending, Expected, NO_SCORE, prose, score, words};

/// Fields that give the top of the scale.
const MAXIMA: [&str; 4] = ["max", "max_score", "out_of", "scale"];

/// A longer text, in bytes, is a comment even if it holds a number.
const LONGEST_VALUE: usize = 40;

type Field<'a> = (&'a String, &'a Json);

/// The object's scores. `None` if it is about something else, an error if they are unusable.
pub(super) fn scores(
    object: &Object,
    text: &str,
    stands_alone: bool,
    expected: &Expected,
) -> Result<Option<Vec<Score>>, String> {
    let is_flat = !object.values().any(|value| value.is_object() || value.is_array());
    let is_repeated = |key: &String| text.matches(&format!("\"{key}\":")).nth(1).is_some();
    if is_flat && object.keys().take(20).any(|key| !is_reason(key) && is_repeated(key)) {
        return Err(CONFLICT.into());
    }
    let (mut object, mut outer_reason) = (object, None);
    loop {
        let found = match &expected.aspects[..] {
            [] => undeclared(object, stands_alone, expected)?,
            aspects => declared(object, aspects, expected)?,
        };
        outer_reason = reason(object).or(outer_reason);
        if let Some(mut scores) = found {
            for score in scores.iter_mut().filter(|score| score.reason.is_none()) {
                score.reason.clone_from(&outer_reason);
            }
            return Ok(Some(scores));
        }
        // A wrapper such as `{"evaluation": {...}}`.
        let mut inner = object.values().filter_map(Json::as_object);
        match (inner.next(), inner.next()) {
            (Some(only), None) => object = only,
            _ => return Ok(None),
        }
    }
}

fn declared(
    object: &Object,
    aspects: &[Aspect],
    expected: &Expected,
) -> Result<Option<Vec<Score>>, String> {
    let field = |aspect: &Aspect| {
        let names = [aspect.name.clone(), format!("{}_score", aspect.name)];
        object.iter().find(|(key, _)| names.iter().any(|name| same_name(name, key)))
    };
    if aspects.iter().all(|aspect| field(aspect).is_none()) {
        return Ok(None);
    }
    let each = aspects.iter().map(|aspect| {
        let (_, given) = field(aspect).ok_or_else(|| format!("it lacks `{}`", aspect.name))?;
        let value = match (value(given, &expected.of_aspect(aspect)), given.as_str()) {
            (Err(_), Some(text))
                if aspect.is_text && expected.scale.is_none() && !text.trim().is_empty() =>
            {
                Value::Label(text.trim().to_owned())
            }
            (value, _) => value.map_err(|cause| format!("for `{}`, {cause}", aspect.name))?,
        };
        Ok(named(&aspect.name, value, given, object))
    });
    each.collect::<Result<_, String>>().map(Some)
}

/// The scores of a prompt that did not name them.
fn undeclared(
    object: &Object,
    stands_alone: bool,
    expected: &Expected,
) -> Result<Option<Vec<Score>>, String> {
    let fields = Vec::from_iter(object.iter().filter(|(key, given)| {
        !is_reason(key) && !MAXIMA.contains(&key.as_str()) && !is_wrapper(given)
    }));
    let is_other = |key: &str| words::parts(key).iter().any(|word| OTHER_SCORE.has(word));
    let mut others = fields.clone();
    others.retain(|(key, given)| {
        rank(key, expected).is_none() && is_value(given, expected) && !is_other(key)
    });

    let mut main = main_field(&fields, expected)?;
    match (main, &others[..]) {
        // Beside the score, a number is more often a count than an aspect.
        (Some((key, _)), _) => {
            let is_overall = rank(key, expected) == Some(Rank::Overall);
            others.retain(|(key, given)| {
                let is_aspect =
                    is_overall || words::parts(key).iter().any(|w| QUALITY.has(w) || SCORE.has(w));
                is_aspect
                    && !given.is_boolean()
                    && !expected.wording.is_empty()
                    && is_mentioned(key, expected)
            });
        }
        (None, [(key, _)]) if is_mentioned(key, expected) => main = others.pop(),
        (None, [] | [_]) => return Ok(None),
        _ if expected.wording.is_empty() => return Ok(None),
        _ if stands_alone || others.iter().all(|(key, _)| is_mentioned(key, expected)) => {}
        _ => return Ok(None),
    }
    if MAXIMA
        .iter()
        .filter_map(|key| object.get(*key)?.as_f64())
        .any(|high| !expected.ends_at(high))
    {
        return Err(expected.other_scale());
    }
    let main = main.map(|(_, given)| {
        let reason = given.as_object().and_then(reason);
        Ok(score(Name::Key, value(given, expected)?, reason.as_deref()))
    });
    let others = others.into_iter().map(|(key, given)| {
        let value = value(given, expected).map_err(|cause| format!("for `{key}`, {cause}"))?;
        Ok(named(key, value, given, object))
    });
    main.into_iter().chain(others).collect::<Result<_, String>>().map(Some)
}

/// The field whose name says most surely that it is the score.
fn main_field<'a>(fields: &[Field<'a>], expected: &Expected) -> Result<Option<Field<'a>>, String> {
    let Some(best) = fields.iter().filter_map(|(key, _)| rank(key, expected)).max() else {
        return Ok(None);
    };
    let mut candidates =
        fields.iter().copied().filter(|(key, _)| rank(key, expected) == Some(best));
    // Beside `"score": 4`, `"rating": "good"` is only a comment.
    let mut stated = candidates
        .clone()
        .filter(|(_, given)| !given.is_string() || value(given, expected).is_ok());
    match stated.next() {
        Some(first)
            if stated.all(|(_, other)| value(other, expected) == value(first.1, expected)) =>
        {
            Ok(Some(first))
        }
        Some(_) => Err(CONFLICT.into()),
        None => Ok(candidates.next().filter(|_| best > Rank::Outcome)),
    }
}

fn is_value(given: &Json, expected: &Expected) -> bool {
    let on_any_scale = || Expected { labels: expected.labels.clone(), ..Expected::default() };
    match given {
        Json::Number(_) | Json::Object(_) => true,
        Json::String(text) if words::truth(&text.to_lowercase()).is_some() => {
            value(given, expected).is_ok()
        }
        Json::String(text) => text.len() <= LONGEST_VALUE && value(given, &on_any_scale()).is_ok(),
        other => other.is_boolean() && expected.takes_truth(),
    }
}

/// Whether the prompt could have asked for a field of this name.
fn is_mentioned(key: &str, expected: &Expected) -> bool {
    let is_in_prompt = |word: &str| match word.is_ascii() {
        true => expected.wording.split(|c: char| !c.is_alphanumeric()).any(|part| part == word),
        false => expected.wording.contains(word),
    };
    let is_known =
        |word: &String| word == "is" || SCORE.has(word) || QUALITY.has(word) || is_in_prompt(word);
    expected.names.iter().any(|name| same_name(name, key)) || words::parts(key).iter().all(is_known)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// `result`, `verdict`.
    Outcome,
    /// `score`, `rating`.
    Score,
    /// `overall`, `final_score`.
    Overall,
}

/// How surely a field of this name is the one score.
fn rank(key: &str, expected: &Expected) -> Option<Rank> {
    let words = words::parts(key);
    let is_own = |name: &String| same_name(name, key) || same_name(&format!("{name}_score"), key);
    match &words[..] {
        [] => None,
        _ if !words::is_score(key) => None,
        _ if words.iter().any(|word| FINAL.has(word)) => Some(Rank::Overall),
        _ if words.iter().any(|word| SCORE.has(word)) => Some(Rank::Score),
        _ => Some(Rank::Outcome),
    }
    .or_else(|| {
        (expected.wording.is_empty() && expected.names.iter().any(is_own)).then_some(Rank::Score)
    })
}

/// An object that holds scores, and is not itself one with its reason.
fn is_wrapper(given: &Json) -> bool {
    given.as_object().is_some_and(|object| inner_score(object).is_none())
}

fn inner_score(object: &Object) -> Option<&Json> {
    let field = |words: words::Words| object.iter().find(|(key, _)| words.has(&key.to_lowercase()));
    field(SCORE).or_else(|| field(OUTCOME)).map(|(_, given)| given)
}

pub(super) fn value(given: &Json, expected: &Expected) -> Result<Value, String> {
    match given {
        Json::Number(number) if expected.labels.is_empty() => {
            expected.number(number.as_f64().unwrap_or(f64::NAN))
        }
        Json::Number(_) | Json::Bool(_) => {
            prose::value(&given.to_string(), Ending::Finished, expected)
        }
        Json::String(text) => prose::value(text, Ending::Finished, expected),
        Json::Object(object) => value(inner_score(object).ok_or(NO_SCORE)?, expected),
        Json::Null | Json::Array(_) => Err(NO_SCORE.into()),
    }
}

/// A named score, with the reason inside it or in a field such as `NAME_reason`.
fn named(name: &str, value: Value, given: &Json, object: &Object) -> Score {
    let prefix = name.to_lowercase();
    let beside = || {
        let is_own = |key: &str| is_reason(key) && key.to_lowercase().starts_with(&prefix);
        object
            .iter()
            .find(|(key, _)| is_own(key))
            .and_then(|(_, text)| Some(text.as_str()?.to_owned()))
    };
    let reason = given.as_object().and_then(reason).or_else(beside);
    score(Name::Own(name.to_owned()), value, reason.as_deref())
}

pub(super) fn reason(object: &Object) -> Option<String> {
    let mut reasons = object.iter().filter(|(key, _)| is_reason(key));
    let text = reasons.find_map(|(_, reason)| match reason {
        Json::Array(lines) => {
            Some(Vec::from_iter(lines.iter().filter_map(Json::as_str)).join("\n"))
        }
        other => other.as_str().map(|text| text.trim().to_owned()),
    });
    text.filter(|text| !text.is_empty())
}
