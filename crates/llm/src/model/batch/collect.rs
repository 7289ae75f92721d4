//! Moving the results of finished batches into the cache.

use evalpipe_core::Usage;
use evalpipe_providers::apis::{Answer, Verdict, items, text, to_bytes};
use evalpipe_providers::failure::{Cause, Failure, Rejection};
use futures::future::{BoxFuture, join_all};
use reqwest::header::HeaderMap;
use serde_json::Value as Json;

use super::api::{created, status_of};
use super::{Collected, Manifest, QUEUE_IS_FULL, collected_key, parse_key};
use crate::adapt::{Change, Changes, Sending};
use crate::http::LARGEST_REPLY;
use crate::model::Inner;
use crate::pricing::{BATCH_FACTOR, Receipt};
use crate::{FaultKind, Halt, HaltKind, Reply, RowFault, lock};

/// Providers delete results after two weeks or more. Those requests then count as unanswered.
const SHORTEST_KEEPING_SECONDS: i64 = 14 * 86_400;

/// What is left of a job while its results are read.
struct Reading {
    unanswered: Manifest,
    halt: Option<Halt>,
}

impl Inner {
    pub async fn collect_batches(&self) -> Result<usize, Halt> {
        let mut jobs = self.restored().await.jobs.lock().await;
        for index in (0..jobs.len()).rev() {
            if jobs[index].id.is_none() {
                jobs[index].id = self.persist(|_| self.find(&jobs[index], &jobs)).await?;
                self.save(&jobs).await;
            }
            let job = &jobs[index];
            let mut halt = None;
            if let Some(id) = &job.id {
                let path = self.batches(&[id]);
                let batch = self.as_batch(self.persist(|_| self.get(&path)).await?);
                let status = &*status_of(&batch);
                if !matches!(status, "completed" | "ended" | "expired" | "cancelled" | "failed") {
                    continue;
                }
                halt = self
                    .collect(id, &batch, status, Manifest::load(job, &*self.shared.cache))
                    .await?;
                let is_full = items(&batch["errors"]["data"])
                    .iter()
                    .any(|error| error["code"] == QUEUE_IS_FULL);
                if is_full && self.halve(job) {
                    halt = None;
                }
            }
            let job = jobs.remove(index);
            self.save(&jobs).await;
            self.release(&Manifest::load(&job, &*self.shared.cache));
            self.shared.cache.set_note(&job.manifest, Vec::new()).await;
            self.delete_upload(&job).await;
            halt.map_or(Ok(()), Err)?;
        }
        Ok(lock(&self.served.batches.pending).len())
    }

    /// An inner halt leaves the job done with, and its unanswered requests free to be queued again.
    async fn collect(
        &self,
        id: &str,
        batch: &Json,
        status: &str,
        manifest: Manifest,
    ) -> Result<Option<Halt>, Halt> {
        let files = ["output_file_id", "error_file_id"].map(|field| text(&batch[field]));
        let paths = if self.is_inline() {
            // `results_url` leads here too, but the key must not follow an address from a reply.
            vec![self.batches(&[id, "results"])]
        } else {
            files
                .iter()
                .filter(|id| !id.is_empty())
                .map(|id| vec!["files", id, "content"])
                .collect()
        };
        let reading = std::sync::Mutex::new(Reading { unanswered: manifest, halt: None });
        let listed = items(&batch["results"])
            .iter()
            .filter_map(|line| self.store(line, &mut lock(&reading)));
        join_all(Vec::from_iter(listed)).await;
        let now = jiff::Timestamp::now().as_second();
        let may_be_gone = created(batch).is_some_and(|at| at < now - SHORTEST_KEEPING_SECONDS);
        let is_gone = |failure: &Failure| {
            may_be_gone && failure.rejection.as_ref().is_some_and(|it| it.status == 404)
        };
        for path in &paths {
            let read = |_| async {
                let outcome = self.read_results(path, &reading).await;
                outcome.or_else(|failure| if is_gone(&failure) { Ok(()) } else { Err(failure) })
            };
            self.persist(read).await?;
        }
        let profiles = Vec::from_iter(lock(&self.served.profiles).values().cloned());
        join_all(profiles.iter().map(|profile| profile.save(&*self.shared.cache))).await;

        if status == "failed" {
            let rejection = Rejection::new(400, batch["errors"]["data"].clone());
            let quota = rejection.coded(&["limit", "quota"]);
            let kind = if quota { HaltKind::Quota } else { HaltKind::UnknownModel };
            let detail = format!("batch {id} failed: {}", rejection.words);
            return Ok(Some(self.halt(kind, &detail)));
        }
        let (keys, halt): (Vec<_>, _) = {
            let mut reading = lock(&reading);
            (reading.unanswered.keys().collect(), reading.halt.take())
        };
        let fault = self.unanswered(&format!("batch {id} is {status}"));
        let writes = keys
            .iter()
            .map(|key| self.shared.cache.put(collected_key(key), to_bytes(&fault), false));
        join_all(writes.collect::<Vec<_>>()).await;
        Ok(halt)
    }

