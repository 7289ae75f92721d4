//! Requests to the tracking server and its artifact stores: credentials, time limits and retries.

mod failure;
mod tls;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use evalpipe_core::{Env, OptionError};
use evalpipe_store::Error as StoreError;
use reqwest::header::{AUTHORIZATION, HeaderValue, LOCATION};
use reqwest::{Method, RequestBuilder, Response, Url};
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use tokio::io::AsyncWriteExt;

use self::failure::RETRIES;
use crate::server::Server;
use crate::{Error, Result};
use tls::Tls;

pub(crate) use failure::Failure;

/// Until the server has answered once, silence more likely means that it is down than busy.
const FIRST_WAIT: Duration = Duration::from_secs(10);
const USUAL_WAIT: Duration = Duration::from_secs(60);
/// After a wait in vain, requests that queued behind it fail at once for this long.
const SILENCE_LASTS: Duration = Duration::from_secs(2);
/// In bytes a second. An upload that is slower has stalled.
const SLOWEST_UPLOAD: u64 = 50_000;
/// Of the API. Artifacts are streamed, and have no limit.
const LARGEST_ANSWER: usize = 256 << 20;
const MOST_REDIRECTS: usize = 5;

pub(crate) struct Client {
    pub server: Server,
    pub env: Env,
    tls: Tls,
    /// Building one reads the system's certificates, so each waits for its first use.
    own: OnceLock<Result<reqwest::Client, String>>,
    foreign: OnceLock<Result<reqwest::Client, String>>,
    has_answered: AtomicBool,
    last_silence: Mutex<Option<(Instant, String)>>,
}

/// One request, which may be sent several times.
pub(crate) struct Call<'a> {
    pub method: Method,
    pub url: Url,
    /// Adds the body and headers.
    pub fill: &'a (dyn Fn(RequestBuilder) -> Result<RequestBuilder> + Sync),
    pub bytes: u64,
    /// False if doing it twice would make a duplicate.
    pub is_repeatable: bool,
    /// The address carries its own permission, and the server's credentials stay out.
    pub is_signed: bool,
}

impl Call<'_> {
    pub fn new(method: Method, url: Url) -> Self {
        Call { method, url, fill: &Ok, bytes: 0, is_repeatable: true, is_signed: false }
    }
}

impl Client {
    pub fn new(server: Server, env: &Env) -> Result<Client, OptionError> {
        Ok(Client {
            server,
            env: env.clone(),
            tls: Tls::from_env(env).map_err(OptionError::general)?,
            own: OnceLock::new(),
            foreign: OnceLock::new(),
            has_answered: AtomicBool::new(false),
            last_silence: Mutex::new(None),
        })
    }

