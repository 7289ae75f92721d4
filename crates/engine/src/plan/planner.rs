//! Building a plan's parts, and collecting every mistake on the way.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use evalpipe_collector::RowCollector;
use evalpipe_config::{Checker, CodeSpec, Pipeline, PromptSource};
use evalpipe_core::{OptionError, Result};
use evalpipe_llm::Model;
use evalpipe_prompt::{Expr, Prompt};
use evalpipe_worker::{Caller, Launch, Pool};
use indexmap::IndexMap;

use super::{Plan, PlanSpec, derived};
use crate::executor::Executor;

/// A plan under construction. A part that has a mistake is `None`, and [`Planner::finish`] reports them all.
pub struct Planner<'a> {
    pub(super) executor: &'a Arc<Executor>,
    pub(super) pipeline: &'a Pipeline,
    pub(super) checker: Checker<'a>,
    pub(super) caller: Option<Caller>,
    pub(super) models: Vec<Model>,
    pub(super) registered: BTreeMap<String, String>,
    sources: IndexMap<String, Vec<u8>>,
    source_files: Vec<std::path::PathBuf>,
}

impl<'a> Planner<'a> {
    pub fn new(executor: &'a Arc<Executor>) -> Self {
        let pipeline = &executor.pipeline;
        let (caller, models, sources, registered) = Default::default();
        Planner {
            executor,
            pipeline,
            source_files: Vec::new(),
            checker: pipeline.checker(),
            caller,
            models,
            sources,
            registered,
        }
    }

    pub async fn finish(self, spec: PlanSpec) -> Result<Plan> {
        let progress = &self.executor.progress;
        progress.unless_stopped(Box::pin(self.build(spec))).await?
    }

    async fn build(mut self, spec: PlanSpec) -> Result<Plan> {
        self.caller = spec.caller;
        let filter = spec.filter.and_then(|source| self.expression(&["data"], "filter", &source));
        let mut variants = Vec::new();
        for variant in &spec.variants {
            variants.extend(self.variant(variant).await.map(Arc::new));
        }
        let mut metrics = self.metrics(&spec.metrics).await;
        derived::link(&mut metrics);
        let expression_order = self.expression_order(&metrics);
        super::checks::link(&mut metrics, &expression_order);
        let has_repeats = self.pipeline.variants.iter().any(|variant| variant.repeats > 1);
        derived::sign_dependencies(&mut metrics, &expression_order, has_repeats);
        self.check_gates(&spec.gates, &metrics);

        let Planner { executor, source_files, checker, models, sources, registered, .. } = self;
        checker.finish(executor.env())?;
        Ok(Plan {
            source_files,
            executor: executor.clone(),
            variants,
            metrics,
            expression_order,
            filter,
            models,
            sources,
            registered,
        })
    }

    /// Loads a prompt, and keeps a copy of its files. `path` is its table in the pipeline.
    pub async fn prompt(&mut self, path: &[&str], source: &PromptSource) -> Option<Prompt> {
        let loaded = self.pipeline.prompt(source).await;
        let prompt = self.checker.accept(
            path,
            loaded.map_err(|error| OptionError::at(source.key(), error.to_string())),
        )?;
        match (source, prompt.files()) {
            (PromptSource::Registered(_), _) => {
                let file = prompt.name().trim_start_matches("prompts:/").replace('/', "-") + ".txt";
                self.keep_source(Path::new(&file), prompt.source().as_bytes());
            }
            (PromptSource::File(_), [file, included @ ..]) => {
                self.keep_source(file, prompt.source().as_bytes());
                self.keep_files(included);
            }
            _ => {}
        }
        Some(prompt)
    }

    /// Starts the first process of a function or program, and keeps a copy of its files.
    pub(super) async fn pool(&mut self, path: &[&str], code: &CodeSpec) -> Option<Pool> {
        self.traced_pool(path, code, None).await
    }

    pub(super) async fn traced_pool(
        &mut self,
        path: &[&str],
        code: &CodeSpec,
        collector: Option<&RowCollector>,
    ) -> Option<Pool> {
        let mut launch = Launch::new(&code.program, self.pipeline, self.caller.as_ref());
        if path.first() == Some(&"variants") {
            launch = launch.returning_state();
        }
        if let Some(collector) = collector {
            launch = launch.traced(&collector.url);
        }
        let started = Pool::start(launch, code, self.executor.halting()).await;
        let pool = self.checker.accept(path, started)?;
        self.keep_files(pool.files());
        Some(pool)
    }

    /// Compiles the expression at `key` of the table at `path`.
    pub(super) fn expression(&mut self, path: &[&str], key: &str, source: &str) -> Option<Expr> {
        self.checker
            .accept(path, Expr::compile(source).map_err(|message| OptionError::at(key, message)))
    }

    fn keep_files<'f>(&mut self, files: impl IntoIterator<Item = &'f std::path::PathBuf>) {
        for file in files {
            if let Ok(content) = std::fs::read(file) {
                self.keep_source(file, &content);
            }
        }
    }

    fn keep_source(&mut self, file: &Path, content: &[u8]) {
        self.source_files.push(file.to_owned());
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
