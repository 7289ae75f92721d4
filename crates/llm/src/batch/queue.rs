//! Requests that wait for submission, in temporary files within the providers' limits.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};

use evalpipe_core::Usage;

use super::Manifest;
use crate::adapt::Sending;
use crate::cache::Key;
use crate::model::Inner;
use crate::{CallError, FaultKind, lock};

/// OpenAI's limits, which are the lowest. The size leaves room for the upload's framing.
const MOST_REQUESTS: usize = 50_000;
const MOST_BYTES: u64 = 190_000_000;

/// The text of one job: JSON lines for OpenAI and Azure, one JSON object for Anthropic.
pub(super) struct Queue {
    pub name: String,
    pub manifest: Manifest,
    pub bytes: u64,
    /// The API that all its requests go to.
    pub path: &'static str,
    pub estimate: Usage,
    inline: bool,
    file: BufWriter<File>,
}

impl Queue {
    fn new(inline: bool, path: &'static str) -> io::Result<Queue> {
        let name = format!("batch/{:016x}", fastrand::u64(..));
        let file = BufWriter::new(tempfile::tempfile()?);
        Ok(Queue {
            name,
            manifest: Manifest::default(),
            bytes: 0,
            path,
            estimate: Usage::default(),
            inline,
            file,
        })
    }

    fn has_room(&self, bytes: usize) -> bool {
        self.manifest.requests.len() < MOST_REQUESTS && self.bytes + bytes as u64 <= MOST_BYTES
    }

    fn push(&mut self, id: String, body: &[u8], form: Sending) -> io::Result<()> {
        let url = self.path;
        let (head, tail) = if self.inline {
            let before = if self.bytes == 0 { r#"{"requests":["# } else { "," };
            (format!(r#"{before}{{"custom_id":"{id}","params":"#), "}")
        } else {
            (format!(r#"{{"custom_id":"{id}","method":"POST","url":"{url}","body":"#), "}\n")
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
        if self.inline {
            self.write(b"]}")?;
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
        if body.len() as u64 > MOST_BYTES {
            return Err(self
                .fault(FaultKind::TooLong, "the request is larger than a batch")
                .into());
        }
        let path = self.batch_path(self.chat_api(form.is_responses)?);
        let mut queues = lock(&self.served.batches.queues);
        let open = queues.iter().position(|queue| queue.path == path && queue.has_room(body.len()));
        let open = open.map_or_else(
            || Queue::new(self.is_inline(), path),
            |position| Ok(queues.remove(position)),
        );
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
