//! What a dry run found that a real one would do.

use std::collections::BTreeSet;

use serde::Serialize;

use super::Plan;
use super::metric::{Metric, MetricKind};

#[derive(Clone, Debug, Serialize)]
pub struct Forecast {
    pub rows: usize,
    pub variants: Vec<String>,
    pub metrics: Vec<String>,
    /// Without regard to the cache.
    pub models: Vec<evalpipe_llm::Forecast>,
    /// The local models that a run would download. They could not be checked.
    pub downloads: BTreeSet<String>,
    /// The least and the most that the models with known prices are likely to cost, in US dollars.
    pub cost_range: Option<[f64; 2]>,
    /// What that range leaves out, in words.
    pub not_estimated: Vec<String>,
}

impl Plan {
    /// Call it once a dry executor has been through the rows.
    pub fn forecast(&self, rows: usize) -> Forecast {
        let download = |metric: &Metric| {
            if let MetricKind::Unloaded(name) = &metric.kind { name.clone() } else { None }
        };
        let models = self.executor.clients.forecasts();
        let ranges = models.iter().filter_map(|model| model.cost_range);
        let unpriced = models.iter().filter(|model| model.cost_range.is_none());
        let mut not_estimated = Vec::from_iter(unpriced.map(|model| {
            format!(
                "{}, which has no known price. Give its `input_price` and `output_price`",
                model.model
            )
        }));
        let steps = || self.variants.iter().flat_map(|variant| variant.steps());
        if steps().any(|step| step.model().is_none()) {
            not_estimated.push("the calls that the application's own code makes".to_owned());
        }
        if steps()
            .filter_map(|step| step.prompt())
            .any(|prompt| prompt.parameters().contains_key("tools"))
        {
            not_estimated.push("the calls that follow a tool's result".to_owned());
        }
        if !models.is_empty() {
            not_estimated.push(
                "retries, more tries of a row, and the true size of images and files".to_owned(),
            );
        }
        Forecast {
            cost_range: ranges.reduce(|a, b| [a[0] + b[0], a[1] + b[1]]),
            not_estimated,
            rows,
            variants: self.variants.iter().filter_map(|variant| variant.name.clone()).collect(),
            metrics: self.metrics.iter().map(|metric| metric.key.clone()).collect(),
            models,
            downloads: self.metrics.iter().filter_map(download).collect(),
        }
    }
}
