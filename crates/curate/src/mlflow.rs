//! Adding rows to one of MLflow's evaluation datasets.

use std::collections::HashSet;

use evalpipe_core::{Cell, Error, Result, Role, Row};
use evalpipe_tracker::DatasetRecord;
use serde_json::Value as Json;

use crate::case::{INPUTS, text};
use crate::destination::Addition;
use crate::form::Record;
use crate::table::{Table, reads};
use crate::{Added, Case, Destination};

/// The expectation that MLflow's own scorers read.
const REFERENCE: &str = "expected_response";

pub(crate) async fn add(
    destination: &Destination<'_>,
    name: &str,
    cases: &[Case],
) -> Result<Added> {
    let tracker = evalpipe_tracker::required(destination.tracker)?;
    let id = tracker.find_dataset(name).await?;
    let old = match &id {
        Some(id) => tracker.dataset_records(id).await?,
        None => Vec::new(),
    };
    let mut table = Table { lines: (1..=old.len() as u64).collect(), ..Default::default() };
    for row in old.iter().map(DatasetRecord::to_row) {
        row.keys().for_each(|name| table.columns.add_text(name));
        table.rows.push(Row::new(
            row.iter().map(|(name, value)| (name.clone().into(), Cell::from_json(value))).collect(),
        ));
    }

    let addition = destination.plan(&table, cases, true)?;
    let new =
        Vec::from_iter(addition.records.iter().map(|record| to_record(record, &addition, &old)));
    // The server would merge them, and one's expectations would replace the other's.
    let mut inputs = HashSet::<_>::from_iter(old.iter().map(|record| &record.inputs));
    if let Some((_, row)) =
        new.iter().zip(&addition.report.added).find(|(record, _)| !inputs.insert(&record.inputs))
    {
        return Err(Error::Input(format!(
            "{}: `{}` has the same inputs as another row, and MLflow keeps only one of such rows",
            destination.name, row.from
        )));
    }
    if !new.is_empty() && !destination.is_dry {
        let id = match id {
            Some(id) => id,
            None => {
                let experiment = destination
                    .pipeline
                    .map_or_else(|| name.to_owned(), |pipeline| pipeline.experiment());
                tracker.create_dataset(name, &experiment).await?
            }
        };
        tracker.add_dataset_records(&id, &new).await?;
    }
    Ok(addition.report)
}

/// A column goes where the dataset has it. A new one is an input if it is part of what is asked,
/// an expectation if it is the reference or more than a text, and otherwise a tag.
fn to_record(row: &Record, addition: &Addition, old: &[DatasetRecord]) -> DatasetRecord {
    let holds = |role: Role, name: &str| {
        addition.form.places.get(&role).is_some_and(|path| reads(path, name))
    };
    let mut record = DatasetRecord::default();
    for (name, value) in row.iter().filter(|(_, value)| !value.is_null()) {
        let is_expected = old.iter().any(|record| record.expectations.contains_key(name));
        let is_tag = old.iter().any(|record| record.tags.contains_key(name));
        let is_input = old.iter().any(|record| record.inputs.contains_key(name))
            || INPUTS.into_iter().any(|role| holds(role, name))
            || addition.identity.columns.contains(name);
        let (part, name, value) = if is_expected {
            (&mut record.expectations, name.as_str(), value.clone())
        } else if is_tag {
            (&mut record.tags, name.as_str(), Json::from(text(value)))
        } else if is_input {
            (&mut record.inputs, name.as_str(), value.clone())
        } else if addition.form.places.get(&Role::GroundTruth) == Some(name) {
            (&mut record.expectations, REFERENCE, value.clone())
        } else if name.starts_with("expected_") || value.is_array() || value.is_object() {
            (&mut record.expectations, name.as_str(), value.clone())
        } else {
            (&mut record.tags, name.as_str(), Json::from(text(value)))
        };
        part.insert(name.to_owned(), value);
    }
    record
}
