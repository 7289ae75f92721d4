//! Where a prompt's text comes from.

use std::path::Path;

use evalpipe_core::{Env, Error, OptionError, Result};
use evalpipe_prompt::Prompt;
use evalpipe_tracker::Tracker;

#[derive(Clone, Debug, PartialEq)]
pub enum PromptSource {
    /// Relative to the pipeline.
    File(String),
    /// A `prompts:/` URI in the tracking server's registry.
    Registered(String),
    /// The text of a `template` key.
    Inline(String),
    /// Other text in place of a file's, as the playground tries. Messages call it `title`.
    Edited { file: String, title: String, text: String },
}

impl PromptSource {
    pub fn named(name: &str) -> PromptSource {
        if name.starts_with("prompts:/") {
            PromptSource::Registered(name.to_owned())
        } else {
            PromptSource::File(name.to_owned())
        }
    }

    pub(super) fn lower(
        prompt: Option<&str>,
        template: Option<&str>,
    ) -> Result<PromptSource, OptionError> {
        match (prompt, template) {
            (Some(name), None) => Ok(PromptSource::named(name)),
            (None, Some(text)) => Ok(PromptSource::Inline(text.to_owned())),
            _ => Err(OptionError::at("template", "give `prompt` or `template`, not both")),
        }
    }

    /// The key that gives it in the pipeline.
    pub fn key(&self) -> &'static str {
        if matches!(self, PromptSource::Inline(_)) { "template" } else { "prompt" }
    }

    /// `folder` is what a file is relative to.
    pub async fn load(
        &self,
        folder: &Path,
        env: &Env,
        tracker: Option<&Tracker>,
    ) -> Result<Prompt> {
        let loaded = match self {
            PromptSource::Registered(uri) => {
                return registered_prompt(tracker, uri, folder, env).await;
            }
            PromptSource::File(file) => Prompt::load(folder.join(file), env),
            PromptSource::Inline(text) => Prompt::inline(text),
            PromptSource::Edited { file, title, text } => {
                Prompt::from_source(text, title, folder.join(file).parent().unwrap_or(folder), env)
            }
        };
        loaded.map_err(|error| Error::Input(error.to_string()))
    }
}

/// A prompt from the tracking server, named `prompts:/NAME/VERSION` whichever alias led to it.
pub async fn registered_prompt(
    tracker: Option<&Tracker>,
    uri: &str,
    folder: &Path,
    env: &Env,
) -> Result<Prompt> {
    let unset = "a registered prompt needs a tracking server. Set MLFLOW_TRACKING_URI, or in a \
                 pipeline `uri` under [tracking]";
    let found = tracker.ok_or(Error::Input(unset.to_owned()))?.load_prompt(uri).await?;
    let name = format!("prompts:/{}/{}", found.name, found.version);
    let prompt = Prompt::from_source(&found.text, &name, folder, env)
        .map_err(|error| Error::Input(error.to_string()))?;
    match prompt.files().first() {
        Some(file) => Err(Error::Input(format!(
            "{name} refers to the local file {}, which a registered prompt may not",
            file.display()
        ))),
        None => Ok(prompt),
    }
}
