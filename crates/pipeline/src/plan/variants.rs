//! The `[variants]` table, expanded and built.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use evalpipe_core::{OptionError, nearest};

use super::Planner;
use super::models::Purpose;
use crate::config::{OneOrMany, VariantConfig};
use crate::variant::{Action, Http, Source, Step, Variant};
use crate::worker::{Launch, Pool};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// What a variant with `steps` hands down to them.
const INHERITED: [&str; 3] = ["model", "timeout", "concurrency"];
const MOST_REPEATS: usize = 1000;

impl Planner<'_> {
    pub(super) async fn variants(&mut self) -> Vec<Arc<Variant>> {
        let Some(wanted) = self.options.variants else { return Vec::new() };
        let (mut variants, mut names) = (Vec::new(), Vec::<String>::new());
        for (key, table) in &self.pipeline.config.variants {
            let path = ["variants", key.as_str()];
            for (name, config) in expand(key, table) {
                // The name becomes a folder, on file systems that ignore case too.
                if name != safe_name(&name) || name.starts_with('.') || name.is_empty() {
                    self.checker.report_key(&path, "a variant's name may have letters, digits, spaces, `-`, `_` and `.`, and starts with no `.`");
                } else if names.iter().any(|other| other.to_lowercase() == name.to_lowercase()) {
                    self.checker.report_key(
                        &path,
                        format!("two variants would be named `{name}`. Rename one"),
                    );
                }
                names.push(name.clone());
                if wanted.is_empty() || wanted.contains(&name) || wanted.contains(key) {
                    variants.extend(self.variant(&path, name, &config).await.map(Arc::new));
                }
            }
        }
        for name in wanted.iter().filter(|name| {
            !names.contains(name) && !self.pipeline.config.variants.contains_key(*name)
        }) {
            let hint = match nearest(name, names.iter().map(String::as_str)) {
                Some(meant) => format!("Did you mean `{meant}`?"),
                None if names.is_empty() => "The pipeline has none".to_owned(),
                None => format!("The variants are {}", names.join(", ")),
            };
            self.checker.report(&[], format!("there is no variant `{name}`. {hint}"));
        }
        variants
    }

    async fn variant(
        &mut self,
        path: &[&str; 2],
        name: String,
        config: &VariantConfig,
    ) -> Option<Variant> {
        let repeats = config.repeats.or(self.pipeline.config.repeats).unwrap_or(1);
        if !(1..=MOST_REPEATS).contains(&repeats) {
            let own = [path[0], path[1], "repeats"];
            self.checker.report(
                &own[if config.repeats.is_some() { 0 } else { 2 }..],
                format!("must be from 1 to {MOST_REPEATS}"),
            );
        }
        self.check_keys(path, config, &["repeats"]);
        let source = match (&config.column, kinds(config).len()) {
            (Some(column), 1) => Source::Column(column.clone()),
            (None, 1) if !config.steps.is_empty() => {
                let (mut steps, mut taken) = (Vec::new(), Vec::new());
                for (position, table) in config.steps.iter().enumerate() {
                    let position = position.to_string();
                    let path = [path[0], path[1], "steps", &position];
                    let own: VariantConfig = self.checker.parse(&path, table.clone())?;
                    self.check_keys(&path, &own, &[]);
                    steps.push(self.step(&path, &inherit(own, config, &mut taken)).await);
                }
                for key in settings(config)
                    .into_iter()
                    .filter(|key| INHERITED.contains(key) && !taken.contains(key))
                {
                    self.checker.report_key(
                        &[path[0], path[1], key],
                        format!("none of the steps takes this `{key}`. Give it in a step"),
                    );
                }
                Source::Steps(steps.into_iter().collect::<Option<_>>()?)
            }
            _ => Source::Steps(vec![self.step(path, config).await?]),
        };
        // The Python package's `target` has no name, so its files lie in `--out` itself.
        let target = self.pipeline.caller.as_ref().zip(config.python.as_ref());
        let is_target = target.is_some_and(|(caller, function)| caller.serves(function))
            && self.pipeline.config.variants.len() == 1;
        Some(Variant { name: Some(name).filter(|_| !is_target), repeats, source })
    }

    /// Refuses each key that this kind of variant or step would ignore.
    fn check_keys(&mut self, path: &[&str], config: &VariantConfig, also: &[&str]) {
        let [kind] = kinds(config)[..] else { return };
        for key in settings(config) {
            if keys_of(kind).contains(&key) || (also.contains(&key) && kind != "column") {
                continue;
            }
            let remedy = match (kind, key) {
                ("prompt" | "template", "timeout" | "concurrency") => {
                    "Set it in the model's table under [models]"
                }
                ("prompt" | "template", "args") => {
                    "Put a model's parameters in its table under [models], or in the prompt file"
                }
                ("command", "args" | "model") => "Add it to the command's own list",
                ("http", "args" | "model") => "Put it in the request's `body`",
                ("steps", _) => "Give it in a step",
                (_, "repeats") if kind != "column" => "Give it beside `steps`",
                _ => "Remove it",
            };
            self.checker.report_key(
                &[path, &[key]].concat(),
                format!("`{key}` does nothing beside `{kind}`. {remedy}"),
            );
        }
    }

    async fn step(&mut self, path: &[&str], config: &VariantConfig) -> Option<Step> {
        let timeout =
            config.timeout.as_ref().map_or(Ok(DEFAULT_TIMEOUT), |timeout| timeout.duration());
        let timeout = self.checker.accept(path, timeout)?;
        let action = match (
            kinds(config).as_slice(),
            config.prompt.as_slice(),
            config.model.as_slice(),
        ) {
            (["prompt" | "template"], file @ ([] | [_]), model @ ([] | [_])) => {
                let prompt = self
                    .prompt(path, file.first().map(String::as_str), config.template.as_deref())
                    .await?;
                let model = self.model(
                    path,
                    model.first().map(String::as_str),
                    Purpose::Variant,
                    Some(&prompt),
                )?;
                Action::Prompt(prompt, model)
            }
            (["python" | "command"], _, model @ ([] | [_])) => {
                let mut args = config.args.clone();
                if let Some(name) = model.first() {
                    let table = self
                        .pipeline
                        .config
                        .models
                        .get(name)
                        .and_then(|table| table.model.as_ref());
                    if args.insert("model".into(), table.unwrap_or(name).as_str().into()).is_some()
                    {
                        self.checker.report(
                            &[path, &["model"]].concat(),
                            "`args` has a `model` too. Keep one",
                        );
                    }
                }
                let launch = match &config.python {
                    Some(target) => Launch::python(target, &args, self.pipeline),
                    None => Launch::command(&config.command, self.pipeline),
                };
                let launch = self.checker.accept(path, launch)?;
                let pool = Pool::start(launch, config.concurrency, timeout).await;
                let pool = self.checker.accept(path, pool)?;
                self.keep_files(pool.files());
                let args = pool.launch.secret_free(&args);
                Action::Worker(Box::new(pool), args)
            }
            (["http"], ..) => {
                let http = Http::new(
                    config.http.as_ref()?,
                    config.concurrency,
                    timeout,
                    &self.pipeline.env,
                );
                Action::Http(Box::new(self.checker.accept(path, http)?))
            }
            (kinds, ..) => {
                let message = match kinds {
                    [] => "say what produces the response: `prompt`, `python`, `command`, `http`, `column` or `steps`".to_owned(),
                    [_] => "a step takes one `prompt`, `template`, `python`, `command` or `http`, and no lists".to_owned(),
                    several => format!("give only one of `{}`. To chain them, list them under `steps`", several.join("`, `")),
                };
                return self.checker.accept(path, Err(OptionError::general(message)));
            }
        };
        Some(Step { action, output: config.output.clone() })
    }
}

