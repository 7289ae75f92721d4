//! HTTP clients, built on first use, and the reading of a response.

use std::sync::OnceLock;

use evalpipe_net::{http_client_builder, is_loopback, root_cause};
use reqwest::{Client, ClientBuilder, Response, Url};
use serde_json::Value as Json;

use crate::failure::{Cause, Failure, Rejection};
use crate::{FaultKind, HaltKind};

pub(crate) const LARGEST_REPLY: usize = 32 << 20;

pub(crate) fn join(base: &Url, segments: &[&str]) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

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

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        if error.is_connect() {
            Failure::new(Cause::Unreachable, format!("cannot connect: {}", root_cause(&error)))
        } else if error.is_timeout() {
            Failure::new(Cause::TimedOut, "no reply in time; raise `timeout` if the model is slow")
        } else {
            Failure::new(Cause::Passing, root_cause(&error))
        }
    }
}

/// The JSON of a successful response, or what went wrong.
pub(crate) async fn read_json(mut response: Response) -> Result<Json, Failure> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > LARGEST_REPLY {
            let message = format!("the reply is larger than {} MiB", LARGEST_REPLY >> 20);
            return Err(Failure::new(Cause::Fault(FaultKind::Other), message));
        }
        body.extend_from_slice(&chunk);
    }
    let text = String::from_utf8_lossy(&body);
    let status = response.status();
    match serde_json::from_str::<Json>(&text) {
        // Some gateways report a failure under status 200.
        Ok(json) if status.is_success() && json["error"].is_null() => Ok(json),
        Err(_) if status.is_success() => {
            Err(Failure::new(Cause::Passing, format!("the reply is not JSON: {text}")))
        }
        parsed => {
            let body = parsed.unwrap_or_else(|_| text.into());
            Err(Rejection::new(status.as_u16(), body).failure(response.headers()))
        }
    }
}
