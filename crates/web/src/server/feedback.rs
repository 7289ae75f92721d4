//! End users' feedback: taking it, finding its rows, and listing it. Also all labels going out to the tracking server.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use axum::response::{IntoResponse, Redirect, Response};
use evalpipe_analysis::ScoredRun;
use evalpipe_analysis::calibrate::Reviews;
use evalpipe_core::{Cell, Error, Result};
use evalpipe_pipeline::SentLabels;
use evalpipe_report::html::in_url;
use evalpipe_store::{Form, Label, new_id};
use rayon::prelude::*;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};
use tokio::time::{Instant, sleep, timeout_at};

use super::Nothing;
use super::app::{App, row_with_id};
use super::runs::PAGE;
use super::search::Search;
use super::selection::Page;

const RETRY_AFTER: Duration = Duration::from_secs(60);
const ROUND: Duration = Duration::from_secs(600);
/// Labels that come close together are sent together.
const GATHER: Duration = Duration::from_secs(1);
const LONGEST_TRACE_ID: usize = 100;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Feedback {
    run: Option<String>,
    row: Option<Id>,
    trace_id: Option<Id>,
    name: Option<String>,
    value: Json,
    comment: Option<String>,
    user: Option<Id>,
}

#[derive(Deserialize)]
pub struct Listing {
    #[serde(default)]
    q: String,
    page: Option<usize>,
}

/// An application may hold an id as a number, which keeps all its digits here.
#[derive(Deserialize)]
#[serde(try_from = "Box<RawValue>")]
struct Id(String);

impl TryFrom<Box<RawValue>> for Id {
    type Error = &'static str;

    fn try_from(raw: Box<RawValue>) -> Result<Id, Self::Error> {
        let is_id = raw.get().starts_with(|c: char| c.is_ascii_digit() || c == '-' || c == '"');
        let cell =
            Cell::from_raw(raw.get()).filter(|_| is_id).ok_or("expected text or a number")?;
        Ok(Id(cell.as_str().trim().to_owned()))
    }
}

pub fn receive(app: &App, feedback: Feedback) -> Result<Json> {
    let Feedback { run, row, trace_id, name, value, comment, user } = feedback;
    let (run, row) = match (run, row, trace_id) {
        (Some(run), Some(Id(row)), None) => {
            let side = app.side(&run)?;
            row_with_id(&side, &row)?;
            (Some(side.run.summary.id.clone()), row)
        }
        // It becomes part of an address.
        (None, None, Some(Id(trace))) => {
            let is_plain = trace.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
            if !is_plain || !(1..=LONGEST_TRACE_ID).contains(&trace.len()) {
                return Err(Error::Input("`trace_id` is not the id of a trace".to_owned()));
            }
            (None, trace)
        }
        _ => return Err(Error::Input("give `run` and `row`, or else `trace_id`".to_owned())),
    };
    let (form, value) = match (value.as_bool(), value.as_f64()) {
        (Some(is_good), _) => (Form::Thumbs, is_good.into()),
        (_, Some(number)) => (Form::Score, number),
        _ => return Err(Error::Input("`value` is true, false or a number".to_owned())),
    };
    let (id, user) = (new_id(), user.map(|Id(user)| user).filter(|user| !user.is_empty()));
    app.record(Label {
        // Two people without a name are not one person who changed their mind.
        reviewer: user.unwrap_or_else(|| format!("anonymous-{id}")),
        name: name.unwrap_or_else(|| "user_feedback".to_owned()),
        queue: None,
        is_random: false,
        at: jiff::Timestamp::now(),
        id,
        run,
        row,
        value,
        form,
        comment,
    })
}

