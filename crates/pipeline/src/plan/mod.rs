//! A pipeline made ready to run: prompts compiled, workers started, keys found. No call is paid for here.

mod calls;
mod derived;
mod gates;
mod local;
mod metrics;
mod models;
mod row_options;
mod simulator;
mod variants;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use evalpipe_core::{Env, OptionError};
use evalpipe_judge::Prompt;
use evalpipe_llm::{Budget, Clients, Model};
use evalpipe_store::Shard;
use evalpipe_tracker::Tracker;
use indexmap::IndexMap;

pub(crate) use self::metrics::{Engine, Metric, Paid};
pub(crate) use self::models::RunCache;
pub(crate) use self::row_options::row_fault;
use self::simulator::{Goal, Simulator};
pub(crate) use self::variants::variant_names;
use crate::config::Checker;
use crate::expr::Expr;
use crate::variant::Variant;
use crate::{Pipeline, Project, Result, Watch};

pub(crate) struct Plan {
    pub pipeline: Pipeline,
    pub project: Project,
    /// In the pipeline's order.
    pub metrics: Vec<Metric>,
    /// The positions of the `expr` metrics, each after those that it reads.
    pub expression_order: Vec<usize>,
    pub variants: Vec<Arc<Variant>>,
    pub simulator: Option<Simulator>,
    pub filter: Option<Expr>,
    pub clients: Clients,
    pub cache: Arc<RunCache>,
    pub models: Vec<Model>,
    /// Copies of the files that the pipeline refers to, by file name.
    pub sources: IndexMap<String, Vec<u8>>,
    /// The text of the judges' prompts from the registry, by URI.
    pub registered: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct PlanOptions<'a> {
    /// Needs no keys, downloads nothing, and sends nothing.
    pub is_dry: bool,
    /// The variants to keep; all if empty. `None` when stored responses take their place.
    pub variants: Option<&'a [String]>,
    /// Each shard gets an equal part of the rate limits and budgets.
    pub shard: Option<Shard>,
}

struct Planner<'a> {
    pipeline: &'a Pipeline,
    options: PlanOptions<'a>,
    checker: Checker<'a>,
    clients: Clients,
    tracker: Option<Tracker>,
    models: Vec<Model>,
    sources: IndexMap<String, Vec<u8>>,
    registered: BTreeMap<String, String>,
}

impl Plan {
    pub async fn new(pipeline: Pipeline, options: PlanOptions<'_>, watch: &Watch) -> Result<Plan> {
        Plan::build(pipeline, options, Goal::Score, watch).await
    }

    async fn build(
        pipeline: Pipeline,
        options: PlanOptions<'_>,
        goal: Goal,
        watch: &Watch,
    ) -> Result<Plan> {
        let Pipeline { config, env, .. } = &pipeline;
        let (cache, mut checker) = (Arc::new(RunCache::default()), pipeline.checker());
        let shards = options.shard.map_or(1, |shard| shard.count);
        let budget = Budget {
            max_cost: config.max_cost.map(|cost| cost / f64::from(shards)),
            max_requests: config.max_requests.map(|requests| requests / u64::from(shards)),
        };
        let clients = match options.is_dry {
            true => Clients::dry_run(env.clone()),
            false => Clients::new(env.clone(), budget, cache.clone(), Default::default()),
        };
        let tracker = checker.accept(&["tracking"], Tracker::new(&config.tracking, env)).flatten();
        let compile = |source: &String| {
            Expr::compile(source).map_err(|message| OptionError::at("filter", message))
        };
        let filter = config
            .data
            .filter
            .as_ref()
            .and_then(|source| checker.accept(&["data"], compile(source)));
        if let Some(Err(error)) = config.batch_wait.as_ref().map(|wait| wait.duration()) {
            checker.report(&["batch_wait"], error.message.replace("`timeout` ", ""));
        }
        let (models, sources, registered) = Default::default();
        let mut planner = Planner {
            pipeline: &pipeline,
            options,
            checker,
            clients,
            tracker,
            models,
            sources,
            registered,
        };

        let variants = planner.variants().await;
        let simulator = planner.simulator(goal).await;
        let mut metrics =
            if goal == Goal::Score { planner.metrics(watch).await } else { Vec::new() };
        derived::link(&mut metrics);
        let expression_order = planner.expression_order(&metrics);
        let repeats = config.variants.values().map(|variant| variant.repeats.or(config.repeats));
        let has_repeats = repeats.flatten().any(|repeats| repeats > 1);
        let metrics = derived::with_dependent_signatures(metrics, &expression_order, has_repeats);
        if goal == Goal::Score {
            planner.check_gates(&metrics);
        }

        let Planner { checker, clients, tracker, models, sources, registered, .. } = planner;
        checker.finish(env)?;
        let project = Project::new(env.clone(), tracker)?;
        Ok(Plan {
            pipeline,
            project,
            metrics,
            expression_order,
            variants,
            simulator,
            filter,
            clients,
            cache,
            models,
            sources,
            registered,
        })
    }

