//! Long work that a browser started: it has progress, can be cancelled, and says how it ended.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use evalpipe_config::Pipeline;
use evalpipe_core::{Env, Error, Event, ExitCode, Progress, Result};
use evalpipe_pipeline::RunOptions;
use evalpipe_report::Report;
use evalpipe_store::{GateOutcome, new_id};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::app::{App, lock};
use super::wait;

/// A try stops once no page has asked about it for this long.
const UNWATCHED: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(25);

pub struct Jobs {
    all: Mutex<Vec<Arc<Job>>>,
    /// Stops with the server, and reports nothing.
    pub quiet: Progress,
}

pub struct Job {
    pub id: String,
    subject: Subject,
    started: Instant,
    progress: Progress,
    state: Arc<Mutex<State>>,
}

/// What a job does. No two run for the same subject, so a second click pays for nothing.
#[derive(PartialEq)]
pub enum Subject {
    /// Of this pipeline file.
    Run(String),
    /// The search for what caused this run's regression.
    Why(String),
    /// With this prompt, text and settings.
    Try(Json),
}

struct State {
    stage: String,
    done: u64,
    total: Option<u64>,
    watched: Instant,
    ending: Option<Ending>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Ending {
    pub outcome: Outcome,
    /// Why it did not simply finish.
    pub causes: Vec<String>,
    /// The page of its results.
    pub link: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// With every gate passed.
    Passed,
    /// With no gate to pass.
    Finished,
    Incomplete,
    Cancelled,
    Failed,
}

#[derive(Serialize)]
pub struct JobView {
    id: String,
    pipeline: Option<String>,
    /// What a try was asked to do.
    pub request: Option<Json>,
    stage: String,
    done: u64,
    total: Option<u64>,
    seconds: u64,
    is_stopping: bool,
    pub ending: Option<Ending>,
}

#[derive(Deserialize)]
pub struct Start {
    pipeline: String,
}

#[derive(Deserialize)]
pub struct Named {
    job: String,
}

impl Jobs {
    pub fn new(progress: &Progress) -> Jobs {
        let mut quiet = Progress::default();
        quiet.stop = progress.stop.clone();
        Jobs { all: Mutex::default(), quiet }
    }

    /// The latest job of each pipeline.
    pub fn runs(&self) -> Vec<JobView> {
        let all = lock(&self.all);
        all.iter()
            .filter(|job| matches!(job.subject, Subject::Run(_)))
            .map(|job| job.view())
            .collect()
    }

    pub fn latest(&self, subject: &Subject) -> Option<JobView> {
        lock(&self.all).iter().rfind(|job| job.subject == *subject).map(|job| job.view())
    }

    pub fn find(&self, id: &str) -> Option<Arc<Job>> {
        lock(&self.all).iter().find(|job| job.id == id).cloned()
    }

    /// Starts `work`, which gets the job's id, on a thread that may block. Gives the id of the job
    /// for this subject, and whether it is new.
    pub fn start(
        &self,
        subject: Subject,
        work: impl FnOnce(&str, &Progress) -> Ending + Send + 'static,
    ) -> (String, bool) {
        let mut all = lock(&self.all);
        let is_going_on = |job: &&Arc<Job>| !job.has_ended() && !job.progress.stop.is_cancelled();
        if let Some(running) = all.iter().filter(is_going_on).find(|job| job.subject == subject) {
            return (running.id.clone(), false);
        }
        let job = Arc::new(Job::new(subject, &self.quiet));
        let is_outdated =
            |old: &Job| old.subject == job.subject || matches!(old.subject, Subject::Try(_));
        all.retain(|old| !(old.has_ended() && is_outdated(old)));
        all.push(job.clone());
        let id = job.id.clone();
        tokio::spawn(job.supervise(work));
        (id, true)
    }

    pub async fn finish(&self) {
        while lock(&self.all).iter().any(|job| !job.has_ended()) {
            tokio::time::sleep(TICK).await;
        }
    }
}

impl Job {
    fn new(subject: Subject, server: &Progress) -> Job {
        let started = Instant::now();
        let state = State {
            stage: "Starting".to_owned(),
            done: 0,
            total: None,
            watched: started,
            ending: None,
        };
        let state = Arc::new(Mutex::new(state));
        let reported = state.clone();
        let mut progress = Progress::new(move |event| {
            let mut state = lock(&reported);
            match event {
                Event::Stage { name, total } => {
                    (state.stage, state.total, state.done) = (name, total, 0)
                }
                Event::Progress(done) => state.done = done,
                Event::Done => {}
            }
        });
        progress.stop = server.stop.child_token();
        Job { id: new_id(), subject, started, progress, state }
    }

    pub fn cancel(&self) {
        self.progress.stop.cancel();
    }

