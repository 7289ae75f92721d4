//! Why a request failed, in words that name the cause, and whether to send it again.

use std::time::Duration;

use evalpipe_core::excerpt;
use evalpipe_net::{Retry, RetryPolicy};
use reqwest::{Response, Url};
use serde_json::Value as Json;

use super::{Client, redirection};
use crate::Error;

const MOST_ERROR_BYTES: usize = 64 << 10;
pub(super) const RETRIES: RetryPolicy = RetryPolicy {
    attempts: 6,
    first_pause: Duration::from_millis(200),
    longest_pause: Duration::from_secs(30),
};

#[derive(Debug)]
pub(crate) struct Failure {
    pub error: Error,
    /// The HTTP status, or 0 if there was no answer.
    pub status: u16,
    /// MLflow's own name for the fault. It is empty when something else answered.
    pub code: String,
    passing: Passing,
}

#[derive(Clone, Copy, Debug)]
enum Passing {
    Never,
    /// The request did not reach the server.
    Unsent,
    /// The server may have done the work.
    Uncertain(Option<Duration>),
    Throttled(Option<Duration>),
}

impl Failure {
    /// Whether the server lacks the method, as older versions and other products do.
    pub fn is_unsupported(&self) -> bool {
        matches!(self.status, 405 | 501)
            || (self.status == 404 && self.code != "RESOURCE_DOES_NOT_EXIST")
            || matches!(self.code.as_str(), "ENDPOINT_NOT_FOUND" | "FEATURE_DISABLED")
    }

