//! Requests to the hub.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use evalpipe_core::Env;
use evalpipe_net::{Retry, RetryPolicy, root_cause};
use reqwest::header::{CONTENT_LENGTH, ETAG, LOCATION, RANGE};
use reqwest::{Method, Response, StatusCode, Url, redirect};

/// A server that asks for a longer pause is not waited for.
pub(super) const RETRIES: RetryPolicy = RetryPolicy {
    attempts: 4,
    first_pause: Duration::from_millis(200),
    longest_pause: Duration::from_secs(300),
};
const MOST_REDIRECTS: usize = 10;

pub(super) struct Client {
    pub endpoint: String,
    pub offline: bool,
    /// Whether it is asked for datasets, which have other remedies than models.
    is_for_data: bool,
    token: Option<String>,
    token_file: Option<PathBuf>,
    answer_timeout: Duration,
    read_timeout: Duration,
    http: OnceLock<Result<reqwest::Client, String>>,
}

/// What the hub says of a file.
pub(super) struct Remote {
    pub url: Url,
    pub commit: Option<String>,
    /// For a large file, its SHA-256.
    pub tag: Option<String>,
    pub size: Option<u64>,
}

pub(super) enum Failure {
    Offline,
    NotFound,
    Refused(StatusCode),
    /// With the pause that the server asked for.
    Busy(StatusCode, Option<Duration>),
    Network(String),
}

impl Client {
    pub fn new(env: &Env, token_file: Option<PathBuf>, is_for_data: bool) -> Client {
        let is_on = |name| {
            let value = env.get(name).unwrap_or_default().to_ascii_lowercase();
            matches!(value.trim(), "1" | "on" | "yes" | "true")
        };
        let seconds = |name, default| {
            let given = env.get(name).and_then(|value| value.trim().parse().ok());
            Duration::from_secs(
                given.filter(|seconds: &u32| *seconds > 0).unwrap_or(default).into(),
            )
        };
        let anonymous = is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN");
        let token = env.get("HF_TOKEN").or(env.get("HUGGING_FACE_HUB_TOKEN"));
        let endpoint = env.get("HF_ENDPOINT").unwrap_or("https://huggingface.co");
        Client {
            endpoint: endpoint.trim().trim_end_matches('/').to_owned(),
            offline: is_on("HF_HUB_OFFLINE") || is_on("TRANSFORMERS_OFFLINE"),
            is_for_data,
            token: token.filter(|_| !anonymous).map(str::to_owned),
            token_file: token_file.filter(|_| !anonymous),
            answer_timeout: seconds("HF_HUB_ETAG_TIMEOUT", 10),
            read_timeout: seconds("HF_HUB_DOWNLOAD_TIMEOUT", 30),
            http: OnceLock::new(),
        }
    }

    pub async fn describe(
        &self,
        name: &str,
        revision: &str,
        file: &str,
    ) -> Result<Remote, Failure> {
        let revision = revision.replace('/', "%2F");
        let url = Url::parse(&format!("{}/{name}/resolve/{revision}/{file}", self.endpoint))
            .map_err(|error| Failure::Network(format!("HF_ENDPOINT is not a URL: {error}")))?;
        // After a timeout, more of them would only keep a cached model waiting.
        let attempt = || async {
            let started = Instant::now();
            let sent = self.send(Method::HEAD, &url, 0).await;
            sent.map_err(|failure| (failure, started.elapsed() >= self.answer_timeout))
        };
        let decide = |(failure, timed_out): &(Failure, bool), _| {
            if *timed_out { Retry::No } else { failure.retry() }
        };
        let response = RETRIES.run(attempt, decide).await.map_err(|(failure, _)| failure)?;
        let header = |name: &str| response.headers().get(name)?.to_str().ok();
        let tag = header("x-linked-etag").or(header(ETAG.as_str()));
        let own_size = header(CONTENT_LENGTH.as_str()).filter(|_| response.status().is_success());
        Ok(Remote {
            commit: header("x-repo-commit").map(str::to_owned),
            tag: tag.map(|tag| tag.trim_start_matches("W/").trim_matches('"').to_owned()),
            size: header("x-linked-size").or(own_size).and_then(|size| size.parse().ok()),
            url,
        })
    }

