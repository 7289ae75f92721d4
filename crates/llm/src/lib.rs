//! Talking to models: providers, pacing, retries, caching and batches.
//!
//! [`Clients`] holds what a run's models share. Each [`Model`] is a cheap handle made from it.

mod cache;
mod clients;
mod error;
mod message;
mod meter;
mod settings;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use cache::{MemoryCache, ReplyCache};
pub use clients::{Budget, Clients, Forecast, Model, http_client_builder};
pub use error::{CallError, FaultKind, Halt, HaltKind, RowFault, Severities};
pub use message::{Content, Finish, Image, Message, Part, Reply, Request, TokenLogprob};
pub use meter::{Exchange, Meter};
pub use settings::{ModelSettings, Provider, Timeout};

/// No lock here guards an invariant that a panic elsewhere could break.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
