//! Finding the run that `--resume` continues, and refusing one whose inputs have changed.

use evalpipe_store::{Run, Scope, Status, Summary};

use super::RunOptions;
use crate::plan::Plan;
use crate::{Error, Result, Watch};

/// How far back a new run looks for an unfinished one to mention.
const RECENT_GROUPS: usize = 50;

/// The runs to continue, in the order of `wanted`; none if new ones should start.
pub(super) async fn find(
    plan: &Plan,
    wanted: &[Summary],
    options: &RunOptions,
    watch: &Watch,
) -> Result<Vec<Run>> {
    let store = &plan.project.store;
    let own = &wanted[0];
    let is_ours = |runs: &Vec<Run>| {
        (&runs[0].summary.experiment, runs[0].summary.data.shard)
            == (&own.experiment, own.data.shard)
    };
    let is_unfinished = |runs: &[Run]| {
        runs.iter().any(|run| {
            run.summary.status == Status::Interrupted
                || (run.summary.status == Status::Incomplete && run.has_journal())
        })
    };
    match &options.resume {
        None => {
            let pays = plan.metrics.iter().any(|metric| metric.paid().is_some())
                || plan.variants.iter().any(|v| !v.steps().is_empty());
            let latest =
                if pays { store.history()?.take(RECENT_GROUPS).find(is_ours) } else { None };
            if let Some(runs) =
                latest.filter(|runs| is_unfinished(runs) && refusal(runs, wanted).is_none())
            {
                tracing::warn!(
                    "run {} is unfinished. This is a new run; `--resume` would continue that one",
                    runs[0].summary.id
                );
            }
            Ok(Vec::new())
        }
        Some(None) => {
            let mut own_runs = store.history()?.filter(is_ours).enumerate();
            let Some((newer, runs)) = own_runs.find(|(_, runs)| is_unfinished(runs)) else {
                return Ok(Vec::new());
            };
            match refusal(&runs, wanted) {
                None => Ok(runs),
                // Later runs have moved on from it, so it must not block `--resume` for ever.
                Some(_) if newer > 0 => Ok(Vec::new()),
                Some(refused) => Err(refused),
            }
        }
        Some(Some(text)) => {
            let scope = Scope { experiment: Some(&own.experiment), ..Default::default() };
            let group = watch
                .unless_stopped(plan.project.resolve(text, scope))
                .await??
                .remove(0)
                .summary
                .group
                .id;
            let runs = plan.project.resolve(&group, scope).await?;
            refusal(&runs, wanted).map_or(Ok(runs), Err)
        }
    }
}

fn refusal(runs: &[Run], wanted: &[Summary]) -> Option<Error> {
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
                .filter(|name| before.get(*name) != after.get(*name))
                .map(|name| match name.as_str() {
                    "variant" => format!(
                        "the prompt, model or code of variant `{}`",
                        new.variant.as_deref().unwrap_or_default()
                    ),
                    _ => format!("the {name}"),
                }),
        );
        if before.get("data") == after.get("data")
            && (old.rows, old.data.shard) != (new.rows, new.data.shard)
        {
            changed.push("`--limit` or `--shard`".to_owned());
        }
    }
    changed.sort();
    changed.dedup();
    let (id, changed) = (&runs[0].summary.id, changed.join("; "));
    (!changed.is_empty()).then(|| {
        Error::Input(format!(
            "run {id} cannot be resumed, because this has changed: {changed}. Undo that, or leave out `--resume` to start a \
             new run, which still reuses cached judge replies"
        ))
    })
}
