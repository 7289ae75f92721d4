//! Sends identical requests that are in flight together only once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::OnceCell;

use crate::cache::Key;
use crate::lock;

pub(crate) struct Flights<T>(Mutex<HashMap<Key, Arc<OnceCell<T>>>>);

impl<T> Default for Flights<T> {
    fn default() -> Self {
        Flights(Mutex::default())
    }
}

impl<T: Clone> Flights<T> {
    /// The outcome, and whether this caller did the work. If the one doing it is cancelled,
    /// another takes over.
    pub async fn share(&self, key: Key, work: impl Future<Output = T>) -> (T, bool) {
        let seat =
            Seat { flights: self, key, cell: Some(lock(&self.0).entry(key).or_default().clone()) };
        let mut worked = false;
        let cell = seat.cell.as_ref().expect("the cell is taken only when the seat is dropped");
        let outcome = cell.get_or_init(|| {
            worked = true;
            work
        });
        (outcome.await.clone(), worked)
    }
}

struct Seat<'a, T> {
    flights: &'a Flights<T>,
    key: Key,
    cell: Option<Arc<OnceCell<T>>>,
}

impl<T> Drop for Seat<'_, T> {
    fn drop(&mut self) {
        // Counts change only under the lock, so exactly one seat sees itself as the last.
        let mut flights = lock(&self.flights.0);
        self.cell = None;
        if flights.get(&self.key).is_some_and(|cell| Arc::strong_count(cell) == 1) {
            flights.remove(&self.key);
        }
    }
}
