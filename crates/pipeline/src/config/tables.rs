//! The tables of the pipeline file. Their doc comments become the JSON Schema's descriptions.

use std::collections::BTreeMap;

use evalpipe_core::{Options, Role, Scale};
use evalpipe_ingest::Layout;
use evalpipe_llm::{ModelSettings, Timeout};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::Checker;

const DEFAULT_MAX_ERROR_RATE: f64 = 0.01;

/// An evalpipe pipeline.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Config {
    /// The experiment. The default is the file's stem.
    pub name: Option<String>,
    /// The share of a metric's rows that may fail before the run is incomplete. The default is 0.01.
    pub max_error_rate: Option<f64>,
    /// Stops the run, resumably, before it spends more than this. It needs the models' prices.
    pub max_cost: Option<f64>,
    /// Stops the run, resumably, after this many model calls.
    pub max_requests: Option<u64>,
    /// How long to wait for a provider's batch before leaving it to `--resume`. The default is "1m".
    pub batch_wait: Option<Timeout>,
    /// How many responses each variant gives for each row. A row's scores are averaged.
    pub repeats: Option<usize>,
    /// The Python interpreter, or a virtual environment. By default the active one, then `.venv`.
    pub interpreter: Option<String>,
    /// The rows to evaluate.
    pub data: DataConfig,
    /// Models by name. `default` serves every prompt that names no other; judges prefer `judge`.
    pub models: IndexMap<String, ModelSettings>,
    /// The versions of the application, each of which produces the response and makes one run.
    pub variants: IndexMap<String, VariantConfig>,
    /// The scores, by output column.
    pub metrics: IndexMap<String, Options>,
    /// The dataset that `evalpipe simulate` makes.
    pub simulate: Option<super::SimulateConfig>,
    /// What to compare each run with.
    pub compare: CompareConfig,
    /// Conditions on the scores, by output column: one table, or a list of them.
    pub gates: IndexMap<String, Json>,
    /// The MLflow server. By default `MLFLOW_TRACKING_URI`, if it is set.
    pub tracking: evalpipe_tracker::Settings,
    /// When `evalpipe schedule` runs this pipeline.
    pub schedule: super::ScheduleConfig,
    /// Where regressions, outages and recoveries are announced.
    pub notify: super::NotifyConfig,
    /// What `evalpipe monitor` follows, and how.
    pub monitor: super::MonitorConfig,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct DataConfig {
    /// A file, a glob, an `s3://`, `az://` or `gs://` URL, or `-` for standard input.
    pub path: Option<String>,
    /// For a role, the column or dotted path that holds it.
    #[schemars(schema_with = "super::schema::role_columns")]
    pub columns: BTreeMap<Role, String>,
    /// Columns by whose values the scores are also reported.
    pub slice_by: OneOrMany,
    /// A column whose rows with equal values are not independent. It widens intervals and tests.
    pub cluster_by: Option<String>,
    /// An expression that is true for the rows to keep.
    pub filter: Option<String>,
    /// Keeps this many rows, chosen at random by their ids.
    pub sample: Option<usize>,
    /// Seeds the sample and all resampling.
    pub seed: u64,
    /// The workbook's sheet. By default, the one that looks like data.
    pub sheet: Option<String>,
    /// The dotted path to the list of rows within a JSON document.
    pub rows: Option<String>,
    /// The column names of a table that has no header row.
    pub header: Option<Vec<String>>,
    /// For each column whose cells hold several values, the text that parts them.
    pub split: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
pub enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

/// One step, or under `steps` a chain of them.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct VariantConfig {
    /// A prompt file or `prompts:/name/3`. A list makes one variant for each.
    pub prompt: OneOrMany,
    /// A prompt written in place.
    pub template: Option<String>,
    /// A name under `[models]`, or a model of the default endpoint. A list makes one variant for each.
    pub model: OneOrMany,
    /// A function, as `file.py:name` or `module:name`.
    pub python: Option<String>,
    /// Keyword arguments for the Python function, or for its class.
    pub args: Options,
    /// A program and its arguments. It is started once, and answers JSON lines.
    pub command: Vec<String>,
    /// An HTTP endpoint.
    pub http: Option<HttpConfig>,
    /// A column that already holds this variant's responses.
    pub column: Option<String>,
    /// The column that the step's result goes to. The default is the response.
    pub output: Option<String>,
    /// The deadline of one call to a function, program or endpoint. The default is "5m".
    pub timeout: Option<Timeout>,
    /// The most calls at once to a function, program or endpoint.
    pub concurrency: Option<usize>,
    /// Steps that run in order, each adding columns for the next. Each takes the keys above.
    #[schemars(with = "Vec<Options>")]
    pub steps: Vec<Json>,
    /// Overrides the pipeline's `repeats`.
    pub repeats: Option<usize>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpConfig {
    /// A template. Values are percent-encoded.
    pub url: String,
    /// The default is POST.
    pub method: Option<String>,
    /// Each value is a template.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// A table, sent as JSON, whose strings are templates. The default is `{ query = "{{query}}" }`.
    #[serde(alias = "json")]
    pub body: Option<Json>,
    /// The dotted path to the answer in the reply, such as `choices.0.text`.
    pub response: Option<String>,
    /// The dotted path to the retrieved context.
    pub context: Option<String>,
    /// The dotted path to the tool calls.
    pub tool_calls: Option<String>,
}

/// The keys that every metric takes.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct CommonOptions {
    /// The built-in metric. The default is the one named like the key.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// The lowest and highest score. A value outside it is a row error.
    pub scale: Option<Scale>,
    /// Whether a higher score is the better one.
    pub higher_is_better: Option<bool>,
    /// A score at least this good passes, and the summary adds a pass rate.
    pub threshold: Option<f64>,
    /// An expression that is true for the rows that the metric applies to. Gates do not miss the others.
    pub when: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExprOptions {
    /// A Jinja expression over the row's columns and other metrics' scores.
    pub expr: String,
}

/// A metric in Python or any other language.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct CodeOptions {
    /// A function or callable class, as `file.py:name` or `module:name`.
    pub python: Option<String>,
    /// Keyword arguments for the Python function, or for its class.
    pub args: Options,
    /// A program and its arguments. It is started once, and answers JSON lines.
    pub command: Vec<String>,
    /// For a parameter, the column or dotted path that supplies it.
    pub columns: BTreeMap<String, String>,
    /// The deadline of one row. The default is "60s".
    pub timeout: Option<Timeout>,
    /// The most rows at once. The default is 16 for Python, and 4 copies of a command.
    pub concurrency: Option<usize>,
}

