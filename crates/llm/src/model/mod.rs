//! A handle on one model, and each kind of call that it makes.

mod batch;
mod chat;
mod clients;
mod embed;
mod forecast;
mod moderate;
mod send;

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use evalpipe_core::{FILTERED, OptionError, Usage};
use evalpipe_providers::address::Address;
use evalpipe_providers::apis::{Api, ChatApi, to_bytes};
use evalpipe_providers::parameters::limit;
use evalpipe_providers::tokens::Tokens;
use futures::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use self::batch::Batches;
use self::chat::{Asked, Chat};
use self::clients::Shared;
use self::embed::Gathering;
use self::send::{Call, Sent};
use crate::access::Access;
use crate::adapt::{Change, Changes};
use crate::cache::Key;
use crate::endpoint::Endpoint;
use crate::patience::Timing;
use crate::pricing::Pricing;
use crate::profile::Profile;
use crate::prompt_cache::SystemTexts;
use crate::snapshots::Snapshots;
use crate::{
    CallError, FaultKind, Finish, Halt, HaltKind, Meter, ModelSettings, OpenAiApi, Provider, Reply,
    Request, RowFault, lock,
};

pub use self::clients::Clients;
pub use self::forecast::Forecast;

/// The least room that a reply gets when it was cut off by a limit which the user did not set.
const ROOMY_LIMIT: u64 = 16_384;
/// Every model that can think takes this limit.
const SAFE_LIMIT: u64 = 64_000;

pub(crate) type Usable<'a> = &'a (dyn Fn(&Reply) -> bool + Sync);

/// A judge's reply, and the changes with which it was asked for.
pub(crate) type Judgement = (Reply, Changes);

/// A model with its settings. Clones share everything.
#[derive(Clone)]
pub struct Model(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub shared: Arc<Shared>,
    pub endpoint: Arc<Endpoint>,
    pub served: Arc<Served>,
    pub settings: ModelSettings,
    pub name: String,
    pub identity: String,
    pub address: Address,
    pub access: Access,
    pub timeout: Option<Duration>,
    pub concurrency: usize,
    pub slots: Semaphore,
    pub gathering: Mutex<Gathering>,
    pub pricing: Pricing,
    /// Of the calls that are no chats.
    pub timing: Mutex<Timing>,
}

/// What all settings that name the same model at the same endpoint share.
#[derive(Default)]
pub(crate) struct Served {
    /// Stands for the endpoint and the model in cache keys.
    pub fingerprint: Key,
    pub profiles: Mutex<HashMap<Key, Arc<Profile>>>,
    pub system_texts: Mutex<SystemTexts>,
    /// What the user is told beside the changes, each to follow the model's name.
    pub notices: Mutex<BTreeSet<String>>,
    pub abandoned: AtomicUsize,
    pub wait_reported: Mutex<Option<Instant>>,
    pub batches: Batches,
    pub snapshots: Mutex<Snapshots>,
    /// Set when the endpoint does not know this model. Its other models go on.
    pub unknown: OnceLock<Halt>,
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Model").field(&self.identity()).finish()
    }
}

impl Model {
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The provider and the name, as in `openai/gpt-6-luna`.
    pub fn identity(&self) -> &str {
        &self.0.identity
    }

    pub fn provider(&self) -> Provider {
        self.0.settings.provider
    }

    /// Its identity and its parameters, which together decide what it replies.
    pub fn configuration(&self) -> String {
        if self.parameters().is_empty() {
            return self.identity().to_owned();
        }
        let mut parameters = serde_json::Value::from(self.parameters().clone());
        parameters.sort_all_objects();
        format!("{} {parameters}", self.identity())
    }

    /// What every request carries unless its prompt says otherwise.
    pub fn parameters(&self) -> &serde_json::Map<String, serde_json::Value> {
        &self.0.settings.parameters
    }

    pub fn concurrency(&self) -> usize {
        self.0.concurrency
    }

    /// Whether its calls wait in a provider's batch.
    pub fn is_batched(&self) -> bool {
        self.0.settings.batch
    }

    /// Refuses a media type, such as `application/pdf`, that the provider's API cannot carry.
    /// The model itself may still lack the sense for it.
    pub fn check_media(&self, media_type: &str) -> Result<(), String> {
        let api = self.0.chat_api(self.is_on_responses()).map_err(|halt| halt.message)?;
        self.0.check_media(api, media_type)
    }

    /// Whether its settings choose OpenAI's Responses API.
    pub fn is_on_responses(&self) -> bool {
        self.0.settings.api == Some(OpenAiApi::Responses)
    }

