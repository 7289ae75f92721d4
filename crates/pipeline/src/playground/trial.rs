//! An edited prompt, tried on a few rows beside the saved one. The trial stays out of the history.

use std::sync::Arc;

use evalpipe_config::{
    MetricSource, MetricSpec, PromptSource, Rules, StepKind, VariantSource, VariantSpec,
};
use evalpipe_core::{Error, Problem, Progress, Result, Role};
use evalpipe_engine::{Data, Executor, ExecutorOptions, Plan, PlanSpec, Selection, Workload};
use evalpipe_prompt::Expr;
use evalpipe_store::{Run, Store};
use evalpipe_variant::Variant;
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use super::{Editable, User};
use crate::RunOptions;
use crate::baseline::{Baseline, Choice};
use crate::project::Project;
use crate::run::{Attempt, summaries, workloads, workloads_of_each};

const MOST_ROWS: usize = 50;
/// What the page calls the trial's filter.
const FILTER: &str = "Only rows where";

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Trial {
    pub text: String,
    /// In place of the prompt's usual model.
    pub model: Option<String>,
    pub rows: usize,
    /// Draws the rows at random. Without it they are the first.
    pub seed: Option<u64>,
    /// An expression that is true for the rows to choose among, within the pipeline's own filter.
    pub filter: Option<String>,
}

/// The runs of a trial.
pub struct Tried {
    /// Or why the saved prompt cannot run.
    pub saved: Result<Run, String>,
    pub edited: Run,
}

impl Editable {
    /// Finds what would keep the saved file from running, such as a name that no column has.
    pub async fn rehearse_saved(&self, progress: &Progress) -> Result<()> {
        let saved = PromptSource::File(self.id.file.clone());
        self.rehearse(saved, progress)
            .await
            .map(drop)
            .map_err(|error| self.explained(error, "saved", false))
    }

    /// The runs are kept in `store`, out of the history.
    pub async fn try_out(&self, trial: &Trial, store: Store, progress: &Progress) -> Result<Tried> {
        let tried = self.run_both(trial, store, progress).await;
        tried.map_err(|error| self.explained(error, "edited", trial.filter.is_some()))
    }

    async fn run_both(&self, trial: &Trial, store: Store, progress: &Progress) -> Result<Tried> {
        if !(1..=MOST_ROWS).contains(&trial.rows) {
            return Err(Error::Input(format!("try from 1 to {MOST_ROWS} rows")));
        }
        let title = format!("the edited {}", self.path.display());
        let edited =
            PromptSource::Edited { file: self.id.file.clone(), title, text: trial.text.clone() };
        let saved_works = self.rehearse_saved(progress).await.map_err(|error| error.to_string());
        let mut spec = PlanSpec { gates: Vec::new(), ..PlanSpec::for_scoring(&self.pipeline)? };
        spec.filter = both_filters(spec.filter, trial.filter.as_deref())?;
        let selection = Selection {
            limit: Some(trial.rows),
            sample: trial.seed.map(|seed| (trial.rows, seed)),
        };
        let options =
            ExecutorOptions { store: Some(store), no_batches: true, ..Default::default() };
        let executor = Executor::new(self.pipeline.clone(), options, progress)?;
        let mut runs = match &self.user {
            User::Variant(variant, step) => {
                let saved = saved_works
                    .is_ok()
                    .then(|| VariantSpec { name: "saved".to_owned(), ..variant.clone() });
                let edited = edited_variant(variant, *step, edited, trial.model.as_ref());
                spec.variants = saved.into_iter().chain([edited]).collect();
                run_on_data(&executor, spec, selection).await?
            }
            User::Judge(judge) => {
                let rehearsed = self.rehearse(edited.clone(), progress).await?;
                if rehearsed.metrics.iter().any(|metric| metric.is_pairwise()) {
                    return Err(Error::Input(
                        "a pairwise judge needs a baseline. Save it, and start the full run"
                            .to_owned(),
                    ));
                }
                spec.variants = self.pipeline.variants[..rehearsed.variants.len()].to_vec();
                let edited = edited_judge(judge, edited, trial.model.as_ref());
                if saved_works.is_ok() {
                    let saved = run_on_data(
                        &executor,
                        PlanSpec { metrics: vec![judge.clone()], ..spec },
                        selection,
                    )
                    .await?;
                    let again = judge_again(&executor, &saved[0], edited).await?;
                    [saved, again].concat()
                } else {
                    run_on_data(&executor, PlanSpec { metrics: vec![edited], ..spec }, selection)
                        .await?
                }
            }
        };
        let edited =
            runs.pop().ok_or_else(|| Error::Internal("the trial made no run".to_owned()))?;
        Ok(Tried { saved: saved_works.map(|()| runs.remove(0)), edited })
    }

