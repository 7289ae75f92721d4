//! The MLflow protocol, and copying stored runs to a server. `docs/tracking.md` has what is sent.
//!
//! The store is the truth and the server a copy, so live logging and catching up are one
//! operation, [`Tracker::sync`], which may be repeated or cut short at any point.

mod api;
mod artifacts;
mod baseline;
mod client;
mod credentials;
mod datasets;
mod error;
mod fetch;
mod log;
mod logged_model;
mod names;
mod notes;
mod parent;
mod place;
mod prompts;
mod record;
mod series;
mod server;
mod settings;
mod shared_cache;
mod state;
mod sync;
mod table;
mod traces;

use std::sync::Arc;

use evalpipe_core::{Env, OptionError, StableHash, interface};

use crate::client::Client;
use crate::server::Server;

pub use baseline::{FinishedRun, Wanted};
pub use datasets::{DatasetRecord, mlflow_dataset};
pub use error::{Error, Result};
pub use fetch::ServerRun;
pub use parent::DECISION;
pub use prompts::{NewPrompt, RegisteredPrompt, Registration};
pub use series::{Series, Step};
pub use settings::Settings;
pub use shared_cache::SharedCache;
pub use state::{claimed, owed};
pub use traces::{Assessment, Assessor, Trace, TracePage};

/// A handle on one tracking server. Clones share their connections.
#[derive(Clone)]
pub struct Tracker {
    client: Arc<Client>,
    /// With what the environment adds, and without credentials.
    settings: Arc<Settings>,
}

impl Tracker {
    /// `None` when no server is configured. Nothing is sent yet.
    pub fn new(settings: &Settings, env: &Env) -> Result<Option<Tracker>, OptionError> {
        let Some(server) = Server::configured(settings.uri.as_deref(), env)? else {
            return Ok(None);
        };
        let settings = Arc::new(settings.resolved(&server, env)?);
        Ok(Some(Tracker { client: Arc::new(Client::new(server, env)?), settings }))
    }

    /// The server's URI without credentials, as [`owed`] also gives it.
    pub fn uri(&self) -> &str {
        &self.client.server.uri
    }
}

/// 32 hexadecimal digits that depend on the parts alone, so that a repeated request names the
/// same thing.
fn stable_id(parts: &[&str]) -> String {
    let counted = parts
        .iter()
        .flat_map(|part| (part.len() as u64).to_le_bytes().into_iter().chain(part.bytes()));
    StableHash::of_bytes(&Vec::from_iter(counted)).hex(32)
}

/// The id of a row's trace, given the server's id for its run.
pub fn row_trace_id(run_id: &str, row_id: &str) -> String {
    format!("tr-{}", stable_id(&[run_id, row_id]))
}

/// The server, for a command that cannot do without one.
pub fn required(tracker: Option<&Tracker>) -> evalpipe_core::Result<&Tracker> {
    let unset = || {
        format!(
            "no tracking server is configured. Set MLFLOW_TRACKING_URI, or give {}",
            interface::option("tracking-uri")
        )
    };
    tracker.ok_or_else(|| evalpipe_core::Error::Input(unset()))
}
