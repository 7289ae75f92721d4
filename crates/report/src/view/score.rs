//! One score of a run: its mean, the figures that go with it, and its labels.

use evalpipe_core::Shape;
use evalpipe_store::MetricSummary;
use serde::Serialize;
use serde_json::Value as Json;

const MOST_LABELS: usize = 30;
/// Past this k, only the largest pass@k and pass^k are shown.
const MOST_TRIES: usize = 4;

#[derive(Serialize)]
pub struct ScoreView {
    pub name: String,
    pub is_detail: bool,
    pub higher_is_better: bool,
    /// Its labels are pairs of an expected class and a given one.
    pub is_confusion: bool,
    pub mean: Option<f64>,
    pub ci: Option<[f64; 2]>,
    pub scored: usize,
    pub skipped: usize,
    pub failed: usize,
    pub first_error: Option<String>,
    pub figures: Vec<FigureView>,
    /// The commonest first.
    pub labels: Vec<LabelView>,
    /// Its distribution, where the rows have been read.
    pub chart: Option<Json>,
}

/// A figure beside the mean, such as a pass rate.
#[derive(Serialize)]
pub struct FigureView {
    pub name: String,
    pub value: f64,
    pub ci: Option<[f64; 2]>,
    pub is_rate: bool,
}

#[derive(Serialize)]
pub struct LabelView {
    pub label: String,
    pub rows: u64,
    pub share: f64,
}

impl ScoreView {
    pub(super) fn new(name: &str, metric: &MetricSummary) -> ScoreView {
        let MetricSummary { figures, description, .. } = metric;
        let has_corpus = description.pooling.as_ref().is_some_and(|pooling| !pooling.leads);
        let is_latency = name == "latency";
        let beside = [
            ("corpus", figures.corpus.filter(|_| has_corpus), figures.corpus_ci, false),
            ("pass rate", figures.pass_rate, figures.pass_rate_ci, true),
            ("defect rate", figures.defect_rate, figures.defect_rate_ci, true),
            ("p50", figures.p50.filter(|_| is_latency), None, false),
            ("p95", figures.p95.filter(|_| is_latency), None, false),
        ];
        let most_tries = figures.passes.0.keys().map(|figure| figure.tries()).max();
        // Where all the tries of each row agree, every k gives the same figure.
        let values = Vec::from_iter(figures.passes.0.values().map(|(value, _)| value));
        let is_mixed = values.windows(2).any(|pair| (pair[0] - pair[1]).abs() > 1e-9);
        let passes = figures
            .passes
            .0
            .iter()
            .filter(|(figure, _)| {
                ((2..=MOST_TRIES).contains(&figure.tries()) && is_mixed)
                    || Some(figure.tries()) == most_tries
            })
            .map(|(figure, &(value, ci))| FigureView {
                name: figure.to_string(),
                value,
                ci,
                is_rate: true,
            });
        // Beside numbers, a label counts as a skipped row.
        let rows = if figures.mean.is_some() { figures.n + figures.skipped } else { figures.n };
        let label = |(label, &times): (&String, &u64)| LabelView {
            label: label.clone(),
            rows: times,
            share: times as f64 / rows as f64,
        };
        ScoreView {
            name: name.to_owned(),
            is_detail: metric.is_detail,
            higher_is_better: description.higher_is_better,
            is_confusion: description.shape == Shape::Confusion,
            mean: figures.mean,
            ci: figures.ci,
            scored: figures.n,
            skipped: figures.skipped,
            failed: figures.errors,
            first_error: metric.first_error.clone(),
            figures: beside
                .into_iter()
                .filter_map(|(name, value, ci, is_rate)| {
                    Some(FigureView { name: name.to_owned(), value: value?, ci, is_rate })
                })
                .chain(passes)
                .collect(),
            labels: metric.labels.iter().take(MOST_LABELS).map(label).collect(),
            chart: None,
        }
    }
}
