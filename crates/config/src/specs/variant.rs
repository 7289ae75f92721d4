//! The `[variants]` table, with its lists expanded and its steps lowered.

use std::time::Duration;

use evalpipe_core::OptionError;
use indexmap::IndexMap;

use super::matrix::{Expanded, expand, safe_name};
use super::{CodeSpec, Program, PromptSource, ToolsSpec};
use crate::file::{Checker, Config, HttpConfig, OnError, ToolsConfig, VariantConfig};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// What a variant with `steps` hands down to them.
const INHERITED: [&str; 3] = ["model", "timeout", "concurrency"];
const MOST_REPEATS: usize = 1000;

/// One version of the application.
#[derive(Clone, Debug)]
pub struct VariantSpec {
    pub name: String,
    /// Its key under `[variants]`, which all the variants of one table's lists share.
    pub key: String,
    /// What it takes from each of its table's lists.
    pub axes: IndexMap<String, String>,
    pub repeats: usize,
    pub on_error: OnError,
    pub source: VariantSource,
}

#[derive(Clone, Debug)]
pub enum VariantSource {
    Steps(Vec<StepSpec>),
    /// A column of the data already holds its responses.
    Column(String),
}

#[derive(Clone, Debug)]
pub struct StepSpec {
    /// Its table in the pipeline, for errors.
    pub path: Vec<String>,
    /// The column that gets the whole result.
    pub output: Option<String>,
    pub kind: StepKind,
    /// Whether the application's own spans are collected.
    pub is_traced: bool,
}

#[derive(Clone, Debug)]
pub enum StepKind {
    Prompt(PromptSpec),
    Code(CodeSpec),
    Http(HttpSpec),
}

impl StepKind {
    /// The time that the user's code or endpoint has for a call. A model has its own.
    pub fn timeout(&self) -> Option<Duration> {
        match self {
            StepKind::Prompt(_) => None,
            StepKind::Code(CodeSpec { timeout, .. }) | StepKind::Http(HttpSpec { timeout, .. }) => {
                Some(*timeout)
            }
        }
    }
}

#[derive(Clone, Debug)]
pub struct PromptSpec {
    pub prompt: PromptSource,
    pub model: Option<String>,
    /// They win over the prompt file's and the model's.
    pub parameters: evalpipe_core::Options,
    pub tools: Option<ToolsSpec>,
}

#[derive(Clone, Debug)]
pub struct HttpSpec {
    pub request: HttpConfig,
    pub timeout: Duration,
    pub concurrency: Option<usize>,
}

impl VariantSpec {
    pub fn steps(&self) -> &[StepSpec] {
        if let VariantSource::Steps(steps) = &self.source { steps } else { &[] }
    }

    /// Whether `--variant NAME` means it.
    pub fn is_called(&self, name: &str) -> bool {
        self.name == name || self.key == name
    }
}

/// The variants that are right. The others' mistakes go to `checker`.
pub(crate) fn lower_variants(config: &Config, checker: &mut Checker) -> Vec<VariantSpec> {
    let (mut variants, mut names) = (Vec::new(), Vec::new());
    for (key, table) in &config.variants {
        let path = ["variants", key.as_str()];
        for Expanded { name, axes, table } in
            checker.accept(&path, expand(key, table)).unwrap_or_default()
        {
            // The name becomes a folder, on file systems that ignore case too.
            if name != safe_name(&name) || name.starts_with('.') || name.is_empty() {
                checker.report_key(&path, "a variant's name may have letters, digits, spaces, `-`, `_` and `.`, and starts with no `.`");
            } else if names.contains(&name.to_lowercase()) {
                checker
                    .report_key(&path, format!("two variants would be named `{name}`. Rename one"));
            }
            names.push(name.to_lowercase());
            let repeats = table.repeats.or(config.repeats).unwrap_or(1);
            if !(1..=MOST_REPEATS).contains(&repeats) {
                let place: &[&str] = if table.repeats.is_some() {
                    &["variants", key, "repeats"]
                } else {
                    &["repeats"]
                };
                checker.report(place, format!("must be from 1 to {MOST_REPEATS}"));
            }
            if let Some(source) = source(&path, &table, config, checker) {
                variants.push(VariantSpec {
                    name,
                    key: key.clone(),
                    axes,
                    repeats,
                    on_error: table.on_error.unwrap_or_default(),
                    source,
                });
            }
        }
    }
    variants
}

