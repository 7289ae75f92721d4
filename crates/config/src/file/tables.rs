//! The tables of the pipeline file. Their doc comments become the JSON Schema's descriptions.

use std::collections::BTreeMap;

use evalpipe_core::{Options, Role, Scale};
use evalpipe_ingest::Layout;
use evalpipe_llm::{ModelSettings, Timeout};
use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use super::rules::CompareConfig;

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
    /// Where machines share judges' replies: "mlflow", or an `s3://`, `az://` or `gs://` URL. By default `EVALPIPE_CACHE`.
    pub cache: Option<String>,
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
    /// A file, a glob, an `s3://`, `az://`, `gs://` or `hf://` URL, `mlflow:DATASET`, or `-` for standard input.
    pub path: Option<String>,
    /// For a role, the column or dotted path that holds it.
    #[schemars(schema_with = "role_columns")]
    pub columns: BTreeMap<Role, String>,
    /// Columns by whose values the scores are also reported.
    pub slice_by: OneOrMany,
    /// A column whose rows with equal values are not independent. It widens intervals and tests.
    pub cluster_by: Option<String>,
    /// A column whose rows with equal values are tries of one task.
    pub trials_by: Option<String>,
    /// An expression that is true for the rows to keep.
    pub filter: Option<String>,
    /// Keeps this many rows, chosen at random by their ids.
    pub sample: Option<usize>,
    /// Seeds the sample and all resampling.
    pub seed: u64,
    /// The workbook's sheet. By default, the one that looks like data.
    pub sheet: Option<String>,
    /// The rows themselves, or the dotted path to their list within a JSON, YAML or TOML document.
    pub rows: Option<RowsConfig>,
    /// Columns whose values name files below the dataset's folder, such as images, PDFs or recordings.
    pub files: OneOrMany,
    /// The column names of a table that has no header row.
    pub header: Option<Vec<String>>,
    /// For each column whose cells hold several values, the text that parts them.
    pub split: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a dotted path, or the rows as [[data.rows]] tables")]
pub enum RowsConfig {
    Within(String),
    Inline(Vec<Options>),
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
    /// A JavaScript or TypeScript function, as `file.ts:name` or `package:name`.
    pub node: Option<String>,
    /// Keyword arguments for the function, or for its class. A list of tables makes one variant for each.
    pub args: Tables,
    /// The model's parameters, over the prompt file's. A list of values, or of tables, makes one variant for each.
    pub parameters: Tables,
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
    /// The tools that the prompt's model may call until it answers.
    pub tools: Option<super::ToolsConfig>,
    /// The most model calls in one try with `tools`. The default is 10.
    pub max_steps: Option<usize>,
    /// What a try counts as when the application fails. The default is "error".
    pub on_error: Option<super::OnError>,
    /// Collects the application's own OpenTelemetry spans for each row.
    pub trace: bool,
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
    /// The part of the response to score: "answer", "json", "code", or a table such as `{ regex = "..." }`.
    pub extract: Option<evalpipe_answer::Extract>,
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
    /// A JavaScript or TypeScript function, as `file.ts:name` or `package:name`.
    pub node: Option<String>,
    /// Named arguments for the function, or for its Python class.
    pub args: Options,
    /// A program and its arguments. It is started once, and answers JSON lines.
    pub command: Vec<String>,
    /// For a parameter, the column or dotted path that supplies it.
    pub columns: BTreeMap<String, String>,
    /// The deadline of one row. The default is "60s".
    pub timeout: Option<Timeout>,
    /// The most rows at once. The default is 16 for a function, and 4 copies of a command.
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

impl DataConfig {
    /// The column whose rows with equal values are not independent.
    pub fn grouped_by(&self) -> Option<&String> {
        self.trials_by.as_ref().or(self.cluster_by.as_ref())
    }

    pub fn layout(&self) -> Layout {
        let rows =
            if let Some(RowsConfig::Within(path)) = &self.rows { Some(path.clone()) } else { None };
        Layout {
            rows,
            sheet: self.sheet.clone(),
            header: self.header.clone(),
            split: self.split.clone(),
        }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(untagged, expecting = "expected a table or a list of tables")]
pub enum Tables {
    One(Options),
    Many(Vec<Options>),
}

impl Default for Tables {
    fn default() -> Self {
        Tables::One(Options::new())
    }
}

impl Tables {
    /// Its table, once lists have been expanded.
    pub(crate) fn only(&self) -> Options {
        match self {
            Tables::One(table) => table.clone(),
            Tables::Many(tables) => tables.first().cloned().unwrap_or_default(),
        }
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

fn role_columns(_: &mut SchemaGenerator) -> Schema {
    let roles: Map<_, _> =
        Role::ALL.iter().map(|role| (role.to_string(), json!({"type": "string"}))).collect();
    json_schema!({"type": "object", "additionalProperties": false, "properties": roles})
}
