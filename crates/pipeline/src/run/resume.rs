//! Finding the run that `--resume` continues, and refusing one whose inputs have changed.

use evalpipe_core::{Error, Progress, Result, interface};
use evalpipe_engine::Plan;
use evalpipe_store::{Fingerprint, Run, Scope, Summary};

use super::RunOptions;
use crate::project::Project;

/// How far back a new run looks for an unfinished one to mention.
const RECENT_GROUPS: usize = 50;

#[derive(Default)]
pub(super) struct Resumed {
    /// In the order of the variants. Empty if new runs should start.
    pub runs: Vec<Run>,
    /// Whether a later run has finished, so that these responses are old news.
    pub is_superseded: bool,
}

pub(super) async fn find(
    project: &Project,
    plan: &Plan,
    wanted: &[Summary],
    options: &RunOptions,
    progress: &Progress,
) -> Result<Resumed> {
    let store = &plan.executor.store;
    let first = &wanted[0];
    let is_ours = |runs: &Vec<Run>| {
        (&runs[0].summary.experiment, runs[0].summary.data.shard)
            == (&first.experiment, first.data.shard)
    };
    let is_open = |runs: &[Run]| runs.iter().any(Run::is_resumable);
    // A trial on a few rows, or of another variant, does not answer what the unfinished run asked.
    let supersedes = |runs: &[Run]| {
        let is_alike = |run: &Run| {
            run.has_results()
                && (run.summary.data.is_whole || !first.data.is_whole)
                && wanted.iter().any(|summary| summary.variant == run.summary.variant)
        };
        !is_open(runs) && runs.iter().any(is_alike)
    };
    match &options.resume {
        None => {
            let pays = plan.metrics.iter().any(|metric| metric.paid().is_some())
                || plan.variants.iter().any(|v| !v.steps().is_empty());
            let latest =
                if pays { store.history()?.take(RECENT_GROUPS).find(is_ours) } else { None };
            if let Some(runs) =
                latest.filter(|runs| is_open(runs) && refusal(plan, runs, wanted).is_none())
            {
                tracing::warn!(
                    "run {} is unfinished. This is a new run; {} would continue that one",
                    runs[0].summary.id,
                    interface::option("resume")
                );
            }
            Ok(Resumed::default())
        }
        Some(None) => {
            let recent = store.history()?.filter(is_ours).take_while(|runs| !supersedes(runs));
            let Some((newer, runs)) = recent.enumerate().find(|(_, runs)| is_open(runs)) else {
                return Ok(Resumed::default());
            };
            match refusal(plan, &runs, wanted) {
                None => Ok(Resumed { runs, is_superseded: false }),
                // Later runs have moved on from it, so it must not block `--resume` for ever.
                Some(_) if newer > 0 => Ok(Resumed::default()),
                Some(refused) => Err(refused),
            }
        }
        Some(Some(text)) => {
            let scope = Scope { experiment: Some(&first.experiment), ..Default::default() };
            let group = progress
                .unless_stopped(project.resolve(text, scope))
                .await??
                .remove(0)
                .summary
                .group
                .id;
            let runs = project.resolve(&group, scope).await?;
            if let Some(refused) = refusal(plan, &runs, wanted) {
                return Err(refused);
            }
            let mut later = store
                .history()?
                .filter(is_ours)
                .take_while(|runs| runs[0].summary.group.id != group);
            let is_superseded = !is_open(&runs) || later.any(|runs| supersedes(&runs));
            if is_superseded && is_open(&runs) {
                tracing::warn!(
                    "a later run has finished since this one began, so this one cannot become the baseline"
                );
            }
            Ok(Resumed { runs, is_superseded })
        }
    }
}

fn refusal(plan: &Plan, runs: &[Run], wanted: &[Summary]) -> Option<Error> {
    // Their scores are not in the journal, so they are computed afresh anyway.
    let free = plan.metrics.iter().filter(|metric| metric.paid().is_none());
    let free = Vec::from_iter(free.map(|metric| Fingerprint::Metric(metric.key.clone())));
    let mut changed = Vec::new();
    if !runs
        .iter()
        .map(|run| &run.summary.variant)
        .eq(wanted.iter().map(|summary| &summary.variant))
    {
        changed.push("the list of variants".to_owned());
    }
    for (old, new) in runs
        .iter()
        .map(|run| &run.summary)
        .zip(wanted)
        .filter(|(old, new)| old.variant == new.variant)
    {
        let (before, after) = (&old.origin.fingerprints, &new.origin.fingerprints);
        changed.extend(
            before
                .keys()
                .chain(after.keys())
                .filter(|name| before.get(*name) != after.get(*name) && !free.contains(name))
                .filter(|name| **name != Fingerprint::Headers || before.contains_key(*name))
                .map(|name| match name {
                    Fingerprint::Variant => format!(
                        "the prompt, model or code of variant `{}`",
                        new.variant.as_deref().unwrap_or_default()
                    ),
                    _ => format!("the {}", String::from(name.clone())),
                }),
        );
        if before.get(&Fingerprint::Data) == after.get(&Fingerprint::Data)
            && (old.rows, old.data.shard) != (new.rows, new.data.shard)
        {
            changed.push(format!(
                "{} or {}",
                interface::option("limit"),
                interface::option("shard")
            ));
        }
    }
    changed.sort();
    changed.dedup();
    let (id, changed) = (&runs[0].summary.id, changed.join("; "));
    (!changed.is_empty()).then(|| {
        Error::Input(format!(
            "run {id} cannot be resumed, because this has changed: {changed}. Undo that, or leave out {} to start a \
             new run, which still reuses cached judge replies", interface::option("resume")
        ))
    })
}
