//! The `merge` command. The shards' outcomes go through the runner's own last steps, so the result
//! is the run that one machine would have made.

mod announce;
mod rows;
mod shards;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use evalpipe_analysis::{ScoredRun, summarise};
use evalpipe_config::{Pipeline, Rules, load_env};
use evalpipe_core::{Error, Progress, Result, interface};
use evalpipe_engine::{Data, Executor, Metric, Plan, PlanSpec};
use evalpipe_report::Report;
use evalpipe_stats::Look;
use evalpipe_store::{DataRecord, FORMAT, Git, Run, RunLock, SUMMARY, Summary};
use tokio::task::block_in_place;

use self::rows::Interleaved;
use self::shards::{Named, Part};
use crate::Project;
use crate::baseline::{Baseline, Candidate, Choice, Request};
use crate::run::conclude::Verdicts;
use crate::run::{Gated, Manifest, origin, publish, rescore};

#[derive(Clone, Debug, Default)]
pub struct MergeOptions {
    /// Folders, URLs or names of runs. A folder may also hold several shards' folders.
    pub shards: Vec<String>,
    pub out: Option<PathBuf>,
    pub baseline: Option<String>,
    /// Applies the scheduled rules even if the shards were made without them.
    pub scheduled: bool,
    /// In place of the one that the shards' pipeline names.
    pub tracking_uri: Option<String>,
    /// Where the pipeline file is on this machine, if not where the shards had it.
    pub pipeline: Option<PathBuf>,
}

impl MergeOptions {
    fn pipeline_file(&self, shard: &Run) -> Option<PathBuf> {
        let theirs = shard.summary.origin.pipeline.as_ref().map(PathBuf::from);
        self.pipeline.clone().or(theirs.filter(|file| file.is_file()))
    }

    fn tracking(&self, manifest: &Manifest) -> evalpipe_tracker::Settings {
        let mut tracking = manifest.tracking.clone();
        tracking.uri = self.tracking_uri.clone().or(tracking.uri);
        tracking
    }
}

/// Needs a multi-threaded runtime, as [`crate::run`] does.
pub async fn merge(options: &MergeOptions, progress: &Progress) -> Result<Report> {
    let local = Project::local()?;
    let scratch = tempfile::tempdir_in(local.store.scratch()?)?;
    progress.stage("Reading", None);
    let (mut found, mut refusal) = (Vec::new(), None);
    for (position, name) in options.shards.iter().enumerate() {
        let copy = scratch.path().join(position.to_string());
        let finding = shards::find(&local, name, options.out.as_deref(), &copy);
        match progress.unless_stopped(finding).await? {
            Ok(more) => found.extend(more),
            Err(error) => refusal = refusal.or(Some(error)),
        }
        if refusal.is_some()
            && (!found.is_empty() || matches!(refusal, Some(Error::Unreachable(_))))
        {
            break;
        }
    }
    let notifier = announce::notifier(options, &found);
    let result = match refusal {
        Some(error) => Err(error),
        None => join(local, found, options, progress).await,
    };
    if let Some(notifier) = notifier {
        notifier.announce(&result, progress).await;
    }
    result
}

