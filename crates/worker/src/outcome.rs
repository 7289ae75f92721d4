//! What a user's function or expression returned, as an outcome.

use evalpipe_core::{Name, Outcome, Score, Value, excerpt};
use serde_json::{Map, Value as Json};

const REASON_KEYS: [&str; 5] = ["reason", "comment", "explanation", "reasoning", "rationale"];

pub fn outcome_of(result: &Json) -> Outcome {
    let scores = match result {
        Json::Array(results) => listed(results),
        Json::Object(object) => match object.get("results") {
            _ if let Some(error) = reported_error(object) => Err(error.to_owned()),
            Some(Json::Array(results)) if object.len() == 1 => listed(results),
            _ if object.get("key").is_some_and(Json::is_string) => {
                Ok(keyed(object).into_iter().collect())
            }
            _ => Ok(named(object)),
        },
        plain => Ok(value(plain).map(Score::new).into_iter().collect()),
    };
    match scores {
        Ok(scores) if scores.is_empty() => Outcome::Skipped,
        Ok(scores) => Outcome::Scored(scores),
        Err(message) => Outcome::Failed(message),
    }
}

/// JavaScript's usual `{pass, score, reason}`. The verdict is the score, and the number a detail.
pub(crate) fn outcome_of_verdict(result: &Json) -> Option<Outcome> {
    let object = result.as_object()?;
    let is_usual = |key: &String| ["pass", "score", "reason"].contains(&key.as_str());
    let passed = object.get("pass")?.as_bool().filter(|_| object.keys().all(is_usual))?;
    let verdict = Score { reason: reason(object), ..Score::new(passed) };
    let number = result["score"].as_f64();
    let detail = number.map(|number| Score::new(number).named(Name::Detail("score".into())));
    Some(Outcome::Scored([verdict].into_iter().chain(detail).collect()))
}

/// An `error` beside no number, as in `{"score": null, "error": "timeout"}`.
fn reported_error(object: &Map<String, Json>) -> Option<&str> {
    let error = object.get("error")?.as_str().filter(|error| !error.is_empty())?;
    let has_null_score =
        ["score", "value"].iter().all(|key| object.get(*key).is_none_or(Json::is_null));
    let has_number = object.values().any(|json| json.is_number() || json.is_boolean());
    let is_score_named = object.contains_key("score") || object.contains_key("value");
    (has_null_score && (is_score_named || !has_number)).then_some(error)
}

fn value(json: &Json) -> Option<Value> {
    match json {
        Json::Null => None,
        Json::Bool(passed) => Some((*passed).into()),
        Json::Number(number) => number.as_f64().map(Value::from),
        Json::String(label) => Some(label.clone().into()),
        nested => Some(nested.to_string().into()),
    }
}

fn reason(object: &Map<String, Json>) -> Option<String> {
    REASON_KEYS.iter().find_map(|key| object.get(*key)?.as_str()).map(str::to_owned)
}

/// LangSmith's `{"key", "score" or "value", "comment"}`.
fn keyed(object: &Map<String, Json>) -> Option<Score> {
    let value = ["score", "value"].iter().find_map(|key| value(object.get(*key)?))?;
    let name =
        object.get("key").and_then(Json::as_str).map_or(Name::Key, |key| Name::Own(key.to_owned()));
    Some(Score { name, reason: reason(object), ..Score::new(value) })
}

fn listed(results: &[Json]) -> Result<Vec<Score>, String> {
    let score =
        |result: &Json| match result.as_object().filter(|object| object.contains_key("key")) {
            Some(object) => reported_error(object)
                .map_or_else(|| Ok(keyed(object)), |error| Err(error.to_owned())),
            None => Err(format!(
                "a list of results needs a `key` and a `score` in each; found `{}`",
                excerpt(&result.to_string(), 60)
            )),
        };
    results.iter().filter_map(|result| score(result).transpose()).collect()
}

/// Each entry is a score, except that `reason` and `NAME_reason` explain the others.
fn named(object: &Map<String, Json>) -> Vec<Score> {
    let is_reason = |key: &str, json: &Json| {
        let explains = REASON_KEYS.contains(&key)
            || key.strip_suffix("_reason").is_some_and(|of| object.contains_key(of));
        explains && (json.is_string() || json.is_null())
    };
    let is_no_error = |key: &str, json: &Json| key == "error" && (json.is_null() || json == "");
    let entries: Vec<_> = object
        .iter()
        .filter(|(key, json)| !is_reason(key, json) && !is_no_error(key, json))
        .collect();
    let score = |&(key, json): &(&String, &Json)| {
        let is_plain = entries.len() == 1 && (key == "score" || key == "value");
        let own_reason =
            object.get(&format!("{key}_reason")).and_then(Json::as_str).map(str::to_owned);
        let name = if is_plain { Name::Key } else { Name::Own(key.clone()) };
        Some(Score {
            name,
            reason: own_reason.or_else(|| reason(object)),
            ..Score::new(value(json)?)
        })
    };
    entries.iter().filter_map(score).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn own(name: &str, number: f64) -> Score {
        Score::new(number).named(Name::Own(name.into()))
    }

    #[test]
    fn every_convention_is_read() {
        assert_eq!(outcome_of(&json!(true)), Outcome::of(1.0));
        assert_eq!(outcome_of(&json!(null)), Outcome::Skipped);
        assert_eq!(
            outcome_of(&json!({"score": 2, "reason": "why"})),
            Score::new(2.0).because("why").into()
        );
        assert_eq!(
            outcome_of(&json!({"a": 1, "a_reason": "why", "b": 2, "c": null})),
            Outcome::Scored(vec![own("a", 1.0).because("why"), own("b", 2.0)])
        );
        assert_eq!(
            outcome_of(
                &json!({"results": [{"key": "a", "score": 0, "value": null, "comment": "why"}]})
            ),
            own("a", 0.0).because("why").into()
        );
        assert_eq!(outcome_of(&json!({"score": 1, "error": null})), Outcome::of(1.0));
        for failed in [
            json!({"score": null, "error": "slow", "tries": 3}),
            json!([{"key": "a", "error": "slow"}]),
        ] {
            assert_eq!(outcome_of(&failed), Outcome::Failed("slow".into()));
        }
        assert!(matches!(outcome_of(&json!([1, 2])), Outcome::Failed(_)));
    }
}
