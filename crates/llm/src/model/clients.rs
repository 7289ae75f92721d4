//! What the models of one run share.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use evalpipe_core::{Env, OptionError, Usage, count};
use evalpipe_providers::address::{Address, shown};
use evalpipe_providers::apis::to_bytes;
use tokio::sync::Semaphore;

use super::forecast::Rehearsal;
use super::{Inner, Judgement, Served};
use crate::access::{Access, is_secret_header};
use crate::adapt::Change;
use crate::cache::Key;
use crate::endpoint::Endpoint;
use crate::flights::Flights;
use crate::http::Http;
use crate::ledger::Ledger;
use crate::pricing::Pricing;
use crate::{
    Budget, CallError, Forecast, Halt, MemoryCache, Model, ModelSettings, ReplyCache, Severities,
    Timeout, lock,
};

const DEFAULT_CONCURRENCY: usize = 16;

/// Makes [`Model`]s that share connections, pacing, the cache and the budget. Clones share them too.
#[derive(Clone)]
pub struct Clients {
    shared: Arc<Shared>,
    registry: Arc<Mutex<Registry>>,
}

pub(crate) struct Shared {
    pub env: Env,
    pub cache: Arc<dyn ReplyCache>,
    pub ledger: Ledger,
    pub http: Http,
    pub judgements: Flights<Result<Judgement, CallError>>,
    pub moderations: Flights<Result<Severities, CallError>>,
    /// Present in a dry run.
    pub rehearsal: Option<Mutex<Rehearsal>>,
}

#[derive(Default)]
struct Registry {
    models: Vec<Model>,
    /// By address and by the key's variable, since each account has its own limits.
    endpoints: HashMap<(String, Option<String>), Arc<Endpoint>>,
    served: HashMap<Key, Arc<Served>>,
}

impl Clients {
    /// `spent` is what earlier attempts of a resumed run used. It counts towards the totals only.
    pub fn new(env: Env, budget: Budget, cache: Arc<dyn ReplyCache>, spent: Usage) -> Self {
        Clients::build(env, Ledger::new(budget, spent), cache, None)
    }

    /// Needs no key and sends nothing: every call adds to [`Clients::forecasts`] and is deferred.
    pub fn dry_run(env: Env) -> Self {
        let ledger = Ledger::new(Budget::default(), Usage::default());
        Clients::build(env, ledger, Arc::new(MemoryCache::default()), Some(Mutex::default()))
    }

    fn build(
        env: Env,
        ledger: Ledger,
        cache: Arc<dyn ReplyCache>,
        rehearsal: Option<Mutex<Rehearsal>>,
    ) -> Self {
        let (http, judgements, moderations) = Default::default();
        let shared = Shared { env, cache, ledger, http, judgements, moderations, rehearsal };
        Clients { shared: Arc::new(shared), registry: Arc::default() }
    }

    /// Checks the settings and finds the key, without contacting anything.
    pub fn model(&self, settings: &ModelSettings) -> Result<Model, OptionError> {
        let mut registry = lock(&self.registry);
        if let Some(known) = registry.models.iter().find(|model| model.0.settings == *settings) {
            return Ok(known.clone());
        }
        let (shared, provider) = (self.shared.clone(), settings.provider);
        settings.check()?;
        let timeout = settings.timeout.as_ref().map(Timeout::duration).transpose()?;
        let name = self.name(settings)?;
        let address = Address::new(settings, &name, &shared.env)?;
        let pricing = Pricing::new(settings, address.seller, &name);
        let is_classifier = provider.api().only_model.is_some() || name.contains("moderation");
        let is_unpriced =
            settings.input_price.is_none() && pricing.listing.is_none() && !is_classifier;
        if is_unpriced && shared.ledger.budget.max_cost.is_some() {
            return Err(OptionError::general(format!(
                "`max_cost` needs the prices of `{name}`: give `input_price` and `output_price`, per million tokens"
            )));
        }
        let access = match shared.rehearsal {
            Some(_) => Access::default(),
            None => Access::new(settings, &address, &shared.env)?,
        };

        let place = shown(&address.model_root);
        let limited = if provider.api().limits_each_model {
            format!("{place} {name}")
        } else {
            place.clone()
        };
        let endpoint =
            registry.endpoints.entry((limited, access.variable.clone())).or_default().clone();
        let concurrency = settings.concurrency.unwrap_or(DEFAULT_CONCURRENCY);
        endpoint.serve(settings, concurrency);

        // A header or a query can choose another model behind a gateway. Keys change, and do not.
        let query =
            address.model_root.query_pairs().map(|(name, value)| (name.into(), value.into()));
        let mut routing: Vec<(String, String)> =
            settings.headers.clone().into_iter().chain(query).collect();
        routing.retain(|(name, _)| !is_secret_header(name));
        let fingerprint = blake3::hash(&to_bytes(&(provider, place, &name, routing))).into();
        let served = registry
            .served
            .entry(fingerprint)
            .or_insert_with(|| Arc::new(Served { fingerprint, ..Served::default() }));
        let model = Model(Arc::new(Inner {
            served: served.clone(),
            identity: format!("{}/{name}", provider.name()),
            settings: settings.clone(),
            slots: Semaphore::new(concurrency),
            gathering: Mutex::default(),
            timing: Mutex::default(),
            pricing,
            shared,
            endpoint,
            name,
            address,
            access,
            timeout,
            concurrency,
        }));
        registry.models.push(model.clone());
        Ok(model)
    }

