//! `--dry-run`: everything is checked and every prompt rendered, and nothing is sent.

use evalpipe_config::Pipeline;
use evalpipe_core::{Progress, Result};
use evalpipe_engine::{Forecast, Opponent, VariantRun, Workload};

use super::RunOptions;
use super::prepare::{Prepared, prepare};

pub async fn dry_run(
    pipeline: Pipeline,
    options: &RunOptions,
    progress: &Progress,
) -> Result<Forecast> {
    let Prepared { plan, workloads, .. } = prepare(pipeline, options, true, progress).await?;
    let rehearsed = |(position, workload): (usize, &Workload)| {
        let opponent = if position > 0 || workloads.len() == 1 {
            Opponent::FirstVariant
        } else {
            Opponent::Nobody
        };
        VariantRun::unrecorded(&plan, workload.clone(), opponent)
    };
    plan.run(&workloads.iter().enumerate().map(rehearsed).collect(), None).await?;
    Ok(plan.forecast(workloads[0].data.rows()))
}
