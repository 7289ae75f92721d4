//! The files that the user's code has read, each as it was then.

use std::collections::BTreeMap;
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

/// Changes when the file does. Empty if there is none.
pub fn file_digest(file: &Path) -> String {
    match file.metadata() {
        Ok(about) if about.len() > LARGEST_HASHED => {
            digest(format!("{} {:?}", about.len(), about.modified().ok()).as_bytes())
        }
        _ => std::fs::read(file).map(|content| digest(&content)).unwrap_or_default(),
    }
}
