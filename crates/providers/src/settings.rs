//! The `[models.NAME]` table of a pipeline.

use std::collections::BTreeMap;
use std::time::Duration;

use evalpipe_core::{Env, OptionError};
use evalpipe_net::parse_duration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use crate::apis::{Api, Provider};

const MOST_CONCURRENCY: usize = 10_000;

/// A model, where it is served and how fast it may be called.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ModelSettings {
    /// The API that the server speaks.
    pub provider: Provider,
    /// The model's name; on Azure, the deployment's.
    pub model: Option<String>,
    /// The server's address. By default the provider's usual variable, or else its public API.
    pub base_url: Option<String>,
    /// The name of the environment variable that holds the key.
    pub api_key_env: Option<String>,
    /// Azure's `api-version`, or Anthropic's `anthropic-version`.
    pub api_version: Option<String>,
    /// Which of OpenAI's two APIs to call. By default chat, until the prompt or the server asks for Responses.
    pub api: Option<OpenAiApi>,
    /// The AWS region, or the Google Cloud location.
    pub region: Option<String>,
    /// The Google Cloud project.
    pub project: Option<String>,
    /// The most requests in flight at once. The default is 16.
    pub concurrency: Option<usize>,
    /// The endpoint's request limit. Without it, the limit is found from the server's refusals.
    pub requests_per_minute: Option<f64>,
    /// The endpoint's limit on input and output tokens together.
    pub tokens_per_minute: Option<f64>,
    /// The deadline of one attempt, such as "60s" or "2m", or a number of seconds.
    pub timeout: Option<Timeout>,
    /// Whether replies come as a stream, which keeps a connection alive. By default, slow ones do.
    pub stream: Option<bool>,
    /// Sends judge calls through the provider's batch API: half the price, within a day.
    pub batch: bool,
    /// The most requests that wait in the provider's batches at once.
    pub batch_size: Option<usize>,
    /// US dollars for a million input tokens. By default the list price, if evalpipe knows the model.
    pub input_price: Option<f64>,
    /// The same for input tokens that are read from the provider's cache; by default `input_price`.
    pub cached_input_price: Option<f64>,
    /// The same for input tokens that are written to it; by default 1.25 times `input_price`.
    pub cache_write_price: Option<f64>,
    /// The same for output tokens, with reasoning.
    pub output_price: Option<f64>,
    /// Parameters for every request, such as `{ temperature = 0 }`. A prompt file's own win.
    pub parameters: Map<String, Json>,
    /// Further HTTP headers, as gateways ask for.
    pub headers: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OpenAiApi {
    /// Chat Completions.
    Chat,
    /// The Responses API.
    Responses,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a duration such as \"60s\", or a number of seconds")]
pub enum Timeout {
    Seconds(f64),
    Text(String),
}

impl Timeout {
    pub fn duration(&self) -> Result<Duration, OptionError> {
        let duration = match self {
            Timeout::Seconds(seconds) => Duration::try_from_secs_f64(*seconds).ok(),
            Timeout::Text(text) => parse_duration(text),
        };
        duration.filter(|duration| (1..=86_400_000).contains(&duration.as_millis())).ok_or_else(
            || {
                OptionError::at(
                    "timeout",
                    "`timeout` must be a duration of at most a day, such as \"60s\" or \"2m\"",
                )
            },
        )
    }
}

impl ModelSettings {
    pub fn check(&self) -> Result<(), OptionError> {
        let require = |holds: bool, key: &str, rule: &str| {
            holds.then_some(()).ok_or_else(|| OptionError::at(key, format!("`{key}` {rule}")))
        };
        let concurrency = self.concurrency.is_none_or(|n| (1..=MOST_CONCURRENCY).contains(&n));
        require(concurrency, "concurrency", &format!("must be from 1 to {MOST_CONCURRENCY}"))?;
        for (key, rate) in [
            ("requests_per_minute", self.requests_per_minute),
            ("tokens_per_minute", self.tokens_per_minute),
        ] {
            require(rate.is_none_or(|rate| rate > 0.0), key, "must be above 0")?;
        }
        for (key, price) in [
            ("input_price", self.input_price),
            ("cached_input_price", self.cached_input_price),
            ("cache_write_price", self.cache_write_price),
            ("output_price", self.output_price),
        ] {
            require(price.is_none_or(|p| p.is_finite() && p >= 0.0), key, "must be 0 or more")?;
            let has_input = price.is_none() || self.input_price.is_some();
            require(has_input, key, "needs `input_price` beside it")?;
        }
        require(self.batch_size != Some(0), "batch_size", "must be above 0")?;
        require(self.batch_size.is_none() || self.batch, "batch_size", "needs `batch = true`")?;

        let only_where = |is_used: bool, key: &str, applies: fn(&Api) -> bool| {
            let fitting = Provider::ALL.iter().filter(|provider| applies(provider.api()));
            let names = Vec::from_iter(fitting.map(|provider| provider.name())).join(", ");
            require(
                !is_used || applies(self.provider.api()),
                key,
                &format!("works only with {names}"),
            )
        };
        only_where(self.batch, "batch", |api| api.batches.is_some())?;
        only_where(self.api.is_some(), "api", |api| api.responses.is_some())?;
        only_where(self.region.is_some(), "region", |api| api.region.is_some())?;
        only_where(self.project.is_some(), "project", |api| api.has_projects)
    }

    /// Leaves the model's price to the table.
    pub fn forget_prices(&mut self) {
        (self.input_price, self.output_price) = (None, None);
        (self.cached_input_price, self.cache_write_price) = (None, None);
    }

    /// The model of a pipeline with no `[models]` table, if the environment describes one.
    /// Its name may be missing, since a prompt file can supply it.
    pub fn from_env(env: &Env) -> Option<ModelSettings> {
        let text = |name| env.get(name).map(|value| value.trim().to_owned());
        let azure = env.get("AZURE_OPENAI_ENDPOINT").map(|_| ModelSettings {
            provider: Provider::Azure,
            model: text("AZURE_OPENAI_DEPLOYMENT_NAME").or_else(|| text("EVALPIPE_MODEL")),
            api_version: text("AZURE_OPENAI_API_VERSION"),
            ..ModelSettings::default()
        });
        let openai = env
            .get("OPENAI_API_KEY")
            .or(env.get("OPENAI_BASE_URL"))
            .map(|_| ModelSettings { model: text("EVALPIPE_MODEL"), ..ModelSettings::default() });
        // An Azure endpoint alone does not push aside an OpenAI model that is fully described.
        let no_deployment = env.get("AZURE_OPENAI_DEPLOYMENT_NAME").is_none();
        if no_deployment && env.get("EVALPIPE_MODEL").is_some() {
            openai.or(azure)
        } else {
            azure.or(openai)
        }
    }
}
