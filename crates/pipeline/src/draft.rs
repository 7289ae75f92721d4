//! An edited prompt, tried on a few rows beside the saved one. The trial stays out of the history.

use std::io::Write;
use std::path::{Path, PathBuf};

use evalpipe_core::{Env, digest};
use evalpipe_judge::{BASELINE_RESPONSE, Prompt};
use evalpipe_store::{Run, write_atomically};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::config::{OneOrMany, VariantConfig};
use crate::plan::variant_names;
use crate::run::run_unannounced;
use crate::{Error, Pipeline, Problem, Result, RunOptions, Watch};
use evalpipe_core::mask_secrets;

const MOST_ROWS: usize = 50;

/// A prompt file, as a pipeline names it.
#[derive(Serialize)]
pub struct PromptFile {
    /// Of the variant or metric.
    key: String,
    pub name: String,
    user: User,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum User {
    Variant,
    Step(usize),
    Judge,
}

pub struct Editable {
    pipeline: Pipeline,
    used: PromptFile,
    saved: Prompt,
    pub file: PathBuf,
}

#[derive(Debug, Deserialize)]
pub struct Trial {
    pub text: String,
    /// In place of the prompt's usual model.
    pub model: Option<String>,
    pub rows: usize,
    /// Draws the rows at random. Without it they are the first.
    pub seed: Option<u64>,
    /// An expression that is true for the rows to choose among.
    pub filter: Option<String>,
}

/// What a trial gave.
pub struct Tried {
    /// Of the saved prompt and of the edited one.
    pub runs: Vec<Run>,
    /// The file that held the edit for a moment, which its rows' errors cite.
    pub draft: String,
}

impl Pipeline {
    /// The prompt files of variants, of their steps, and of judges.
    pub fn prompt_files(&self) -> Vec<PromptFile> {
        let mut files = Vec::new();
        let mut add = |key: &String, name: &str, user| {
            if !name.starts_with("prompts:/") {
                files.push(PromptFile { key: key.clone(), name: name.to_owned(), user });
            }
        };
        for (key, variant) in &self.config.variants {
            variant.prompt.as_slice().iter().for_each(|name| add(key, name, User::Variant));
            for (position, step) in variant.steps.iter().enumerate() {
                step["prompt"]
                    .as_str()
                    .into_iter()
                    .for_each(|name| add(key, name, User::Step(position)));
            }
        }
        for (key, table) in self.config.metrics.iter().filter(|(_, own)| !own.contains_key("type"))
        {
            table
                .get("prompt")
                .and_then(Json::as_str)
                .into_iter()
                .for_each(|name| add(key, name, User::Judge));
        }
        files
    }

    /// One of [`Pipeline::prompt_files`], by its position.
    pub fn editable(self, position: usize) -> Result<Editable> {
        let used = self.prompt_files().into_iter().nth(position);
        let used =
            used.ok_or_else(|| Error::Input("the pipeline has no such prompt file".into()))?;
        let file = self.folder.join(&used.name);
        let saved =
            Prompt::load(&file, &self.env).map_err(|error| Error::Input(error.to_string()))?;
        Ok(Editable { pipeline: self, used, saved, file })
    }
}

impl Editable {
    /// Knows the pipeline's secrets.
    pub fn env(&self) -> &Env {
        &self.pipeline.env
    }

    /// The file's text, without any key.
    pub fn text(&self) -> String {
        self.pipeline.env.redact(&mask_secrets(self.saved.source())).into_owned()
    }

    /// Changes whenever the file's text does.
    pub fn version(&self) -> String {
        digest(self.saved.source().as_bytes())
    }

    /// Refuses text that would reach further than the saved file does: to a key, another endpoint,
    /// or a file for which `may_read` is false.
    pub fn check(&self, text: &str, may_read: impl Fn(&Path) -> bool) -> Result<()> {
        let env = &self.pipeline.env;
        let compile = |env: &Env| Prompt::from_source(text, self.saved.name(), self.folder(), env);
        let refuse = |cause: &str| Err(Error::Input(format!("an edited prompt may not {cause}")));
        let edited = compile(env).map_err(|error| Error::Input(error.to_string()))?;
        if !edited.files().iter().all(|file| self.saved.files().contains(file) || may_read(file)) {
            return refuse("read a hidden file, or one outside the project");
        }
        let holds_key = |file: &PathBuf| {
            let text = evalpipe_ingest::read_text(file).unwrap_or_default();
            !self.saved.files().contains(file) && env.redact(&mask_secrets(&text)) != text
        };
        if edited.files().iter().any(holds_key) {
            return refuse("read a file that holds a key");
        }
        let open = env.iter().filter(|(_, value)| env.redact(value) == *value);
        let open = Env::new(open.map(|(name, value)| (name.to_owned(), value.to_owned())));
        if !compile(&open).is_ok_and(|without| without.digest() == edited.digest()) {
            return refuse("put a key into its inputs or parameters");
        }
        let endpoint = |prompt: &Prompt| {
            prompt.model_settings(env).map(|own| (own.provider, own.base_url, own.api_key_env))
        };
        if endpoint(&edited).is_some_and(|own| Some(own) != endpoint(&self.saved)) {
            return refuse("name another endpoint or key. Change those in your editor");
        }
        Ok(())
    }

    /// `version` is that of the text which the edit began from.
    pub fn save(&self, text: &str, version: &str) -> Result<()> {
        let name = self.file.display();
        if version != self.version() {
            return Err(Error::Input(format!(
                "{name} has changed since you opened it. Copy your text, and reload"
            )));
        }
        let before = evalpipe_ingest::read_text(&self.file)?;
        if self.text() != before.replace("\r\n", "\n").replace('\r', "\n") {
            return Err(Error::Input(format!(
                "{name} holds a key, which saving would lose. Move the key to `.env` first"
            )));
        }
        let text =
            if before.contains("\r\n") { text.replace('\n', "\r\n") } else { text.to_owned() };
        Ok(write_atomically(&self.file.canonicalize()?, text.as_bytes())?)
    }

