//! One worker process, which may have several requests in hand.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use evalpipe_core::excerpt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{timeout, timeout_at};

use crate::group::{ProcessGroup, until_drained};
use crate::launch::{Language, Launch};

/// After its output closes, how long a process gets to finish its last words and exit.
const LAST_WORDS: Duration = Duration::from_millis(500);
/// How long a program that has printed JSON without an id may take to give a proper reply.
const PROTOCOL_PATIENCE: Duration = Duration::from_secs(3);

/// Loading a function gets its `timeout`, but at least this long, since imports can be slow.
const SHORTEST_START: Duration = Duration::from_secs(20);
/// How long a function's process gets to send what it has buffered.
const LONGEST_EXIT: Duration = Duration::from_secs(10);

static LAST_SENDER: AtomicU64 = AtomicU64::new(0);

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
    error: Option<String>,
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
    child: Option<(JoinHandle<()>, ProcessGroup)>,
}

#[derive(Default)]
pub(crate) struct Shared {
    last_id: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    waiting: HashMap<u64, oneshot::Sender<Reply>>,
    end: Option<End>,
    last_words: String,
    /// When the program first read from its input, which is the end of its start-up.
    ready: Option<Instant>,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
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
    pub async fn start(launch: &Launch, patience: Duration) -> Result<(Process, Greeting), String> {
        if let Some(caller) = &launch.caller {
            return caller.function(&launch.title);
        }
        let cannot_start = |cause: &dyn std::fmt::Display| {
            let remedy = match launch.language {
                Some(Language::Python) => ". Name your Python with `interpreter`",
                Some(Language::JavaScript) => ". Install Node, or name yours with EVALPIPE_NODE",
                None => "",
            };
            format!("cannot start `{}`: {cause}{remedy}", launch.program().display())
        };
        let sender = LAST_SENDER.fetch_add(1, Relaxed) + 1;
        let mut child = launch.to_command(sender).spawn().map_err(|cause| cannot_start(&cause))?;
        let group = ProcessGroup::of(&child);
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((input, output), errors) = pipes.ok_or_else(|| cannot_start(&"it has no pipes"))?;
        let (shared, mut output) = (Arc::new(Shared::default()), BufReader::new(output));
        let relay = tokio::spawn(relay_errors(errors, launch.clone(), shared.clone()));

        let (mut greeting, patience) = (None, patience.max(SHORTEST_START));
        let deadline = tokio::time::Instant::now() + patience;
        while launch.is_function() && greeting.is_none() {
            let Ok(line) = timeout_at(deadline, read_line(&mut output)).await else {
                return Err(format!(
                    "loading `{}` took over {patience:?}; `timeout` allows more",
                    launch.title
                ));
            };
            let Some(line) = line else {
                return Err(farewell(&mut child, relay, &shared).await);
            };
            greeting = serde_json::from_slice::<Greeting>(&line).ok();
        }
        let greeting = greeting.unwrap_or_default();
        if let Some(error) = greeting.error {
            return Err(error);
        }
        let (requests, queue) = mpsc::unbounded_channel();
        tokio::spawn(write_requests(input, queue, shared.clone()));
        let reader =
            tokio::spawn(read_replies(child, output, relay, launch.clone(), shared.clone()));
        let mut process = Process::over(requests, shared, String::new());
        (process.sender, process.child) = (sender, Some((reader, group)));
        Ok((process, greeting))
    }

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

/// `None` at the end. A line past the limit of a row comes in pieces, none of which is a reply.
async fn read_line(reader: &mut (impl AsyncBufRead + Unpin)) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    let read =
        reader.take(evalpipe_ingest::MAX_ROW_BYTES as u64).read_until(b'\n', &mut line).await;
    read.is_ok_and(|length| length > 0).then_some(line)
}

async fn write_requests(
    mut input: ChildStdin,
    mut queue: mpsc::UnboundedReceiver<Vec<u8>>,
    shared: Arc<Shared>,
) {
    let (mut requests, mut is_ready) = (Vec::new(), false);
    while queue.recv_many(&mut requests, 256).await > 0
        && input.write_all(&requests.concat()).await.is_ok()
    {
        requests.clear();
        if !is_ready {
            until_drained(&input, || shared.state().end.is_some() || queue.is_closed()).await;
            (shared.state().ready, is_ready) = (Some(Instant::now()), true);
        }
    }
}

fn show(line: &[u8], launch: &Launch) -> String {
    let text = launch.env.redact(String::from_utf8_lossy(line).trim_end()).into_owned();
    tracing::info!("{text}");
    text
}

async fn relay_errors(errors: ChildStderr, launch: Launch, shared: Arc<Shared>) {
    let mut errors = BufReader::new(errors);
    while let Some(line) = read_line(&mut errors).await {
        let text = show(&line, &launch);
        if !text.is_empty() {
            shared.state().last_words = text;
        }
    }
}

async fn read_replies(
    mut child: Child,
    mut output: BufReader<ChildStdout>,
    relay: JoinHandle<()>,
    launch: Launch,
    shared: Arc<Shared>,
) {
    let (mut has_replied, mut stray) = (false, None::<String>);
    let end = loop {
        let line = match &stray {
            Some(text) if !has_replied => {
                match timeout(PROTOCOL_PATIENCE, read_line(&mut output)).await {
                    Ok(line) => line,
                    Err(_) => break End::Misunderstood(excerpt(text, 60)),
                }
            }
            _ => read_line(&mut output).await,
        };
        let Some(line) = line else {
            break End::Exited(farewell(&mut child, relay, &shared).await);
        };
        if shared.deliver(&line) {
            has_replied = true;
        } else {
            stray = Some(show(&line, &launch))
                .filter(|text| serde_json::from_str::<&RawValue>(text).is_ok())
        }
    };
    shared.close(end);
}

async fn farewell(child: &mut Child, relay: JoinHandle<()>, shared: &Shared) -> String {
    let (_, status) = tokio::join!(timeout(LAST_WORDS, relay), timeout(LAST_WORDS, child.wait()));
    let status = status
        .ok()
        .and_then(Result::ok)
        .map_or("it closed its output".to_owned(), |status| status.to_string());
    match excerpt(&shared.state().last_words, 200) {
        words if words.is_empty() => format!("the process ended ({status})"),
        words => format!("the process ended ({status}) after printing `{words}`"),
    }
}
