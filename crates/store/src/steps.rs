//! `steps.json`: what `--reuse` needs in order to tell whether a run's results still hold.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::if_present;
use crate::{Error, Result, Run, write_atomically};

const FILE: &str = "steps.json";

/// One step of a run's variant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepRecord {
    /// A digest of its settings.
    pub identity: String,
    /// The digest of each file that its code imported or read, by its path from the pipeline's folder.
    pub files: BTreeMap<PathBuf, String>,
}

impl Run {
    /// Empty for a run that has none, such as one of format 1.
    pub fn step_records(&self) -> Result<Vec<StepRecord>> {
        let path = self.folder.join(FILE);
        let text = if_present(fs::read(&path)).map_err(Error::reading(&path))?;
        text.map_or(Ok(Vec::new()), |text| {
            serde_json::from_slice(&text).map_err(Error::reading(&path))
        })
    }

    /// If a file was edited before a resume, the run holds results of both versions, and is never reused.
    pub fn save_step_records(&self, mut steps: Vec<StepRecord>) -> Result<()> {
        for (step, earlier) in steps.iter_mut().zip(self.step_records()?) {
            for (file, digest) in earlier.files {
                let now = step.files.entry(file).or_insert_with(|| digest.clone());
                if *now != digest {
                    "edited during the run".clone_into(now);
                }
            }
        }
        let path = self.folder.join(FILE);
        write_atomically(&path, &serde_json::to_vec(&steps).map_err(Error::writing(&path))?)
    }
}