fn source(
    path: &[&str],
    table: &VariantConfig,
    config: &Config,
    checker: &mut Checker,
) -> Option<VariantSource> {
    check_keys(path, table, &["repeats", "on_error"], checker);
    match (&table.column, kinds(table).len()) {
        (Some(column), 1) => Some(VariantSource::Column(column.clone())),
        (None, 1) if !table.steps.is_empty() => {
            chain(path, table, config, checker).map(VariantSource::Steps)
        }
        _ => Some(VariantSource::Steps(vec![checker.accept(path, step(path, table, config))?])),
    }
}

fn chain(
    path: &[&str],
    variant: &VariantConfig,
    config: &Config,
    checker: &mut Checker,
) -> Option<Vec<StepSpec>> {
    let (mut steps, mut taken) = (Vec::new(), Vec::new());
    for (position, table) in variant.steps.iter().enumerate() {
        let position = position.to_string();
        let path = [path, &["steps", &position]].concat();
        let table: VariantConfig = checker.parse(&path, table.clone())?;
        check_keys(&path, &table, &[], checker);
        steps
            .push(checker.accept(&path, step(&path, &inherit(table, variant, &mut taken), config)));
    }
    for key in
        settings(variant).into_iter().filter(|key| INHERITED.contains(key) && !taken.contains(key))
    {
        checker.report_key(
            &[path, &[key]].concat(),
            format!("none of the steps takes this `{key}`. Give it in a step"),
        );
    }
    steps.into_iter().collect()
}

fn step(path: &[&str], table: &VariantConfig, config: &Config) -> Result<StepSpec, OptionError> {
    let timeout =
        table.timeout.as_ref().map_or(Ok(DEFAULT_TIMEOUT), |timeout| timeout.duration())?;
    let (prompts, models, concurrency) =
        (table.prompt.as_slice(), table.model.as_slice(), table.concurrency);
    let has_lists = prompts.len() > 1 || models.len() > 1;
    let kind = match (kinds(table).as_slice(), &table.http) {
        (["prompt" | "template"], _) if !has_lists => {
            let prompt = PromptSource::lower(
                prompts.first().map(String::as_str),
                table.template.as_deref(),
            )?;
            StepKind::Prompt(PromptSpec {
                prompt,
                model: models.first().cloned(),
                parameters: table.parameters.only(),
                tools: ToolsSpec::lower(table, timeout)?,
            })
        }
        (["python" | "node"], _) if !has_lists => {
            let mut args = table.args.only();
            if let Some(name) = models.first() {
                let model =
                    config.models.get(name).and_then(|table| table.model.as_ref()).unwrap_or(name);
                if args.insert("model".into(), model.as_str().into()).is_some() {
                    return Err(OptionError::at("model", "`args` has a `model` too. Keep one"));
                }
            }
            let program =
                Program::lower(table.python.clone(), table.node.clone(), args, Vec::new())?;
            StepKind::Code(CodeSpec { program, timeout, concurrency })
        }
        (["command"], _) => StepKind::Code(CodeSpec {
            program: Program::Command(table.command.clone()),
            timeout,
            concurrency,
        }),
        (["http"], Some(request)) => {
            StepKind::Http(HttpSpec { request: request.clone(), timeout, concurrency })
        }
        ([], _) => {
            return Err(OptionError::general(
                "say what produces the response: `prompt`, `python`, `node`, `command`, `http`, `column` or `steps`",
            ));
        }
        ([_], _) => {
            return Err(OptionError::general(
                "a step takes one `prompt`, `template`, `python`, `node`, `command` or `http`, and no lists",
            ));
        }
        (several, _) => {
            let several = several.join("`, `");
            return Err(OptionError::general(format!(
                "give only one of `{several}`. To chain them, list them under `steps`"
            )));
        }
    };
    Ok(StepSpec {
        path: path.iter().map(|&key| key.to_owned()).collect(),
        output: table.output.clone(),
        is_traced: table.trace,
        kind,
    })
}