    /// Refuses a `max_cost` that could not be kept, because the price of its replies is unknown.
    pub fn check_output_price(&self) -> Result<(), OptionError> {
        let model = &*self.0;
        let is_priced =
            model.pricing.estimate(Tokens { output: 1, ..Tokens::default() }, 1.0).cost.is_some();
        let lacks_price = !is_priced && model.settings.input_price.is_some();
        if lacks_price && model.shared.ledger.budget.max_cost.is_some() {
            return Err(OptionError::general(format!(
                "`max_cost` needs the `output_price` of `{}`",
                model.name
            )));
        }
        Ok(())
    }

    /// Whether the model is known to give no log-probabilities for such a judge's request.
    pub fn lacks_logprobs(&self, request: &Request) -> bool {
        let chat = Chat::new(&self.0, request, Asked::Judge { sample: 0 });
        chat.is_ok_and(|chat| chat.profile.changes().has(&Change::Without("logprobs".into())))
    }

    /// Whether recent fresh replies bore this snapshot's name.
    pub fn is_current(&self, snapshot: &str) -> bool {
        lock(&self.0.served.snapshots).is_current(snapshot)
    }

    /// From now on, a cached judgement is used only if its snapshot is known to be current.
    pub fn require_current(&self) {
        lock(&self.0.served.snapshots).needs_proof = true;
    }

    /// Takes it as known that this snapshot answers, as the journal of a resumed run shows.
    pub fn note_current(&self, snapshot: &str) {
        lock(&self.0.served.snapshots).saw(snapshot);
    }

    /// Asks the system under test: never cached, shared or put in a batch. A refusal, or a block by
    /// the provider's filter, is its answer. A reply is cut off only by the caller's own token limit.
    pub async fn generate(&self, request: &Request, meter: &Meter) -> Result<Reply, CallError> {
        self.generate_from(request, &mut None, meter).await
    }

    /// The same, in a way that can be continued after a halt. `cut_off` is set to the usage of a
    /// reply that was cut off. If it is set already, the request is at once sent with more room.
    /// The second reply's cost then covers both calls.
    pub async fn generate_from(
        &self,
        request: &Request,
        cut_off: &mut Option<Usage>,
        meter: &Meter,
    ) -> Result<Reply, CallError> {
        let model = &*self.0;
        if cut_off.is_none() {
            let chat = Chat::new(model, request, Asked::SystemUnderTest)?;
            let own_limit = limit(&chat.parameters);
            model.rehearse(None, chat.estimate(), Some((request, own_limit)))?;
            let reply = model.answer(chat, meter).await?;
            if reply.finish != Finish::Length || own_limit.is_some() {
                return Ok(reply);
            }
            *cut_off = Some(reply.usage);
        }
        let first = cut_off.unwrap_or_default();
        let (mut roomy, used) = (request.clone(), first.output_tokens);
        let limit = (4 * used).clamp(ROOMY_LIMIT, SAFE_LIMIT).max(2 * used);
        roomy.parameters.insert("max_tokens".into(), limit.into());
        let detail =
            match model.answer(Chat::new(model, &roomy, Asked::SystemUnderTest)?, meter).await {
                Ok(again) if again.finish == Finish::Length => {
                    format!("also with a limit of {limit} tokens")
                }
                Err(CallError::Row(fault)) if fault.kind != FaultKind::Exhausted => {
                    format!("and with more room {fault}")
                }
                Err(error) => return Err(error),
                Ok(mut again) => {
                    again.usage.cost = again.usage.cost.zip(first.cost).map(|(a, b)| a + b);
                    return Ok(again);
                }
            };
        let message = format!(
            "the reply of {} was cut off, {detail}. To score such replies, set `max_tokens`",
            model.name
        );
        Err(CallError::Row(RowFault::new(FaultKind::CutOff, message)))
    }