    /// Opens the reply cache for `owner`. Without `reuse`, only its own earlier replies count.
    pub fn open_cache(&self, owner: &str, reuse: bool) -> Result<()> {
        if !self.models.is_empty() {
            self.cache.set(Some(self.project.store.cache(owner, reuse)?));
        }
        Ok(())
    }

    pub fn env(&self) -> &Env {
        &self.pipeline.env
    }
}

impl Planner<'_> {
    /// From a file, the prompt registry, or the `template` key.
    async fn prompt(
        &mut self,
        path: &[&str],
        file: Option<&str>,
        template: Option<&str>,
    ) -> Option<Prompt> {
        let Pipeline { folder, env, .. } = self.pipeline;
        let loaded = match (file, template) {
            (Some(uri), None) if uri.starts_with("prompts:/") => self.registered_prompt(uri).await,
            (Some(file), None) => {
                Prompt::load(folder.join(file), env).map_err(|error| error.to_string())
            }
            (None, Some(text)) => Prompt::inline(text).map_err(|error| error.to_string()),
            _ => Err("give `prompt` or `template`, not both".to_owned()),
        };
        let key = if template.is_some() { "template" } else { "prompt" };
        let prompt =
            self.checker.accept(path, loaded.map_err(|message| OptionError::at(key, message)))?;
        if let Some((own, others)) = prompt.files().split_first() {
            self.keep_source(own, prompt.source().as_bytes());
            self.keep_files(others);
        }
        Some(prompt)
    }

    async fn registered_prompt(&mut self, uri: &str) -> Result<Prompt, String> {
        let Pipeline { folder, env, .. } = self.pipeline;
        let loaded = crate::prompt::from_registry(self.tracker.as_ref(), uri, folder, env).await;
        let prompt = loaded.map_err(|error| error.to_string())?;
        let file = prompt.name().trim_start_matches("prompts:/").replace('/', "-") + ".txt";
        self.keep_source(Path::new(&file), prompt.source().as_bytes());
        Ok(prompt)
    }

    fn keep_files<'f>(&mut self, files: impl IntoIterator<Item = &'f std::path::PathBuf>) {
        for file in files {
            if let Ok(content) = std::fs::read(file) {
                self.keep_source(file, &content);
            }
        }
    }

    fn keep_source(&mut self, file: &Path, content: &[u8]) {
        let content = match str::from_utf8(content) {
            Ok(text) => {
                self.pipeline.env.redact(&evalpipe_core::mask_secrets(text)).as_bytes().to_vec()
            }
            Err(_) => content.to_vec(),
        };
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let numbered = (2..).map(|number| format!("{number}-{name}"));
        let mut names = std::iter::once(name.to_string()).chain(numbered);
        // A command may be given the `.env` file as an argument.
        let free = names.find(|name| self.sources.get(name).is_none_or(|kept| *kept == content));
        self.sources.extend(free.filter(|_| !name.contains(".env")).map(|name| (name, content)));
    }
}
