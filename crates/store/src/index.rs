//! The list of runs, read without their summaries, whose slices and examples can take megabytes.

use std::collections::HashMap;
use std::fs;
use std::ops::Deref;
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::{Listing, Result, Run, SUMMARY, Status, Store, Summary, write_atomically};

/// JSON Lines. It is only a cache: a run that it lacks, or whose summary has changed, is read again.
const FILE: &str = "index.jsonl";

/// A run whose summary lacks its slices, its prompts and its comparison's details. [`Listed::open`] gives the whole.
#[derive(Clone, Debug)]
pub struct Listed(Run);

#[derive(Serialize, Deserialize)]
struct Line {
    /// The size and time of the summary that it was made from.
    stamp: (u64, SystemTime),
    summary: Summary,
}

impl Listed {
    pub fn open(&self) -> Result<Run> {
        Run::open(&self.folder)
    }
}

impl Deref for Listed {
    type Target = Run;

    fn deref(&self) -> &Run {
        &self.0
    }
}

impl Store {
    /// Every run by group, as [`Store::history`] has them.
    pub fn index(&self) -> Result<Vec<Vec<Listed>>> {
        let path = self.root().join(FILE);
        let text = fs::read_to_string(&path).unwrap_or_default();
        let lines = text.lines().filter_map(|line| serde_json::from_str::<Line>(line).ok());
        let mut known: HashMap<_, _> = lines.map(|line| (line.summary.id.clone(), line)).collect();

        let (mut groups, mut fresh, mut has_changed) = (Vec::new(), Vec::new(), false);
        for group in self.groups()? {
            let mut runs = Vec::new();
            for Listing { id, folder, .. } in group {
                let Some(stamp) = stamp(&folder) else { continue };
                let cached =
                    known.remove(&id).filter(|line| line.stamp == stamp).map(|line| line.summary);
                let is_new = cached.is_none();
                let Some(summary) = cached.or_else(|| brief(&folder)) else { continue };
                // These two depend on the run's lock too.
                if !matches!(summary.status, Status::Running | Status::Interrupted) {
                    has_changed |= is_new;
                    fresh.push(Line { stamp, summary: summary.clone() });
                }
                runs.push(Listed(Run { folder, summary }));
            }
            groups.extend((!runs.is_empty()).then_some(runs));
        }
        if has_changed || !known.is_empty() {
            let lines = fresh.iter().filter_map(|line| serde_json::to_string(line).ok());
            // A store that cannot be written to is still listed.
            let _ = write_atomically(
                &path,
                String::from_iter(lines.map(|line| line + "\n")).as_bytes(),
            );
        }
        Ok(groups)
    }
}

fn stamp(folder: &Path) -> Option<(u64, SystemTime)> {
    let about = folder.join(SUMMARY).metadata().ok()?;
    Some((about.len(), about.modified().ok()?))
}

/// A damaged summary is reported and passed over.
fn brief(folder: &Path) -> Option<Summary> {
    let mut summary =
        Run::open(folder).inspect_err(|error| tracing::warn!("{error}")).ok()?.summary;
    (summary.slices, summary.origin.prompts) = Default::default();
    if let Some(comparison) = &mut summary.comparison {
        (comparison.slices, comparison.regressed, comparison.changes) = Default::default();
        comparison.metrics.values_mut().for_each(|found| found.jailbreak_rows.clear());
    }
    Some(summary)
}
