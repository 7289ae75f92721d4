//! The `simulate` command: read the inputs, plan, pay, and write datasets that `run` takes.

mod adversarial;
mod conversation;
mod documents;
mod duplicates;
mod entries;
mod output;
mod perturbations;
mod questions;
mod reply;
mod report;
mod scenarios;
mod session;
mod typos;

use std::path::PathBuf;

use evalpipe_llm::HaltKind;
use evalpipe_store::{Status, Store};
use serde::Serialize;
use serde_json::{Map, Value as Json};

pub(crate) use self::conversation::failure;
use self::entries::Reader;
use self::output::Outputs;
pub(crate) use self::output::{dataset_at, labelled};
pub use self::report::{Discarded, Simulated, SimulatedDataset, SkippedDocument};
use self::session::Session;
use crate::config::{SimulateConfig, SimulationKind};
use crate::plan::{Plan, PlanOptions};
use crate::{Error, Forecast, Pipeline, Project, Result, Watch, count};

/// A row of a dataset.
type Columns = Map<String, Json>;

#[derive(Clone, Debug, Default)]
pub struct SimulateOptions {
    /// A `.jsonl` file or a folder, relative to the working directory.
    pub out: Option<PathBuf>,
    /// The variants to talk to; all if empty.
    pub variants: Vec<String>,
    /// `Some(None)` is the pipeline's latest unfinished simulation.
    pub resume: Option<Option<String>>,
    pub no_cache: bool,
}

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
            Work::Conversations(own) => own.prompt(),
            Work::Perturbations(own) => own.prompt(),
        }
    }

    /// The rows wanted in each dataset.
    fn asked(&self) -> usize {
        match self {
            Work::Questions(own) => own.count,
            Work::Conversations(own) => own.scenarios.len(),
            Work::Perturbations(own) => own.asked(),
        }
    }

    /// The rows of each of the outputs.
    async fn make(&self, session: &Session<'_>, outputs: &Outputs) -> Result<Vec<Vec<Columns>>> {
        match self {
            Work::Questions(own) => Ok(vec![own.make(session).await?]),
            Work::Conversations(own) => own.make(session, &outputs.files).await,
            Work::Perturbations(own) => Ok(vec![own.make(session).await?]),
        }
    }
}

struct Prepared {
    plan: Plan,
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
    watch: &Watch,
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

    watch.stage("Reading", None);
    let store = Project::new(pipeline.env.clone(), None)?.store;
    let mut reader = Reader::new(&pipeline, &store, watch);
    let work = tokio::task::block_in_place(|| Work::read(&config, &mut reader))?;
    let Reader { files, skipped, .. } = reader;

    let variants = kind.talks().then_some(options.variants.as_slice());
    let wanted = PlanOptions { is_dry, variants, ..Default::default() };
    let plan = Plan::for_simulation(pipeline, wanted, work.prompt().is_some(), watch);
    let plan = watch.unless_stopped(plan).await??;
    if let Work::Conversations(own) = &work {
        own.check(&plan)?;
    }
    let outputs = Outputs::choose(&plan, &config, options, &files)?;
    Ok(Prepared { plan, config, work, outputs, skipped })
}

/// Needs a multi-threaded runtime, as [`crate::run`] does.
pub async fn simulate(
    pipeline: Pipeline,
    options: &SimulateOptions,
    watch: &Watch,
) -> Result<Simulated> {
    let Prepared { plan, config, work, outputs, skipped } =
        prepare(pipeline, options, false, watch).await?;
    let (store, kind) = (&plan.project.store, config.kind());
    let names: Vec<_> = plan.variants.iter().map(|variant| &variant.name).collect();
    let subject = serde_json::json!([plan.pipeline.experiment(), kind, names]).to_string();
    let mut kept = store.simulation(&subject, resumed(store, &subject, options)?.as_deref())?;
    kept.journal = kept.journal.sealing(&plan.env().secrets);
    let id = kept.id.clone();

    let session = Session::new(&plan, &config, work.prompt(), Some(&kept), watch)?;
    plan.cache.set(Some(store.cache(&id, !options.no_cache)?));
    let made = work.make(&session, &outputs).await;
    plan.cache.set(None);
    let (halt, tally) = session.finish();
    kept.journal.flush().await?;
    let made = made.map_err(|error| match error {
        Error::Stopped(_) => Error::Stopped(Some(id.clone())),
        other => other,
    })?;
    let is_refused = |kind| matches!(kind, HaltKind::Credentials | HaltKind::UnknownModel);
    if let Some(halt) = halt.as_ref().filter(|halt| is_refused(halt.kind)) {
        return Err(Error::Input(halt.message.clone()));
    }

    let datasets =
        outputs.write(store, &plan.env().secrets, &made, work.asked(), halt.is_some())?;
    let total = |of: fn(&SimulatedDataset) -> usize| datasets.iter().map(of).sum::<usize>();
    let (asked, made, failed) =
        (total(|own| own.asked), total(|own| own.made), total(|own| own.failed));
    let is_short = made == 0
        || (asked - made + failed) as f64 > plan.pipeline.rules.max_error_rate * asked as f64;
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
        notes: first_fault.into_iter().chain(tally.notes).chain(plan.clients.notices()).collect(),
        is_resumable,
    })
}

/// Checks everything and sends nothing. Each conversation is counted to its turn limit.
pub async fn dry_simulate(
    pipeline: Pipeline,
    options: &SimulateOptions,
    watch: &Watch,
) -> Result<Forecast> {
    let Prepared { plan, config, work, outputs, .. } =
        prepare(pipeline, options, true, watch).await?;
    work.make(&Session::new(&plan, &config, work.prompt(), None, watch)?, &outputs).await?;
    Ok(Forecast {
        downloads: Default::default(),
        rows: work.asked() * outputs.files.len(),
        variants: plan.variants.iter().filter_map(|variant| variant.name.clone()).collect(),
        metrics: Vec::new(),
        models: plan.clients.forecasts(),
    })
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

/// The first item of each group, then the second of each, and so on.
fn interleave<T>(groups: impl IntoIterator<Item = Vec<T>>) -> Vec<T> {
    let mut ranked: Vec<_> =
        groups.into_iter().flat_map(|own| own.into_iter().enumerate()).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, item)| item).collect()
}

/// A number that depends on nothing but `parts`, for seeds and keys.
fn number_for(parts: &impl Serialize) -> u64 {
    let hash = blake3::hash(&serde_json::to_vec(parts).unwrap_or_default());
    u64::from_be_bytes(*hash.as_bytes().first_chunk().expect("a hash has 32 bytes"))
}

/// A row's id. It stays the same as long as the `parts` that it was made from do.
fn id_for(parts: &impl Serialize) -> String {
    format!("{:012x}", number_for(parts) >> 16)
}

/// The columns of a `json!` object that are not null.
fn columns(object: Json) -> Columns {
    let Json::Object(mut columns) = object else { return Columns::new() };
    columns.retain(|_, value| !value.is_null());
    columns
}
