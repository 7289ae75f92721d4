//! The plain OpenAI chat path. Other providers, pacing and batches report that they are missing.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use evalpipe_core::{Env, OptionError, Usage};
use serde::Serialize;
use serde_json::{Value as Json, json};

use crate::*;

/// Limits on one invocation.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Budget {
    pub max_cost: Option<f64>,
    pub max_requests: Option<u64>,
}

/// What a dry run would have asked of one model.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Forecast {
    /// The model's identity.
    pub model: String,
    pub calls: u64,
    pub input_tokens: u64,
    /// Of the input tokens alone. Absent without prices.
    pub cost: Option<f64>,
    pub first_request: Option<Request>,
}

pub fn http_client_builder() -> reqwest::ClientBuilder {
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder()
}

#[derive(Clone)]
pub struct Clients(Arc<Shared>);

struct Shared {
    env: Env,
    cache: Option<Arc<dyn ReplyCache>>,
    usage: Mutex<Usage>,
    http: OnceLock<reqwest::Result<reqwest::Client>>,
}

impl Clients {
    pub fn new(env: Env, _budget: Budget, cache: Arc<dyn ReplyCache>, spent: Usage) -> Self {
        Clients(Arc::new(Shared {
            env,
            cache: Some(cache),
            usage: spent.into(),
            http: OnceLock::new(),
        }))
    }

    pub fn dry_run(env: Env) -> Self {
        Clients(Arc::new(Shared {
            env,
            cache: None,
            usage: Mutex::default(),
            http: OnceLock::new(),
        }))
    }

    pub fn model(&self, settings: &ModelSettings) -> Result<Model, OptionError> {
        if settings.provider != Provider::OpenAi || settings.batch {
            return Err(OptionError::general("only plain `openai` calls are implemented"));
        }
        let name = settings.model.clone().ok_or(OptionError::at("model", "name a `model`"))?;
        let base = settings.base_url.as_deref().or(self.0.env.get("OPENAI_BASE_URL"));
        let base = base.ok_or(OptionError::at("base_url", "give a `base_url`"))?;
        let timeout = settings.timeout.as_ref().map(Timeout::duration).transpose()?;
        Ok(Model {
            shared: self.0.clone(),
            identity: format!("openai/{name}").into(),
            name: name.into(),
            url: format!("{}/chat/completions", base.trim_end_matches('/')).into(),
            timeout: timeout.unwrap_or(Duration::from_secs(60)),
            settings: Arc::new(settings.clone()),
        })
    }

    pub fn usage(&self) -> Usage {
        *lock(&self.0.usage)
    }

    /// What was changed to suit a model, one sentence each.
    pub fn notices(&self) -> Vec<String> {
        Vec::new()
    }

    /// What a dry run would have asked of each model.
    pub fn forecasts(&self) -> Vec<Forecast> {
        Vec::new()
    }

    /// Submits the queued requests, and gives their number.
    pub async fn submit_batches(&self) -> Result<usize, Halt> {
        Ok(0)
    }

    /// Stores the results of finished batches, and gives the number of requests still pending.
    pub async fn collect_batches(&self) -> Result<usize, Halt> {
        Ok(0)
    }
}

#[derive(Clone)]
pub struct Model {
    shared: Arc<Shared>,
    name: Arc<str>,
    identity: Arc<str>,
    url: Arc<str>,
    timeout: Duration,
    settings: Arc<ModelSettings>,
}

fn other(error: impl ToString) -> CallError {
    RowFault::new(FaultKind::Other, error.to_string()).into()
}

impl Model {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn identity(&self) -> &str {
        &self.identity
    }

    pub fn provider(&self) -> Provider {
        self.settings.provider
    }

    pub fn concurrency(&self) -> usize {
        self.settings.concurrency.unwrap_or(16)
    }

    pub async fn generate(&self, request: &Request, meter: &Meter) -> Result<Reply, CallError> {
        self.shared.cache.as_ref().ok_or(CallError::Deferred)?;
        let mut body = self.settings.parameters.clone();
        body.extend(request.parameters.clone());
        body.insert("model".into(), self.name().into());
        body.insert("messages".into(), json!(request.messages));
        let http = self.shared.http.get_or_init(|| http_client_builder().build());
        let mut call = http.as_ref().map_err(other)?.post(&*self.url).timeout(self.timeout);
        if let Some(key) =
            self.settings.api_key_env.as_ref().and_then(|name| self.shared.env.get(name))
        {
            call = call.bearer_auth(key);
        }
        let started = Instant::now();
        let response = call.json(&body).send().await.and_then(|r| r.error_for_status());
        let answer: Json =
            response.map_err(|e| other(e.without_url()))?.json().await.map_err(other)?;
        let choice = &answer["choices"][0];
        let reply = Reply {
            text: choice["message"]["content"].as_str().unwrap_or_default().into(),
            tool_calls: choice["message"]["tool_calls"].as_array().cloned().unwrap_or_default(),
            finish: serde_json::from_value(choice["finish_reason"].clone()).unwrap_or_default(),
            logprobs: serde_json::from_value(choice["logprobs"]["content"].clone())
                .unwrap_or_default(),
            model: answer["model"].as_str().unwrap_or_default().into(),
            usage: Usage {
                requests: 1,
                input_tokens: answer["usage"]["prompt_tokens"].as_u64().unwrap_or(0),
                output_tokens: answer["usage"]["completion_tokens"].as_u64().unwrap_or(0),
                ..Usage::default()
            },
            latency: started.elapsed(),
        };
        *lock(&self.shared.usage) += reply.usage;
        meter.add(reply.usage);
        meter.record(request, &reply);
        Ok(reply)
    }

    pub async fn judge(
        &self,
        request: &Request,
        sample: u32,
        usable: &(dyn Fn(&Reply) -> bool + Sync),
        meter: &Meter,
    ) -> Result<Reply, CallError> {
        let cache = self.shared.cache.as_ref().ok_or(CallError::Deferred)?;
        let sent = json!([&*self.url, self.name(), self.settings.parameters, request, sample]);
        let key = blake3::hash(sent.to_string().as_bytes()).into();
        if let Some(reply) = cache.get(&key).and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
            let usage = Usage { cached: 1, ..Usage::default() };
            *lock(&self.shared.usage) += usage;
            meter.add(usage);
            meter.record(request, &reply);
            return Ok(reply);
        }
        let reply = self.generate(request, meter).await?;
        cache.put(key, serde_json::to_vec(&reply).map_err(other)?, usable(&reply)).await;
        Ok(reply)
    }

    /// One vector per text, in order.
    pub async fn embed(
        &self,
        _texts: &[String],
        _meter: &Meter,
    ) -> Result<Vec<Vec<f32>>, CallError> {
        Err(other("embeddings are not implemented"))
    }

    pub async fn moderate(&self, _text: &str, _meter: &Meter) -> Result<Severities, CallError> {
        Err(other("moderation is not implemented"))
    }
}
