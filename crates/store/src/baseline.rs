//! Which runs are the baseline of each experiment, variant and branch.
//!
//! A record changes only when a run that was held to it passes, or on `accept`. The run that changed
//! it keeps a copy, which is how it reaches a tracking server.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use evalpipe_core::digest;
use evalpipe_stats::Pool;
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::error::if_present;
use crate::{Error, Result, Run, Store, write_atomically};

const FOLDER: &str = "baselines";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BaselineRecord {
    /// Orders an experiment's records across machines, whose clocks may be wrong.
    pub sequence: u64,
    pub experiment: String,
    pub variant: Option<String>,
    /// The variant's place in its pipeline, by which a renamed one is recognised.
    pub position: usize,
    /// `None` for the repository's default branch, and outside git.
    pub branch: Option<String>,
    /// The run that comparisons show, and with which a gate's pool starts.
    pub anchor: String,
    /// By gate, so that a run says nothing about the gates that it was not held to.
    pub pools: BTreeMap<String, Pool<String>>,
    /// Former baselines, newest first, and runs that brought rows without joining a pool. Each serves
    /// for the rows that neither the pool nor a run before it has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former: Vec<String>,
}

impl BaselineRecord {
    /// Every run that it names, the anchor first.
    pub fn runs(&self) -> IndexSet<&String> {
        let pooled = self
            .pools
            .values()
            .flat_map(|pool| pool.runs.iter().chain(&pool.rising).chain(&pool.falling));
        std::iter::once(&self.anchor).chain(pooled).chain(&self.former).collect()
    }

    /// Its path in the folder of the run that made it.
    pub fn file_name(sequence: u64) -> String {
        format!("{FOLDER}/{sequence}.json")
    }

    pub fn read(path: &Path) -> Result<BaselineRecord> {
        let text = fs::read(path).map_err(Error::reading(path))?;
        serde_json::from_slice(&text).map_err(Error::reading(path))
    }

    fn write(&self, path: &Path) -> Result<()> {
        fs::create_dir_all(path.parent().unwrap_or(path)).map_err(Error::writing(path))?;
        write_atomically(path, &serde_json::to_vec_pretty(self).map_err(Error::writing(path))?)
    }
}

impl Store {
    /// The present records of one experiment, or of all.
    pub fn baselines(&self, experiment: Option<&str>) -> Result<Vec<BaselineRecord>> {
        let prefix = experiment.map(|name| digest(name.as_bytes())).unwrap_or_default();
        let is_wanted = |path: &&PathBuf| {
            path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&prefix))
        };
        json_files(&self.root().join(FOLDER))?
            .iter()
            .filter(is_wanted)
            .map(|path| BaselineRecord::read(path))
            .collect()
    }

    /// Makes `record` the present one, unless another process has stored one numbered `unless_from`
    /// or later. `maker` is the run that changed it; a record from a server has none.
    pub fn set_baseline(
        &self,
        record: &BaselineRecord,
        unless_from: u64,
        maker: Option<&Run>,
    ) -> Result<bool> {
        let folder = self.folder(FOLDER)?;
        let lock = File::create(folder.join("lock")).map_err(Error::writing(&folder))?;
        lock.lock().map_err(Error::writing(&folder))?;
        let owner = json!([record.variant, record.branch]).to_string();
        let name =
            format!("{}-{}.json", digest(record.experiment.as_bytes()), digest(owner.as_bytes()));
        let path = folder.join(name);
        if BaselineRecord::read(&path).is_ok_and(|present| present.sequence >= unless_from) {
            return Ok(false);
        }
        if let Some(run) = maker {
            record.write(&run.folder.join(BaselineRecord::file_name(record.sequence)))?;
        }
        record.write(&path)?;
        Ok(true)
    }
}

impl Run {
    /// The latest record that this run made.
    pub fn baseline_record(&self) -> Option<BaselineRecord> {
        let files = json_files(&self.folder.join(FOLDER)).ok()?;
        files
            .iter()
            .filter_map(|path| BaselineRecord::read(path).ok())
            .max_by_key(|record| record.sequence)
    }
}

fn json_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = if_present(fs::read_dir(folder)).map_err(Error::reading(folder))?;
    let paths = entries.into_iter().flatten().flatten().map(|entry| entry.path());
    Ok(paths.filter(|path| path.extension().is_some_and(|extension| extension == "json")).collect())
}
