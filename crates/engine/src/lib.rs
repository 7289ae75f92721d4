//! The executor, and what it runs: variants, metrics, users' code and the rows that they meet.
//!
//! An [`Executor`] holds what a command's calls share. A [`Plan`] is some variants and metrics built
//! on it. Every command does its work through four calls:
//!
//! - [`Executor::call`] asks a variant about one row.
//! - [`Plan::score`] scores outputs with the plan's metrics.
//! - [`Executor::each`] keeps a window of such jobs in flight.
//! - [`Plan::run`] does all three over a dataset, into a journal from which [`write_results`] makes a run.

mod data;
mod executor;
mod pass;
mod plan;
mod score;

pub use data::{Data, Edited, Edits, RowFiles, Selection, Whole, passes_filter, present_version};
pub use executor::{Executor, ExecutorOptions, StepLog};
pub use pass::{Opponent, PassEnd, Steering, VariantRun, crashed_rows};
pub use plan::{
    Checks, Forecast, Metric, MetricKind, PaidMetric, Plan, PlanSpec, Planner, Purpose,
};
pub use score::{
    Subject, Unreached, Workload, Written, combine, score_free, score_paid, variant_scores,
    within_scale, write_results,
};
