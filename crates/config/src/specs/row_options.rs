//! A metric's options that read the row, such as `criteria = "{{rubric}}"`.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock, PoisonError, RwLock};

use evalpipe_core::{
    Builtin, Cell, Description, Env, Input, OptionError, Options, Outcome, Row, digest,
};
use evalpipe_metrics::{Metric, Premise, Workspace};
use evalpipe_prompt::{Prompt, Variables, describe_error};
use foldhash::HashMap;
use minijinja::value::Serde;
use minijinja::{Environment, Value};
use serde_json::{Value as Json, json};

use crate::in_toml_terms;

/// These decide which models are planned, before any row is read.
const FIXED_KEYS: [&str; 2] = ["model", "models"];
const KEPT_METRICS: usize = 1024;

static TEXT: LazyLock<Environment<'static>> = LazyLock::new(evalpipe_prompt::environment);
/// Within a pattern, a row's text matches itself.
static PATTERN: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = evalpipe_prompt::environment();
    environment
        .set_formatter(|out, _, value| Ok(out.write_str(&regex::escape(&value.to_string()))?));
    environment
});

pub struct RowOptions {
    options: Options,
    /// The JSON Schema of the metric's options.
    schema: Json,
    variables: Variables,
}

impl RowOptions {
    /// `None` if no option holds a template.
    pub fn find(
        options: &Options,
        schema: impl FnOnce() -> Json,
    ) -> Result<Option<RowOptions>, OptionError> {
        let (mut variables, mut has_template) = (Variables::default(), false);
        for (key, value) in options {
            for text in templates(value) {
                if FIXED_KEYS.contains(&key.as_str()) {
                    return Err(OptionError::at(
                        key,
                        format!("`{key}` is the same for all rows, so it cannot read one"),
                    ));
                }
                let remedy =
                    "For the braces themselves, put them between `{% raw %}` and `{% endraw %}`";
                let template =
                    Prompt::from_source(text, "option.jinja2", "".as_ref(), &Env::default())
                        .map_err(|error| {
                            OptionError::at(key, format!("{}. {remedy}", error.message))
                        })?;
                variables.extend(template.usage());
                has_template = true;
            }
        }
        Ok(has_template.then(|| RowOptions {
            options: options.clone(),
            schema: schema(),
            variables,
        }))
    }

    /// Builds the metric with made-up values in place of the row's, to check the rest and to describe it.
    pub fn build_stand_in<T>(
        &self,
        build: impl Fn(&Options) -> Result<T, OptionError>,
    ) -> Result<T, OptionError> {
        let with = |number: u32| {
            let stand_in = |key: &str, text: &str, is_whole: bool| {
                let choices = choices(&self.schema["properties"][key]);
                let listed =
                    choices.iter().find_map(|choice| choice["enum"].get(0).or(choice.get("const")));
                Ok::<_, OptionError>(match listed {
                    _ if !is_whole || lone_expression(text).is_none() => "text".into(),
                    Some(first) => first.clone(),
                    None if self.takes(key, "object") => {
                        if key == "schema" {
                            json!({})
                        } else {
                            json!({"text": "text"})
                        }
                    }
                    None if self.takes(key, "string") => "text".into(),
                    None if self.takes(key, "array") => json!(["text"]),
                    None if self.takes(key, "boolean") => true.into(),
                    None => number.into(),
                })
            };
            build(&self.filled(stand_in)?)
        };
        // A maximum must be above the minimum beside it, and a minimum below the maximum.
        with(1).or_else(|error| with(1_000_000).or_else(|_| with(0)).map_err(|_| error))
    }

    /// Makes the stand-in's description that of the real metric.
    pub fn describe(&self, mut description: Description) -> Description {
        description.signature +=
            &format!("|row_options:{}", digest(json!(self.options).to_string().as_bytes()));
        description.inputs.extend(self.variables.needed.iter().cloned().map(Input::Column));
        description
    }

    pub fn for_row(&self, row: &Row) -> Result<Options, String> {
        let inputs = Value::from(Serde(self.variables.inputs(row)));
        let options = self.filled(|key, text, is_whole| {
            let rendered = match lone_expression(text) {
                Some(inner) => TEXT
                    .compile_expression(inner)
                    .and_then(|compiled| compiled.eval(&inputs))
                    .map(|value| json!(value)),
                None if key.starts_with("pattern") => {
                    PATTERN.render_str(text, &inputs).map(Json::from)
                }
                None => TEXT.render_str(text, &inputs).map(Json::from),
            };
            let value = rendered.map_err(|error| format!("`{key}`: {}", describe_error(&error)))?;
            Ok::<_, String>(if is_whole { self.converted(key, value) } else { as_item(value) })
        })?;
        if options
            .get("schema")
            .is_some_and(|schema| schema.is_string() && self.options["schema"] != *schema)
        {
            return Err(
                "a row's `schema` must be the schema itself. Data never names a file".to_owned()
            );
        }
        Ok(options)
    }

