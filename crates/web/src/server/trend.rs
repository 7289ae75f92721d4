//! One score over an experiment's history, in shares of a chart's width and height.

use evalpipe_store::{Listed, Status};
use indexmap::IndexMap;
use serde_json::{Value as Json, json};

const LONGEST_TREND: usize = 40;

/// A line for each variant, over the runs on all the data in which the score means what it does now.
/// `runs` has the newest first.
pub fn trend(runs: &[Listed], name: &str) -> Option<Json> {
    let ended = Vec::from_iter(runs.iter().map(|run| &run.summary).filter(|run| run.has_results()));
    let whole = ended.iter().filter(|run| run.data.is_whole && run.status != Status::StoppedEarly);
    let mut scored = Vec::from_iter(whole.filter_map(|run| {
        let metric = run.metrics.get(name)?;
        Some((run, metric, metric.figures.mean?))
    }));
    let (newest, metric, _) = *scored.first()?;
    scored.retain(|(_, other, _)| other.description.signature == metric.description.signature);
    let groups = scored.chunk_by(|a, b| a.0.group.id == b.0.group.id).take(LONGEST_TREND);
    let groups = Some(Vec::from_iter(groups)).filter(|groups| groups.len() > 1)?;

    let points = || groups.iter().copied().flatten();
    let ends = || points().flat_map(|(_, metric, mean)| metric.figures.ci.unwrap_or([*mean; 2]));
    let (low, high) = (ends().fold(f64::MAX, f64::min), ends().fold(f64::MIN, f64::max));
    let height = |value: f64| if high > low { (value - low) / (high - low) } else { 0.5 };
    let mut lines = IndexMap::<_, Vec<_>>::new();
    for (step, group) in groups.iter().rev().enumerate() {
        for (run, metric, mean) in *group {
            lines.entry(run.variant.clone().unwrap_or_default()).or_default().push(json!({
                "id": run.id,
                "started": run.started,
                "is_incomplete": run.status == Status::Incomplete,
                "mean": mean,
                "x": step as f64 / (groups.len() - 1) as f64,
                "y": height(*mean),
                "ci": metric.figures.ci.map(|ci| ci.map(height)),
            }));
        }
    }
    let later = ended.iter().take_while(|run| run.group.id != newest.group.id).count();
    Some(json!({"name": name, "low": low, "high": high, "lines": lines, "later": later}))
}
