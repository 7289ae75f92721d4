//! Running one prompt file by itself, outside any pipeline.

use std::path::Path;
use std::sync::Arc;

use evalpipe_judge::Prompt;
use evalpipe_llm::{
    Budget, CallError, Clients, HaltKind, MemoryCache, Meter, ModelSettings, Reply, Request,
};
use serde_json::{Map, Value as Json};

use crate::{Error, Result, config};

pub struct PromptCall {
    pub request: Request,
    /// Variables that the template needs and that were rendered blank.
    pub missing: Vec<String>,
    prompt: Prompt,
    env: evalpipe_core::Env,
}

impl PromptCall {
    /// The file's own examples stand in for the inputs that it needs and is not given.
    pub fn render(file: &Path, mut inputs: Map<String, Json>) -> Result<PromptCall> {
        let env = config::load_env(file.parent().unwrap_or(Path::new("")))?;
        let prompt = Prompt::load(file, &env).map_err(|error| Error::Input(error.to_string()))?;
        let (given, takes_all) = (evalpipe_core::Row::from_object(&inputs), inputs.is_empty());
        for name in prompt.variables() {
            if let Some(value) = given.value(name) {
                inputs.entry(name).or_insert(value);
            }
        }
        for (name, example) in prompt.sample_inputs() {
            if takes_all || prompt.variables().contains(&name) {
                inputs.entry(name).or_insert(example);
            }
        }
        let missing =
            prompt.variables().iter().filter(|name| !inputs.contains_key(*name)).cloned().collect();
        let request = prompt
            .request(&inputs)
            .map_err(|message| Error::Input(format!("{}: {message}", file.display())))?;
        Ok(PromptCall { request, missing, prompt, env })
    }

    /// Asks the environment's model, or the file's if that is of another provider and has its key.
    pub async fn send(&self, model: Option<&str>) -> Result<Reply> {
        if let Some(name) = self.missing.first() {
            return Err(Error::Input(format!(
                "{} needs `{name}`. Give it with `--input {name}=VALUE`",
                self.prompt.name()
            )));
        }
        let clients = Clients::new(
            self.env.clone(),
            Budget::default(),
            Arc::new(MemoryCache::default()),
            Default::default(),
        );
        let mut choices: Vec<_> = ModelSettings::from_env(&self.env)
            .into_iter()
            .chain(self.prompt.model_settings(&self.env))
            .collect();
        if matches!(&choices[..], [of_env, own] if of_env.provider != own.provider) {
            choices.reverse();
        }
        let unset = "there is no model to ask. Set OPENAI_API_KEY, or AZURE_OPENAI_ENDPOINT and AZURE_OPENAI_API_KEY; \
                     `--render` needs none";
        let mut found = Err(Error::Input(unset.to_owned()));
        for mut settings in choices {
            settings.model =
                model.or(self.prompt.model_name()).map(str::to_owned).or(settings.model);
            found = found
                .or_else(|_| clients.model(&settings).map_err(|error| Error::Input(error.message)));
        }
        found?.generate(&self.request, &Meter::default()).await.map_err(|error| match &error {
            CallError::Halt(halt)
                if matches!(halt.kind, HaltKind::Credentials | HaltKind::UnknownModel) =>
            {
                Error::Input(error.to_string())
            }
            _ => Error::Unreachable(error.to_string()),
        })
    }
}