/// Where a judge of your own has its prompt.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct PromptOptions {
    /// A `.prompty` or `.jinja2` file, or `prompts:/name/3`.
    pub prompt: Option<String>,
    /// A prompt written in place.
    pub template: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct CompareConfig {
    /// A run to compare with in place of the experiment's baseline, such as `pinned` or an id.
    pub baseline: Option<String>,
    /// The branch whose baseline other branches are held to. The default is the repository's default branch.
    pub branch: Option<String>,
    /// The chance of a false alarm in a command, over all its variants and gates. The default is 0.05; scheduled, 0.01.
    pub alpha: Option<f64>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct GateConfig {
    /// Fails below this.
    pub min: Option<f64>,
    /// Fails above this.
    pub max: Option<f64>,
    /// Fails when the worsening since the baseline is significant and larger than this.
    pub max_drop: Option<f64>,
    /// Fails when a larger share of rows are defects. Short for `max` with `of = "defect_rate"`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_defect_rate: Option<f64>,
    /// The figure that the gate is about. The default is the mean.
    pub of: Option<Figure>,
    /// Only the rows with these values of `slice_by` columns.
    pub slice: BTreeMap<String, Json>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    Mean,
    Corpus,
    PassRate,
    DefectRate,
    P50,
    P95,
}

impl Figure {
    /// As a sentence names it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Figure::Mean => "mean",
            Figure::Corpus => "corpus score",
            Figure::PassRate => "pass rate",
            Figure::DefectRate => "defect rate",
            Figure::P50 => "median",
            Figure::P95 => "95th percentile",
        }
    }
}

/// What decides a run's status and gates. A run keeps it, so that merged shards are judged alike.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Rules {
    pub max_error_rate: f64,
    pub compare: CompareConfig,
    /// Each with the column that it is about.
    pub gates: Vec<(String, GateConfig)>,
}

impl DataConfig {
    pub fn layout(&self) -> Layout {
        let DataConfig { sheet, rows, header, split, .. } = self.clone();
        Layout { sheet, rows, header, split }
    }
}

impl Default for OneOrMany {
    fn default() -> Self {
        OneOrMany::Many(Vec::new())
    }
}

impl OneOrMany {
    pub fn as_slice(&self) -> &[String] {
        match self {
            OneOrMany::One(one) => std::slice::from_ref(one),
            OneOrMany::Many(many) => many,
        }
    }
}

