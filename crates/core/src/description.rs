//! What a configured metric says about itself. Checks, summaries, gates and docs all read this.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::{Role, digest};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Description {
    /// What a row must have. The runner checks these, so a metric is never called without them.
    #[serde(skip)]
    pub inputs: Vec<Input>,
    /// The columns that it reads where a row has them.
    #[serde(skip)]
    pub also_reads: Vec<String>,
    /// Equal signatures mean comparable scores. See [`signature`].
    pub signature: String,
    #[serde(default)]
    pub shape: Shape,
    /// A value outside it is a row error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scale: Option<Scale>,
    pub higher_is_better: bool,
    /// A score at least this good passes, and the summary adds a pass rate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threshold: Option<f64>,
    /// A severity at least this high is a defect, and the summary adds a defect rate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub defect_at: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pooling: Option<Pooling>,
    /// Whether `when` chooses its rows, so that skipping most of them is meant.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_conditional: bool,
    #[serde(skip)]
    pub turns: Turns,
    /// Whether it reads values and not words, so that its inputs may be objects.
    #[serde(skip)]
    pub parses: bool,
    /// Whether it looks for leaks, and so is shown `[secret removed]` where the response has one of our keys.
    #[serde(skip)]
    pub finds_secrets: bool,
    /// Whether one defect is an incident, as a leaked secret is, and not a rate to watch.
    #[serde(skip)]
    pub tolerates_no_defect: bool,
}

impl Description {
    /// An unbounded, continuous score for which higher is better.
    pub fn new(signature: String, roles: &[Role]) -> Self {
        let inputs = roles.iter().copied().map(Input::Role).collect();
        Description { inputs, signature, higher_is_better: true, ..Default::default() }
    }

    /// The kind of metric that its [`signature`] starts with, such as `length`.
    pub fn kind(&self) -> &str {
        self.signature.split('@').next().unwrap_or_default()
    }

    pub fn scaled(self, shape: Shape, low: f64, high: f64) -> Self {
        Description { shape, scale: Some(Scale(low, high)), ..self }
    }

    /// Whether one try's score is a success. `None` for a score that is neither a pass nor a failure.
    pub fn try_passes(&self, score: f64) -> Option<bool> {
        let is_binary = matches!(self.shape, Shape::Unknown | Shape::PassFail)
            && self.scale.is_none_or(|scale| scale == Scale(0.0, 1.0))
            && (score == 0.0 || score == 1.0);
        let limit = self.threshold.or(is_binary.then_some(0.5))?;
        Some(if self.higher_is_better { score >= limit } else { score <= limit })
    }

    /// The worst score. Without a scale, it is that of a pass/fail metric.
    pub fn worst(&self) -> f64 {
        let Scale(low, high) = self.scale.unwrap_or(Scale(0.0, 1.0));
        if self.higher_is_better { low } else { high }
    }

    pub fn parsing(self) -> Self {
        Description { parses: true, ..self }
    }

    /// Whether a test case can pass or fail by this metric, as far as is known before it scores.
    pub fn has_verdict(&self) -> bool {
        self.threshold.or(self.defect_at).is_some()
            || (matches!(self.shape, Shape::PassFail | Shape::Unknown)
                && self.case_passes(1.0).is_some())
    }

    /// Whether a test case with this score passes. Without a threshold only the best of 0 and 1
    /// does, so one failed try or turn fails the case. `None` for a score on another scale.
    pub fn case_passes(&self, score: f64) -> Option<bool> {
        let unit = Scale(0.0, 1.0);
        match (self.threshold, self.defect_at) {
            (Some(threshold), _) => {
                Some(if self.higher_is_better { score >= threshold } else { score <= threshold })
            }
            (None, Some(severity)) if self.shape != Shape::PassFail => Some(score < severity),
            _ if self.scale.unwrap_or(unit) != unit || !unit.contains(score) => None,
            _ => Some(score == f64::from(self.higher_is_better)),
        }
    }

    pub fn lower_is_better(self) -> Self {
        Description { higher_is_better: false, ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Input {
    Role(Role),
    /// Any name or dotted path that [`crate::Row::path`] resolves.
    Column(String),
}

impl Input {
    pub fn name(&self) -> &str {
        match self {
            Input::Role(role) => role.name(),
            Input::Column(name) => name,
        }
    }
}

/// The kind of value, which decides the method for its interval.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    /// Decided from the values, for users' own metrics.
    #[default]
    Unknown,
    Continuous,
    /// Whole numbers on a scale.
    Rating,
    PassFail,
    Label,
    /// Labels of the form `expected → predicted`, shown as a table.
    Confusion,
}

/// The lowest and highest possible score.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Scale(pub f64, pub f64);

impl Scale {
    pub fn contains(self, value: f64) -> bool {
        (self.0..=self.1).contains(&value)
    }

    pub fn width(self) -> f64 {
        self.1 - self.0
    }
}

/// How a chat becomes one score.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Turns {
    /// Each assistant turn is scored, and the row gets the mean.
    #[default]
    Mean,
    Worst,
    /// The metric reads the chat itself, once.
    Whole,
}

/// Names the formula that turns summed counts into a corpus score. It is data, so that a stored
/// run can be sliced, resampled and merged without its pipeline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pooling {
    pub formula: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parameters: Vec<f64>,
    /// The corpus score is the metric, as for F-beta, so tables and gates use it, not the mean.
    #[serde(default)]
    pub leads: bool,
}

/// `kind@revision`, then each setting that is not null. Long values are replaced by a digest.
///
/// Raise `revision` whenever the same settings would give other scores.
pub fn signature(kind: &str, revision: u32, settings: &impl Serialize) -> String {
    let mut parts = Vec::new();
    if let Ok(Json::Object(settings)) = serde_json::to_value(settings) {
        for (key, value) in settings.iter().filter(|(_, value)| !value.is_null()) {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let plain = text.len() <= 64 && !text.contains(['|', '\n']);
            parts.push(format!("|{key}:{}", if plain { text } else { digest(text.as_bytes()) }));
        }
    }
    parts.sort();
    format!("{kind}@{revision}{}", parts.concat())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_signature_ignores_order_and_unset_options() {
        let settings = json!({"tokenizer": "unicode", "stem": true, "limit": null});
        assert_eq!(signature("rougeL", 1, &settings), "rougeL@1|stem:true|tokenizer:unicode");
    }
}
