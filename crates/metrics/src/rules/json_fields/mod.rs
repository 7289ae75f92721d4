//! An extracted object against its reference, field by field.

mod compare;

use std::borrow::Cow;
use std::collections::BTreeMap;

use evalpipe_answer::blocks;
use evalpipe_core::{
    Description, Input, Name, OptionError, Outcome, Role, Score, Shape, parse_options, schema_of,
    signature, within_nesting,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::compare::{Comparer, Finding, Node, Verdict};
use super::GROUP;
use crate::json::syntax_fault;
use crate::metric::{Entry, metric, read, response, share};

const INPUTS: &[Role] = &[Role::Response, Role::GroundTruth];
/// How many faults of one kind a reason lists.
const MOST_LISTED: usize = 8;

pub const JSON_FIELDS: Entry = Entry {
    name: "json_fields",
    aliases: &[],
    group: GROUP,
    inputs: INPUTS,
    range: "0 to 1",
    docs: "The share of an object's fields that are right, and the accuracy of each field.\n\n\
           The score is the right values over those expected plus those invented, and its pass \
           rate is the share of rows with no fault. Each field of the reference gets a column, \
           such as `KEY.vendor.city`; the items of a list share theirs, as in `KEY.items.price`. \
           `KEY_missing` and `KEY_invented` count the values that the response lacks and adds.\n\n\
           Null, empty text and an absent key are the same. Text is compared without case and \
           spacing, and `\"12.50\"` equals `12.5`. The JSON may stand in a code block or among other \
           words; a response without any misses every field. A function may return the object \
           itself. A reference that is not an object or a list is a row error.",
    example: r#"{ tolerance = { total = 0.01 }, unordered = ["items"] }"#,
    options: schema_of::<Settings>,
    build: |options, _| {
        let settings: Settings = parse_options(options)?;
        settings.tolerance.check("tolerance")?;
        settings.relative_tolerance.check("relative_tolerance")?;
        let description = Description::new(signature("json_fields", 1, &settings), INPUTS);
        let description = description.scaled(Shape::Continuous, 0.0, 1.0).parsing();
        metric(Description { threshold: Some(1.0), ..description }, move |row, _| {
            let reference = read(row, &Input::Role(Role::GroundTruth))?;
            let expected = document(reference.as_str())
                .map_err(|fault| format!("the reference is {fault}"))?;
            let given = document(response(row));
            let nothing = Node::Empty;
            let findings =
                Comparer::new(&settings).compare(given.as_ref().unwrap_or(&nothing), &expected)?;
            Ok(outcome(&findings, given.err()))
        })
    },
};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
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

fn is_within(field: &str, outer: &str) -> bool {
    field.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// The object or list in a text, or what is wrong with it.
fn document(text: &str) -> Result<Node, String> {
    let found = blocks::json(text).filter(|found| found.starts_with(['{', '[']));
    let found = found.ok_or("not a JSON object or list")?;
    let json = match syntax_fault(found) {
        None => Cow::from(found),
        Some(fault) => evalpipe_core::parse_lenient(found).ok_or(fault)?.to_string().into(),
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
        all => share(counted.filter(|finding| is_right(finding)).count(), all),
    };

    let mut scores = vec![Score { reason, ..Score::new(whole) }];
    scores.extend(fields.into_iter().map(|(field, right, all)| {
        Score::new(share(right, all)).named(Name::Field(field.to_owned()))
    }));
    let invented = of_kind(Verdict::Invented).chain(of_kind(Verdict::Extra)).count();
    for (name, count) in [("missing", of_kind(Verdict::Missing).count()), ("invented", invented)] {
        scores.push(Score::new(count as f64).named(Name::Detail(name.into())));
    }
    Outcome::Scored(scores)
}