    /// Plans this prompt alone on the data, and calls nothing. A judge rates the data's responses,
    /// or else the first variant's.
    async fn rehearse(&self, prompt: PromptSource, progress: &Progress) -> Result<Plan> {
        let executor = Executor::new(
            self.pipeline.clone(),
            ExecutorOptions { is_dry: true, ..Default::default() },
            progress,
        )?;
        let planned = async |variants, metrics| -> Result<(Plan, Data)> {
            let plan =
                Plan::new(&executor, PlanSpec { variants, metrics, ..Default::default() }).await?;
            let data = block_in_place(|| {
                Data::load(&plan, None, Selection { limit: Some(1), sample: None })
            })?;
            Ok((plan, data))
        };
        let (plan, _) = match &self.user {
            User::Variant(variant, step) => {
                planned(vec![edited_variant(variant, *step, prompt, None)], Vec::new()).await?
            }
            User::Judge(judge) => {
                let metrics = vec![edited_judge(judge, prompt, None)];
                match (planned(Vec::new(), metrics.clone()).await, self.pipeline.variants.first()) {
                    (Ok(alone), _) if alone.1.roles.has(Role::Response) => alone,
                    (_, Some(first)) => planned(vec![first.clone()], metrics).await?,
                    (alone, None) => alone?,
                }
            }
        };
        Ok(plan)
    }

    /// The user wrote no table for a trial, so a mistake in one is put down to what they did type.
    fn explained(&self, error: Error, side: &str, has_filter: bool) -> Error {
        let Error::Pipeline(problems) = error else { return error };
        let describe = |Problem { path, message, .. }: &Problem| match path.as_str() {
            "data.filter" if has_filter => Some(format!("{FILTER}: {message}")),
            _ if path.strip_suffix(".prompt") == Some(&self.id.table) => Some(message.clone()),
            _ if path == "variants.edited" || *path == self.id.table => {
                Some(format!("the {side} {}: {message}", self.path.display()))
            }
            _ => None,
        };
        let lines = problems
            .list
            .iter()
            .map(|problem| describe(problem).unwrap_or_else(|| problems.describe(problem)));
        Error::Input(Vec::from_iter(lines).join("\n"))
    }
}

fn both_filters(of_pipeline: Option<String>, typed: Option<&str>) -> Result<Option<String>> {
    let Some(typed) = typed else { return Ok(of_pipeline) };
    Expr::compile(typed).map_err(|message| Error::Input(format!("{FILTER}: {message}")))?;
    Ok(Some(of_pipeline.map_or(typed.to_owned(), |first| format!("({first}) and ({typed})"))))
}

fn edited_variant(
    variant: &VariantSpec,
    step: usize,
    prompt: PromptSource,
    model: Option<&String>,
) -> VariantSpec {
    let mut steps = variant.steps().to_vec();
    if let StepKind::Prompt(saved) = &mut steps[step].kind {
        saved.prompt = prompt;
        saved.model = model.cloned().or(saved.model.take());
    }
    VariantSpec {
        name: "edited".to_owned(),
        source: VariantSource::Steps(steps),
        ..variant.clone()
    }
}

fn edited_judge(judge: &MetricSpec, edited: PromptSource, model: Option<&String>) -> MetricSpec {
    let mut judge = judge.clone();
    if let MetricSource::Judge { prompt, options } = &mut judge.source {
        *prompt = edited;
        if let Some(model) = model {
            options.shift_remove("models");
            options.insert("model".into(), model.as_str().into());
        }
    }
    judge
}

async fn run_on_data(
    executor: &Arc<Executor>,
    spec: PlanSpec,
    selection: Selection,
) -> Result<Vec<Run>> {
    let plan = Arc::new(Plan::new(executor, spec).await?);
    let workloads = block_in_place(|| workloads(&plan, Data::load(&plan, None, selection)?))?;
    run_ungated(&plan, &workloads).await
}

/// Scores the responses of `run` with another judge.
async fn judge_again(executor: &Arc<Executor>, run: &Run, judge: MetricSpec) -> Result<Vec<Run>> {
    let plan = Arc::new(
        Plan::new(executor, PlanSpec { metrics: vec![judge], ..Default::default() }).await?,
    );
    let (data, _) = block_in_place(|| Data::of_run(&plan, run, Selection::default(), None))?;
    run_ungated(&plan, &workloads_of_each(&plan, vec![(data, Variant::stored(&run.summary))])?)
        .await
}

/// Runs that no gate decides, no baseline follows and no server is told of.
async fn run_ungated(plan: &Arc<Plan>, workloads: &[Workload]) -> Result<Vec<Run>> {
    let project = &Project { tracker: None, ..Project::of(&plan.executor) };
    let rules = &Rules { gates: Vec::new(), ..plan.pipeline().rules.clone() };
    let choices = &Vec::from_iter(
        (0..workloads.len())
            .map(|position| Choice::fixed(Baseline::among_variants(position, workloads.len()))),
    );
    let attempt =
        Attempt { project, plan, workloads, rules, choices, options: &RunOptions::default() };
    let gated = attempt.run(summaries(plan, workloads, None, false), Vec::new(), true).await?;
    let runs = gated.runs.iter().map(|scored| scored.run.clone()).collect();
    gated.finish(project, rules, None, &plan.executor.progress).await?;
    Ok(runs)
}
