//! An edited prompt, tried on a few rows beside the saved one. The trial stays out of the history.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use evalpipe_config::{
    MetricSource, MetricSpec, Pipeline, PromptSource, PromptSpec, Rules, StepKind, VariantSource,
    VariantSpec,
};
use evalpipe_core::{Env, Error, Problem, Problems, Progress, Result, digest, mask_secrets};
use evalpipe_engine::{Data, Executor, ExecutorOptions, Plan, PlanSpec, Selection, Workload};
use evalpipe_judge::BASELINE_RESPONSE;
use evalpipe_prompt::Prompt;
use evalpipe_store::{Run, Store, write_atomically};
use evalpipe_variant::Variant;
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use crate::RunOptions;
use crate::baseline::{Baseline, Choice};
use crate::project::Project;
use crate::run::{Attempt, summaries, workloads, workloads_of_each};

const MOST_ROWS: usize = 50;

/// A prompt file, as a pipeline names it.
#[derive(Serialize)]
pub struct PromptFile {
    /// Of the variant or metric.
    key: String,
    pub name: String,
    user: User,
    #[serde(skip)]
    spec: Spec,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum User {
    Variant,
    Step(usize),
    Judge,
}

/// What uses a prompt.
enum Spec {
    /// With the position of the step.
    Variant(VariantSpec, usize),
    Judge(MetricSpec),
}

/// A prompt file that is open in the playground.
pub struct Editable {
    pipeline: Pipeline,
    used: PromptFile,
    saved: Prompt,
    pub file: PathBuf,
}

#[derive(Debug, Deserialize)]
pub struct Trial {
    pub text: String,
    /// In place of the prompt's usual model.
    pub model: Option<String>,
    pub rows: usize,
    /// Draws the rows at random. Without it they are the first.
    pub seed: Option<u64>,
    /// An expression that is true for the rows to choose among.
    pub filter: Option<String>,
}

/// The prompt files of variants, of their steps, and of judges.
pub fn prompt_files(pipeline: &Pipeline) -> Vec<PromptFile> {
    let mut files = Vec::<PromptFile>::new();
    let mut add = |key: &String, prompt: &PromptSource, user, spec| {
        // A list of models gives one prompt several variants.
        if let PromptSource::File(name) = prompt
            && !files.iter().any(|file| (&file.key, &file.name, file.user) == (key, name, user))
        {
            files.push(PromptFile { key: key.clone(), name: name.clone(), user, spec });
        }
    };
    for variant in &pipeline.variants {
        for (position, step) in variant.steps().iter().enumerate() {
            if let StepKind::Prompt(PromptSpec { prompt, .. }) = &step.kind {
                let user =
                    if variant.steps().len() == 1 { User::Variant } else { User::Step(position) };
                add(&variant.key, prompt, user, Spec::Variant(variant.clone(), position));
            }
        }
    }
    for metric in &pipeline.metrics {
        if let MetricSource::Judge { prompt, .. } = &metric.source {
            add(&metric.key, prompt, User::Judge, Spec::Judge(metric.clone()));
        }
    }
    files
}

impl Editable {
    /// One of [`prompt_files`], by its position.
    pub fn open(pipeline: Pipeline, position: usize) -> Result<Editable> {
        let used = prompt_files(&pipeline).into_iter().nth(position);
        let used =
            used.ok_or_else(|| Error::Input("the pipeline has no such prompt file".into()))?;
        let file = pipeline.folder.join(&used.name);
        let saved =
            Prompt::load(&file, &pipeline.env).map_err(|error| Error::Input(error.to_string()))?;
        Ok(Editable { pipeline, used, saved, file })
    }

    /// Knows the pipeline's secrets.
    pub fn env(&self) -> &Env {
        &self.pipeline.env
    }

    /// The file's text, without any key.
    pub fn text(&self) -> String {
        self.pipeline.env.redact(&mask_secrets(self.saved.source())).into_owned()
    }

    /// Changes whenever the file's text does.
    pub fn version(&self) -> String {
        digest(self.saved.source().as_bytes())
    }

    /// Refuses text that would reach further than the saved file does: to a key, another endpoint,
    /// or a file for which `may_read` is false.
    pub fn check(&self, text: &str, may_read: impl Fn(&Path) -> bool) -> Result<()> {
        let env = &self.pipeline.env;
        let compile = |env: &Env| Prompt::from_source(text, self.saved.name(), self.folder(), env);
        let refuse = |cause: &str| Err(Error::Input(format!("an edited prompt may not {cause}")));
        let edited = compile(env).map_err(|error| Error::Input(error.to_string()))?;
        if !edited.files().iter().all(|file| self.saved.files().contains(file) || may_read(file)) {
            return refuse("read a hidden file, or one outside the project");
        }
        let holds_key = |file: &PathBuf| {
            let text = evalpipe_ingest::read_text(file).unwrap_or_default();
            !self.saved.files().contains(file) && env.redact(&mask_secrets(&text)) != text
        };
        if edited.files().iter().any(holds_key) {
            return refuse("read a file that holds a key");
        }
        let open = env.iter().filter(|(_, value)| env.redact(value) == *value);
        let open = Env::new(open.map(|(name, value)| (name.to_owned(), value.to_owned())));
        if !compile(&open).is_ok_and(|without| without.digest() == edited.digest()) {
            return refuse("put a key into its inputs or parameters");
        }
        let endpoint = |prompt: &Prompt| {
            prompt
                .model_settings(env)
                .map(|settings| (settings.provider, settings.base_url, settings.api_key_env))
        };
        if endpoint(&edited).is_some_and(|address| Some(address) != endpoint(&self.saved)) {
            return refuse("name another endpoint or key. Change those in your editor");
        }
        Ok(())
    }