    /// The address of a method such as `runs/get`, or `v3/traces` in the API's third version.
    pub fn route(&self, method: &str) -> Url {
        self.server.url(&match method.strip_prefix("v3/") {
            Some(method) => format!("api/3.0/mlflow/{method}"),
            None => format!("api/2.0/mlflow/{method}"),
        })
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        method: &str,
        query: &[(&str, &str)],
    ) -> Result<T, Failure> {
        let mut url = self.route(method);
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        self.read(Call::new(Method::GET, url)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, method: &str, body: &Json) -> Result<T, Failure> {
        self.exchange(Call::new(Method::POST, self.route(method)), body).await
    }

    /// For a method that would make a duplicate: it is not sent again if it may have arrived.
    pub async fn post_once<T: DeserializeOwned>(
        &self,
        method: &str,
        body: &Json,
    ) -> Result<T, Failure> {
        let call = Call { is_repeatable: false, ..Call::new(Method::POST, self.route(method)) };
        self.exchange(call, body).await
    }

    pub async fn exchange<T: DeserializeOwned>(
        &self,
        call: Call<'_>,
        body: &Json,
    ) -> Result<T, Failure> {
        let fill = |request: RequestBuilder| (call.fill)(request.json(body));
        self.read(Call { fill: &fill, method: call.method.clone(), url: call.url.clone(), ..call })
            .await
    }

    pub async fn read<T: DeserializeOwned>(&self, call: Call<'_>) -> Result<T, Failure> {
        let url = call.url.clone();
        let mut response = self.send(call).await?;
        let mut body = Vec::new();
        while let Some(chunk) = self.next_chunk(&mut response).await? {
            if body.len() + chunk.as_ref().len() > LARGEST_ANSWER {
                return Err(self.too_large(&url));
            }
            body.extend_from_slice(chunk.as_ref());
        }
        let json = if body.is_empty() { b"{}" } else { body.as_slice() };
        serde_json::from_slice(json).map_err(|cause| self.unreadable(&url, &body, &cause))
    }

    /// For a request whose answer says nothing more than its status.
    pub async fn perform(&self, call: Call<'_>) -> Result<(), Failure> {
        let mut response = self.send(call).await?;
        // A connection is used again only once its answer has been read.
        while self.next_chunk(&mut response).await?.is_some() {}
        Ok(())
    }

    /// Streams the answer into a file.
    pub async fn save(&self, call: Call<'_>, to: &Path) -> Result<()> {
        let mut response = self.send(call).await?;
        let mut file = tokio::fs::File::create(to).await.map_err(StoreError::writing(to))?;
        while let Some(chunk) = self.next_chunk(&mut response).await? {
            file.write_all(chunk.as_ref()).await.map_err(StoreError::writing(to))?;
        }
        Ok(file.flush().await.map_err(StoreError::writing(to))?)
    }

    async fn next_chunk(
        &self,
        response: &mut Response,
    ) -> Result<Option<impl AsRef<[u8]> + use<>>, Failure> {
        let url = response.url().clone();
        let chunk = tokio::time::timeout(USUAL_WAIT, response.chunk()).await;
        chunk.map_err(|_| self.silent(&url, USUAL_WAIT))?.map_err(|cause| self.broken(&url, cause))
    }

    /// A successful response, whose body is still to be read.
    pub async fn send(&self, call: Call<'_>) -> Result<Response, Failure> {
        let decide = |failure: &Failure, failures| failure.retry(failures, call.is_repeatable);
        RETRIES.run(|| self.follow_redirects(&call), decide).await
    }

    /// Only a GET is followed: a write that ended at a login page would look done.
    async fn follow_redirects(&self, call: &Call<'_>) -> Result<Response, Failure> {
        let mut response = self.attempt(call).await?;
        for _ in 0..MOST_REDIRECTS {
            let Some(url) = redirection(&response).filter(|_| call.method == Method::GET) else {
                break;
            };
            response = self.attempt(&Call { url, method: Method::GET, ..*call }).await?;
        }
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(self.rejected(response).await)
        }
    }

    async fn attempt(&self, call: &Call<'_>) -> Result<Response, Failure> {
        let last_silence = self.last_silence.lock().unwrap_or_else(PoisonError::into_inner).clone();
        if let Some((_, message)) = last_silence.filter(|(at, _)| at.elapsed() < SILENCE_LASTS) {
            return Err(Error::Unreachable(message).into());
        }
        let is_own = self.is_own(&call.url);
        let http = if is_own { &self.own } else { &self.foreign };
        let http = http.get_or_init(|| self.tls.client(is_own, &call.url));
        let http = http.as_ref().map_err(|cause| Error::Refused(cause.clone()))?;
        let mut request = http.request(call.method.clone(), call.url.clone());
        if is_own && !call.is_signed {
            request = self.identify(request).await?;
        }
        let wait = if self.has_answered.load(Ordering::Relaxed) { USUAL_WAIT } else { FIRST_WAIT };
        let wait = wait + Duration::from_secs(call.bytes / SLOWEST_UPLOAD);
        let Ok(outcome) = tokio::time::timeout(wait, (call.fill)(request)?.send()).await else {
            let failure = self.silent(&call.url, wait);
            *self.last_silence.lock().unwrap_or_else(PoisonError::into_inner) =
                Some((Instant::now(), failure.error.to_string()));
            return Err(failure);
        };
        let response = outcome.map_err(|cause| self.broken(&call.url, cause))?;
        self.has_answered.store(true, Ordering::Relaxed);
        tracing::debug!("{} {}: {}", call.method, call.url.path(), response.status());
        Ok(response)
    }

    async fn identify(&self, mut request: RequestBuilder) -> Result<RequestBuilder> {
        if let Some(header) = self.server.credentials.header().await? {
            let mut value = HeaderValue::try_from(header).map_err(|_| {
                Error::Refused("the tracking token holds a line break or control character".into())
            })?;
            value.set_sensitive(true);
            request = request.header(AUTHORIZATION, value);
        }
        if let Some(workspace) = &self.server.workspace {
            request = request.header("x-databricks-org-id", workspace);
        }
        Ok(match self.env.get("MLFLOW_WORKSPACE") {
            Some(workspace) => request.header("X-MLFLOW-WORKSPACE", workspace.trim()),
            None => request,
        })
    }

    fn is_own(&self, url: &Url) -> bool {
        url.origin() == self.server.base.origin()
    }
}

fn redirection(response: &Response) -> Option<Url> {
    let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
    response.url().join(location?.to_str().ok()?).ok()
}
