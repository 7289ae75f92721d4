//! The order of a simulation: read the inputs, plan, pay, and write datasets that `run` takes.

use evalpipe_config::{Pipeline, SimulateConfig, SimulationKind};
use evalpipe_core::{Error, Progress, Result, count};
use evalpipe_engine::{Executor, ExecutorOptions, Forecast, Plan, PlanSpec, Planner};
use evalpipe_store::{Status, Store};
use futures::future::LocalBoxFuture;

use crate::entries::Reader;
use crate::options::SimulateOptions;
use crate::output::{Draft, File, Outputs, is_short};
use crate::report::{Simulated, SimulatedDataset, SkippedDocument};
use crate::session::{Session, Simulator};
use crate::{adversarial, conversation, perturbations, questions, scenarios, session};

/// The inputs, read and checked.
enum Work {
    Questions(questions::Questions),
    Conversations(conversation::Conversations),
    Perturbations(perturbations::Perturbations),
}

impl Work {
    fn read(config: &SimulateConfig, reader: &mut Reader) -> Result<Work> {
        Ok(match config.kind() {
            SimulationKind::Questions => Work::Questions(questions::read(config, reader)?),
            SimulationKind::Conversations => Work::Conversations(scenarios::read(config, reader)?),
            SimulationKind::Adversarial | SimulationKind::Jailbreak => {
                Work::Conversations(adversarial::read(config, reader)?)
            }
            SimulationKind::Perturbations => {
                Work::Perturbations(perturbations::read(config, reader)?)
            }
        })
    }

    /// The name and text of the built-in prompt, unless there is nothing for a model to write.
    fn prompt(&self) -> Option<session::Builtin> {
        match self {
            Work::Questions(_) => Some(questions::WRITE),
            Work::Conversations(conversations) => conversations.prompt(),
            Work::Perturbations(perturbations) => perturbations.prompt(),
        }
    }

    /// The rows wanted in each dataset.
    fn asked(&self) -> usize {
        match self {
            Work::Questions(questions) => questions.count,
            Work::Conversations(conversations) => conversations.scenarios.len(),
            Work::Perturbations(perturbations) => perturbations.asked,
        }
    }

    /// A draft of each file. Boxed, so that it is compiled here, for speed, and not in the caller's crate.
    fn make<'a>(
        &'a self,
        session: &'a Session<'_>,
        files: &'a [File],
        store: &'a Store,
    ) -> LocalBoxFuture<'a, Result<Vec<Draft>>> {
        Box::pin(async move {
            let mut drafts = files.iter().map(|_| Draft::new(store)).collect::<Result<Vec<_>>>()?;
            match self {
                Work::Questions(questions) => questions.make(session, &mut drafts[0]).await?,
                Work::Conversations(talks) => talks.make(session, files, &mut drafts).await?,
                Work::Perturbations(queries) => queries.make(session, &mut drafts[0]).await?,
            }
            Ok(drafts)
        })
    }
}

struct Prepared {
    plan: Plan,
    simulator: Option<Simulator>,
    config: SimulateConfig,
    work: Work,
    outputs: Outputs,
    skipped: Vec<SkippedDocument>,
}

/// Finds every mistake that can be found without paying.
async fn prepare(
    pipeline: Pipeline,
    options: &SimulateOptions,
    is_dry: bool,
    progress: &Progress,
) -> Result<Prepared> {
    let (config, mut checker) =
        (pipeline.config.simulate.clone().unwrap_or_default(), pipeline.checker());
    match pipeline.config.simulate {
        Some(_) => config.check(&mut checker),
        None => checker.report(
            &[],
            "there is no [simulate] table. Add one, such as `[simulate]` with `documents = \"docs\"`",
        ),
    }
    checker.finish(&pipeline.env)?;
    let kind = config.kind();
    if !kind.talks() && !options.variants.is_empty() {
        let kind = kind.name();
        return Err(Error::Input(format!("making {kind} calls no variant. Leave out `--variant`")));
    }

    progress.stage("Reading", None);
    let store = Store::here(&pipeline.env)?;
    let mut reader = Reader::new(&pipeline, &store, progress);
    let work = tokio::task::block_in_place(|| Work::read(&config, &mut reader))?;
    let Reader { files, skipped, .. } = reader;

    let variants =
        if kind.talks() { pipeline.variants_called(&options.variants)? } else { Vec::new() };
    let executor =
        Executor::new(pipeline, ExecutorOptions { is_dry, ..Default::default() }, progress)?;
    let mut planner = Planner::new(&executor);
    let mut simulator = None;
    if work.prompt().is_some() {
        simulator = progress.unless_stopped(Simulator::plan(&mut planner, &config)).await?;
    }
    let plan = planner.finish(PlanSpec { variants, ..Default::default() }).await?;
    if let Work::Conversations(conversations) = &work {
        conversations.check(&plan)?;
    }
    let outputs = Outputs::choose(&plan, &config, options, &files)?;
    Ok(Prepared { plan, simulator, config, work, outputs, skipped })
}

