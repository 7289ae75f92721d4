//! Results that take a while to compute, kept for the next request.

use std::sync::{Arc, Mutex};

use evalpipe_core::Result;
use evalpipe_store::Summary;
use indexmap::IndexMap;

use super::app::lock;

/// Holds the `N` most recently used values.
pub struct Memo<T, const N: usize>(Mutex<IndexMap<String, Arc<T>>>);

impl<T, const N: usize> Default for Memo<T, N> {
    fn default() -> Self {
        Memo(Mutex::default())
    }
}

impl<T, const N: usize> Memo<T, N> {
    pub fn get(&self, key: String, compute: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let known = lock(&self.0).get(&key).cloned();
        let value = known.map_or_else(|| compute().map(Arc::new), Ok)?;
        let mut values = lock(&self.0);
        values.shift_remove(&key);
        values.insert(key, value.clone());
        if values.len() > N {
            values.shift_remove_index(0);
        }
        Ok(value)
    }
}

/// A key that changes whenever the run's results do, as on a resume.
pub fn stamp(run: &Summary) -> String {
    format!("{} {} {:?}", run.id, run.status, run.ended)
}
