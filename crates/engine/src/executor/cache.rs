//! The store's reply cache, as models reach it.

use std::sync::{Arc, PoisonError, RwLock};

use evalpipe_llm::ReplyCache;
use evalpipe_store::Cache;
use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};

/// A cache that is opened late, because models are planned before there is a run to open it for.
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
