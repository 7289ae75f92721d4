//! Microsoft Entra tokens, through the `az` command.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use evalpipe_core::{Env, excerpt};
use serde_json::Value as Json;
use tokio::process::Command;
use tokio::sync::Mutex;

const DEADLINE: Duration = Duration::from_secs(30);
/// A token is renewed this long before it expires.
const MARGIN: Duration = Duration::from_secs(120);
const LONGEST_LIFE: Duration = Duration::from_secs(3600);
/// Any outcome is kept this long, so that the waiting calls do not each run `az`.
const PAUSE: Duration = Duration::from_secs(5);

/// The signed-in user's token for one scope, fetched on first use and renewed as it expires.
pub struct AzureToken {
    program: PathBuf,
    scope: String,
    env: Env,
    held: Mutex<Option<Held>>,
}

struct Held {
    outcome: Result<String, String>,
    renew_at: Instant,
    expires_at: Instant,
}

impl AzureToken {
    /// `None` unless `az` is on the `PATH` of `env`. Runs nothing.
    pub fn new(env: &Env, scope: &str) -> Option<AzureToken> {
        let name = if cfg!(windows) { "az.cmd" } else { "az" };
        let folders = std::env::split_paths(env.get("PATH").or(env.get("Path"))?);
        let mut candidates = folders.filter(|folder| folder.is_absolute()).map(|f| f.join(name));
        let program = candidates.find(|path| path.is_file())?;
        Some(AzureToken {
            program,
            scope: scope.into(),
            env: env.clone(),
            held: Default::default(),
        })
    }

    /// The token, or a message that says how to sign in.
    pub async fn get(&self) -> Result<String, String> {
        let mut held = self.held.lock().await;
        if let Some(token) = held.as_ref().filter(|token| Instant::now() < token.renew_at) {
            return token.outcome.clone();
        }
        let (fetched, now) = (self.fetch().await, Instant::now());
        let (outcome, expires_at) =
            match (fetched, held.take().filter(|token| now < token.expires_at)) {
                (Ok((token, life)), _) => (Ok(token), now + life.min(LONGEST_LIFE)),
                // One failed renewal must not end a run whose token still works.
                (Err(_), Some(old)) => (old.outcome, old.expires_at),
                (Err(cause), None) => {
                    (Err(format!("`az` gave no token ({cause}); run `az login`")), now)
                }
            };
        let renew_at = now + (expires_at - now).saturating_sub(MARGIN).max(PAUSE);
        *held = Some(Held { outcome: outcome.clone(), renew_at, expires_at });
        outcome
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
        self.env.secrets.add("Entra", token);
        // Old versions of `az` give no `expires_on`, but no token with under five minutes left.
        let now = jiff::Timestamp::now().as_second().unsigned_abs();
        let seconds = answer["expires_on"].as_u64().map_or(300, |end| end.saturating_sub(now));
        Ok((token.to_owned(), Duration::from_secs(seconds)))
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[tokio::test]
    async fn a_failed_renewal_keeps_the_token_until_it_expires() {
        let folder = tempfile::tempdir().unwrap();
        let az = folder.path().join("az");
        std::fs::write(&az, "#!/bin/sh\necho 'connection reset' >&2\n").unwrap();
        std::fs::set_permissions(&az, PermissionsExt::from_mode(0o755)).unwrap();
        let env = Env::new([("PATH".to_owned(), folder.path().display().to_string())]);
        let token = AzureToken::new(&env, "scope").unwrap();
        for (left, is_kept) in [(MARGIN, true), (Duration::ZERO, false)] {
            let (outcome, now) = (Ok("old".to_owned()), Instant::now());
            *token.held.lock().await =
                Some(Held { outcome, renew_at: now, expires_at: now + left });
            assert_eq!(token.get().await.is_ok(), is_kept);
        }
    }
}
