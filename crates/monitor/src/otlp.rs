//! `--otlp`: traces that arrive are written to a log in the store, which the monitor follows.
//!
//! So a judge's outage or a restart loses no trace that was over.

use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use evalpipe_collector::LiveCollector;
use evalpipe_core::{Cell, Env, Error, Result};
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
}

impl Listener {
    pub async fn start(address: SocketAddr, folder: &Path, env: &Env) -> Result<Listener> {
        let collector = LiveCollector::bind(address, evalpipe_net::token_for(address, env)?).await;
        let collector = collector
            .map_err(|error| Error::Input(format!("cannot listen on {address}: {error}")))?;
        std::fs::create_dir_all(folder)?;
        tracing::info!("receiving spans at http://{}/v1/traces", collector.address());
        let log = Arc::new(Log { collector, folder: folder.to_owned(), env: env.clone() });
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
        if traces.is_empty() {
            return;
        }
        let written = block_in_place(|| {
            let lines: String = traces.into_iter().filter_map(line).collect();
            self.today()?.write_all(self.env.secrets.redact_data(&lines).as_bytes())
        });
        if let Err(error) = written {
            tracing::warn!(
                "some traces are lost, since {} cannot be written: {error}",
                self.folder.display()
            );
        }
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
