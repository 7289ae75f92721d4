//! Bearer tokens, from an OAuth server or from a cloud's own command.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use evalpipe_core::{Env, excerpt};
use jiff::Timestamp;
use reqwest::Url;
use reqwest::header::CONTENT_TYPE;
use serde_json::Value as Json;
use tokio::process::Command;

use super::renewal::Renewed;
use crate::http::{http_client_builder_for, is_loopback, root_cause};
use crate::retry::{Retry, RetryPolicy, retry_after};

const DEADLINE: Duration = Duration::from_secs(30);
/// For a credential that does not say. No cloud's command gives one with less left.
const USUAL_LIFE: Duration = Duration::from_secs(200);
const RETRIES: RetryPolicy = RetryPolicy {
    attempts: 3,
    first_pause: Duration::from_millis(250),
    longest_pause: Duration::from_secs(10),
};

pub(super) type Form = Vec<(&'static str, String)>;

/// A token that is fetched on first use and renewed as it expires.
pub struct Token {
    source: Source,
    remedy: &'static str,
    env: Env,
    held: Renewed<String>,
}

pub(super) enum Source {
    /// It prints the token, or an OAuth reply.
    Command {
        program: PathBuf,
        arguments: Vec<String>,
    },
    Server(Server),
}

pub(super) enum Server {
    /// The form is made for each request, since an assertion in it expires.
    Grant {
        url: String,
        login: Option<(String, String)>,
        form: Box<dyn Fn() -> Result<Form, String> + Send + Sync>,
    },
    /// The cloud's service that knows who this machine is.
    Machine { url: Url, header: (&'static str, String) },
}

impl Token {
    pub(super) fn new(source: Source, remedy: &'static str, env: &Env) -> Token {
        Token { source, remedy, env: env.clone(), held: Renewed::new() }
    }

    /// The token, or why there is none.
    pub async fn get(&self) -> Result<String, String> {
        self.held.get(self.fetch()).await
    }

    /// What to do when there is none, or a server refuses it.
    pub fn remedy(&self) -> &'static str {
        self.remedy
    }

    async fn fetch(&self) -> Result<(String, Duration), String> {
        let answer = match &self.source {
            Source::Command { program, arguments } => run(program, arguments, &self.env).await?,
            Source::Server(server) => {
                let outcome = RETRIES.run(|| server.ask(), |(_, retry), _| *retry).await;
                outcome.map_err(|(cause, _)| {
                    format!("the sign-in failed: {}", shown(&cause, &self.env))
                })?
            }
        };
        let token = [&answer["access_token"], &answer["accessToken"], &answer]
            .into_iter()
            .find_map(Json::as_str);
        let token = token.filter(|token| !token.is_empty() && !token.contains(char::is_whitespace));
        let token = token.ok_or("the sign-in gave no token")?;
        self.env.secrets.add("token", token);
        Ok((token.to_owned(), life(&answer)))
    }
}

impl Server {
    async fn ask(&self) -> Result<Json, (String, Retry)> {
        let refused = |cause: String| (cause, Retry::No);
        let failed = |error: reqwest::Error| (root_cause(&error), Retry::Yes(None));
        let request = match self {
            Server::Grant { url, login, form } => {
                let is_safe = |url: &Url| url.scheme() == "https" || is_loopback(url);
                let mut encoder = Url::parse(url)
                    .ok()
                    .filter(is_safe)
                    .ok_or_else(|| refused("its server must have an https address".into()))?;
                encoder.query_pairs_mut().clear().extend_pairs(form().map_err(refused)?);
                let client = http_client_builder_for(url).build().map_err(failed)?;
                let request = client
                    .post(url)
                    .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
                    .body(encoder.query().unwrap_or_default().to_owned());
                match login {
                    Some((user, password)) => request.basic_auth(user, Some(password)),
                    None => request,
                }
            }
            Server::Machine { url, header: (name, value) } => {
                let client = http_client_builder_for(url.as_str()).no_proxy().build();
                client.map_err(failed)?.get(url.clone()).header(*name, value)
            }
        };
        let response = request.timeout(DEADLINE).send().await.map_err(failed)?;
        let (status, wait) = (response.status(), retry_after(response.headers()));
        let answer: Json =
            serde_json::from_slice(&response.bytes().await.map_err(failed)?).unwrap_or_default();
        if status.is_success() {
            return Ok(answer);
        }
        let reason = answer["error_description"].as_str().or(answer["error"].as_str());
        let may_pass = status.is_server_error() || status.as_u16() == 429;
        let cause =
            format!("HTTP {}: {}", status.as_u16(), reason.unwrap_or("no reason was given"));
        Err((cause, if may_pass { Retry::Yes(wait) } else { Retry::No }))
    }
}

/// What a cloud's command prints: its JSON, or else its text.
pub(super) async fn run(program: &Path, arguments: &[String], env: &Env) -> Result<Json, String> {
    let name = program.file_stem().unwrap_or_default().display();
    let failed = |cause: &str| format!("`{name}` gave no credentials: {}", shown(cause, env));
    let mut command = Command::new(program);
    command.args(arguments).envs(env.iter()).stdin(Stdio::null()).kill_on_drop(true);
    let output = tokio::time::timeout(DEADLINE, command.output())
        .await
        .map_err(|_| failed(&format!("no answer in {} s", DEADLINE.as_secs())))?
        .map_err(|error| failed(&error.to_string()))?;
    let printed = String::from_utf8_lossy(&output.stdout);
    if !output.status.success() || printed.trim().is_empty() {
        return Err(failed(&String::from_utf8_lossy(&output.stderr)));
    }
    Ok(serde_json::from_str(&printed).unwrap_or_else(|_| printed.trim().into()))
}

/// How long the credential in an answer lasts, in any issuer's words.
pub(super) fn life(answer: &Json) -> Duration {
    let number = |key: &str| answer[key].as_i64().or_else(|| answer[key].as_str()?.parse().ok());
    let date = |key: &str| Some(answer[key].as_str()?.parse::<Timestamp>().ok()?.as_second());
    // A command that caches its token repeats the `expires_in` of long ago, so a date wins.
    let end = number("expires_on").or_else(|| date("expiry")).or_else(|| date("Expiration"));
    let seconds = end
        .map(|end| end.saturating_sub(Timestamp::now().as_second()))
        .or_else(|| number("expires_in"));
    seconds.map_or(USUAL_LIFE, |seconds| Duration::from_secs(seconds.max(0).unsigned_abs()))
}

fn shown(cause: &str, env: &Env) -> String {
    excerpt(env.redact(cause).trim(), 300)
}
