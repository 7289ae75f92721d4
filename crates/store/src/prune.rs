//! The store's size, and making it smaller.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use jiff::Timestamp;
use serde::Serialize;

use crate::error::if_present;
use crate::objects::Objects;
use crate::results::Manifest;
use crate::{Error, Result, Run, Store, objects};

/// Bytes on disk, by what they hold.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Size {
    pub runs: usize,
    pub run_bytes: u64,
    pub cache_bytes: u64,
    pub total_bytes: u64,
}

pub fn bytes_in(path: &Path) -> u64 {
    let of_entry = |entry: fs::DirEntry| match entry.metadata() {
        Ok(about) if about.is_dir() => bytes_in(&entry.path()),
        about => about.map_or(0, |about| about.len()),
    };
    fs::read_dir(path).into_iter().flatten().flatten().map(of_entry).sum()
}

impl Store {
    pub fn size(&self) -> Result<Size> {
        let of = |name| bytes_in(&self.root().join(name));
        let runs = self.groups()?.iter().map(Vec::len).sum();
        Ok(Size {
            runs,
            run_bytes: of("runs") + of(objects::FOLDER),
            cache_bytes: of("cache"),
            total_bytes: of(""),
        })
    }

    /// The run leaves the list in one step, so that a crash never leaves half of it there.
    pub fn remove_run(&self, run: &Run) -> Result<()> {
        let doomed = self.folder("trash")?.join(&run.summary.id);
        fs::rename(&run.folder, doomed).map_err(Error::writing(&run.folder))?;
        self.remove_folder("trash")
    }

    /// Removes the objects that no run refers to, and gives their size. With `is_dry` it removes
    /// nothing, and takes the runs with the ids in `gone` to have been removed.
    pub fn remove_unused_objects(&self, gone: &[String], is_dry: bool) -> Result<u64> {
        let wanted = || {
            let mut wanted = HashSet::new();
            for run in self.groups()?.iter().flatten().filter(|run| !gone.contains(&run.id)) {
                wanted.extend(Manifest::read(&run.folder)?.into_iter().flat_map(Manifest::objects));
                wanted.extend(crate::row_files::listed(&run.folder)?);
            }
            Ok(wanted)
        };
        Objects::within(self.root()).sweep(wanted, is_dry)
    }

    /// Removes the runs that were downloaded from a tracking server, which still has them.
    pub fn remove_fetched(&self) -> Result<()> {
        self.remove_folder("fetched")
    }

    /// Removes the replies written before `before`, unless one of the groups in `keep` paid for them.
    /// Gives their number, and with `is_dry` only that.
    pub fn prune_cache(&self, before: Timestamp, keep: &[String], is_dry: bool) -> Result<usize> {
        if !self.root().join("cache").exists() {
            return Ok(0);
        }
        self.cache("", true)?.prune(before, keep, is_dry)
    }

    fn remove_folder(&self, name: &str) -> Result<()> {
        let folder = self.root().join(name);
        if_present(fs::remove_dir_all(&folder)).map(drop).map_err(Error::writing(&folder))
    }
}
