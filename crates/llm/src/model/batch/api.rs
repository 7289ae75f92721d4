//! The HTTP calls that submit, find and read a batch.

use std::time::Duration;

use evalpipe_net::{Retry, RetryPolicy};
use evalpipe_providers::apis::{BatchApi, ChatApi, items, join, text};
use evalpipe_providers::failure::{Cause, Failure};
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::multipart::{Form, Part};
use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value as Json, json};

use super::{Job, QUEUE_IS_FULL, Queue, operation};
use crate::health::backoff;
use crate::http::read_json;
use crate::model::Inner;
use crate::{Halt, HaltKind};

const RETRIES: RetryPolicy = RetryPolicy {
    attempts: 6,
    first_pause: Duration::from_millis(250),
    longest_pause: Duration::from_secs(300),
};
const DEADLINE: Duration = Duration::from_secs(60);
/// For up to 200 MB.
const TRANSFER: Duration = Duration::from_secs(1800);
/// How far the provider's clock may be behind ours.
const CLOCK_SKEW_SECONDS: i64 = 120;

impl Inner {
    pub(super) fn is_inline(&self) -> bool {
        self.api().batches == Some(BatchApi::Inline)
    }

    pub(super) fn is_operation(&self) -> bool {
        self.api().batches == Some(BatchApi::Operation)
    }

    /// A provider's description of a batch, with OpenAI's names where Gemini has others.
    pub(super) fn as_batch(&self, described: Json) -> Json {
        if self.is_operation() { operation::as_batch(&described) } else { described }
    }

