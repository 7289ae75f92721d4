//! The variants that one command ran, side by side.

use axum::response::Response;
use evalpipe_core::Result;
use evalpipe_report::Report;
use evalpipe_report::view::{DecisionView, headline};
use evalpipe_store::{Run, Status};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::app::App;
use super::home::moves;
use super::runs::{quality_scores, with_progress};
use super::scatter::{Point, Scatter};

/// What stands for cost: the first of these scores that the runs have, by how much it is multiplied, and its words.
const COSTS: [(&str, f64, &str); 3] = [
    ("cost", 1000.0, "cost per 1,000 rows"),
    ("output_tokens", 1.0, "output tokens a row"),
    ("latency", 1.0, "seconds a row"),
];

#[derive(Deserialize)]
pub struct Choice {
    /// The score that the chart shows.
    metric: Option<String>,
}

pub fn page(app: &App, id: &str, Choice { metric }: Choice) -> Result<Response> {
    let runs = app.group(id)?;
    let line = |run: &Run| {
        let mut line = with_progress(run);
        line["verdict"] = moves(&run.summary);
        line
    };
    let last = &runs[runs.len() - 1].summary;
    let scores = Vec::from_iter(
        quality_scores(last).filter(|name| last.metrics[*name].figures.mean.is_some()),
    );
    let report = Report::of(&runs);
    let metric = metric.or(report.decision.race.as_ref().map(|race| race.metric.clone()));
    let metric = scores.iter().find(|name| metric.as_deref() == Some(name)).or(scores.first());
    let context = json!({
        "verdict": headline(&report.decision, &report.comparisons),
        "decision": DecisionView::new(&report.decision, &report.runs, true),
        "runs": Vec::from_iter(runs.iter().map(line)),
        "chart": metric.and_then(|metric| chart(&runs, metric, last.metrics[*metric].description.higher_is_better)),
        "scores": scores,
        "is_live": runs.iter().any(|run| run.summary.status == Status::Running),
    });
    app.page("experiment.html", context)
}

fn chart(runs: &[Run], metric: &str, higher_is_better: bool) -> Option<Json> {
    COSTS.into_iter().find_map(|(cost, factor, axis)| {
        let point = |Run { summary, .. }: &Run| {
            let quality = &summary.metrics.get(metric)?.figures;
            Some(Point {
                run: summary.id.clone(),
                name: summary.variant.clone()?,
                is_incomplete: summary.status == Status::Incomplete,
                cost: factor * summary.metrics.get(cost)?.figures.mean?,
                quality: quality.mean?,
                ci: quality.ci,
            })
        };
        let scatter = Scatter::new(runs.iter().filter_map(point).collect(), higher_is_better)?;
        Some(json!({"metric": metric, "axis": axis, "scatter": scatter}))
    })
}
