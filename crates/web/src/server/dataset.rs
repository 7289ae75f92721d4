//! Adding a run's rows to a dataset, as `evalpipe data add` does.

use axum::response::Response;
use evalpipe_core::{Error, Result, count};
use evalpipe_curate::{Added, Case, Destination};
use evalpipe_report::view::{self, RunView};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::app::{App, row_with_id};
use super::feedback::labels_on;
use super::row;
use super::runs::{LONGEST_IN_TABLE, PAGE};
use super::selection::{Page, Selection};

#[derive(Deserialize)]
pub struct Offer {
    /// One row by its number, in place of a page of the selection.
    at: Option<usize>,
    #[serde(flatten)]
    selection: Selection,
    page: Option<usize>,
}

#[derive(Deserialize)]
pub struct Addition {
    run: String,
    /// The form's fields: `file`, a `row` with each ticked id, and `reference.ID`.
    answers: Vec<(String, String)>,
}

pub fn form(app: &App, id: &str, Offer { at, selection, page }: Offer) -> Result<Response> {
    let side = app.side(id)?;
    let (page, offered) = match at {
        Some(at) => (None, vec![(at, row::read(&side, at)?)]),
        None => {
            let selected = selection.select(app, &side, &labels_on(app, &side)?)?;
            let page = Page::new(page, PAGE, selected.total());
            let chosen = selected.at(page.places.clone());
            let rows = side.run.rows(&side.table, chosen.iter().copied())?;
            (Some(page), chosen.into_iter().zip(rows).collect())
        }
    };
    let shown = |(at, row): &(usize, _)| {
        let mut shown = view::row(&side, *at, row, LONGEST_IN_TABLE);
        shown["id"] = side.table.ids.value(*at).into();
        shown
    };
    let context = json!({
        "run": RunView::of_stored(&side.run),
        "rows": Vec::from_iter(offered.iter().map(shown)),
        "files": app.files.data(),
        "page": page,
        "query": selection.query(),
    });
    app.page("dataset.html", context)
}

pub fn add(app: &App, Addition { run, answers }: Addition) -> Result<Json> {
    let side = app.side(&run)?;
    let field = |wanted: &str| {
        answers.iter().find(|(name, _)| name == wanted).map_or("", |(_, value)| value.trim())
    };
    let file = app.files.dataset(field("file"))?;
    let ticked = answers.iter().filter(|(name, _)| name == "row");
    let rows = ticked.map(|(_, id)| row_with_id(&side, id)).collect::<Result<Vec<_>>>()?;
    if rows.is_empty() {
        return Err(Error::Input("tick at least one row".to_owned()));
    }
    let mut cases = Case::of_run(&side, &rows)?;
    for case in &mut cases {
        let reference = field(&format!("reference.{}", case.name));
        if !reference.is_empty() {
            case.set_reference(reference);
        }
    }
    let pipeline = side.run.summary.origin.pipeline.as_ref();
    let pipeline = pipeline.and_then(|name| app.files.pipeline(name).ok());
    let env = pipeline.as_ref().map_or(&app.project.env, |pipeline| &pipeline.env);
    let destination = Destination {
        pipeline: pipeline.as_ref(),
        ..Destination::new(file, &app.project.store, env)
    };
    Ok(outcome(&destination.add_to_file(&cases)?))
}

/// A warning, which stays on the screen, unless every row went in whole.
fn outcome(Added { dataset, rows, added, duplicates, left_out, notes }: &Added) -> Json {
    let mut lines = vec![match added.len() {
        0 => format!("Nothing is new, so {dataset} is unchanged"),
        new => format!("Added {} to {dataset}, which now has {rows}", count(new, "row")),
    }];
    lines.extend(
        (!duplicates.is_empty())
            .then(|| format!("Skipped {}", count(duplicates.len(), "duplicate"))),
    );
    lines.extend(
        (!left_out.is_empty()).then(|| format!("It has no column for `{}`", left_out.join("`, `"))),
    );
    lines.extend(notes.iter().cloned());
    let tone = if lines.len() == 1 { "message" } else { "warning" };
    json!({tone: lines.join(". ") + "."})
}
