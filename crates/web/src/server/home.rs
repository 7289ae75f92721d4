//! The experiments: their runs, each metric's trend, and what is running now.

use std::collections::HashSet;

use axum::response::Response;
use evalpipe_core::Result;
use evalpipe_report::view;
use evalpipe_store::{Label, Listed, Status, Summary, Verdict};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::app::App;
use super::runs::{quality_scores, with_progress};
use super::trend::trend;

/// Of each experiment, beside the others and on its own.
const FEW_RUNS: usize = 10;
const MANY_RUNS: usize = 500;

#[derive(Deserialize)]
pub struct Choice {
    experiment: Option<String>,
}

pub fn home(app: &App, _: &str, Choice { experiment }: Choice) -> Result<Response> {
    let store = &app.project.store;
    let mut experiments = IndexMap::<_, Vec<_>>::new();
    for run in store.index()?.into_iter().flatten() {
        if experiment.as_ref().is_none_or(|name| *name == run.summary.experiment) {
            experiments.entry(run.summary.experiment.clone()).or_default().push(run);
        }
    }
    let anchors: HashSet<_> =
        store.baselines(None)?.into_iter().map(|record| record.anchor).collect();
    let feedback = if store.has_labels() { app.labels()?.feedback()? } else { Vec::new() };
    let feedback = Label::current(&feedback);
    let line = |run: &Listed| {
        let (mut line, id) = (with_progress(run), &run.summary.id);
        line["verdict"] = moves(&run.summary);
        line["is_baseline"] = anchors.contains(id).into();
        line["feedback"] =
            feedback.iter().filter(|label| label.run.as_ref() == Some(id)).count().into();
        line
    };
    let listed = if experiment.is_some() { MANY_RUNS } else { FEW_RUNS };
    let views = experiments.iter().map(|(name, runs)| {
        let shown = &runs[..runs.len().min(listed)];
        let scores = signatures(shown);
        json!({
            "name": name,
            "size": runs.len(),
            "runs": Vec::from_iter(shown.iter().map(line)),
            "trends": Vec::from_iter(scores.keys().filter_map(|score| trend(runs, score))),
            "scores": scores,
        })
    });
    let jobs = app.jobs.runs();
    let is_live = jobs.iter().any(|job| job.ending.is_none())
        || experiments.values().flatten().any(|run| run.summary.status == Status::Running);
    let context = json!({
        "experiments": Vec::from_iter(views),
        "jobs": jobs,
        "pipelines": app.files.pipelines(),
        "feedback": feedback.len(),
        "is_live": is_live,
    });
    app.page("home.html", context)
}

/// The scores on which a run was clearly better, and clearly worse, than its baseline.
pub fn moves(run: &Summary) -> Json {
    let Some(comparison) = &run.comparison else { return Json::Null };
    let with = |verdict| {
        let has_verdict = |name: &&str| {
            comparison.metrics.get(*name).is_some_and(|found| found.verdict == verdict)
        };
        Vec::from_iter(quality_scores(run).filter(has_verdict))
    };
    json!({"better": with(Verdict::Better), "worse": with(Verdict::Worse)})
}

/// Each score of these runs, with its signature in the newest that has it.
fn signatures(runs: &[Listed]) -> IndexMap<&str, &str> {
    let mut scores = IndexMap::new();
    for run in runs.iter().map(|run| &run.summary) {
        for name in view::score_names(run) {
            scores.entry(name).or_insert(&*run.metrics[name].description.signature);
        }
    }
    scores
}
