//! Starting a worker, and the tasks that serve its pipes.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use evalpipe_core::excerpt;
use serde_json::value::RawValue;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{timeout, timeout_at};

use crate::group::{ProcessGroup, until_drained};
use crate::launch::{Language, Launch};
use crate::process::{End, Greeting, Process, Shared};

/// After its output closes, how long a process gets to finish its last words and exit.
const LAST_WORDS: Duration = Duration::from_millis(500);

/// How long a program that has printed JSON without an id may take to give a proper reply.
const PROTOCOL_PATIENCE: Duration = Duration::from_secs(3);

/// Loading a function gets its `timeout`, but at least this long, since imports can be slow.
const SHORTEST_START: Duration = Duration::from_secs(20);

static LAST_SENDER: AtomicU64 = AtomicU64::new(0);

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