/// All feedback, newest first.
pub fn list(app: &App, _: &str, Listing { q, page }: Listing) -> Result<Response> {
    let (mut all, mut unsent) = (Vec::new(), HashSet::new());
    if app.project.store.has_labels() {
        all = app.labels()?.feedback()?;
        unsent.extend(app.labels()?.unsent()?.into_iter().map(|label| label.id));
    }
    let (mut found, search) = (Label::current(&all), Search::new(&q)?);
    found.retain(|label| {
        label
            .comment
            .iter()
            .chain([&label.reviewer, &label.row, &label.name])
            .any(|text| search.is_in(text))
    });
    found.sort_by_key(|label| std::cmp::Reverse(label.at));
    let page = Page::new(page, PAGE, found.len());
    let found = &found[page.places.clone()];
    let waiting = found.iter().filter(|label| label.run.is_none() && unsent.contains(&label.id));
    let context = json!({
        "labels": found,
        "waiting": Vec::from_iter(waiting.map(|label| &label.id)),
        "has_server": app.project.tracker.is_some(),
        "page": page,
        "q": q,
    });
    app.page("feedback.html", context)
}

/// Leads to the row whose trace this is.
pub fn row_of_trace(app: &App, trace: &str, _: Nothing) -> Result<Response> {
    for run in app
        .project
        .store
        .index()?
        .iter()
        .flatten()
        .filter(|run| run.has_results() && run.summary.tracking.is_some())
    {
        if let Some(row) =
            rows_by_trace(app, &*app.load(run.open()?)?, &app.labels()?.history(None)?)?.get(trace)
        {
            return Ok(Redirect::to(&format!("/runs/{}/row?id={}", run.summary.id, in_url(row)))
                .into_response());
        }
    }
    Err(Error::Input(format!(
        "`{trace}` is the trace of no stored row. Look for it on the tracking server"
    )))
}

/// Every label and all feedback on the run's responses, oldest first. That on a row's trace names the row.
pub fn labels_on(app: &App, side: &ScoredRun) -> Result<Vec<Label>> {
    let mut labels = Reviews::of(&app.project.store, &side.run.summary)?.history;
    if side.run.summary.tracking.is_some() && app.project.store.has_labels() {
        let on_traces = app.labels()?.history(None)?;
        let rows = rows_by_trace(app, side, &on_traces)?;
        labels.extend(
            on_traces
                .into_iter()
                .filter_map(|label| Some(Label { row: rows.get(&label.row)?.clone(), ..label })),
        );
        labels.sort_by_key(|label| label.at);
    }
    Ok(labels)
}

/// The ids of the run's rows whose traces have any of this feedback.
fn rows_by_trace(
    app: &App,
    side: &ScoredRun,
    on_traces: &[Label],
) -> Result<Arc<HashMap<String, String>>> {
    let Some(tracking) = side.run.summary.tracking.as_ref().filter(|_| !on_traces.is_empty())
    else {
        return Ok(Arc::default());
    };
    app.memos.traces.get(format!("{} {}", tracking.run_id, on_traces.len()), || {
        let wanted: HashSet<_> = on_traces.iter().map(|label| &label.row).collect();
        let with_feedback = |row: usize| {
            let id = side.table.ids.value(row);
            let trace = evalpipe_tracker::row_trace_id(&tracking.run_id, id);
            wanted.contains(&trace).then(|| (trace, id.to_owned()))
        };
        Ok((0..side.table.rows()).into_par_iter().filter_map(with_feedback).collect())
    })
}

/// Sends what is owed at the start, after new labels, and now and then.
pub async fn send_labels(app: &App) {
    let mut has_warned = false;
    loop {
        // What was refused, such as feedback on a trace that has yet to arrive, waits a round.
        let (mut refused, round_end) = (HashSet::new(), Instant::now() + ROUND);
        while Instant::now() < round_end {
            let sent = app.project.send_labels(&refused).await;
            let sent = sent.unwrap_or_else(|error| SentLabels {
                error: Some(error.to_string()),
                ..Default::default()
            });
            refused.extend(sent.refused);
            if sent.waiting > 0 && !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(
                    "feedback on traces is stored, and waits for a tracking server. Set MLFLOW_TRACKING_URI"
                );
            }
            if let Some(error) = sent.error {
                tracing::warn!("labels are stored, and not yet on the tracking server: {error}");
                sleep(RETRY_AFTER).await;
            } else {
                sleep(GATHER).await;
                // A new label and the end of the round both call for another look.
                let _ = timeout_at(round_end, app.labelled.notified()).await;
            }
        }
    }
}
