//! Reviewing a pairwise judge: people choose between the same two responses that it did.

use evalpipe_analysis::ScoredRun;
use evalpipe_core::{Error, Result, Row, StableHash};
use evalpipe_store::{Form, Queue, Summary};
use serde_json::{Value as Json, json};

use super::judge_reads;
use crate::server::app::{App, row_with_id};
use crate::server::row;

const OTHER_RESPONSE: &str = "baseline_response";
/// As ratings from 1 to 5, which are spread over the judge's scale.
const LOSS: i64 = 1;
const TIE: i64 = 3;
const WIN: i64 = 5;

pub fn applies(run: &Summary, score: &str) -> bool {
    let is_builtin =
        run.metrics.get(score).is_some_and(|metric| metric.description.kind() == "pairwise");
    is_builtin || judge_reads(run, score, OTHER_RESPONSE)
}

/// Makes a new queue for a pairwise score ask for a winner.
pub fn adapt(app: &App, side: &ScoredRun, queue: &mut Queue) -> Result<()> {
    if applies(&side.run.summary, &queue.metric) {
        other_response(app, side, queue.rows[0], &row::read(side, queue.rows[0])?)?;
        (queue.form, queue.choices) = (Form::Stars, vec![LOSS, TIE, WIN]);
    }
    Ok(())
}

/// Puts both responses in place of the row's own, and gives the buttons. Which one is A depends on
/// the row, so that no reviewer learns it.
pub fn pose(app: &App, side: &ScoredRun, at: usize, row: &Row, shown: &mut Json) -> Result<Json> {
    let mut pair =
        [(row.exchange().1.unwrap_or_default(), WIN), (other_response(app, side, at, row)?, LOSS)];
    if StableHash::of_texts([side.table.ids.value(at)]).number() % 2 == 1 {
        pair.reverse();
    }
    let mut asked = shown["tries"][0]["messages"].as_array().cloned().unwrap_or_default();
    asked.truncate(
        asked.iter().rposition(|message| message["speaker"] == "user").map_or(0, |last| last + 1),
    );
    shown["tries_judged"] = shown["tries"].as_array().map(Vec::len).into();
    shown["tries"] = json!([{"messages": asked}]);
    if let Some(others) = shown["others"].as_array_mut() {
        let given = &side.run.summary.data.given;
        others.retain(|other| {
            other["name"] != OTHER_RESPONSE && given.iter().all(|name| other["name"] != **name)
        });
    }
    shown["pair"] = json!([pair[0].0, pair[1].0]);
    let buttons =
        [("A is better", "a", pair[0].1), ("Tie", "t", TIE), ("B is better", "b", pair[1].1)];
    Ok(buttons
        .into_iter()
        .map(|(text, key, value)| json!({"text": text, "key": key, "value": value}))
        .collect())
}

/// The stored baseline's response, or else the first variant's, or else the data's own.
fn other_response(app: &App, side: &ScoredRun, at: usize, row: &Row) -> Result<String> {
    let run = &side.run.summary;
    let is_among_variants =
        run.group.size > 1 && (run.held_to.is_empty() || run.origin.is_scheduled);
    let opponents = match is_among_variants {
        true => app.group(&run.group.id)?.into_iter().take(1).collect(),
        false => Vec::from_iter(run.held_to.iter().filter_map(|id| app.run(id).ok())),
    };
    for opponent in opponents {
        let opponent = app.load(opponent)?;
        if let Ok(place) = row_with_id(&opponent, side.table.ids.value(at))
            && let Some(response) = row::read(&opponent, place)?.exchange().1
        {
            return Ok(response);
        }
    }
    let gone = || {
        Error::Input(
            "the responses that this run was held against are no longer in the store".to_owned(),
        )
    };
    row.get(OTHER_RESPONSE).map(|cell| cell.as_str().to_owned()).ok_or_else(gone)
}
