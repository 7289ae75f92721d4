//! Finding baselines on the server: their records, and the runs that are pinned or have passed.

use std::cmp::Reverse;
use std::collections::HashMap;

use evalpipe_store::{BaselineRecord, Error as StoreError, Git, Run, Scope, Store};
use jiff::Timestamp;

use crate::api::RemoteRun;
use crate::artifacts::Artifacts;
use crate::fetch::is_complete;
use crate::record::tag;
use crate::{Result, Tracker};

#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    /// A pinned run on any branch, in place of one that passed.
    pub is_pinned: bool,
    pub variant: Option<&'a str>,
    /// Every variant of the newest group that has one which fits, whatever `variant` says.
    pub takes_any_variant: bool,
    pub scope: Scope<'a>,
}

impl Wanted<'_> {
    /// The tag that must be `true`.
    fn mark(&self) -> &'static str {
        if self.is_pinned { tag::PINNED } else { tag::PASSED }
    }
}

/// A run whose tags say that it finished.
pub struct FinishedRun {
    pub variant: Option<String>,
    pub git: Option<Git>,
    pub has_passed: bool,
    pub has_gates: bool,
    pub started: Timestamp,
    remote: RemoteRun,
}

impl Tracker {
    /// The experiment's baseline records that are newer than the `known` ones.
    pub async fn newer_baselines(
        &self,
        store: &Store,
        experiment: &str,
        known: &[BaselineRecord],
    ) -> Result<Vec<BaselineRecord>> {
        let mut newest = HashMap::<_, (u64, RemoteRun)>::new();
        for remote in self.tagged_in(experiment, tag::SETS_BASELINE, "true", |_| false).await? {
            let Some(sequence) =
                remote.tag(tag::BASELINE_SEQUENCE).and_then(|text| text.parse().ok())
            else {
                continue;
            };
            let is_known = |record: &BaselineRecord| {
                record.sequence >= sequence
                    && self.has_tag(&remote, tag::VARIANT, record.variant.as_deref())
                    && self.has_tag(&remote, tag::BASELINE_BRANCH, record.branch.as_deref())
            };
            let owner =
                [tag::VARIANT, tag::BASELINE_BRANCH].map(|key| remote.tag(key).map(str::to_owned));
            if !known.iter().any(is_known)
                && newest.get(&owner).is_none_or(|(other, _)| *other < sequence)
            {
                newest.insert(owner, (sequence, remote));
            }
        }
        let mut records = Vec::new();
        for (sequence, remote) in newest.into_values() {
            let scratch = store.scratch()?;
            let folder = tempfile::tempdir_in(&scratch).map_err(StoreError::writing(&scratch))?;
            let path = folder.path().join("baseline.json");
            Artifacts::of_run(&self.client, &remote.info)?
                .download(&BaselineRecord::file_name(sequence), &path)
                .await?;
            records.push(BaselineRecord::read(&path)?);
        }
        Ok(records)
    }

    /// Downloads the run that has this id in the store that made it.
    pub async fn run_with_id(
        &self,
        store: &Store,
        experiment: &str,
        id: &str,
    ) -> Result<Option<Run>> {
        match self.tagged_in(experiment, tag::ID, id, |_| true).await?.first() {
            Some(remote) => Ok(Some(self.download(remote, store).await?)),
            None => Ok(None),
        }
    }

    /// Newest first, up to the first for which `is_enough` holds.
    pub async fn finished_runs(
        &self,
        experiment: &str,
        is_enough: impl Fn(&FinishedRun) -> bool,
    ) -> Result<Vec<FinishedRun>> {
        let finished = |remote: RemoteRun| {
            let text = |key| remote.tag(key).map(str::to_owned);
            let git = |default_branch| Git {
                branch: text(tag::BRANCH),
                default_branch,
                ..Default::default()
            };
            FinishedRun {
                variant: text(tag::VARIANT),
                git: text(tag::DEFAULT_BRANCH).map(git),
                has_passed: remote.tag(tag::PASSED) == Some("true"),
                has_gates: remote.tag(tag::GATES).is_some(),
                started: Timestamp::from_millisecond(remote.info.start_time).unwrap_or_default(),
                remote,
            }
        };
        let found = self.tagged_in(experiment, tag::STATUS, "finished", |remote| {
            is_enough(&finished(remote.clone()))
        });
        Ok(found.await?.into_iter().map(finished).collect())
    }

