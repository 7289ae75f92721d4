//! The plan of a run, and the rows for each of its variants.

use std::sync::Arc;

use evalpipe_config::Pipeline;
use evalpipe_core::{Error, Progress, Result};
use evalpipe_engine::{
    Data, Edits, Executor, ExecutorOptions, Plan, PlanSpec, Selection, Workload, present_version,
};
use evalpipe_store::{Run, Scope};
use evalpipe_variant::{Reusable, Variant};
use tokio::task::block_in_place;

use super::{RunOptions, chosen, publish, recorded};
use crate::project::Project;

/// All that a command needs in order to start its runs.
pub(crate) struct Prepared {
    pub project: Project,
    pub plan: Arc<Plan>,
    /// One for each run.
    pub workloads: Vec<Workload>,
}

/// Finds every mistake that can be found without paying.
pub(super) async fn prepare(
    pipeline: Pipeline,
    options: &RunOptions,
    is_dry: bool,
    progress: &Progress,
) -> Result<Prepared> {
    let is_recorded = recorded::applies(&pipeline);
    let mut spec = PlanSpec { caller: options.caller.clone(), ..PlanSpec::for_scoring(&pipeline)? };
    if options.responses.is_none() && !is_recorded {
        spec.variants = pipeline.variants_called(&options.variants)?;
    }
    let executor = Executor::new(
        pipeline,
        ExecutorOptions { is_dry, shard: options.shard, ..Default::default() },
        progress,
    )?;
    let (plan, project) = (Arc::new(Plan::new(&executor, spec).await?), Project::of(&executor));
    let selection =
        Selection { limit: options.limit.filter(|_| options.rows.is_all()), sample: None };
    let stored = match &options.responses {
        Some(text) => Some(stored_runs(&project, &plan, text, &options.variants).await?),
        None => None,
    };
    let narrowed = |mut answered: Vec<(Data, Variant)>| {
        answered.iter_mut().try_for_each(|(data, _)| chosen::narrow(&plan, data, options))?;
        workloads_of_each(&plan, answered)
    };
    let mut workloads = block_in_place(|| match stored {
        Some(runs) => narrowed(stored_responses(&plan, &runs, selection)?),
        None if is_recorded => narrowed(recorded::load(&plan, options, selection)?),
        None => {
            let mut data = Data::load(&plan, options.data.as_deref(), selection)?;
            chosen::narrow(&plan, &mut data, options)?;
            workloads(&plan, data)
        }
    })?;
    if let Some(watched) = &options.watched {
        watched.add(
            plan.files().chain(workloads.iter().flat_map(|workload| workload.data.files.clone())),
        );
    }
    if options.reuse {
        let reusable = Arc::new(block_in_place(|| {
            Reusable::find(&plan.executor.store, plan.pipeline(), &plan.variants)
        })?);
        workloads.iter_mut().for_each(|workload| workload.reusable = Some(reusable.clone()));
    }
    publish::check_out_folder(&plan, &workloads, options)?;
    Ok(Prepared { project, plan, workloads })
}

/// Each of the plan's variants on the same rows.
pub(crate) fn workloads(plan: &Plan, data: Data) -> Result<Vec<Workload>> {
    data.fit_idf(plan)?;
    let data = sharded(plan, data);
    let of_variant = |variant| Workload::new(plan, data.clone(), variant);
    if plan.variants.is_empty() {
        return Ok(vec![of_variant(None)]);
    }
    Ok(plan.variants.iter().cloned().map(Some).map(of_variant).collect())
}

/// Variants whose responses are already in rows of their own.
pub(crate) fn workloads_of_each(
    plan: &Plan,
    answered: Vec<(Data, Variant)>,
) -> Result<Vec<Workload>> {
    answered[0].0.fit_idf(plan)?;
    let workload =
        |(data, variant)| Workload::new(plan, sharded(plan, data), Some(Arc::new(variant)));
    Ok(answered.into_iter().map(workload).collect())
}

/// Metrics learn from all the rows before this, so that a row scores the same in any shard.
fn sharded(plan: &Plan, mut data: Data) -> Arc<Data> {
    if let Some(shard) = plan.executor.options.shard {
        data.keep_shard(shard);
    }
    Arc::new(data)
}

/// The runs that `--responses` names, in the pipeline's experiment if it has them.
async fn stored_runs(
    project: &Project,
    plan: &Plan,
    text: &str,
    variants: &[String],
) -> Result<Vec<Run>> {
    let experiment = plan.pipeline().experiment();
    let mut runs = match project
        .resolve(text, Scope { experiment: Some(&experiment), ..Default::default() })
        .await
    {
        Err(Error::Input(_)) => project.resolve(text, Scope::default()).await?,
        found => found?,
    };
    runs.retain(|run| {
        variants.is_empty()
            || run.summary.variant.as_ref().is_some_and(|name| variants.contains(name))
    });
    if runs.is_empty() {
        return Err(Error::Input(format!("`{text}` has no variant `{}`", variants.join("`, `"))));
    }
    Ok(runs)
}

fn stored_responses(
    plan: &Plan,
    runs: &[Run],
    selection: Selection,
) -> Result<Vec<(Data, Variant)>> {
    // Variants share a data file. Those of a simulation do not, and theirs is never the pipeline's.
    let present = present_version(plan, &runs[0])?;
    let of_run = |run: &Run| {
        let (data, _) =
            Data::of_run(plan, run, selection, present.as_ref().map(Edits::AllColumns))?;
        Ok((data, Variant::stored(&run.summary)))
    };
    runs.iter().map(of_run).collect()
}
