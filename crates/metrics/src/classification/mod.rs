//! Metrics for a response that is a label.

pub(crate) mod accuracy;
pub(crate) mod confusion;
pub(crate) mod fbeta;
pub(crate) mod weighted_error;

use evalpipe_core::{OptionError, Role, Row, excerpt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::metric::{Premise, response};
use crate::text::unicode::composed;
use crate::unscored::Unscored;

const GROUP: &str = "Classification";
const INPUTS: &[Role] = &[Role::Response, Role::GroundTruth];
const YES: [&str; 4] = ["true", "yes", "1", "positive"];
const NO: [&str; 4] = ["false", "no", "0", "negative"];

/// A label as an option gives it.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a label: a text, a number, true or false")]
enum Label {
    Text(String),
    Number(serde_json::Number),
    Flag(bool),
}

impl Label {
    fn normal(&self) -> String {
        match self {
            Label::Text(text) => normal(text),
            Label::Number(number) => normal(&number.to_string()),
            Label::Flag(flag) => flag.to_string(),
        }
    }
}

/// A label without its case and the dressing that models add, so `**Spam.**` is `spam`. A whole
/// number loses the `.0` that spreadsheets give it.
fn normal(label: &str) -> String {
    let dressing = |c: char| c.is_whitespace() || "\"'`*“”‘’\u{FEFF}".contains(c);
    let bare =
        label.trim_start_matches(dressing).trim_end_matches(|c| dressing(c) || ".!。".contains(c));
    let bare = match bare.split_once('.') {
        Some((whole, zeros))
            if whole.parse::<i64>().is_ok() && zeros.bytes().all(|b| b == b'0') =>
        {
            whole
        }
        _ if bare.is_empty() => label.trim(),
        _ => bare,
    };
    composed(bare).to_lowercase()
}

struct Labels {
    expected: String,
    predicted: String,
}

impl Labels {
    /// Of several acceptable labels, the expected one is the predicted if it can be, else the first.
    fn of(row: &Row) -> Result<Self, Unscored> {
        let predicted = normal(response(row));
        let references = row.texts(Role::GroundTruth);
        let accepted = references.iter().map(|text| normal(text)).filter(|label| !label.is_empty());
        let expected = accepted.min_by_key(|label| *label != predicted).ok_or(Unscored::Skipped)?;
        Ok(Labels { expected, predicted })
    }

    /// Whether the expected and the predicted label are the positive one.
    fn binary(&self, positive: Option<&str>) -> Result<(bool, bool), Unscored> {
        let is_positive = |label: &str| {
            positive.map_or_else(|| YES.contains(&label), |positive| positive == label)
        };
        if positive.is_none() && !is_positive(&self.expected) && !NO.contains(&&*self.expected) {
            return Err(Unscored::Failed(format!(
                "the reference `{}` is not a yes or a no; name the positive class with `positive`",
                excerpt(&self.expected, 40)
            )));
        }
        Ok((is_positive(&self.expected), is_positive(&self.predicted)))
    }

    fn mismatch(&self) -> String {
        format!(
            "expected `{}`, found `{}`",
            excerpt(&self.expected, 60),
            excerpt(&self.predicted, 60)
        )
    }
}

/// A mistyped `positive` would make every row a true negative.
fn occurs(positive: &Option<String>) -> Option<Premise> {
    let positive = positive.clone()?;
    let otherwise = format!(
        "no row's reference or response is the `positive` label `{positive}`. Check its spelling"
    );
    let holds = move |row: &Row| {
        INPUTS.iter().flat_map(|&role| row.texts(role)).any(|label| normal(&label) == positive)
    };
    Some(Premise { role: Role::GroundTruth, holds: Box::new(holds), otherwise })
}

/// The `labels` option, normalised.
fn classes(labels: &[Label]) -> Result<Vec<String>, OptionError> {
    let classes: Vec<_> = labels.iter().map(Label::normal).collect();
    let mut seen = std::collections::HashSet::new();
    match classes.iter().find(|class| !seen.insert(*class)) {
        Some(class) => {
            Err(OptionError::at("labels", format!("has `{class}` twice; case is ignored")))
        }
        None => Ok(classes),
    }
}

/// How many of these responses are none of the labels that the rows' references have.
pub fn responses_without_label<'r>(
    rows: &[Row],
    responses: impl Iterator<Item = &'r str>,
) -> usize {
    let references = rows.iter().flat_map(|row| row.texts(Role::GroundTruth));
    let labels: std::collections::HashSet<_> = references.map(|label| normal(&label)).collect();
    responses.filter(|response| !labels.contains(&normal(response))).count()
}
