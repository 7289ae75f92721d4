//! A handle on one model.

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use evalpipe_core::{FILTERED, Usage};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use crate::access::Access;
use crate::adapt::{self, Change, Changes};
use crate::address::Address;
use crate::batch::Batches;
use crate::cache::Key;
use crate::chat::Chat;
use crate::clients::Shared;
use crate::embed::Gathering;
use crate::endpoint::Endpoint;
use crate::providers::{Api, ChatApi, to_bytes};
use crate::send::{Call, Sent};
use crate::snapshots::Snapshots;
use crate::{
    CallError, FaultKind, Finish, Halt, HaltKind, Meter, ModelSettings, Provider, Reply, Request,
    RowFault, lock,
};

/// The least room that a reply gets when it was cut off by a limit which the user did not set.
const ROOMY_LIMIT: u64 = 16_384;

pub(crate) type Usable<'a> = &'a (dyn Fn(&Reply) -> bool + Sync);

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
}

/// What all settings that name the same model at the same endpoint share.
pub(crate) struct Served {
    /// Stands for the endpoint and the model in cache keys.
    pub fingerprint: Key,
    pub changes: Mutex<Changes>,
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

    /// The provider and the name, as in `openai/gpt-4.1-mini`.
    pub fn identity(&self) -> &str {
        &self.0.identity
    }

    pub fn provider(&self) -> Provider {
        self.0.settings.provider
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
        self.0.check_media(media_type)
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
        let model = &*self.0;
        let chat = Chat::under_test(model, request)?;
        let has_own_limit = adapt::limit(&chat.parameters).is_some();
        model.rehearse(None, chat.estimate(), Some(request))?;
        let mut reply = model.answer(chat, meter).await.inspect_err(|error| {
            meter.record_failure(request.redacted(&model.shared.env.secrets).messages, error);
        })?;
        if reply.finish == Finish::Length && !has_own_limit {
            let mut roomy = request.clone();
            let limit = (4 * reply.usage.output_tokens).max(ROOMY_LIMIT);
            roomy.parameters.insert("max_tokens".into(), limit.into());
            let cut_off = |detail: String| {
                let message = format!(
                    "the reply of {} was cut off, {detail}. To score such replies, set `max_tokens`",
                    model.name
                );
                CallError::Row(RowFault::new(FaultKind::CutOff, message))
            };
            reply = match model.answer(Chat::under_test(model, &roomy)?, meter).await {
                Ok(again) if again.finish == Finish::Length => {
                    return Err(cut_off(format!("also with a limit of {limit} tokens")));
                }
                Err(CallError::Row(fault)) if fault.kind != FaultKind::Exhausted => {
                    return Err(cut_off(format!("and with more room {fault}")));
                }
                again => again?,
            };
        }
        let (secrets, mut shown) = (&model.shared.env.secrets, reply.clone());
        shown.redact(secrets);
        meter.record(request.redacted(secrets).messages, &shown);
        Ok(reply)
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
        let request = &request.redacted(&model.shared.env.secrets);
        let chat = Chat::new(model, request)?;
        let key = model.key(&("chat", &request.messages, &chat.parameters, sample));
        model.rehearse(Some(key), chat.estimate(), Some(request))?;
        let ask = async {
            // A batch's replies arrive through the cache, so there they cannot be told from old ones.
            let is_allowed = |reply: &Reply| {
                model.settings.batch || lock(&model.served.snapshots).allows(&reply.model)
            };
            if let Some(reply) = model.cached(&key).filter(is_allowed) {
                model.count_cached(meter);
                return Ok(reply);
            }
            if model.settings.batch {
                return Box::pin(model.judge_in_batch(key, chat, usable, meter)).await;
            }
            let sent = Box::pin(model.send(chat, meter)).await?;
            let reply = sent.reply();
            lock(&model.served.snapshots).saw(&reply.model);
            model.shared.cache.put(key, to_bytes(&reply), usable(&reply)).await;
            Ok(reply)
        };
        let (reply, asked) = model.shared.judgements.share(key, ask).await;
        let reply =
            reply.inspect_err(|error| meter.record_failure(request.messages.clone(), error))?;
        if !asked {
            model.count_cached(meter);
        }
        meter.record(request.messages.clone(), &reply);
        Ok(reply)
    }
}

impl Sent<'_, Reply> {
    fn reply(&self) -> Reply {
        Reply { usage: self.usage, latency: self.latency, ..self.output.clone() }
    }
}

impl Inner {
    async fn answer(&self, chat: Chat<'_>, meter: &Meter) -> Result<Reply, CallError> {
        match Box::pin(self.send(chat, meter)).await {
            Ok(sent) => Ok(sent.reply()),
            Err(CallError::Row(RowFault { kind: FaultKind::Filtered { .. }, .. })) => Ok(Reply {
                text: FILTERED.to_owned(),
                finish: Finish::Filtered,
                ..Reply::default()
            }),
            Err(error) => Err(error),
        }
    }

    pub fn api(&self) -> &'static Api {
        self.settings.provider.api()
    }

    pub fn chat_api(&self) -> Result<&'static ChatApi, Halt> {
        self.api().chat.as_ref().ok_or_else(|| self.cannot("chat"))
    }

    pub fn check_media(&self, media_type: &str) -> Result<(), String> {
        let taken = self.api().chat.as_ref().map_or(&[][..], |api| api.media);
        let usual = match media_type.starts_with("audio/") {
            true => format!("audio/{}", crate::message::audio_format(media_type)),
            false => media_type.to_owned(),
        };
        if taken.iter().any(|kind| usual.starts_with(kind)) {
            return Ok(());
        }
        let taken = taken.join(", ").replace("/,", "/*,");
        Err(format!("{} cannot be sent {media_type}. Its API takes {taken}", self.identity))
    }

    pub fn cannot(&self, what: &str) -> Halt {
        let detail = format!("{} has no {what} API", self.settings.provider.name());
        self.halt(HaltKind::UnknownModel, &detail)
    }

    /// The key of a request as it was asked for. Adaptations are left out, since they follow from
    /// the model, and a later run must find the reply before it has learnt them.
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

    pub fn changes(&self) -> Changes {
        lock(&self.served.changes).clone()
    }

    pub fn learn(&self, change: Change) {
        lock(&self.served.changes).0.insert(change);
    }
}
