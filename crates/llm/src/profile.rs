//! What has been learnt about a model under one set of parameters.
//!
//! A model may take a temperature at one effort and refuse it at another, so nothing that is learnt
//! from one set is applied to a different one.

use std::sync::Mutex;

use evalpipe_providers::apis::to_bytes;
use serde::{Deserialize, Serialize};

use crate::adapt::Changes;
use crate::cache::Key;
use crate::patience::Timing;
use crate::{ReplyCache, lock};

pub(crate) struct Profile {
    pub key: Key,
    pub timing: Mutex<Timing>,
    /// Whether a direct call has been tried before a batch. It is held during that call.
    pub was_tried: tokio::sync::Mutex<bool>,
    learnt: Mutex<Learnt>,
    saved: Mutex<Learnt>,
}

/// What later runs find in the cache.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Learnt {
    changes: Changes,
    /// Whether the model has answered a request with these changes.
    is_proven: bool,
}

impl Profile {
    pub fn load(key: Key, cache: &dyn ReplyCache) -> Profile {
        let saved = cache.get(&key).and_then(|bytes| serde_json::from_slice::<Learnt>(&bytes).ok());
        let saved = saved.unwrap_or_default();
        let (timing, was_tried) = Default::default();
        Profile {
            key,
            timing,
            was_tried,
            learnt: Mutex::new(saved.clone()),
            saved: Mutex::new(saved),
        }
    }

    pub fn changes(&self) -> Changes {
        lock(&self.learnt).changes.clone()
    }

    pub fn is_proven(&self) -> bool {
        lock(&self.learnt).is_proven
    }

    pub fn learn(&self, changes: &Changes) {
        lock(&self.learnt).changes.merge(changes);
    }

    /// Takes up the changes of a request that was answered.
    pub fn prove(&self, changes: &Changes) {
        let mut learnt = lock(&self.learnt);
        learnt.changes.merge(changes);
        learnt.is_proven = true;
    }

    /// Keeps anything new for later runs.
    pub async fn save(&self, cache: &dyn ReplyCache) {
        let write = {
            let (learnt, mut saved) = (lock(&self.learnt), lock(&self.saved));
            if *learnt == *saved {
                return;
            }
            saved.clone_from(&learnt);
            cache.put(self.key, to_bytes(&*learnt), true)
        };
        write.await;
    }
}
