//! The `why` command: finding the two runs and their pipeline, and keeping the answer.

use std::path::{Path, PathBuf};

use evalpipe_analysis::ScoredRun;
use evalpipe_config::Pipeline;
use evalpipe_core::{Error, Progress, Result, map_strings};
use evalpipe_engine::{Executor, ExecutorOptions};
use evalpipe_report::Report;
use evalpipe_report::view::{WhyView, score_names};
use evalpipe_store::{
    Explanation, Finding, GateOutcome, Listed, Run, Scope, Status, Summary, Verdict,
};
use evalpipe_why::Options;

use crate::project::{Project, only};

/// What the command line says about a search.
#[derive(Clone, Default)]
pub struct WhyOptions {
    /// In place of the run's own baseline.
    pub baseline: Option<String>,
    /// In place of the file that the run names.
    pub pipeline: Option<PathBuf>,
    pub search: Options,
    pub themes: bool,
    pub is_dry: bool,
}

impl Project {
    /// Explains the run that `reference` names. Also gives the reason if its tracking server lacks the answer.
    pub async fn why(
        &self,
        reference: &str,
        options: &WhyOptions,
        progress: &Progress,
    ) -> Result<(Explanation, Option<String>)> {
        let runs = progress.unless_stopped(self.resolve(reference, Scope::default())).await??;
        let worse = Vec::from_iter(runs.iter().filter(|run| has_fallen(&run.summary)).cloned());
        let run = only(if worse.len() == 1 { worse } else { runs }, reference)?;
        run.require_results()?;
        let root = self.store.root();
        let file = options.pipeline.clone().unwrap_or_else(|| pipeline_file(&run.summary, root));
        let settings = evalpipe_why::settings_of(&run, root, &options.search.settings);
        let pipeline = match file.is_file()
            && (options.pipeline.is_some() || run.summary.origin.pipeline.is_some())
        {
            true => Pipeline::load(&file, &settings)?,
            false => evalpipe_why::pipeline_as_run(&run, root, &file, &options.search.settings)?,
        };
        let project = Project {
            tracker: self.tracker.clone().or(pipeline.tracker.clone()),
            env: pipeline.env.clone(),
            ..self.clone()
        };
        project.explain(run, pipeline, options, progress).await
    }

    /// For a schedule: explains each run that failed a gate, unless an earlier night has.
    pub(crate) async fn explain_failures(
        &self,
        pipeline: &Pipeline,
        report: &mut Report,
        progress: &Progress,
    ) -> Result<()> {
        for (summary, folder) in report.runs.iter().zip(&report.folders) {
            let has_failed = summary.gates.iter().any(|gate| gate.outcome == GateOutcome::Failed);
            let earlier = self.earlier(summary)?;
            let mut streak = earlier.iter().take_while(|run| !run.summary.passed());
            if !has_failed
                || streak.any(|run| {
                    Explanation::of(run).is_some_and(|found| found.finding == Finding::Found)
                })
            {
                continue;
            }
            match self
                .explain(
                    Run::open(Path::new(folder))?,
                    pipeline.clone(),
                    &WhyOptions::default(),
                    progress,
                )
                .await
            {
                Ok((found, _)) => report.why.push(found),
                // The verdict stands, and is still announced.
                Err(error) => {
                    tracing::warn!("the cause of the regression was not looked for: {error}")
                }
            }
        }
        Ok(())
    }

