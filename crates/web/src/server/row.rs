//! One row's page: its conversation, scores and labels, and the calls behind them.

use axum::response::Response;
use evalpipe_analysis::ScoredRun;
use evalpipe_analysis::calibrate::Reviews;
use evalpipe_core::{Error, Result, Row, ToolCall, Transcript};
use evalpipe_llm::Exchange;
use evalpipe_report::html::name_among;
use evalpipe_report::view::{self, RunView, diff};
use evalpipe_store::{Label, Remark, Run};
use evalpipe_variant::Variant;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::app::{App, row_with_id};
use super::feedback::labels_on;
use super::runs::PAGE;
use super::selection::Selection;
use super::{checks, row_files};

pub const LONGEST_TEXT: usize = 1 << 20;

#[derive(Deserialize)]
pub struct Place {
    /// The row's number from 0, or else its `id`.
    at: Option<usize>,
    id: Option<String>,
    /// A run whose response to show beside this one's.
    against: Option<String>,
    /// The list that Previous and Next go through.
    #[serde(flatten)]
    selection: Selection,
}

pub fn page(app: &App, run: &str, Place { at, id, against, selection }: Place) -> Result<Response> {
    let side = app.side(run)?;
    let at = id.map_or(Ok(at.unwrap_or(0)), |id| row_with_id(&side, &id))?;
    let (row, id) = (read(&side, at)?, side.table.ids.value(at));
    let mut labels = labels_on(app, &side)?;
    let neighbours = selection.select(app, &side, &labels)?.around(at);
    labels.retain(|label| label.row == id);
    let context = json!({
        "run": RunView::of_stored(&side.run),
        "row": whole(&side, at, &row),
    "checks": checks::of_row(&side.run.summary, &row),
        "against": against.map(|other| beside(app, &other, &side, id, &row)).transpose()?.flatten(),
        "calls": calls(&side.run, at)?,
        "current": Vec::from_iter(Label::current(&labels).iter().map(|label| &label.id)),
        "labels": labels,
        "remarks": remarks(app, &side, id)?,
        "neighbours": neighbours,
        "page_size": PAGE,
        "query": selection.query(),
    });
    app.page("row_page.html", context)
}

pub fn read(side: &ScoredRun, at: usize) -> Result<Row<'static>> {
    if at >= side.table.rows() {
        return Err(Error::Input(format!("the run has {} rows", side.table.rows())));
    }
    Ok(side.run.rows(&side.table, [at])?.remove(0))
}

/// The row as a conversation, with its files in place of the columns that name them.
pub fn whole(side: &ScoredRun, at: usize, row: &Row) -> Json {
    let (mut shown, files) = (view::whole_row(side, at, row, LONGEST_TEXT), row_files::of_row(row));
    let names_files = |name: &str| {
        let column = name.strip_suffix(row_files::STORED).unwrap_or(name);
        files.iter().any(|file| file.column == column || file.column == name)
    };
    if let Some(others) = shown["others"].as_array_mut() {
        others.retain(|other| !other["name"].as_str().is_some_and(names_files));
    }
    shown["files"] = json!(files);
    shown
}

/// The same row in another run, if it has one.
fn beside(app: &App, other: &str, side: &ScoredRun, id: &str, row: &Row) -> Result<Option<Json>> {
    let other = app.side(other)?;
    let Ok(at) = row_with_id(&other, id) else { return Ok(None) };
    let theirs = read(&other, at)?;
    let [before, after] = [&theirs, row].map(|row| row.exchange().1.unwrap_or_default());
    let runs = [&other.run.summary, &side.run.summary];
    Ok(Some(json!({
        "run": other.run.summary.id,
        "names": runs.map(|run| name_among(run, &runs)),
        "row": view::row(&other, at, &theirs, LONGEST_TEXT),
        "texts": diff::pieces(&before, &after),
    })))
}

/// Reviewers' comments that came without a label.
fn remarks(app: &App, side: &ScoredRun, id: &str) -> Result<Vec<Remark>> {
    if !app.project.store.has_labels() {
        return Ok(Vec::new());
    }
    let mut remarks = app.labels()?.remarks(id)?;
    remarks.retain(|remark| remark.comment.is_some());
    if !remarks.is_empty() {
        let queues = Reviews::of(&app.project.store, &side.run.summary)?.queues;
        remarks.retain(|remark| queues.iter().any(|queue| queue.id == remark.queue));
    }
    Ok(remarks)
}

/// The exact prompts and replies of each step.
fn calls(run: &Run, row: usize) -> Result<Vec<Json>> {
    let entries = run.journal_entries(row)?.into_iter();
    let mut latest: IndexMap<_, _> = entries.map(|entry| (entry.step, entry.exchanges)).collect();
    // Tries run side by side, so their entries are mixed.
    let try_of = |step: &str| Some(Variant::of_journal_key(step.split('/').next()?)?.0 + 1);
    latest.sort_by_cached_key(|step, _| try_of(step).unwrap_or(usize::MAX));
    let has_tries = latest.keys().any(|step| try_of(step) > Some(1));
    let exchange = |exchange: Exchange| {
        let chat = Transcript::read_chat(&json!(exchange.messages))
            .and_then(Result::ok)
            .unwrap_or_default();
        json!({
            "messages": view::messages(&chat.messages, LONGEST_TEXT),
            "reply": exchange.reply,
        "tool_calls": Vec::from_iter(exchange.tool_calls.iter().filter_map(|call| ToolCall::read(call).ok()).map(|call| format!("{}({})", call.name, call.arguments_text()))),
            "error": exchange.error,
            "model": exchange.model,
            "seconds": exchange.latency.as_secs_f64(),
        })
    };
    let call = |(step, exchanges): (String, Option<String>)| {
        let exchanges: Vec<Exchange> = serde_json::from_str(&exchanges?).ok()?;
        let exchanges = Vec::from_iter(exchanges.into_iter().map(exchange));
        Some(json!({
            "try": try_of(&step).filter(|_| has_tries),
            "step": step.split_once('/').map(|(_, number)| number),
            "metric": (!step.starts_with('@')).then_some(&step),
            "exchanges": exchanges,
        }))
    };
    Ok(latest.into_iter().filter_map(call).collect())
}
