//! Talking to models: providers, pacing, retries, caching and batches.
//!
//! [`Clients`] holds what a run's models share. Each [`Model`] is a cheap handle made from it.

mod access;
mod adapt;
mod address;
mod batch;
mod cache;
mod chat;
mod clients;
mod embed;
mod endpoint;
mod error;
mod failure;
mod flights;
mod forecast;
mod health;
mod http;
mod ledger;
mod message;
mod meter;
mod model;
mod moderate;
mod pacing;
mod prices;
mod providers;
mod redact;
mod send;
mod settings;
mod snapshots;
mod stream;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use access::is_secret_header;
pub use cache::{MemoryCache, ReplyCache};
pub use clients::Clients;
pub use error::{CallError, FaultKind, Halt, HaltKind, RowFault, Severities};
pub use forecast::Forecast;
pub use ledger::Budget;
pub use message::{
    Audio, Content, Echo, File, Finish, Image, Message, Part, Reply, Request, TokenLogprob,
};
pub use meter::{Exchange, Meter};
pub use model::Model;
pub use prices::listed_cost;
pub use providers::Provider;
pub use settings::{ModelSettings, Timeout};
pub use snapshots::Snapshots;
pub use stream::{Assembled, StreamEvent, assemble};

/// No lock here guards an invariant that a panic elsewhere could break.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
