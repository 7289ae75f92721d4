//! Asking versions of the application and scoring their answers, on the executor and with a journal.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use evalpipe_config::{MetricSource, Program, StepKind, VariantSource, VariantSpec};
use evalpipe_core::{Error, Outcome, Result, Row, StableHash, Usage, excerpt};
use evalpipe_engine::{Data, MetricKind, Plan, PlanSpec, RowFiles, Selection, variant_scores};
use evalpipe_llm::{HaltKind, Meter};
use evalpipe_store::Untested;
use evalpipe_variant::{Answers, Variant};

use crate::case::Measure;
use crate::chain::Setup;
use crate::notebook::Notebook;
use crate::sample::Try;
use crate::search::{Arm, Bench, Point, Scores, Side, Stop};
use crate::version::{Version, VersionId, Versions, with_text};

/// The run's own version.
pub(crate) const CANDIDATE: Point = 0;
/// An application may hold a model in memory, so only the latest few stay started.
const MOST_STARTED: usize = 3;
/// The first number of the tries that check whether the run's own version still answers.
const OUTAGE_TRIES: usize = 3000;
/// The try that scores a whole baseline again. Unlike the others it may use cached judgements.
pub(crate) const CACHED_TRY: usize = 4000;

/// Makes a search's experiments.
pub(crate) struct Lab<'a> {
    pub versions: Versions<'a>,
    pub setups: Vec<Setup>,
    pub untested: Vec<Untested>,
    /// The most calls to the application that this command may still make.
    pub calls_left: usize,
    notebook: &'a Notebook,
    measure: Measure,
    /// `None` for latency, tokens and cost, which come with the answer.
    scorer: Option<Plan>,
    loaded: HashMap<VersionId, Arc<Version>>,
    started: Vec<(Point, Arc<Plan>)>,
    unusable: Vec<Point>,
    /// By the arm's key. A row that gave no score is not asked again by the same command.
    scores: HashMap<(String, Try), Result<f64, String>>,
}

