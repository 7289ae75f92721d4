//! A loaded model, and the way from rows to its outputs.

use std::sync::{Arc, Mutex, PoisonError};

use evalpipe_core::{Outcome, Row};
use foldhash::{HashMap, HashMapExt};
use rayon::prelude::*;

use crate::batches::spread;
use crate::cache::{Cache, Key};
use crate::embedder::Recipe;
use crate::network::{Network, Output};
use crate::tokenizer::{Sequence, Tokenizer};

/// Rows are encoded once they amount to this many tokens a core, which bounds what is in memory.
const GROUP_TOKENS: usize = 4096;

/// The same where a sequence leaves one vector, not one a token.
const POOLED_GROUP_TOKENS: usize = 16 * GROUP_TOKENS;

pub(crate) type Values = Arc<[f32]>;

pub(crate) struct Model {
    /// The name on the hub, or `folder`.
    pub name: String,
    /// The commit on the hub, or a digest of the folder's files.
    pub revision: String,
    pub tokenizer: Tokenizer,
    pub network: Network,
    /// The most tokens in a sequence, special ones included.
    pub limit: usize,
    /// How it embeds a text, or why it cannot.
    pub recipe: Result<Recipe, String>,
    pub cache: Mutex<Cache>,
}

/// The sequences that a row needs, and what the metric must remember to score it from them.
pub(crate) struct Plan<Notes> {
    pub sequences: Vec<Sequence>,
    pub notes: Notes,
}

/// A row ends early with its outcome: failed, skipped, or scored without the model.
pub(crate) type Planned<Notes> = Result<Plan<Notes>, Outcome>;

impl Model {
    pub fn ids(&self, text: &str) -> Result<Vec<u32>, Outcome> {
        self.tokenizer.ids(text).map_err(Outcome::Failed)
    }

    /// How many tokens of one text fit within `limit`.
    pub fn room(&self, limit: usize) -> usize {
        limit - self.tokenizer.single(&[]).len()
    }

    /// The names of the classification head's outputs.
    pub fn labels(&self) -> Result<Vec<String>, String> {
        let count = self.network.label_count().ok_or(
            "it has no head that classifies texts. Choose a model trained for text classification",
        )?;
        let named = |index| self.network.config.labels.get(&index).cloned();
        Ok((0..count).map(|index| named(index).unwrap_or(format!("LABEL_{index}"))).collect())
    }

    /// Plans each row, encodes the plans' sequences together, and lets `finish` score each row from
    /// the outputs of its own.
    pub fn score<'r, Notes: Send>(
        &self,
        rows: &'r [Row<'r>],
        output: Output,
        plan: impl Fn(&'r Row<'r>) -> Planned<Notes> + Sync,
        finish: impl Fn(Notes, &[Values]) -> Outcome + Sync,
    ) -> Vec<Outcome> {
        let cores = rayon::current_num_threads();
        let by_token = matches!(output, Output::Tokens(_));
        let enough = cores * if by_token { GROUP_TOKENS } else { POOLED_GROUP_TOKENS };
        let mut outcomes = Vec::with_capacity(rows.len());
        let (mut group, mut tokens) = (Vec::new(), 0);
        for rows in rows.chunks(2 * cores) {
            let known = group.len();
            group.par_extend(rows.par_iter().map(|row| self.checked(plan(row)?)));
            tokens += sequences(&group[known..]).map(Sequence::len).sum::<usize>();
            if tokens >= enough {
                outcomes.extend(self.score_group(std::mem::take(&mut group), output, &finish));
                tokens = 0;
            }
        }
        outcomes.extend(self.score_group(group, output, &finish));
        outcomes
    }

    fn checked<Notes>(&self, plan: Plan<Notes>) -> Planned<Notes> {
        let mut ids = plan.sequences.iter().flat_map(|sequence| &sequence.ids);
        match ids.find(|id| **id as usize >= self.network.vocabulary_size()) {
            Some(id) => Err(Outcome::Failed(format!(
                "the tokenizer gave token {id}, for which the model has no weights"
            ))),
            None => Ok(plan),
        }
    }

    fn score_group<Notes: Send>(
        &self,
        group: Vec<Planned<Notes>>,
        output: Output,
        finish: &(impl Fn(Notes, &[Values]) -> Outcome + Sync),
    ) -> Vec<Outcome> {
        let mut results = self.encode(sequences(&group).collect(), output).into_iter();
        let with_results = |planned: Planned<Notes>| {
            let plan = planned?;
            let outputs: Vec<_> = results.by_ref().take(plan.sequences.len()).collect();
            let outputs: Result<Vec<Values>, String> = outputs.into_iter().collect();
            Ok((plan.notes, outputs.map_err(Outcome::Failed)?))
        };
        let rows: Vec<Result<_, Outcome>> = group.into_iter().map(with_results).collect();
        rows.into_par_iter()
            .map(|row| row.map_or_else(|early| early, |(notes, values)| finish(notes, &values)))
            .collect()
    }

    /// The lock is held throughout, so that a second metric waits for these outputs and reuses them.
    fn encode(&self, sequences: Vec<&Sequence>, output: Output) -> Vec<Result<Values, String>> {
        let keys: Vec<Key> = sequences.iter().map(|sequence| key(sequence, output)).collect();
        let mut cache = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        let mut results = HashMap::new();
        let mut missing = HashMap::new();
        for (key, sequence) in keys.iter().zip(sequences) {
            match cache.get(key) {
                Some(values) => drop(results.insert(*key, Ok(values))),
                None => drop(missing.insert(*key, sequence)),
            }
        }
        // Longest first, which leaves short ones to even out the cores at the end.
        let mut missing: Vec<_> = missing.into_iter().collect();
        missing.sort_unstable_by_key(|(_, sequence)| std::cmp::Reverse(sequence.len()));
        let (new_keys, missing): (Vec<Key>, Vec<&Sequence>) = missing.into_iter().unzip();
        let computed =
            spread(&missing, |batch, scratch| match self.network.forward(batch, output, scratch) {
                Ok(outputs) => outputs.into_iter().map(finite).collect(),
                Err(error) => vec![Err(error); batch.len()],
            });
        let computed = computed.unwrap_or_else(|error| vec![Err(error); missing.len()]);
        for (key, result) in new_keys.into_iter().zip(computed) {
            if let Ok(values) = &result {
                cache.insert(key, values.clone());
            }
            results.insert(key, result);
        }
        keys.iter().map(|key| results[key].clone()).collect()
    }
}

fn sequences<Notes>(group: &[Planned<Notes>]) -> impl Iterator<Item = &Sequence> {
    group.iter().flatten().flat_map(|plan| &plan.sequences)
}

fn key(sequence: &Sequence, output: Output) -> Key {
    let mut bytes = format!("{output:?}\n").into_bytes();
    bytes.extend(sequence.ids.iter().flat_map(|id| id.to_le_bytes()));
    bytes.extend(&sequence.types);
    blake3::hash(&bytes)
}

fn finite(values: Values) -> Result<Values, String> {
    if values.iter().all(|value| value.is_finite()) {
        Ok(values)
    } else {
        Err("the model gave a value that is not a number; its weights may be damaged".into())
    }
}
