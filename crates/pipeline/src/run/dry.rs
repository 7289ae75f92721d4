//! `--dry-run`: everything is checked and every prompt rendered, and nothing is sent.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;

use super::lane::Lane;
use super::{RunOptions, paid, prepare, publish};
use crate::baseline::Baseline;
use crate::plan::{Engine, Metric};
use crate::{Pipeline, Result, Watch};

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

pub async fn dry_run(pipeline: Pipeline, options: &RunOptions, watch: &Watch) -> Result<Forecast> {
    let (plan, jobs) = prepare(pipeline, options, true, watch).await?;
    publish::check_out_folder(&plan, &jobs, options)?;
    let lane = |(position, job): (usize, &crate::score::Job)| {
        let opponent = if position > 0 || jobs.len() == 1 {
            Baseline::FirstVariant
        } else {
            Baseline::IsFirst
        };
        Lane::unrecorded(&plan, job.clone(), opponent)
    };
    let lanes: Arc<[Lane]> = jobs.iter().enumerate().map(lane).collect();
    paid::pay(&plan, &lanes, None, true, watch).await?;
    let download = |metric: &Metric| match &metric.engine {
        Engine::Unloaded(name) => name.clone(),
        _ => None,
    };
    Ok(Forecast {
        downloads: plan.metrics.iter().filter_map(download).collect(),
        rows: jobs[0].data.rows(),
        variants: jobs.iter().filter_map(|job| job.variant.as_ref()?.name.clone()).collect(),
        metrics: plan.metrics.iter().map(|metric| metric.key.clone()).collect(),
        models: plan.clients.forecasts(),
    })
}