    pub async fn download_finished(&self, run: &FinishedRun, store: &Store) -> Result<Run> {
        self.download(&run.remote, store).await
    }

    /// The experiment's complete runs with this tag, newest first, up to the first that `is_enough`.
    async fn tagged_in(
        &self,
        experiment: &str,
        key: &str,
        value: &str,
        is_enough: impl Fn(&RemoteRun) -> bool,
    ) -> Result<Vec<RemoteRun>> {
        let fits = |run: &RemoteRun| {
            run.tag(key) == Some(value)
                && is_complete(run)
                && self.has_tag(run, tag::EXPERIMENT, Some(experiment))
        };
        let mut found = Vec::new();
        for ids in self.baseline_experiments(Some(experiment)).await? {
            let mut search = self.client.search(&ids, key, value);
            while let Some(page) = search.next_page().await? {
                for run in page.into_iter().filter(fits) {
                    let is_last = is_enough(&run);
                    found.push(run);
                    if is_last {
                        return Ok(found);
                    }
                }
            }
        }
        Ok(found)
    }

    /// The newest run, or variants of one run, that fit. Empty if there is none yet.
    pub async fn newest(&self, store: &Store, wanted: Wanted<'_>) -> Result<Vec<Run>> {
        let mut found = Vec::new();
        for ids in self.baseline_experiments(wanted.scope.experiment).await? {
            found.extend(self.newest_among(&ids, store, wanted).await?);
        }
        found.sort_by_key(|(_, run)| Reverse(run.summary.started));
        let Some((remote, run)) = found.into_iter().next() else { return Ok(Vec::new()) };
        let (group, mut runs) = (run.summary.group.clone(), vec![run]);
        if wanted.takes_any_variant && group.size > 1 {
            let experiment_id = &remote.info.experiment_id;
            for sibling in self.client.runs_tagged(experiment_id, tag::GROUP, &group.id).await? {
                if sibling.info.run_id != remote.info.run_id {
                    runs.extend(self.if_it_fits(&sibling, store, wanted).await?);
                }
            }
            runs.sort_by_key(|run| run.summary.group.position);
        }
        Ok(runs)
    }

    async fn newest_among(
        &self,
        experiment_ids: &[String],
        store: &Store,
        wanted: Wanted<'_>,
    ) -> Result<Option<(RemoteRun, Run)>> {
        let mut search = self.client.search(experiment_ids, wanted.mark(), "true");
        while let Some(page) = search.next_page().await? {
            for remote in page {
                if let Some(run) = self.if_it_fits(&remote, store, wanted).await? {
                    return Ok(Some((remote, run)));
                }
            }
        }
        Ok(None)
    }

    async fn if_it_fits(
        &self,
        remote: &RemoteRun,
        store: &Store,
        wanted: Wanted<'_>,
    ) -> Result<Option<Run>> {
        let Scope { experiment, branch, except } = wanted.scope;
        let is_on_branch = remote
            .tag(tag::DEFAULT_BRANCH)
            .is_none_or(|default| self.has_tag(remote, tag::BRANCH, branch.or(Some(default))));
        let may_fit = remote.tag(wanted.mark()) == Some("true")
            && is_complete(remote)
            && remote.tag(tag::GROUP) != except
            && (experiment.is_none() || self.has_tag(remote, tag::EXPERIMENT, experiment))
            && (wanted.takes_any_variant || self.has_tag(remote, tag::VARIANT, wanted.variant))
            && (wanted.is_pinned || is_on_branch);
        if !may_fit {
            return Ok(None);
        }
        // Anyone can edit a tag, so the summary has the last word.
        let run = self.download(remote, store).await?;
        let has_passed = run.summary.passed() && run.summary.is_on_branch(branch);
        Ok((wanted.is_pinned || has_passed).then_some(run))
    }

    /// Where a new run of this experiment would go.
    async fn baseline_experiments(&self, experiment: Option<&str>) -> Result<Vec<Vec<String>>> {
        if let Some(run_id) = self.client.env.get("MLFLOW_RUN_ID")
            && let Some(host) = self.client.run(run_id).await?.filter(|host| !host.is_deleted())
        {
            return Ok(vec![vec![host.info.experiment_id]]);
        }
        self.experiments_to_search(experiment).await
    }
}
