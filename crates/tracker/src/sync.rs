//! Bringing the server's copy of runs up to date.

use std::path::{Path, PathBuf};

use evalpipe_store::{
    RESULTS_JSONL, RESULTS_PARQUET, Run, SCORES, ScoreTable, Status, Summary, Tracking,
};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::{Value as Json, json};

use crate::api::{Pair, RemoteRun};
use crate::artifacts::{Artifacts, Content};
use crate::names::{Limits, WHOLE_VALUES};
use crate::place::Place;
use crate::record::{PROBLEMS, Record, mlflow_status, tag};
use crate::state::{Held, Sent, StoredFile};
use crate::table::TABLE;
use crate::{Error, Result, Tracker, state, table};

const UPLOADS_AT_ONCE: usize = 4;

/// Where a run's output files lie while they are sent.
struct Outbox(PathBuf);

impl Drop for Outbox {
    fn drop(&mut self) {
        // There is none for a run that has the files itself.
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

impl Tracker {
    /// Shows a group of live runs as running. A failure is left for [`Tracker::sync`] to report.
    pub async fn begin(&self, runs: &[Run]) {
        let (tracker, mut runs) = (self.clone(), runs.to_vec());
        // A task of its own outlives a dropped caller, so no request to create a run is cut short.
        let task = tokio::spawn(async move { tracker.sync(&mut runs).await });
        if let Ok(Err(error)) = task.await {
            tracing::debug!("the run is not yet on the tracking server: {error}");
        }
    }

    /// Sends whatever the server lacks of these runs, and sets each one's `summary.tracking`.
    pub async fn sync(&self, runs: &mut [Run]) -> Result<()> {
        for group in runs.chunk_by_mut(|a, b| a.summary.group.id == b.summary.group.id) {
            self.sync_group(group).await?;
        }
        Ok(())
    }

    async fn sync_group(&self, runs: &mut [Run]) -> Result<()> {
        // Locks are taken in one order, so that two processes cannot each wait for the other.
        let mut runs: Vec<_> = runs.iter_mut().collect();
        runs.sort_by(|a, b| a.folder.cmp(&b.folder));
        runs.dedup_by(|a, b| a.folder == b.folder);
        let mut work = Vec::new();
        for run in runs {
            let held = Held::take(&run.folder, self).await?;
            // Since the caller read it, the run may have ended, or been resumed and ended again.
            match Run::open(&run.folder).ok().filter(Run::has_results) {
                Some(_) if run.summary.status == Status::Running => continue,
                Some(now) if !run.has_results() || now.summary.ended > run.summary.ended => {
                    *run = now;
                }
                _ => {}
            }
            work.push((run, held));
        }
        let mut place = Place::new(&self.client);
        let mut refusal = None;
        for (run, held) in &mut work {
            match self.sync_run(run, held, &mut place).await {
                Err(error) if error.is_unreachable() => return Err(error),
                Err(error) => refusal = refusal.or(Some(error)),
                Ok(()) => {}
            }
        }
        if let Some(error) = refusal {
            return Err(error);
        }
        if let Some(parent) = &mut place.parent {
            let children = Vec::from_iter(work.iter().map(|(run, _)| &**run));
            self.update_parent(parent, &children, &work[0].1).await?;
        }
        for (run, held) in &mut work {
            if run.summary.status != Status::Running {
                held.state.complete = Some(state::stamp(run));
                held.save()?;
            }
        }
        Ok(())
    }

    async fn sync_run(&self, run: &mut Run, held: &mut Held, place: &mut Place<'_>) -> Result<()> {
        let Some(mut remote) = place.copy_of(run, held).await? else { return Ok(()) };
        let run_id = remote.info.run_id.clone();
        let url = self.client.server.run_page(&remote.info.experiment_id, &run_id);
        run.summary.tracking = Some(Tracking { run_id: run_id.clone(), url });
        let revision = state::revision(&run.summary);
        // The summary of an unfinished run belongs to the process that runs or resumes it.
        let is_outdated = |stored: Run| {
            stored.summary.tracking != run.summary.tracking
                && state::revision(&stored.summary) == revision
        };
        if run.has_results() && Run::open(&run.folder).is_ok_and(is_outdated) {
            run.save()?;
        }
        if held.state.sent.revision != revision {
            held.state.sent = Sent { revision, ..Default::default() };
            if remote.tag(tag::COMPLETE) == Some("true") {
                let tags = vec![Pair::new(tag::COMPLETE, "false")];
                self.client.set_tags(&run_id, tags).await?;
                remote.data.tags.retain(|held| held.key != tag::COMPLETE);
            }
        }

        let limits = Limits::of(self.client.server.kind);
        let record = Record::of(run, &user_tags(held), limits);
        let model_id = if run.has_results() {
            self.client.link_model(&run.summary, &remote).await?
        } else {
            None
        };
        let contents = self.send_contents(run, &remote, &record, held).await;
        held.save()?;
        let mut missing = record.missing_from(&remote.data, limits);
        let is_host = held.state.host_run_id.as_ref() == Some(&run_id);
        if is_host {
            missing
                .tags
                .retain(|tag| !tag.key.starts_with("mlflow.") || remote.tag(&tag.key).is_none());
        }
        if contents.is_err() {
            // These point at a file that may not have arrived.
            missing.tags.retain(|other| {
                ![tag::SETS_BASELINE, tag::BASELINE_SEQUENCE].contains(&&*other.key)
            });
        }
        if contents.is_ok() && run.has_results() && remote.tag(tag::COMPLETE) != Some("true") {
            missing.tags.push(Pair::new(tag::COMPLETE, "true"));
        }
        if contents.is_ok() && missing.tags.contains(&Pair::new(tag::PINNED, "true")) {
            self.unpin_rivals(&remote).await?;
        }
        // The scores are worth showing even if, say, the artifact store refuses the files.
        let end = end_time(&run.summary);
        let logged = match &contents {
            Err(Error::Unreachable(_)) => Ok(()),
            _ => self.client.log(&run_id, model_id.as_deref(), &missing, end).await,
        };
        contents.and(logged)?;
        if run.summary.problems.is_empty() && remote.tag(PROBLEMS).is_some() {
            let request = json!({"run_id": run_id, "key": PROBLEMS});
            self.client.post_once::<IgnoredAny>("runs/delete-tag", &request).await?;
        }
        if !is_host {
            self.client.set_status(&mut remote, mlflow_status(run.summary.status), end).await?;
        }
        place.remove_strays(&remote, held).await
    }

    /// The dataset, artifacts and traces.
    async fn send_contents(
        &self,
        run: &Run,
        remote: &RemoteRun,
        record: &Record,
        held: &mut Held,
    ) -> Result<()> {
        if run.summary.status == Status::Running {
            return Ok(());
        }
        if !run.has_results() {
            return self.send_files(run, None, remote, record, held).await;
        }
        self.send_dataset(&run.summary, remote).await?;
        let outbox = Outbox(run.folder.join("outbox"));
        let is_unsent = |name: &str| !held.state.sent.files.contains_key(name);
        let mut with_files = run.clone();
        if [RESULTS_JSONL, RESULTS_PARQUET, SCORES, TABLE].into_iter().any(is_unsent) {
            let folder = outbox.0.clone();
            let written = tokio::task::spawn_blocking(move || with_files.with_files(&folder)).await;
            with_files = written.map_err(evalpipe_store::Error::writing(&outbox.0))??;
        }
        let scores = with_files.scores()?;
        self.send_files(run, Some((&with_files, &scores)), remote, record, held).await?;
        self.send_traces(&with_files, &scores, remote, held).await
    }

    async fn send_dataset(&self, summary: &Summary, remote: &RemoteRun) -> Result<()> {
        let data = &summary.data;
        let digest: String = data.digest.chars().take(32).collect();
        let is_known = |input: &Json| input["dataset"]["digest"] == digest.as_str();
        if digest.is_empty() || remote.inputs.dataset_inputs.iter().any(is_known) {
            return Ok(());
        }
        let file = Path::new(&data.path).file_name().and_then(|name| name.to_str());
        let name = crate::mlflow_dataset(&data.path).or(file);
        let id = match crate::mlflow_dataset(&data.path) {
            // The run may be sent to another server than its data came from.
            Some(name) => self.find_dataset(name).await.ok().flatten(),
            None => None,
        };
        let (source_type, source) = match id {
            Some(id) => ("mlflow_evaluation_dataset", json!({"dataset_id": id})),
            None => (
                if data.path.starts_with("s3://") { "s3" } else { "local" },
                json!({"uri": data.path}),
            ),
        };
        let dataset = json!({
            "name": name.unwrap_or("data"),
            "digest": digest,
            "source_type": source_type,
            "source": source.to_string(),
            "profile": json!({"num_rows": summary.rows}).to_string(),
        });
        let input = json!({"tags": [Pair::new("mlflow.data.context", "eval")], "dataset": dataset});
        let request = json!({"run_id": remote.info.run_id, "datasets": [input]});
        match self.client.post::<IgnoredAny>("runs/log-inputs", &request).await {
            // The params name the data too.
            Err(failure) if !failure.is_unsupported() => Err(failure.into()),
            _ => Ok(()),
        }
    }

    async fn send_files(
        &self,
        run: &Run,
        results: Option<(&Run, &ScoreTable)>,
        remote: &RemoteRun,
        record: &Record,
        held: &mut Held,
    ) -> Result<()> {
        let sent = &held.state.sent.files;
        // A file that the store has not written out is one that the server has already.
        let written = |mut file: StoredFile| {
            if !file.path.exists() {
                file.path = results?.0.folder.join(&file.name);
                file.size = file.path.metadata().ok()?.len();
            }
            Some(file)
        };
        let stored = state::files(run).into_iter().filter_map(written);
        let mut missing: Vec<_> = stored
            .filter(|file| sent.get(&file.name) != Some(&file.size))
            .map(|file| (file.name, Content::File { path: file.path, size: file.size }))
            .collect();
        if let Some((run, scores)) = results.filter(|_| !sent.contains_key(TABLE)) {
            missing.push((TABLE.into(), Content::Bytes(table::build(run, scores)?)));
        }
        if !record.whole_values.is_empty() && !sent.contains_key(WHOLE_VALUES) {
            let text = format!("{:#}", Json::from(record.whole_values.clone()));
            missing.push((WHOLE_VALUES.into(), Content::Bytes(text.into())));
        }
        if missing.is_empty() {
            return Ok(());
        }
        let artifacts = &Artifacts::of_run(&self.client, &remote.info)?;
        let upload = |(name, content): (String, Content)| async move {
            artifacts.upload(&name, &content).await.map(|()| (name, content.size()))
        };
        let mut uploads = stream::iter(missing).map(upload).buffer_unordered(UPLOADS_AT_ONCE);
        while let Some(uploaded) = uploads.next().await {
            let (name, size) = uploaded?;
            held.state.sent.files.insert(name, size);
            held.save()?;
        }
        Ok(())
    }

    /// An experiment and variant have one pinned run, whichever machine pinned the last.
    async fn unpin_rivals(&self, remote: &RemoteRun) -> Result<()> {
        let pinned =
            self.client.runs_tagged(&remote.info.experiment_id, tag::PINNED, "true").await?;
        let is_rival = |other: &&RemoteRun| {
            [tag::EXPERIMENT, tag::VARIANT].iter().all(|key| other.tag(key) == remote.tag(key))
        };
        for rival in pinned.iter().filter(is_rival) {
            self.client.set_tags(&rival.info.run_id, vec![Pair::new(tag::PINNED, "false")]).await?;
        }
        Ok(())
    }
}

pub(crate) fn user_tags(held: &Held) -> Vec<Pair> {
    held.state.settings.tags.iter().map(|(key, value)| Pair::new(key, value)).collect()
}

pub(crate) fn end_time(summary: &Summary) -> i64 {
    summary.ended.unwrap_or_else(Timestamp::now).as_millisecond()
}
