//! JSON in a reply, however it is wrapped, and the scores in it.

use std::ops::Range;

use evalpipe_core::{MAX_NESTING, Name, Score, Value, parse_lenient, same_name};
use serde_json::{Map, Value as Json};

use super::words::{self, FINAL, OTHER_SCORE, OUTCOME, QUALITY, SCORE, is_reason};
use super::{Aspect, CONFLICT, Ending, Expected, NO_SCORE, answer, prose, score};

/// Each failed attempt may scan the rest of the text, so their number is bounded.
const MAX_ATTEMPTS: usize = 64;

/// Fields that give the top of the scale.
const MAXIMA: [&str; 4] = ["max", "max_score", "out_of", "scale"];

type Object = Map<String, Json>;

/// The JSON object or list that a reply gives, despite thinking, prose, code fences, single quotes
/// and trailing commas. Of several, the longest. `None` if it was cut off.
pub fn json_in(reply: &str) -> Option<Json> {
    let found = structures(answer(reply).ok()?, &['{', '[']);
    found.into_iter().max_by_key(|(place, _)| place.len()).map(|(_, value)| value)
}

/// The outermost objects of a text, with their places.
pub(super) fn objects(text: &str) -> Vec<(Range<usize>, Object)> {
    let objects = structures(text, &['{']).into_iter().filter_map(|(place, value)| match value {
        Json::Object(object) => Some((place, object)),
        _ => None,
    });
    objects.collect()
}

fn structures(text: &str, openers: &[char]) -> Vec<(Range<usize>, Json)> {
    let (mut found, mut position, mut failures) = (Vec::new(), 0, 0);
    while let Some(start) = text[position..].find(openers).map(|offset| position + offset) {
        let rest = &text[start..];
        let is_keyed = rest[1..].trim_start().starts_with(['"', '{']);
        match extent(rest) {
            Some(length) => match parse_leniently(&rest[..length]) {
                Some(value) => {
                    position = start + length;
                    found.push((start..position, value));
                    continue;
                }
                // The parts of a broken or unfinished object are not the answer.
                None => position = start + if is_keyed { length } else { 1 },
            },
            None if is_keyed => break,
            None => position = start + 1,
        }
        failures += 1;
        if failures == MAX_ATTEMPTS {
            break;
        }
    }
    found
}

/// Models also break lines inside strings.
fn parse_leniently(text: &str) -> Option<Json> {
    parse_lenient(text).or_else(|| parse_lenient(&text.replace(['\n', '\r', '\t'], " ")))
}

/// The length of the bracketed text at the start, if it closes.
fn extent(text: &str) -> Option<usize> {
    let (mut depth, mut quote, mut escaped, mut previous) = (0, None, false, b' ');
    for (at, byte) in text.bytes().enumerate() {
        match (quote, byte) {
            _ if escaped => escaped = false,
            (Some(_), b'\\') => escaped = true,
            (Some(open), _) if byte == open => quote = None,
            (Some(_), _) => {}
            (None, b'"' | b'\'') if b"{[:,".contains(&previous) => quote = Some(byte),
            (None, b'{' | b'[') if depth == MAX_NESTING => return None,
            (None, b'{' | b'[') => depth += 1,
            (None, b'}' | b']') if depth == 1 => return Some(at + 1),
            (None, b'}' | b']') => depth -= 1,
            _ => {}
        }
        if !byte.is_ascii_whitespace() {
            previous = byte;
        }
    }
    None
}

/// Whether nothing but a code fence or a list's brackets surrounds the place.
pub(super) fn stands_alone(text: &str, place: &Range<usize>) -> bool {
    let wrapping = |c: char| c.is_whitespace() || "`[]".contains(c);
    let before = text[..place.start].trim_matches(wrapping);
    (before.is_empty() || before.eq_ignore_ascii_case("json"))
        && text[place.end..].trim_matches(wrapping).is_empty()
}

pub(super) fn without(text: &str, objects: &[(Range<usize>, Object)]) -> String {
    let (mut rest, mut start) = (String::new(), 0);
    for (place, _) in objects {
        rest.extend([&text[start..place.start], "…"]);
        start = place.end;
    }
    rest + &text[start..]
}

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

