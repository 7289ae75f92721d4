//! `--otlp`: traces that arrive are written to a log in the store, which the monitor follows.
//!
//! So a judge's outage or a restart loses no trace that was over. Secrets in the log are sealed.

use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use evalpipe_collector::LiveCollector;
use evalpipe_core::{Cell, Env, Error, Result, count};
use evalpipe_traces::Trace;
use jiff::Timestamp;
use serde_json::Value as Json;
use tokio::task::block_in_place;
use tokio_util::task::AbortOnDropHandle;

/// The logs within the folder, one for each day.
pub(crate) const LOGS: &str = "*.jsonl";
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
    /// The lines that could not be written yet.
    unsaved: Mutex<String>,
}

impl Listener {
    pub async fn start(address: SocketAddr, folder: &Path, env: &Env) -> Result<Listener> {
        let collector = LiveCollector::bind(address, evalpipe_net::token_for(address, env)?).await;
        let collector = collector
            .map_err(|error| Error::Input(format!("cannot listen on {address}: {error}")))?;
        std::fs::create_dir_all(folder)?;
        tracing::info!("receiving spans at http://{}/v1/traces", collector.address());
        let log = Arc::new(Log {
            collector,
            folder: folder.to_owned(),
            env: env.clone(),
            unsaved: Mutex::default(),
        });
        log.today()?;
        let writer = log.clone();
        let writing = tokio::spawn(async move {
            loop {
                tokio::time::sleep(PAUSE).await;
                writer.write(false);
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
        let traces = self.collector.take(is_closing);
        let mut unsaved = self.unsaved.lock().unwrap_or_else(PoisonError::into_inner);
        let was_failing = !unsaved.is_empty();
        if traces.is_empty() && !was_failing {
            return;
        }
        let written = block_in_place(|| {
            let lines: String = traces.into_iter().filter_map(line).collect();
            unsaved.push_str(&self.env.secrets.seal(&lines));
            self.append(&unsaved)
        });
        self.collector.set_paused(written.is_err());
        let folder = self.folder.display();
        match written {
            Ok(()) => unsaved.clear(),
            Err(error) if is_closing => {
                let lost = count(unsaved.lines().count(), "trace");
                tracing::warn!("{lost} could not be saved in {folder}: {error}");
            }
            Err(error) if !was_failing => {
                tracing::warn!("no spans are accepted until {folder} can be written: {error}")
            }
            Err(_) => {}
        }
    }

    /// Adds all of the lines, or none.
    fn append(&self, lines: &str) -> std::io::Result<()> {
        let mut file = self.today()?;
        let length = file.metadata()?.len();
        file.write_all(lines.as_bytes()).or_else(|error| file.set_len(length).and(Err(error)))
    }

    /// Starting a day's log removes the old ones.
    fn today(&self) -> std::io::Result<std::fs::File> {
        let path = self.folder.join(format!("{}.jsonl", Timestamp::now().strftime("%F")));
        if !path.exists() {
            for entry in std::fs::read_dir(&self.folder)?.flatten() {
                if entry.metadata()?.modified()?.elapsed().is_ok_and(|age| age > KEPT_FOR) {
                    std::fs::remove_file(entry.path())?;
                }
            }
        }
        std::fs::File::options().append(true).create(true).open(path)
    }
}

fn line(spans: Vec<evalpipe_traces::RawSpan>) -> Option<String> {
    let id = spans[0].trace.clone();
    let cells = Some(Trace::read(spans)).filter(Trace::has_content)?.into_row(&id);
    let members = cells.iter().map(|(name, cell)| match cell {
        Cell::Text(text) => format!("\"{name}\":{}", Json::from(text.as_ref())),
        Cell::Json(raw) => format!("\"{name}\":{raw}"),
    });
    Some(format!("{{{}}}\n", Vec::from_iter(members).join(",")))
}
