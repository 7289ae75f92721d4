//! Which model serves a prompt.

use evalpipe_core::interface::Interface;
use evalpipe_core::{OptionError, nearest};
use evalpipe_llm::{Model, ModelSettings, OpenAiApi, Provider};
use evalpipe_prompt::Prompt;

use super::Planner;

/// What a model is wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Judge,
    Simulator,
    /// The system under test, of which the prompt file's model name is a part.
    Variant,
}

impl Planner<'_> {
    /// The model called `name`, or else the usual one for the purpose. `path` is the table that asks for it.
    pub fn model(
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

        let of_file = prompt.and_then(|prompt| prompt.model_settings(env));
        let found =
            table.map(|(_, settings)| settings.clone()).or_else(|| ModelSettings::from_env(env));
        // A prompt for Claude that chooses its own model must not go to OpenAI's servers.
        let chooses = name.is_none() && (purpose == Purpose::Variant || table.is_none());
        let is_misplaced = |settings: &ModelSettings| {
            let is_for_other_maker =
                |file: &ModelSettings| file.model.is_some() && !is_openai(file);
            let may_be_gateway =
                settings.base_url.is_some() || env.get("OPENAI_BASE_URL").is_some();
            chooses
                && of_file.as_ref().is_some_and(is_for_other_maker)
                && is_openai(settings)
                && !may_be_gateway
        };
        let found = found.filter(|settings| !is_misplaced(settings)).or(of_file);
        let Some(mut settings) =
            found.or_else(|| self.executor.options.is_dry.then(ModelSettings::default))
        else {
            let table = if Interface::current() == Interface::Evaluate {
                "Give `model_config`"
            } else {
                "Add a [models.default] table"
            };
            let message = format!(
                "this needs a model. {table}, or set OPENAI_API_KEY and EVALPIPE_MODEL, or \
                           AZURE_OPENAI_ENDPOINT, AZURE_OPENAI_API_KEY and AZURE_OPENAI_DEPLOYMENT_NAME"
            );
            return self.checker.accept(path, Err(OptionError::general(message)));
        };
        let of_prompt = prompt.and_then(Prompt::model_name);
        let wins = other.or(of_prompt.filter(|_| purpose == Purpose::Variant && name.is_none()));
        // The table's prices are those of its own model.
        if wins.zip(settings.model.as_deref()).is_some_and(|(wins, named)| wins != named) {
            settings.forget_prices();
        }
        if prompt.is_some_and(Prompt::asks_for_responses) && settings.provider.has_responses() {
            settings.api.get_or_insert(OpenAiApi::Responses);
        }
        let placeholder = self.executor.options.is_dry.then_some("unnamed");
        settings.model =
            wins.or(settings.model.as_deref()).or(of_prompt).or(placeholder).map(str::to_owned);
        let is_batched = settings.batch;
        // Each of a simulator's requests follows from the last reply, so a batch would take days.
        settings.batch &= purpose != Purpose::Simulator && !self.executor.options.no_batches;
        settings.batch_size = settings.batch_size.filter(|_| settings.batch || !is_batched);
        let shards = self.executor.options.shard.map_or(1.0, |shard| f64::from(shard.count));
        for limit in [&mut settings.requests_per_minute, &mut settings.tokens_per_minute]
            .into_iter()
            .flatten()
        {
            *limit /= shards;
        }

        let place = table.map(|(name, _)| vec!["models", name]);
        let model = self
            .checker
            .accept(place.as_deref().unwrap_or(path), self.executor.clients.model(&settings))?;
        // An embedding model, which has no prompt, has no output to pay for.
        if prompt.is_some() || purpose != Purpose::Judge {
            self.checker.accept(place.as_deref().unwrap_or(path), model.check_output_price())?;
        }
        if self.models.iter().all(|known| known.identity() != model.identity()) {
            self.models.push(model.clone());
        }
        Some(model)
    }
}

fn is_openai(settings: &ModelSettings) -> bool {
    matches!(settings.provider, Provider::OpenAi | Provider::Azure)
}