/// Needs a multi-threaded runtime, as [`crate::run`] does.
pub async fn simulate(
    pipeline: Pipeline,
    options: &SimulateOptions,
    progress: &Progress,
) -> Result<Simulated> {
    let Prepared { plan, simulator, config, work, outputs, skipped } =
        prepare(pipeline, options, false, progress).await?;
    let (store, kind) = (&plan.executor.store, config.kind());
    let names: Vec<_> = plan.variants.iter().map(|variant| &variant.name).collect();
    let subject = serde_json::json!([plan.pipeline().experiment(), kind, names]).to_string();
    let mut kept = store.simulation(&subject, resumed(store, &subject, options)?.as_deref())?;
    kept.journal = kept.journal.sealing(&plan.env().secrets);
    let id = kept.id.clone();

    let session = Session::new(&plan, &config, simulator, work.prompt(), Some(&kept))?;
    plan.executor.open_cache(&id, !options.no_cache)?;
    let made = work.make(&session, &outputs.files, store).await;
    plan.executor.close_cache();
    plan.close().await;
    let (halt, tally) = (plan.executor.halted(), session.finish());
    kept.journal.flush().await?;
    let made = made.map_err(|error| match error {
        Error::Stopped(_) => Error::Stopped(Some(id.clone())),
        other => other,
    })?;
    if let Some(halt) = halt.filter(|halt| halt.is_refusal()) {
        return Err(halt.clone().into());
    }
    let datasets = outputs.write(&plan, made, work.asked(), halt.is_some())?;
    let total = |of: fn(&SimulatedDataset) -> usize| datasets.iter().map(of).sum::<usize>();
    let (asked, made, failed) = (
        total(|dataset| dataset.asked),
        total(|dataset| dataset.made),
        total(|dataset| dataset.failed),
    );
    let is_short =
        datasets.iter().any(|dataset| is_short(&plan, dataset.asked, dataset.made, dataset.failed));
    let problem = halt.as_ref().map(|halt| halt.message.clone());
    let problem = problem.or_else(|| is_short.then(|| shortfall(asked, made, failed)));
    let is_resumable = halt.is_some() || tally.may_recover;
    let usage = kept.journal.usage()?;
    if !is_resumable {
        store.finish_simulation(&subject, kept)?;
    }
    let first_fault = tally.first_fault.map(|fault| format!("the first fault: {fault}"));
    Ok(Simulated {
        id,
        kind,
        status: if problem.is_some() { Status::Incomplete } else { Status::Finished },
        asked,
        made,
        failed,
        discarded: tally.discarded,
        datasets,
        skipped_documents: skipped,
        usage,
        problems: problem.into_iter().collect(),
        notes: first_fault
            .into_iter()
            .chain(tally.notes)
            .chain(plan.executor.clients.notices())
            .collect(),
        is_resumable,
    })
}

/// Checks everything and sends nothing. Each conversation is counted to its turn limit.
pub async fn dry_simulate(
    pipeline: Pipeline,
    options: &SimulateOptions,
    progress: &Progress,
) -> Result<Forecast> {
    let Prepared { plan, simulator, config, work, outputs, .. } =
        prepare(pipeline, options, true, progress).await?;
    let session = Session::new(&plan, &config, simulator, work.prompt(), None)?;
    work.make(&session, &outputs.files, &plan.executor.store).await?;
    Ok(plan.forecast(work.asked() * outputs.files.len()))
}

/// The id of the simulation to continue. Results are kept by all that was asked, so whatever has
/// changed since is simply asked again.
fn resumed(store: &Store, subject: &str, options: &SimulateOptions) -> Result<Option<String>> {
    let mut unfinished = store.unfinished_simulations(subject)?;
    let id = match &options.resume {
        None => {
            if let Some(id) = unfinished.last() {
                tracing::warn!(
                    "simulation {id} is unfinished. This is a new one; `--resume` would continue that"
                );
            }
            None
        }
        Some(None) => unfinished.pop(),
        Some(Some(text)) => {
            Some(unfinished.into_iter().rfind(|id| id.starts_with(text)).ok_or_else(|| {
                Error::Input(format!(
                    "`{text}` is no unfinished simulation of this pipeline and these variants"
                ))
            })?)
        }
    };
    Ok(id.inspect(|id| tracing::info!("resuming simulation {id}")))
}

fn shortfall(asked: usize, made: usize, failed: usize) -> String {
    let failed = if failed > 0 { format!(", and {failed} of them failed") } else { String::new() };
    format!(
        "made {made} of {}{failed}. That is more than `max_error_rate` allows",
        count(asked, "row")
    )
}
