//! Finding the server's copies of a group of runs, and making those that are missing, once only.

use evalpipe_core::excerpt;
use evalpipe_store::{Run, Summary};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::api::{Pair, RemoteRun};
use crate::client::Client;
use crate::names::Limits;
use crate::record::{fit_pairs, identity, tag};
use crate::state::{Held, Sent};
use crate::{Error, Result};

/// How often a run's creation is tried, with a search before each.
const ATTEMPTS: usize = 3;

/// Where one group's runs go.
pub(crate) struct Place<'a> {
    client: &'a Client,
    experiment_id: Option<String>,
    /// The group's runs on the server, once they have been searched for.
    found: Option<Vec<RemoteRun>>,
    pub parent: Option<RemoteRun>,
}

impl<'a> Place<'a> {
    pub fn new(client: &'a Client) -> Self {
        Place { client, experiment_id: None, found: None, parent: None }
    }

    /// The run's copy. `None` if it was complete and has since been deleted, which is left so.
    pub async fn copy_of(&mut self, run: &Run, held: &mut Held) -> Result<Option<RemoteRun>> {
        let summary = &run.summary;
        match self.known(held.state.run_id.as_deref()).await? {
            Some(remote) if !remote.is_deleted() => {
                if self.parent.is_none() {
                    let parent = self.known(held.state.parent_run_id.as_deref()).await?;
                    self.parent = parent.filter(|parent| !parent.is_deleted());
                }
                return Ok(Some(remote));
            }
            Some(_) if held.state.complete.is_some() => return Ok(None),
            _ => {}
        }
        let host = self.host(held).await?;
        let has_siblings = summary.group.size > 1;
        if has_siblings && self.parent.is_none() {
            self.parent = Some(self.find_or_make(summary, "group", host.as_ref(), held).await?);
        }
        let above = self.parent.clone().or(host);
        let remote = self.find_or_make(summary, "run", above.as_ref(), held).await?;
        held.state.run_id = Some(remote.info.run_id.clone());
        held.state.parent_run_id = self.parent.as_ref().map(|parent| parent.info.run_id.clone());
        (held.state.sent, held.state.complete) = (Sent::default(), None);
        held.save()?;
        Ok(Some(remote))
    }

    /// Deletes any run that an unanswered request made after the search for it had found none.
    pub async fn remove_strays(&self, remote: &RemoteRun, held: &mut Held) -> Result<()> {
        let Some(group) = remote.tag(tag::GROUP).filter(|_| held.state.unanswered > 0) else {
            return Ok(());
        };
        for other in self.client.runs_tagged(&remote.info.experiment_id, tag::GROUP, group).await? {
            let repeats = |kept: &RemoteRun| {
                other.info.run_id != kept.info.run_id
                    && is_same(&other, kept.tag(tag::KIND), kept.tag(tag::ID))
            };
            let is_untouched = other.info.status == "RUNNING" && other.data.params.is_empty();
            if is_untouched && (repeats(remote) || self.parent.as_ref().is_some_and(repeats)) {
                let request = json!({"run_id": other.info.run_id});
                self.client.post::<IgnoredAny>("runs/delete", &request).await?;
            }
        }
        held.state.unanswered = 0;
        Ok(())
    }

    async fn known(&self, run_id: Option<&str>) -> Result<Option<RemoteRun>> {
        match run_id {
            Some(run_id) => self.client.run(run_id).await,
            None => Ok(None),
        }
    }

    /// The run of `MLFLOW_RUN_ID`, such as the job that evalpipe runs in.
    async fn host(&mut self, held: &Held) -> Result<Option<RemoteRun>> {
        let Some(run_id) = &held.state.host_run_id else { return Ok(None) };
        let host = self.client.run(run_id).await?.filter(|host| !host.is_deleted());
        match &host {
            Some(host) => self.experiment_id = Some(host.info.experiment_id.clone()),
            None => tracing::warn!("the server has no run {run_id}, which MLFLOW_RUN_ID names"),
        }
        Ok(host)
    }

    async fn find_or_make(
        &mut self,
        summary: &Summary,
        kind: &str,
        above: Option<&RemoteRun>,
        held: &mut Held,
    ) -> Result<RemoteRun> {
        let limits = Limits::of(self.client.server.kind);
        let mut tags = identity(summary, kind);
        tags.extend(held.state.user.iter().map(|user| Pair::new("mlflow.user", user)));
        let parent_name = first_name(summary);
        let (id, name) = match (kind, &summary.variant) {
            ("run", Some(variant)) => (&summary.id, variant.as_str()),
            ("run", None) => (&summary.id, summary.id.as_str()),
            _ => (&summary.group.id, parent_name.as_str()),
        };
        // A host run that holds no evaluation yet takes this one. A second one nests under it.
        let vacant =
            above.filter(|run| run.tag(tag::ID).is_none() || is_same(run, Some(kind), Some(id)));
        if let Some(host) = vacant {
            tags.retain(|tag| host.tag(&tag.key).is_none());
            let tags = fit_pairs(&tags, limits.key_length, limits.tag_length, limits.tags).0;
            self.client.set_tags(&host.info.run_id, tags.clone()).await?;
            let mut host = host.clone();
            host.data.tags.extend(tags);
            return Ok(host);
        }
        tags.extend(above.map(|above| Pair::new(tag::PARENT, &above.info.run_id)));
        let tags = fit_pairs(&tags, limits.key_length, limits.tag_length, limits.tags).0;
        let name: String = name.chars().take(limits.key_length).collect();

        let experiment_id = self.experiment(summary, held).await?;
        let mut attempts = 0;
        loop {
            let found = match self.found.take() {
                Some(found) => found,
                None => {
                    self.client.runs_tagged(&experiment_id, tag::GROUP, &summary.group.id).await?
                }
            };
            let found = self.found.insert(found);
            if let Some(remote) = found.iter().find(|run| is_same(run, Some(kind), Some(id))) {
                return Ok(remote.clone());
            }
            held.state.unanswered += 1;
            held.save()?;
            let started = summary.started.as_millisecond();
            attempts += 1;
            match self.client.create_run(&experiment_id, &name, started, &tags).await {
                Ok(mut remote) => {
                    held.state.unanswered -= 1;
                    // Not every server repeats them in its answer.
                    remote.data.tags.extend(tags);
                    return Ok(remote);
                }
                Err(Error::Unreachable(_)) if attempts < ATTEMPTS => self.found = None,
                Err(error) => return Err(error),
            }
        }
    }

    async fn experiment(&mut self, summary: &Summary, held: &Held) -> Result<String> {
        if let Some(id) = &self.experiment_id {
            return Ok(id.clone());
        }
        let (id, is_new) =
            self.client.ensure_experiment(&held.state.settings, &summary.experiment).await?;
        if is_new {
            self.found = Some(Vec::new());
        }
        Ok(self.experiment_id.insert(id).clone())
    }
}

fn is_same(run: &RemoteRun, kind: Option<&str>, id: Option<&str>) -> bool {
    run.tag(tag::KIND) == kind && run.tag(tag::ID) == id
}

/// What a parent is called before all its variants are known.
pub(crate) fn first_name(summary: &Summary) -> String {
    format!("{}: {} variants", excerpt(&summary.experiment, 40), summary.group.size)
}
