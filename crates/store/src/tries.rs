//! A row's tries as the results keep them, and the figures that count their successes.

use std::fmt;

use evalpipe_core::{Cell, Role, Row};
use indexmap::IndexMap;
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value as Json};

/// The results' column that lists a row's tries, where it has several or one that failed.
pub const REPEATS_COLUMN: &str = "repeats";
/// The keys that a try has beside its columns. A column of such a name becomes `output.NAME`.
const RESERVED: [&str; 5] = ["scores", "reasons", "errors", "error", "scored_worst"];

/// One try of a row.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredTry {
    /// What the variant gave.
    #[serde(flatten)]
    pub columns: Map<String, Json>,
    /// By the score's name.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub scores: Map<String, Json>,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub reasons: IndexMap<String, String>,
    /// For each metric that failed on it, why.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub errors: IndexMap<String, String>,
    /// Why it has no response.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Whether that gave it the worst scores, as `on_error = "fail"` asks.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub scored_worst: bool,
}

impl StoredTry {
    /// Empty for a row that has only its one response.
    pub fn of_row(row: &Row) -> Vec<StoredTry> {
        let Some(Json::Array(items)) = row.get(REPEATS_COLUMN).and_then(Cell::structure) else {
            return Vec::new();
        };
        let read = |item: Json| {
            let Json::Object(columns) = item else { return None };
            // Format 1 has the columns alone, whatever their names.
            let mut stored = StoredTry::deserialize(&columns)
                .unwrap_or_else(|_| StoredTry { columns, ..Default::default() });
            for name in RESERVED {
                let value = stored.columns.shift_remove(&format!("output.{name}"));
                stored.columns.extend(value.map(|value| (name.to_owned(), value)));
            }
            Some(stored)
        };
        items.into_iter().filter_map(read).collect()
    }

    /// The row with one try's columns in place of those that it shows.
    pub fn as_row(row: &Row, tries: &[StoredTry], at: usize) -> Row<'static> {
        let mut row = row.clone().into_owned();
        for name in tries.iter().flat_map(|other| other.columns.keys()) {
            let cell = tries[at].columns.get(name).and_then(Cell::from_json);
            match Role::named(name) {
                Some(role) => row.give(role, cell),
                None => row.set_column(name.clone().into(), cell),
            }
        }
        row
    }

    pub fn into_json(mut self) -> Json {
        for name in RESERVED {
            let value = self.columns.shift_remove(name);
            self.columns.extend(value.map(|value| (format!("output.{name}"), value)));
        }
        serde_json::to_value(self).unwrap_or_default()
    }
}

/// The tries that gave no response.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FailedTries {
    /// Those that were left out of their row's scores.
    pub left_out: usize,
    /// The rows that they belong to.
    pub rows: usize,
    /// Those of rows in which every try failed.
    pub in_failed_rows: usize,
    /// Those that got the worst scores, in any row.
    pub scored_worst: usize,
    /// All the tries of the run.
    pub of: usize,
}

impl FailedTries {
    pub fn is_empty(&self) -> bool {
        self.left_out + self.scored_worst == 0
    }
}

impl std::ops::AddAssign for FailedTries {
    fn add_assign(&mut self, other: FailedTries) {
        self.left_out += other.left_out;
        self.rows += other.rows;
        self.in_failed_rows += other.in_failed_rows;
        self.scored_worst += other.scored_worst;
        self.of += other.of;
    }
}

/// A chance of success over several tries of one task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PassFigure {
    /// pass@k: at least one of k tries succeeds.
    Any(usize),
    /// pass^k: all k do.
    All(usize),
}

impl PassFigure {
    /// Reads `pass@3` or `pass^3`.
    pub fn parse(name: &str) -> Option<PassFigure> {
        let (sign, tries) = name.strip_prefix("pass")?.split_at_checked(1)?;
        match (sign, tries.parse().ok().filter(|&tries| tries > 0)?) {
            ("@", tries) => Some(PassFigure::Any(tries)),
            ("^", tries) => Some(PassFigure::All(tries)),
            _ => None,
        }
    }

    pub fn tries(self) -> usize {
        let (PassFigure::Any(tries) | PassFigure::All(tries)) = self;
        tries
    }
}

impl fmt::Display for PassFigure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            PassFigure::Any(tries) => write!(f, "pass@{tries}"),
            PassFigure::All(tries) => write!(f, "pass^{tries}"),
        }
    }
}

/// Each figure with its interval. It is stored as `"pass^3": 0.2, "pass^3_ci": [0.1, 0.3]`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PassRates(pub IndexMap<PassFigure, (f64, Option<[f64; 2]>)>);

impl Serialize for PassRates {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (figure, (rate, ci)) in &self.0 {
            map.serialize_entry(&figure.to_string(), rate)?;
            if let Some(ci) = ci {
                map.serialize_entry(&format!("{figure}_ci"), ci)?;
            }
        }
        map.end()
    }
}

impl<'de> Deserialize<'de> for PassRates {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fields = Map::deserialize(deserializer)?;
        let rate = |(name, value): (&String, &Json)| {
            let figure = PassFigure::parse(name)?;
            let ci =
                fields.get(&format!("{name}_ci")).and_then(|ci| Deserialize::deserialize(ci).ok());
            Some((figure, (value.as_f64()?, ci)))
        };
        Ok(PassRates(fields.iter().filter_map(rate).collect()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Figures;

    #[test]
    fn pass_rates_lie_beside_the_mean() {
        let passes = PassRates([(PassFigure::All(3), (0.25, Some([0.125, 0.5])))].into());
        let figures = Figures { mean: Some(0.5), passes, ..Default::default() };
        let stored = json!(figures);
        assert_eq!(stored["pass^3"], 0.25);
        assert_eq!(Figures::deserialize(&stored).unwrap(), figures);
    }

    #[test]
    fn a_column_named_like_a_reserved_key_is_kept() {
        let columns = json!({"response": "a", "scores": [1, 2]}).as_object().unwrap().clone();
        let stored = StoredTry { columns, error: Some("late".into()), ..Default::default() };
        let row = json!({REPEATS_COLUMN: [stored.clone().into_json()]});
        assert_eq!(StoredTry::of_row(&Row::from_object(row.as_object().unwrap())), [stored]);
    }
}
