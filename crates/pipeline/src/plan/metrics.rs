//! The `[metrics]` table, built.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use evalpipe_core::{
    Description, Env, Input, OptionError, Options, Role, Scale, Shape, Turns, schema_of, signature,
};
use evalpipe_judge::{Judge, JudgeSpec};
use serde_json::{Value as Json, json};

use super::Planner;
use super::models::Purpose;
use super::row_options::{RowMetric, RowOptions};
use crate::Watch;
use crate::catalog::{self, Entry, Family};
use crate::config::{CodeOptions, CommonOptions, ExprOptions, PromptOptions, in_toml_terms};
use crate::expr::Expr;
use crate::worker::{Launch, Pool};

const COMMON_KEYS: [&str; 5] = ["type", "scale", "higher_is_better", "threshold", "when"];
const CUSTOM_KEYS: [&str; 5] = ["expr", "python", "command", "prompt", "template"];
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Metric {
    pub key: String,
    pub description: Description,
    pub engine: Engine,
    /// The names of its scores, where it declares them.
    pub names: Vec<String>,
    /// For an expression, each variable that is another metric's score, with that metric's position.
    pub reads: Vec<(String, usize)>,
    /// True for the rows that it applies to.
    pub when: Option<Expr>,
    /// A judge's options, where they read the row.
    pub row_options: Option<RowOptions>,
}

pub(crate) enum Engine {
    Code(Box<dyn evalpipe_metrics::Metric>),
    Expr(Expr),
    /// Locked for writing only while it learns the dataset's references.
    Encoder(std::sync::RwLock<Box<dyn evalpipe_encoder::Metric>>),
    Paid(Paid),
    /// A local model that was not loaded, with its name if a dry run left out its download.
    Unloaded(Option<String>),
}

/// Whatever costs money or cannot be repeated for free. Its outcomes go to the journal.
pub(crate) enum Paid {
    Judge(Box<Judge>),
    Embeddings(Box<evalpipe_encoder::Hosted>),
    Worker { pool: Box<Pool>, columns: BTreeMap<String, String> },
}

impl Metric {
    pub fn paid(&self) -> Option<&Paid> {
        if let Engine::Paid(paid) = &self.engine { Some(paid) } else { None }
    }

    pub fn is_pairwise(&self) -> bool {
        self.description
            .inputs
            .iter()
            .any(|input| input.name() == evalpipe_judge::BASELINE_RESPONSE)
    }

    /// Whether its scores may depend on a column for which `is_meant` holds.
    pub fn may_read(&self, is_meant: impl Fn(&str) -> bool) -> bool {
        let reads_more = match &self.engine {
            Engine::Expr(expr) => expr.variables.iter().any(|own| is_meant(&own.name)),
            Engine::Paid(Paid::Judge(judge)) => {
                judge.prompt().all_variables().iter().any(|own| is_meant(own))
            }
            Engine::Paid(Paid::Worker { pool, .. }) => pool
                .greeting
                .reads
                .as_ref()
                .is_none_or(|names| names.iter().any(|own| is_meant(own))),
            _ => false,
        };
        let mut conditions = self.when.iter().flat_map(|when| &when.variables);
        reads_more
            || conditions.any(|own| is_meant(&own.name))
            || self.description.inputs.iter().any(|input| is_meant(input.name()))
    }

    /// Whether it is the user's function, program or expression.
    pub fn is_user_code(&self) -> bool {
        matches!(self.engine, Engine::Expr(_) | Engine::Paid(Paid::Worker { .. }))
    }

    /// The columns that the user's code names but can do without.
    pub fn optional_inputs(&self) -> Vec<&str> {
        let named: Vec<&String> = match &self.engine {
            Engine::Expr(expr) => expr.variables.iter().map(|own| &own.name).collect(),
            Engine::Paid(Paid::Worker { pool, columns }) => pool
                .greeting
                .reads
                .iter()
                .flatten()
                .map(|name| columns.get(name).unwrap_or(name))
                .collect(),
            _ => Vec::new(),
        };
        let is_needed =
            |name: &str| self.description.inputs.iter().any(|input| input.name() == name);
        let is_score = |name: &str| self.reads.iter().any(|(read, _)| read == name);
        named
            .into_iter()
            .map(String::as_str)
            .filter(|name| !is_needed(name) && !is_score(name))
            .collect()
    }

