//! An application behind an HTTP endpoint.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use evalpipe_collector::Ticket;
use evalpipe_config::HttpSpec;
use evalpipe_core::{Env, OptionError, Role, Row, excerpt};
use evalpipe_llm::{Halt, HaltKind};
use evalpipe_net::{Retry, RetryPolicy, retry_after, root_cause};
use evalpipe_worker::{Failure, Halting};
use futures::future::BoxFuture;
use minijinja::Value;
use minijinja::value::Serde;
use reqwest::{Client, RequestBuilder, StatusCode, header};
use tokio::sync::Semaphore;

use crate::action::{Action, Called};
use crate::reply::{Body, Unusable};
use crate::request::RequestTemplate;
use crate::{CallContext, VariantOutput};

const RETRIES: RetryPolicy = RetryPolicy {
    attempts: 5,
    first_pause: Duration::from_millis(200),
    longest_pause: Duration::from_secs(60),
};
/// With this many rows lost in a row, the application is down.
const LOSSES_TO_HALT: usize = 32;
/// The same for timeouts, each of which is a long wait: before its first answer, and after.
const TIMEOUTS_TO_HALT: [usize; 2] = [3, 12];

pub struct Http {
    pub template: RequestTemplate,
    pub concurrency: usize,
    pub settings: Vec<(&'static str, String)>,
    client: Client,
    slots: Semaphore,
    env: Env,
    has_answered: AtomicBool,
    losses_in_a_row: AtomicUsize,
    timeouts_in_a_row: AtomicUsize,
    halting: Halting,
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
    /// No request was sent.
    Unsent(Failure),
}

impl Http {
    pub fn new(spec: &HttpSpec, env: &Env, halting: Halting) -> Result<Http, OptionError> {
        let HttpSpec { request: config, timeout, concurrency } = spec;
        let template = RequestTemplate::new(config, env)?;
        let builder = evalpipe_net::http_client_builder_for(
            config.url.split("{{").next().unwrap_or_default(),
        )
        .timeout(*timeout)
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
            halting,
            template,
            concurrency,
        })
    }

    async fn ask(&self, row: &Row<'_>, ticket: Option<&Ticket>) -> Result<VariantOutput, Failure> {
        let _slot = self.slots.acquire().await;
        let as_url = |file: &_| evalpipe_prompt::read_media(file).map(|media| media.source);
        let row = row.with_files_as(as_url).map_err(Failure::Row)?;
        let inputs = Value::from(Serde(self.template.variables.inputs(&row)));
        let decide = |fault: &Fault, _| match fault {
            Fault::Passing(_, pause) => Retry::Yes(*pause),
            Fault::Unreachable(_) | Fault::Crashed(_) => Retry::Yes(None),
            // Sending it again could start the application's work twice.
            _ => Retry::No,
        };
        let output = RETRIES
            .run(|| self.attempt(&inputs, ticket), decide)
            .await
            .map_err(|fault| self.failure(fault))?;
        self.has_answered.store(true, Relaxed);
        self.losses_in_a_row.store(0, Relaxed);
        Ok(output)
    }

    async fn attempt(
        &self,
        inputs: &Value,
        ticket: Option<&Ticket>,
    ) -> Result<VariantOutput, Fault> {
        self.halting.check().map_err(Fault::Unsent)?;
        let unfit = |error| Fault::Final(format!("cannot make the request: {error}"));
        let mut request = self.template.filled(&self.client, inputs).map_err(unfit)?;
        if let Some(ticket) = ticket {
            request = request.header("traceparent", ticket.traceparent());
            if self.concurrency == 1 {
                ticket.has_sender_alone(0);
            }
        }
        let sent = self.send(request).await;
        if !matches!(sent, Err(Fault::TimedOut)) {
            self.timeouts_in_a_row.store(0, Relaxed);
        }
        sent
    }

    /// What a row's last fault means for that row, and for the rows after it.
    fn failure(&self, fault: Fault) -> Failure {
        let has_answered = self.has_answered.load(Relaxed);
        let halt = |kind, cause: &str| {
            self.halting.halt(Halt { message: format!("{}: {cause}", self.settings[0].1), kind })
        };
        let is_down = || self.losses_in_a_row.fetch_add(1, Relaxed) + 1 >= LOSSES_TO_HALT;
        match fault {
            Fault::Unsent(failure) => failure,
            Fault::NoAnswer(cause) => {
                self.has_answered.store(true, Relaxed);
                Failure::Row(cause)
            }
            Fault::Refused(cause) if !has_answered => halt(HaltKind::Credentials, &cause),
            Fault::Refused(cause) | Fault::Final(cause) => Failure::Row(cause),
            Fault::Unreachable(cause) => halt(HaltKind::EndpointDown, &cause),
            Fault::Outage(cause) | Fault::Passing(cause, _) | Fault::Crashed(cause)
                if is_down() =>
            {
                halt(HaltKind::EndpointDown, &cause)
            }
            Fault::Outage(cause) | Fault::Passing(cause, _) => Failure::Unavailable(cause),
            Fault::Crashed(cause) => Failure::Row(cause),
            Fault::TimedOut => {
                let timeouts = self.timeouts_in_a_row.fetch_add(1, Relaxed) + 1;
                if timeouts < TIMEOUTS_TO_HALT[usize::from(has_answered)] {
                    return Failure::Row("timed out; `timeout` allows more".to_owned());
                }
                halt(
                    HaltKind::EndpointDown,
                    &format!("{timeouts} rows in a row timed out; `timeout` allows more"),
                )
            }
        }
    }

    async fn send(&self, request: RequestBuilder) -> Result<VariantOutput, Fault> {
        let broken = |error: reqwest::Error| {
            let cause = self.env.redact(&root_cause(&error)).into_owned();
            if error.is_connect() {
                Fault::Unreachable(format!("cannot connect: {cause}"))
            } else if error.is_builder() {
                Fault::Final(format!("cannot make the request: {cause}"))
            } else if error.is_timeout() {
                Fault::TimedOut
            } else {
                Fault::Passing(cause, None)
            }
        };
        let started = Instant::now();
        let mut response = request.send().await.map_err(broken)?;
        let pause = retry_after(response.headers());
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
                let content_type = response
                    .headers()
                    .get(header::CONTENT_TYPE)
                    .and_then(|header| header.to_str().ok());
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
                    arrivals
                        .iter()
                        .find(|(length, _)| *length >= offset)
                        .map_or(took, |arrival| arrival.1)
                };
                let first_token = reply.first_output.map(|offset| arrival(offset).as_secs_f64());
                Ok(VariantOutput {
                    columns: reply.columns,
                    seconds: Some(took.as_secs_f64()),
                    first_token,
                    ..Default::default()
                })
            }
            _ if status.is_redirection() => Err(Fault::Outage(format!(
                "HTTP {status}: a redirect, as to a sign-in page, is not followed"
            ))),
            StatusCode::UNAUTHORIZED => Err(Fault::Refused(cause())),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT => {
                Err(Fault::Passing(cause(), pause))
            }
            StatusCode::INTERNAL_SERVER_ERROR if pause.is_none() => Err(Fault::Crashed(cause())),
            _ if status.is_server_error() => Err(Fault::Passing(cause(), pause)),
            _ => Err(Fault::Final(cause())),
        }
    }
}

impl Action for Http {
    fn needs(&self) -> &[String] {
        &self.template.variables.needed
    }

    fn reads(&self) -> Option<&[String]> {
        Some(&self.template.variables.read)
    }

    fn may_add(&self, _: &str, role: Option<Role>) -> bool {
        matches!(role, Some(Role::Context | Role::ToolCalls | Role::Messages))
    }

    fn settings(&self) -> Vec<(&'static str, String)> {
        self.settings.clone()
    }

    fn headers_digest(&self) -> Option<String> {
        Some(self.template.headers_digest())
    }

    fn unseen(&self) -> Option<String> {
        Some(format!("the application at {}", self.settings[0].1))
    }

    fn concurrency(&self) -> usize {
        self.concurrency
    }

    fn call<'a>(
        &'a self,
        row: &'a Row<'a>,
        context: CallContext<'a>,
    ) -> BoxFuture<'a, Result<Called, Failure>> {
        Box::pin(async move {
            let mut output = self.ask(row, context.ticket).await?;
            Ok(Called { result: output.columns.shift_remove(Role::Response.name()), output })
        })
    }
}
