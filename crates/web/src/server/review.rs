//! Review queues: making one, labelling its rows, and how well the metric agrees with the labels.

use std::collections::BTreeMap;

use axum::response::Response;
use evalpipe_analysis::QueueOptions;
use evalpipe_analysis::calibrate::{People, calibrate};
use evalpipe_core::{Error, Result};
use evalpipe_report::view;
use evalpipe_report::view::RunView;
use evalpipe_store::{Label, Order, Queue, new_id};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::app::App;
use super::{Nothing, runs};

const MOST_DISAGREEMENTS: usize = 20;

#[derive(Deserialize)]
pub struct Choice {
    run: Option<String>,
}

#[derive(Deserialize)]
pub struct NewQueue {
    run: String,
    #[serde(flatten)]
    options: QueueOptions,
}

#[derive(Deserialize)]
pub struct Place {
    #[serde(default)]
    reviewer: String,
    /// A position in the queue. By default, the first that the reviewer has not labelled.
    at: Option<usize>,
}

#[derive(Deserialize)]
pub struct Given {
    queue: String,
    at: usize,
    reviewer: String,
    value: i64,
    comment: Option<String>,
}

pub fn queues(app: &App, _: &str, Choice { run }: Choice) -> Result<Response> {
    let offered = runs::offered(app)?;
    let chosen = run.as_deref().or(offered.first().and_then(|run| run["id"].as_str()));
    let chosen = chosen.map(|id| app.run(id)).transpose()?;
    let mut queues = Vec::new();
    if app.project.store.has_labels() {
        for queue in app.labels()?.queues()? {
            let mut done = BTreeMap::<_, usize>::new();
            let history = history(app, &queue)?;
            Label::current(&history)
                .iter()
                .for_each(|label| *done.entry(&label.reviewer).or_default() += 1);
            queues.push(json!({"done": done, "size": queue.rows.len(), "queue": Queue { rows: Vec::new(), ..queue }}));
        }
    }
    app.page(
        "queues.html",
        json!({"queues": queues, "runs": offered, "run": chosen.as_ref().map(RunView::of_stored)}),
    )
}

pub fn create(app: &App, NewQueue { run, options }: NewQueue) -> Result<Json> {
    let queue = app.side(&run)?.queue(options)?;
    app.labels()?.add_queue(&queue)?;
    Ok(json!({"id": queue.id, "next": format!("/review/{}", queue.id)}))
}

pub fn next_row(app: &App, id: &str, Place { reviewer, at }: Place) -> Result<Response> {
    let queue = app.labels()?.queue(id)?;
    let (side, reviewer) = (app.side(&queue.run)?, reviewer.trim());
    let history = history(app, &queue)?;
    let key = Label::reviewer_key(reviewer);
    let theirs = history.iter().filter(|label| Label::reviewer_key(&label.reviewer) == key);
    let by_row: BTreeMap<_, _> = theirs.map(|label| (label.row.as_str(), label)).collect();
    let label_of = |row: usize| by_row.get(side.table.ids.value(row));
    let at = at.filter(|&at| at < queue.rows.len());
    let at = at.or_else(|| queue.rows.iter().position(|&row| label_of(row).is_none()));
    let mut context =
        json!({"reviewer": reviewer, "at": at, "done": by_row.len(), "size": queue.rows.len()});
    if let Some(row) = at.map(|at| queue.rows[at]).filter(|_| !reviewer.is_empty()) {
        let mut shown =
            view::row(&side, row, &side.run.rows(&side.table, [row])?[0], runs::LONGEST_ALONE);
        // A blind reviewer's browser is sent no score, and no column that might hold one.
        if queue.is_blind {
            shown["scores"] = json!([]);
            shown["others"]
                .as_array_mut()
                .into_iter()
                .for_each(|all| all.retain(|message| !message["role"].is_null()));
        }
        (context["row"], context["label"]) = (shown, json!(label_of(row)));
    }
    context["metric"] = json!(side.require_metric(&queue.metric)?.0);
    context["queue"] = json!(Queue { rows: Vec::new(), ..queue });
    app.page("queue.html", context)
}

pub fn label(app: &App, Given { queue, at, reviewer, value, comment }: Given) -> Result<Json> {
    let queue = app.labels()?.queue(&queue)?;
    let row = queue
        .rows
        .get(at)
        .ok_or_else(|| Error::Input(format!("the queue has {} rows", queue.rows.len())))?;
    if !queue.choices.contains(&value) {
        return Err(Error::Input(format!("the value must be one of {:?}", queue.choices)));
    }
    app.record(Label {
        id: new_id(),
        row: app.side(&queue.run)?.table.ids.value(*row).to_owned(),
        run: Some(queue.run),
        name: queue.metric,
        reviewer,
        value: value as f64,
        form: queue.form,
        comment,
        is_random: queue.order == Order::Random,
        queue: Some(queue.id),
        at: jiff::Timestamp::now(),
    })
}

/// Over all queues of the same run and metric, as `calibrate` has it.
pub fn agreement(app: &App, id: &str, _: Nothing) -> Result<Response> {
    let queue = app.labels()?.queue(id)?;
    let side = app.side(&queue.run)?;
    let people = People::from_store(&app.project.store, &side, &queue.metric)?;
    let found = calibrate(&side, &queue.metric, &people, MOST_DISAGREEMENTS)?;
    let most = found.confusion.counts.iter().flatten().max();
    app.page("calibration.html", json!({"found": found, "most": most}))
}

fn history(app: &App, queue: &Queue) -> Result<Vec<Label>> {
    let mut history = app.labels()?.history(Some(&queue.run))?;
    history.retain(|label| label.queue.as_ref() == Some(&queue.id));
    Ok(history)
}
