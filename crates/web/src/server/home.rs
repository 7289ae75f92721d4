//! The experiments: their runs, each metric's trend, and what is running now.

use axum::response::Response;
use evalpipe_core::Result;
use evalpipe_report::view;
use evalpipe_report::view::RunView;
use evalpipe_store::{Listed, Run, Status};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::app::App;

/// Of each experiment, beside the others and on its own.
const FEW_RUNS: usize = 10;
const MANY_RUNS: usize = 500;
const LONGEST_TREND: usize = 40;
const MOST_SCORES: usize = 8;

#[derive(Deserialize)]
pub struct Choice {
    experiment: Option<String>,
}

pub fn home(app: &App, _: &str, Choice { experiment }: Choice) -> Result<Response> {
    let mut experiments = IndexMap::<_, Vec<_>>::new();
    for run in app.project.store.index()?.into_iter().flatten() {
        if experiment.as_ref().is_none_or(|name| *name == run.summary.experiment) {
            experiments.entry(run.summary.experiment.clone()).or_default().push(run);
        }
    }
    let listed = if experiment.is_some() { MANY_RUNS } else { FEW_RUNS };
    let views = experiments.iter().map(|(name, runs)| {
        let newest = runs.iter().find(|run| run.has_results()).unwrap_or(&runs[0]);
        let scores = Vec::from_iter(view::score_names(&newest.summary).take(MOST_SCORES));
        json!({
            "name": name,
            "size": runs.len(),
            "runs": Vec::from_iter(runs.iter().take(listed).map(|run| with_progress(run))),
            "trends": Vec::from_iter(scores.iter().filter_map(|score| trend(runs, score))),
            "scores": scores,
        })
    });
    let jobs = app.jobs.list();
    let is_live = jobs.iter().any(|job| !job.has_ended)
        || experiments.values().flatten().any(|run| run.summary.status == Status::Running);
    app.page(
        "home.html",
        json!({"experiments": Vec::from_iter(views), "jobs": jobs, "is_live": is_live}),
    )
}

/// The journal tells how far a run has got, whichever process is making it.
pub fn with_progress(run: &Run) -> Json {
    let mut view = json!(RunView::of_stored(run));
    let journal = (!run.has_results() && run.has_journal()).then(|| run.journal().ok()).flatten();
    if let Some(journal) = journal {
        view["rows_begun"] =
            json!(journal.rows_by_step().ok().and_then(|steps| steps.into_values().min()));
        view["usage"] = json!(journal.usage().unwrap_or_default());
    }
    view
}

/// A line for each variant, over whole, finished runs in which the score means what it does now.
fn trend(runs: &[Listed], name: &str) -> Option<Json> {
    let whole = runs.iter().map(|run| &run.summary);
    let whole = whole.filter(|run| run.status == Status::Finished && run.data.is_whole);
    let mut scored = Vec::from_iter(whole.filter_map(|run| {
        let metric = run.metrics.get(name)?;
        Some((run, metric, metric.figures.mean?))
    }));
    let signature = &scored.first()?.1.description.signature;
    scored.retain(|(_, metric, _)| metric.description.signature == *signature);
    let groups = scored.chunk_by(|a, b| a.0.group.id == b.0.group.id).take(LONGEST_TREND);
    let groups = Some(Vec::from_iter(groups)).filter(|groups| groups.len() > 1)?;

    let ends = || {
        groups
            .iter()
            .copied()
            .flatten()
            .flat_map(|(_, metric, mean)| metric.figures.ci.unwrap_or([*mean; 2]))
    };
    let (low, high) = (ends().fold(f64::MAX, f64::min), ends().fold(f64::MIN, f64::max));
    let height = |value: f64| if high > low { (value - low) / (high - low) } else { 0.5 };
    let mut lines = IndexMap::<_, Vec<_>>::new();
    for (step, group) in groups.iter().rev().enumerate() {
        for (run, metric, mean) in *group {
            lines.entry(run.variant.clone().unwrap_or_default()).or_default().push(json!({
                "id": run.id,
                "started": run.started,
                "mean": mean,
                "x": step as f64 / (groups.len() - 1) as f64,
                "y": height(*mean),
                "ci": metric.figures.ci.map(|ci| ci.map(height)),
            }));
        }
    }
    Some(json!({"name": name, "low": low, "high": high, "lines": lines}))
}
