//! Which run each variant is compared with. Decided before any call is paid for.

use std::path::Path;
use std::sync::Arc;

use evalpipe_store::{Reference, Run, Scope, Target};

use crate::compare::{Pairing, Side, nothing_in_common};
use crate::plan::Plan;
use crate::score::Job;
use crate::{Error, Result, Watch};

/// Compares with nothing, as on a first run.
const NO_BASELINE: &str = "none";

#[derive(Clone)]
pub(crate) enum Baseline {
    /// Nothing asks for one, or there is none yet.
    Nothing,
    /// There may be one, but it cannot be had or used.
    Unavailable(String),
    Stored(Arc<StoredBaseline>),
    /// This is the first variant: the others' baseline, and exempt from the gates.
    IsFirst,
    FirstVariant,
}

pub(crate) struct StoredBaseline {
    pub side: Side,
    /// For each of the candidate's rows, the baseline's.
    pub partners: Vec<Option<u32>>,
}

/// One for each job. `given` comes from the command line, and `group` is the one being resumed.
pub(crate) async fn choose(
    plan: &Plan,
    jobs: &[Job],
    given: Option<&str>,
    needs_one: bool,
    group: Option<&str>,
    watch: &Watch,
) -> Result<Vec<Baseline>> {
    let compare = &plan.pipeline.rules.compare;
    let (text, base) = match (given, &compare.baseline) {
        (Some(text), _) => (text, Path::new("")),
        (None, Some(text)) => (text.as_str(), plan.pipeline.folder.as_path()),
        (None, None) if jobs.len() == 1 && needs_one => ("last-passed", Path::new("")),
        (None, None) => (NO_BASELINE, Path::new("")),
    };
    if text == NO_BASELINE {
        let of_position = |position| match (position, jobs.len()) {
            (_, 1) => Baseline::Nothing,
            (0, _) => Baseline::IsFirst,
            _ => Baseline::FirstVariant,
        };
        return Ok((0..jobs.len()).map(of_position).collect());
    }
    let (reference, experiment) = (Reference::parse(text, base)?, plan.pipeline.experiment());
    let scope =
        Scope { experiment: Some(&experiment), branch: compare.branch.as_deref(), except: group };
    let is_automatic = matches!(reference.target, Target::LastPassed | Target::Pinned);
    let mut baselines = Vec::new();
    for job in jobs {
        let name = job.variant.as_ref().and_then(|variant| variant.name.clone());
        let own = Reference {
            variant: reference.variant.clone().or(name.clone().filter(|_| is_automatic)),
            ..reference.clone()
        };
        let runs = match watch.unless_stopped(plan.project.find(&own, scope)).await? {
            Ok(runs) => runs,
            Err(error) if is_automatic || matches!(error, Error::Unreachable(_)) => {
                baselines.push(Baseline::Unavailable(format!(
                    "the baseline `{text}` could not be looked up: {error}"
                )));
                continue;
            }
            Err(error) => return Err(error),
        };
        baselines.push(match partner(runs, name.as_deref()) {
            Ok(Some(run)) => stored(run, job, reference.target == Target::LastPassed)?,
            Ok(None) if reference.target == Target::LastPassed => Baseline::Nothing,
            Ok(None) => {
                return Err(Error::Input(format!(
                    "the baseline `{text}` names no run of the experiment `{experiment}` yet"
                )));
            }
            Err(names) => Baseline::Unavailable(format!(
                "the baseline `{text}` has other variants: {names}. Pick one with `{text}/NAME`"
            )),
        });
    }
    Ok(baselines)
}

/// The run of the same variant, or the only one. The error lists the variants that there are.
fn partner(mut runs: Vec<Run>, variant: Option<&str>) -> Result<Option<Run>, String> {
    match runs.iter().position(|run| run.summary.variant.as_deref() == variant) {
        Some(position) => Ok(Some(runs.swap_remove(position))),
        None if runs.len() <= 1 => Ok(runs.pop()),
        None => Err(runs
            .iter()
            .filter_map(|run| run.summary.variant.as_deref())
            .collect::<Vec<_>>()
            .join(", ")),
    }
}

fn stored(run: Run, job: &Job, is_automatic: bool) -> Result<Baseline> {
    let side = Side::load(run)?;
    let partners = Pairing::partners(&side.table.ids, &job.data.ids);
    if partners.iter().any(Option::is_some) {
        return Ok(Baseline::Stored(Arc::new(StoredBaseline { side, partners })));
    }
    let about = evalpipe_store::Data { roles: job.data.roles.mapping(), ..Default::default() };
    let cause = nothing_in_common(&side, &job.data.ids, &about);
    if is_automatic {
        Ok(Baseline::Unavailable(cause + ". To start afresh, run with `--baseline none`"))
    } else {
        Err(Error::Input(cause))
    }
}
