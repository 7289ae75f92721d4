//! Which stored runs may go.

use std::collections::HashSet;

use evalpipe_core::Result;
use evalpipe_store::{Listed, Status, bytes_in};
use jiff::Timestamp;
use serde::Serialize;

use super::sync::is_owed;
use crate::Project;

#[derive(Debug, Default, Serialize)]
pub struct Pruned {
    pub removed: Vec<String>,
    pub removed_bytes: u64,
    pub removed_replies: usize,
    /// Old runs that stay, each with the reason.
    pub kept: indexmap::IndexMap<String, &'static str>,
}

impl Project {
    /// Removes the runs and cached replies from before `before`. A group of variants goes or stays whole.
    pub fn prune(&self, before: Timestamp, is_dry: bool) -> Result<Pruned> {
        let (mut pruned, mut baselines, mut unfinished) =
            (Pruned::default(), HashSet::new(), Vec::new());
        let labelled = self.labelled_runs()?;
        let records = self.store.baselines(None)?;
        let recorded: HashSet<_> = records.iter().flat_map(|record| record.runs()).collect();
        // Runs come newest first, so one that is running is met before those that it is held to.
        let mut in_use = HashSet::new();
        for runs in self.store.index()? {
            let running = runs.iter().filter(|run| run.summary.status == Status::Running);
            in_use.extend(running.flat_map(|run| run.summary.held_to.clone()));
            let mut reason_to_keep = |run: &Listed| {
                let summary = &run.summary;
                // `[compare] branch` may make any branch's newest passed run a baseline.
                let branch = summary
                    .origin
                    .git
                    .as_ref()
                    .map(|git| git.branch.clone().filter(|name| !name.starts_with("pull/")));
                let line = (summary.experiment.clone(), summary.variant.clone(), branch);
                let reasons = [
                    (summary.status == Status::Running, "running"),
                    (run.is_pinned(), "pinned"),
                    (labelled.contains(&summary.id), "labelled"),
                    (is_owed(run), "not yet on its tracking server"),
                    (recorded.contains(&summary.id), "a baseline"),
                    (in_use.contains(&summary.id), "the baseline of a run that is running"),
                    (summary.passed() && baselines.insert(line), "the last that passed"),
                ];
                reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
            };
            let reason =
                runs.iter().filter_map(&mut reason_to_keep).collect::<Vec<_>>().into_iter().next();
            let is_old =
                runs.iter().all(|run| run.summary.ended.unwrap_or(run.summary.started) < before);
            match reason {
                None if is_old => {
                    for run in &runs {
                        pruned.removed_bytes += bytes_in(&run.folder);
                        pruned.removed.push(run.summary.id.clone());
                        if !is_dry {
                            self.store.remove_run(run)?;
                        }
                    }
                    continue;
                }
                Some(reason) if is_old => {
                    pruned.kept.extend(runs.iter().map(|run| (run.summary.id.clone(), reason)))
                }
                _ => {}
            }
            // Resuming it needs its replies and the ids of its batches.
            if let Some(run) = runs.iter().find(|run| run.summary.status != Status::Finished) {
                unfinished.push(run.summary.group.id.clone());
            }
        }
        pruned.removed_bytes += self.store.remove_unused_objects(&pruned.removed, is_dry)?;
        pruned.removed_replies = self.store.prune_cache(before, &unfinished, is_dry)?;
        if !is_dry && labelled.is_empty() && in_use.is_empty() {
            self.store.remove_fetched()?;
        }
        Ok(pruned)
    }

    fn labelled_runs(&self) -> Result<HashSet<String>> {
        if !self.store.has_labels() {
            return Ok(HashSet::new());
        }
        let labels = self.store.labels()?;
        let of_labels = labels.runs()?.into_iter();
        Ok(of_labels.chain(labels.queues()?.into_iter().map(|queue| queue.run)).collect())
    }
}