impl<'a> Lab<'a> {
    pub fn new(
        versions: Versions<'a>,
        notebook: &'a Notebook,
        measure: Measure,
        calls_left: usize,
    ) -> Lab<'a> {
        let (untested, loaded, started, unusable, scores) = Default::default();
        let setups = vec![Setup::of_run(Side::Candidate)];
        Lab {
            versions,
            notebook,
            measure,
            calls_left,
            setups,
            scorer: None,
            untested,
            loaded,
            started,
            unusable,
            scores,
        }
    }

    /// Makes the run's own metric ready, which scores every experiment.
    pub async fn start_scorer(&mut self) -> Result<()> {
        let run = &self.versions.runs.candidate.run;
        let column = &run.summary.metrics[&self.measure.column];
        let version = self.version(&VersionId::Run(Side::Candidate)).await?;
        let Some(key) = &column.metric else { return Ok(()) };
        let executor = self.versions.executor.beside(version.pipeline.clone());
        let mut metrics = version.pipeline.metrics.clone();
        let own = metrics.iter().find(|metric| metric.key == *key);
        let own = own.ok_or_else(|| Error::Input(format!("its pipeline has no metric `{key}`")))?;
        let mut is_needed = Vec::from_iter(metrics.iter().map(|metric| metric.key == *key));
        if matches!(own.source, MetricSource::Expr(_)) {
            let all =
                Plan::new(&executor, PlanSpec { metrics: metrics.clone(), ..Default::default() })
                    .await?;
            is_needed = all.with_metrics_read(is_needed);
        }
        let mut is_needed = is_needed.into_iter();
        metrics.retain(|_| is_needed.next().unwrap_or(false));
        let plan = Plan::new(&executor, PlanSpec { metrics, ..Default::default() }).await?;
        if plan.metrics.iter().any(|metric| matches!(metric.kind, MetricKind::Encoder(_))) {
            tokio::task::block_in_place(|| {
                Data::of_run(&plan, run, Selection::default(), None)?.0.fit_idf(&plan)
            })?;
        }
        if plan.metrics.iter().any(|metric| {
            metric.key == *key && metric.description.signature != column.description.signature
        }) {
            return Err(Error::Input(format!(
                "its metric `{key}` has changed since. Run the pipeline again"
            )));
        }
        self.scorer = Some(plan);
        Ok(())
    }

    pub fn has_scorer(&self) -> bool {
        self.scorer.is_some()
    }

    pub fn add(&mut self, setup: &Setup) -> Point {
        let known = self.setups.iter().position(|known| key_of(known) == key_of(setup));
        known.unwrap_or_else(|| {
            self.setups.push(setup.clone());
            self.setups.len() - 1
        })
    }

    pub async fn version(&mut self, id: &VersionId) -> Result<Arc<Version>> {
        if !self.loaded.contains_key(id) {
            let version = self.versions.load(id).await?;
            for gap in &version.gaps {
                if !self.untested.contains(gap) {
                    self.untested.push(gap.clone());
                }
            }
            self.loaded.insert(id.clone(), Arc::new(version));
        }
        Ok(self.loaded[id].clone())
    }

    /// What the run recorded of its variant and this setup has otherwise, such as its code.
    pub async fn unrestored(&mut self, point: Point, side: Side) -> Result<Vec<String>> {
        let plan = self.start(point).await?;
        let now = plan.variants[0].settings();
        let recorded = self.versions.runs.summary(side).origin.settings.iter();
        let differs = |(name, then): &(&String, &String)| {
            now.get(*name).is_some_and(|now| plan.env().redact(now) != **then)
        };
        let mut parts = Vec::from_iter(recorded.filter(differs).map(|(name, _)| name.clone()));
        // By an absolute path, old code reads today's file.
        if let Some([original, _]) = &plan.pipeline().moved {
            let outside =
                plan.files().filter_map(|file| Some(file.strip_prefix(original).ok()?.to_owned()));
            parts.extend(
                outside
                    .map(|file| format!("{}, which is read by its absolute path", file.display())),
            );
        }
        Ok(parts)
    }

    async fn start(&mut self, point: Point) -> Result<Arc<Plan>> {
        if let Some(at) = self.started.iter().position(|(started, _)| *started == point) {
            self.started[at..].rotate_left(1);
            return Ok(self.started[self.started.len() - 1].1.clone());
        }
        self.started.drain(..(self.started.len() + 1).saturating_sub(MOST_STARTED));
        let setup = self.setups[point].clone();
        let version = self.version(&setup.code).await?;
        let mut pipeline = version.pipeline.clone();
        let variant = version
            .variant
            .clone()
            .ok_or_else(|| Error::Input("its pipeline has no such variant".to_owned()))?;
        let mut steps = variant.steps().to_vec();
        if let Some(id) = &setup.models {
            let other = self.version(id).await?;
            pipeline.config.models.clone_from(&other.pipeline.config.models);
            for (step, theirs) in
                steps.iter_mut().zip(other.variant.iter().flat_map(VariantSpec::steps))
            {
                take_model(&mut step.kind, &theirs.kind);
            }
        }
        let mut texts = setup.prompts.iter().flatten();
        for step in &mut steps {
            if let StepKind::Prompt(spec) = &mut step.kind
                && let Some(text) = texts.next()
            {
                spec.prompt = with_text(&spec.prompt, text);
            }
        }
        let variants =
            vec![VariantSpec { repeats: 1, source: VariantSource::Steps(steps), ..variant }];
        let executor = self.versions.executor.beside(pipeline);
        let plan =
            Arc::new(Plan::new(&executor, PlanSpec { variants, ..Default::default() }).await?);
        self.started.push((point, plan.clone()));
        Ok(plan)
    }

    /// Each try's score, or why it has none. The outer error says why the version cannot run.
    async fn scores(
        &mut self,
        arm: Arm,
        tries: &[Try],
    ) -> Result<Result<Vec<Result<f64, String>>, String>, Stop> {
        // A row that was not edited is the same on both sides, so it is asked once for both.
        let mut arms = vec![arm; tries.len()];
        if let Arm::Asked(point, Side::Baseline) = arm {
            let edits =
                self.versions.runs.edits(&Vec::from_iter(tries.iter().map(|one| one.row)))?;
            for (arm, _) in arms.iter_mut().zip(edits).filter(|(_, edits)| edits.is_empty()) {
                *arm = Arm::Asked(point, Side::Candidate);
            }
        }
        let mut due = BTreeMap::<(usize, String), (Arm, Vec<usize>)>::new();
        let keys = Vec::from_iter(arms.iter().map(|&arm| self.key(arm)));
        for ((&arm, key), &one) in arms.iter().zip(&keys).zip(tries) {
            if let Some(score) = self.notebook.score(key, one) {
                self.scores.insert((key.clone(), one), Ok(score));
            } else if !self.scores.contains_key(&(key.clone(), one)) {
                due.entry((one.number, key.clone())).or_insert((arm, Vec::new())).1.push(one.row);
            }
        }
        for ((number, key), (arm, rows)) in due {
            if let Err(cause) = self.make(arm, &key, number, &rows).await? {
                return Ok(Err(cause));
            }
        }
        Ok(Ok(keys
            .into_iter()
            .zip(tries)
            .map(|(key, &one)| self.scores[&(key, one)].clone())
            .collect()))
    }

    /// Makes one try of each of these rows.
    async fn make(
        &mut self,
        arm: Arm,
        key: &str,
        number: usize,
        rows: &[usize],
    ) -> Result<Result<(), String>, Stop> {
        let runs = self.versions.runs;
        let files = RowFiles::of_stored_rows(self.versions.executor)?;
        let with_files = |mut rows: Vec<Row<'static>>| {
            if let Some(files) = &files {
                rows.iter_mut().for_each(|row| files.attach(row));
            }
            rows
        };
        let (inputs, answers) = match arm {
            Arm::Rescored(side) => {
                let (inputs, stored) =
                    (with_files(runs.rows(side, rows)?), Variant::stored(runs.summary(side)));
                let answers = Vec::from_iter(
                    inputs.iter().map(|row| stored.answers(row, |_| Default::default())),
                );
                (inputs, answers)
            }
            Arm::Asked(point, side) => {
                let inputs = with_files(runs.inputs(side, rows)?);
                match self.ask(point, key, number, rows, &inputs).await? {
                    Ok(answers) => (inputs, answers),
                    Err(cause) => return Ok(Err(cause)),
                }
            }
        };
        let (outcomes, mut usage) = self.score(&inputs, &answers, key, number).await?;
        let metric = runs.summary(Side::Candidate).metrics[&self.measure.column].metric.as_deref();
        for (&row, outcome) in rows.iter().zip(outcomes) {
            let score = outcome.score_called(metric.unwrap_or_default(), &self.measure.column);
            let score = match (score.and_then(|score| score.value.number()), outcome) {
                (Some(score), _) => Ok(self.measure.sign * score),
                (None, Outcome::Failed(_) | Outcome::Withheld)
                    if self.measure.failing.contains(&row) =>
                {
                    Ok(self.measure.worst)
                }
                (None, Outcome::Failed(cause)) => Err(cause),
                (None, _) => Err("its answers get no score".to_owned()),
            };
            let one = Try { row, number };
            self.notebook.set_score(
                key,
                one,
                score.as_ref().ok().copied(),
                std::mem::take(&mut usage),
            );
            self.scores.insert((key.to_owned(), one), score);
        }
        Ok(Ok(self.notebook.flush().await?))
    }

    async fn ask(
        &mut self,
        point: Point,
        key: &str,
        number: usize,
        rows: &[usize],
        inputs: &[Row<'static>],
    ) -> Result<Result<Vec<Answers>, String>, Stop> {
        let plan = match self.start(point).await {
            Err(error @ Error::Stopped(_)) => return Err(error.into()),
            Err(error) => return Ok(Err(cause_of(&error))),
            Ok(plan) => plan,
        };
        let (variant, mut calls) = (&plan.variants[0], Vec::new());
        for (&row, input) in rows.iter().zip(inputs) {
            let mut page = self.notebook.page(key, Try { row, number });
            if page.is_blank() {
                let Some(left) = self.calls_left.checked_sub(1) else { break };
                self.calls_left = left;
            }
            let executor = &plan.executor;
            calls.push(async move { executor.attempt(variant, input, &mut page).await });
        }
        let outputs = plan.executor.all(plan.window(), calls.into_iter()).await?;
        let mut answers = Vec::new();
        for (input, output) in inputs.iter().zip(outputs) {
            match output {
                Ok(output) => answers.push(variant.answers(input, |_| output.clone())),
                Err(halt) if matches!(halt.kind, HaltKind::Budget | HaltKind::Quota) => {
                    return Err(Stop::Halted(halt.message));
                }
                Err(halt) => return Ok(Err(halt.message)),
            }
        }
        if answers.len() < rows.len() {
            return Err(Stop::Halted("the budget is spent (--max-calls)".to_owned()));
        }
        Ok(Ok(answers))
    }

    /// Each row's outcome, and what that took.
    async fn score(
        &self,
        inputs: &[Row<'static>],
        answers: &[Answers],
        key: &str,
        number: usize,
    ) -> Result<(Vec<Outcome>, Usage), Stop> {
        let Some(plan) = &self.scorer else {
            return Ok((
                answers
                    .iter()
                    .map(|answers| variant_scores(answers.as_deref().unwrap_or_default()))
                    .collect(),
                Usage::default(),
            ));
        };
        // Within a try, equal answers share a judgement. Across tries, that would repeat the judge's noise.
        plan.open_cache(&format!("why-{}-{number}", self.notebook.id), number == CACHED_TRY)?;
        let meter = Meter::default();
        let scored = plan.score_answers(inputs, answers, &meter).await;
        if !scored.as_ref().is_ok_and(|scored| scored.over_budget == 0) {
            self.notebook.spend(key, meter.usage());
        }
        let scored = scored?;
        if let Some(halt) = plan.executor.halted().filter(|_| scored.over_budget > 0) {
            return Err(Stop::Halted(halt.message.clone()));
        }
        let metric = self.versions.runs.summary(Side::Candidate).metrics[&self.measure.column]
            .metric
            .as_ref();
        let at = plan.metrics.iter().position(|own| Some(&own.key) == metric).unwrap_or(0);
        Ok((scored.all.into_iter().skip(at).step_by(plan.metrics.len()).collect(), meter.usage()))
    }

    fn key(&self, arm: Arm) -> String {
        match arm {
            Arm::Rescored(side) => format!("{side:?}"),
            Arm::Asked(point, side) => format!("{}-{side:?}", key_of(&self.setups[point])),
        }
    }

    /// The scores, unless most tries have none.
    async fn usable_scores(
        &mut self,
        arm: Arm,
        tries: &[Try],
    ) -> Result<Result<Scores, String>, Stop> {
        Ok(self.scores(arm, tries).await?.and_then(|scores| {
            let causes = Vec::from_iter(scores.iter().filter_map(|score| score.as_ref().err()));
            match causes.first() {
                Some(&cause) if causes.len() > scores.len() * 3 / 4 => Err(cause.clone()),
                _ => Ok(scores.iter().map(|score| score.as_ref().ok().copied()).collect()),
            }
        }))
    }
}

impl Bench for Lab<'_> {
    async fn measure(&mut self, arm: Arm, tries: &[Try]) -> Result<Option<Scores>, Stop> {
        let label = match arm {
            Arm::Asked(point, _) if self.unusable.contains(&point) => return Ok(None),
            Arm::Asked(point, _) => format!("Asking {}", self.setups[point].label),
            Arm::Rescored(_) => "Scoring stored responses".to_owned(),
        };
        self.versions.executor.progress.stage(&label, None);
        let cause = match self.usable_scores(arm, tries).await? {
            Ok(scores) => return Ok(Some(scores)),
            Err(cause) => cause,
        };
        let Arm::Asked(point, _) = arm else {
            return Err(Stop::Halted(format!("the responses cannot be scored: {cause}")));
        };
        let was_started = self.started.iter().any(|(started, _)| *started == point);
        if was_started {
            // An outage would else make every version look broken.
            let number = OUTAGE_TRIES + self.unusable.len();
            let checks = Vec::from_iter(
                tries
                    .iter()
                    .take(3)
                    .enumerate()
                    .map(|(at, one)| Try { row: one.row, number: number + 100 * at }),
            );
            if point == CANDIDATE
                || self
                    .usable_scores(Arm::Asked(CANDIDATE, Side::Candidate), &checks)
                    .await?
                    .is_err()
            {
                return Err(Stop::Halted(format!("the application does not answer: {cause}")));
            }
        }
        self.unusable.push(point);
        self.untested.push(Untested::CannotRun {
            version: self.setups[point].label.clone(),
            cause: excerpt(&cause, 300),
        });
        Ok(None)
    }
}

/// Names a setup in the journal.
fn key_of(setup: &Setup) -> String {
    StableHash::of_json(&(&setup.code, &setup.models, &setup.prompts)).hex(16)
}

/// Without the place in a temporary copy.
pub(crate) fn cause_of(error: &Error) -> String {
    match error {
        Error::Pipeline(problems) if let Some(first) = problems.list.first() => {
            let lines = Vec::from_iter(first.message.lines());
            // A traceback ends with what went wrong.
            lines.last().map_or_else(String::new, |last| (*last).to_owned())
        }
        other => other.to_string(),
    }
}

fn take_model(step: &mut StepKind, from: &StepKind) {
    match (step, from) {
        (StepKind::Prompt(ours), StepKind::Prompt(theirs)) => ours.model.clone_from(&theirs.model),
        (StepKind::Code(ours), StepKind::Code(theirs)) => {
            if let (Program::Python { args, .. }, Program::Python { args: other, .. }) =
                (&mut ours.program, &theirs.program)
                && let Some((model, earlier)) = args.get_mut("model").zip(other.get("model"))
            {
                model.clone_from(earlier);
            }
        }
        _ => {}
    }
}
