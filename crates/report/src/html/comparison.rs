//! What `comparison.html` draws: the comparison's view, with more of its prompts and rows than a terminal has room for.

use evalpipe_analysis::{CompareOptions, DEFAULT_ALPHA, ScoredRun};
use evalpipe_core::{Result, Role};
use evalpipe_store::{ChangeKind, Comparison, Summary};
use serde_json::{Value as Json, json};

use super::templates::moment;
use crate::view::{self, ComparisonView, diff};

const LONGEST_TEXT: usize = 2000;

/// With the alpha of the candidate's pipeline, and this many regressed rows.
pub fn compare(baseline: &ScoredRun, candidate: &ScoredRun, examples: usize) -> Result<Comparison> {
    let alpha =
        candidate.run.summary.origin.rules["compare"]["alpha"].as_f64().unwrap_or(DEFAULT_ALPHA);
    evalpipe_analysis::compare(
        baseline,
        candidate,
        CompareOptions { examples, alpha, ..Default::default() },
    )
}

/// `runs` are those that the page must tell apart.
pub fn comparison(found: &Comparison, candidate: &ScoredRun, runs: &[&Summary]) -> Result<Json> {
    let mut page = json!(ComparisonView::new(found));
    for (side, id) in [("baseline", &found.baseline), ("candidate", &found.candidate)] {
        if let Some(run) = runs.iter().find(|run| run.id == *id) {
            page[side] = name_among(run, runs).into();
        }
    }
    page["ids"] = json!([found.baseline, found.candidate]);
    let prompts = found.changes.iter().find(|change| change.kind == ChangeKind::Prompt);
    page["prompt"] = json!(prompts.map(|change| {
        let [before, after] =
            [&change.baseline, &change.candidate].map(|text| text.as_deref().unwrap_or_default());
        diff::marked_lines(before, after)
    }));

    let place_of =
        candidate.table.places_of(found.regressed.iter().map(|example| example.id.as_str()));
    let place = |id: &str| place_of.get(id).copied();
    let places = found
        .regressed
        .iter()
        .enumerate()
        .filter_map(|(position, example)| Some((position, place(&example.id)?)));
    let (positions, places): (Vec<_>, Vec<_>) = places.unzip();
    let rows = candidate.run.rows(&candidate.table, places.iter().copied())?;
    for ((position, at), row) in positions.into_iter().zip(places).zip(&rows) {
        let shown = &mut page["regressed"][position];
        shown["row"] = view::row(candidate, at, row, LONGEST_TEXT);
        shown["reference"] =
            view::shortened(&row.texts(Role::GroundTruth).join("\n\n"), LONGEST_TEXT).into();
    }
    Ok(page)
}

/// The run's variant if that tells it from the others, and otherwise its time and id too.
pub fn name_among(run: &Summary, runs: &[&Summary]) -> String {
    let has_namesake = runs.iter().any(|other| other.id != run.id && other.variant == run.variant);
    let stamp = format!("{} ({})", run.id, moment(run.started));
    match &run.variant {
        Some(variant) if has_namesake => format!("{variant} {stamp}"),
        Some(variant) => variant.clone(),
        None => stamp,
    }
}
