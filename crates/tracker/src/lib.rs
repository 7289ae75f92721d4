//! The MLflow protocol, and copying stored runs to a server. `docs/tracking.md` has what is sent.
//!
//! The store is the truth and the server a copy, so live logging and catching up are one
//! operation, [`Tracker::sync`], which may be repeated or cut short at any point.

mod api;
mod artifacts;
mod baseline;
mod client;
mod credentials;
mod error;
mod fetch;
mod log;
mod names;
mod notes;
mod place;
mod prompts;
mod record;
mod series;
mod server;
mod settings;
mod state;
mod sync;
mod table;
mod traces;

use std::sync::Arc;

use evalpipe_core::{Env, OptionError};

use crate::client::Client;
use crate::server::Server;

pub use baseline::{FinishedRun, Wanted};
pub use error::{Error, Result};
pub use fetch::ServerRun;
pub use prompts::RegisteredPrompt;
pub use series::{Series, Step};
pub use settings::Settings;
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
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part.as_bytes());
    }
    hasher.finalize().to_hex()[..32].to_owned()
}