    pub(super) fn names_its_scores(&self) -> bool {
        let is_open = matches!(self.paid(), Some(Paid::Worker { .. } | Paid::Judge(_)))
            && self.description.shape == Shape::Unknown;
        is_open || matches!(self.engine, Engine::Unloaded(_))
    }
}

/// A local model is loaded only when nothing else is wrong, since that may be a download.
enum Built {
    Ready(Description, Engine, Vec<String>),
    Judge(Box<Judge>, Vec<String>, Option<RowOptions>),
    Local(evalpipe_encoder::Spec),
}

impl Planner<'_> {
    pub(super) async fn metrics(&mut self, watch: &Watch) -> Vec<Metric> {
        let tables = &self.pipeline.config.metrics;
        if tables.is_empty() && self.checker.is_clean() {
            self.checker.report(
                &["metrics"],
                "there are no metrics. Add one under [metrics], such as `f1_score = {}`",
            );
        }
        let mut built = Vec::new();
        for (key, table) in tables {
            let path = ["metrics", key.as_str()];
            if key.trim().is_empty() || key.starts_with('@') || key.contains(char::is_control) {
                self.checker.report_key(
                    &path,
                    "a metric's key is a column name, and cannot be empty or start with `@`",
                );
            }
            let (common, own): (Options, Options) =
                table.clone().into_iter().partition(|(key, _)| COMMON_KEYS.contains(&key.as_str()));
            let Some(common) = self.checker.parse::<CommonOptions>(&path, common.into()) else {
                continue;
            };
            if common.scale.is_some_and(|scale| scale.width() <= 0.0) {
                self.checker.report(
                    &["metrics", key, "scale"],
                    "write the lowest score first, as in [1, 5]",
                );
            }
            built
                .extend(self.metric(&path, &common, own).await.map(|metric| (key, common, metric)));
        }

        let models = super::local::models(&self.pipeline.env, watch);
        let mut metrics = Vec::new();
        for (key, common, metric) in built {
            let mut row_options = None;
            let (description, engine, names) = match metric {
                Built::Judge(judge, names, options) => {
                    let description = judge.description().clone();
                    row_options = options;
                    let description = match &row_options {
                        Some(options) => options.describe(description),
                        None => description,
                    };
                    (description, Engine::Paid(Paid::Judge(judge)), names)
                }
                Built::Ready(description, engine, names) => (description, engine, names),
                Built::Local(spec) => match self.local(key, spec, &models).await {
                    Some((description, engine)) => (description, engine, Vec::new()),
                    None => continue,
                },
            };
            let scale = common.scale.or(description.scale);
            if let Some((threshold, Scale(low, high))) =
                common.threshold.zip(scale).filter(|(threshold, scale)| !scale.contains(*threshold))
            {
                self.checker.report(
                    &["metrics", key, "threshold"],
                    format!("{threshold} is outside the metric's scale of {low} to {high}"),
                );
            }
            let when = common.when.as_ref().and_then(|source| {
                let compiled =
                    Expr::compile(source).map_err(|message| OptionError::at("when", message));
                self.checker.accept(&["metrics", key], compiled)
            });
            metrics.push(Metric {
                when,
                row_options,
                key: key.clone(),
                description: overridden(description, &common, &self.pipeline.env),
                engine,
                names,
                reads: Vec::new(),
            });
        }
        metrics
    }

    async fn metric(
        &mut self,
        path: &[&str; 2],
        common: &CommonOptions,
        mut own: Options,
    ) -> Option<Built> {
        let custom = CUSTOM_KEYS.into_iter().find(|key| own.contains_key(*key));
        match custom.filter(|_| common.kind.is_none()) {
            Some("expr") => {
                let options: ExprOptions = self.options_of(path, own)?;
                let compiled = Expr::compile(&options.expr)
                    .map_err(|message| OptionError::at("expr", message));
                let expr = self.checker.accept(path, compiled)?;
                let needs = expr
                    .variables
                    .iter()
                    .filter(|variable| variable.is_needed)
                    .map(|variable| variable.name.as_str());
                let reads: Vec<_> =
                    expr.variables.iter().map(|variable| variable.name.as_str()).collect();
                let description =
                    describe(signature("expr", 1, &json!({"expr": options.expr})), needs, &reads);
                Some(Built::Ready(description, Engine::Expr(expr), Vec::new()))
            }
            Some("python" | "command") => {
                let options = self.options_of(path, own)?;
                self.worker(path, options).await
            }
            Some(_) => {
                let source = ["prompt", "template"]
                    .into_iter()
                    .filter_map(|key| own.shift_remove_entry(key))
                    .collect();
                let source: PromptOptions = self.options_of(path, source)?;
                let own = self.known_options(path, own, &evalpipe_judge::custom_options());
                let prompt =
                    self.prompt(path, source.prompt.as_deref(), source.template.as_deref()).await?;
                if prompt.name().starts_with("prompts:/") {
                    self.registered.insert(prompt.name().to_owned(), prompt.source().to_owned());
                }
                let build = |own: &Options| JudgeSpec::custom(prompt.clone(), common.scale, own);
                self.judge(path, &own, build)
            }
            None => self.builtin(path, common, own),
        }
    }

    fn builtin(&mut self, path: &[&str; 2], common: &CommonOptions, own: Options) -> Option<Built> {
        let entry = catalog::find(common.kind.as_deref().unwrap_or(path[1])).map_err(|message| {
            let slip = own.keys().find_map(|key| {
                Some((key, evalpipe_core::nearest(key, CUSTOM_KEYS.into_iter().chain(["type"]))?))
            });
            match (&common.kind, slip) {
                (Some(_), _) => OptionError::at("type", message),
                (None, Some((key, meant))) => {
                    OptionError::at(key, format!("unknown key `{key}`. Did you mean `{meant}`?"))
                }
                (None, None) => OptionError::general(
                    message
                        + ". A metric of your own needs `expr`, `python`, `command` or `prompt`",
                ),
            }
        });
        let entry = self.checker.accept(path, entry)?;
        let own =
            if own.is_empty() { own } else { self.known_options(path, own, &entry.options()) };
        let folder = &self.pipeline.folder;
        match entry.family {
            Family::Code(builtin) => {
                let built =
                    RowOptions::find(&own, builtin.options).and_then(|options| match options {
                        Some(options) => {
                            Ok(Box::new(RowMetric::new(builtin, options, folder.clone())?) as _)
                        }
                        None => (builtin.build)(&own, folder),
                    });
                let metric = self.accept_options(path, built)?;
                Some(Built::Ready(metric.description().clone(), Engine::Code(metric), Vec::new()))
            }
            Family::Judge(builtin) => {
                let built = self.judge(path, &own, |own| (builtin.build)(own, folder))?;
                if matches!(&built, Built::Judge(own, ..) if common.scale.is_some_and(|scale| Some(scale) != own.description().scale))
                {
                    let Entry { name, range, .. } = entry;
                    let remedy = format!(
                        "For another scale, edit the prompt that `evalpipe metrics {name} --export` prints"
                    );
                    self.checker.report(
                        &[path[0], path[1], "scale"],
                        format!("`{name}` gives {range}. {remedy}"),
                    );
                }
                Some(built)
            }
            Family::Encoder(builtin) => {
                if self.checker.accept(path, RowOptions::find(&own, builtin.options))?.is_some() {
                    let fault = "a model is loaded once for all rows, so this metric's options cannot read one";
                    return self.checker.accept(path, Err(OptionError::general(fault)));
                }
                let spec = self.accept_options(path, (builtin.build)(&own, folder))?;
                let Some(name) = spec
                    .model_name()
                    .filter(|name| self.pipeline.config.models.contains_key(*name))
                else {
                    return Some(Built::Local(spec));
                };
                let model = self.model(path, Some(name), Purpose::Judge, None)?;
                let hosted = self.checker.accept(path, spec.hosted(model))?;
                Some(Built::Ready(
                    hosted.description().clone(),
                    Engine::Paid(Paid::Embeddings(hosted.into())),
                    Vec::new(),
                ))
            }
        }
    }

    fn judge(
        &mut self,
        path: &[&str; 2],
        own: &Options,
        build: impl Fn(&Options) -> Result<JudgeSpec, OptionError>,
    ) -> Option<Built> {
        let row_options =
            self.checker.accept(path, RowOptions::find(own, evalpipe_judge::custom_options))?;
        let spec = match &row_options {
            Some(options) => options.build_stand_in(build),
            None => build(own),
        };
        let spec = self.accept_options(path, spec)?;
        let model = |name| self.model(path, name, Purpose::Judge, Some(spec.prompt()));
        let judge =
            spec.bind(path[1], spec.model_names().into_iter().map(model).collect::<Option<_>>()?);
        self.checker.accept(path, judge.check_models())?;
        judge.advice().iter().for_each(|advice| tracing::warn!("{advice}"));
        let names = spec.output_names().into_iter().map(str::to_owned).collect();
        Some(Built::Judge(judge.into(), names, row_options))
    }

    async fn worker(&mut self, path: &[&str; 2], options: CodeOptions) -> Option<Built> {
        let CodeOptions { python, args, command, columns, timeout, concurrency } = options;
        let started = async {
            let launch = match &python {
                Some(_) if !command.is_empty() => {
                    return Err(OptionError::at("command", "give `python` or `command`, not both"));
                }
                Some(target) => Launch::python(target, &args, self.pipeline)?,
                None if !args.is_empty() => {
                    return Err(OptionError::at(
                        "args",
                        "a `command` takes its arguments in its own list",
                    ));
                }
                None => Launch::command(&command, self.pipeline)?,
            };
            Pool::start(
                launch,
                concurrency,
                timeout.map_or(Ok(DEFAULT_TIMEOUT), |timeout| timeout.duration())?,
            )
            .await
        };
        let started = started.await;
        let pool = self.checker.accept(path, started)?;
        self.keep_files(pool.files());
        let settings = json!({
            "of": pool.launch.title,
            "code": pool.digest(),
            "captured": pool.greeting.captured,
            "args": pool.launch.secret_free(&args),
            "columns": columns,
        });
        let needs = pool
            .greeting
            .needs
            .iter()
            .filter(|name| !columns.contains_key(*name))
            .chain(columns.values());
        let reads = pool
            .greeting
            .reads
            .iter()
            .flatten()
            .map(|name| columns.get(name).unwrap_or(name).as_str());
        let kind = if python.is_some() { "python" } else { "command" };
        let description = describe(
            signature(kind, 1, &settings),
            needs.map(String::as_str),
            &reads.collect::<Vec<_>>(),
        );
        Some(Built::Ready(
            description,
            Engine::Paid(Paid::Worker { pool: Box::new(pool), columns }),
            Vec::new(),
        ))
    }

    fn options_of<T: serde::de::DeserializeOwned + schemars::JsonSchema>(
        &mut self,
        path: &[&str],
        own: Options,
    ) -> Option<T> {
        let own = self.known_options(path, own, &schema_of::<T>());
        self.checker.parse(path, own.into())
    }

    fn known_options(&mut self, path: &[&str], own: Options, schema: &Json) -> Options {
        let mut own = Json::from(own);
        self.checker.drop_unknown_keys(path, &mut own, schema, &COMMON_KEYS);
        own.as_object().cloned().unwrap_or_default()
    }

    fn accept_options<T>(&mut self, path: &[&str], built: Result<T, OptionError>) -> Option<T> {
        self.checker.accept(
            path,
            built.map_err(|error| OptionError { message: in_toml_terms(&error.message), ..error }),
        )
    }
}

