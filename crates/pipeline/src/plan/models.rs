//! Which model serves a prompt, and where its replies are kept.

use std::sync::{Arc, PoisonError, RwLock};

use evalpipe_core::{OptionError, nearest};
use evalpipe_judge::Prompt;
use evalpipe_llm::{Model, ModelSettings, ReplyCache};
use evalpipe_store::Cache;
use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};

use super::Planner;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Judge,
    Simulator,
    /// The system under test, of which the prompt file's model name is a part.
    Variant,
}

impl Planner<'_> {
    pub(super) fn model(
        &mut self,
        path: &[&str],
        name: Option<&str>,
        purpose: Purpose,
        prompt: Option<&Prompt>,
    ) -> Option<Model> {
        let (config, env) = (&self.pipeline.config, &self.pipeline.env);
        let tables = &config.models;
        let listed = name.and_then(|name| tables.get_key_value(name));
        let reserved = match purpose {
            Purpose::Judge => tables.get_key_value("judge"),
            Purpose::Simulator => tables.get_key_value("simulator"),
            Purpose::Variant => None,
        };
        let only = tables.first().filter(|(name, _)| {
            tables.len() == 1
                && (purpose != Purpose::Variant || !["judge", "simulator"].contains(&name.as_str()))
        });
        let table = listed
            .or(reserved.filter(|_| name.is_none()))
            .or(tables.get_key_value("default"))
            .or(only);
        // Any other name is a model of the default endpoint, unless it looks like a slip.
        let other = name.filter(|name| listed.is_none() && *name != "default");
        let is_model_id =
            |name: &&str| name.contains(|c: char| c.is_ascii_digit() || "/:".contains(c));
        let is_near = |name: &str, meant: &str| name.len().abs_diff(meant.len()) <= 2;
        let slip = other.filter(|name| !is_model_id(name)).and_then(|name| {
            nearest(name, tables.keys().map(String::as_str)).filter(|meant| is_near(name, meant))
        });
        if let Some(meant) = slip {
            let message = format!(
                "there is no [models.{}]. Did you mean `{meant}`?",
                other.unwrap_or_default()
            );
            return self.checker.accept(path, Err(OptionError::at("model", message)));
        }

        let found =
            table.map(|(_, settings)| settings.clone()).or_else(|| ModelSettings::from_env(env));
        let found = found.or_else(|| prompt?.model_settings(env));
        let Some(mut settings) = found.or_else(|| self.options.is_dry.then(ModelSettings::default))
        else {
            let message = "this needs a model. Add a [models.default] table, or set OPENAI_API_KEY and EVALPIPE_MODEL, or \
                           AZURE_OPENAI_ENDPOINT, AZURE_OPENAI_API_KEY and AZURE_OPENAI_DEPLOYMENT_NAME";
            return self.checker.accept(path, Err(OptionError::general(message)));
        };
        let of_prompt = prompt.and_then(Prompt::model_name);
        let wins = other.or(of_prompt.filter(|_| purpose == Purpose::Variant && name.is_none()));
        // The table's prices are those of its own model.
        if wins.zip(settings.model.as_deref()).is_some_and(|(wins, own)| wins != own) {
            (settings.input_price, settings.cached_input_price, settings.output_price) =
                (None, None, None);
        }
        let placeholder = self.options.is_dry.then_some("unnamed");
        settings.model =
            wins.or(settings.model.as_deref()).or(of_prompt).or(placeholder).map(str::to_owned);
        // Each of a simulator's requests follows from the last reply, so a batch would take days.
        settings.batch &= purpose != Purpose::Simulator;
        let shards = self.options.shard.map_or(1.0, |shard| f64::from(shard.count));
        for limit in [&mut settings.requests_per_minute, &mut settings.tokens_per_minute]
            .into_iter()
            .flatten()
        {
            *limit /= shards;
        }

        let place = table.map(|(name, _)| vec!["models", name]);
        let model =
            self.checker.accept(place.as_deref().unwrap_or(path), self.clients.model(&settings))?;
        if self.models.iter().all(|known| known.identity() != model.identity()) {
            self.models.push(model.clone());
        }
        Some(model)
    }
}

/// The store's reply cache. Models are planned before there is a run to open it for.
#[derive(Default)]
pub(crate) struct RunCache(RwLock<Option<Arc<Cache>>>);

impl RunCache {
    pub fn set(&self, cache: Option<Cache>) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = cache.map(Arc::new);
    }

    fn current(&self) -> Option<Arc<Cache>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl ReplyCache for RunCache {
    fn get(&self, key: &[u8; 32]) -> Option<Vec<u8>> {
        self.current()?.get(key)
    }

    fn put(&self, key: [u8; 32], value: Vec<u8>, lasting: bool) -> BoxFuture<'static, ()> {
        OptionFuture::from(self.current().map(|cache| cache.put(key, value, lasting)))
            .map(drop)
            .boxed()
    }

    fn note(&self, name: &str) -> Option<Vec<u8>> {
        self.current()?.note(name)
    }

    fn set_note(&self, name: &str, value: Vec<u8>) -> BoxFuture<'static, ()> {
        OptionFuture::from(self.current().map(|cache| cache.set_note(name, value)))
            .map(drop)
            .boxed()
    }
}
