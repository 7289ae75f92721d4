//! Recent outputs of one model, within a fixed amount of memory.

use std::sync::Arc;

use foldhash::HashMap;

const GENERATION_BYTES: usize = 24 << 20;

/// A key, a map's slot and an allocation's header.
const ENTRY_BYTES: usize = 96;

pub(crate) type Key = blake3::Hash;

/// When the newer generation is full it replaces the older, so what is still in use survives.
#[derive(Default)]
pub(crate) struct Cache {
    newer: HashMap<Key, Arc<[f32]>>,
    older: HashMap<Key, Arc<[f32]>>,
    newer_bytes: usize,
}

impl Cache {
    pub fn get(&mut self, key: &Key) -> Option<Arc<[f32]>> {
        if let Some(values) = self.older.remove(key) {
            self.insert(*key, values);
        }
        self.newer.get(key).cloned()
    }

    pub fn insert(&mut self, key: Key, values: Arc<[f32]>) {
        if self.newer_bytes > GENERATION_BYTES {
            self.older = std::mem::take(&mut self.newer);
            self.newer_bytes = 0;
        }
        self.newer_bytes += size_of_val(&*values) + ENTRY_BYTES;
        self.newer.insert(key, values);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_in_use_stay_and_others_go() {
        let key = |number: u32| blake3::hash(&number.to_le_bytes());
        let megabyte: Arc<[f32]> = vec![0.0; 1 << 18].into();
        let mut cache = Cache::default();
        for number in 0..500 {
            cache.insert(key(number), megabyte.clone());
            assert!(cache.get(&key(0)).is_some());
        }
        assert!(cache.get(&key(1)).is_none());
        assert!(Arc::strong_count(&megabyte) <= 2 * (GENERATION_BYTES >> 20) + 3);
    }
}