fn undeclared(
    object: &Object,
    stands_alone: bool,
    expected: &Expected,
) -> Result<Option<Vec<Score>>, String> {
    let high = MAXIMA.iter().find_map(|key| object.get(*key)?.as_f64());
    let fields =
        object.iter().filter(|(key, _)| !is_reason(key) && !MAXIMA.contains(&key.as_str()));
    let fields = Vec::from_iter(fields.filter(|(_, given)| !is_wrapper(given)));
    let one = |given: &Json, value| match high {
        Some(high) if !expected.ends_at(high) => Err(expected.other_scale()),
        _ => Ok(Some(vec![score(Name::Key, value, given.as_object().and_then(reason).as_deref())])),
    };

    let rank = |key: &str| rank(key, expected);
    if let Some(best) = fields.iter().filter_map(|(key, _)| rank(key)).max() {
        let best = Vec::from_iter(fields.iter().filter(|(key, _)| rank(key) == Some(best)));
        let values = Vec::from_iter(best.iter().map(|(_, given)| (given, value(given, expected))));
        // Beside `"score": 4`, `"rating": "good"` is only a comment.
        let mut read = values.iter().filter(|(given, value)| value.is_ok() || !given.is_string());
        match read.next() {
            Some((given, first)) if read.all(|(_, other)| other == first) => {
                return one(given, first.clone()?);
            }
            Some(_) => return Err(CONFLICT.into()),
            None if best.iter().all(|(key, _)| OUTCOME.has(&key.to_lowercase())) => {}
            None => return values[0].1.clone().map(|_| None),
        }
    }

    let is_mentioned = |key: &str| {
        let words = words::parts(key);
        let mut own = words.iter().filter(|word| !SCORE.has(word) && *word != "is");
        let is_in_prompt = |word: &str| match word.is_ascii() {
            true => expected.wording.split(|c: char| !c.is_alphanumeric()).any(|own| own == word),
            false => expected.wording.contains(word),
        };
        expected.names.iter().any(|name| same_name(name, key))
            || own.all(|word| QUALITY.has(word) || is_in_prompt(word))
    };
    let is_value = |given: &Json| match given {
        Json::Number(_) | Json::Object(_) => true,
        Json::String(text) => {
            text.len() < 40
                && value(
                    given,
                    &Expected {
                        scale: None,
                        labels: expected.labels.clone(),
                        ..Expected::default()
                    },
                )
                .is_ok_and(|_| {
                    expected.takes_truth() || words::truth(&text.to_lowercase()).is_none()
                })
        }
        other => other.is_boolean() && expected.takes_truth(),
    };
    let is_other = |key: &str| words::parts(key).iter().any(|word| OTHER_SCORE.has(word));
    let values =
        Vec::from_iter(fields.iter().filter(|(key, given)| is_value(given) && !is_other(key)));
    match values[..] {
        [] => Ok(None),
        [(key, given)] if is_mentioned(key) => one(given, value(given, expected)?),
        [_] => Ok(None),
        _ if expected.wording.is_empty()
            || !(stands_alone || values.iter().all(|(key, _)| is_mentioned(key))) =>
        {
            Ok(None)
        }
        _ => {
            let each = values.iter().map(|(key, given)| {
                let value =
                    value(given, expected).map_err(|cause| format!("for `{key}`, {cause}"))?;
                Ok(named(key, value, given, object))
            });
            each.collect::<Result<_, String>>().map(Some)
        }
    }
}

/// How surely a field of this name is the one score.
fn rank(key: &str, expected: &Expected) -> Option<u8> {
    let words = words::parts(key);
    let is_own = |name: &String| same_name(name, key) || same_name(&format!("{name}_score"), key);
    match &words[..] {
        [] => None,
        _ if !words::is_score(key) => None,
        _ if words.iter().any(|word| FINAL.has(word)) => Some(3),
        _ if words.iter().any(|word| SCORE.has(word)) => Some(2),
        _ => Some(1),
    }
    .or_else(|| (expected.wording.is_empty() && expected.names.iter().any(is_own)).then_some(2))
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
