//! Microsoft Entra tokens, through the `az` command.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use evalpipe_core::{Env, excerpt};
use serde_json::Value as Json;
use tokio::process::Command;
use tokio::sync::Mutex;

use crate::lock;

const DEADLINE: Duration = Duration::from_secs(30);
/// A token is renewed this long before it expires.
const MARGIN: Duration = Duration::from_secs(120);

/// The signed-in user's token for one scope, fetched on first use and renewed as it expires.
pub struct AzureToken {
    program: PathBuf,
    scope: String,
    env: Env,
    held: Mutex<Option<(Result<String, String>, Instant)>>,
    latest: std::sync::Mutex<Option<String>>,
}

impl AzureToken {
    /// `None` unless `az` is on the `PATH` of `env`. Runs nothing.
    pub fn new(env: &Env, scope: &str) -> Option<AzureToken> {
        let name = if cfg!(windows) { "az.cmd" } else { "az" };
        let folders = std::env::split_paths(env.get("PATH").or(env.get("Path"))?);
        let mut candidates = folders.filter(|folder| folder.is_absolute()).map(|f| f.join(name));
        let program = candidates.find(|path| path.is_file())?;
        let (held, latest) = Default::default();
        Some(AzureToken { program, scope: scope.into(), env: env.clone(), held, latest })
    }

    /// The token, or a message that says how to sign in.
    pub async fn get(&self) -> Result<String, String> {
        let mut held = self.held.lock().await;
        if let Some((outcome, _)) = held.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return outcome.clone();
        }
        // A failure is kept briefly too, so that the waiting calls do not each run `az`.
        let (outcome, life) = match self.fetch().await {
            Ok((token, life)) => (Ok(token), life.saturating_sub(MARGIN)),
            Err(cause) => {
                (Err(format!("`az` gave no token ({cause}); run `az login`")), Duration::ZERO)
            }
        };
        let life = life.clamp(Duration::from_secs(5), Duration::from_secs(3600));
        *held = Some((outcome.clone(), Instant::now() + life));
        *lock(&self.latest) = outcome.clone().ok();
        outcome
    }

    /// The token last given, so that it can be removed from a message.
    pub fn latest(&self) -> Option<String> {
        lock(&self.latest).clone()
    }

    async fn fetch(&self) -> Result<(String, Duration), String> {
        let mut command = Command::new(&self.program);
        command
            .args(["account", "get-access-token", "--output", "json", "--scope", &self.scope])
            .envs(self.env.iter())
            .stdin(Stdio::null())
            .kill_on_drop(true);
        let output = tokio::time::timeout(DEADLINE, command.output())
            .await
            .map_err(|_| format!("no answer in {} s", DEADLINE.as_secs()))?
            .map_err(|error| error.to_string())?;
        let answer: Json = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let Some(token) = answer["accessToken"].as_str() else {
            return Err(excerpt(&self.env.redact(&String::from_utf8_lossy(&output.stderr)), 300));
        };
        // Old versions of `az` give no `expires_on`, but no token with under five minutes left.
        let now = jiff::Timestamp::now().as_second().unsigned_abs();
        let seconds = answer["expires_on"].as_u64().map_or(300, |end| end.saturating_sub(now));
        Ok((token.to_owned(), Duration::from_secs(seconds)))
    }
}