    /// The runs are kept in a store of their own at `root`.
    pub async fn try_out(&self, trial: &Trial, root: &Path, watch: &Watch) -> Result<Tried> {
        if !(1..=MOST_ROWS).contains(&trial.rows) {
            return Err(Error::Input(format!("try from 1 to {MOST_ROWS} rows")));
        }
        // Beside the saved file, so that what it refers to is found.
        let suffix = format!(".{}", self.file.extension().unwrap_or_default().to_string_lossy());
        let mut draft = tempfile::Builder::new()
            .prefix(".edited-")
            .suffix(&suffix)
            .tempfile_in(std::path::absolute(self.folder().join("."))?)?;
        draft.write_all(trial.text.as_bytes())?;

        let mut pipeline = self.pipeline.clone();
        pipeline.env.set("EVALPIPE_STORE", &root.to_string_lossy());
        pipeline.env.set("MLFLOW_TRACKING_URI", "");
        pipeline.rules.gates.clear();
        let config = &mut pipeline.config;
        config.tracking = Default::default();
        config.models.values_mut().for_each(|model| model.batch = false);
        config.data.filter = trial.filter.clone().or(config.data.filter.take());
        if let Some(seed) = trial.seed {
            (config.data.sample, config.data.seed) = (Some(trial.rows), seed);
        }
        let baseline = Some("none".to_owned());
        let options = RunOptions { limit: Some(trial.rows), baseline, ..Default::default() };
        let (file, model) = (draft.path().to_string_lossy(), trial.model.as_deref());
        if self.used.user == User::Judge {
            let runs = self.try_judge(pipeline, options, &file, model, watch).await?;
            return Ok(Tried { runs, draft: file.into_owned() });
        }
        let [saved, edited] = [self.variant(&self.used.name, None), self.variant(&file, model)];
        pipeline.config.variants = [("saved".into(), saved), ("edited".into(), edited)].into();
        let sides = [("variants.edited", "edited"), ("variants.saved", "saved")];
        let runs = runs(pipeline, &options, watch).await;
        let runs = runs.map_err(|error| self.blame(error, &sides, &file))?;
        Ok(Tried { runs, draft: file.into_owned() })
    }

    /// The variant with this file as its prompt, and one model.
    fn variant(&self, file: &str, model: Option<&str>) -> VariantConfig {
        let mut variant = self.pipeline.config.variants[&self.used.key].clone();
        variant.model = OneOrMany::Many(variant.model.as_slice().iter().take(1).cloned().collect());
        if let User::Step(position) = self.used.user {
            variant.steps[position]["prompt"] = file.into();
            model.into_iter().for_each(|model| variant.steps[position]["model"] = model.into());
        } else {
            variant.prompt = OneOrMany::One(file.to_owned());
            model.into_iter().for_each(|model| variant.model = OneOrMany::One(model.to_owned()));
        }
        variant
    }

    /// Both judges rate the same responses: the data's, or else the first variant's.
    async fn try_judge(
        &self,
        mut pipeline: Pipeline,
        mut options: RunOptions,
        file: &str,
        model: Option<&str>,
        watch: &Watch,
    ) -> Result<Vec<Run>> {
        if self.saved.all_variables().iter().any(|name| name == BASELINE_RESPONSE) {
            let cause = "a pairwise judge needs a baseline. Save it, and start the full run";
            return Err(Error::Input(cause.to_owned()));
        }
        let (key, path) = (&self.used.key, format!("metrics.{}", self.used.key));
        pipeline.config.metrics.retain(|own, _| own == key);
        options
            .variants
            .extend(variant_names(&pipeline.config).into_iter().take(1).map(|own| own.1));
        let saved = runs(pipeline.clone(), &options, watch).await;
        let mut both = saved.map_err(|error| self.blame(error, &[(&path, "saved")], file))?;

        let table = &mut pipeline.config.metrics[key];
        table.insert("prompt".into(), file.into());
        if let Some(model) = model {
            table.shift_remove("models");
            table.insert("model".into(), model.into());
        }
        options.responses = both.first().map(|run| run.summary.id.clone());
        let edited = runs(pipeline, &options, watch).await;
        both.extend(edited.map_err(|error| self.blame(error, &[(&path, "edited")], file))?);
        Ok(both)
    }

    /// The user wrote neither the `draft` file nor the trial's tables, whose paths `sides` has. So
    /// mistakes in those are put down to the prompt.
    fn blame(&self, error: Error, sides: &[(&str, &str)], draft: &str) -> Error {
        let Error::Pipeline(problems) = error else { return error };
        let name = self.saved.name();
        let describe = |problem: &Problem| {
            let is_within =
                |path: &str| format!("{}.", problem.path).starts_with(&format!("{path}."));
            match sides.iter().find(|(path, _)| is_within(path)) {
                Some((_, side)) => {
                    format!("the {side} {name}: {}", problem.message.replace(draft, name))
                }
                None => problems.describe(problem),
            }
        };
        Error::Input(Vec::from_iter(problems.list.iter().map(describe)).join("\n"))
    }

    fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(Path::new(""))
    }
}

async fn runs(pipeline: Pipeline, options: &RunOptions, watch: &Watch) -> Result<Vec<Run>> {
    let report = run_unannounced(pipeline, options, watch).await?;
    report.folders.iter().map(|folder| Ok(Run::open(Path::new(folder))?)).collect()
}