async fn join(
    local: Project,
    found: Vec<Named>,
    options: &MergeOptions,
    progress: &Progress,
) -> Result<Report> {
    let variants = shards::open(found)?;
    let Part { run: first, manifest, title, .. } = &variants[0][0];
    let rules: Rules = serde_json::from_value(first.summary.origin.rules.clone())
        .map_err(|cause| Error::Input(format!("{title} is damaged: {cause}")))?;

    let file = options.pipeline_file(first);
    let folder = file.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
    let (env, tracking) = (load_env(folder)?, options.tracking(manifest));
    let project = Project { tracker: crate::project::tracker(&tracking, &env)?, env, ..local };
    if let Some(out) = &options.out {
        let names = variants.iter().map(|parts| parts[0].run.summary.variant.as_deref());
        let inputs = variants.iter().flatten().map(|part| part.run.folder.join(SUMMARY));
        publish::check_out(out, names, inputs, &project.env)?;
    }

    let rows = variants.iter().map(|parts| Interleaved::new(parts)).collect::<Result<Vec<_>>>()?;
    // Workers often have the files without their repository.
    let git = first
        .summary
        .origin
        .git
        .clone()
        .or_else(|| evalpipe_why::git::inspect(folder, &project.env));
    let mut summaries = origin::renewed(variants.iter().map(|parts| whole(parts, &git)).collect());
    for summary in &mut summaries {
        summary.origin.is_scheduled |= options.scheduled;
    }
    let request = Request {
        project: &project,
        rules: &rules,
        folder,
        given: options.baseline.as_deref(),
        is_needed: rules.needs_baseline() || manifest.is_pairwise.contains(&true),
        resumed: None,
    };
    let candidates =
        summaries.iter().zip(&rows).map(|(summary, rows)| Candidate { summary, ids: rows.ids() });
    let mut choices = request.choose(&Vec::from_iter(candidates), progress).await?;
    let is_stale = choices.iter().any(|choice| is_stale(&choice.baseline, manifest));
    let has_edits = |baseline: &Baseline| {
        let mut members = baseline.stored().into_iter().flat_map(|stored| &stored.members);
        members.any(|member| rescore::may_have_edits(&member.side.run.summary, &first.summary.data))
    };
    let plan = plan_of_shards(file.as_deref(), manifest, progress);
    let has_other_judge = |(choice, parts): (&Choice, &Vec<Part>)| {
        let (ours, theirs) = (
            &parts[0].run.summary,
            choice.baseline.stored().map(|stored| &stored.shown().side.run.summary),
        );
        theirs.is_some_and(|theirs| {
            ours.metrics.keys().any(|name| ours.judged_by(name) != theirs.judged_by(name))
        })
    };
    let may_be_stale = choices.iter().any(|choice| has_edits(&choice.baseline))
        || choices.iter().zip(&variants).any(has_other_judge);
    let plan = match (is_stale, may_be_stale) {
        (true, _) => plan.await?,
        // More often rows were only added, and merging must not need the models' keys for that.
        (false, true) => plan.await.ok().flatten(),
        (false, false) => None,
    };
    if is_stale && plan.is_none() {
        tracing::warn!(
            "a metric is new or has changed since the baseline, and is left out of the comparison. \
             With the shards' pipeline file as {}, the baseline is scored again",
            interface::option("pipeline")
        );
    }

    let (mut sides, mut locks) = (Vec::new(), Vec::new());
    for (((summary, parts), rows), choice) in
        summaries.into_iter().zip(&variants).zip(&rows).zip(&choices)
    {
        let summary = Summary { held_to: choice.held_to(), ..summary };
        let (side, lock) =
            block_in_place(|| write(&project, summary, parts, rows, &rules, progress))?;
        sides.push(side);
        locks.push(lock);
    }
    if let Some(plan) = &plan {
        plan.open_cache(&sides[0].run.summary.group.id, true)?;
        for (choice, side) in choices.iter_mut().zip(&mut sides) {
            let rows = || Data::of_run(plan, &side.run, Default::default(), None);
            let rows = has_edits(&choice.baseline)
                .then(|| block_in_place(rows))
                .transpose()?
                .map(|found| found.0);
            let of_metric = |metric: &Metric| {
                let mut columns = side.run.summary.metrics.values();
                columns
                    .find(|column| column.metric.as_ref() == Some(&metric.key))
                    .map(|column| column.judged_by.clone())
                    .unwrap_or_default()
            };
            let snapshots = &Vec::from_iter(plan.metrics.iter().map(of_metric));
            let rescoring =
                rescore::Rescoring { plan, run: &side.run, data: rows.as_ref(), snapshots };
            choice.baseline = rescoring.baseline(&choice.baseline).await?;
            side.run.summary.usage += choice.baseline.usage();
        }
    }
    progress.stage("Comparing", None);

    let tries = sides.into_iter().map(|side| vec![side]).collect();
    let verdicts = Verdicts { rules: &rules, choices: &choices, tries, shares_alpha: false };
    let (sides, decision) = block_in_place(|| {
        let gates = (0..choices.len())
            .map(|position| Ok(verdicts.check(position, Look::first(false))?.gates));
        let gates = gates.collect::<Result<_>>()?;
        verdicts.conclude(gates, None)
    })?;
    // Claimed first, so that no crash leaves a finished run that `sync` would pass over.
    if let Some(tracker) = &project.tracker {
        sides.iter().try_for_each(|side| tracker.claim(&side.run))?;
    }
    Gated { runs: sides, choices, decision, locks }
        .finish(&project, &rules, options.out.as_deref(), progress)
        .await
}

