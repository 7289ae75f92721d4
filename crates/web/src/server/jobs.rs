//! Runs that were started from the browser.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use evalpipe_core::{Error, Event, Progress, Result};
use evalpipe_pipeline::RunOptions;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::app::{App, lock};
use super::wait;

pub struct Jobs {
    /// The latest job of each pipeline.
    latest: Mutex<Vec<Arc<Mutex<Job>>>>,
    /// Stops with the server, and reports nothing.
    pub quiet: Progress,
}

#[derive(Clone, Default, Serialize)]
pub struct Job {
    pipeline: String,
    stage: String,
    done: u64,
    total: Option<u64>,
    pub has_ended: bool,
    error: Option<String>,
    runs: Vec<String>,
}

#[derive(Deserialize)]
pub struct Start {
    pipeline: String,
}

impl Jobs {
    pub fn new(progress: &Progress) -> Jobs {
        let mut quiet = Progress::default();
        quiet.stop = progress.stop.clone();
        Jobs { latest: Mutex::default(), quiet }
    }

    pub fn list(&self) -> Vec<Job> {
        lock(&self.latest).iter().map(|job| lock(job).clone()).collect()
    }

    pub async fn finish(&self) {
        while self.list().iter().any(|job| !job.has_ended) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

pub fn start(app: &App, Start { pipeline: name }: Start) -> Result<Json> {
    let pipeline = app.files.pipeline(&name)?;
    let job = Job { pipeline: name.clone(), stage: "Starting".into(), ..Default::default() };
    let job = Arc::new(Mutex::new(job));
    {
        let mut latest = lock(&app.jobs.latest);
        // A second click must not pay for everything twice.
        if latest.iter().map(|job| lock(job)).any(|job| job.pipeline == name && !job.has_ended) {
            return Err(Error::Input(format!("{name} is running already")));
        }
        latest.retain(|job| lock(job).pipeline != name);
        latest.push(job.clone());
    }
    let watched = job.clone();
    let mut progress = Progress::new(move |event| {
        let mut job = lock(&watched);
        match event {
            Event::Stage { name, total } => (job.stage, job.total, job.done) = (name, total, 0),
            Event::Progress(done) => job.done = done,
            Event::Done => {}
        }
    });
    progress.stop = app.jobs.quiet.stop.clone();
    tokio::task::spawn_blocking(move || {
        let env = pipeline.env.clone();
        let options = RunOptions::default();
        let ended = wait(evalpipe_pipeline::run(pipeline, &options, &progress));
        let mut job = lock(&job);
        job.has_ended = true;
        match ended {
            Ok(report) => {
                job.runs = report.runs.into_iter().map(|run| run.id).collect();
                job.error = report.tracking_error.map(|cause| format!("not tracked: {cause}"));
            }
            Err(error) => job.error = Some(env.redact(&error.to_string()).into_owned()),
        }
    });
    Ok(json!({"next": "/"}))
}
