//! Requests that wait for submission, in temporary files within the providers' limits.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};

use evalpipe_core::Usage;
use evalpipe_providers::apis::BatchApi;

use super::Manifest;
use crate::adapt::Sending;
use crate::cache::Key;
use crate::model::Inner;
use crate::{CallError, FaultKind, lock};

/// The most requests and bytes in one batch. The size leaves room for the framing.
fn limits(api: BatchApi) -> (usize, u64) {
    match api {
        // OpenAI's, which are the lowest.
        BatchApi::File | BatchApi::Inline => (50_000, 190_000_000),
        // Gemini takes 20 MB, and gives all results in one reply.
        BatchApi::Operation => (1000, 19_000_000),
    }
}

/// The text of one job: JSON lines for OpenAI and Azure, one JSON object for the others.
pub(super) struct Queue {
    pub name: String,
    pub manifest: Manifest,
    pub bytes: u64,
    /// The API that all its requests go to.
    pub path: &'static str,
    pub estimate: Usage,
    api: BatchApi,
    file: BufWriter<File>,
}

impl Queue {
    fn new(api: BatchApi, path: &'static str) -> io::Result<Queue> {
        let name = format!("batch/{:016x}", fastrand::u64(..));
        let file = BufWriter::new(tempfile::tempfile()?);
        Ok(Queue {
            name,
            manifest: Manifest::default(),
            bytes: 0,
            path,
            estimate: Usage::default(),
            api,
            file,
        })
    }

    fn has_room(&self, bytes: usize) -> bool {
        let (most_requests, most_bytes) = limits(self.api);
        self.manifest.requests.len() < most_requests && self.bytes + bytes as u64 <= most_bytes
    }

    fn push(&mut self, id: String, body: &[u8], form: Sending) -> io::Result<()> {
        let (name, url, is_first) = (&self.name, self.path, self.bytes == 0);
        let (head, tail) = match self.api {
            BatchApi::File => {
                (format!(r#"{{"custom_id":"{id}","method":"POST","url":"{url}","body":"#), "}\n")
            }
            BatchApi::Inline => {
                let before = if is_first { r#"{"requests":["# } else { "," };
                (format!(r#"{before}{{"custom_id":"{id}","params":"#), "}")
            }
            BatchApi::Operation => {
                let start = format!(
                    r#"{{"batch":{{"displayName":"{name}","inputConfig":{{"requests":{{"requests":["#
                );
                let before = if is_first { &start } else { "," };
                (format!(r#"{before}{{"metadata":{{"key":"{id}"}},"request":"#), "}")
            }
        };
        [head.as_bytes(), body, tail.as_bytes()]
            .into_iter()
            .try_for_each(|part| self.write(part))?;

        // Requests of one judge share a form, so a short look back keeps the list small.
        let forms = &mut self.manifest.forms;
        let known = (0..forms.len()).rev().take(32).find(|index| forms[*index] == form);
        let index = known.unwrap_or_else(|| {
            forms.push(form);
            forms.len() - 1
        });
        self.manifest.requests.insert(id, index);
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.bytes += bytes.len() as u64;
        self.file.write_all(bytes)
    }

    pub fn close(&mut self) -> io::Result<()> {
        match self.api {
            BatchApi::File => {}
            BatchApi::Inline => self.write(b"]}")?,
            BatchApi::Operation => self.write(b"]}}}}")?,
        }
        self.file.flush()
    }

    /// The whole text, streamed from the disk.
    pub fn body(&self) -> io::Result<reqwest::Body> {
        let mut file = self.file.get_ref().try_clone()?;
        file.rewind()?;
        Ok(tokio::fs::File::from_std(file).into())
    }
}

impl Inner {
    pub(super) fn enqueue(
        &self,
        key: &Key,
        body: &[u8],
        form: Sending,
        estimate: Usage,
    ) -> Result<(), CallError> {
        let api = self.api().batches.ok_or_else(|| self.cannot("batch"))?;
        if body.len() as u64 > limits(api).1 {
            return Err(self
                .fault(FaultKind::TooLong, "the request is larger than a batch")
                .into());
        }
        let path = self.batch_path(self.chat_api(form.is_responses)?);
        let mut queues = lock(&self.served.batches.queues);
        let open = queues.iter().position(|queue| queue.path == path && queue.has_room(body.len()));
        let open =
            open.map_or_else(|| Queue::new(api, path), |position| Ok(queues.remove(position)));
        let mut queue = open.map_err(|error| self.disk_halt(&error))?;
        let id = blake3::Hash::from(*key).to_string();
        if let Err(error) = queue.push(id, body, form) {
            // Half a line spoils the file.
            self.release(&queue.manifest);
            return Err(self.disk_halt(&error).into());
        }
        queue.estimate += estimate;
        queues.push(queue);
        Ok(())
    }
}
