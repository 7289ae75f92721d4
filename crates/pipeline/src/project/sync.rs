//! Sending tracking servers the runs that they lack.

use std::path::Path;

use evalpipe_config::Pipeline;
use evalpipe_core::Result;
use evalpipe_store::{Listed, REPORT, Run};
use evalpipe_tracker::Tracker;
use serde::Serialize;

use super::{Project, tracker};

/// What `sync` did for one run.
#[derive(Debug, Serialize)]
pub struct Synced {
    pub id: String,
    pub tracking: Option<evalpipe_store::Tracking>,
    pub error: Option<String>,
}

impl Project {
    /// Sends these runs to this project's server. With none given, sends every stored run that is
    /// owed to a server, and with `adopt` also those that were made without one.
    pub async fn sync(&self, chosen: Vec<Vec<Run>>, adopt: bool) -> Result<Vec<Synced>> {
        let is_chosen = !chosen.is_empty();
        let is_due = |run: &Listed| is_owed(run) || (adopt && run.summary.tracking.is_none());
        let groups =
            if is_chosen { chosen } else { self.groups_where(|runs| runs.iter().any(is_due))? };
        let (mut report, mut down) =
            (Vec::new(), std::collections::HashMap::<String, String>::new());
        for mut runs in groups.into_iter().rev() {
            runs.retain(|run| run.summary.status != evalpipe_store::Status::Running);
            let is_local = runs
                .iter()
                .all(|run| run.summary.tracking.is_none() && run.summary.data.shard.is_none());
            let server = match runs.iter().find_map(evalpipe_tracker::owed) {
                Some(settings) if !is_chosen || self.tracker.is_none() => {
                    tracker(&settings, &self.env)?
                }
                _ if is_chosen => {
                    Some(self.server_for(&runs).map_or_else(|| self.server().cloned(), Ok)?)
                }
                _ if adopt && is_local => self.server_for(&runs),
                _ => None,
            };
            let Some(server) = server.filter(|_| !runs.is_empty()) else { continue };
            let is_bare = |run: &&Run| run.has_results() && !run.folder.join(REPORT).exists();
            for run in runs.iter().filter(is_bare) {
                self.add_report(run);
            }
            self.add_decision(&runs);
            runs.iter().try_for_each(|run| server.claim(run))?;
            let error = match down.get(server.uri()) {
                Some(known) => Some(known.clone()),
                None => server.sync(&mut runs).await.err().map(|error| {
                    down.extend(
                        error
                            .is_unreachable()
                            .then(|| (server.uri().to_owned(), error.to_string())),
                    );
                    error.to_string()
                }),
            };
            let synced = |run: Run| Synced {
                id: run.summary.id,
                tracking: run.summary.tracking,
                error: error.clone(),
            };
            report.extend(runs.into_iter().map(synced));
        }
        Ok(report)
    }

    /// For runs that were made without a server: the one given now, or else their pipeline's.
    fn server_for(&self, runs: &[Run]) -> Option<Tracker> {
        let summary = &runs.first()?.summary;
        let of_pipeline = || {
            let pipeline =
                Pipeline::load(Path::new(summary.origin.pipeline.as_ref()?), &[]).ok()?;
            let is_same = pipeline.experiment() == summary.experiment;
            pipeline.tracker.filter(|_| is_same)
        };
        self.tracker.clone().or_else(of_pipeline)
    }

    /// Writes the report that goes to the tracking server with a run.
    pub(crate) fn add_report(&self, run: &Run) {
        let write = || -> Result<()> {
            let page = evalpipe_report::html::report(std::slice::from_ref(run), &self.env)?;
            Ok(evalpipe_store::write_atomically(&run.folder.join(REPORT), page.as_bytes())?)
        };
        if let Err(error) = tokio::task::block_in_place(write) {
            tracing::warn!("run {} is tracked without its report: {error}", run.summary.id);
        }
    }

    /// Writes what the parent of a whole group's runs shows on the tracking server.
    pub(crate) fn add_decision(&self, runs: &[Run]) {
        if runs.len() < 2
            || runs.len() < runs[0].summary.group.size
            || !runs.iter().all(Run::has_results)
        {
            return;
        }
        let mut report = evalpipe_report::Report::of(runs);
        // A later `sync` must write the same text.
        for summary in &mut report.runs {
            summary.tracking = None;
        }
        let text = self.env.redact(&evalpipe_report::markdown(&report)).into_owned();
        if let Err(error) = evalpipe_store::write_atomically(
            &runs[0].folder.join(evalpipe_tracker::DECISION),
            text.as_bytes(),
        ) {
            tracing::warn!("the runs are tracked without their decision table: {error}");
        }
    }

    /// The groups that are owed to a server which has no part of them.
    pub fn stranded(&self) -> Result<Vec<Vec<Run>>> {
        let is_stranded = |run: &Listed| run.summary.tracking.is_none() && is_owed(run);
        self.groups_where(|runs| runs.iter().all(is_stranded))
    }

    fn groups_where(&self, is_wanted: impl Fn(&[Listed]) -> bool) -> Result<Vec<Vec<Run>>> {
        let wanted = self.store.index()?.into_iter().filter(|runs| is_wanted(runs));
        Ok(wanted.map(|runs| runs.iter().map(Listed::open).collect()).collect::<Result<_, _>>()?)
    }
}

/// Only the whole summary says whether a server has all of it, so that of a claimed run is read.
pub(super) fn is_owed(run: &Listed) -> bool {
    evalpipe_tracker::claimed(run).is_some()
        && run.open().is_ok_and(|run| evalpipe_tracker::owed(&run).is_some())
}
