//! `steps.json`: what `--reuse` needs in order to tell whether a run's results still hold.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::files::{read_json, write_json};
use crate::{Result, Run};

const FILE: &str = "steps.json";

/// One step of a run's variant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepRecord {
    /// A digest of its settings.
    pub identity: String,
    /// The digest of each file that its code imported or read, by its path from the pipeline's folder.
    pub files: BTreeMap<PathBuf, String>,
    /// The time that a call was allowed. With another, its failures may not happen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
}

impl Run {
    /// Empty for a run that has none, such as one of format 1.
    pub fn step_records(&self) -> Result<Vec<StepRecord>> {
        Ok(read_json(&self.folder.join(FILE))?.unwrap_or_default())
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
        write_json(&self.folder.join(FILE), &steps)
    }
}
