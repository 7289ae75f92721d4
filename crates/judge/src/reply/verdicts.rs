//! A reply that says yes or no to each of several items: claims, chunks or a checklist's points.

use evalpipe_core::{Scale, Value};
use serde_json::Value as Json;

use super::{Expected, fields, json_in};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Verdict {
    /// The claim, where the judge drew it from a text itself.
    pub claim: Option<String>,
    pub holds: bool,
    pub reason: Option<String>,
}

/// The verdicts in order. With a `count`, there must be exactly one for each number from 1.
pub(crate) fn verdicts(reply: &str, count: Option<usize>) -> Result<Vec<Verdict>, String> {
    let json = json_in(reply).ok_or("it holds no complete JSON")?;
    let list = ["verdicts", "claims"].iter().find_map(|key| json.get(key)).unwrap_or(&json);
    let items: Vec<&Json> = match (list, count) {
        _ if json.as_array().is_some_and(Vec::is_empty) => return Err("it lists nothing".into()),
        (Json::Array(items), _) if items.iter().all(|item| item.get("number").is_none()) => {
            items.iter().collect()
        }
        (Json::Array(items), _) => (1..=items.len())
            .map(|number| items.iter().find(|item| item["number"] == number))
            .collect::<Option<_>>()
            .ok_or("its verdicts are misnumbered")?,
        (Json::Object(items), Some(_)) => (1..=items.len())
            .map(|number| items.get(&number.to_string()))
            .collect::<Option<_>>()
            .ok_or("its verdicts are misnumbered")?,
        _ => return Err("it holds no list of verdicts".into()),
    };
    if let Some(count) = count.filter(|count| *count != items.len()) {
        return Err(format!("it gives {} verdicts for {count} items", items.len()));
    }
    let yes_or_no = Expected { scale: Some(Scale(0.0, 1.0)), ..Expected::default() };
    let each = items.into_iter().map(|item| {
        // A bare `[1]` in prose is a citation, not a verdict on one unnamed claim.
        let holds = match fields::value(item, &yes_or_no) {
            Ok(Value::Number(number)) if number.fract() == 0.0 && !item.is_number() => {
                number == 1.0
            }
            _ => return Err("a verdict is neither true nor false".to_owned()),
        };
        let claim = item["claim"].as_str().map(str::to_owned);
        Ok(Verdict { claim, holds, reason: item.as_object().and_then(fields::reason) })
    });
    each.collect()
}
