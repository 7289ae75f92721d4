//! What the calls of one command share: clients, budget, cache, and the decision to stop.

mod cache;
mod call;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use evalpipe_config::Pipeline;
use evalpipe_core::{Env, Error, Progress, Result};
use evalpipe_llm::{Budget, Clients, Halt, HaltKind};
use evalpipe_sources::{Sources, find_sources};
use evalpipe_store::{Shard, Store};
use evalpipe_worker::Halting;
use futures::{FutureExt, StreamExt, stream};

use self::cache::RunCache;

pub use self::call::StepLog;

/// After a signal, how long calls that are already paid for get to come back.
const GRACE: Duration = Duration::from_secs(3);

/// Makes a command's calls. Any number of plans may be built on it, and they share its limits.
pub struct Executor {
    pub pipeline: Pipeline,
    pub store: Store,
    pub clients: Clients,
    pub progress: Progress,
    pub options: ExecutorOptions,
    cache: Arc<RunCache>,
    /// Once set, no function, program or endpoint is called again.
    stop: Arc<OnceLock<Halt>>,
    halt: OnceLock<Halt>,
}

#[derive(Clone, Default)]
pub struct ExecutorOptions {
    /// Needs no keys, downloads nothing, and sends nothing.
    pub is_dry: bool,
    /// Each shard gets an equal part of the rate limits and budgets.
    pub shard: Option<Shard>,
    /// In place of the pipeline's.
    pub budget: Option<Budget>,
    /// Asks every model directly, for work that cannot wait a day for a provider's batch.
    pub no_batches: bool,
    /// In place of the working directory's.
    pub store: Option<Store>,
}

impl Executor {
    pub fn new(
        pipeline: Pipeline,
        options: ExecutorOptions,
        progress: &Progress,
    ) -> Result<Arc<Executor>> {
        let Pipeline { config, env, .. } = &pipeline;
        let shards = options.shard.map_or(1, |shard| shard.count);
        let budget = options.budget.unwrap_or(Budget {
            max_cost: config.max_cost.map(|cost| cost / f64::from(shards)),
            max_requests: config.max_requests.map(|requests| requests / u64::from(shards)),
        });
        let cache = Arc::new(RunCache::default());
        let clients = if options.is_dry {
            Clients::dry_run(env.clone())
        } else {
            Clients::new(env.clone(), budget, cache.clone(), Default::default())
        };
        let store = options.store.clone().map_or_else(|| Store::here(env), Ok)?;
        let (progress, stop, halt) = (progress.clone(), Arc::default(), OnceLock::new());
        Ok(Arc::new(Executor { pipeline, store, clients, progress, options, cache, stop, halt }))
    }

    /// An executor for another version of the pipeline, which shares this one's models, budget and
    /// cache. A function or program of its own that cannot go on halts it alone.
    pub fn beside(&self, pipeline: Pipeline) -> Arc<Executor> {
        Arc::new(Executor {
            pipeline,
            store: self.store.clone(),
            clients: self.clients.clone(),
            progress: self.progress.clone(),
            options: self.options.clone(),
            cache: self.cache.clone(),
            stop: Arc::default(),
            halt: OnceLock::new(),
        })
    }

    pub fn env(&self) -> &Env {
        &self.pipeline.env
    }

    /// The data that a path, glob or address names. It blocks.
    pub(crate) fn sources(&self, path: &str, folder: &Path) -> Result<Sources> {
        find_sources(path, folder, self.env(), self.pipeline.tracker.as_ref(), &self.progress)
    }

    /// Opens the reply cache for `owner`. Without `reuse`, only its own earlier replies count.
    pub fn open_cache(&self, owner: &str, reuse: bool) -> Result<()> {
        self.cache.set(Some(self.store.cache(owner, reuse)?));
        Ok(())
    }

    /// Takes in the shared cache's replies if `reuse` holds, and from now on notes which replies are used.
    pub(crate) async fn join_shared_cache(&self, reuse: bool) -> Result<()> {
        let Some(shared) = self.pipeline.shared_cache()? else { return Ok(()) };
        *self.cache.used() = Some(Default::default());
        if reuse {
            self.progress.unless_stopped(shared.pull(&self.store)).await?;
        }
        Ok(())
    }

    /// Adds the replies that were used to the shared cache, if it was joined. Close the cache first.
    pub async fn share_replies(&self) {
        let used = self.cache.used().take();
        if let (Some(used), Ok(Some(shared))) = (used, self.pipeline.shared_cache()) {
            // After a signal they stay in the store, and the next run shares them.
            let _ =
                self.progress.unless_stopped(shared.push(&self.store, &Vec::from_iter(used))).await;
        }
    }

    /// Waits for the cache's last writes.
    pub fn close_cache(&self) {
        self.cache.set(None);
    }

    /// Notes why the work cannot go on, and gives the first such reason. Calls that have not been
    /// sent end at once, except those that already have their share of a budget.
    pub fn halt(&self, halt: &Halt) -> &Halt {
        if halt.kind != HaltKind::Budget {
            self.stop_calls(halt);
        }
        self.halt.get_or_init(|| halt.clone())
    }

    pub fn halted(&self) -> Option<&Halt> {
        self.halt.get()
    }

    /// Gives each job's result to `consume`, in order. Up to `window` are in flight, so no slow one
    /// holds up others. A job that fails ends the rest at once.
    pub async fn each<T>(
        &self,
        window: usize,
        jobs: impl Iterator<Item: Future<Output = Result<T>>>,
        mut consume: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let progress = &self.progress;
        let jobs = jobs.enumerate().take_while(|_| !progress.stop.is_cancelled());
        let numbered = |(place, job)| async move { (place, job.await) };
        let mut running = stream::iter(jobs).map(numbered).buffer_unordered(window);
        let (mut early, mut next) = (BTreeMap::new(), 0);
        while let Ok(Some((place, result))) = progress.unless_stopped(running.next()).await {
            early.insert(place, result?);
            while let Some(result) = early.remove(&next) {
                consume(result)?;
                next += 1;
            }
        }
        if progress.stop.is_cancelled() {
            return Err(self.wind_down(running.for_each(async |_| ())).await);
        }
        Ok(())
    }

    /// As [`Executor::each`], for jobs that cannot fail and results that fit in memory.
    pub async fn all<T>(
        &self,
        window: usize,
        jobs: impl Iterator<Item: Future<Output = T>>,
    ) -> Result<Vec<T>> {
        let mut results = Vec::new();
        let keep = |result| {
            results.push(result);
            Ok(())
        };
        self.each(window, jobs.map(|job| job.map(Ok)), keep).await?;
        Ok(results)
    }

    /// After a signal: sends nothing more, and waits a little for the work `in_flight`.
    pub(crate) async fn wind_down(&self, in_flight: impl Future<Output = ()>) -> Error {
        self.stop_calls(&Halt {
            message: "the run was stopped".to_owned(),
            kind: HaltKind::Budget,
        });
        // Slower calls are given up.
        let _ = tokio::time::timeout(GRACE, in_flight).await;
        Error::Stopped(None)
    }

    /// For a function, program or endpoint that this executor calls.
    pub(crate) fn halting(&self) -> Halting {
        Halting::new(self.stop.clone())
    }

    fn stop_calls(&self, halt: &Halt) {
        self.clients.stop(halt.clone());
        self.stop.get_or_init(|| halt.clone());
    }
}
