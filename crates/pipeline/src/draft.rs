//! An edited prompt, tried on a few rows beside the saved one. The trial stays out of the history.

use std::io::Write;
use std::path::{Path, PathBuf};

use evalpipe_core::{Env, digest};
use evalpipe_judge::Prompt;
use evalpipe_store::{Run, Store, write_atomically};
use serde::Deserialize;

use crate::config::{OneOrMany, VariantConfig, mask_typed_secrets};
use crate::{Error, Pipeline, Result, RunOptions, Watch};

const MOST_ROWS: usize = 50;

/// A prompt file that a variant of a pipeline uses.
pub struct Editable {
    pipeline: Pipeline,
    variant: VariantConfig,
    saved: Prompt,
    pub file: PathBuf,
}

#[derive(Debug, Deserialize)]
pub struct Trial {
    pub text: String,
    /// In place of the variant's model.
    pub model: Option<String>,
    pub rows: usize,
    /// Draws the rows at random. Without it they are the first.
    pub seed: Option<u64>,
    /// An expression that is true for the rows to choose among.
    pub filter: Option<String>,
}

impl Pipeline {
    /// Each variant's key with each of its prompt files.
    pub fn prompt_files(&self) -> impl Iterator<Item = (&str, &str)> {
        let files = self.config.variants.iter().flat_map(|(key, variant)| {
            variant.prompt.as_slice().iter().map(move |file| (key.as_str(), file.as_str()))
        });
        files.filter(|(_, file)| !file.starts_with("prompts:/"))
    }

    /// One of [`Pipeline::prompt_files`], by its position.
    pub fn editable(self, position: usize) -> Result<Editable> {
        let (key, name) = self.prompt_files().nth(position).ok_or_else(|| {
            Error::Input("the pipeline has no such variant with a `prompt` file".to_owned())
        })?;
        let (file, own) = (self.folder.join(name), &self.config.variants[key]);
        let variant = VariantConfig {
            prompt: OneOrMany::One(name.to_owned()),
            model: OneOrMany::Many(own.model.as_slice().iter().take(1).cloned().collect()),
            ..own.clone()
        };
        let saved =
            Prompt::load(&file, &self.env).map_err(|error| Error::Input(error.to_string()))?;
        Ok(Editable { pipeline: self, variant, saved, file })
    }
}

impl Editable {
    /// Knows the pipeline's secrets.
    pub fn env(&self) -> &Env {
        &self.pipeline.env
    }

    /// The file's text, without any key.
    pub fn text(&self) -> String {
        self.pipeline.env.redact(&mask_typed_secrets(self.saved.source())).into_owned()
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
            !self.saved.files().contains(file) && env.redact(&mask_typed_secrets(&text)) != text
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

    /// The runs of the saved prompt and of the edited one, kept in a store of their own at `root`.
    pub async fn try_out(&self, trial: &Trial, root: &Path, watch: &Watch) -> Result<Vec<Run>> {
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
        let edited = VariantConfig {
            prompt: OneOrMany::One(draft.path().to_string_lossy().into_owned()),
            model: trial.model.clone().map_or(self.variant.model.clone(), OneOrMany::One),
            ..self.variant.clone()
        };

        let mut pipeline = self.pipeline.clone();
        pipeline.env.set("EVALPIPE_STORE", &root.to_string_lossy());
        pipeline.env.set("MLFLOW_TRACKING_URI", "");
        pipeline.rules.gates.clear();
        let (store, config) = (Store::find(root, &pipeline.env)?, &mut pipeline.config);
        config.tracking = Default::default();
        config.models.values_mut().for_each(|model| model.batch = false);
        config.variants =
            [("saved".into(), self.variant.clone()), ("edited".into(), edited)].into();
        config.data.filter = trial.filter.clone().or(config.data.filter.take());
        if let Some(seed) = trial.seed {
            (config.data.sample, config.data.seed) = (Some(trial.rows), seed);
        }
        let baseline = Some("none".to_owned());
        let options = RunOptions { limit: Some(trial.rows), baseline, ..Default::default() };
        let report = crate::run::run_unannounced(pipeline, &options, watch).await?;
        let is_own = |runs: &Vec<Run>| runs[0].summary.group.id == report.runs[0].group.id;
        Ok(store.history()?.find(is_own).unwrap_or_default())
    }

    fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(Path::new(""))
    }
}
