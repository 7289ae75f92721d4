//! Judge calls through the providers' batch APIs.
//!
//! A request is queued on disk, submitted as part of a job, and collected into the cache under a
//! key of its own. The judge that next asks for it takes it from there, and is charged for it.

mod api;
mod collect;
mod operation;
mod queue;

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;

use evalpipe_core::Usage;
use evalpipe_providers::apis::to_bytes;
use serde::{Deserialize, Serialize};

use super::chat::{Chat, Route};
use super::send::Call;
use super::{Inner, Judgement, Usable};
use crate::adapt::{Changes, Sending};
use crate::cache::Key;
use crate::pricing::BATCH_FACTOR;
use crate::{CallError, Halt, HaltKind, Meter, Reply, ReplyCache, RowFault, lock};
use queue::Queue;

#[derive(Default)]
pub(crate) struct Batches {
    /// Set once the jobs of earlier attempts have been taken up.
    restored: tokio::sync::OnceCell<()>,
    /// Queued or submitted, and not yet collected.
    pending: Mutex<HashSet<Key>>,
    queues: Mutex<Vec<Queue>>,
    jobs: tokio::sync::Mutex<Vec<Job>>,
    /// Failures already reported, which only a later invocation asks for again.
    reported: Mutex<HashMap<Key, RowFault>>,
    /// The most requests to keep pending, once the provider's queue has refused more.
    room: Mutex<Option<usize>>,
}

/// The code with which OpenAI and Azure refuse a batch that their queue has no room for.
const QUEUE_IS_FULL: &str = "token_limit_exceeded";

/// What a run's note holds for one model.
#[derive(Default, Serialize, Deserialize)]
struct Saved {
    jobs: Vec<Job>,
    #[serde(default)]
    room: Option<usize>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Job {
    /// Absent from just before the submission until the provider confirms it.
    id: Option<String>,
    /// The uploaded file, where the provider takes one.
    file: Option<String>,
    /// Seconds since 1970.
    submitted: i64,
    requests: usize,
    /// The note that holds its [`Manifest`].
    manifest: String,
    /// What this invocation has counted against its budget for it.
    #[serde(skip)]
    estimate: Usage,
}

/// The requests of a job: each key in hexadecimal, and which of the `forms` it was sent in.
#[derive(Default, Serialize, Deserialize)]
struct Manifest {
    requests: HashMap<String, usize>,
    forms: Vec<Sending>,
}

#[derive(Serialize, Deserialize)]
enum Collected {
    Reply(Box<Reply>),
    Fault(RowFault),
}

impl Manifest {
    fn load(job: &Job, cache: &dyn ReplyCache) -> Manifest {
        read_note(cache, &job.manifest)
    }