    /// Keeps a try going, and waits up to `patience` for its end.
    pub fn watch(&self, patience: Duration) -> JobView {
        let deadline = Instant::now() + patience;
        while !self.has_ended() && Instant::now() < deadline {
            lock(&self.state).watched = Instant::now();
            std::thread::sleep(TICK);
        }
        self.view()
    }

    async fn supervise(
        self: Arc<Job>,
        work: impl FnOnce(&str, &Progress) -> Ending + Send + 'static,
    ) {
        let job = self.clone();
        let mut working = tokio::task::spawn_blocking(move || work(&job.id, &job.progress));
        let ended = loop {
            if let Ok(ended) = tokio::time::timeout(TICK, &mut working).await {
                break ended;
            }
            if matches!(self.subject, Subject::Try(_))
                && lock(&self.state).watched.elapsed() > UNWATCHED
            {
                self.cancel();
            }
        };
        let ending =
            ended.unwrap_or_else(|panic| Ending::of_error(&Error::Internal(panic.to_string())));
        lock(&self.state).ending = Some(ending);
    }

    fn has_ended(&self) -> bool {
        lock(&self.state).ending.is_some()
    }

    fn view(&self) -> JobView {
        let state = lock(&self.state);
        JobView {
            id: self.id.clone(),
            pipeline: if let Subject::Run(name) = &self.subject {
                Some(name.clone())
            } else {
                None
            },
            request: if let Subject::Try(request) = &self.subject {
                Some(request.clone())
            } else {
                None
            },
            stage: state.stage.clone(),
            done: state.done,
            total: state.total,
            seconds: self.started.elapsed().as_secs(),
            is_stopping: self.progress.stop.is_cancelled(),
            ending: state.ending.clone(),
        }
    }
}

impl Ending {
    pub fn of_error(error: &Error) -> Ending {
        match error {
            Error::Stopped(run) => {
                let resume = run.iter().map(|id| {
                    format!("`evalpipe run --resume {id}` finishes it without paying twice")
                });
                Ending {
                    outcome: Outcome::Cancelled,
                    causes: resume.collect(),
                    link: run.as_ref().map(|id| format!("/runs/{id}")),
                }
            }
            other => {
                Ending { outcome: Outcome::Failed, causes: vec![other.to_string()], link: None }
            }
        }
    }

    /// As the command line's exit code has it.
    fn of_report(report: &Report) -> Ending {
        let outcome = match report.exit_code() {
            ExitCode::Success if report.gates.is_empty() => Outcome::Finished,
            ExitCode::Success => Outcome::Passed,
            ExitCode::GateFailed => Outcome::Failed,
            _ => Outcome::Incomplete,
        };
        let gates =
            report.gate_views().into_iter().filter(|gate| gate.outcome != GateOutcome::Passed);
        let mut causes = Vec::from_iter(
            gates.map(|gate| format!("gate {}: {}: {}", gate.outcome, gate.title, gate.reason)),
        );
        causes.extend(report.runs.iter().flat_map(|run| run.problems.clone()));
        causes.extend(report.tracking_error.iter().map(|cause| format!("not tracked: {cause}")));
        causes.dedup();
        let link = report.runs.first().map(|first| match report.runs.len() {
            1 => format!("/runs/{}", first.id),
            _ => format!("/experiments/{}", first.group.id),
        });
        Ending { outcome, causes, link }
    }

    /// Without the secrets of a pipeline, which the server may not know.
    pub fn redacted(mut self, env: &Env) -> Ending {
        for cause in &mut self.causes {
            *cause = env.redact(cause).into_owned();
        }
        self
    }
}

pub fn start(app: &App, Start { pipeline }: Start) -> Result<Json> {
    start_run(app, &pipeline, app.files.pipeline(&pipeline)?)?;
    Ok(json!({"next": "/"}))
}

pub fn start_run(app: &App, name: &str, pipeline: Pipeline) -> Result<()> {
    let (_, is_new) = app.jobs.start(Subject::Run(name.to_owned()), move |_, progress| {
        let env = pipeline.env.clone();
        let ended = wait(evalpipe_pipeline::run(pipeline, &RunOptions::default(), progress));
        ended
            .map_or_else(|error| Ending::of_error(&error), |report| Ending::of_report(&report))
            .redacted(&env)
    });
    is_new.then_some(()).ok_or_else(|| Error::Input(format!("{name} is running already")))
}

pub fn cancel(app: &App, Named { job }: Named) -> Result<Json> {
    if let Some(job) = app.jobs.find(&job) {
        job.cancel();
    }
    Ok(json!({}))
}

/// Takes an ended job off the list.
pub fn dismiss(app: &App, Named { job }: Named) -> Result<Json> {
    lock(&app.jobs.all).retain(|other| other.id != job || !other.has_ended());
    Ok(json!({}))
}