    /// The `url` of each line in a file.
    pub(super) fn batch_path(&self, api: &ChatApi) -> &'static str {
        let is_dated_azure = self.address.root != self.address.model_root;
        if is_dated_azure && api.batch_path.contains("chat") {
            "/chat/completions"
        } else {
            api.batch_path
        }
    }

    /// A path under the provider's collection of batches.
    pub(super) fn batches<'a>(&self, rest: &[&'a str]) -> Vec<&'a str> {
        let collection: &[&str] =
            if self.is_inline() { &["messages", "batches"] } else { &["batches"] };
        [collection, rest].concat()
    }

    pub(super) async fn request(
        &self,
        method: Method,
        path: &[&str],
    ) -> Result<RequestBuilder, Failure> {
        let url = join(&self.address.root, path);
        let headers = self.access.headers(&url, &[]).await?;
        Ok(self.shared.http.client(&url)?.request(method, url).headers(headers).timeout(DEADLINE))
    }

    pub(super) async fn persist<T, F>(&self, mut attempt: impl FnMut(u32) -> F) -> Result<T, Halt>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut attempts = 0..;
        let decide = |failure: &Failure, _| match failure.cause {
            Cause::Halt(_) | Cause::Fault(_) => Retry::No,
            _ => Retry::Yes(failure.wait),
        };
        let result = RETRIES.run(|| attempt(attempts.next().unwrap_or_default()), decide).await;
        result.map_err(|failure| {
            let kind = match failure.cause {
                Cause::Halt(kind) => kind,
                Cause::Fault(_) => HaltKind::UnknownModel,
                Cause::Throttled => HaltKind::Quota,
                _ => HaltKind::EndpointDown,
            };
            self.halt(kind, &format!("batch API: {}", failure.message))
        })
    }

    pub(super) async fn get(&self, path: &[&str]) -> Result<Json, Failure> {
        read_json(self.request(Method::GET, path).await?.send().await?).await
    }

    pub(super) async fn download(&self, path: &[&str]) -> Result<Response, Failure> {
        let response = self.request(Method::GET, path).await?.timeout(TRANSFER).send().await?;
        if response.status().is_success() {
            return Ok(response);
        }
        Err(Failure::malformed("results", &read_json(response).await?))
    }

    /// Uploads the requests where the provider takes a file, and gives its id.
    pub(super) async fn upload(&self, queue: &Queue) -> Result<Option<String>, Halt> {
        if self.api().batches != Some(BatchApi::File) {
            return Ok(None);
        }
        let (id, mut file) = self
            .persist(|_| async {
                let part = Part::stream_with_length(stream(queue)?, queue.bytes)
                    .file_name("evalpipe.jsonl")
                    .mime_str("application/json")?;
                let form = Form::new().text("purpose", "batch").part("file", part);
                let request = self.request(Method::POST, &["files"]).await?.timeout(TRANSFER);
                let file = read_json(request.multipart(form).send().await?).await?;
                Ok((id_of(&file)?, file))
            })
            .await?;
        // Azure refuses a file that it is still checking.
        for round in 1..100 {
            if !matches!(status_of(&file).as_str(), "pending" | "running") {
                break;
            }
            tokio::time::sleep(backoff(round)).await;
            file = self.persist(|_| async { self.get(&["files", &id]).await }).await?;
        }
        Ok(Some(id))
    }

    /// The file holds the user's data, and Azure takes no more once it has 500.
    pub(super) async fn delete_upload(&self, job: &Job) {
        let Some(file) = &job.file else { return };
        let deleted = async {
            read_json(self.request(Method::DELETE, &["files", file]).await?.send().await?).await
        };
        if let Err(failure) = deleted.await {
            tracing::debug!("the upload {file} may be left: {}", self.clean(&failure.message));
        }
    }

    /// A failed attempt may have created the batch all the same, so the next looks for it first.
    /// The inner halt says that the provider's queue has no room.
    pub(super) async fn create(
        &self,
        job: &Job,
        queue: &Queue,
        known: &[Job],
    ) -> Result<Result<String, Halt>, Halt> {
        self.persist(|failures| async move {
            if failures > 0
                && let Some(id) = self.find(job, known).await?
            {
                return Ok(Ok(id)); } let call = format!("{}:batchGenerateContent", self.name.trim_start_matches("models/"));
let path = if self.is_operation() { vec!["models", &call] } else { self.batches(&[]) };
let request = self.request(Method::POST, &path).await?;
            let request = match &job.file {
Some(file) => request.json(&json!({"input_file_id": file, "endpoint": queue.path, "completion_window": "24h"})),
None => request.header(CONTENT_TYPE, "application/json")
                    .header(CONTENT_LENGTH, queue.bytes)
                    .timeout(TRANSFER)
                    .body(stream(queue)?),
            };
            match read_json(request.send().await?).await {
Err(failure) if failure.rejection.as_ref().is_some_and(|rejection| rejection.coded(&[QUEUE_IS_FULL])) => {
Ok(Err(self.halt(HaltKind::Quota, &failure.message)))
}
batch => id_of(&self.as_batch(batch?)).map(Ok),
}
})
        .await
    }

    /// Looks, from the newest batch back, for a job whose submission was never confirmed. Anthropic
    /// keeps no label, so time and size must do; results count only under the job's own keys.
    pub(super) async fn find(&self, job: &Job, known: &[Job]) -> Result<Option<String>, Failure> {
        if self.is_operation() {
            return self.find_operation(job).await;
        }
        let is_older =
            |batch: &Json| created(batch).is_none_or(|at| at < job.submitted - CLOCK_SKEW_SECONDS);
        let is_it = |batch: &&Json| match &job.file {
            Some(file) => batch["input_file_id"] == **file,
            None => {
                let counts = batch["request_counts"].as_object().into_iter().flatten();
                !is_older(batch)
                    && counts.map(|(_, n)| evalpipe_providers::tokens::count(n)).sum::<u64>()
                        == job.requests as u64
                    && known.iter().all(|other| other.id.as_deref() != batch["id"].as_str())
            }
        };
        let mut query = vec![("limit", "100".to_owned())];
        loop {
            let request = self.request(Method::GET, &self.batches(&[])).await?.query(&query);
            let page = match read_json(request.send().await?).await {
                Err(failure) if failure.cause == Cause::Halt(HaltKind::UnknownModel) => {
                    return Ok(None);
                }
                page => page?,
            };
            let batches = items(&page["data"]);
            if let Some(batch) = batches.iter().find(is_it) {
                return id_of(batch).map(Some);
            }
            let last = batches.last().filter(|last| page["has_more"] == true && !is_older(last));
            let Some(last) = last else { return Ok(None) };
            let cursor = (if self.is_inline() { "after_id" } else { "after" }, id_of(last)?);
            // A server that ignores the cursor has no other page.
            if query.drain(1..).any(|earlier| earlier == cursor) {
                return Ok(None);
            }
            query.push(cursor);
        }
    }
}

fn stream(queue: &Queue) -> Result<reqwest::Body, Failure> {
    queue.body().map_err(|error| Failure::new(Cause::Passing, error.to_string()))
}

/// In lower case, since Azure capitalises some.
pub(super) fn status_of(object: &Json) -> String {
    object["status"].as_str().unwrap_or(text(&object["processing_status"])).to_ascii_lowercase()
}

/// In seconds since 1970.
pub(super) fn created(batch: &Json) -> Option<i64> {
    let at = &batch["created_at"];
    at.as_i64().or(text(at).parse().ok().map(jiff::Timestamp::as_second))
}

fn id_of(object: &Json) -> Result<String, Failure> {
    object["id"].as_str().map(str::to_owned).ok_or_else(|| Failure::malformed("`id`", object))
}
