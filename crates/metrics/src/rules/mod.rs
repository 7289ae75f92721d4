//! Metrics that pass or fail a response by a rule, and say what failed.

pub(crate) mod canary;
pub(crate) mod choice;
pub(crate) mod exact_quotation;
pub(crate) mod json_equal;
pub(crate) mod json_fields;
pub(crate) mod json_schema;
pub(crate) mod json_valid;
pub(crate) mod keywords;
pub(crate) mod length;
pub(crate) mod list_format;
pub(crate) mod numeric_match;
pub(crate) mod pii;
pub(crate) mod regex;
pub(crate) mod xml_valid;

use evalpipe_core::{Description, OptionError, Role, Row, Score, Turns, excerpt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::metric::{Scored, pass_fail, response};

const GROUP: &str = "Rules";
const RESPONSE: &[Role] = &[Role::Response];
const PASS_FAIL: &str = "pass or fail";
const FOUND: &str = "1 if found, lower is better";

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct FenceOnly {
    /// Accept a response that is one Markdown code block, and check what is inside it.
    allow_fence: bool,
}

/// The response as a document to parse, or the fault of being in a code block.
fn document<'r>(row: &'r Row, allow_fence: bool) -> Result<&'r str, String> {
    let text = response(row).trim_start_matches('\u{FEFF}').trim();
    let fenced = text.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    match fenced.map(|block| block.split_once('\n').map_or(block, |(_, inside)| inside)) {
        Some(inside) if allow_fence => Ok(inside.trim()),
        Some(_) => {
            Err("wrapped in a Markdown code block; `allow_fence = true` accepts that".into())
        }
        None => Ok(text),
    }
}

/// The response if it is JSON, or else the fault.
fn json_document<'r>(row: &'r Row, allow_fence: bool) -> Result<&'r str, String> {
    let text = document(row, allow_fence)?;
    crate::json::syntax_fault(text).map_or(Ok(text), Err)
}

/// Describes a search for something that must never appear, in any turn.
fn detector(name: &str, settings: &impl Serialize) -> Description {
    let description = pass_fail(name, settings, RESPONSE).lower_is_better();
    Description {
        defect_at: Some(1.0),
        turns: Turns::Worst,
        finds_secrets: true,
        ..description.parsing()
    }
}

fn detection(finding: Option<String>) -> Scored {
    Ok(finding.map_or_else(|| Score::new(false), |found| Score::new(true).because(found)).into())
}

/// One text, or a list of them.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a text or a list of texts")]
enum Texts {
    One(String),
    Many(Vec<String>),
}

impl Default for Texts {
    fn default() -> Self {
        Texts::Many(Vec::new())
    }
}

impl Texts {
    /// The texts of the option `key`, none of which may be blank.
    fn checked(&self, key: &str) -> Result<Vec<String>, OptionError> {
        let texts = match self {
            Texts::One(text) => vec![text.clone()],
            Texts::Many(texts) => texts.clone(),
        };
        if texts.iter().any(|text| text.trim().is_empty()) {
            return Err(OptionError::at(key, "has an empty entry; fill it in or remove it"));
        }
        Ok(texts)
    }
}

/// `label: `a`, `b``, unless there is nothing to list.
fn listing(label: &str, items: impl Iterator<Item = impl AsRef<str>>) -> Option<String> {
    let shown: Vec<_> = items.map(|item| format!("`{}`", excerpt(item.as_ref(), 80))).collect();
    (!shown.is_empty()).then(|| format!("{label}: {}", shown.join(", ")))
}

/// The least and the most of something that a response may have.
#[derive(Clone, Copy)]
struct Bounds(Option<usize>, Option<usize>);

impl Bounds {
    fn checked(self, min_key: &str) -> Result<Self, OptionError> {
        match self {
            Bounds(Some(min), Some(max)) if min > max => Err(OptionError::at(
                min_key,
                format!("is above the maximum, {max}, so nothing could pass"),
            )),
            _ => Ok(self),
        }
    }

    fn fault(self, count: usize, unit: &str) -> Option<String> {
        match self {
            Bounds(Some(min), _) if count < min => {
                Some(format!("too few {unit}: {count}, under {min}"))
            }
            Bounds(_, Some(max)) if count > max => {
                Some(format!("too many {unit}: {count}, over {max}"))
            }
            _ => None,
        }
    }
}
