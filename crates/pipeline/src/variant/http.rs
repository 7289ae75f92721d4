//! An application behind an HTTP endpoint.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use evalpipe_core::{Cell, Env, OptionError, Role, Row, excerpt};
use evalpipe_llm::{Halt, HaltKind};
use minijinja::Value;
use minijinja::value::Serde;
use reqwest::{Client, RequestBuilder, StatusCode, header};
use serde_json::{Map, Value as Json};
use tokio::sync::Semaphore;

use super::request::RequestTemplate;
use crate::config::HttpConfig;
use crate::worker::Failure;

const ATTEMPTS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// With this many rows lost in a row, the application is down.
const LOSSES_TO_HALT: usize = 32;
/// The same for timeouts, each of which is a long wait: before its first answer, and after.
const TIMEOUTS_TO_HALT: [usize; 2] = [3, 12];

pub(crate) struct Http {
    pub template: RequestTemplate,
    pub concurrency: usize,
    pub settings: Vec<(&'static str, String)>,
    client: Client,
    slots: Semaphore,
    env: Env,
    has_answered: AtomicBool,
    losses_in_a_row: AtomicUsize,
    timeouts_in_a_row: AtomicUsize,
    halt: OnceLock<Halt>,
}

enum Fault {
    /// Another attempt may work, after the pause if the server names one.
    Passing(String, Option<Duration>),
    /// As `Passing`, but the application itself failed.
    Crashed(String),
    TimedOut,
    Unreachable(String),
    Refused(String),
    Final(String),
}

impl Http {
    pub fn new(
        config: &HttpConfig,
        concurrency: Option<usize>,
        timeout: Duration,
        env: &Env,
    ) -> Result<Http, OptionError> {
        let template = RequestTemplate::new(config, env)?;
        let builder = evalpipe_llm::http_client_builder_for(
            config.url.split("{{").next().unwrap_or_default(),
        )
        .timeout(timeout)
        .connect_timeout(Duration::from_secs(10));
        // A redirect would carry the pipeline's headers to wherever it points.
        let client = builder.redirect(reqwest::redirect::Policy::none()).build();
        let shown = env.redact(config.url.split('?').next().unwrap_or_default()).into_owned();
        let concurrency = concurrency.unwrap_or(16).clamp(1, 4096);
        Ok(Http {
            settings: vec![("url", shown), ("request", template.digest(env))],
            client: client
                .map_err(|error| OptionError::general(format!("cannot set up HTTP: {error}")))?,
            slots: Semaphore::new(concurrency),
            env: env.clone(),
            has_answered: false.into(),
            losses_in_a_row: 0.into(),
            timeouts_in_a_row: 0.into(),
            halt: OnceLock::new(),
            template,
            concurrency,
        })
    }

    pub fn may_give(&self, role: Role) -> bool {
        matches!(role, Role::Context | Role::ToolCalls)
    }

    /// Rows that have not been sent yet end with this.
    pub fn halt(&self, halt: Halt) -> Failure {
        Failure::Halt(self.halt.get_or_init(|| halt).clone())
    }

    /// The answer and how long it took. The context and tool calls go to `columns`.
    pub async fn call(
        &self,
        row: &Row<'_>,
        columns: &mut Map<String, Json>,
    ) -> Result<(Json, Duration), Failure> {
        let _slot = self.slots.acquire().await;
        let inputs = Value::from(Serde(row.to_object()));
        let stop = |kind, cause: &str| {
            self.halt(Halt { message: format!("{}: {cause}", self.settings[0].1), kind })
        };
        let mut attempt = 0;
        loop {
            if let Some(halt) = self.halt.get() {
                return Err(Failure::Halt(halt.clone()));
            }
            attempt += 1;
            let request = self
                .template
                .filled(&self.client, &inputs)
                .map_err(|error| Failure::Row(format!("cannot make the request: {error}")))?;
            let started = Instant::now();
            let has_answered = || self.has_answered.load(Relaxed);
            let sent = self.send(request).await;
            if !matches!(sent, Err(Fault::TimedOut)) {
                self.timeouts_in_a_row.store(0, Relaxed);
            }
            let has_crashed = matches!(sent, Err(Fault::Crashed(_)));
            let (cause, pause) = match sent {
                Ok(body) => {
                    self.has_answered.store(true, Relaxed);
                    self.losses_in_a_row.store(0, Relaxed);
                    return Ok((
                        self.read(body, columns).map_err(Failure::Row)?,
                        started.elapsed(),
                    ));
                }
                Err(Fault::Refused(cause)) if !has_answered() => {
                    return Err(stop(HaltKind::Credentials, &cause));
                }
                Err(Fault::Refused(cause) | Fault::Final(cause)) => {
                    return Err(Failure::Row(cause));
                }
                Err(Fault::TimedOut) => {
                    let timeouts = self.timeouts_in_a_row.fetch_add(1, Relaxed) + 1;
                    if timeouts < TIMEOUTS_TO_HALT[usize::from(has_answered())] {
                        return Err(Failure::Row("timed out; `timeout` allows more".to_owned()));
                    }
                    return Err(stop(
                        HaltKind::EndpointDown,
                        &format!("{timeouts} rows in a row timed out; `timeout` allows more"),
                    ));
                }
                Err(Fault::Unreachable(cause)) if attempt == ATTEMPTS => {
                    return Err(stop(HaltKind::EndpointDown, &cause));
                }
                Err(Fault::Unreachable(cause) | Fault::Crashed(cause)) => (cause, None),
                Err(Fault::Passing(cause, pause)) => (cause, pause),
            };
            if attempt == ATTEMPTS {
                let is_down = self.losses_in_a_row.fetch_add(1, Relaxed) + 1 >= LOSSES_TO_HALT;
                return Err(if is_down {
                    stop(HaltKind::EndpointDown, &cause)
                } else if has_crashed {
                    Failure::Row(cause)
                } else {
                    Failure::Unavailable(cause)
                });
            }
            tokio::time::sleep(
                pause.unwrap_or(FIRST_PAUSE * 2u32.pow(attempt - 1)).min(LONGEST_PAUSE),
            )
            .await;
        }
    }

