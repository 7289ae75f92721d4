//! One run's pages, and the comparison of two.

use axum::response::Response;
use evalpipe_analysis::{CompareOptions, DEFAULT_ALPHA, compare};
use evalpipe_core::{Error, Result};
use evalpipe_report::html::in_url;
use evalpipe_report::view;
use evalpipe_report::view::{ComparisonView, RunView};
use evalpipe_store::{Label, Listed, Run, Status, Summary};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::Nothing;
use super::app::App;
use super::paging::Selection;

const PAGE: usize = 50;
/// In a table of rows, and on a row's own page.
const LONGEST_IN_TABLE: usize = 4000;
pub const LONGEST_ALONE: usize = 1 << 20;
const MOST_REGRESSED: usize = 40;
const MOST_OFFERED: usize = 200;

#[derive(Deserialize)]
pub struct Place {
    at: usize,
}

#[derive(Deserialize)]
pub struct Two {
    baseline: Option<String>,
    candidate: Option<String>,
}

pub fn overview(app: &App, id: &str, _: Nothing) -> Result<Response> {
    let run = app.run(id)?;
    let view = match run.has_results() {
        true => json!(RunView::with_charts(&run, &app.side(id)?.table)?),
        false => super::home::with_progress(&run),
    };
    let stored = run.summary.comparison.as_ref();
    app.page(
        "run_page.html",
        json!({
            "run": view,
            "comparison": stored.map(ComparisonView::new),
            "baseline": stored.map(|comparison| &comparison.baseline).filter(|id| app.run(id).is_ok()),
            "is_live": run.summary.status == Status::Running,
        }),
    )
}

pub fn rows(app: &App, id: &str, selection: Selection) -> Result<Response> {
    let side = app.side(id)?;
    let page = selection.page.clamp(1, usize::MAX / PAGE);
    let (total, chosen) = selection.rows(&side, &app.searches, (page - 1) * PAGE..page * PAGE)?;
    let rows = side.run.rows(&side.table, chosen.iter().copied())?;
    let rows =
        chosen.iter().zip(&rows).map(|(&at, row)| view::row(&side, at, row, LONGEST_IN_TABLE));
    let selection = json!(selection);
    let query = |names: &[&str]| {
        let given = names.iter().filter_map(|name| Some((name, selection[name].as_str()?)));
        let given = given.filter(|(_, value)| !value.is_empty());
        String::from_iter(given.map(|(name, value)| format!("{name}={}&", in_url(value))))
    };
    app.page(
        "rows_page.html",
        json!({
            "run": RunView::of_stored(&side.run),
            "rows": Vec::from_iter(rows),
            "total": total,
            "page": page,
            "pages": total.div_ceil(PAGE).max(1),
            "filters": query(&["q", "metric", "state", "min", "max", "slice"]),
            "sorting": query(&["sort", "order"]),
            "selection": selection,
        }),
    )
}

pub fn row(app: &App, id: &str, Place { at }: Place) -> Result<Response> {
    let side = app.side(id)?;
    if at >= side.table.rows() {
        return Err(Error::Input(format!("the run has {} rows", side.table.rows())));
    }
    let mut history = match app.project.store.has_labels() {
        true => app.labels()?.history(Some(&side.run.summary.id))?,
        false => Vec::new(),
    };
    history.retain(|label| label.row == side.table.ids.value(at));
    app.page(
        "row_page.html",
        json!({
            "run": RunView::of_stored(&side.run),
            "row": view::row(&side, at, &side.run.rows(&side.table, [at])?[0], LONGEST_ALONE),
            "calls": calls(&side.run, at)?,
            "current": Vec::from_iter(Label::current(&history).iter().map(|label| &label.id)),
            "labels": history,
        }),
    )
}

/// The exact prompts and replies of each step.
fn calls(run: &Run, row: usize) -> Result<Vec<Json>> {
    let latest: IndexMap<_, _> =
        run.journal_entries(row)?.into_iter().map(|entry| (entry.step, entry.exchanges)).collect();
    let call = |(step, exchanges): (String, Option<String>)| {
        let exchanges: Json = serde_json::from_str(&exchanges?).unwrap_or_default();
        Some(json!({"metric": (!step.starts_with('@')).then_some(step), "exchanges": exchanges}))
    };
    Ok(latest.into_iter().filter_map(call).collect())
}

pub fn comparison(app: &App, _: &str, Two { baseline, candidate }: Two) -> Result<Response> {
    let mut context = json!({"runs": offered(app)?, "baseline": baseline, "candidate": candidate});
    if let Some((baseline, candidate)) = baseline.zip(candidate) {
        let (baseline, candidate) = (app.side(&baseline)?, app.side(&candidate)?);
        let alpha = candidate.run.summary.origin.rules["compare"]["alpha"].as_f64();
        let options = CompareOptions {
            examples: MOST_REGRESSED,
            alpha: alpha.unwrap_or(DEFAULT_ALPHA),
            ..Default::default()
        };
        match compare(&baseline, &candidate, options) {
            Ok(found) => context["comparison"] = json!(ComparisonView::new(&found)),
            Err(error) => context["problem"] = error.to_string().into(),
        }
    }
    app.page("compare.html", context)
}

/// The newest runs with results, for a form to choose among.
pub fn offered(app: &App) -> Result<Vec<Json>> {
    let runs = app
        .project
        .store
        .index()?
        .into_iter()
        .flatten()
        .filter(|run| run.has_results())
        .take(MOST_OFFERED);
    let brief = |run: Listed| {
        let Summary { id, experiment, variant, started, .. } = &run.summary;
        json!({"id": id, "experiment": experiment, "variant": variant, "started": started})
    };
    Ok(runs.map(brief).collect())
}
