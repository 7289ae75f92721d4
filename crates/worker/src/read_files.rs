//! The files that the user's code has read, each as it was then.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use evalpipe_core::digest;

/// A larger file is known by its size and time.
const LARGEST_HASHED: u64 = 16 << 20;

#[derive(Default)]
pub struct ReadFiles(Mutex<BTreeMap<PathBuf, String>>);

impl ReadFiles {
    pub(crate) fn add<'f>(&self, files: impl IntoIterator<Item = &'f PathBuf>) {
        for file in files.into_iter().filter_map(|file| std::path::absolute(file).ok()) {
            let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            known.entry(file).or_insert_with_key(|file| file_digest(file));
        }
    }

    /// Each file's digest.
    pub fn digests(&self) -> BTreeMap<PathBuf, String> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

/// Changes when the file does, or a folder's list of names. Empty if there is none.
pub fn file_digest(file: &Path) -> String {
    match file.metadata() {
        Ok(about) if about.is_dir() => {
            let entries = std::fs::read_dir(file).into_iter().flatten().flatten();
            let names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
            let names = names.filter(|name| !name.starts_with('.') && name != "__pycache__");
            digest(String::from_iter(BTreeSet::from_iter(names.map(|name| name + "/"))).as_bytes())
        }
        Ok(about) if about.len() > LARGEST_HASHED => {
            digest(format!("{} {:?}", about.len(), about.modified().ok()).as_bytes())
                + &log_digest(file)
        }
        _ => std::fs::read(file)
            .map(|content| digest(&content) + &log_digest(file))
            .unwrap_or_default(),
    }
}

/// SQLite keeps a database's latest changes in a log beside it.
fn log_digest(file: &Path) -> String {
    let mut log = file.as_os_str().to_owned();
    log.push("-wal");
    let log = Path::new(&log);
    if log.metadata().is_ok_and(|about| about.len() > 0) { file_digest(log) } else { String::new() }
}
