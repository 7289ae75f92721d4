//! Where paid replies are kept.

use std::collections::HashMap;
use std::sync::Mutex;

use futures::future::{BoxFuture, FutureExt, ready};

use crate::lock;

pub(crate) type Key = [u8; 32];

/// Replies by the hash of what was asked, and a run's notes on its batches.
pub trait ReplyCache: Send + Sync {
    fn get(&self, key: &[u8; 32]) -> Option<Vec<u8>>;

    /// Replaces any earlier value, and resolves once the write is committed. An entry that is not
    /// `lasting` is visible only to the same run and its resumes.
    fn put(&self, key: [u8; 32], value: Vec<u8>, lasting: bool) -> BoxFuture<'static, ()>;

    /// A named value that belongs to the run.
    fn note(&self, name: &str) -> Option<Vec<u8>>;

    /// Resolves once the write is committed.
    fn set_note(&self, name: &str, value: Vec<u8>) -> BoxFuture<'static, ()>;
}

/// A cache that ends with the process.
#[derive(Debug, Default)]
pub struct MemoryCache {
    entries: Mutex<HashMap<[u8; 32], Entry>>,
    notes: Mutex<HashMap<String, Vec<u8>>>,
}

#[derive(Clone, Debug)]
struct Entry {
    value: Vec<u8>,
    lasting: bool,
}

impl MemoryCache {
    /// What a new run would see: the lasting entries, and no notes.
    pub fn next_run(&self) -> MemoryCache {
        let mut entries = lock(&self.entries).clone();
        entries.retain(|_, entry| entry.lasting);
        MemoryCache { entries: Mutex::new(entries), notes: Mutex::default() }
    }
}

impl ReplyCache for MemoryCache {
    fn get(&self, key: &[u8; 32]) -> Option<Vec<u8>> {
        lock(&self.entries).get(key).map(|entry| entry.value.clone())
    }

    fn put(&self, key: [u8; 32], value: Vec<u8>, lasting: bool) -> BoxFuture<'static, ()> {
        lock(&self.entries).insert(key, Entry { value, lasting });
        ready(()).boxed()
    }

    fn note(&self, name: &str) -> Option<Vec<u8>> {
        lock(&self.notes).get(name).cloned()
    }

    fn set_note(&self, name: &str, value: Vec<u8>) -> BoxFuture<'static, ()> {
        lock(&self.notes).insert(name.to_owned(), value);
        ready(()).boxed()
    }
}