    async fn read_results(
        &self,
        path: &[&str],
        reading: &std::sync::Mutex<Reading>,
    ) -> Result<(), Failure> {
        let mut response = self.download(path).await?;
        let mut text = Vec::new();
        loop {
            let chunk = response.chunk().await?;
            let complete = match &chunk {
                Some(chunk) => {
                    chunk.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| text.len() + at)
                }
                None => text.len(),
            };
            text.extend_from_slice(chunk.as_deref().unwrap_or_default());
            let lines = text[..complete].split(|byte| *byte == b'\n');
            let lines =
                lines.filter_map(|line| serde_json::from_str(&String::from_utf8_lossy(line)).ok());
            let writes: Vec<_> =
                lines.filter_map(|line| self.store(&line, &mut lock(reading))).collect();
            join_all(writes).await;
            text.drain(..complete);
            if chunk.is_none() {
                return Ok(());
            }
            if text.len() > LARGEST_REPLY {
                return Err(Failure::new(Cause::Fault(FaultKind::Other), "a result is too large"));
            }
        }
    }

    fn store(&self, line: &Json, reading: &mut Reading) -> Option<BoxFuture<'static, ()>> {
        let id = text(&line["custom_id"]);
        let form = reading.unanswered.requests.remove(id)?;
        let form = reading.unanswered.forms.get(form)?;
        let read = |body| Ok((self.read_reply(form, body)?, Receipt::read(body, None)));
        let collected = match result_body(line).and_then(read) {
            Ok(((Answer { tokens, verdict }, change), receipt)) => {
                self.learn(form, change);
                let usage = match tokens {
                    Some(tokens) => self.pricing.usage(tokens, &receipt, BATCH_FACTOR),
                    None => Usage { requests: 1, ..Usage::default() },
                };
                if !matches!(verdict, Verdict::Done(_)) {
                    self.shared.ledger.add_to_totals(usage);
                }
                match verdict {
                    Verdict::Done(reply) => Collected::Reply(Box::new(Reply { usage, ..reply })),
                    Verdict::Fault(fault) => {
                        Collected::Fault(self.fault(fault.kind, &fault.message))
                    }
                    Verdict::Again => return None,
                }
            }
            Err(failure)
                if failure
                    .rejection
                    .as_ref()
                    .is_some_and(|rejection| self.learn(form, form.remedy(rejection))) =>
            {
                return None;
            }
            Err(failure) => match failure.cause {
                Cause::Fault(kind) => Collected::Fault(self.fault(kind, &failure.message)),
                Cause::Halt(kind) => {
                    reading.halt.get_or_insert_with(|| self.halt(kind, &failure.message));
                    return None;
                }
                _ => self.unanswered(&failure.message),
            },
        };
        Some(self.shared.cache.put(collected_key(&parse_key(id)?), to_bytes(&collected), false))
    }

    /// Notes the change that a result calls for, and says whether there is one.
    fn learn(&self, form: &Sending, change: Option<Change>) -> bool {
        let changes = Changes(Vec::from_iter(change));
        self.profile(form.profile).learn(&changes);
        !changes.0.is_empty()
    }

    fn unanswered(&self, detail: &str) -> Collected {
        let message = format!("the batch did not answer this request: {}", self.clean(detail));
        Collected::Fault(RowFault::new(FaultKind::Exhausted, message))
    }
}

/// The reply in a line of results, or the failure that it reports.
fn result_body(line: &Json) -> Result<&Json, Failure> {
    let (result, response) = (&line["result"], &line["response"]);
    let (status, error) = match (text(&result["type"]), response["status_code"].as_u64()) {
        ("succeeded", _) => return Ok(&result["message"]),
        (_, Some(200)) => return Ok(&response["body"]),
        (_, Some(status)) => (status.try_into().unwrap_or(500), &response["body"]),
        ("errored", _) => {
            let error = result["error"].get("error").unwrap_or(&result["error"]);
            let status = match text(&error["type"]) {
                "invalid_request_error" => 400,
                "authentication_error" | "permission_error" => 401,
                "billing_error" => 402,
                "not_found_error" => 404,
                _ => 500,
            };
            (status, error)
        }
        ("", None) => (500, &line["error"]),
        (ending, None) => return Err(Failure::new(Cause::Passing, ending)),
    };
    Err(Rejection::new(status, error.clone()).failure(&HeaderMap::new()))
}
