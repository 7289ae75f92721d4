//! A pipeline's prompt files, opened for editing. `trial` tries an edit, and `reach` limits what it may do.

mod reach;
mod trial;

use std::path::{Path, PathBuf};

use evalpipe_config::{
    MetricSource, MetricSpec, Pipeline, PromptSource, PromptSpec, StepKind, VariantSpec,
};
use evalpipe_core::{Env, Error, Result, digest};
use evalpipe_prompt::Prompt;
use evalpipe_store::write_atomically;
use serde::{Deserialize, Serialize};

pub use self::reach::check_reach;
pub use self::trial::{Trial, Tried};

/// A prompt file in one place of a pipeline. It stays the same when other tables come and go.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct PromptId {
    /// The table that names it, such as `variants.v1` or `metrics.tone`.
    pub table: String,
    /// Relative to the pipeline.
    pub file: String,
}

/// What uses a prompt.
enum User {
    /// With the position of the step.
    Variant(VariantSpec, usize),
    Judge(MetricSpec),
}

/// A prompt file that is open in the playground.
pub struct Editable {
    pipeline: Pipeline,
    id: PromptId,
    user: User,
    /// As it is on disk.
    text: String,
    /// Or the mistake that keeps it from compiling.
    saved: Result<Prompt, String>,
    pub path: PathBuf,
}

/// The prompt files of variants, of their steps, and of judges.
pub fn prompt_files(pipeline: &Pipeline) -> Vec<PromptId> {
    users(pipeline).into_iter().map(|(id, _)| id).collect()
}

fn users(pipeline: &Pipeline) -> Vec<(PromptId, User)> {
    let mut users = Vec::<(PromptId, User)>::new();
    let mut add = |table: String, prompt: &PromptSource, user| {
        let PromptSource::File(file) = prompt else { return };
        let id = PromptId { table, file: file.clone() };
        // A list of models gives one prompt several variants.
        if users.iter().all(|(known, _)| *known != id) {
            users.push((id, user));
        }
    };
    for variant in &pipeline.variants {
        for (position, step) in variant.steps().iter().enumerate() {
            if let StepKind::Prompt(PromptSpec { prompt, .. }) = &step.kind {
                add(step.path.join("."), prompt, User::Variant(variant.clone(), position));
            }
        }
    }
    for metric in &pipeline.metrics {
        if let MetricSource::Judge { prompt, .. } = &metric.source {
            add(format!("metrics.{}", metric.key), prompt, User::Judge(metric.clone()));
        }
    }
    users
}

impl Editable {
    /// One of [`prompt_files`]. It may have a mistake, so that the mistake can be mended.
    pub fn open(pipeline: Pipeline, id: &PromptId) -> Result<Editable> {
        let (id, user) =
            users(&pipeline).into_iter().find(|(known, _)| known == id).ok_or_else(|| {
                Error::Input(format!(
                    "{} no longer names {} under [{}]",
                    pipeline.file_name(),
                    id.file,
                    id.table
                ))
            })?;
        let path = pipeline.folder.join(&id.file);
        let text = evalpipe_ingest::read_text(&path)
            .map_err(|cause| Error::Input(format!("cannot read {}: {cause}", path.display())))?;
        let saved = Prompt::load(&path, &pipeline.env).map_err(|error| error.to_string());
        Ok(Editable { pipeline, id, user, text, saved, path })
    }

    /// Knows the pipeline's secrets.
    pub fn env(&self) -> &Env {
        &self.pipeline.env
    }

    pub fn mistake(&self) -> Option<&String> {
        self.saved.as_ref().err()
    }

    /// The file's text, without any key.
    pub fn shown_text(&self) -> String {
        let text = self
            .saved
            .as_ref()
            .map_or_else(|_| self.unix_text(), |saved| saved.source().to_owned());
        self.pipeline.env.redact(&reach::mask_connection(&text)).into_owned()
    }

    /// Changes whenever the file's text does.
    pub fn version(&self) -> String {
        digest(self.text.as_bytes())
    }

    /// As [`check_reach`], against the saved file.
    pub fn check(&self, text: &str, may_read: impl Fn(&Path) -> bool) -> Result<()> {
        let front_matter = || {
            let text = reach::front_matter(&self.unix_text()).to_owned() + "\nuser:\ntext";
            let folder = self.path.parent().unwrap_or(Path::new(""));
            Prompt::from_source(&text, &self.path.to_string_lossy(), folder, self.env()).ok()
        };
        let saved = self.saved.clone().ok().or_else(front_matter);
        check_reach(text, &self.path, saved.as_ref(), self.env(), may_read)
    }

    /// `version` is that of the text which the edit began from.
    pub fn save(&self, text: &str, version: &str) -> Result<()> {
        let name = self.path.display();
        if text == self.unix_text() {
            return Ok(());
        }
        if version != self.version() {
            return Err(Error::Input(format!(
                "{name} has changed since you began this edit, so it was not saved"
            )));
        }
        if self.shown_text() != self.unix_text() {
            return Err(Error::Input(format!(
                "{name} holds a key, which saving would lose. Move the key to `.env` first"
            )));
        }
        let text =
            if self.text.contains("\r\n") { text.replace('\n', "\r\n") } else { text.to_owned() };
        Ok(write_atomically(&self.path.canonicalize()?, text.as_bytes())?)
    }

    /// The setting in which a run records the model that this prompt was sent to.
    pub fn model_setting(&self) -> String {
        match &self.user {
            User::Variant(variant, step) if variant.steps().len() > 1 => {
                format!("variant.step{}.model", step + 1)
            }
            User::Variant(..) => "variant.model".to_owned(),
            User::Judge(judge) => format!("judge.{}.model", judge.key),
        }
    }

    fn unix_text(&self) -> String {
        self.text.replace("\r\n", "\n").replace('\r', "\n")
    }
}
