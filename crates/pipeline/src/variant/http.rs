//! An application behind an HTTP endpoint.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use evalpipe_core::{Env, OptionError, Role, Row, excerpt};
use evalpipe_llm::{Halt, HaltKind};
use minijinja::Value;
use minijinja::value::Serde;
use reqwest::{Client, RequestBuilder, StatusCode, header};
use tokio::sync::Semaphore;

use super::Given;
use super::reply::{Body, Unusable};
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
    /// It succeeded, but with a page, a broken stream or nothing at all.
    Outage(String),
    NoAnswer(String),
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
        matches!(role, Role::Context | Role::ToolCalls | Role::Messages)
    }

    /// Rows that have not been sent yet end with this.
    pub fn halt(&self, halt: Halt) -> Failure {
        Failure::Halt(self.halt.get_or_init(|| halt).clone())
    }

    pub async fn call(&self, row: &Row<'_>) -> Result<Given, Failure> {
        let _slot = self.slots.acquire().await;
        let inputs = Value::from(Serde(self.template.variables.inputs(row)));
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
            let has_answered = || self.has_answered.load(Relaxed);
            let sent = self.send(request).await;
            if !matches!(sent, Err(Fault::TimedOut)) {
                self.timeouts_in_a_row.store(0, Relaxed);
            }
            let has_crashed = matches!(sent, Err(Fault::Crashed(_)));
            let (cause, pause) = match sent {
                Ok(given) => {
                    self.has_answered.store(true, Relaxed);
                    self.losses_in_a_row.store(0, Relaxed);
                    return Ok(given);
                }
                Err(Fault::NoAnswer(cause)) => {
                    self.has_answered.store(true, Relaxed);
                    return Err(Failure::Row(cause));
                }
                // Sending it again could start the application's work twice.
                Err(Fault::Outage(cause)) => {
                    let is_down = self.losses_in_a_row.fetch_add(1, Relaxed) + 1 >= LOSSES_TO_HALT;
                    return Err(if is_down {
                        stop(HaltKind::EndpointDown, &cause)
                    } else {
                        Failure::Unavailable(cause)
                    });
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

    async fn send(&self, request: RequestBuilder) -> Result<Given, Fault> {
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
        let started = Instant::now();
        let mut response = request.send().await.map_err(broken)?;
        let pause = response
            .headers()
            .get(header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        // How much had arrived at each moment, for a stream's time to its first output.
        let (mut body, mut arrivals) = (Vec::new(), Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            body.extend_from_slice(&chunk);
            arrivals.push((body.len(), started.elapsed()));
            if body.len() > evalpipe_ingest::MAX_ROW_BYTES {
                return Err(Fault::Final(format!(
                    "the reply is over the limit of {} MiB",
                    evalpipe_ingest::MAX_ROW_BYTES >> 20
                )));
            }
        }
        let (status, body, took) =
            (response.status(), String::from_utf8_lossy(&body), started.elapsed());
        let cause = || format!("HTTP {status}: {}", excerpt(&self.env.redact(&body), 200));
        match status {
            _ if status.is_success() => {
                let content_type =
                    response.headers().get(header::CONTENT_TYPE).and_then(|own| own.to_str().ok());
                let content_type = &content_type.unwrap_or_default().to_ascii_lowercase();
                let read = |text: &str| {
                    Body { text, content_type, status: status.as_u16() }.read(&self.template.config)
                };
                // An error quotes only the start of the body, so secrets are removed before it is cut.
                let reply = read(&body).map_err(|fault| {
                    match read(&self.env.redact(&body)).err().unwrap_or(fault) {
                        Unusable::Outage(cause) => Fault::Outage(cause),
                        Unusable::NoAnswer(cause) => Fault::NoAnswer(cause),
                    }
                })?;
                let arrival = |offset| {
                    arrivals.iter().find(|(length, _)| *length >= offset).map_or(took, |own| own.1)
                };
                let first_token = reply.first_output.map(|offset| arrival(offset).as_secs_f64());
                Ok(Given {
                    columns: reply.columns,
                    seconds: Some(took.as_secs_f64()),
                    first_token,
                    usage: None,
                })
            }
            _ if status.is_redirection() => Err(Fault::Outage(format!(
                "HTTP {status}: a redirect, as to a sign-in page, is not followed"
            ))),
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
}