    async fn explain(
        &self,
        run: Run,
        pipeline: Pipeline,
        options: &WhyOptions,
        progress: &Progress,
    ) -> Result<(Explanation, Option<String>)> {
        let baseline = progress
            .unless_stopped(self.baseline_of(&run.summary, options.baseline.as_deref()))
            .await??;
        let limits = ExecutorOptions {
            is_dry: options.is_dry,
            no_batches: true,
            store: Some(self.store.clone()),
            ..Default::default()
        };
        let (executor, side) =
            (Executor::new(pipeline, limits, progress)?, ScoredRun::load(run.clone())?);
        let is_reusable = |found: &Explanation| {
            let is_of_metric =
                |metric: &String| found.drop.as_ref().is_some_and(|fall| fall.metric == *metric);
            found.is_settled()
                && found.baseline.as_ref() == baseline.as_ref().map(|baseline| &baseline.summary.id)
                && options.search.metric.as_ref().map_or(!found.is_metric_named, is_of_metric)
        };
        let stored = Explanation::of(&run)
            .filter(|_| !options.search.fresh && !options.is_dry)
            .filter(is_reusable);
        if options.search.fresh && !options.is_dry {
            // Else the old answer would stand in the way of resuming this search. There may be none.
            let _ = std::fs::remove_file(run.folder.join(Explanation::FILE));
        }
        let mut found = match (stored, baseline) {
            (Some(stored), _) => {
                tracing::info!("this is the stored answer; --fresh looks again");
                stored
            }
            (None, Some(baseline)) => {
                Box::pin(evalpipe_why::explain(
                    &executor,
                    ScoredRun::load(baseline)?,
                    side.clone(),
                    &options.search,
                ))
                .await?
            }
            (None, None) if options.themes => Explanation {
                run: run.summary.id.clone(),
                finding: Finding::NoDrop,
                plan: options.is_dry.then(Default::default),
                ..Default::default()
            },
            (None, None) => {
                let id = &run.summary.id;
                return Err(Error::Input(format!(
                    "run {id} has no baseline, and no run before it. Name one with --baseline"
                )));
            }
        };
        if options.themes && found.themes.is_none() {
            let column = found
                .drop
                .as_ref()
                .map(|fall| fall.metric.clone())
                .or(options.search.metric.clone());
            let column = column
                .or_else(|| score_names(&run.summary).next().map(str::to_owned))
                .unwrap_or_default();
            evalpipe_why::add_themes(&executor, &side, &column, &mut found).await?;
        }
        evalpipe_why::git::list_commits(&mut found.changes, &run.summary.origin, &self.env);
        found.answer = WhyView::new(&found).answer;
        // An old commit's error or prompt may quote a key.
        let mut json = serde_json::json!(found);
        map_strings(&mut json, &|text| self.env.redact(text));
        let found = serde_json::from_value(json).unwrap_or(found);
        if options.is_dry {
            return Ok((found, None));
        }
        found.save(&run)?;
        if found.finding != Finding::Unfinished {
            Explanation::remove_working_folder(&run)?;
        }
        Ok((found, progress.unless_stopped(self.track_again(run)).await??))
    }

    /// The run that is `named`, or else the one that this was compared with, or else the one before it.
    async fn baseline_of(&self, run: &Summary, named: Option<&str>) -> Result<Option<Run>> {
        if let Some(text) = named {
            return self.baseline_called(text, run).await.map(Some);
        }
        if let Some(comparison) = &run.comparison {
            let found = self.runs_with_ids(&run.experiment, [&comparison.baseline]).await?.pop();
            let gone = format!(
                "its baseline, run {}, is not here any more. Name another with --baseline",
                comparison.baseline
            );
            return found.ok_or(Error::Input(gone)).map(Some);
        }
        let earlier = self.earlier(run)?;
        let is_alike = |other: &&Listed| {
            other.summary.status == Status::Finished
                && (other.summary.data.is_whole || !run.data.is_whole)
        };
        Ok(earlier.iter().find(is_alike).map(Listed::open).transpose()?)
    }

    /// The stored runs of the same experiment and variant before this one, newest first.
    fn earlier(&self, run: &Summary) -> Result<Vec<Listed>> {
        let before = self
            .store
            .index()?
            .into_iter()
            .flatten()
            .skip_while(|other| other.summary.id != run.id)
            .skip(1);
        Ok(before
            .filter(|other| {
                (&other.summary.experiment, &other.summary.variant)
                    == (&run.experiment, &run.variant)
            })
            .collect())
    }

    /// Sends the answer to the run's server, with a report that shows it.
    async fn track_again(&self, run: Run) -> Result<Option<String>> {
        if evalpipe_tracker::claimed(&run).is_none() {
            return Ok(None);
        }
        let Some(tracker) = self.with_server_of(&run)?.tracker else { return Ok(None) };
        self.add_report(&run);
        Ok(tracker.sync(&mut [run]).await.err().map(|error| error.to_string()))
    }
}

fn has_fallen(run: &Summary) -> bool {
    let mut differences = run.comparison.iter().flat_map(|comparison| comparison.metrics.values());
    if run.gates.is_empty() {
        differences.any(|found| found.verdict == Verdict::Worse)
    } else {
        run.gates.iter().any(|gate| gate.outcome != GateOutcome::Passed)
    }
}

/// The file that the run names, from here or else from the folder that holds the store.
fn pipeline_file(run: &Summary, store: &Path) -> PathBuf {
    let file = PathBuf::from(run.origin.pipeline.as_deref().unwrap_or("pipeline.toml"));
    let beside_store = store.parent().unwrap_or(store).join(&file);
    if !file.is_file() && beside_store.is_file() { beside_store } else { file }
}
