//! An extracted object against its reference, field by field.

mod assignment;
mod compare;

use std::borrow::Cow;
use std::collections::BTreeMap;

use evalpipe_core::{Name, OptionError, Outcome, Score, within_nesting};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use serde_json::value::RawValue;

use self::compare::{Comparer, Finding, Node, Verdict};
use crate::blocks;

/// How many faults of one kind a reason lists.
const MOST_LISTED: usize = 8;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The largest difference between numbers that passes: one for all, or a table by field.
    tolerance: Tolerance,
    /// The same as a share of the reference: 0.01 allows 1%. Meeting either tolerance passes.
    relative_tolerance: Tolerance,
    /// The lists whose items may come in any order: `true` for all, or their fields.
    unordered: Unordered,
    /// Fields to leave out, such as `id` or `items.note`.
    ignore: Vec<String>,
    /// Do not count keys that the reference lacks against the score.
    allow_extra: bool,
    /// Compare text exactly, and never take it for a number.
    strict: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a number, or a table such as { \"items.price\" = 0.01 }")]
enum Tolerance {
    All(f64),
    ByField(BTreeMap<String, f64>),
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected true, false or a list of fields")]
enum Unordered {
    All(bool),
    Fields(Vec<String>),
}

impl Settings {
    pub fn check(&self) -> Result<(), OptionError> {
        self.tolerance.check("tolerance")?;
        self.relative_tolerance.check("relative_tolerance")
    }

    /// Each field that an option names and that a reference must have, with that option.
    pub fn named_fields(&self) -> Vec<(&'static str, String)> {
        let mut named = Vec::new();
        for (option, tolerance) in
            [("tolerance", &self.tolerance), ("relative_tolerance", &self.relative_tolerance)]
        {
            if let Tolerance::ByField(limits) = tolerance {
                named.extend(limits.keys().map(|field| (option, field.clone())));
            }
        }
        if let Unordered::Fields(fields) = &self.unordered {
            named.extend(
                fields
                    .iter()
                    .filter(|field| !field.is_empty())
                    .map(|field| ("unordered", field.clone())),
            );
        }
        named
    }

    /// The score of the whole, the counts of missing and invented values, and each field's score.
    pub fn score(&self, response: &str, reference: &str) -> Result<Outcome, String> {
        let expected = document(reference).map_err(|fault| format!("the reference is {fault}"))?;
        let given = document(response);
        let findings =
            Comparer::new(self).compare(given.as_ref().unwrap_or(&Node::Empty), &expected)?;
        Ok(outcome(&findings, given.err()))
    }
}

impl Default for Tolerance {
    fn default() -> Self {
        Tolerance::All(0.0)
    }
}

impl Default for Unordered {
    fn default() -> Self {
        Unordered::All(false)
    }
}

impl Tolerance {
    fn check(&self, key: &str) -> Result<(), OptionError> {
        let is_negative = match self {
            Tolerance::All(limit) => *limit < 0.0,
            Tolerance::ByField(limits) => limits.values().any(|limit| *limit < 0.0),
        };
        if is_negative { Err(OptionError::at(key, "cannot be negative")) } else { Ok(()) }
    }

    /// That of the field, or of the nearest one around it.
    fn of(&self, field: &str) -> f64 {
        match self {
            Tolerance::All(limit) => *limit,
            Tolerance::ByField(limits) => limits
                .iter()
                .rfind(|(name, _)| is_within(field, name))
                .map_or(0.0, |(_, limit)| *limit),
        }
    }
}

impl Unordered {
    fn covers(&self, field: &str) -> bool {
        match self {
            Unordered::All(is_all) => *is_all,
            Unordered::Fields(fields) => fields.iter().any(|name| name == field),
        }
    }
}

/// Whether a reference has this field. The items of a list share their fields' names.
pub fn has_field(reference: &str, field: &str) -> bool {
    fn has(value: &Json, path: &str) -> bool {
        match value {
            Json::Array(items) => items.iter().any(|item| has(item, path)),
            Json::Object(fields) => fields.iter().any(|(key, inner)| {
                path.strip_prefix(key.as_str()).is_some_and(|rest| {
                    rest.is_empty() || rest.strip_prefix('.').is_some_and(|rest| has(inner, rest))
                })
            }),
            _ => false,
        }
    }
    let parse =
        |found| serde_json::from_str(found).ok().or_else(|| evalpipe_core::parse_lenient(found));
    blocks::json(reference).and_then(parse).is_some_and(|value| has(&value, field))
}

fn is_within(field: &str, outer: &str) -> bool {
    field.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// The object or list in a text, or what is wrong with it.
fn document(text: &str) -> Result<Node, String> {
    let found = blocks::json(text).filter(|found| found.starts_with(['{', '[']));
    let found = found.ok_or("not a JSON object or list")?;
    let json = match serde_json::from_str::<&RawValue>(found) {
        Ok(_) => Cow::from(found),
        Err(error) => evalpipe_core::parse_lenient(found)
            .ok_or(format!("not valid JSON: {error}"))?
            .to_string()
            .into(),
    };
    within_nesting(&json)?;
    Ok(Node::parse(&json))
}

/// `fault` is why the response could not be read.
fn outcome(findings: &[Finding], fault: Option<String>) -> Outcome {
    let of_kind = |verdict| findings.iter().filter(move |finding| finding.verdict == verdict);
    let counted = findings.iter().filter(|finding| finding.verdict != Verdict::Extra);
    // Without an object there is nothing right, not even a field that should be empty.
    let is_right = |finding: &Finding| finding.verdict == Verdict::Right && fault.is_none();

    let mut fields = Vec::<(&str, usize, usize)>::new();
    let mut places = foldhash::HashMap::default();
    for finding in
        counted.clone().filter(|finding| finding.is_expected && !finding.field.is_empty())
    {
        places.entry(finding.field.as_str()).or_insert_with(|| {
            fields.push((&finding.field, 0, 0));
            fields.len() - 1
        });
    }
    for finding in counted.clone() {
        if let Some(&place) = places.get(finding.field.as_str()) {
            fields[place].1 += usize::from(is_right(finding));
            fields[place].2 += 1;
        }
    }

    let kinds =
        [("wrong", Verdict::Wrong), ("missing", Verdict::Missing), ("invented", Verdict::Invented)];
    let listed = kinds.into_iter().filter_map(|(label, verdict)| {
        let shown = Vec::from_iter(
            of_kind(verdict).take(MOST_LISTED).map(|finding| finding.shown.as_str()),
        );
        let more = if of_kind(verdict).count() > MOST_LISTED { ", …" } else { "" };
        (!shown.is_empty()).then(|| format!("{label}: {}{more}", shown.join(", ")))
    });
    let reason = match &fault {
        Some(fault) => Some(format!("the response is {fault}")),
        None => listed.reduce(|all, next| format!("{all}; {next}")),
    };
    let whole = match counted.clone().count() {
        0 => f64::from(fault.is_none()),
        all => counted.filter(|finding| is_right(finding)).count() as f64 / all as f64,
    };

    let mut scores = vec![Score { reason, ..Score::new(whole) }];
    let invented = of_kind(Verdict::Invented).chain(of_kind(Verdict::Extra)).count();
    for (name, count) in [("missing", of_kind(Verdict::Missing).count()), ("invented", invented)] {
        scores.push(Score::new(count as f64).named(Name::Detail(name.into())));
    }
    scores.extend(fields.into_iter().map(|(field, right, all)| {
        Score::new(right as f64 / all as f64).named(Name::Field(field.to_owned()))
    }));
    Outcome::Scored(scores)
}
