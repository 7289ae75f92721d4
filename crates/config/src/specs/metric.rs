//! The `[metrics]` table, lowered.

use std::collections::BTreeMap;
use std::time::Duration;

use evalpipe_core::{OptionError, Options, nearest, schema_of};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::{CodeSpec, Program, PromptSource};
use crate::catalog;
use crate::catalog::Entry;
use crate::file::{Checker, CodeOptions, CommonOptions, Config, ExprOptions, PromptOptions};

pub(super) const COMMON_KEYS: [&str; 6] =
    ["type", "scale", "higher_is_better", "threshold", "when", "extract"];
const CUSTOM_KEYS: [&str; 6] = ["expr", "python", "node", "command", "prompt", "template"];
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct MetricSpec {
    pub key: String,
    pub common: CommonOptions,
    pub source: MetricSource,
}

/// What gives a metric's scores.
#[derive(Clone)]
pub enum MetricSource {
    /// Every key of `options` is one of the built-in's own.
    Builtin {
        entry: Entry,
        options: Options,
    },
    /// A judge with the user's prompt.
    Judge {
        prompt: PromptSource,
        options: Options,
    },
    Expr(String),
    /// `columns` has the column or path that supplies a parameter.
    Code {
        code: CodeSpec,
        columns: BTreeMap<String, String>,
    },
}

impl MetricSpec {
    /// Whether it may score a response that is an object, and not text.
    pub fn reads_objects(&self) -> bool {
        let is_about_json = |name: &str| name.starts_with("json_") || name == "checks";
        matches!(&self.source, MetricSource::Builtin { entry, .. } if is_about_json(entry.name))
    }
}

/// The metrics that are right. The others' mistakes go to `checker`.
pub(crate) fn lower_metrics(config: &Config, checker: &mut Checker) -> Vec<MetricSpec> {
    config.metrics.iter().filter_map(|(key, table)| lower(key, table, checker)).collect()
}

fn lower(key: &str, table: &Options, checker: &mut Checker) -> Option<MetricSpec> {
    let path = ["metrics", key];
    if key.trim().is_empty() || key.starts_with('@') || key.contains(char::is_control) {
        checker.report_key(
            &path,
            "a metric's key is a column name, and cannot be empty or start with `@`",
        );
    }
    let (common, mut options): (Options, Options) =
        table.clone().into_iter().partition(|(key, _)| COMMON_KEYS.contains(&key.as_str()));
    let common: CommonOptions = checker.parse(&path, common.into())?;
    if common.scale.is_some_and(|scale| scale.width() <= 0.0) {
        checker.report(&["metrics", key, "scale"], "write the lowest score first, as in [1, 5]");
    }
    let custom = CUSTOM_KEYS.into_iter().find(|key| options.contains_key(*key));
    let source = match custom.filter(|_| common.kind.is_none()) {
        Some("expr") => MetricSource::Expr(parse::<ExprOptions>(&path, options, checker)?.expr),
        Some("python" | "node" | "command") => {
            let options = parse(&path, options, checker)?;
            checker.accept(&path, code(options))?
        }
        Some(_) => {
            let named = ["prompt", "template"]
                .into_iter()
                .filter_map(|key| options.shift_remove_entry(key));
            let PromptOptions { prompt, template } = parse(&path, named.collect(), checker)?;
            let options = known_options(&path, options, &evalpipe_judge::custom_options(), checker);
            let prompt = checker
                .accept(&path, PromptSource::lower(prompt.as_deref(), template.as_deref()))?;
            MetricSource::Judge { prompt, options }
        }
        None => {
            let entry = checker.accept(&path, builtin(key, &common, &options))?;
            // Building a schema costs more than the rest, and most metrics have no options.
            if !options.is_empty() {
                options = known_options(&path, options, &entry.options(), checker);
            }
            MetricSource::Builtin { entry, options }
        }
    };
    Some(MetricSpec { key: key.to_owned(), common, source })
}

fn code(options: CodeOptions) -> Result<MetricSource, OptionError> {
    let CodeOptions { python, node, args, command, columns, timeout, concurrency } = options;
    let program = Program::lower(python, node, args, command)?;
    let timeout = timeout.map_or(Ok(DEFAULT_TIMEOUT), |timeout| timeout.duration())?;
    Ok(MetricSource::Code { code: CodeSpec { program, timeout, concurrency }, columns })
}

fn builtin(key: &str, common: &CommonOptions, options: &Options) -> Result<Entry, OptionError> {
    catalog::find(common.kind.as_deref().unwrap_or(key)).map_err(|message| {
        let slip = options
            .keys()
            .find_map(|key| Some((key, nearest(key, CUSTOM_KEYS.into_iter().chain(["type"]))?)));
        match (&common.kind, slip) {
            (Some(_), _) => OptionError::at("type", message),
            (None, Some((key, meant))) => {
                OptionError::at(key, format!("unknown key `{key}`. Did you mean `{meant}`?"))
            }
            (None, None) => OptionError::general(
                message + ". A metric of your own needs `expr`, `python`, `node`, `command` or `prompt`",
            ),
        }
    })
}

fn parse<T: DeserializeOwned + JsonSchema>(
    path: &[&str],
    options: Options,
    checker: &mut Checker,
) -> Option<T> {
    let options = known_options(path, options, &schema_of::<T>(), checker);
    checker.parse(path, options.into())
}

fn known_options(path: &[&str], options: Options, schema: &Json, checker: &mut Checker) -> Options {
    let mut options = Json::from(options);
    checker.drop_unknown_keys(path, &mut options, schema, &COMMON_KEYS);
    options.as_object().cloned().unwrap_or_default()
}
