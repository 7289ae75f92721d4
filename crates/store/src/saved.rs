//! State that outlives a process, as a JSON file in the store.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::path::PathBuf;

use evalpipe_core::{Error, Result, StableHash};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error as StoreError, Store};

pub struct Saved {
    pub path: PathBuf,
}

impl Saved {
    /// The file in the store's `folder` that belongs to `identity`.
    pub fn new(store: &Store, folder: &str, identity: &impl Serialize) -> Result<Saved> {
        Ok(Saved {
            path: store.folder(folder)?.join(StableHash::of_json(identity).hex(16) + ".json"),
        })
    }

    pub fn load<T: DeserializeOwned + Default>(&self) -> Result<T> {
        match std::fs::read(&self.path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(T::default()),
            read => serde_json::from_slice(&read.map_err(StoreError::reading(&self.path))?)
                .map_err(|cause| {
                    let path = self.path.display();
                    Error::Input(format!("{path} is damaged: {cause}. Delete it to start afresh"))
                }),
        }
    }

    pub fn save(&self, state: &impl Serialize) -> Result<()> {
        Ok(crate::files::write_json(&self.path, state)?)
    }

    /// Keeps other processes out until the file is dropped. `owner` names the work in the error.
    pub fn lock(&self, owner: &str) -> Result<File> {
        let path = self.path.with_extension("lock");
        let file = File::create(&path).map_err(StoreError::writing(&path))?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::WouldBlock) => {
                Err(Error::Input(format!("{owner} is already running in another process")))
            }
            Err(TryLockError::Error(cause)) => Err(StoreError::writing(&path)(cause).into()),
        }
    }
}
