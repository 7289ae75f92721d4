//! What the journal has of one row.

use std::collections::HashMap;
use std::ops::Range;

use crate::{StepResult, Variant, VariantOutput};
use evalpipe_core::{Outcome, Result};
use evalpipe_store::Journal;

/// A row's latest entries in the journal, by step.
#[derive(Default)]
pub struct Journalled(HashMap<String, String>);

impl Journalled {
    pub fn read(journal: Option<&Journal>, rows: Range<usize>) -> Result<Vec<Journalled>> {
        let mut stored: Vec<_> = rows.clone().map(|_| Journalled::default()).collect();
        let keep = |row: usize, step: &str, result: &str| {
            stored[row - rows.start].0.insert(step.into(), result.into());
        };
        journal.map_or(Ok(()), |journal| journal.results(rows.clone(), keep))?;
        Ok(stored)
    }

    pub fn get<T: serde::de::DeserializeOwned>(&self, step: &str) -> Option<T> {
        serde_json::from_str(self.0.get(step)?).ok()
    }

    /// What one repeat of the variant gave. `unreached` is the error for a step that has no entry.
    pub fn output(&self, variant: &Variant, repeat: usize, unreached: &str) -> VariantOutput {
        let mut whole = VariantOutput::default();
        for step in 0..variant.steps().len() {
            let result = self.get(&Variant::journal_key(repeat, step));
            whole.extend(
                result.unwrap_or_else(|| StepResult::Outage(unreached.to_owned())).into_output(),
            );
            if whole.failure.is_some() {
                break;
            }
        }
        whole
    }

    /// A metric's outcome for each of the row's tries. A single one stands for all.
    pub fn outcomes(&self, key: &str, tries: usize) -> Option<Vec<Outcome>> {
        if self.0.get(key)?.starts_with('[') {
            self.get::<Vec<_>>(key).filter(|outcomes| outcomes.len() == tries)
        } else {
            Some(vec![self.get(key)?; tries])
        }
    }
}
