//! Walking two JSON values side by side, with a finding for each value in either.

use std::cell::Cell;

use evalpipe_core::excerpt;
use indexmap::IndexMap;
use serde_json::value::RawValue;
use unicode_normalization::UnicodeNormalization;

use super::assignment::best_pairs;
use super::{Settings, is_within};
use crate::decimal::{Decimal, is_close};

/// Pairing an unordered list compares each item with every other.
const MOST_COMPARISONS: usize = 5_000_000;

/// A JSON value whose numbers keep all their digits.
pub(super) enum Node {
    /// Null, blank text, or an empty list or object.
    Empty,
    Text(String),
    /// A number or a boolean, as it is spelled.
    Literal(String),
    List(Vec<Node>),
    Object(IndexMap<String, Node>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Right,
    Wrong,
    Missing,
    Invented,
    /// Invented, and allowed by `allow_extra`.
    Extra,
}

pub(super) struct Finding {
    /// The dotted path, without the positions in lists.
    pub field: String,
    pub verdict: Verdict,
    /// Whether the reference has this place, if only as a null.
    pub is_expected: bool,
    /// How a reason names it. Empty if it is right.
    pub shown: String,
}

/// Where in the two values the walk is.
#[derive(Default)]
struct Place {
    field: String,
    /// With the positions in lists.
    path: String,
    /// Whether it is within a key that the reference lacks.
    is_extra: bool,
}

pub(super) struct Comparer<'s> {
    settings: &'s Settings,
    comparisons: Cell<usize>,
}

impl Node {
    /// The text must be valid JSON of limited nesting.
    pub fn parse(json: &str) -> Node {
        let inner = |raw: &RawValue| Node::parse(raw.get());
        let node = match json.as_bytes().first() {
            Some(b'{') => {
                let fields: IndexMap<String, &RawValue> =
                    serde_json::from_str(json).unwrap_or_default();
                Node::Object(fields.into_iter().map(|(key, raw)| (key, inner(raw))).collect())
            }
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(json).unwrap_or_default();
                Node::List(items.into_iter().map(inner).collect())
            }
            _ => match evalpipe_core::Cell::from_raw(json) {
                Some(evalpipe_core::Cell::Text(text)) => Node::Text(text.into_owned()),
                Some(evalpipe_core::Cell::Json(raw)) => Node::Literal(raw.into_owned()),
                None => Node::Empty,
            },
        };
        match &node {
            Node::Text(text) if text.trim().is_empty() => Node::Empty,
            Node::List(items) if items.is_empty() => Node::Empty,
            Node::Object(fields) if fields.is_empty() => Node::Empty,
            _ => node,
        }
    }

    fn spelling(&self) -> Option<&str> {
        match self {
            Node::Text(text) | Node::Literal(text) => Some(text),
            _ => None,
        }
    }

    fn shown(&self) -> String {
        match self {
            Node::Text(text) => format!("\"{}\"", excerpt(text, 40)),
            Node::Literal(text) => excerpt(text, 40),
            Node::List(_) => "a list".to_owned(),
            Node::Object(_) => "an object".to_owned(),
            Node::Empty => "nothing".to_owned(),
        }
    }
}

impl Place {
    fn key(&self, key: &str, is_extra: bool) -> Place {
        let within =
            |outer: &str| if outer.is_empty() { key.to_owned() } else { format!("{outer}.{key}") };
        Place {
            field: within(&self.field),
            path: within(&self.path),
            is_extra: self.is_extra || is_extra,
        }
    }

    fn item(&self, position: usize) -> Place {
        Place { field: self.field.clone(), path: format!("{}[{position}]", self.path), ..*self }
    }
}

impl<'s> Comparer<'s> {
    pub fn new(settings: &'s Settings) -> Self {
        Comparer { settings, comparisons: Cell::new(0) }
    }

    pub fn compare(&self, given: &Node, expected: &Node) -> Result<Vec<Finding>, String> {
        let mut findings = Vec::new();
        self.walk(given, Some(expected), &Place::default(), &mut findings)?;
        Ok(findings)
    }