/// For users' code. It sees a chat whole if it reads the chat and not the response.
fn describe<'a>(
    signature: String,
    needs: impl Iterator<Item = &'a str>,
    reads: &[&str],
) -> Description {
    let reads_role = |role| reads.iter().any(|name| Role::named(name) == Some(role));
    let turns = if reads_role(Role::Messages) && !reads_role(Role::Response) {
        Turns::Whole
    } else {
        Turns::Mean
    };
    let inputs = needs.map(|name| Input::Column(name.to_owned())).collect();
    Description { inputs, turns, ..Description::new(signature, &[]).parsing() }
}

fn overridden(mut description: Description, common: &CommonOptions, env: &Env) -> Description {
    // An option may have come from a secret variable, and signatures are stored.
    if let Cow::Owned(redacted) = env.redact(&description.signature) {
        description.signature =
            format!("{redacted}|{}", evalpipe_core::digest(description.signature.as_bytes()));
    }
    if let Some(Scale(low, high)) = common.scale.filter(|scale| Some(*scale) != description.scale) {
        description.signature += &format!("|scale:{low}..{high}");
        description.scale = common.scale;
    }
    if let Some(when) = &common.when {
        description.signature += &format!("|when:{}", evalpipe_core::digest(when.as_bytes()));
    }
    description.higher_is_better = common.higher_is_better.unwrap_or(description.higher_is_better);
    description.threshold = common.threshold.or(description.threshold);
    description
}
