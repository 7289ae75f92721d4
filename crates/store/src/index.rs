//! The list of runs, read without their summaries, whose slices and examples can take megabytes.

use std::borrow::Cow;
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
    id: String,
    /// The size and time of the summary that it was made from.
    stamp: (u64, SystemTime),
    summary: Summary,
}

impl Line {
    /// The id comes first, so that a line that is not needed is not parsed.
    fn id_of(text: &str) -> Option<&str> {
        text.strip_prefix(r#"{"id":""#)?.split('"').next()
    }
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
        self.index_until(|_| false)
    }

    /// The newest groups, up to the one for which `is_enough` holds.
    pub fn index_until(
        &self,
        mut is_enough: impl FnMut(&[Listed]) -> bool,
    ) -> Result<Vec<Vec<Listed>>> {
        let path = self.root().join(FILE);
        let text = fs::read_to_string(&path).unwrap_or_default();
        let mut known: HashMap<_, _> =
            text.lines().filter_map(|line| Some((Line::id_of(line)?, line))).collect();

        let (mut groups, mut lines, mut has_changed) = (Vec::new(), Vec::new(), false);
        let mut stored = self.groups()?.into_iter();
        for group in stored.by_ref() {
            let mut runs = Vec::new();
            for Listing { id, folder, .. } in group {
                let Some(stamp) = stamp(&folder) else { continue };
                let text = known.remove(id.as_str()).unwrap_or_default();
                if let Ok(line) = serde_json::from_str::<Line>(text)
                    && line.stamp == stamp
                {
                    lines.push(Cow::Borrowed(text));
                    runs.push(Listed(Run { folder, summary: line.summary }));
                } else if let Some(summary) = brief(&folder) {
                    let line = Line { id, stamp, summary };
                    // These two depend on the run's lock too.
                    if !matches!(line.summary.status, Status::Running | Status::Interrupted) {
                        has_changed = true;
                        lines.extend(serde_json::to_string(&line).map(Cow::Owned));
                    }
                    runs.push(Listed(Run { folder, summary: line.summary }));
                }
            }
            let is_last = is_enough(&runs);
            groups.extend((!runs.is_empty()).then_some(runs));
            if is_last {
                break;
            }
        }
        let older = stored.flatten().filter_map(|run| known.remove(run.id.as_str()));
        lines.extend(older.map(Cow::Borrowed));
        if has_changed || !known.is_empty() {
            // A store that cannot be written to is still listed.
            let _ = write_atomically(&path, (lines.join("\n") + "\n").as_bytes());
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