    fn keys(&self) -> impl Iterator<Item = Key> {
        self.requests.keys().filter_map(|id| parse_key(id))
    }
}

fn read_note<T: Default + serde::de::DeserializeOwned>(cache: &dyn ReplyCache, name: &str) -> T {
    cache.note(name).and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

fn parse_key(id: &str) -> Option<Key> {
    blake3::Hash::from_hex(id).ok().map(Key::from)
}

fn collected_key(key: &Key) -> Key {
    blake3::keyed_hash(key, b"collected").into()
}

impl Inner {
    fn note(&self) -> String {
        format!("batches/{}", evalpipe_core::digest(&self.served.fingerprint))
    }

    /// Takes up the jobs of earlier attempts, and what they had learnt about the queue. This waits
    /// for the first use, since a model is made before it is known which run is being resumed.
    async fn restored(&self) -> &Batches {
        let (batches, cache) = (&self.served.batches, &*self.shared.cache);
        let restore = async || {
            let Saved { jobs, room } = read_note(cache, &self.note());
            *lock(&batches.room) = room;
            for job in &jobs {
                lock(&batches.pending).extend(Manifest::load(job, cache).keys());
            }
            *batches.jobs.lock().await = jobs;
        };
        batches.restored.get_or_init(restore).await;
        batches
    }

    pub async fn judge_in_batch(
        &self,
        chat: &mut Chat<'_>,
        usable: Usable<'_>,
        meter: &Meter,
    ) -> Result<Judgement, CallError> {
        let batches = self.restored().await;
        for (key, changes) in Vec::from_iter(chat.earlier_forms()) {
            if let Some(reply) = self.take_collected(key, usable, meter).await? {
                return Ok((reply, changes));
            }
        }
        if let Some(judgement) = self.try_directly(chat, usable, meter).await? {
            return Ok(judgement);
        }
        (chat.route, chat.untried) = (Route::Batch, Changes::default());
        let (_, body) = chat.request()?;
        let key = chat.key_with(&chat.sent.changes);
        // The real cost is known only after this invocation, so the budget gets the estimate.
        let estimate = self.pricing.estimate(chat.estimate(), BATCH_FACTOR);
        let is_full = || {
            let room = [*lock(&batches.room), self.settings.batch_size].into_iter().flatten().min();
            room.is_some_and(|room| lock(&batches.pending).len() >= room)
        };
        // A request that finds no room is asked for again in the next round.
        if !is_full() {
            let reservation = self.shared.ledger.reserve(estimate.cost).await?;
            self.enqueue(&key, &body, chat.sent.clone(), estimate)?;
            lock(&batches.pending).insert(key);
            reservation.spend(estimate);
        }
        Err(CallError::Deferred)
    }

    /// What a batch gave for this key. `None` if the request is in none.
    async fn take_collected(
        &self,
        key: Key,
        usable: Usable<'_>,
        meter: &Meter,
    ) -> Result<Option<Reply>, CallError> {
        let (batches, cache) = (&self.served.batches, &self.shared.cache);
        if let Some(fault) = lock(&batches.reported).get(&key) {
            return Err(fault.clone().into());
        }
        match cache.get(&collected_key(&key)).and_then(|bytes| serde_json::from_slice(&bytes).ok())
        {
            Some(Collected::Reply(reply)) => {
                self.charge(reply.usage, meter);
                cache.put(key, to_bytes(&reply), usable(&reply)).await;
                Ok(Some(*reply))
            }
            Some(Collected::Fault(fault)) => {
                if fault.kind == crate::FaultKind::Exhausted {
                    lock(&batches.reported).insert(key, fault.clone());
                    cache.put(collected_key(&key), b"null".to_vec(), false).await;
                }
                Err(fault.into())
            }
            None if lock(&batches.pending).contains(&key) => Err(CallError::Deferred),
            None => Ok(None),
        }
    }

    /// Sends the first request with these parameters directly, since a batch would take a day to
    /// show what the model refuses. `None` if there is no need, or if the server takes only batches.
    async fn try_directly(
        &self,
        chat: &mut Chat<'_>,
        usable: Usable<'_>,
        meter: &Meter,
    ) -> Result<Option<Judgement>, CallError> {
        let profile = chat.profile.clone();
        let mut was_tried = profile.was_tried.lock().await;
        if *was_tried || profile.is_proven() {
            return Ok(None);
        }
        chat.route = Route::Trial;
        match self.judge_directly(chat, usable, meter).await {
            Err(CallError::Deferred) => {
                *was_tried = true;
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    /// Answers a queue that had no room for `job` with half as many requests at a time.
    /// `false` if there is nothing left to halve.
    fn halve(&self, job: &Job) -> bool {
        let half = Some(job.requests / 2).filter(|half| *half > 0);
        let mut room = lock(&self.served.batches.room);
        *room = half.map(|half| half.min(room.unwrap_or(half)));
        self.shared.ledger.refund(job.estimate);
        self.notice("had no room in its queue for a batch, so smaller ones went in turn. `batch_size` sets their size");
        half.is_some()
    }

    pub async fn submit_batches(&self) -> Result<usize, Halt> {
        let batches = self.restored().await;
        let mut jobs = batches.jobs.lock().await;
        let mut submitted = 0;
        loop {
            let Some(mut queue) = lock(&batches.queues).pop() else { return Ok(submitted) };
            let outcome = self.submit(&mut queue, &mut jobs).await;
            if outcome.is_err() && !jobs.iter().any(|job| job.manifest == queue.name) {
                self.release(&queue.manifest);
            }
            submitted += outcome?;
        }
    }

    async fn submit(&self, queue: &mut Queue, jobs: &mut Vec<Job>) -> Result<usize, Halt> {
        queue.close().map_err(|error| self.disk_halt(&error))?;
        let mut job = Job {
            id: None,
            file: self.upload(queue).await?,
            submitted: jiff::Timestamp::now().as_second(),
            requests: queue.manifest.requests.len(),
            manifest: queue.name.clone(),
            estimate: queue.estimate,
        };
        // Saved first, so that after a crash the job is looked for and not submitted again.
        self.shared.cache.set_note(&job.manifest, to_bytes(&queue.manifest)).await;
        jobs.push(job.clone());
        self.save(jobs).await;
        let created = self.create(&job, queue, jobs).await;
        jobs.pop();
        match created {
            Ok(Ok(id)) => job.id = Some(id),
            Ok(Err(halt)) => {
                let goes_on = self.halve(&job);
                self.save(jobs).await;
                self.delete_upload(&job).await;
                self.release(&queue.manifest);
                return if goes_on { Ok(0) } else { Err(halt) };
            }
            Err(halt) if halt.kind == HaltKind::EndpointDown => {
                jobs.push(job);
                return Err(halt);
            }
            Err(halt) => {
                self.save(jobs).await;
                self.delete_upload(&job).await;
                return Err(halt);
            }
        }
        let requests = job.requests;
        jobs.push(job);
        self.save(jobs).await;
        Ok(requests)
    }

    async fn save(&self, jobs: &[Job]) {
        let saved = Saved { jobs: jobs.to_vec(), room: *lock(&self.served.batches.room) };
        self.shared.cache.set_note(&self.note(), to_bytes(&saved)).await;
    }

    /// Lets the requests be queued again, unless they have been collected.
    fn release(&self, manifest: &Manifest) {
        let mut pending = lock(&self.served.batches.pending);
        manifest.keys().for_each(|key| _ = pending.remove(&key));
    }

    fn disk_halt(&self, error: &std::io::Error) -> Halt {
        let message = format!("cannot write a batch to the temporary folder: {error}");
        Halt { message, kind: HaltKind::EndpointDown }
    }
}