/// Refuses each key that this kind of variant or step would ignore.
fn check_keys(path: &[&str], config: &VariantConfig, also: &[&str], checker: &mut Checker) {
    let [kind] = kinds(config)[..] else { return };
    for key in settings(config) {
        let is_for_tools = matches!(config.tools, Some(ToolsConfig::Python(_)))
            && ["timeout", "concurrency"].contains(&key);
        if keys_of(kind).contains(&key) || is_for_tools || (also.contains(&key) && kind != "column")
        {
            continue;
        }
        let remedy = match (kind, key) {
            ("prompt" | "template", "timeout" | "concurrency") => {
                "Set it in the model's table under [models]"
            }
            ("prompt" | "template", "args") => "A model's settings go in `parameters`",
            ("command", "args" | "model") => "Add it to the command's own list",
            ("http", "args" | "model") => "Put it in the request's `body`",
            ("prompt" | "template", "trace") => {
                "evalpipe makes these calls itself, and records them anyway"
            }
            ("steps", _) => "Give it in a step",
            (_, "repeats" | "on_error") if kind != "column" => "Give it beside `steps`",
            _ => "Remove it",
        };
        checker.report_key(
            &[path, &[key]].concat(),
            format!("`{key}` does nothing beside `{kind}`. {remedy}"),
        );
    }
}

fn kinds(config: &VariantConfig) -> Vec<&'static str> {
    let given = [
        ("prompt", !config.prompt.as_slice().is_empty()),
        ("template", config.template.is_some()),
        ("python", config.python.is_some()),
        ("node", config.node.is_some()),
        ("command", !config.command.is_empty()),
        ("http", config.http.is_some()),
        ("column", config.column.is_some()),
        ("steps", !config.steps.is_empty()),
    ];
    given.into_iter().filter(|(_, is_given)| *is_given).map(|(kind, _)| kind).collect()
}

/// The keys that are given, apart from those that say what kind it is.
fn settings(config: &VariantConfig) -> Vec<&'static str> {
    let given = [
        ("model", !config.model.as_slice().is_empty()),
        ("args", !config.args.only().is_empty()),
        ("parameters", !config.parameters.only().is_empty()),
        ("output", config.output.is_some()),
        ("timeout", config.timeout.is_some()),
        ("concurrency", config.concurrency.is_some()),
        ("repeats", config.repeats.is_some()),
        ("on_error", config.on_error.is_some()),
        ("tools", config.tools.is_some()),
        ("max_steps", config.max_steps.is_some()),
        ("trace", config.trace),
    ];
    given.into_iter().filter(|(_, is_given)| *is_given).map(|(key, _)| key).collect()
}

/// The [`settings`] that a kind of step takes.
fn keys_of(kind: &str) -> &'static [&'static str] {
    match kind {
        "prompt" | "template" => &["model", "output", "parameters", "tools", "max_steps"],
        "python" | "node" => &["model", "args", "output", "timeout", "concurrency", "trace"],
        "command" | "http" => &["output", "timeout", "concurrency", "trace"],
        "steps" => &INHERITED,
        _ => &[],
    }
}

/// A step with the settings that its variant gives to all steps. Adds those that it took to `taken`.
fn inherit(
    mut step: VariantConfig,
    variant: &VariantConfig,
    taken: &mut Vec<&'static str>,
) -> VariantConfig {
    let (kind, given) = (kinds(&step).first().copied().unwrap_or_default(), settings(&step));
    // A function in a chain, such as a retriever, gets a model only if its own step names one.
    let applies = |key: &&str| {
        keys_of(kind).contains(key)
            && !given.contains(key)
            && !matches!((kind, *key), ("python" | "node", "model"))
    };
    for key in INHERITED.into_iter().filter(applies) {
        match key {
            "model" => step.model.clone_from(&variant.model),
            "timeout" => step.timeout.clone_from(&variant.timeout),
            _ => step.concurrency = variant.concurrency,
        }
        taken.push(key);
    }
    step
}
