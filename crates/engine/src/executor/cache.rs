//! The store's reply cache, as models reach it.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};

use evalpipe_llm::ReplyCache;
use evalpipe_store::Cache;
use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};

/// A cache that is opened late, because models are planned before there is a run to open it for.
#[derive(Default)]
pub(crate) struct RunCache {
    open: RwLock<Option<Arc<Cache>>>,
    /// The keys of the replies that were found or added, while that is being noted.
    used: Mutex<Option<HashSet<[u8; 32]>>>,
}

impl RunCache {
    pub fn set(&self, cache: Option<Cache>) {
        *self.open.write().unwrap_or_else(PoisonError::into_inner) = cache.map(Arc::new);
    }

    pub fn used(&self) -> MutexGuard<'_, Option<HashSet<[u8; 32]>>> {
        self.used.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn note_use(&self, key: [u8; 32]) {
        if let Some(used) = &mut *self.used() {
            used.insert(key);
        }
    }

    fn current(&self) -> Option<Arc<Cache>> {
        self.open.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl ReplyCache for RunCache {
    fn get(&self, key: &[u8; 32]) -> Option<Vec<u8>> {
        self.current()?.get(key).inspect(|_| self.note_use(*key))
    }

    fn put(&self, key: [u8; 32], value: Vec<u8>, lasting: bool) -> BoxFuture<'static, ()> {
        self.note_use(key);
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
