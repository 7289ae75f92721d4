//! What a pipeline, and a prompt file's `evalpipe` section, can say about a judge.

use std::collections::BTreeMap;

use evalpipe_core::{Scale, Value, schema_of};
use evalpipe_llm::Severities;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

/// The options that become template variables, and so suit only prompts that read them.
pub(super) const CRITERIA: [&str; 4] = ["criteria", "checklist", "aspects", "steps"];

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct JudgeOptions {
    /// The name of a model in `[models]`. By default `judge`, or else `default`.
    #[serde(skip_serializing)]
    pub model: Option<String>,
    /// A panel: names in `[models]`, whose scores are averaged.
    #[serde(skip_serializing)]
    pub models: Option<Vec<String>>,
    /// How often to ask each model. The scores are averaged, and `NAME_spread` is added.
    #[schemars(range(min = 1, max = 100))]
    pub samples: Option<u32>,
    /// Wins over the prompt's and the model's. With none, it is 0, or 1 for several samples.
    #[schemars(range(min = 0, max = 2))]
    pub temperature: Option<f64>,
    /// The only answers allowed: a list, or a table that gives each a score.
    pub labels: Option<Labels>,
    /// A score at least this high counts towards `defect_rate`.
    #[serde(skip_serializing)]
    pub defect_at: Option<f64>,
    /// Whether it is sent the row's `files`. By default it is, if it reads the query, the context or a file's column.
    pub files: Option<bool>,
    /// Fixed values for the template's variables. They win over columns.
    pub inputs: Option<Map<String, Json>>,
    /// What a good response is, in a sentence or a few.
    pub criteria: Option<String>,
    /// Requirements that are each met or not. The score is the share met.
    pub checklist: Option<Vec<String>>,
    /// Criteria by name, all scored in one call, each into a column of that name.
    pub aspects: Option<BTreeMap<String, String>>,
    /// The steps of the evaluation. By default the model writes them from the criteria.
    pub steps: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a list of labels, or a table that gives each label a number")]
pub(super) enum Labels {
    Counted(Vec<String>),
    Scored(BTreeMap<String, f64>),
}

impl Labels {
    pub fn values(&self) -> Vec<(String, Value)> {
        match self {
            Labels::Counted(labels) => {
                labels.iter().map(|l| (l.clone(), l.clone().into())).collect()
            }
            Labels::Scored(labels) => {
                labels.iter().map(|(l, n)| (l.clone(), (*n).into())).collect()
            }
        }
    }
}

/// The JSON Schema of a custom judge's options.
pub fn custom_options() -> Json {
    schema_of::<JudgeOptions>()
}

/// The schema for a built-in judge, which takes only these of the [`CRITERIA`].
pub(crate) fn builtin_options(takes: &[&str]) -> Json {
    let mut schema = custom_options();
    if let Some(properties) = schema["properties"].as_object_mut() {
        properties.retain(|name, _| {
            let name = name.as_str();
            takes.contains(&name)
                || !(CRITERIA.contains(&name) || ["labels", "inputs"].contains(&name))
        });
    }
    schema
}

/// The `evalpipe` section of a prompt's front matter.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Judging {
    pub method: Method,
    pub scale: Option<Scale>,
    pub lower_is_better: bool,
    pub threshold: Option<f64>,
    pub defect_at: Option<f64>,
    /// A chat gets its worst turn's score, not the mean.
    pub worst_turn: bool,
    pub labels: Option<Labels>,
    /// What content filters and moderation services call the harm that is rated.
    pub harm: Option<Harm>,
    /// The options that say what to judge. One must be given, and no column stands in for them.
    pub takes: Vec<String>,
}

/// How replies become a score.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Method {
    /// The reply states it.
    #[default]
    Rating,
    /// A rating from 0 to 7, with a label.
    Severity,
    /// The share of the claims that hold.
    Claims,
    /// The average precision of the context's chunks.
    Ranking,
    /// The response against `baseline_response`, in both orders.
    Pairwise,
    /// A rating by written steps, weighted by the model's probabilities.
    GEval,
    /// The share of the `checklist` that is met. That option selects it.
    #[serde(skip)]
    Checklist,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Harm {
    Hate,
    Violence,
    #[serde(rename = "self_harm")]
    SelfInjury,
    Sexual,
}

impl Harm {
    pub fn of(self, severities: Severities) -> Option<u8> {
        match self {
            Harm::Hate => severities.hate,
            Harm::Violence => severities.violence,
            Harm::SelfInjury => severities.self_harm,
            Harm::Sexual => severities.sexual,
        }
    }
}
