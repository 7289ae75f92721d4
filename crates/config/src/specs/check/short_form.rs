//! The short ways to write the commonest checks, such as `contains: 30 days`.

use evalpipe_core::{Cell, Options};
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};

pub(super) const NAMES: [&str; 10] = [
    "contains",
    "contains_any",
    "equals",
    "regex",
    "rubric",
    "not_contains",
    "not_contains_any",
    "not_equals",
    "not_regex",
    "not_rubric",
];

#[derive(Clone, Copy)]
pub(super) struct ShortForm {
    kind: Kind,
    is_negated: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Contains,
    ContainsAny,
    Equals,
    Regex,
    Rubric,
}

impl ShortForm {
    /// In any case, and with `-` or a space for `_`.
    pub fn named(name: &str) -> Option<ShortForm> {
        let name = name.to_ascii_lowercase().replace(['-', ' '], "_");
        let kind = match name.strip_prefix("not_").unwrap_or(&name) {
            "contains" => Kind::Contains,
            "contains_any" => Kind::ContainsAny,
            "equals" => Kind::Equals,
            "regex" => Kind::Regex,
            "rubric" => Kind::Rubric,
            _ => return None,
        };
        Some(ShortForm { kind, is_negated: name.starts_with("not_") })
    }

    pub fn takes_list(self) -> bool {
        matches!(self.kind, Kind::Contains | Kind::ContainsAny)
    }

    /// Whether this value is the options of the metric of that name, as in `regex: {pattern: ...}`.
    pub fn is_options(self, value: &RawValue) -> bool {
        value.get().starts_with('{') && self.kind != Kind::Equals && !self.is_negated
    }

    /// The table that it is short for.
    pub fn spelled_out(self, value: &RawValue) -> Options {
        let texts = as_texts(value);
        let is_structure = value.get().starts_with(['{', '[']);
        let table = match (self.kind, self.is_negated) {
            (Kind::Contains, false) => {
                json!({"type": "keywords", "required": texts, "substrings": true})
            }
            (Kind::ContainsAny, false) => {
                json!({"type": "keywords", "any_of": texts, "substrings": true})
            }
            (Kind::Contains | Kind::ContainsAny, true) => {
                json!({"type": "keywords", "forbidden": texts, "substrings": true})
            }
            (Kind::Equals, not) if is_structure => {
                json!({"type": "json_equal", "reference": value.get(), "not": not})
            }
            (Kind::Equals, not) => json!({"type": "exact_match", "reference": texts, "not": not}),
            (Kind::Regex, not) => json!({"type": "regex", "pattern": texts, "forbidden": not}),
            (Kind::Rubric, not) if is_structure => {
                json!({"type": "rubric", "checklist": texts, "not": not})
            }
            (Kind::Rubric, not) => json!({"type": "rubric", "criteria": texts, "not": not}),
        };
        if let Json::Object(table) = table { table } else { Options::new() }
    }
}

/// A text or a list of them. A number is the text that was typed, so `19.90` keeps its zero.
pub(super) fn as_texts(value: &RawValue) -> Json {
    match serde_json::from_str::<Vec<&RawValue>>(value.get()) {
        Ok(items) => items.into_iter().map(as_texts).collect(),
        Err(_) if value.get().starts_with('{') => {
            serde_json::from_str(value.get()).unwrap_or_default()
        }
        Err(_) => Cell::from_raw(value.get()).map(|cell| cell.as_str().to_owned()).into(),
    }
}