    /// `version` is that of the text which the edit began from.
    pub fn save(&self, text: &str, version: &str) -> Result<()> {
        let name = self.file.display();
        if version != self.version() {
            return Err(Error::Input(format!(
                "{name} has changed since you opened it. Copy your text, and reload"
            )));
        }
        let before = evalpipe_ingest::read_text(&self.file)?;
        if self.text() != before.replace("\r\n", "\n").replace('\r', "\n") {
            return Err(Error::Input(format!(
                "{name} holds a key, which saving would lose. Move the key to `.env` first"
            )));
        }
        let text =
            if before.contains("\r\n") { text.replace('\n', "\r\n") } else { text.to_owned() };
        Ok(write_atomically(&self.file.canonicalize()?, text.as_bytes())?)
    }

    /// The runs of the saved prompt and of the edited one. They are kept in `store`, out of the history.
    pub async fn try_out(
        &self,
        trial: &Trial,
        store: Store,
        progress: &Progress,
    ) -> Result<Vec<Run>> {
        let (name, judge) = (self.saved.name(), format!("metrics.{}", self.used.key));
        // The user wrote no table for either side, so a mistake there is put down to its prompt.
        let describe = |problems: &Problems, problem: &Problem| match problem.path.as_str() {
            "variants.saved" => format!("the saved {name}: {}", problem.message),
            path if path == "variants.edited" || path == judge => {
                format!("the edited {name}: {}", problem.message)
            }
            _ => problems.describe(problem),
        };
        self.run_both(trial, store, progress).await.map_err(|error| match error {
            Error::Pipeline(problems) => Error::Input(
                Vec::from_iter(problems.list.iter().map(|problem| describe(&problems, problem)))
                    .join("\n"),
            ),
            other => other,
        })
    }

    async fn run_both(&self, trial: &Trial, store: Store, progress: &Progress) -> Result<Vec<Run>> {
        if !(1..=MOST_ROWS).contains(&trial.rows) {
            return Err(Error::Input(format!("try from 1 to {MOST_ROWS} rows")));
        }
        let options =
            ExecutorOptions { store: Some(store), no_batches: true, ..Default::default() };
        let executor = Executor::new(self.pipeline.clone(), options, progress)?;
        let mut spec = PlanSpec { gates: Vec::new(), ..PlanSpec::for_scoring(&self.pipeline)? };
        spec.filter = trial.filter.clone().or(spec.filter);
        let selection = Selection {
            limit: Some(trial.rows),
            sample: trial.seed.map(|seed| (trial.rows, seed)),
        };
        let title = format!("the edited {}", self.saved.name());
        let edited =
            PromptSource::Edited { file: self.used.name.clone(), title, text: trial.text.clone() };
        match &self.used.spec {
            Spec::Variant(variant, step) => {
                let saved = VariantSpec { name: "saved".to_owned(), ..variant.clone() };
                spec.variants =
                    vec![saved, edited_variant(variant, *step, edited, trial.model.as_ref())];
                run_on_data(&executor, spec, selection).await
            }
            Spec::Judge(_)
                if self.saved.all_variables().iter().any(|name| name == BASELINE_RESPONSE) =>
            {
                Err(Error::Input(
                    "a pairwise judge needs a baseline. Save it, and start the full run".to_owned(),
                ))
            }
            // Both judges rate the same responses: the data's, or else the first variant's.
            Spec::Judge(judge) => {
                let variants = self.pipeline.variants.iter().take(1).cloned().collect();
                let mut runs = run_on_data(
                    &executor,
                    PlanSpec { variants, metrics: vec![judge.clone()], ..spec },
                    selection,
                )
                .await?;
                let metrics = vec![edited_judge(judge, edited, trial.model.as_ref())];
                let plan = Arc::new(
                    Plan::new(&executor, PlanSpec { metrics, ..Default::default() }).await?,
                );
                let (data, _) =
                    block_in_place(|| Data::of_run(&plan, &runs[0], Selection::default(), None))?;
                let workloads =
                    workloads_of_each(&plan, vec![(data, Variant::stored(&runs[0].summary))])?;
                runs.extend(run_ungated(&plan, &workloads).await?);
                Ok(runs)
            }
        }
    }

    fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(Path::new(""))
    }
}

fn edited_variant(
    variant: &VariantSpec,
    step: usize,
    prompt: PromptSource,
    model: Option<&String>,
) -> VariantSpec {
    let mut steps = variant.steps().to_vec();
    if let StepKind::Prompt(saved) = &mut steps[step].kind {
        *saved = PromptSpec { prompt, model: model.cloned().or(saved.model.take()) };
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
