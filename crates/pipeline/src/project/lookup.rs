//! Finding the runs that a reference names, in the store and on the tracking server.

use std::cmp::Reverse;
use std::path::Path;

use evalpipe_config::Pipeline;
use evalpipe_core::Result;
use evalpipe_store::{BaselineRecord, Reference, Run, Scope, Target};
use evalpipe_tracker::{Tracker, Wanted};
use futures::future::try_join_all;

use crate::Project;

impl Project {
    /// As [`Project::resolve`], and empty when no run fits yet.
    pub(crate) async fn find(&self, reference: &Reference, scope: Scope<'_>) -> Result<Vec<Run>> {
        let remote = match &reference.target {
            Target::Mlflow(id) => {
                return Ok(reference.pick(self.server()?.fetch(id, &self.store).await?)?);
            }
            Target::Baseline => return self.anchors(reference, scope).await,
            Target::LastPassed | Target::Pinned => self.ask_server(reference, scope).await?,
            _ => Vec::new(),
        };
        // The store may hold a newer run that the server has not been sent yet.
        let local = self.store.resolve(reference, scope)?;
        let started = |runs: &[Run]| runs.first().map(|run| run.summary.started);
        Ok(if started(&remote) > started(&local) { remote } else { local })
    }

    /// The runs that comparisons with the baseline show. Before any gate has set one, the last that passed.
    async fn anchors(&self, reference: &Reference, scope: Scope<'_>) -> Result<Vec<Run>> {
        let (tracker, experiment) = match scope.experiment {
            Some(name) => (self.tracker.clone(), Some(name.to_owned())),
            None => self.own_experiment()?,
        };
        let (project, experiment) =
            (Project { tracker, ..self.clone() }, experiment.unwrap_or_default());
        let mut records = project.baseline_records(&experiment).await?;
        records.retain(|record| reference.variant.is_none() || record.variant == reference.variant);
        records.sort_by_key(|record| (record.branch.is_some(), Reverse(record.sequence)));
        let Some(best) = records.first() else {
            return Box::pin(
                self.find(&Reference { target: Target::LastPassed, ..reference.clone() }, scope),
            )
            .await;
        };
        let alike = records.iter().filter(|record| record.branch == best.branch);
        project.runs_with_ids(&experiment, alike.map(|record| &record.anchor)).await
    }

    async fn ask_server(&self, reference: &Reference, scope: Scope<'_>) -> Result<Vec<Run>> {
        let (server, experiment) = match scope.experiment {
            Some(name) => (self.tracker.clone(), Some(name.to_owned())),
            None => self.own_experiment()?,
        };
        let Some(server) = server else { return Ok(Vec::new()) };
        let wanted = Wanted {
            is_pinned: reference.target == Target::Pinned,
            variant: reference.variant.as_deref(),
            takes_any_variant: reference.variant.is_none() && scope.experiment.is_none(),
            scope: Scope { experiment: experiment.as_deref(), ..scope },
        };
        Ok(server.newest(&self.store, wanted).await?)
    }

    /// Where a command that was given no pipeline looks. A server holds other people's experiments
    /// too, so it is that of the latest run here, or else of `pipeline.toml`.
    fn own_experiment(&self) -> Result<(Option<Tracker>, Option<String>)> {
        let latest = self.store.history()?.next().map(|runs| runs[0].summary.experiment.clone());
        let pipeline = Pipeline::load(Path::new("pipeline.toml"), &[]).ok();
        let experiment = latest.or(pipeline.as_ref().map(Pipeline::experiment));
        let of_pipeline = pipeline
            .filter(|pipeline| Some(pipeline.experiment()) == experiment)
            .filter(|pipeline| pipeline.config.tracking != Default::default())
            .and_then(|pipeline| pipeline.tracker)
            .filter(|tracker| {
                self.tracker.as_ref().is_none_or(|given| given.uri() == tracker.uri())
            });
        Ok((of_pipeline.or(self.tracker.clone()), experiment))
    }
}

impl Project {
    /// The experiment's records, brought up to date from the tracking server.
    pub(crate) async fn baseline_records(&self, experiment: &str) -> Result<Vec<BaselineRecord>> {
        let known = self.store.baselines(Some(experiment))?;
        let Some(server) = &self.tracker else { return Ok(known) };
        for record in server.newer_baselines(&self.store, experiment, &known).await? {
            self.store.set_baseline(&record, record.sequence, None)?;
        }
        Ok(self.store.baselines(Some(experiment))?)
    }

    /// The runs with these ids, from the store or the tracking server. Any that is gone is left out.
    pub(crate) async fn runs_with_ids<'i>(
        &self,
        experiment: &str,
        ids: impl IntoIterator<Item = &'i String>,
    ) -> Result<Vec<Run>> {
        let listings = self.store.groups()?;
        let find = async |id: &String| -> Result<Option<Run>> {
            match (listings.iter().flatten().find(|listing| listing.id == *id), &self.tracker) {
                (Some(listing), _) => {
                    Ok(Some(Run::open(&listing.folder)?).filter(Run::has_results))
                }
                (None, Some(server)) => Ok(server.run_with_id(&self.store, experiment, id).await?),
                (None, None) => Ok(None),
            }
        };
        Ok(try_join_all(ids.into_iter().map(find)).await?.into_iter().flatten().collect())
    }
}