/// Each variant's key in the table, and its name.
pub(crate) fn variant_names(config: &crate::config::Config) -> Vec<(String, String)> {
    let mut names = Vec::new();
    for (key, table) in &config.variants {
        names.extend(expand(key, table).into_iter().map(|(name, _)| (key.clone(), name)));
    }
    names
}

fn kinds(config: &VariantConfig) -> Vec<&'static str> {
    let given = [
        ("prompt", !config.prompt.as_slice().is_empty()),
        ("template", config.template.is_some()),
        ("python", config.python.is_some()),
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
        ("args", !config.args.is_empty()),
        ("output", config.output.is_some()),
        ("timeout", config.timeout.is_some()),
        ("concurrency", config.concurrency.is_some()),
        ("repeats", config.repeats.is_some()),
    ];
    given.into_iter().filter(|(_, is_given)| *is_given).map(|(key, _)| key).collect()
}

/// The [`settings`] that a kind of step takes.
fn keys_of(kind: &str) -> &'static [&'static str] {
    match kind {
        "prompt" | "template" => &["model", "output"],
        "python" => &["model", "args", "output", "timeout", "concurrency"],
        "command" | "http" => &["output", "timeout", "concurrency"],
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
    let (kind, own) = (kinds(&step).first().copied().unwrap_or_default(), settings(&step));
    // A function in a chain, such as a retriever, gets a model only if its own step names one.
    let applies = |key: &&str| {
        keys_of(kind).contains(key) && !own.contains(key) && (kind, *key) != ("python", "model")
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

/// One variant for each prompt and model of its lists, named `KEY-PROMPT-MODEL`.
fn expand(key: &str, config: &VariantConfig) -> Vec<(String, VariantConfig)> {
    let choices = |list: &OneOrMany, label: fn(&str) -> String| match list.as_slice() {
        [] | [_] => vec![(String::new(), list.clone())],
        many => many
            .iter()
            .map(|one| (format!("-{}", safe_name(&label(one))), OneOrMany::One(one.clone())))
            .collect(),
    };
    let stem = |file: &str| match file.strip_prefix("prompts:/") {
        Some(registered) => registered.to_owned(),
        None => Path::new(file).file_stem().unwrap_or_default().to_string_lossy().into_owned(),
    };
    let mut expanded = Vec::new();
    for (of_prompt, prompt) in choices(&config.prompt, stem) {
        for (of_model, model) in choices(&config.model, str::to_owned) {
            expanded.push((
                format!("{key}{of_prompt}{of_model}"),
                VariantConfig { prompt: prompt.clone(), model, ..config.clone() },
            ));
        }
    }
    expanded
}

fn safe_name(name: &str) -> String {
    name.replace(|c: char| !c.is_alphanumeric() && !"-_. ".contains(c), "-")
}
