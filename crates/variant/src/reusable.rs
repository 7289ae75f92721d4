//! What earlier runs got from steps that have not changed since.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use evalpipe_config::Pipeline;
use evalpipe_core::Result;
use evalpipe_store::{Run, StepRecord, Store};

use evalpipe_worker::file_digest;

use crate::{StepResult, Variant, VariantOutput};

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

type Earlier = (Option<String>, VariantOutput);

impl Reusable {
    /// From the stored runs of the pipeline's experiment.
    pub fn find(store: &Store, pipeline: &Pipeline, variants: &[Arc<Variant>]) -> Result<Reusable> {
        let mut due = HashMap::<&str, usize>::new();
        for step in variants.iter().flat_map(|variant| variant.steps()) {
            *due.entry(&step.identity).or_default() += RUNS_A_STEP;
        }
        let (mut reusable, mut digests) = (Reusable::default(), HashMap::new());
        let experiment = pipeline.experiment();
        for run in store.history()?.take(RECENT_GROUPS).flatten() {
            if run.summary.experiment != experiment || !run.has_results() {
                continue;
            }
            let mut is_unchanged = |files: &BTreeMap<PathBuf, String>| {
                files.iter().all(|(file, then)| {
                    digests
                        .entry(file.clone())
                        .or_insert_with(|| file_digest(&pipeline.folder.join(file)))
                        == then
                })
            };
            let mut usable = Vec::new();
            for (position, step) in run.step_records()?.iter().enumerate() {
                if let Some(left) = due
                    .get_mut(step.identity.as_str())
                    .filter(|left| **left > 0 && is_unchanged(&step.files))
                {
                    *left -= 1;
                    usable.push(position);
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

    /// A variant's own earlier result comes before an equal variant's.
    pub fn get(
        &self,
        variant: &Variant,
        id: &str,
        repeat: usize,
        key: &str,
    ) -> Option<VariantOutput> {
        let found = self.results.get(&(id.to_owned(), repeat, key.to_owned()))?;
        found
            .iter()
            .find(|(name, _)| *name == variant.name)
            .or(found.first())
            .map(|(_, output)| output.clone())
    }

    fn read(&mut self, pipeline: &Pipeline, run: &Run, positions: &[usize]) -> Result<()> {
        let (ids, variant) = (run.scores()?.ids, &run.summary.variant);
        Ok(run.each_journal_entry(|entry| {
            let Some((repeat, _)) =
                Variant::of_journal_key(&entry.step).filter(|(_, step)| positions.contains(step))
            else {
                return;
            };
            if let Ok(StepResult::Ok(output)) =
                serde_json::from_str(&pipeline.env.secrets.unseal(&entry.result))
            {
                let known = self
                    .results
                    .entry((ids.value(entry.row).to_owned(), repeat, output.key.clone()))
                    .or_default();
                if known.iter().all(|(name, _)| name != variant) {
                    known.push((variant.clone(), output));
                }
            }
        })?)
    }
}