    fn name(&self, settings: &ModelSettings) -> Result<String, OptionError> {
        let api = settings.provider.api();
        if let Some(name) = api.only_model {
            return Ok(name.to_owned());
        }
        let usual = api.model_variable.and_then(|variable| self.shared.env.get(variable));
        let name =
            settings.model.as_deref().or(usual).map(str::trim).filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| {
            let remedy = api.model_variable.map(|name| format!(", or {name}")).unwrap_or_default();
            OptionError::at("model", format!("no model is named: set `model`{remedy}"))
        })?;
        Ok(name.to_owned())
    }

    /// Ends every call that has not been sent. Those that have are left to come back.
    pub fn stop(&self, halt: Halt) {
        lock(&self.registry)
            .endpoints
            .values()
            .for_each(|endpoint| drop(endpoint.halt(halt.clone())));
    }

    /// The totals so far, with those of earlier attempts.
    pub fn usage(&self) -> Usage {
        self.shared.ledger.totals()
    }

    /// Whether what is left of the budget covers this much more.
    pub fn can_afford(&self, more: Usage) -> bool {
        self.shared.ledger.can_afford(more)
    }

    /// What was changed to suit a model, and what else its user should know, one sentence each.
    pub fn notices(&self) -> Vec<String> {
        let mut notices = Vec::new();
        for model in self.models() {
            let served = &model.0.served;
            let mut said = lock(&served.notices).clone();
            for profile in lock(&served.profiles).values() {
                said.extend(profile.changes().0.iter().filter_map(Change::notice));
            }
            let abandoned = served.abandoned.load(Relaxed);
            if abandoned > 0 {
                said.insert(format!("left {} unanswered that may be billed, so the tokens and the cost include an estimate", count(abandoned, "attempt")));
            }
            notices.extend(said.iter().map(|words| format!("{} {words}", model.name())));
        }
        notices.sort();
        notices.dedup();
        notices
    }

    /// What a dry run would have asked of each model.
    pub fn forecasts(&self) -> Vec<Forecast> {
        self.shared.rehearsal.as_ref().map_or_else(Vec::new, |dry| lock(dry).forecasts.clone())
    }

    /// Submits the queued requests, and gives their number.
    pub async fn submit_batches(&self) -> Result<usize, Halt> {
        let mut submitted = 0;
        for model in self.models() {
            submitted += model.0.submit_batches().await?;
        }
        Ok(submitted)
    }

    /// Stores the results of finished batches, and gives the number of requests still pending.
    /// It knows the batches of the models made so far.
    pub async fn collect_batches(&self) -> Result<usize, Halt> {
        let mut models = self.models();
        models.sort_by_key(|model| model.0.served.fingerprint);
        models.dedup_by_key(|model| model.0.served.fingerprint);
        let mut pending = 0;
        for model in models {
            pending += model.0.collect_batches().await?;
        }
        Ok(pending)
    }

    fn models(&self) -> Vec<Model> {
        lock(&self.registry).models.clone()
    }
}