    pub(super) fn retry(&self, failures: u32, is_repeatable: bool) -> Retry {
        match self.passing {
            Passing::Uncertain(Some(asked)) | Passing::Throttled(Some(asked))
                if asked > RETRIES.longest_pause =>
            {
                Retry::No
            }
            Passing::Unsent if failures < 3 => Retry::Yes(None),
            Passing::Uncertain(asked) if failures < 4 && is_repeatable => Retry::Yes(asked),
            Passing::Throttled(asked) => Retry::Yes(asked),
            _ => Retry::No,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Failure { error, status: 0, code: String::new(), passing: Passing::Never }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

impl Client {
    pub(super) async fn rejected(&self, mut response: Response) -> Failure {
        let (url, status) = (response.url().clone(), response.status());
        let asked = evalpipe_net::retry_after(response.headers());
        let mut body = Vec::new();
        while let Ok(Some(chunk)) = self.next_chunk(&mut response).await {
            body.extend_from_slice(chunk.as_ref());
            if body.len() > MOST_ERROR_BYTES {
                break;
            }
        }
        let json: Json = serde_json::from_slice(&body).unwrap_or_default();
        let code = json["error_code"].as_str().unwrap_or_default().to_owned();
        let said = self.gist(&body);
        let message = format!("{} answered {status} to {}: {said}", self.name(&url), url.path());
        let (error, retry) = match status.as_u16() {
            300..=399 => {
                let target = redirection(&response).map(|url| url.origin().ascii_serialization());
                let target = target.unwrap_or_else(|| "another address".into());
                let remedy = "Give the final address, or credentials if that is a login page";
                (
                    Error::Refused(format!("{message}. It points to {target}. {remedy}")),
                    Passing::Never,
                )
            }
            403 if said.contains("Host header") => {
                let remedy = "Add this host name to the server's MLFLOW_SERVER_ALLOWED_HOSTS";
                (Error::Refused(format!("{message}. {remedy}")), Passing::Never)
            }
            401 | 403 if self.is_own(&url) => {
                let remedy = self.server.credentials.remedy();
                (Error::Refused(format!("{message}. {remedy}")), Passing::Never)
            }
            // A 404 page says that this is not the API, and nothing about what the server holds.
            404 if json.is_object() => (Error::NotFound(message), Passing::Never),
            404 if self.is_own(&url) => {
                (Error::Refused(format!("{message}. Check the tracking URI")), Passing::Never)
            }
            _ if code == "RESOURCE_DOES_NOT_EXIST" => (Error::NotFound(message), Passing::Never),
            429 => (Error::Unreachable(message), Passing::Throttled(asked)),
            408 | 500 | 502..=599 => (Error::Unreachable(message), Passing::Uncertain(asked)),
            _ => (Error::Refused(message), Passing::Never),
        };
        Failure { error, status: status.as_u16(), code, passing: retry }
    }

    pub(super) fn broken(&self, url: &Url, cause: reqwest::Error) -> Failure {
        let passing = match (cause.is_timeout() || cause.is_builder(), cause.is_connect()) {
            (true, _) => Passing::Never,
            (false, true) => Passing::Unsent,
            (false, false) => Passing::Uncertain(None),
        };
        // A signed address is a secret.
        let cause = cause.without_url();
        let chain = std::iter::successors(Some(&cause as &dyn std::error::Error), |e| e.source());
        let root = chain.last().map(ToString::to_string).unwrap_or_default();
        let message = format!("cannot reach {}: {root}", self.name(url));
        if root.to_lowercase().contains("certificate") {
            let remedy = "MLFLOW_TRACKING_SERVER_CERT_PATH names a private authority, and \
                          MLFLOW_TRACKING_CLIENT_CERT_PATH a client certificate";
            return Error::Refused(format!("{message}. {remedy}")).into();
        }
        Failure { passing, ..Error::Unreachable(message).into() }
    }

    pub(super) fn silent(&self, url: &Url, wait: Duration) -> Failure {
        let message = format!("{} gave no answer in {} s", self.name(url), wait.as_secs());
        Error::Unreachable(message).into()
    }

    pub(super) fn too_large(&self, url: &Url) -> Failure {
        let (name, limit) = (self.name(url), super::LARGEST_ANSWER >> 20);
        Error::Refused(format!("{name} answered {} with more than {limit} MiB", url.path())).into()
    }

    pub(super) fn unreadable(&self, url: &Url, body: &[u8], cause: &serde_json::Error) -> Failure {
        let what = if cause.is_data() { self.clean(cause.to_string()) } else { self.gist(body) };
        Error::Refused(format!(
            "{} did not answer as MLflow does: {what}. Check the tracking URI, and whether a \
             login page or proxy stands in front of it",
            self.name(url)
        ))
        .into()
    }

    fn name(&self, url: &Url) -> String {
        if self.is_own(url) {
            format!("the tracking server {}", self.server.uri)
        } else {
            url.origin().ascii_serialization()
        }
    }

    /// What a body says, in one short line without secrets.
    fn gist(&self, body: &[u8]) -> String {
        let text = String::from_utf8_lossy(body);
        let json: Json = serde_json::from_str(&text).unwrap_or_default();
        let messages = [&json["message"], &json["detail"], &json["error"]["message"]];
        let between = |open, close| Some(text.split_once(open)?.1.split_once(close)?.0);
        let said = match messages.into_iter().find_map(Json::as_str) {
            Some(message) => message.to_owned(),
            None if text.trim_start().starts_with('<') => {
                let title = between("<title>", "</title>");
                let title = title.map(|title| format!("an HTML page titled \"{}\"", title.trim()));
                let storage_fault = between("<Code>", "</Code>").map(str::to_owned);
                title.or(storage_fault).unwrap_or_else(|| "an HTML page".into())
            }
            None if text.trim().is_empty() => "no explanation".into(),
            None => text.to_string(),
        };
        self.clean(said)
    }

    fn clean(&self, said: String) -> String {
        let secrets = self.server.credentials.secrets();
        let said = secrets
            .iter()
            .fold(said, |said, secret| said.replace(secret, evalpipe_core::Secrets::REMOVED));
        excerpt(&self.env.redact(&said), 400).trim_end_matches('.').to_owned()
    }
}
