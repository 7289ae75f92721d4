//! The files that rows name. Each is kept once, among the objects, for as long as a run lists it.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use crate::files::{read_json, write_json};
use crate::objects::{ObjectId, Objects};
use crate::{Result, Run, Store};

const LIST: &str = "files.json";

/// The store's copies of rows' files. No `prune` removes one while this is held.
pub struct FileCopies {
    objects: Objects,
    _lock: File,
}

impl Store {
    pub fn file_copies(&self) -> Result<FileCopies> {
        let objects = Objects::within(self.root());
        Ok(FileCopies { _lock: objects.lock_for_writing()?, objects })
    }
}

impl FileCopies {
    /// The name under which this content is kept.
    pub fn name_for(content: &[u8], extension: &str) -> String {
        format!("{}.{extension}", Objects::id_of(content))
    }

    pub fn put(&self, name: &str, content: &[u8]) -> Result<()> {
        self.objects.put_as(name, content)
    }

    /// A name from a fetched run is not trusted to be one of ours.
    pub fn path(&self, name: &str) -> PathBuf {
        self.objects.path(&name.replace(['/', '\\', ':'], "_"))
    }
}

impl Run {
    /// Notes the copies that its rows name.
    pub fn keep_files(&self, names: &BTreeSet<String>) -> Result<()> {
        write_json(&self.folder.join(LIST), names)
    }
}

/// The copies that the run in this folder has listed.
pub(crate) fn listed(folder: &Path) -> Result<Vec<ObjectId>> {
    Ok(read_json(&folder.join(LIST))?.unwrap_or_default())
}
