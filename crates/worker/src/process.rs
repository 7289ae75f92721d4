//! One worker process, which may have several requests in hand.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde::Deserialize;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::group::ProcessGroup;

/// How long a function's process gets to send what it has buffered.
const LONGEST_EXIT: Duration = Duration::from_secs(10);

/// What a worker says once it has loaded the function.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Greeting {
    /// The columns that the function cannot do without.
    pub needs: Vec<String>,
    /// All the columns that it reads, unless it takes the whole row.
    pub reads: Option<Vec<String>>,
    pub file: Option<PathBuf>,
    /// The project's files that loading it has read.
    pub files: Vec<PathBuf>,
    /// For a function without a file: text that changes when its code does.
    pub code: String,
    /// The same for the lists, sets and dicts that it captures.
    pub captured: Option<String>,
    /// What a file of tools offers.
    pub toolbox: Toolbox,
    pub(crate) error: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Toolbox {
    /// Each with its `name`, `description` and `parameters`.
    pub definitions: Vec<serde_json::Value>,
    /// Whether a call can change what later ones return.
    pub is_stateful: bool,
    /// Which of `state` and `row` its tools take.
    pub takes: Vec<String>,
}

#[derive(Deserialize)]
pub(crate) struct Reply {
    id: u64,
    /// `None` when the key is absent, which is not the same as null.
    #[serde(default, deserialize_with = "present")]
    pub result: Option<serde_json::Value>,
    pub error: Option<String>,
    pub traceback: Option<String>,
    /// Whether the error is that of a service which was out of reach.
    #[serde(default)]
    pub outage: bool,
    /// The project's files that the function has read since its last reply, and never before.
    #[serde(default)]
    pub files: Vec<PathBuf>,
    /// How long the call took, if the program measured it.
    seconds: Option<f64>,
}

fn present<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<serde_json::Value>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

/// Why no more replies will come.
#[derive(Clone)]
pub(crate) enum End {
    Exited(String),
    /// The program does not speak the protocol, so no row can succeed.
    Misunderstood(String),
}

pub(crate) struct Process {
    requests: mpsc::UnboundedSender<Vec<u8>>,
    shared: Arc<Shared>,
    /// Further members of each request, with a comma after them.
    address: String,
    /// Names it to the collector of spans. Zero stands for no process of ours.
    pub sender: u64,
    /// It let a request time out, so it gets no more.
    pub is_retired: AtomicBool,
    /// The task that reads the child's replies, and its group, which is killed when this is dropped.
    pub child: Option<(JoinHandle<()>, ProcessGroup)>,
}

#[derive(Default)]
pub(crate) struct Shared {
    last_id: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    waiting: HashMap<u64, oneshot::Sender<Reply>>,
    pub end: Option<End>,
    pub last_words: String,
    /// When the program first read from its input, which is the end of its start-up.
    pub ready: Option<Instant>,
}

impl Shared {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the line is a reply that is waited for.
    pub fn deliver(&self, line: &[u8]) -> bool {
        let Ok(reply) = serde_json::from_slice::<Reply>(line) else { return false };
        if reply.result.is_none() && reply.error.is_none() {
            return false;
        }
        let waiting = self.state().waiting.remove(&reply.id);
        waiting.map(|waiting| drop(waiting.send(reply))).is_some()
    }

    pub fn close(&self, end: End) {
        let mut state = self.state();
        state.end = Some(end);
        state.waiting.clear();
    }
}

impl Process {
    /// One whose lines someone else writes and reads.
    pub fn over(
        requests: mpsc::UnboundedSender<Vec<u8>>,
        shared: Arc<Shared>,
        address: String,
    ) -> Process {
        Process { requests, shared, address, sender: 0, is_retired: false.into(), child: None }
    }

    pub fn is_usable(&self) -> bool {
        !self.is_retired.load(Relaxed) && self.shared.state().end.is_none()
    }

    /// Ends its input, and waits for it to exit.
    pub async fn close(mut self) {
        let Some((mut reader, _group)) = self.child.take() else { return };
        drop(self);
        let _ = timeout(LONGEST_EXIT, &mut reader).await;
        reader.abort();
    }

    /// The reply, and how long the call took. `members` are those of the request, without its id.
    pub async fn call(&self, members: &str) -> Result<(Reply, Duration), End> {
        let sent = Instant::now();
        let id = self.shared.last_id.fetch_add(1, Relaxed) + 1;
        let (sender, reply) = oneshot::channel();
        {
            let mut state = self.shared.state();
            if let Some(end) = &state.end {
                return Err(end.clone());
            }
            state.waiting.insert(id, sender);
        }
        // The reader reports a closed pipe.
        let _ =
            self.requests.send(format!("{{\"id\":{id},{}{members}}}\n", self.address).into_bytes());
        let reply = reply.await.map_err(|_| {
            self.shared.state().end.clone().unwrap_or(End::Exited("it was stopped".into()))
        })?;
        let measured = reply.seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let took = measured.unwrap_or_else(|| {
            self.shared.state().ready.map_or(Duration::ZERO, |ready| ready.max(sent).elapsed())
        });
        Ok((reply, took))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some((reader, _)) = &self.child {
            reader.abort();
        }
    }
}
