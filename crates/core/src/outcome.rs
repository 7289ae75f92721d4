//! What a metric makes of one row.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::Secrets;

/// A missing score is never a zero: it is skipped or failed, and counted as such.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Scored(Vec<Score>),
    /// The metric does not apply, as when the row has no reference.
    Skipped,
    /// It applies, but the variant did not give what it reads, or the user's code returned nothing.
    /// It counts as skipped, except that a gate misses the row.
    Withheld,
    /// The metric should have given a score and could not; the text says why.
    Failed(String),
}

/// One value of an outcome, which becomes one column of the results.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Score {
    #[serde(default, skip_serializing_if = "Name::is_key")]
    pub name: Name,
    pub value: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Statistics that add up over rows, from which [`crate::Pooling`] makes a corpus score.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub counts: Vec<f64>,
}

/// Which column a score goes to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Name {
    /// The metric's key. The metric's scale, direction and threshold apply.
    #[default]
    Key,
    /// A name that the metric chose, or `KEY.NAME` if that is taken. The metric's scale applies.
    Own(String),
    /// `KEY.PATH`: one field of an object, which a row need not have. The metric's scale applies.
    Field(String),
    /// `KEY_SUFFIX`: a detail beside the score, such as a label or a spread, with no scale.
    Detail(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Value {
    Number(f64),
    /// Counted by value in the summary.
    Label(String),
}

impl Name {
    /// The detail that a row has only if its text was cut to fit a model.
    pub const TRUNCATED: &str = "truncated";
    /// The detail with the text that `extract` took from the response.
    pub const EXTRACTED: &str = "extracted";
    /// The detail with the option that a response chose.
    pub const PICKED: &str = "picked";

    /// Whether it is a detail that holds a part of the response, which is stored and not counted.
    pub fn is_excerpt(&self) -> bool {
        matches!(self, Name::Detail(suffix) if suffix == Name::EXTRACTED || suffix == Name::PICKED)
    }

    fn is_key(&self) -> bool {
        *self == Name::Key
    }
}

impl Value {
    pub fn number(&self) -> Option<f64> {
        match self {
            Value::Number(number) => Some(*number),
            Value::Label(_) => None,
        }
    }
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        Value::Number(number)
    }
}

impl From<bool> for Value {
    fn from(passed: bool) -> Self {
        Value::Number(passed.into())
    }
}

impl From<String> for Value {
    fn from(label: String) -> Self {
        Value::Label(label)
    }
}

impl Score {
    pub fn new(value: impl Into<Value>) -> Self {
        Score { name: Name::Key, value: value.into(), reason: None, counts: Vec::new() }
    }

    pub fn named(self, name: Name) -> Self {
        Score { name, ..self }
    }

    pub fn because(self, reason: impl Into<String>) -> Self {
        Score { reason: Some(reason.into()), ..self }
    }

    pub fn with_counts(self, counts: Vec<f64>) -> Self {
        Score { counts, ..self }
    }
}

impl From<Score> for Outcome {
    fn from(score: Score) -> Self {
        Outcome::Scored(vec![score])
    }
}

impl Outcome {
    pub fn of(value: impl Into<Value>) -> Self {
        Score::new(value).into()
    }

    pub fn scores(&self) -> &[Score] {
        match self {
            Outcome::Scored(scores) => scores,
            Outcome::Skipped | Outcome::Withheld | Outcome::Failed(_) => &[],
        }
    }

    /// Removes secrets from its error, reasons and labels, which may quote the row.
    pub fn redact(&mut self, secrets: &Secrets) {
        if secrets.is_empty() {
            return;
        }
        let redact = |text: &mut String| {
            if let Cow::Owned(redacted) = secrets.redact_data(text) {
                *text = redacted;
            }
        };
        match self {
            Outcome::Failed(cause) => redact(cause),
            Outcome::Scored(scores) => {
                for score in scores {
                    if let Some(reason) = &mut score.reason {
                        redact(reason);
                    }
                    if let Value::Label(label) = &mut score.value {
                        redact(label);
                    }
                }
            }
            Outcome::Skipped | Outcome::Withheld => {}
        }
    }

    /// The first score's number, if there is one.
    pub fn number(&self) -> Option<f64> {
        self.scores().first()?.value.number()
    }
}
