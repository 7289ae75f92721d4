//! One run's overview and its table of rows, and making it the baseline.

use std::collections::HashMap;

use axum::response::Response;
use evalpipe_core::{Error, Result, count};
use evalpipe_report::html;
use evalpipe_report::view::{self, RunView};
use evalpipe_store::{Label, Run, Status, Summary};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::app::App;
use super::feedback::labels_on;
use super::selection::{Page, Selection};
use super::{Nothing, wait, why};

pub const PAGE: usize = 50;
pub const LONGEST_IN_TABLE: usize = 4000;

#[derive(Deserialize)]
pub struct Listing {
    #[serde(flatten)]
    selection: Selection,
    page: Option<usize>,
}

#[derive(Deserialize)]
pub struct Acceptance {
    run: String,
    /// The [`baselines_version`] that the page saw.
    version: u64,
}

pub fn overview(app: &App, id: &str, _: Nothing) -> Result<Response> {
    let run = app.run(id)?;
    if !run.has_results() {
        let is_live = run.summary.status == Status::Running;
        return app.page("run_page.html", json!({"run": with_progress(&run), "is_live": is_live}));
    }
    let side = app.load(run)?;
    let summary = &side.run.summary;
    let baseline = summary.comparison.as_ref().and_then(|stored| app.run(&stored.baseline).ok());
    let named = Vec::from_iter(baseline.iter().flat_map(|baseline| [&baseline.summary, summary]));
    let stored = summary.comparison.as_ref().map(|stored| html::comparison(stored, &side, &named));
    let records = app.project.store.baselines(Some(&summary.experiment))?;
    let labels = labels_on(app, &side)?;
    let current = Label::current(&labels);
    let feedback = current.iter().filter(|label| label.queue.is_none()).count();
    let mut context = json!({
        "run": RunView::with_charts(&side.run, &side.table)?,
        "comparison": stored.transpose()?,
        "has_baseline": baseline.is_some(),
        "is_baseline": records.iter().any(|record| record.anchor == summary.id),
        "version": baselines_version(app, summary)?,
        "feedback": feedback,
        "labels": current.len() - feedback,
    });
    why::add_to(&mut context, app, &side.run);
    app.page("run_page.html", context)
}

pub fn rows(app: &App, id: &str, Listing { selection, page }: Listing) -> Result<Response> {
    let side = app.side(id)?;
    let labels = labels_on(app, &side)?;
    let selected = selection.select(app, &side, &labels)?;
    let page = Page::new(page, PAGE, selected.total());
    let chosen = selected.at(page.places.clone());
    let rows = side.run.rows(&side.table, chosen.iter().copied())?;
    let rows =
        chosen.iter().zip(&rows).map(|(&at, row)| view::row(&side, at, row, LONGEST_IN_TABLE));
    let ids = Vec::from_iter(chosen.iter().map(|&at| side.table.ids.value(at)));
    let context = json!({
        "run": RunView::of_stored(&side.run),
        "rows": Vec::from_iter(rows),
        "marks": marks(&labels, &ids),
        "has_labels": !labels.is_empty(),
        "page": page,
        "filters": selection.filters(),
        "query": selection.query(),
        "selection": selection,
    });
    app.page("rows_page.html", context)
}

/// As `evalpipe accept`.
pub fn accept(app: &App, Acceptance { run, version }: Acceptance) -> Result<Json> {
    let run = app.run(&run)?;
    if version != baselines_version(app, &run.summary)? {
        return Err(Error::Input(
            "the baseline has changed since you opened this page. Reload it".to_owned(),
        ));
    }
    wait(app.project.accept(std::slice::from_ref(&run)))?;
    let synced = wait(app.project.sync(Vec::new(), false))?;
    let warning = synced.into_iter().find_map(|run| run.error).map(|cause| {
        format!("This run is now the baseline here, but the tracking server lacks that: {cause}")
    });
    Ok(json!({"message": "This run is now the baseline.", "warning": warning}))
}

/// The journal tells how far a run has got, whichever process is making it.
pub fn with_progress(run: &Run) -> Json {
    let mut view = json!(RunView::of_stored(run));
    let journal = (!run.has_results() && run.has_journal()).then(|| run.journal().ok()).flatten();
    if let Some(journal) = journal {
        let mut steps = journal.rows_by_step().unwrap_or_default();
        for judge in run.summary.origin.judges_read.keys() {
            steps.entry(judge.clone()).or_default();
        }
        view["rows_done"] = json!(steps.into_values().min().unwrap_or(0));
        view["usage"] = json!(journal.usage().unwrap_or_default());
    } else if run.summary.status == Status::StoppedEarly {
        let reached =
            run.summary.metrics.values().map(|metric| metric.figures.n + metric.figures.errors);
        view["rows_done"] = json!(reached.max());
    }
    view
}

/// The scores of the pipeline's metrics, without the variant's latency, tokens and cost.
pub fn quality_scores(run: &Summary) -> impl Iterator<Item = &str> {
    view::score_names(run).filter(|name| run.metrics[*name].metric.is_some())
}

/// Rises whenever a baseline of the run's experiment changes.
fn baselines_version(app: &App, run: &Summary) -> Result<u64> {
    let records = app.project.store.baselines(Some(&run.experiment))?;
    Ok(records.iter().map(|record| record.sequence).max().unwrap_or(0))
}

/// For each of these rows, how much feedback and how many labels it has, in words.
fn marks<'a>(labels: &[Label], ids: &[&'a str]) -> HashMap<&'a str, Vec<String>> {
    let current = Label::current(labels);
    let of_row = |id: &&'a str| {
        let on_row = current.iter().filter(|label| label.row == *id);
        let (given, sent): (Vec<&Label>, Vec<&Label>) =
            on_row.partition(|label| label.queue.is_some());
        let feedback = (!sent.is_empty()).then(|| format!("{} feedback", sent.len()));
        (
            *id,
            feedback
                .into_iter()
                .chain((!given.is_empty()).then(|| count(given.len(), "label")))
                .collect(),
        )
    };
    ids.iter().map(of_row).collect()
}
