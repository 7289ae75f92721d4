//! The figures of a score that a gate can be about.

use std::borrow::Cow;
use std::fmt;

use evalpipe_store::PassFigure;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// One number that sums up a score over many rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub enum Figure {
    Mean,
    Corpus,
    PassRate,
    DefectRate,
    P50,
    P95,
    Pass(PassFigure),
}

/// Each plain figure with its key in the pipeline, and its name in a sentence.
const NAMES: [(Figure, &str, &str); 6] = [
    (Figure::Mean, "mean", "mean"),
    (Figure::Corpus, "corpus", "corpus score"),
    (Figure::PassRate, "pass_rate", "pass rate"),
    (Figure::DefectRate, "defect_rate", "defect rate"),
    (Figure::P50, "p50", "median"),
    (Figure::P95, "p95", "95th percentile"),
];

impl Figure {
    /// Whether it is a share from 0 to 1, whatever the metric's scale.
    pub fn is_rate(self) -> bool {
        matches!(self, Figure::PassRate | Figure::DefectRate | Figure::Pass(_))
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Figure::Pass(figure) => figure.fmt(f),
            _ => {
                f.write_str(NAMES.iter().find(|entry| entry.0 == *self).map_or("", |entry| entry.2))
            }
        }
    }
}

impl From<Figure> for String {
    fn from(figure: Figure) -> String {
        let plain = NAMES.iter().find(|entry| entry.0 == figure);
        plain.map_or_else(|| figure.to_string(), |entry| entry.1.to_owned())
    }
}

impl TryFrom<String> for Figure {
    type Error = String;

    fn try_from(key: String) -> Result<Figure, String> {
        let plain = NAMES.iter().find(|entry| entry.1 == key).map(|entry| entry.0);
        plain.or(PassFigure::parse(&key).map(Figure::Pass)).ok_or_else(|| {
            let keys = NAMES.map(|entry| entry.1).join("`, `");
            format!("expected one of `{keys}`, or the like of `pass@3` and `pass^3`, found `{key}`")
        })
    }
}

impl JsonSchema for Figure {
    fn schema_name() -> Cow<'static, str> {
        "Figure".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [
            {"type": "string", "enum": NAMES.map(|entry| entry.1)},
            {"type": "string", "pattern": "^pass[@^][1-9][0-9]*$"},
        ]})
    }
}