    async fn send(&self, request: RequestBuilder) -> Result<String, Fault> {
        let broken = |error: reqwest::Error| {
            let (is_timeout, is_connect, is_ours) =
                (error.is_timeout(), error.is_connect(), error.is_builder());
            let error = error.without_url();
            let root = std::iter::successors(Some(&error as &dyn std::error::Error), |error| {
                error.source()
            })
            .last();
            let cause =
                self.env.redact(&root.map(ToString::to_string).unwrap_or_default()).into_owned();
            match () {
                () if is_connect => Fault::Unreachable(format!("cannot connect: {cause}")),
                () if is_ours => Fault::Final(format!("cannot make the request: {cause}")),
                () if is_timeout => Fault::TimedOut,
                () => Fault::Passing(cause, None),
            }
        };
        let mut response = request.send().await.map_err(broken)?;
        let pause = response
            .headers()
            .get(header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            body.extend_from_slice(&chunk);
            if body.len() > evalpipe_ingest::MAX_ROW_BYTES {
                return Err(Fault::Final(format!(
                    "the reply is over the limit of {} MiB",
                    evalpipe_ingest::MAX_ROW_BYTES >> 20
                )));
            }
        }
        let (status, body) = (response.status(), self.redacted(&String::from_utf8_lossy(&body)));
        let cause = || format!("HTTP {status}: {}", excerpt(&self.env.redact(&body), 200));
        match status {
            _ if status.is_success() => Ok(body),
            StatusCode::UNAUTHORIZED => Err(Fault::Refused(cause())),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT => {
                Err(Fault::Passing(cause(), pause.map(Duration::from_secs)))
            }
            StatusCode::INTERNAL_SERVER_ERROR if pause.is_none() => Err(Fault::Crashed(cause())),
            _ if status.is_server_error() => {
                Err(Fault::Passing(cause(), pause.map(Duration::from_secs)))
            }
            _ => Err(Fault::Final(cause())),
        }
    }

    /// JSON has several ways to spell a secret, so a reply with escapes is searched decoded too.
    fn redacted(&self, body: &str) -> String {
        let body = self.env.redact_answer(body);
        let escaped = body.contains('\\').then(|| serde_json::from_str::<Json>(&body).ok());
        let Some(given) = escaped.flatten() else { return body.into_owned() };
        let mut clean = given.clone();
        evalpipe_core::redact_json(&mut clean, &|text| self.env.redact_answer(text));
        if clean == given { body.into_owned() } else { clean.to_string() }
    }

    /// Without a path, a JSON object is searched for the roles' usual names, and anything else is the answer.
    fn read(&self, body: String, columns: &mut Map<String, Json>) -> Result<Json, String> {
        let (config, parsed) = (&self.template.config, serde_json::from_str::<Json>(&body).ok());
        let reply = Row::new(vec![("reply".into(), Some(Cell::from(body.as_str())))]);
        let named = parsed.as_ref().and_then(Json::as_object).map(Row::from_object);
        let find = |role, path: &Option<String>| match path {
            Some(path) => {
                let path = path.trim_start_matches("$.").replace('[', ".").replace(']', "");
                reply
                    .path(&format!("reply.{}", path.trim_start_matches('.')))
                    .map(|cell| cell.to_json())
            }
            None => named.as_ref()?.role(role).map(Cell::to_json),
        };
        for (role, path) in
            [(Role::Context, &config.context), (Role::ToolCalls, &config.tool_calls)]
        {
            // A path that finds nothing must not leave the dataset's own column to be scored.
            columns.extend(
                find(role, path)
                    .or(path.as_ref().map(|_| Json::Null))
                    .map(|value| (role.to_string(), value)),
            );
        }
        match (find(Role::Response, &config.response), &config.response) {
            (Some(answer), _) => Ok(answer),
            (None, None) if named.is_none() => {
                Ok(parsed.filter(Json::is_string).unwrap_or_else(|| body.as_str().into()))
            }
            (None, path) => {
                let wanted = path
                    .as_ref()
                    .map_or("answer. Give its path as `response` in `http`".to_owned(), |path| {
                        format!("`{path}`")
                    });
                Err(format!("the reply has no {wanted}: {}", excerpt(&body, 200)))
            }
        }
    }
}
