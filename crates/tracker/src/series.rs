//! A long-lived run whose metrics grow a step at a time, as a monitor's do.

use evalpipe_store::Tracking;
use jiff::Timestamp;

use crate::api::{DataRecord, Pair, RemoteRun};
use crate::names::Limits;
use crate::record::{fit_metrics, fit_pairs, tag};
use crate::{Result, Tracker, stable_id};

pub struct Series {
    tracker: Tracker,
    run: RemoteRun,
}

pub struct Step {
    pub number: u64,
    pub at: Timestamp,
    pub metrics: Vec<(String, f64)>,
}

impl Tracker {
    /// The series called `name` in this experiment, which is made on first use and continued after.
    pub async fn open_series(&self, experiment: &str, name: &str) -> Result<Series> {
        let client = &self.client;
        let (experiment_id, _) = client.ensure_experiment(&self.settings, experiment).await?;
        let id = stable_id(&[experiment, name]);
        let mut run = match client.runs_tagged(&experiment_id, tag::ID, &id).await?.pop() {
            Some(run) => run,
            None => {
                let limits = Limits::of(client.server.kind);
                let mut tags = vec![Pair::new(tag::KIND, "series"), Pair::new(tag::ID, id)];
                tags.extend(self.settings.tags.iter().map(|(key, value)| Pair::new(key, value)));
                let tags = fit_pairs(&tags, limits.key_length, limits.tag_length, limits.tags).0;
                let now = Timestamp::now().as_millisecond();
                client.create_run(&experiment_id, name, now, &tags).await?
            }
        };
        client.set_status(&mut run, "RUNNING", 0).await?;
        Ok(Series { tracker: self.clone(), run })
    }
}

impl Series {
    pub fn tracking(&self) -> Tracking {
        let info = &self.run.info;
        let url = self.tracker.client.server.run_page(&info.experiment_id, &info.run_id);
        Tracking { run_id: info.run_id.clone(), url }
    }

    /// Sending the same values with the same step and time again adds nothing.
    pub async fn log(&self, steps: &[Step]) -> Result<()> {
        let client = &self.tracker.client;
        let (limits, mut points) = (Limits::of(client.server.kind), Vec::new());
        for Step { number, at, metrics } in steps {
            let metrics = fit_metrics(&metrics[..metrics.len().min(limits.metrics)], limits);
            points.extend(
                metrics.iter().map(|metric| metric.at(at.as_millisecond(), *number as i64)),
            );
        }
        client.log_points(&self.run.info.run_id, points, &DataRecord::default()).await
    }

    /// Shows the run as finished until it is opened again.
    pub async fn close(mut self) -> Result<()> {
        let now = Timestamp::now().as_millisecond();
        self.tracker.client.set_status(&mut self.run, "FINISHED", now).await
    }
}
