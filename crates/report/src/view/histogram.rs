//! A score's distribution, in percent of the chart's width and height.

use evalpipe_core::round;
use evalpipe_store::{MetricSummary, ScoreColumn};
use serde_json::{Value as Json, json};

const BINS: usize = 20;
/// Up to this many whole numbers each get a bar.
const MOST_STEPS: f64 = 11.0;

pub fn histogram(metric: &MetricSummary, column: &ScoreColumn) -> Option<Json> {
    let values = || column.values().flatten();
    let first = values().next()?;
    let (mut low, mut high) =
        metric.description.scale.map_or((first, first), |scale| (scale.0, scale.1));
    let mut is_whole = low.fract() == 0.0 && high.fract() == 0.0;
    for value in values() {
        (low, high) = (low.min(value), high.max(value));
        is_whole &= value == (value as i64) as f64;
    }
    let is_stepped = low == high || (is_whole && high - low < MOST_STEPS);
    let (bins, start, span) = match is_stepped {
        true => ((high - low) as usize + 1, low - 0.5, high - low + 1.0),
        false => (BINS, low, high - low),
    };
    let share = |value: f64| ((value - start) / span).clamp(0.0, 1.0);
    let mut counts = vec![0_usize; bins];
    values().for_each(|value| counts[((share(value) * bins as f64) as usize).min(bins - 1)] += 1);

    let tallest = *counts.iter().max()? as f64;
    let edge = |bin: usize| round(start + span * bin as f64 / bins as f64);
    let bars = counts.iter().enumerate().map(|(bin, &count)| {
        let label = match is_stepped {
            true => round(low + bin as f64),
            false => format!("{} to {}", edge(bin), edge(bin + 1)),
        };
        json!({"label": label, "count": count, "share": count as f64 / tallest})
    });
    Some(json!({
        "bars": Vec::from_iter(bars),
        "is_stepped": is_stepped,
        "ends": [low, high],
        "mean": metric.figures.mean.map(share),
        "ci": metric.figures.ci.map(|ci| ci.map(share)),
    }))
}
