//! Running one prompt by itself, outside any pipeline.

use std::path::Path;
use std::sync::Arc;

use evalpipe_config::{load_env, registered_prompt};
use evalpipe_core::{Env, Error, Result, interface};
use evalpipe_llm::{Budget, CallError, Clients, MemoryCache, Meter, ModelSettings, Reply, Request};
use evalpipe_prompt::Prompt;
use evalpipe_tracker::Settings;
use serde_json::{Map, Value as Json};

pub struct PromptCall {
    request: Request,
    /// Variables that the template needs and that were rendered blank.
    pub missing: Vec<String>,
    prompt: Prompt,
    env: Env,
}

impl PromptCall {
    /// `file` may be a `prompts:/` URI, and `tracking_uri` then overrides `MLFLOW_TRACKING_URI`.
    /// The prompt's own examples stand in for the inputs that it needs and is not given.
    pub async fn render(
        file: &Path,
        tracking_uri: Option<&str>,
        mut inputs: Map<String, Json>,
    ) -> Result<PromptCall> {
        let uri = file.to_str().filter(|name| name.starts_with("prompts:/"));
        let folder = file.parent().filter(|_| uri.is_none()).unwrap_or(Path::new(""));
        let env = load_env(folder)?;
        let prompt = match uri {
            Some(uri) => {
                let settings = Settings { uri: tracking_uri.map(Into::into), ..Default::default() };
                let tracker = crate::project::tracker(&settings, &env)?;
                registered_prompt(tracker.as_ref(), uri, folder, &env).await?
            }
            None => Prompt::load(file, &env).map_err(|error| Error::Input(error.to_string()))?,
        };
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

    /// What would be sent, without any secret.
    pub fn shown(&self) -> Request {
        self.request.redacted(&self.env.secrets).into_owned()
    }

    /// Asks the environment's model, or the file's if that is of another provider and has its key.
    pub async fn send(&self, model: Option<&str>) -> Result<Reply> {
        if let Some(name) = self.missing.first() {
            return Err(Error::Input(format!(
                "{} needs `{name}`. Give it with {}",
                self.prompt.name(),
                interface::option_with("input", &format!("{name}=VALUE"))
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
        if matches!(&choices[..], [of_env, of_file] if of_env.provider != of_file.provider) {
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
        let redacted = |mut reply: Reply| {
            reply.redact(&self.env.secrets);
            reply
        };
        found?.generate(&self.request, &Meter::default()).await.map(redacted).map_err(|error| {
            match error {
                CallError::Halt(halt) => halt.into(),
                _ => Error::Unreachable(error.to_string()),
            }
        })
    }
}
