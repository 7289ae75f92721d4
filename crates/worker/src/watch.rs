//! `--watch`: waiting for an edit to any file that a run depended on.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use evalpipe_core::{Progress, Result};

const POLL: Duration = Duration::from_millis(40);
const SQLITE_MARK: &[u8] = b"SQLite format 3";
const MOST_NEIGHBOURS: usize = 2000;

/// A file's size and time, if it is there.
type Stamp = Option<(u64, SystemTime)>;

/// The files of the runs so far, each as it was when a run took it up.
#[derive(Default)]
pub struct Watched(Mutex<BTreeMap<PathBuf, Stamp>>);

impl Watched {
    pub fn add(&self, files: impl IntoIterator<Item = PathBuf>) {
        let files = files.into_iter().filter_map(|file| std::path::absolute(file).ok());
        for file in files.filter(|file| !may_change_by_itself(file)) {
            self.files().entry(file).or_insert_with_key(|file| stamp(file));
        }
    }

    /// Adds the files in this folder and those just below it. A pipeline that has a mistake does not say which it needs.
    pub fn add_neighbours(&self, folder: &Path) {
        let list = |folder: &Path| {
            let entries =
                std::fs::read_dir(Path::new(".").join(folder)).into_iter().flatten().flatten();
            Vec::from_iter(
                entries
                    .filter(|entry| !entry.file_name().to_string_lossy().starts_with(['.', '_']))
                    .map(|entry| entry.path()),
            )
        };
        let below = list(folder)
            .into_iter()
            .flat_map(|path| if path.is_dir() { list(&path) } else { vec![path] });
        let is_source = |path: &PathBuf| {
            path.extension().is_some_and(|ending| {
                !["log", "out", "md", "xml", "html"].iter().any(|output| ending == *output)
            })
        };
        self.add(below.filter(|path| path.is_file() && is_source(path)).take(MOST_NEIGHBOURS));
    }

    /// Waits for an edit, also one made during the last run, and gives its file. It then starts afresh.
    pub async fn next_edit(&self, progress: &Progress) -> Result<PathBuf> {
        let mut seen = None;
        loop {
            let edited = self
                .files()
                .iter()
                .map(|(file, then)| (file.clone(), *then, stamp(file)))
                .find(|(_, then, now)| then != now);
            // An editor may save in several steps, so the file must have come to rest.
            if let Some((file, ..)) = edited.clone().filter(|_| edited == seen) {
                self.files().clear();
                return Ok(file);
            }
            seen = edited;
            progress.unless_stopped(tokio::time::sleep(POLL)).await?;
        }
    }

    fn files(&self) -> MutexGuard<'_, BTreeMap<PathBuf, Stamp>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A run may itself write to a folder or a database, and would then start the next one for ever.
fn may_change_by_itself(file: &Path) -> bool {
    let mut start = [0; SQLITE_MARK.len()];
    let read = std::fs::File::open(file).and_then(|mut file| file.read_exact(&mut start));
    file.is_dir() || (read.is_ok() && start == SQLITE_MARK)
}

fn stamp(file: &Path) -> Stamp {
    let about = file.metadata().ok()?;
    Some((about.len(), about.modified().ok()?))
}
