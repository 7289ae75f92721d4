//! Calling models: pacing, retries, adapting, caching, batches and cost.
//!
//! [`Clients`] holds what a run's models share. Each [`Model`] is a cheap handle made from it.
//! What differs between providers is in `evalpipe-providers`.

mod access;
mod adapt;
mod cache;
mod endpoint;
mod flights;
mod health;
mod http;
mod ledger;
mod meter;
mod model;
mod pacing;
mod patience;
mod pricing;
mod profile;
mod prompt_cache;
mod snapshots;
mod truncation;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use access::is_secret_header;
pub use cache::{MemoryCache, ReplyCache};
pub use evalpipe_providers::apis::Provider;
pub use evalpipe_providers::error::{CallError, FaultKind, Halt, HaltKind, RowFault, Severities};
pub use evalpipe_providers::message::{
    Audio, Content, Echo, File, Finish, Image, Message, Part, Reply, Request, TokenLogprob,
};
pub use evalpipe_providers::prices::{listed_cost, prices_date};
pub use evalpipe_providers::settings::{ModelSettings, OpenAiApi, Timeout};
pub use evalpipe_providers::stream::{Assembled, StreamEvent, assemble};
pub use ledger::Budget;
pub use meter::{Exchange, Meter};
pub use model::{Clients, Forecast, Model};
pub use snapshots::Snapshots;

/// No lock here guards an invariant that a panic elsewhere could break.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
