//! `tracking.json`: which server a run is owed to, and how far the copy has got.

use std::collections::BTreeMap;
use std::fs;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use evalpipe_store::{
    BaselineRecord, Error as StoreError, Explanation, OUTPUT_FILES, REPORT, Run, SOURCES, Status,
    Summary, write_atomically,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::table::TABLE;
use crate::{Result, Settings, Tracker, names, stable_id};

const STATE: &str = "tracking.json";
const LOCK: &str = "tracking.lock";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct State {
    pub settings: Settings,
    pub user: Option<String>,
    /// The run that `MLFLOW_RUN_ID` named when this one was made.
    pub host_run_id: Option<String>,
    pub run_id: Option<String>,
    pub parent_run_id: Option<String>,
    /// How many requests to create a run went unanswered. Each may have made one.
    pub unanswered: usize,
    pub sent: Sent,
    /// The [`stamp`] of the run as the server last had all of it.
    pub complete: Option<String>,
}

/// What has been sent of one [`revision`] of the results.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Sent {
    pub revision: String,
    /// The size of each artifact.
    pub files: BTreeMap<String, u64>,
    /// Counts of rows, in the order in which they are sampled.
    pub traces: usize,
    pub spans: usize,
}

/// A run's state, which no other process can change while this lives.
pub(crate) struct Held {
    pub state: State,
    folder: PathBuf,
    _lock: File,
}

/// The server that a stored run was claimed for, if it still lacks some of the run.
pub fn owed(run: &Run) -> Option<Settings> {
    // A live run's own process is sending it.
    let state = State::read(&run.folder).filter(|_| run.summary.status != Status::Running)?;
    (state.complete != Some(stamp(run))).then_some(state.settings)
}

/// The server that a stored run was claimed for.
pub fn claimed(run: &Run) -> Option<Settings> {
    State::read(&run.folder).map(|state| state.settings)
}

impl Tracker {
    /// Notes in the run's folder that it is owed to this server, so that `sync` can finish it later.
    pub fn claim(&self, run: &Run) -> Result<()> {
        let path = run.folder.join(LOCK);
        let lock = open_lock(&path)?;
        lock.lock().map_err(StoreError::writing(&path))?;
        let mut held = Held::with(lock, &run.folder, self);
        if held.state.run_id.is_none() {
            // A run that was made with no server has its `[tracking]` only in its summary.
            if let Ok(stored) = Settings::deserialize(&run.summary.origin.tracking) {
                let settings = &mut held.state.settings;
                *settings = Settings { uri: settings.uri.clone(), ..stored }.or(settings);
            }
            held.state.host_run_id = self.client.env.get("MLFLOW_RUN_ID").map(str::to_owned);
        }
        held.save()
    }
}

impl State {
    /// A damaged file counts as none: the server is searched before any run is made.
    pub fn read(folder: &Path) -> Option<State> {
        serde_json::from_slice(&fs::read(folder.join(STATE)).ok()?).ok()
    }
}

impl Sent {
    pub fn everything(run: &Run) -> Sent {
        let is_fetched = |file: &StoredFile| OUTPUT_FILES.contains(&&*file.name);
        let stored = files(run).into_iter().filter(is_fetched).map(|file| (file.name, file.size));
        let made = [TABLE, names::WHOLE_VALUES].map(|name| (name.to_owned(), 0));
        let (revision, rows) = (revision(&run.summary), run.summary.rows);
        Sent { revision, files: stored.chain(made).collect(), traces: rows, spans: rows }
    }
}

impl Held {
    /// Waits for any other process that is sending this run.
    pub async fn take(folder: &Path, tracker: &Tracker) -> Result<Held> {
        let path = folder.join(LOCK);
        let lock = open_lock(&path)?;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Held::with(lock, folder, tracker)),
                Err(TryLockError::WouldBlock) => {
                    tokio::time::sleep(Duration::from_millis(20)).await
                }
                Err(TryLockError::Error(cause)) => Err(StoreError::writing(&path)(cause))?,
            }
        }
    }

    fn with(lock: File, folder: &Path, tracker: &Tracker) -> Held {
        let earlier = State::read(folder).unwrap_or_default();
        let env = &tracker.client.env;
        let user = ["MLFLOW_TRACKING_USERNAME", "USER", "USERNAME"].iter().find_map(|v| env.get(v));
        let user = earlier.user.clone().or(user.map(|user| env.redact(user).into_owned()));
        let mut settings = tracker.settings.or(&earlier.settings);
        let kept = if earlier.settings.uri == settings.uri {
            earlier
        } else {
            // An id means nothing on another server.
            settings.experiment_id.clone_from(&tracker.settings.experiment_id);
            State::default()
        };
        Held { state: State { settings, user, ..kept }, folder: folder.to_owned(), _lock: lock }
    }

    pub fn save(&self) -> Result<()> {
        let path = self.folder.join(STATE);
        let text = serde_json::to_vec_pretty(&self.state).map_err(StoreError::writing(&path))?;
        Ok(write_atomically(&path, &text)?)
    }
}

fn open_lock(path: &Path) -> Result<File> {
    let file = File::options().create(true).truncate(false).write(true).open(path);
    Ok(file.map_err(StoreError::writing(path))?)
}

/// Changes whenever the run's results do.
pub(crate) fn revision(summary: &Summary) -> String {
    let summary = Summary { tracking: None, ..summary.clone() };
    stable_id(&[&summary.in_own_format().to_string()])
}

/// Changes whenever anything does that the server should have.
pub(crate) fn stamp(run: &Run) -> String {
    let sizes: Vec<_> = files(run).into_iter().map(|file| (file.name, file.size)).collect();
    stable_id(&[&revision(&run.summary), &json!([run.is_pinned(), sizes]).to_string()])
}

pub(crate) struct StoredFile {
    /// Its path among the artifacts.
    pub name: String,
    pub path: PathBuf,
    pub size: u64,
}

/// The files that become artifacts. Those that the store has yet to write have no size.
pub(crate) fn files(run: &Run) -> Vec<StoredFile> {
    let sources = fs::read_dir(run.folder.join(SOURCES)).into_iter().flatten().flatten();
    let mut sources: Vec<_> = sources
        .map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))
        .filter(|(_, path)| path.is_file())
        .collect();
    sources.sort();
    let source_names = names::file_names(sources.iter().map(|(name, _)| name.as_str()));
    let sources = source_names.into_iter().zip(sources);
    let mut files: Vec<_> =
        sources.map(|(name, (_, path))| (format!("{SOURCES}/{name}"), path)).collect();
    if run.has_results() {
        let report = Some(REPORT).filter(|name| run.folder.join(name).exists());
        let record = run.baseline_record().map(|record| BaselineRecord::file_name(record.sequence));
        let why = Some(Explanation::FILE).filter(|name| run.folder.join(name).exists());
        let results = report.into_iter().chain(why).chain(record.as_deref()).chain(OUTPUT_FILES);
        files.extend(results.map(|name| (name.to_owned(), run.folder.join(name))));
    }
    let measured = |(name, path): (String, PathBuf)| {
        let size = path.metadata().map_or(0, |metadata| metadata.len());
        StoredFile { name, path, size }
    };
    files.into_iter().map(measured).collect()
}
