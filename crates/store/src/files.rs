//! Writing files so that no reader ever sees half of one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::if_present;
use crate::{Error, Result};

/// `None` if there is no such file.
pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let text = if_present(fs::read(path)).map_err(Error::reading(path))?;
    text.map(|text| serde_json::from_slice(&text).map_err(Error::reading(path))).transpose()
}

pub(crate) fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write_atomically(path, &serde_json::to_vec(value).map_err(Error::writing(path))?)
}

pub fn write_atomically(path: &Path, content: &[u8]) -> Result<()> {
    replace_file(path, |file| file.write_all(content))
}

/// Puts what `write` writes at `path`, all at once.
pub(crate) fn replace_file<T>(
    path: &Path,
    write: impl FnOnce(&mut File) -> io::Result<T>,
) -> Result<()> {
    let draft = Draft::beside(path);
    let written = File::create(&draft.path).and_then(|mut file| {
        // A private file stays private. Some file systems have no permissions to set.
        if let Ok(replaced) = path.metadata() {
            let _ = file.set_permissions(replaced.permissions());
        }
        write(&mut file)
    });
    written.and_then(|_| draft.publish()).map_err(Error::writing(path))
}

/// A file under a hidden name. It is removed unless it is published.
pub(crate) struct Draft {
    pub path: PathBuf,
    pub destination: PathBuf,
}

impl Draft {
    pub fn beside(destination: &Path) -> Draft {
        Draft {
            path: destination.with_file_name(format!(".{}.part", new_id())),
            destination: destination.to_owned(),
        }
    }

    pub fn publish(&self) -> io::Result<()> {
        fs::rename(&self.path, &self.destination)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // Once it is published, there is nothing to remove.
        let _ = fs::remove_file(&self.path);
    }
}

/// Random, so that a short prefix is unique.
pub fn new_id() -> String {
    format!("{:012x}", rand::random::<u64>() >> 16)
}
