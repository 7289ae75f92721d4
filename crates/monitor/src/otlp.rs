//! `--otlp`: traces that arrive are written to a log in the store, which the monitor follows.
//!
//! Spans are in the collector's backlog from before their sender gets a reply until their trace is in
//! the log. So no outage, crash or restart loses one. Secrets in both files are sealed.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use evalpipe_collector::{Backlog, LiveCollector};
use evalpipe_core::{Cell, Env, Error, Result};
use evalpipe_traces::Trace;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use tokio::task::block_in_place;
use tokio_util::task::AbortOnDropHandle;

/// The logs within the folder, one for each day.
pub(crate) const LOGS: &str = "*.jsonl";
const BACKLOG: &str = "open.spans";
const KEPT_FOR: Duration = Duration::from_secs(7 * 86_400);
const PAUSE: Duration = Duration::from_millis(200);

/// It listens until it is dropped.
pub(crate) struct Listener {
    log: Arc<Log>,
    _writing: AbortOnDropHandle<()>,
}

struct Log {
    collector: LiveCollector,
    folder: PathBuf,
    env: Env,
    writing: Mutex<Writing>,
}

struct Writing {
    /// The lines that could not be written yet.
    unsaved: Vec<u8>,
    /// The day of the backlog's mark.
    day: String,
}

/// Where the logs ended when the backlog was last trimmed. A trace logged since then is in both.
#[derive(Serialize, Deserialize)]
struct Mark {
    day: String,
    length: u64,
}

impl Listener {
    pub async fn start(address: SocketAddr, folder: &Path, env: &Env) -> Result<Listener> {
        let token = evalpipe_net::token_for(address, env)?;
        let (backlog, mark, logged) =
            recover(folder, env).map_err(evalpipe_store::Error::writing(folder))?;
        let collector = LiveCollector::bind(address, token, backlog, logged).await;
        let collector = collector
            .map_err(|error| Error::Input(format!("cannot listen on {address}: {error}")))?;
        tracing::info!("receiving spans at http://{}/v1/traces", collector.address());
        let log = Arc::new(Log {
            collector,
            folder: folder.to_owned(),
            env: env.clone(),
            writing: Mutex::new(Writing { unsaved: Vec::new(), day: mark.day }),
        });
        let writer = log.clone();
        let writing = tokio::spawn(async move {
            loop {
                tokio::time::sleep(PAUSE).await;
                block_in_place(|| writer.write(false));
            }
        });
        Ok(Listener { log, _writing: AbortOnDropHandle::new(writing) })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.log.write(true);
    }
}

impl Log {
    fn write(&self, is_closing: bool) {
        let mut writing = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        let Writing { unsaved, day } = &mut *writing;
        let was_failing = !unsaved.is_empty();
        let lines: String = self.collector.take(is_closing).into_iter().map(line).collect();
        unsaved.extend(self.env.secrets.seal(&lines).bytes());
        let written = append(&self.folder, unsaved);
        self.collector.set_paused(written.is_err());
        match written {
            Ok(()) if self.collector.is_backlog_stale() || *day != today() => {
                // A backlog that stays as it is loses nothing, and the next turn tries again.
                if let Ok(mark) = self.trim_backlog() {
                    *day = mark.day;
                }
            }
            Err(error) if !was_failing => {
                let folder = self.folder.display();
                tracing::warn!("no spans are accepted until {folder} can be written: {error}")
            }
            _ => {}
        }
    }

    fn trim_backlog(&self) -> io::Result<Mark> {
        let mark = Mark::now(&self.folder)?;
        self.collector.trim_backlog(&serde_json::to_string(&mark)?).map(|()| mark)
    }
}

impl Mark {
    fn now(folder: &Path) -> io::Result<Mark> {
        let day = today();
        Ok(Mark { length: open_log(folder, &day)?.metadata()?.len(), day })
    }
}

fn today() -> String {
    Timestamp::now().strftime("%F").to_string()
}

/// The days that have a log, each with its path.
fn logs(folder: &Path) -> io::Result<impl Iterator<Item = (String, PathBuf)>> {
    Ok(fs::read_dir(folder)?.flatten().filter_map(|entry| {
        Some((entry.file_name().to_str()?.strip_suffix(".jsonl")?.to_owned(), entry.path()))
    }))
}

/// Starting a day's log removes the old ones.
fn open_log(folder: &Path, day: &str) -> io::Result<File> {
    let path = folder.join(format!("{day}.jsonl"));
    if !path.exists() {
        for (_, old) in logs(folder)? {
            if old.metadata()?.modified()?.elapsed().is_ok_and(|age| age > KEPT_FOR) {
                fs::remove_file(old)?;
            }
        }
    }
    File::options().append(true).create(true).open(path)
}

/// Moves as many whole lines as fit to today's log. They stay there, since the monitor may have read them.
fn append(folder: &Path, lines: &mut Vec<u8>) -> io::Result<()> {
    if lines.is_empty() {
        return Ok(());
    }
    let mut file = open_log(folder, &today())?;
    let start = file.metadata()?.len();
    let Err(error) = file.write_all(lines) else {
        lines.clear();
        return Ok(());
    };
    let written = file.metadata()?.len().saturating_sub(start) as usize;
    let whole = lines.iter().take(written).rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
    lines.drain(..whole);
    file.set_len(start + whole as u64).and(Err(error))
}

/// The backlog, its mark, and the ids of the traces that were logged since. Removes a line that is cut short.
fn recover(folder: &Path, env: &Env) -> io::Result<(Backlog, Mark, Vec<String>)> {
    #[derive(Deserialize)]
    struct Logged {
        id: String,
    }
    fs::create_dir_all(folder)?;
    let now = serde_json::to_string(&Mark::now(folder)?)?;
    let backlog = Backlog::open(&folder.join(BACKLOG), &now, &env.secrets)?;
    let (mark, mut ids): (Mark, _) = (serde_json::from_str(backlog.note())?, Vec::new());
    for (day, path) in logs(folder)?.filter(|(day, _)| *day >= mark.day) {
        let mut log = BufReader::new(File::options().read(true).write(true).open(path)?);
        let mut end = log.seek(SeekFrom::Start(if day == mark.day { mark.length } else { 0 }))?;
        let mut line = Vec::new();
        while log.read_until(b'\n', &mut line)? > 0 {
            if line.ends_with(b"\n") {
                ids.extend(serde_json::from_slice(&line).ok().map(|logged: Logged| logged.id));
                end += line.len() as u64;
            } else {
                log.get_ref().set_len(end)?;
            }
            line.clear();
        }
    }
    Ok((backlog, mark, ids))
}

fn line((id, trace): (String, Trace)) -> String {
    let cells = trace.into_row(&id);
    let members = cells.iter().map(|(name, cell)| match cell {
        Cell::Text(text) => format!("\"{name}\":{}", Json::from(text.as_ref())),
        Cell::Json(raw) => format!("\"{name}\":{raw}"),
    });
    format!("{{{}}}\n", Vec::from_iter(members).join(","))
}