/// One variant's summary, as it is before anything is scored.
fn whole(parts: &[Part], git: &Option<Git>) -> Summary {
    let Part { run: Run { summary: first, .. }, manifest, .. } = &parts[0];
    let mut summary = Summary {
        variant: first.variant.clone(),
        rows: manifest.whole.rows,
        experiment: first.experiment.clone(),
        group: first.group.clone(),
        data: DataRecord {
            shard: None,
            is_whole: manifest.whole.is_complete,
            ..first.data.clone()
        },
        origin: first.origin.clone(),
        format: FORMAT,
        ..Default::default()
    };
    summary.origin.git.clone_from(git);
    for shard in parts.iter().map(|part| &part.run.summary) {
        summary.usage += shard.usage;
        for (model, names) in &shard.origin.served_by {
            let all = summary.origin.served_by.entry(model.clone()).or_default();
            all.extend(names.iter().cloned());
            all.sort();
            all.dedup();
        }
    }
    summary
}

fn write(
    project: &Project,
    summary: Summary,
    parts: &[Part],
    rows: &Interleaved,
    rules: &Rules,
    progress: &Progress,
) -> Result<(ScoredRun, RunLock)> {
    let (manifest, (mut run, lock)) = (&parts[0].manifest, project.store.create_run(summary)?);
    for (name, text) in &manifest.sources {
        if Path::new(name).file_name().is_some_and(|last| last == name.as_str()) {
            run.save_source(name, text.as_bytes())?;
        }
    }
    let (table, _) = manifest.writer.write(rows, &project.store.scratch()?, &mut run, progress)?;
    run.summary.cut_off_rows = parts.iter().map(|part| part.run.summary.cut_off_rows).sum();
    run.summary.refused_rows = parts.iter().map(|part| part.run.summary.refused_rows).sum();
    parts.iter().for_each(|part| run.summary.failed_tries += part.run.summary.failed_tries);
    summarise(&mut run.summary, &table, rules.max_error_rate)?;
    for (name, metric) in &mut run.summary.metrics {
        metric.judged_by = parts.iter().flat_map(|part| part.run.summary.judged_by(name)).collect();
    }

    Ok((ScoredRun { run, table }, lock))
}

fn is_stale(baseline: &Baseline, manifest: &Manifest) -> bool {
    let Baseline::Stored(stored) = baseline else { return false };
    manifest.writer.scorers.iter().zip(&manifest.is_pairwise).any(|(scorer, is_pairwise)| {
        !is_pairwise
            && stored
                .members
                .iter()
                .all(|member| rescore::lacks(&member.side.run, &scorer.key, &scorer.description))
    })
}

/// The plan that scores a baseline again, if this machine has the very pipeline that the shards ran.
async fn plan_of_shards(
    file: Option<&Path>,
    manifest: &Manifest,
    progress: &Progress,
) -> Result<Option<Arc<Plan>>> {
    let pipeline = file.map(|file| Pipeline::load(file, &[])).transpose()?;
    let Some(pipeline) = pipeline.filter(|pipeline| manifest.is_of(pipeline)) else {
        return Ok(None);
    };
    let spec = PlanSpec::for_scoring(&pipeline)?;
    let plan = Plan::new(&Executor::new(pipeline, Default::default(), progress)?, spec).await?;
    let wanted = manifest.writer.scorers.iter().map(|scorer| &scorer.description.signature);
    let is_same = plan.metrics.iter().map(|metric| &metric.description.signature).eq(wanted);
    Ok(is_same.then(|| Arc::new(plan)))
}
