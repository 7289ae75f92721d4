//! Which rows score low, and their lines in the exported dataset.

use evalpipe_core::{Description, Outcome};
use serde_json::{Map, json};

use super::Line;
use super::tally::Tally;
use crate::plan::Metric;
use crate::score::passes;

/// The one key that is added, since a run refuses data that has a column named like a metric.
const KEY: &str = "evalpipe_monitor";

/// By the threshold, else the defect level, else with `goes_by_scale` the worst quarter of the scale.
fn is_low(description: &Description, score: f64, goes_by_scale: bool) -> bool {
    let by_scale = || {
        let scale = description.scale.filter(|_| goes_by_scale)?;
        let worst = if description.higher_is_better { scale.0 } else { scale.1 };
        Some((score - worst).abs() <= scale.width() / 4.0)
    };
    let fails = passes(description, score).map(|passes| !passes);
    fails.or(description.defect_at.map(|at| score >= at)).or_else(by_scale).unwrap_or(false)
}

fn has_limit(metric: &Metric) -> bool {
    metric.description.threshold.or(metric.description.defect_at).is_some()
}

pub(super) fn can_tell_low(metrics: &[Metric]) -> bool {
    metrics.iter().any(|metric| has_limit(metric) || metric.description.scale.is_some())
}

/// The row as it was logged, with its place and low scores added. `None` if it has none.
pub(super) fn line_if_low(
    line: &Line,
    metrics: &[Metric],
    outcomes: &[Outcome],
    tally: &Tally,
) -> Option<String> {
    let (mut low, goes_by_scale) = (Map::new(), !metrics.iter().any(has_limit));
    for (metric, outcome) in metrics.iter().zip(outcomes) {
        // A filter blocks the judge on just the worst rows.
        if matches!(outcome, Outcome::Failed(_)) && metric.description.defect_at.is_some() {
            low.insert(metric.key.clone(), serde_json::Value::Null);
        }
        for score in outcome.scores() {
            let number = score
                .value
                .number()
                .filter(|&number| is_low(&metric.description, number, goes_by_scale));
            if let Some((number, name)) =
                number.and_then(|number| Some((number, tally.name_of(metric, score)?)))
            {
                low.insert(name.into_owned(), number.into());
            }
        }
    }
    let text = line.text.as_deref().ok().filter(|_| !low.is_empty())?;
    let fields = text.trim_end_matches(',').strip_suffix('}')?.trim_end();
    if fields.ends_with('{') || fields.contains(&format!("\"{KEY}\"")) {
        return Some(format!("{fields}}}\n"));
    }
    Some(format!("{fields},\"{KEY}\":{}}}\n", json!({"from": line.place(), "low": low})))
}
