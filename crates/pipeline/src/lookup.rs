//! Finding the runs that a reference names, in the store and on the tracking server.

use std::cmp::Reverse;
use std::path::Path;

use evalpipe_store::{Reference, Run, Scope, Target};
use evalpipe_tracker::{Tracker, Wanted};

use crate::{Pipeline, Project, Result};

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
            .and_then(|pipeline| Tracker::new(&pipeline.config.tracking, &pipeline.env).ok()?)
            .filter(|own| self.tracker.as_ref().is_none_or(|given| given.uri() == own.uri()));
        Ok((of_pipeline.or(self.tracker.clone()), experiment))
    }
}