    /// Asks a judge, unless the same request and `sample` was answered before or is in flight.
    /// A reply that is not `usable` is remembered for this run only.
    pub async fn judge(
        &self,
        request: &Request,
        sample: u32,
        usable: &(dyn Fn(&Reply) -> bool + Sync),
        meter: &Meter,
    ) -> Result<Reply, CallError> {
        let model = &*self.0;
        let request = &*request.redacted(&model.shared.env.secrets);
        let mut chat = Chat::new(model, request, Asked::Judge { sample })?;
        let key = chat.key;
        model.rehearse(Some(key), chat.estimate(), Some((request, limit(&chat.parameters))))?;
        let ask = async {
            // A batch's replies arrive through the cache, so there they cannot be told from old ones.
            let is_allowed = |reply: &Reply| {
                model.settings.batch || lock(&model.served.snapshots).allows(&reply.model)
            };
            let cached = |(key, changes)| Some((model.cached(&key).filter(is_allowed)?, changes));
            if let Some(known) = chat.earlier_forms().find_map(cached) {
                model.count_cached(meter);
                return Ok(known);
            }
            if model.settings.batch {
                return model.judge_in_batch(&mut chat, usable, meter).boxed().await;
            }
            model.judge_directly(&mut chat, usable, meter).boxed().await
        };
        let (outcome, asked) = model.shared.judgements.share(key, ask).await;
        let (reply, changes) = outcome.inspect_err(|error| chat.record_failure(error, meter))?;
        if !asked {
            model.count_cached(meter);
        }
        chat.record(&changes, Ok(&reply), meter);
        Ok(reply)
    }
}

impl Sent<'_, Reply> {
    fn reply(&self) -> Reply {
        Reply { usage: self.usage, latency: self.latency, ..self.output.clone() }
    }
}

impl Inner {
    async fn answer(&self, mut chat: Chat<'_>, meter: &Meter) -> Result<Reply, CallError> {
        let reply = match self.send(&mut chat, meter).boxed().await {
            Ok(sent) => sent.reply(),
            Err(CallError::Row(RowFault { kind: FaultKind::Filtered { .. }, .. })) => {
                Reply { text: FILTERED.to_owned(), finish: Finish::Filtered, ..Reply::default() }
            }
            Err(error) => {
                chat.record_failure(&error, meter);
                return Err(error);
            }
        };
        let mut shown = reply.clone();
        shown.redact(&self.shared.env.secrets);
        chat.record(&chat.sent.changes, Ok(&shown), meter);
        Ok(reply)
    }

    /// Sends a judge's request, and caches the reply under the form in which it went.
    pub async fn judge_directly(
        &self,
        chat: &mut Chat<'_>,
        usable: Usable<'_>,
        meter: &Meter,
    ) -> Result<Judgement, CallError> {
        let sent = self.send(chat, meter).await?;
        let (reply, cache) = (sent.reply(), &*self.shared.cache);
        lock(&self.served.snapshots).saw(&reply.model);
        let stored = cache.put(chat.key_with(&chat.sent.changes), to_bytes(&reply), usable(&reply));
        futures::join!(chat.profile.save(cache), stored);
        Ok((reply, chat.sent.changes.clone()))
    }

    pub fn api(&self) -> &'static Api {
        self.settings.provider.api()
    }

    pub fn chat_api(&self, is_responses: bool) -> Result<&'static ChatApi, Halt> {
        let api = if is_responses { self.api().responses } else { (self.api().chat)(&self.name) };
        api.ok_or_else(|| self.cannot("chat"))
    }

    pub fn check_media(&self, api: &ChatApi, media_type: &str) -> Result<(), String> {
        if api.takes(media_type) {
            return Ok(());
        }
        let taken = api.media.join(", ").replace("/,", "/*,");
        Err(format!("{} cannot be sent {media_type}. Its API takes {taken}", self.identity))
    }

    pub fn cannot(&self, what: &str) -> Halt {
        let detail = format!("{} has no {what} API", self.settings.provider.name());
        self.halt(HaltKind::UnknownModel, &detail)
    }

    /// A cache key for something that is asked of this model.
    pub fn key(&self, asked: &impl Serialize) -> Key {
        blake3::keyed_hash(&self.served.fingerprint, &to_bytes(asked)).into()
    }

    /// A damaged entry counts as absent.
    fn cached<T: DeserializeOwned>(&self, key: &Key) -> Option<T> {
        serde_json::from_slice(&self.shared.cache.get(key)?).ok()
    }

    pub fn recall<T: DeserializeOwned>(&self, key: &Key, meter: &Meter) -> Option<T> {
        let known = self.cached(key)?;
        self.count_cached(meter);
        Some(known)
    }

    pub fn count_cached(&self, meter: &Meter) {
        lock(&self.endpoint.health).answered_before = true;
        self.charge(Usage { cached: 1, ..Usage::default() }, meter);
    }

    pub fn profile(&self, key: Key) -> Arc<Profile> {
        let load = || Arc::new(Profile::load(key, &*self.shared.cache));
        lock(&self.served.profiles).entry(key).or_insert_with(load).clone()
    }

    /// Tells the user something about the model, once, in the run's notes.
    pub fn notice(&self, words: impl Into<String>) {
        lock(&self.served.notices).insert(words.into());
    }
}
