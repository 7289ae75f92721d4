//! End users' feedback coming in, and all labels going out to the tracking server.

use std::collections::HashSet;
use std::time::Duration;

use evalpipe_core::{Cell, Error, Result};
use evalpipe_pipeline::SentLabels;
use evalpipe_store::{Form, Label, new_id};
use serde::Deserialize;
use serde_json::Value as Json;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout_at};

use super::app::App;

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
            let (side, row) = (app.side(&run)?, row.as_str());
            if !side.table.ids.iter().any(|id| id == Some(row)) {
                return Err(Error::Input(format!("run {run} has no row `{row}`")));
            }
            (Some(side.run.summary.id.clone()), row.to_owned())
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

/// Sends what is owed at the start, after new labels, and now and then.
pub async fn send_labels(app: &App) {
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
            if let Some(error) = sent.error {
                tracing::warn!("labels are stored, and not yet on the tracking server: {error}");
                sleep(RETRY_AFTER).await;
            } else {
                sleep(GATHER).await;
                let _either_will_do = timeout_at(round_end, app.labelled.notified()).await;
            }
        }
    }
}
