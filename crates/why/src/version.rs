//! The application as it was in a run, or at a commit between the runs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use evalpipe_config::{Pipeline, Program, PromptSource, StepKind, VariantSource, VariantSpec};
use evalpipe_core::{Error, Result};
use evalpipe_engine::{Executor, Planner, Purpose};
use evalpipe_store::{Run, Summary, Untested};
use serde::Serialize;

use crate::case::Runs;
use crate::checkout::{Checkout, Shared};
use crate::edits::{code_changed_since, find_edit, is_whole, outdated_sources};
use crate::repository::Repository;
use crate::search::Side;

/// Names a version.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub(crate) enum VersionId {
    Run(Side),
    /// `edits` are the baseline's uncommitted files that no commit has replaced yet.
    Commit {
        hash: String,
        edits: BTreeSet<String>,
    },
}

/// A prompt's text, with the name that decides how it is read.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct PromptText {
    pub name: String,
    pub text: String,
}

/// One version of the application, loaded but not started.
pub(crate) struct Version {
    pub pipeline: Pipeline,
    /// `None` where the responses were recorded.
    pub variant: Option<VariantSpec>,
    /// One for each step that is a prompt.
    pub prompts: Vec<PromptText>,
    /// For each step that names a model, that model with its parameters.
    pub models: Vec<String>,
    /// What of a run could not be put back.
    pub gaps: Vec<Untested>,
    _checkout: Option<Checkout>,
}

/// Where versions come from.
pub(crate) struct Versions<'a> {
    pub executor: &'a Arc<Executor>,
    pub runs: &'a Runs,
    pub repository: Option<Repository>,
    pub shared: Shared,
    /// Each `KEY=VALUE` that overrides every version's pipeline.
    pub settings: &'a [String],
}

pub(crate) fn commit_of(run: &Summary) -> Option<&str> {
    run.origin.git.as_ref()?.commit.as_deref()
}

/// Whether the run was made with this store. A run from elsewhere does not get to say what is run.
fn is_own(run: &Run, store: &Path) -> bool {
    run.folder.starts_with(store.join("runs"))
}

/// The `--set` options that a run was made with, apart from those that held a secret, and then `more`.
pub fn settings_of(run: &Run, store: &Path, more: &[String]) -> Vec<String> {
    let own = run
        .summary
        .origin
        .overrides
        .iter()
        .filter(|_| is_own(run, store))
        .filter(|setting| is_whole(setting));
    own.chain(more).cloned().collect()
}

/// The pipeline in `file`. Where that is not the run's own text, and the store has it whole, that instead.
pub fn pipeline_as_run(run: &Run, store: &Path, file: &Path, more: &[String]) -> Result<Pipeline> {
    let settings = settings_of(run, store, more);
    let loaded = Pipeline::load(file, &settings);
    let stored = run.pipeline_source().ok().filter(|_| is_own(run, store));
    let differs = |text: &String| loaded.as_ref().map_or(true, |loaded| loaded.source() != *text);
    let is_usable = |text: &String| loaded.is_err() || is_whole(text);
    match stored.filter(differs).filter(is_usable).and_then(|text| toml::from_str(&text).ok()) {
        Some(value) => {
            Pipeline::from_value(value, file.parent().unwrap_or(Path::new("")), &settings)
        }
        None => loaded,
    }
}