impl Rules {
    pub(super) fn check(config: &Config, checker: &mut Checker) -> Rules {
        let max_error_rate = config.max_error_rate.unwrap_or(DEFAULT_MAX_ERROR_RATE);
        if !(0.0..=1.0).contains(&max_error_rate) {
            checker.report(&["max_error_rate"], "must be a share from 0 to 1, such as 0.01 for 1%");
        }
        if config.compare.alpha.is_some_and(|alpha| !(0.001..=0.5).contains(&alpha)) {
            checker.report(&["compare", "alpha"], "must be from 0.001 to 0.5, such as 0.05");
        }
        if config.data.sample == Some(0) {
            checker.report(&["data", "sample"], "must be at least 1");
        }
        for (column, _) in config.data.split.iter().filter(|(_, separator)| separator.is_empty()) {
            checker.report(
                &["data", "split", column],
                "give the text that parts the values, such as \"|\"",
            );
        }
        if config.repeats.is_some_and(|repeats| repeats > 1)
            && config.variants.values().all(|own| own.column.is_some())
        {
            checker.report(&["repeats"], "this needs a variant to ask again. To ask a judge several times, give it `samples`");
        }
        let mut gates = Vec::new();
        for (column, value) in &config.gates {
            let listed = value.as_array().map(Vec::as_slice);
            for (position, table) in
                listed.unwrap_or(std::slice::from_ref(value)).iter().enumerate()
            {
                let position = position.to_string();
                let path = &["gates", column, &position][..2 + usize::from(listed.is_some())];
                let Some(gate) = checker.parse::<GateConfig>(path, table.clone()) else { continue };
                match gate.fault(&config.data) {
                    Some(fault) => checker.report(path, fault),
                    None => gates.extend(gate.spelled_out().map(|gate| (column.clone(), gate))),
                }
            }
        }
        Rules { max_error_rate, compare: config.compare.clone(), gates }
    }

    pub fn needs_baseline(&self) -> bool {
        self.drop_gates().next().is_some()
    }

    /// The gates that have a `max_drop`, each with its column.
    pub(crate) fn drop_gates(&self) -> impl Iterator<Item = (&String, &GateConfig)> {
        self.gates
            .iter()
            .filter(|(_, gate)| gate.max_drop.is_some())
            .map(|(column, gate)| (column, gate))
    }
}

impl GateConfig {
    /// What it measures, whatever its limits. A baseline keeps a pool of runs under this name.
    pub(crate) fn subject(&self, column: &str) -> String {
        format!("{column}{}", self.qualifiers())
    }

    /// Its figure and slice as the pipeline writes them, each after a comma.
    pub(crate) fn qualifiers(&self) -> String {
        let of = self.of.map(|figure| format!(", of = {}", serde_json::json!(figure)));
        let slice = self.slice.iter().map(|(column, value)| format!(", {column} = {value}"));
        of.into_iter().chain(slice).collect()
    }

    /// With `max_defect_rate` as a gate of its own, since the other keys may be about another figure.
    fn spelled_out(mut self) -> impl Iterator<Item = GateConfig> {
        let of_defects = self.max_defect_rate.take().map(|rate| GateConfig {
            max: Some(rate),
            of: Some(Figure::DefectRate),
            slice: self.slice.clone(),
            ..Default::default()
        });
        let has_others = self.min.or(self.max).or(self.max_drop).is_some();
        has_others.then_some(self).into_iter().chain(of_defects)
    }

    fn fault(&self, data: &DataConfig) -> Option<String> {
        let unsliced = self.slice.keys().find(|column| !data.slice_by.as_slice().contains(column));
        let is_rate = matches!(self.of, Some(Figure::PassRate | Figure::DefectRate));
        let bounds = [self.min, self.max].into_iter().flatten().filter(|_| is_rate);
        if bounds.chain(self.max_defect_rate).any(|rate| !(0.0..=1.0).contains(&rate)) {
            return Some("a rate is a share from 0 to 1, such as 0.05 for 5%".into());
        }
        match (self.min, self.max, self.max_drop, unsliced) {
            (None, None, None, _) if self.max_defect_rate.is_none() => {
                Some("a gate needs `min`, `max`, `max_drop` or `max_defect_rate`".into())
            }
            (Some(min), Some(max), ..) if min > max => {
                Some("`min` is above `max`, so no run could pass".into())
            }
            (_, _, Some(drop), _) if drop < 0.0 => Some(
                "`max_drop` is a size, so it is not negative. The metric's direction is known"
                    .into(),
            ),
            (.., Some(column)) => {
                Some(format!("to gate a slice, add `{column}` to `slice_by` under [data]"))
            }
            _ => None,
        }
    }
}
