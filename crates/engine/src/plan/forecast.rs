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
}

impl Plan {
    /// Call it once a dry executor has been through the rows.
    pub fn forecast(&self, rows: usize) -> Forecast {
        let download = |metric: &Metric| {
            if let MetricKind::Unloaded(name) = &metric.kind { name.clone() } else { None }
        };
        Forecast {
            rows,
            variants: self.variants.iter().filter_map(|variant| variant.name.clone()).collect(),
            metrics: self.metrics.iter().map(|metric| metric.key.clone()).collect(),
            models: self.executor.clients.forecasts(),
            downloads: self.metrics.iter().filter_map(download).collect(),
        }
    }
}
