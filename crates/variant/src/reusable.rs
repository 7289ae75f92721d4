//! What earlier runs got from steps that have not changed since.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use evalpipe_config::{OnError, Pipeline};
use evalpipe_core::Result;
use evalpipe_store::{Run, StepRecord, Store};

use evalpipe_worker::file_digest;

use crate::{Step, StepResult, Variant};

/// How far back it looks, in commands.
const RECENT_GROUPS: usize = 200;
/// How many runs it reads for one step. A run with `--reuse` holds all that it reused, so a few are enough.
const RUNS_A_STEP: usize = 4;

#[derive(Default)]
pub struct Reusable {
    /// By row id, repeat and [`crate::Step::key`], the newest first, each with its variant.
    results: HashMap<(String, usize, String), Vec<Earlier>>,
    /// The steps that gave them. A run that reuses a result depends on the same files.
    pub steps: Vec<StepRecord>,
}

type Earlier = (Option<String>, StepResult);

impl Reusable {
    /// From the stored runs of the pipeline's experiment.
    pub fn find(store: &Store, pipeline: &Pipeline, variants: &[Arc<Variant>]) -> Result<Reusable> {
        let mut due = HashMap::<&str, usize>::new();
        let steps = || variants.iter().flat_map(|variant| variant.steps());
        for step in steps() {
            *due.entry(&step.identity).or_default() += RUNS_A_STEP;
        }
        let (mut reusable, mut digests) = (Reusable::default(), HashMap::new());
        let (experiment, folder) = (pipeline.experiment(), Path::new(".").join(&pipeline.folder));
        for run in store.history()?.take(RECENT_GROUPS).flatten() {
            if run.summary.experiment != experiment || !run.has_results() {
                continue;
            }
            let mut is_unchanged = |files: &BTreeMap<PathBuf, String>| {
                files.iter().all(|(file, then)| {
                    digests.entry(file.clone()).or_insert_with(|| file_digest(&folder.join(file)))
                        == then
                })
            };
            let mut usable = HashMap::new();
            for (position, step) in run.step_records()?.iter().enumerate() {
                if let Some(left) = due
                    .get_mut(step.identity.as_str())
                    .filter(|left| **left > 0 && is_unchanged(&step.files))
                {
                    *left -= 1;
                    let has_same_time =
                        |now: &Step| now.identity != step.identity || now.timeout == step.timeout;
                    usable.insert(position, steps().all(has_same_time));
                    reusable.steps.push(step.clone());
                }
            }
            if !usable.is_empty() {
                reusable.read(pipeline, &run, &usable)?;
            }
            if due.values().all(|&left| left == 0) {
                break;
            }
        }
        Ok(reusable)
    }

    /// A variant's own earlier result comes before an equal variant's. A crash that is scored is a
    /// result too: asking again until it went well would raise the score with no edit.
    pub fn get(&self, variant: &Variant, id: &str, repeat: usize, key: &str) -> Option<StepResult> {
        let found = self.results.get(&(id.to_owned(), repeat, key.to_owned()))?;
        let (_, result) = found.iter().find(|(name, _)| *name == variant.name).or(found.first())?;
        let stands = matches!(result, StepResult::Ok(_)) || variant.on_error == OnError::Fail;
        stands.then(|| result.clone())
    }

    /// `steps` has the positions to read, each with whether its crashes still hold.
    fn read(&mut self, pipeline: &Pipeline, run: &Run, steps: &HashMap<usize, bool>) -> Result<()> {
        // What a resume got replaces what came before it.
        let mut latest = HashMap::new();
        run.each_journal_entry(|entry| {
            let Some((repeat, position)) = Variant::of_journal_key(&entry.step) else { return };
            let Some(&keeps_crashes) = steps.get(&position) else { return };
            let result = serde_json::from_str(&pipeline.env.secrets.unseal(&entry.result));
            let key = match &result {
                Ok(StepResult::Ok(output)) => output.key.clone(),
                Ok(StepResult::Crashed(_, output)) if keeps_crashes => output.key.clone(),
                _ => return,
            };
            latest.extend(result.map(|result| ((entry.row, repeat, key), result)));
        })?;
        let (ids, variant) = (run.scores()?.ids, &run.summary.variant);
        for ((row, repeat, key), result) in latest {
            let known = self.results.entry((ids.value(row).to_owned(), repeat, key)).or_default();
            if known.iter().all(|(name, _)| name != variant) {
                known.push((variant.clone(), result));
            }
        }
        Ok(())
    }
}
