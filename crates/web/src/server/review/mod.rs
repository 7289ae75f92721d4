//! Review queues: listing, making and removing them.

pub mod agreement;
pub mod labelling;
mod pairwise;

use std::collections::BTreeMap;

use axum::response::Response;
use evalpipe_analysis::QueueOptions;
use evalpipe_core::{Error, Result, same_name};
use evalpipe_report::view::RunView;
use evalpipe_store::{Label, Queue, Summary, new_id};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::app::App;
use super::compare::Choices;

#[derive(Deserialize)]
pub struct NewQueue {
    run: String,
    /// The page proposes one, so that a request which is sent twice makes one queue.
    id: Option<String>,
    #[serde(flatten)]
    options: QueueOptions,
}

#[derive(Deserialize)]
pub struct Removal {
    queue: String,
    /// Whose labels to remove. Without it, the whole queue goes.
    reviewer: Option<String>,
    /// How many labels the page said would go.
    labels: usize,
}

/// `typed` has the fields of the form for a new queue.
pub fn queues(app: &App, _: &str, typed: BTreeMap<String, String>) -> Result<Response> {
    let choices = Choices::read(app)?;
    let chosen = typed.get("run").or(choices.newest().map(|run| &run.summary.id));
    let chosen = chosen.map(|id| app.run(id)).transpose()?;
    let mut queues = Vec::new();
    if app.project.store.has_labels() {
        for queue in app.labels()?.queues()? {
            let run = app.run(&queue.run).ok().map(
                |run| json!({"experiment": run.summary.experiment, "variant": run.summary.variant}),
            );
            queues.push(json!({"done": done(app, &queue)?, "size": queue.rows.len(), "run": run, "queue": Queue { rows: Vec::new(), ..queue }}));
        }
    }
    let context = json!({
        "queues": queues,
        "runs": choices.offered(&[chosen.as_ref().map(|run| run.summary.id.as_str())]),
        "run": chosen.as_ref().map(RunView::of_stored),
        "typed": typed,
        "new_id": new_id(),
    });
    app.page("queues.html", context)
}

pub fn create(app: &App, NewQueue { run, id, options }: NewQueue) -> Result<Json> {
    let side = app.side(&run)?;
    let mut queue = side.queue(options)?;
    pairwise::adapt(app, &side, &mut queue)?;
    if let Some(id) = id {
        if id.len() != queue.id.len() || !id.chars().all(|c| c.is_ascii_hexdigit()) {
            return Err(Error::Input(format!(
                "a queue's id has {} hexadecimal digits",
                queue.id.len()
            )));
        }
        queue.id = id;
    }
    app.labels()?.add_queue(&queue)?;
    Ok(json!({"id": queue.id, "next": format!("/review/{}", queue.id)}))
}

pub fn remove(app: &App, Removal { queue, reviewer, labels }: Removal) -> Result<Json> {
    let queue = app.labels()?.queue(&queue)?;
    let mut done = done(app, &queue)?;
    done.retain(|name, _| {
        reviewer
            .as_ref()
            .is_none_or(|reviewer| Label::reviewer_key(reviewer) == Label::reviewer_key(name))
    });
    if done.values().sum::<usize>() != labels {
        return Err(Error::Input(
            "its labels have changed since you opened this page. Reload it".to_owned(),
        ));
    }
    app.labels()?.remove(&queue, reviewer.as_deref())?;
    Ok(json!({"message": "Removed."}))
}

/// How many rows each reviewer has labelled.
fn done(app: &App, queue: &Queue) -> Result<BTreeMap<String, usize>> {
    let mut done = BTreeMap::new();
    for label in Label::current(&history(app, queue)?) {
        *done.entry(label.reviewer.clone()).or_default() += 1;
    }
    Ok(done)
}

fn history(app: &App, queue: &Queue) -> Result<Vec<Label>> {
    let mut history = app.labels()?.history(Some(&queue.run))?;
    history.retain(|label| label.queue.as_ref() == Some(&queue.id));
    Ok(history)
}

/// Whether the judge behind a score may read this column.
fn judge_reads(run: &Summary, score: &str, column: &str) -> bool {
    let key = run.metrics.get(score).and_then(|metric| metric.metric.as_ref());
    let mut read = key.and_then(|key| run.origin.judges_read.get(key)).into_iter().flatten();
    read.any(|path| {
        same_name(path, column)
            || path.split_once('.').is_some_and(|(head, _)| same_name(head, column))
    })
}