impl Versions<'_> {
    fn store(&self) -> &Path {
        self.executor.store.root()
    }

    /// The folder of today's pipeline.
    fn folder(&self) -> Result<PathBuf> {
        Ok(Path::new(".").join(&self.executor.pipeline.folder).canonicalize()?)
    }

    pub async fn load(&self, id: &VersionId) -> Result<Version> {
        let (side, mut gaps) =
            (if let VersionId::Run(side) = id { *side } else { Side::Baseline }, Vec::new());
        let run = &self.runs.of(side).run;
        let (checkout, folder) = tokio::task::block_in_place(|| self.files(id, run, &mut gaps))?;
        let too_large = checkout.iter().flat_map(|checkout| &checkout.too_large);
        gaps.extend(too_large.map(|path| Untested::TooLarge { path: path.display().to_string() }));
        let file = folder.join(self.executor.pipeline.file_name());
        let mut pipeline = match id {
            VersionId::Run(_) => pipeline_as_run(run, self.store(), &file, self.settings)?,
            VersionId::Commit { .. } => {
                Pipeline::load(&file, &settings_of(run, self.store(), self.settings))?
            }
        };
        if let Some((checkout, repository)) = checkout.as_ref().zip(self.repository.as_ref()) {
            pipeline.moved = Some([repository.root.clone(), checkout.root.clone()]);
        }
        // An environment may lie outside the project, and so outside its copy.
        if let Some(named) = &mut pipeline.config.interpreter
            && !folder.join(&*named).exists()
            && let Ok(original) = self.folder().map(|folder| folder.join(&*named))
            && original.exists()
        {
            *named = original.to_string_lossy().into_owned();
        }
        let names = [side, Side::Candidate].map(|side| self.runs.summary(side).variant.as_ref());
        let named = names
            .into_iter()
            .find_map(|name| pipeline.variants.iter().find(|variant| Some(&variant.name) == name));
        let only = pipeline.variants.first().filter(|_| pipeline.variants.len() == 1);
        let variant = named.or(only).filter(|variant| !variant.steps().is_empty()).cloned();
        let mut version = Version {
            pipeline,
            variant,
            prompts: Vec::new(),
            models: Vec::new(),
            gaps,
            _checkout: checkout,
        };
        let recorded = Some(&run.summary)
            .filter(|_| matches!(id, VersionId::Run(_)) && is_own(run, self.store()));
        self.read_steps(&mut version, recorded).await?;
        Ok(version)
    }

    /// The version's files, and the folder of its pipeline among them.
    fn files(
        &self,
        id: &VersionId,
        run: &Run,
        gaps: &mut Vec<Untested>,
    ) -> Result<(Option<Checkout>, PathBuf)> {
        let (folder, store) = (self.folder()?, self.store().canonicalize()?);
        let failed =
            |cause: std::io::Error| Error::Input(format!("its files cannot be copied: {cause}"));
        let (hash, edits) = match id {
            VersionId::Commit { hash, edits } => (Some(hash.as_str()), Some(edits)),
            VersionId::Run(_) => (commit_of(&run.summary), None),
        };
        let own = Some(run).filter(|run| is_own(run, self.store()));
        let sources_for =
            |folder: &Path| own.map(|run| outdated_sources(run, folder)).unwrap_or_default();
        let gap = |parts: Vec<String>| {
            (!parts.is_empty())
                .then(|| Untested::NotRestored { run: run.summary.id.clone(), parts })
        };
        let Some((repository, mut hash)) = self.repository.as_ref().zip(hash) else {
            let entries = std::fs::read_dir(&folder)?.flatten().map(|entry| entry.path());
            gaps.extend(gap(code_changed_since(
                run,
                entries.filter(|path| *path != store).collect(),
            )));
            let sources = sources_for(&folder);
            if sources.is_empty() {
                return Ok((None, folder));
            }
            let checkout = Checkout::of_folder(&folder, &self.shared).map_err(failed)?;
            sources
                .iter()
                .try_for_each(|(name, content)| checkout.put(name, Some(content)))
                .map_err(failed)?;
            let folder = checkout.root.clone();
            return Ok((Some(checkout), folder));
        };
        if !repository.has(hash) {
            gaps.push(Untested::MissingCommit { hash: hash.to_owned() });
            // Its prompts and models can still be tried on the run's code.
            let newer =
                commit_of(self.runs.summary(Side::Candidate)).filter(|hash| repository.has(hash));
            hash =
                newer.ok_or_else(|| Error::Input("this repository lacks its commit".to_owned()))?;
        }
        let checkout = Checkout::of_commit(repository, hash, &self.shared).map_err(failed)?;
        let uncommitted = run.summary.origin.git.iter().flat_map(|git| &git.uncommitted);
        let mut lost = Vec::new();
        for (name, version) in
            uncommitted.filter(|(name, _)| edits.is_none_or(|edits| edits.contains(*name)))
        {
            match find_edit(repository.root.join(name), version, own) {
                None if !version.is_empty() => lost.push(name.clone()),
                content => checkout.put(Path::new(name), content.as_deref()).map_err(failed)?,
            }
        }
        let folder =
            checkout.root.join(folder.strip_prefix(&repository.root).unwrap_or(Path::new("")));
        for (name, content) in sources_for(&folder).into_iter().filter(|_| edits.is_none()) {
            // A file that git does not track has come as it is today.
            let name = folder.strip_prefix(&checkout.root).unwrap_or(Path::new("")).join(name);
            if !repository.tracks(hash, &name) {
                checkout.put(&name, Some(&content)).map_err(failed)?;
            }
        }
        if edits.is_none() {
            let untracked =
                repository.untracked().into_iter().map(|name| repository.root.join(name));
            // A run from another machine says nothing by the times of these files.
            lost.extend(own.into_iter().flat_map(|run| {
                code_changed_since(run, untracked.clone().filter(|path| *path != store).collect())
            }));
            gaps.extend(gap(lost));
        }
        Ok((Some(checkout), folder))
    }

    /// Notes each step's prompt and model. Those of a `recorded` run are first put back, since a
    /// registry's alias or an environment variable may have moved on.
    async fn read_steps(&self, version: &mut Version, recorded: Option<&Summary>) -> Result<()> {
        let Some(VariantSpec { source: VariantSource::Steps(steps), .. }) = &mut version.variant
        else {
            return Ok(());
        };
        let is_chain = steps.len() > 1;
        for (position, step) in steps.iter_mut().enumerate() {
            let spec = match &mut step.kind {
                StepKind::Prompt(spec) => spec,
                StepKind::Code(code) => {
                    if let Program::Python { args, .. } = &code.program {
                        version.models.extend(
                            args.get("model").and_then(|name| name.as_str()).map(str::to_owned),
                        );
                    }
                    continue;
                }
                _ => continue,
            };
            let name = match &spec.prompt {
                PromptSource::File(name) | PromptSource::Registered(name) => name.clone(),
                _ => "template".to_owned(),
            };
            if let Some(then) = recorded.and_then(|run| prompt_in(run, &spec.prompt)) {
                let now = version.pipeline.prompt(&spec.prompt).await.ok();
                if now.is_none_or(|now| version.pipeline.env.redact(now.source()) != then.text) {
                    spec.prompt =
                        with_text(&spec.prompt, &PromptText { name: name.clone(), ..then });
                }
            }
            let prompt = version.pipeline.prompt(&spec.prompt).await?;
            version.prompts.push(PromptText { name, text: prompt.source().to_owned() });

            let model_of = |pipeline: &Pipeline, name: Option<&str>| {
                Planner::new(&self.executor.beside(pipeline.clone())).model(
                    &[],
                    name,
                    Purpose::Variant,
                    Some(&prompt),
                )
            };
            let setting = if is_chain {
                format!("variant.step{}.model", position + 1)
            } else {
                "variant.model".to_owned()
            };
            let mut model = model_of(&version.pipeline, spec.model.as_deref());
            if let Some(then) = recorded.and_then(|run| run.origin.settings.get(&setting))
                && model.as_ref().is_some_and(|model| model.identity() != then)
                && let Some((_, then)) = then.split_once('/')
            {
                match spec
                    .model
                    .as_ref()
                    .and_then(|table| version.pipeline.config.models.get_mut(table))
                {
                    Some(table) => table.model = Some(then.to_owned()),
                    None => spec.model = Some(then.to_owned()),
                }
                model = model_of(&version.pipeline, spec.model.as_deref());
            }
            version.models.extend(model.map(|model| model.configuration()));
        }
        Ok(())
    }
}

/// The text that a run recorded for a file, or for any version of a registered prompt.
fn prompt_in(run: &Summary, source: &PromptSource) -> Option<PromptText> {
    let registered =
        |uri: &str| Some(uri.strip_prefix("prompts:/")?.split(['/', '@']).next()?.to_owned());
    let is_meant = |name: &str| match source {
        PromptSource::File(file) => Path::new(name).ends_with(file.trim_start_matches("./")),
        PromptSource::Registered(uri) => registered(name) == registered(uri),
        _ => false,
    };
    let (name, text) = run
        .origin
        .prompts
        .iter()
        .filter(|(name, _)| is_meant(name))
        .min_by_key(|(name, _)| name.len())?;
    Some(PromptText { name: name.clone(), text: text.clone() })
}

/// Other text in a prompt's place. The files that it refers to are still looked for there.
pub(crate) fn with_text(source: &PromptSource, prompt: &PromptText) -> PromptSource {
    let file = match source {
        PromptSource::File(file) | PromptSource::Edited { file, .. } => file.clone(),
        _ => "prompt".to_owned(),
    };
    PromptSource::Edited { file, title: prompt.name.clone(), text: prompt.text.clone() }
}