    /// `expected` is `None` where the reference has no such place.
    fn walk(
        &self,
        given: &Node,
        expected: Option<&Node>,
        place: &Place,
        findings: &mut Vec<Finding>,
    ) -> Result<(), String> {
        if self.settings.ignore.iter().any(|ignored| is_within(&place.field, ignored)) {
            return Ok(());
        }
        if self.comparisons.replace(self.comparisons.get() + 1) > MOST_COMPARISONS {
            return Err(format!(
                "the lists are too long to pair; the limit is {MOST_COMPARISONS} comparisons"
            ));
        }
        let (no_fields, wanted) = (IndexMap::new(), expected.unwrap_or(&Node::Empty));
        let verdict = match (given, wanted) {
            (Node::Empty, Node::Empty) if expected.is_none() => return Ok(()),
            (Node::Empty, Node::Empty) => Verdict::Right,
            (Node::Object(given), Node::Object(wanted)) => {
                return self.objects(given, wanted, place, findings);
            }
            (Node::Object(given), Node::Empty) if expected.is_none() => {
                return self.objects(given, &no_fields, place, findings);
            }
            (Node::List(given), Node::List(wanted)) => {
                return self.lists(given, wanted, place, findings);
            }
            (Node::List(given), Node::Empty) if expected.is_none() => {
                return self.lists(given, &[], place, findings);
            }
            // A value of another shape has none of the expected fields.
            (_, Node::Object(wanted)) => return self.objects(&no_fields, wanted, place, findings),
            (_, Node::List(wanted)) => return self.lists(&[], wanted, place, findings),
            (Node::Empty, _) => Verdict::Missing,
            (_, Node::Empty) if place.is_extra && self.settings.allow_extra => Verdict::Extra,
            (_, Node::Empty) => Verdict::Invented,
            _ if self.is_same(given, wanted, &place.field) => Verdict::Right,
            _ => Verdict::Wrong,
        };
        let path = || excerpt(&place.path, 80);
        let shown = match verdict {
            Verdict::Right => String::new(),
            Verdict::Wrong => {
                format!("`{}` (expected {}, found {})", path(), wanted.shown(), given.shown())
            }
            _ => format!("`{}`", path()),
        };
        findings.push(Finding {
            field: place.field.clone(),
            verdict,
            is_expected: expected.is_some(),
            shown,
        });
        Ok(())
    }

    fn objects(
        &self,
        given: &IndexMap<String, Node>,
        wanted: &IndexMap<String, Node>,
        place: &Place,
        findings: &mut Vec<Finding>,
    ) -> Result<(), String> {
        for (key, value) in wanted {
            self.walk(
                given.get(key).unwrap_or(&Node::Empty),
                Some(value),
                &place.key(key, false),
                findings,
            )?;
        }
        for (key, value) in given.iter().filter(|(key, _)| !wanted.contains_key(*key)) {
            self.walk(value, None, &place.key(key, !wanted.is_empty()), findings)?;
        }
        Ok(())
    }

    fn lists(
        &self,
        given: &[Node],
        wanted: &[Node],
        place: &Place,
        findings: &mut Vec<Finding>,
    ) -> Result<(), String> {
        let partners = if self.settings.unordered.covers(&place.field) {
            self.pairs(given, wanted, place)?
        } else {
            (0..wanted.len()).map(|position| (position < given.len()).then_some(position)).collect()
        };
        let mut is_paired = vec![false; given.len()];
        for (position, (value, partner)) in wanted.iter().zip(partners).enumerate() {
            if let Some(partner) = partner {
                is_paired[partner] = true;
            }
            let item = partner.map_or(&Node::Empty, |partner| &given[partner]);
            self.walk(item, Some(value), &place.item(position), findings)?;
        }
        for (position, item) in
            given.iter().enumerate().filter(|(position, _)| !is_paired[*position])
        {
            self.walk(item, None, &place.item(position), findings)?;
        }
        Ok(())
    }

    /// For each expected item, the given one that it is held against, so that most values are right.
    /// Items that share nothing are no pair: one is missing and the other invented.
    fn pairs(
        &self,
        given: &[Node],
        wanted: &[Node],
        place: &Place,
    ) -> Result<Vec<Option<usize>>, String> {
        let (mut gains, mut findings) = (Vec::new(), Vec::new());
        for value in wanted {
            let mut row = Vec::with_capacity(given.len());
            for item in given {
                findings.clear();
                self.walk(item, Some(value), place, &mut findings)?;
                let right =
                    findings.iter().filter(|finding| finding.verdict == Verdict::Right).count();
                // Of pairings with as many right values, the one with more flawless items wins.
                let is_flawless = right > 0 && right == findings.len();
                row.push((right * (wanted.len() + 1) + usize::from(is_flawless)) as i64);
            }
            gains.push(row);
        }
        Ok(best_pairs(&gains))
    }

    fn is_same(&self, given: &Node, wanted: &Node, field: &str) -> bool {
        let Some((said, meant)) = given.spelling().zip(wanted.spelling()) else { return false };
        let is_text = [given, wanted].map(|node| matches!(node, Node::Text(_)));
        if self.settings.strict && is_text.contains(&true) {
            return is_text == [true; 2] && said == meant;
        }
        let (said, meant) = (said.trim(), meant.trim());
        // A code such as a postcode keeps its leading zeros.
        let is_code = |text: &str| {
            text.strip_prefix('0')
                .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        };
        let is_number =
            |text: &str| !is_code(text) && (is_text != [true; 2] || !text.contains(['e', 'E']));
        let number = |text| Decimal::parse(text).filter(|_| is_number(text));
        let Some((a, b)) = number(said).zip(number(meant)) else {
            let [said, meant] =
                [said, meant].map(|text| text.nfc().collect::<String>().to_lowercase());
            return said.split_whitespace().eq(meant.split_whitespace());
        };
        let [said, meant] = [said, meant].map(|text| text.parse().unwrap_or(f64::NAN));
        let limits =
            (self.settings.tolerance.of(field), self.settings.relative_tolerance.of(field));
        a == b || (limits != (0.0, 0.0) && is_close(said, meant, limits.0, limits.1))
    }
}