    /// The options with each template replaced. `fill` gets its key, its text, and whether it is the key's whole value.
    fn filled<E>(&self, fill: impl Fn(&str, &str, bool) -> Result<Json, E>) -> Result<Options, E> {
        fn within<E>(value: &Json, fill: &impl Fn(&str) -> Result<Json, E>) -> Result<Json, E> {
            Ok(match value {
                Json::String(text) if is_template(text) => fill(text)?,
                Json::Array(items) => {
                    let mut filled = Vec::new();
                    for item in items {
                        match within(item, fill)? {
                            // A column's list adds its items to the list that it stands in.
                            Json::Array(more) if item.is_string() => filled.extend(more),
                            one => filled.push(one),
                        }
                    }
                    filled.into()
                }
                Json::Object(table) => Json::Object(
                    table
                        .iter()
                        .map(|(key, inner)| Ok((key.clone(), within(inner, fill)?)))
                        .collect::<Result<_, E>>()?,
                ),
                other => other.clone(),
            })
        }
        let each = self.options.iter().map(|(key, value)| {
            Ok((key.clone(), within(value, &|text| fill(key, text, value.is_string()))?))
        });
        each.collect()
    }

    /// A spreadsheet's cell is text, whatever the option takes.
    fn converted(&self, key: &str, value: Json) -> Json {
        let takes = |kind| self.takes(key, kind);
        match &value {
            Json::String(text) => match Cell::from(text.as_str()).structure() {
                Some(list @ Json::Array(_))
                    if takes("array") && (!takes("string") || !key.starts_with("pattern")) =>
                {
                    list
                }
                Some(object @ Json::Object(_)) if takes("object") => object,
                _ if takes("string") => value,
                _ if takes("array") => json!([value]),
                _ => serde_json::from_str(&text.to_lowercase()).map_or(value, without_point),
            },
            Json::Number(_) if takes("integer") || takes("number") => without_point(value),
            Json::Number(_) | Json::Bool(_) if !takes("boolean") => {
                self.converted(key, value.to_string().into())
            }
            _ => value,
        }
    }

    fn takes(&self, key: &str, kind: &str) -> bool {
        let has = |parameter: &&Json| {
            parameter["type"] == kind
                || parameter["type"].as_array().is_some_and(|all| all.iter().any(|one| one == kind))
        };
        choices(&self.schema["properties"][key]).iter().any(has)
    }
}

/// pandas writes the whole numbers of a column with gaps as `5.0`.
fn without_point(value: Json) -> Json {
    value
        .as_f64()
        .filter(|number| value.is_f64() && number.fract() == 0.0)
        .map_or(value, |number| (number as i64).into())
}

fn as_item(value: Json) -> Json {
    match &value {
        Json::String(text) => {
            Cell::from(text.as_str()).structure().filter(Json::is_array).unwrap_or(value)
        }
        Json::Number(number) => number.to_string().into(),
        _ => value,
    }
}

/// The schema, and each alternative within it.
fn choices(schema: &Json) -> Vec<&Json> {
    let listed = ["anyOf", "oneOf"].iter().filter_map(|key| schema[key].as_array()).flatten();
    std::iter::once(schema).chain(listed.flat_map(choices)).collect()
}

fn is_template(text: &str) -> bool {
    text.contains("{%") && text.contains("%}")
        || text.split_once("{{").is_some_and(|(_, rest)| rest.contains("}}"))
}

fn templates(value: &Json) -> Vec<&str> {
    match value {
        Json::String(text) if is_template(text) => vec![text],
        Json::Array(items) => items.iter().flat_map(templates).collect(),
        Json::Object(table) => table.values().flat_map(templates).collect(),
        _ => Vec::new(),
    }
}

/// What is between the braces of a text that is one `{{ value }}`. Such a value keeps its type.
fn lone_expression(text: &str) -> Option<&str> {
    text.trim().strip_prefix("{{")?.strip_suffix("}}").filter(|inner| !inner.contains("{{"))
}

/// A code metric that is built anew for each row's options.
pub struct RowMetric {
    description: Description,
    options: RowOptions,
    builtin: &'static Builtin<Box<dyn Metric>>,
    folder: PathBuf,
    /// By their options, which mostly repeat.
    built: RwLock<HashMap<String, Arc<dyn Metric>>>,
}

impl RowMetric {
    pub fn new(
        builtin: &'static Builtin<Box<dyn Metric>>,
        options: RowOptions,
        folder: PathBuf,
    ) -> Result<RowMetric, OptionError> {
        let stand_in = options.build_stand_in(|option| (builtin.build)(option, &folder))?;
        let description = options.describe(stand_in.description().clone());
        Ok(RowMetric { description, options, builtin, folder, built: RwLock::default() })
    }

    fn for_row(&self, row: &Row) -> Result<Arc<dyn Metric>, String> {
        let options = self.options.for_row(row)?;
        let key = json!(options).to_string();
        if let Some(known) = self.built.read().unwrap_or_else(PoisonError::into_inner).get(&key) {
            return Ok(known.clone());
        }
        let metric: Arc<dyn Metric> =
            (self.builtin.build)(&options, &self.folder).map_err(row_fault)?.into();
        let mut built = self.built.write().unwrap_or_else(PoisonError::into_inner);
        if built.len() == KEPT_METRICS {
            built.clear();
        }
        built.insert(key, metric.clone());
        Ok(metric)
    }
}

/// The row error for options that this row has made invalid.
pub fn row_fault(error: OptionError) -> String {
    format!(
        "this row's `{}`: {}",
        error.key.as_deref().unwrap_or("options"),
        in_toml_terms(&error.message)
    )
}

impl Metric for RowMetric {
    fn description(&self) -> &Description {
        &self.description
    }

    fn score(&self, row: &Row, workspace: &mut Workspace) -> Outcome {
        self.for_row(row).map_or_else(Outcome::Failed, |metric| metric.score(row, workspace))
    }

    fn premises(&self) -> &[Premise] {
        &[]
    }
}
