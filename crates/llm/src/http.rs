//! HTTP clients, built on first use, and the reading of a response.

use std::sync::OnceLock;

use evalpipe_net::{http_client_builder, is_loopback, root_cause};
use evalpipe_providers::failure::{Cause, Failure, Rejection};
use reqwest::{Client, ClientBuilder, Response, Url};
use serde_json::{Value as Json, json};

use crate::{FaultKind, HaltKind, StreamEvent, assemble};

pub(crate) const LARGEST_REPLY: usize = 32 << 20;
/// An event takes a few hundred bytes for each token.
const LARGEST_STREAM: usize = 128 << 20;

#[derive(Default)]
pub(crate) struct Http {
    /// For plain HTTP on this machine, which needs neither a proxy nor root certificates.
    local: OnceLock<Result<Client, String>>,
    remote: OnceLock<Result<Client, String>>,
}

impl Http {
    pub fn client(&self, url: &Url) -> Result<&Client, Failure> {
        let build = |builder: ClientBuilder| builder.build().map_err(|error| root_cause(&error));
        let client = if url.scheme() == "http" && is_loopback(url) {
            self.local.get_or_init(|| build(http_client_builder().no_proxy().tls_certs_only([])))
        } else {
            self.remote.get_or_init(|| build(http_client_builder()))
        };
        client.as_ref().map_err(|error| Failure::new(Cause::Halt(HaltKind::EndpointDown), error))
    }
}

/// The body of a successful response.
pub(crate) struct Received {
    pub body: Json,
    /// What a LiteLLM proxy says that the call cost.
    pub cost: Option<f64>,
}

/// The JSON of a successful response, or what went wrong.
pub(crate) async fn read_json(response: Response) -> Result<Json, Failure> {
    Ok(receive(response, || ()).await?.body)
}

/// The same, with a stream put together. `on_bytes` is called whenever some arrive.
pub(crate) async fn receive(
    mut response: Response,
    on_bytes: impl Fn(),
) -> Result<Received, Failure> {
    let status = response.status();
    let header = |name| response.headers().get(name)?.to_str().ok();
    let is_stream = status.is_success()
        && header("content-type").is_some_and(|kind| kind.starts_with("text/event-stream"));
    // It reports 0 for a model whose price it does not know.
    let cost = header("x-litellm-response-cost")
        .and_then(|cost| cost.parse().ok())
        .filter(|cost| *cost > 0.0);
    let (mut bytes, most) = (Vec::new(), if is_stream { LARGEST_STREAM } else { LARGEST_REPLY });
    let begun = |failure| Failure { is_abandoned: is_stream, ..failure };
    while let Some(chunk) = response.chunk().await.map_err(|error| begun(error.into()))? {
        if bytes.len() + chunk.len() > most {
            let message = format!("the reply is larger than {} MiB", most >> 20);
            return Err(begun(Failure::new(Cause::Fault(FaultKind::Other), message)));
        }
        bytes.extend_from_slice(&chunk);
        on_bytes();
    }
    let text = String::from_utf8_lossy(&bytes);
    let parsed = if is_stream {
        Ok(whole_reply(&text).map_err(begun)?)
    } else {
        serde_json::from_str::<Json>(&text)
    };
    match parsed {
        // Some gateways report a failure under status 200.
        Ok(body) if status.is_success() && body["error"].is_null() => Ok(Received { body, cost }),
        Err(_) if status.is_success() => {
            Err(Failure::new(Cause::Passing, format!("the reply is not JSON: {text}")))
        }
        parsed => {
            let body = parsed.unwrap_or_else(|_| text.into());
            // A reply of the Responses API can fail after the model has worked on it.
            let was_counted = body["usage"]["input_tokens"].as_u64() > Some(0);
            let failure = Rejection::new(status.as_u16(), body).failure(response.headers());
            let is_abandoned = was_counted || (is_stream && failure.cause == Cause::Passing);
            Err(Failure { is_abandoned, ..failure })
        }
    }
}

/// What a stream's events add up to, or the error among them.
fn whole_reply(text: &str) -> Result<Json, Failure> {
    let mut events = StreamEvent::of_sse(text);
    if let Some(error) = events.iter().find_map(StreamEvent::error) {
        return Ok(json!({"error": error}));
    }
    match assemble(&events) {
        Some(Ok(whole)) => Ok(whole.body),
        Some(Err(cause)) => Err(Failure::new(Cause::Passing, cause)),
        // Gemini says in one event that it blocked the prompt.
        None => Ok(events.pop().map(|event| event.data).unwrap_or_default()),
    }
}