    /// Asks for the bytes from `start` on. The token goes to the hub alone, never to the storage that
    /// it redirects to. A `HEAD` ends at such a redirect, which already describes the file.
    pub async fn send(&self, method: Method, first: &Url, start: u64) -> Result<Response, Failure> {
        if self.offline {
            return Err(Failure::Offline);
        }
        let mut url = first.clone();
        for _ in 0..MOST_REDIRECTS {
            let mut request = self.http()?.request(method.clone(), url.clone());
            if let Some(token) = self.token().filter(|_| url.origin() == first.origin()) {
                request = request.bearer_auth(token.trim());
            }
            if start > 0 {
                request = request.header(RANGE, format!("bytes={start}-"));
            }
            if method == Method::HEAD {
                request = request.timeout(self.answer_timeout);
            }
            let response = request.send().await?;
            let status = response.status();
            let location = response.headers().get(LOCATION).filter(|_| status.is_redirection());
            match location.and_then(|location| url.join(location.to_str().ok()?).ok()) {
                Some(_) if method == Method::HEAD && is_described(&response) => {
                    return Ok(response);
                }
                Some(next) => url = next,
                None if status.is_success() => return Ok(response),
                None if status == StatusCode::NOT_FOUND => return Err(Failure::NotFound),
                None if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                    return Err(Failure::Busy(
                        status,
                        evalpipe_net::retry_after(response.headers()),
                    ));
                }
                None => return Err(Failure::Refused(status)),
            }
        }
        Err(Failure::Network("too many redirects".into()))
    }

    /// The cause and the remedy.
    pub fn explain(&self, failure: &Failure) -> String {
        // The origin leaves out any password in the address.
        let hub = Url::parse(&self.endpoint).ok().filter(Url::has_host);
        let hub = hub.map_or("the hub".to_owned(), |url| url.origin().ascii_serialization());
        let or_folder = if self.is_for_data {
            "or name a copy on this machine"
        } else {
            "or set `model` to a folder that holds the model"
        };
        match failure {
            Failure::NotFound if self.is_for_data => {
                format!("{hub} has no such dataset, revision or file. Check the name")
            }
            Failure::Refused(status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN))
                if self.is_for_data =>
            {
                format!(
                    "{hub} answered {status}. Check the name; a private or gated dataset needs HF_TOKEN"
                )
            }
            Failure::Offline => format!(
                "it is not in the cache, and HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE forbids a \
                 download. Unset the variable for one run, {or_folder}"
            ),
            Failure::NotFound => format!(
                "{hub} has no such model or revision, and there is no such folder. Check the name"
            ),
            Failure::Refused(status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)) => {
                format!(
                    "{hub} answered {status}, and there is no such folder. Check the name; a private \
                 or gated model needs HF_TOKEN"
                )
            }
            Failure::Refused(status) | Failure::Busy(status, _) => {
                format!("{hub} answered {status}. Try later, {or_folder}")
            }
            Failure::Network(cause) => {
                format!(
                    "cannot reach {hub} ({cause}). Check the network and try again, {or_folder}"
                )
            }
        }
    }

    fn token(&self) -> Option<String> {
        let saved = || std::fs::read_to_string(self.token_file.as_ref()?).ok();
        self.token.clone().or_else(saved).filter(|token| !token.trim().is_empty())
    }

    fn http(&self) -> Result<&reqwest::Client, Failure> {
        let build = || {
            evalpipe_net::http_client_builder()
                .redirect(redirect::Policy::none())
                .connect_timeout(self.answer_timeout)
                .read_timeout(self.read_timeout)
                .build()
                .map_err(|error| root_cause(&error))
        };
        self.http.get_or_init(build).as_ref().map_err(|cause| Failure::Network(cause.clone()))
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        Failure::Network(root_cause(&error))
    }
}

fn is_described(response: &Response) -> bool {
    ["x-repo-commit", "x-linked-etag"].iter().all(|name| response.headers().contains_key(*name))
}

impl Failure {
    pub fn retry(&self) -> Retry {
        match self {
            Failure::Busy(_, Some(asked)) if *asked > RETRIES.longest_pause => Retry::No,
            Failure::Busy(_, asked) => Retry::Yes(*asked),
            Failure::Network(_) => Retry::Yes(None),
            _ => Retry::No,
        }
    }
}
