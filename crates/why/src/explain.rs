//! The whole of `why`, from the cheapest evidence to the dearest.

use std::sync::Arc;

use evalpipe_analysis::{ScoredRun, changed_scoring, changes};
use evalpipe_core::{Error, Result};
use evalpipe_engine::Executor;
use evalpipe_llm::Meter;
use evalpipe_store::{
    Cause, Explanation, Finding, GateOutcome, PlannedStep, StepKind, Suspect, Untested,
};

use crate::case::{Case, Runs};
use crate::checkout::Shared;
use crate::inquiry::Inquiry;
use crate::lab::{CACHED_TRY, Lab, cause_of};
use crate::notebook::Notebook;
use crate::repository::Repository;
use crate::sample::{Sample, Try};
use crate::search::{Arm, Bench, Side, Stop};
use crate::version::Versions;
use crate::{chain, evidence, forecast, themes};

/// Rows that are scored again at once.
const BATCH: usize = 1024;

#[derive(Clone, Default)]
pub struct Options {
    /// The score to explain. By default that of a failed gate, or the one that fell most clearly.
    pub metric: Option<String>,
    /// Each `KEY=VALUE` that overrides every version's pipeline.
    pub settings: Vec<String>,
    /// The most calls to the application.
    pub max_calls: Option<usize>,
    /// Forgets what an unfinished search has paid for.
    pub fresh: bool,
}

/// Finds what made `candidate` worse than `baseline`. A dry executor gives the plan instead.
/// The caller words the answer and stores it.
pub async fn explain(
    executor: &Arc<Executor>,
    baseline: ScoredRun,
    candidate: ScoredRun,
    options: &Options,
) -> Result<Explanation> {
    let runs = Runs::new(baseline, candidate)?;
    let mut case = Case::choose(&runs, options.metric.as_deref())?;
    let (old, new) = (runs.summary(Side::Baseline), runs.summary(Side::Candidate));
    let mut found = Explanation {
        run: new.id.clone(),
        baseline: Some(old.id.clone()),
        changes: changes(old, new),
        is_metric_named: options.metric.is_some(),
        ..Default::default()
    };
    if old.metrics.contains_key(&case.measure.column) {
        found.changes.extend(changed_scoring(old, new, &[&case.measure.column], false));
    }
    let repository = Repository::around(&executor.pipeline.folder);
    if executor.options.is_dry {
        let sample = read_rows(&runs, &case, &mut found)?;
        let links = chain::between_runs(&runs, repository.as_ref());
        found.plan = Some(forecast::plan(&runs, &case, &sample, &links, &found));
        return Ok(Explanation { finding: Finding::Planned, ..found });
    }

    // A search that a budget stopped goes on under another.
    let is_budget =
        |setting: &&String| setting.starts_with("max_cost") || setting.starts_with("max_requests");
    let question = (
        &old.id,
        &case.measure.column,
        Vec::from_iter(options.settings.iter().filter(|setting| !is_budget(setting))),
    );
    let notebook = Notebook::open(&runs.candidate.run, &question, options.fresh, executor.env())?;
    let shared = Shared::new(executor.store.root())?;
    let versions =
        Versions { executor, runs: &runs, repository, shared, settings: &options.settings };
    let lab = Lab::new(
        versions,
        &notebook,
        case.measure.clone(),
        options.max_calls.unwrap_or(usize::MAX),
    );
    let ended = experiment(lab, &mut case, &mut found).await;
    executor.close_cache();
    (found.calls, found.usage) = notebook.totals().await?;
    ended?;
    if let Some((suspect, drop)) =
        case.other_rows(&runs).filter(|_| found.finding != Finding::Unfinished)
    {
        add_other_rows(&mut found, suspect, drop, case.paired_drop());
    }
    found.causes.sort_by(|a, b| b.share.total_cmp(&a.share));
    Ok(found)
}

/// Fills in what the stored rows show.
fn read_rows(runs: &Runs, case: &Case, found: &mut Explanation) -> Result<Sample> {
    let sample = case.sample(runs);
    found.drop = Some(case.fall(runs));
    if !sample.fallen.is_empty() {
        (found.patterns, found.onset) =
            (evidence::patterns(runs, &sample)?, evidence::onset(runs, &sample)?);
    }
    Ok(sample)
}

