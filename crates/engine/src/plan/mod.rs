//! Variants and metrics made ready to run: prompts compiled, workers started, keys found. No call is paid for here.

mod checks;
mod derived;
mod forecast;
mod gates;
mod local;
mod metric;
mod metrics;
mod models;
mod planner;
mod variants;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use evalpipe_config::{GateConfig, MetricSpec, Pipeline, VariantSpec};
use evalpipe_core::{Env, Result};
use evalpipe_llm::Model;
use evalpipe_prompt::Expr;
use evalpipe_variant::Variant;
use evalpipe_worker::Caller;
use futures::future::join_all;
use indexmap::IndexMap;

use crate::executor::Executor;

pub use self::checks::Checks;
pub(crate) use self::checks::{Check, CheckFault, Test};
pub use self::forecast::Forecast;
pub(crate) use self::metric::object_fault;
pub use self::metric::{Metric, MetricKind, PaidMetric};
pub use self::models::Purpose;
pub use self::planner::Planner;

/// Rows in flight for each call that may be: enough to fill the slots of those that are backing off.
const ROWS_PER_SLOT: usize = 4;
/// Embedding requests hold many rows each.
pub(crate) const FEWEST_ROWS: usize = 256;

/// Some variants and a set of metrics, built on an executor.
pub struct Plan {
    pub executor: Arc<Executor>,
    pub variants: Vec<Arc<Variant>>,
    /// In the order of their specs.
    pub metrics: Vec<Metric>,
    /// The positions of the `expr` and `checks` metrics, each after those that it reads.
    pub expression_order: Vec<usize>,
    pub filter: Option<Expr>,
    pub models: Vec<Model>,
    /// Copies of the files that it refers to, by file name.
    pub sources: IndexMap<String, Vec<u8>>,
    source_files: Vec<PathBuf>,
    /// The text of the judges' prompts from the registry, by URI.
    pub registered: BTreeMap<String, String>,
}

/// What a plan is to hold. It need not be what the pipeline file has.
#[derive(Clone, Default)]
pub struct PlanSpec {
    pub variants: Vec<VariantSpec>,
    pub metrics: Vec<MetricSpec>,
    /// An expression that is true for the rows to keep.
    pub filter: Option<String>,
    /// Each is checked against the metrics.
    pub gates: Vec<(String, GateConfig)>,
    /// The program that started this one, if it serves functions.
    pub caller: Option<Caller>,
}

impl PlanSpec {
    /// The pipeline's metrics, filter and gates, with no variant.
    pub fn for_scoring(pipeline: &Pipeline) -> Result<PlanSpec> {
        let mut checker = pipeline.checker();
        if pipeline.config.metrics.is_empty() && checker.is_clean() {
            checker.report(
                &["metrics"],
                "there are no metrics. Add one under [metrics], such as `f1_score = {}`",
            );
            return Err(checker.into_error(&pipeline.env));
        }
        let (metrics, gates) = (pipeline.metrics.clone(), pipeline.rules.gates.clone());
        Ok(PlanSpec {
            metrics,
            gates,
            filter: pipeline.config.data.filter.clone(),
            ..Default::default()
        })
    }
}

impl Plan {
    pub async fn new(executor: &Arc<Executor>, spec: PlanSpec) -> Result<Plan> {
        Planner::new(executor).finish(spec).await
    }

    pub fn pipeline(&self) -> &Pipeline {
        &self.executor.pipeline
    }

    pub fn env(&self) -> &Env {
        self.executor.env()
    }

    /// Joins the cache that machines share, if the pipeline has one and a model is asked.
    pub async fn join_shared_cache(&self, reuse: bool) -> Result<()> {
        if self.models.is_empty() { Ok(()) } else { self.executor.join_shared_cache(reuse).await }
    }

    /// As [`Executor::open_cache`], unless no model is asked.
    pub fn open_cache(&self, owner: &str, reuse: bool) -> Result<()> {
        if self.models.is_empty()
            && !self.metrics.iter().filter_map(Metric::checks).any(Checks::is_paid)
        {
            Ok(())
        } else {
            self.executor.open_cache(owner, reuse)
        }
    }

    /// Its models, with those that the rows' checks have asked for so far.
    pub fn all_models(&self) -> Vec<Model> {
        let of_checks = self.metrics.iter().filter_map(Metric::checks).flat_map(Checks::models);
        let is_new =
            |model: &Model| self.models.iter().all(|known| known.identity() != model.identity());
        self.models.iter().cloned().chain(of_checks.filter(is_new)).collect()
    }

    /// Lets the processes of users' functions end as scripts do, so that they send what they have buffered.
    pub async fn close(&self) {
        let steps = self
            .variants
            .iter()
            .flat_map(|variant| variant.steps())
            .map(|step| step.action.close());
        let pools = self.metrics.iter().filter_map(|metric| match metric.paid()? {
            PaidMetric::Worker { pool, .. } => Some(pool.close()),
            _ => None,
        });
        let closing = async { futures::join!(join_all(steps), join_all(pools)) };
        // A signal ends them at once.
        let _ = self.executor.progress.unless_stopped(closing).await;
    }

    /// The prompts and code that it is made of, and the files that the code has read so far.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        let of_steps = self
            .variants
            .iter()
            .flat_map(|variant| variant.steps())
            .filter_map(|step| step.action.read_files());
        let of_metrics = self.metrics.iter().filter_map(|metric| match metric.paid()? {
            PaidMetric::Worker { pool, .. } => Some(&pool.read_files),
            _ => None,
        });
        of_steps
            .chain(of_metrics)
            .flat_map(|files| files.digests().into_keys())
            .chain(self.source_files.clone())
    }

    /// How many calls may be in flight at once.
    pub fn slots(&self) -> usize {
        let steps = self.variants.iter().flat_map(|variant| variant.steps());
        let of_steps =
            steps.filter(|step| step.model().is_none()).map(|step| step.action.concurrency());
        let of_metrics = self.metrics.iter().filter_map(|metric| match metric.paid()? {
            PaidMetric::Worker { pool, .. } => Some(pool.concurrency),
            _ => None,
        });
        self.all_models()
            .iter()
            .map(Model::concurrency)
            .chain(of_steps)
            .chain(of_metrics)
            .sum::<usize>()
            .max(1)
    }

    /// How many rows to work on at once.
    pub fn window(&self) -> usize {
        // Each row in flight holds its files in memory.
        if !self.pipeline().config.data.files.as_slice().is_empty() {
            return 2 * self.slots();
        }
        (ROWS_PER_SLOT * self.slots()).max(FEWEST_ROWS)
    }
}
