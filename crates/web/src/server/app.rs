//! What all pages share.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use axum::response::{Html, IntoResponse, Response};
use evalpipe_analysis::ScoredRun;
use evalpipe_core::{Error, Progress, Result};
use evalpipe_pipeline::Project;
use evalpipe_store::{Label, Labels, Reference, Run, Scope, Store, Target};
use serde_json::{Value as Json, json};
use tokio::sync::Notify;

use super::files::Files;
use super::jobs::Jobs;
use super::paging::Searches;
use crate::templates::render;

/// How many runs' tables stay in memory.
const LOADED_RUNS: usize = 4;
const LONGEST_NAME: usize = 200;
const LONGEST_COMMENT: usize = 10_000;

pub struct App {
    pub project: Project,
    pub files: Files,
    pub jobs: Jobs,
    pub searches: Searches,
    /// Told of each new label, which may be owed to a tracking server.
    pub labelled: Notify,
    labels: OnceLock<Labels>,
    /// Most recently used last.
    loaded: Mutex<Vec<Arc<ScoredRun>>>,
}

impl App {
    pub fn new(project: Project, progress: &Progress) -> Result<App> {
        Ok(App {
            project,
            files: Files::here()?,
            jobs: Jobs::new(progress),
            searches: Searches::default(),
            labelled: Notify::new(),
            labels: OnceLock::new(),
            loaded: Mutex::default(),
        })
    }

    pub fn page(&self, template: &str, context: Json) -> Result<Response> {
        Ok(Html(render(template, context, &self.project.env)?).into_response())
    }

    pub fn error_page(&self, message: &str) -> Response {
        let page = self.page("error.html", json!({"message": message}));
        page.unwrap_or_else(|error| error.to_string().into_response())
    }

    pub fn run(&self, id: &str) -> Result<Run> {
        stored_run(&self.project.store, id)
    }

    /// A run with its scores.
    pub fn side(&self, id: &str) -> Result<Arc<ScoredRun>> {
        let run = self.run(id)?;
        let known = lock(&self.loaded).iter().find(|side| side.run.summary == run.summary).cloned();
        let side = known.map_or_else(|| ScoredRun::load(run).map(Arc::new), Ok)?;
        let mut loaded = lock(&self.loaded);
        loaded.retain(|held| held.run.summary.id != side.run.summary.id);
        loaded.push(side.clone());
        if loaded.len() > LOADED_RUNS {
            loaded.remove(0);
        }
        Ok(side)
    }

    pub fn labels(&self) -> Result<&Labels> {
        if let Some(labels) = self.labels.get() {
            return Ok(labels);
        }
        let opened = self.project.store.labels()?;
        Ok(self.labels.get_or_init(|| opened))
    }

    /// The answer is given only once the label is on disk.
    pub fn record(&self, mut label: Label) -> Result<Json> {
        label.reviewer = label.reviewer.trim().to_owned();
        label.comment = label.comment.filter(|comment| !comment.trim().is_empty());
        for (what, name) in
            [("name of a reviewer", &label.reviewer), ("name of a label", &label.name)]
        {
            if !(1..=LONGEST_NAME).contains(&name.chars().count()) {
                return Err(Error::Input(format!("the {what} has 1 to {LONGEST_NAME} characters")));
            }
        }
        if label.comment.as_ref().is_some_and(|comment| comment.chars().count() > LONGEST_COMMENT) {
            return Err(Error::Input(format!(
                "a comment has at most {LONGEST_COMMENT} characters"
            )));
        }
        label.comment = label.comment.map(|comment| self.project.env.redact(&comment).into_owned());
        self.labels()?.add(&label)?;
        self.labelled.notify_one();
        Ok(json!({"id": label.id}))
    }
}

/// By id alone: a reference could name a folder outside the project.
pub fn stored_run(store: &Store, id: &str) -> Result<Run> {
    let reference = Reference { target: Target::Id(id.to_owned()), variant: None };
    let found = store.resolve(&reference, Scope::default()).into_iter().flatten();
    let mut found = found.filter(|run| !id.is_empty() && run.summary.id.starts_with(id));
    found.next().ok_or_else(|| Error::Input(format!("there is no run `{id}`")))
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