async fn experiment(mut lab: Lab<'_>, case: &mut Case, found: &mut Explanation) -> Result<()> {
    let runs = lab.versions.runs;
    let gates = &runs.summary(Side::Candidate).gates;
    // A gate may watch one slice, or a pass rate, while the mean holds.
    let has_failed = gates
        .iter()
        .any(|gate| gate.metric == case.measure.column && gate.outcome == GateOutcome::Failed);
    let has_dropped = |case: &Case| {
        case.paired_drop() > 1e-12 || (has_failed && !case.sample(runs).fallen.is_empty())
    };
    let needs_rescoring = case.needs_rescoring(runs);
    let mut prepared = Ok(());
    if needs_rescoring || has_dropped(case) {
        prepared = lab.start_scorer().await.map_err(Stop::from);
    }
    if needs_rescoring && prepared.is_ok() {
        prepared = rescore_baseline(&mut lab, case).await;
    }
    let sample = tokio::task::block_in_place(|| read_rows(runs, case, found))?;
    match prepared {
        Err(Stop::Failed(error @ (Error::Stopped(_) | Error::Internal(_)))) => return Err(error),
        Err(Stop::Failed(error)) => {
            found.untested = lab.untested;
            found.untested.push(Untested::CannotRun {
                version: "this run".to_owned(),
                cause: cause_of(&error),
            });
        }
        Err(Stop::Halted(cause)) => {
            (found.finding, found.untested) =
                (Finding::Unfinished, vec![Untested::Halted { cause }])
        }
        Ok(()) if !has_dropped(case) => {
            (found.finding, found.patterns, found.onset) = (Finding::NoDrop, Vec::new(), None)
        }
        Ok(()) => {
            let fall = found.drop.clone().unwrap_or_default();
            let findings = Inquiry::new(lab, &sample, &fall).run().await?;
            (found.finding, found.causes) = (findings.finding, findings.causes);
            (found.experiments, found.untested) = (findings.experiments, findings.untested);
        }
    }
    Ok(())
}

async fn rescore_baseline(lab: &mut Lab<'_>, case: &mut Case) -> Result<(), Stop> {
    let tries =
        Vec::from_iter(lab.versions.runs.shared().map(|row| Try { row, number: CACHED_TRY }));
    for tries in tries.chunks(BATCH) {
        let scores = lab.measure(Arm::Rescored(Side::Baseline), tries).await?.unwrap_or_default();
        case.rescored(tries.iter().map(|one| one.row).zip(scores));
    }
    Ok(())
}

/// Shares the drop of the whole mean between the rows that came or went, and the shared ones.
fn add_other_rows(found: &mut Explanation, suspect: Suspect, drop: f64, paired_drop: f64) {
    let is_real = matches!(found.finding, Finding::Found | Finding::NotFound);
    let share = if is_real { drop / (drop + paired_drop.max(0.0)) } else { 1.0 };
    found.causes.retain(|_| is_real);
    for cause in &mut found.causes {
        cause.share *= 1.0 - share;
        cause.ci = cause.ci.map(|ends| ends.map(|end| end * (1.0 - share)));
    }
    found.causes.push(Cause::new(suspect, share, None));
    found.finding = Finding::Found;
}

/// Has the judge group the run's failures on the score that `found` is about, or on `column`.
pub async fn add_themes(
    executor: &Arc<Executor>,
    side: &ScoredRun,
    column: &str,
    found: &mut Explanation,
) -> Result<()> {
    if let Some(plan) = &mut found.plan {
        plan.steps.push(PlannedStep { step: StepKind::Themes, calls: 0 });
        plan.requests += 1;
        return Ok(());
    }
    let meter = Meter::default();
    let grouped =
        themes::group(executor, side, column, &themes::failures(side, column)?, &meter).await;
    executor.close_cache();
    found.usage += meter.usage();
    found.untested.retain(|untested| !matches!(untested, Untested::Themes { .. }));
    match grouped {
        Ok(themes) => found.themes = Some(themes),
        Err(error @ Error::Stopped(_)) => return Err(error),
        Err(error) => found.untested.push(Untested::Themes { cause: cause_of(&error) }),
    }
    Ok(())
}
