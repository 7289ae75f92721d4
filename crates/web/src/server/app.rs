//! What all pages share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use axum::response::{Html, IntoResponse, Response};
use evalpipe_analysis::ScoredRun;
use evalpipe_core::{Error, Progress, Result};
use evalpipe_pipeline::Project;
use evalpipe_report::html::in_url;
use evalpipe_store::{Comparison, Label, Labels, Reference, Run, Scope, Store, Target};
use rayon::prelude::*;
use serde_json::{Value as Json, json};
use tokio::sync::Notify;

use super::files::Files;
use super::jobs::Jobs;
use super::memo::Memo;
use crate::templates::render;

/// The tables of a few runs stay in memory however large they are, and those of more while they are small.
const FEWEST_LOADED: usize = 4;
const MOST_LOADED: usize = 256;
const MOST_LOADED_ROWS: usize = 4_000_000;
const LONGEST_NAME: usize = 200;
const LONGEST_COMMENT: usize = 10_000;

pub struct App {
    pub project: Project,
    pub files: Files,
    pub jobs: Jobs,
    pub memos: Memos,
    /// Held from checking a file's version until it is written.
    pub writing: Mutex<()>,
    /// Told of each new label, which may be owed to a tracking server.
    pub labelled: Notify,
    labels: OnceLock<Labels>,
    /// Most recently used last.
    loaded: Mutex<Vec<Arc<ScoredRun>>>,
}

#[derive(Default)]
pub struct Memos {
    /// For each row, whether it has some text.
    pub searches: Memo<Vec<bool>, 4>,
    /// A hash of each row's response.
    pub answers: Memo<Vec<u32>, 128>,
    pub comparisons: Memo<Comparison, 4>,
    /// The id of the row behind each trace that has feedback.
    pub traces: Memo<HashMap<String, String>, 256>,
}

impl App {
    pub fn new(project: Project, progress: &Progress) -> Result<App> {
        Ok(App {
            project,
            files: Files::here()?,
            jobs: Jobs::new(progress),
            memos: Memos::default(),
            writing: Mutex::default(),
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

    /// The runs that one command made, in the order of their variants.
    pub fn group(&self, id: &str) -> Result<Vec<Run>> {
        let group = self.project.store.groups()?.into_iter().find(|runs| runs[0].group == id);
        let group = group.ok_or_else(|| Error::Input(format!("there is no experiment `{id}`")))?;
        Ok(group.par_iter().map(|listing| Run::open(&listing.folder)).collect::<Result<_, _>>()?)
    }

    /// A run with its scores.
    pub fn side(&self, id: &str) -> Result<Arc<ScoredRun>> {
        self.load(self.run(id)?)
    }

    pub fn load(&self, run: Run) -> Result<Arc<ScoredRun>> {
        let known = lock(&self.loaded).iter().find(|side| side.run.summary == run.summary).cloned();
        let side = known.map_or_else(|| ScoredRun::load(run).map(Arc::new), Ok)?;
        let mut loaded = lock(&self.loaded);
        loaded.retain(|held| held.run.summary.id != side.run.summary.id);
        loaded.push(side.clone());
        let rows =
            |loaded: &[Arc<ScoredRun>]| loaded.iter().map(|side| side.table.rows()).sum::<usize>();
        while loaded.len() > MOST_LOADED
            || (loaded.len() > FEWEST_LOADED && rows(&loaded) > MOST_LOADED_ROWS)
        {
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
        label.reviewer = checked_name("reviewer", label.reviewer.trim())?;
        label.name = checked_name("label", &label.name)?;
        label.comment = self.checked_comment(label.comment)?;
        self.labels()?.add(&label)?;
        self.labelled.notify_one();
        Ok(json!({"id": label.id}))
    }

    /// The comment as it is stored: without secrets, and `None` if it is blank.
    pub fn checked_comment(&self, comment: Option<String>) -> Result<Option<String>> {
        let Some(comment) = comment.filter(|comment| !comment.trim().is_empty()) else {
            return Ok(None);
        };
        if comment.chars().count() > LONGEST_COMMENT {
            return Err(Error::Input(format!(
                "a comment has at most {LONGEST_COMMENT} characters"
            )));
        }
        Ok(Some(self.project.env.redact(&comment).into_owned()))
    }
}

pub fn checked_name(of: &str, name: &str) -> Result<String> {
    if !(1..=LONGEST_NAME).contains(&name.chars().count()) {
        return Err(Error::Input(format!("the name of a {of} has 1 to {LONGEST_NAME} characters")));
    }
    Ok(name.to_owned())
}

/// The number of the row with this id.
pub fn row_with_id(side: &ScoredRun, id: &str) -> Result<usize> {
    let found = side.table.ids.iter().position(|other| other == Some(id));
    found.ok_or_else(|| Error::Input(format!("run {} has no row `{id}`", side.run.summary.id)))
}

/// Each pair that has a value, with `&` after it.
pub fn query_string<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let given = pairs.into_iter().filter(|(_, value)| !value.is_empty());
    given.map(|(name, value)| format!("{}={}&", in_url(name), in_url(value))).collect()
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
