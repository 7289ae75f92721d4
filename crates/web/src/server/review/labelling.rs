//! One reviewer's way through a queue.

use std::collections::HashMap;

use axum::response::Response;
use evalpipe_analysis::ScoredRun;
use evalpipe_core::{Error, Result};
use evalpipe_store::{Form, Label, Order, Queue, Remark, new_id};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::{history, judge_reads, pairwise};
use crate::server::app::{App, checked_name};
use crate::server::row;

#[derive(Deserialize)]
pub struct Place {
    #[serde(default)]
    reviewer: String,
    /// A position in the queue, or its length for the end. By default, the first without a label.
    at: Option<usize>,
    /// The position that the reviewer had reached before going back.
    #[serde(default)]
    reached: usize,
}

#[derive(Deserialize)]
pub struct Given {
    queue: String,
    at: usize,
    reviewer: String,
    /// Without it, only the comment changes.
    value: Option<i64>,
    comment: Option<String>,
}

pub fn page(app: &App, id: &str, Place { reviewer, at, reached }: Place) -> Result<Response> {
    let queue = app.labels()?.queue(id)?;
    let (side, reviewer, size) = (app.side(&queue.run)?, reviewer.trim(), queue.rows.len());
    let labels = labels_by(app, &queue, reviewer)?;
    let id_at = |at: usize| side.table.ids.value(queue.rows[at]);
    let open_from =
        |start: usize| (start..size).find(|&at| !labels.contains_key(id_at(at))).unwrap_or(size);
    let at = at.map_or(open_from(0), |at| at.min(size));
    let mut context = json!({
        "reviewer": reviewer,
        "at": at,
        "reached": reached.max(at),
        "onward": open_from(reached.max(at + 1)),
        "first_open": open_from(0),
        "done": labels.len(),
        "size": size,
        "metric": side.require_metric(&queue.metric)?.0.description,
    });
    if at < size && !reviewer.is_empty() {
        let label = labels.get(id_at(at));
        let comment = match label {
            Some(label) => label.comment.clone(),
            None => remark_by(app, &queue, id_at(at), reviewer)?,
        };
        (context["row"], context["buttons"]) = question(app, &side, &queue, queue.rows[at])?;
        (context["value"], context["comment"]) =
            (json!(label.map(|label| label.value)), json!(comment));
    }
    context["queue"] = json!(Queue { rows: Vec::new(), ..queue });
    app.page("queue.html", context)
}

/// A comment is kept whether it comes before the label, with it or after it.
pub fn label(app: &App, Given { queue, at, reviewer, value, comment }: Given) -> Result<Json> {
    let queue = app.labels()?.queue(&queue)?;
    let row = queue
        .rows
        .get(at)
        .ok_or_else(|| Error::Input(format!("the queue has {} rows", queue.rows.len())))?;
    if value.is_some_and(|value| !queue.choices.contains(&value)) {
        return Err(Error::Input(format!("the value must be one of {:?}", queue.choices)));
    }
    let row = app.side(&queue.run)?.table.ids.value(*row).to_owned();
    let (reviewer, comment) =
        (checked_name("reviewer", reviewer.trim())?, app.checked_comment(comment)?);
    let earlier = labels_by(app, &queue, &reviewer)?.remove(&row);
    let remark = |comment| Remark {
        queue: queue.id.clone(),
        row: row.clone(),
        reviewer: reviewer.clone(),
        comment,
    };
    let Some(value) = value.map(|value| value as f64).or(earlier.as_ref().map(|label| label.value))
    else {
        app.labels()?.set_remark(&remark(comment))?;
        return Ok(json!({}));
    };
    if let Some(same) = earlier.filter(|label| label.value == value && label.comment == comment) {
        return Ok(json!({"id": same.id}));
    }
    let answer = app.record(Label {
        id: new_id(),
        run: Some(queue.run.clone()),
        row: row.clone(),
        name: queue.metric.clone(),
        reviewer: reviewer.clone(),
        form: queue.form,
        is_random: queue.order == Order::Random,
        queue: Some(queue.id.clone()),
        at: jiff::Timestamp::now(),
        value,
        comment,
    })?;
    if remark_by(app, &queue, &row, &reviewer)?.is_some() {
        app.labels()?.set_remark(&remark(None))?;
    }
    Ok(answer)
}

/// The row as the judge saw it, and the buttons to label it with.
fn question(app: &App, side: &ScoredRun, queue: &Queue, at: usize) -> Result<(Json, Json)> {
    let (run, row) = (&side.run.summary, row::read(side, at)?);
    let mut shown = row::whole(side, at, &row);
    // A blind reviewer's browser is sent no score, and no column that the judge did not read.
    if queue.is_blind {
        shown["scores"] = json!([]);
        for own in shown["tries"].as_array_mut().into_iter().flatten() {
            own["outcome"] = json!({"error": own["outcome"]["error"]});
        }
        let is_read = |other: &Json| {
            other["name"].as_str().is_some_and(|name| judge_reads(run, &queue.metric, name))
        };
        if let Some(others) = shown["others"].as_array_mut() {
            others.retain(|other| !other["role"].is_null() || is_read(other));
        }
    }
    if pairwise::applies(run, &queue.metric) && queue.form == Form::Stars {
        let buttons = pairwise::pose(app, side, at, &row, &mut shown)?;
        return Ok((shown, buttons));
    }
    let button = |&value: &i64| match (queue.form, value) {
        (Form::Thumbs, 0) => json!({"text": "Bad", "key": "b", "value": value}),
        (Form::Thumbs, _) => json!({"text": "Good", "key": "g", "value": value}),
        _ => {
            json!({"text": value, "key": (value == 10).then_some("t"), "value": value, "is_number": true})
        }
    };
    Ok((shown, queue.choices.iter().map(button).collect()))
}

/// The reviewer's latest label for each row id.
fn labels_by(app: &App, queue: &Queue, reviewer: &str) -> Result<HashMap<String, Label>> {
    let key = Label::reviewer_key(reviewer);
    let theirs = history(app, queue)?
        .into_iter()
        .filter(|label| Label::reviewer_key(&label.reviewer) == key);
    Ok(theirs.map(|label| (label.row.clone(), label)).collect())
}

fn remark_by(app: &App, queue: &Queue, row: &str, reviewer: &str) -> Result<Option<String>> {
    let key = Label::reviewer_key(reviewer);
    let is_theirs =
        |remark: &Remark| remark.queue == queue.id && Label::reviewer_key(&remark.reviewer) == key;
    Ok(app.labels()?.remarks(row)?.into_iter().find(is_theirs).and_then(|remark| remark.comment))
}
