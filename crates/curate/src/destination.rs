//! Adding cases to a dataset: which are new, and what they become.

use std::collections::{BTreeMap, HashMap};

use evalpipe_config::Pipeline;
use evalpipe_core::{Env, Error, Result, Role, Row, count};
use evalpipe_store::Store;
use evalpipe_tracker::Tracker;
use serde::Serialize;
use serde_json::Value as Json;

use crate::Case;
use crate::duplicates::Identity;
use crate::form::{Form, Ids, Record};
use crate::table::{Places, Table};

/// The dataset that is to grow.
pub struct Destination<'a> {
    /// A file, which is made if absent, or `mlflow:NAME`.
    pub name: &'a str,
    /// Its `[data]` says which column has which role, and how its own data file is laid out.
    pub pipeline: Option<&'a Pipeline>,
    /// Further roles' columns, which win over the pipeline's.
    pub columns: BTreeMap<Role, String>,
    /// Further columns in which two rows with one query may differ and both be kept.
    pub keys: Vec<String>,
    /// Only reports what would be added.
    pub is_dry: bool,
    pub store: &'a Store,
    pub tracker: Option<&'a Tracker>,
    pub env: &'a Env,
}

/// What `data add --json` prints.
#[derive(Debug, Default, Serialize)]
pub struct Added {
    pub dataset: String,
    /// How many rows it has now.
    pub rows: usize,
    pub added: Vec<AddedRow>,
    pub duplicates: Vec<Duplicate>,
    /// The columns for which the dataset has no place.
    pub left_out: Vec<String>,
    /// What is still to do.
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct AddedRow {
    /// The row's name where it comes from.
    pub from: String,
    /// The start of its query.
    pub query: Option<String>,
    /// As it is written.
    pub row: Json,
}

#[derive(Debug, Serialize)]
pub struct Duplicate {
    pub from: String,
    /// Where the dataset has it. `None` if it repeats another of the new rows.
    pub line: Option<u64>,
}

/// The new rows, ready to write.
pub(crate) struct Addition<'a> {
    pub form: Form<'a>,
    pub identity: Identity,
    pub records: Vec<Record>,
    pub report: Added,
}

impl<'a> Destination<'a> {
    pub fn new(name: &'a str, store: &'a Store, env: &'a Env) -> Self {
        let (columns, keys) = Default::default();
        Destination {
            name,
            pipeline: None,
            columns,
            keys,
            is_dry: false,
            store,
            tracker: None,
            env,
        }
    }

    pub(crate) fn places(&self) -> Places {
        let mut places =
            self.pipeline.map(|pipeline| pipeline.config.data.columns.clone()).unwrap_or_default();
        places.extend(self.columns.clone());
        places
    }

    pub(crate) fn plan(
        &self,
        table: &Table,
        cases: &[Case],
        may_widen: bool,
    ) -> Result<Addition<'a>> {
        // Where variants are columns, each holds an answer.
        let variants =
            self.pipeline.into_iter().flat_map(|pipeline| pipeline.config.variants.values());
        let answers = Vec::from_iter(variants.filter_map(|variant| variant.column.as_deref()));
        let cases = &Vec::from_iter(cases.iter().map(|case| case.without(&answers)));
        let form = Form::new(self.name, table, cases, &self.places(), may_widen)?;
        let mut named = self
            .columns
            .values()
            .chain(&self.keys)
            .filter(|path| !path.is_empty() && !cases.is_empty());
        if let Some(path) = named.find(|path| form.columns.find(path).is_none()) {
            return Err(Error::Input(format!(
                "{} has no column `{path}`. {}",
                self.name,
                form.columns.instead_of(path)
            )));
        }
        let filled = |case| {
            let mut record = form.fill(case)?;
            record.values_mut().for_each(|value| self.env.secrets.redact_json(value));
            Ok(record)
        };
        let filled = cases.iter().map(filled).collect::<Result<Vec<_>>>()?;
        let new = Vec::from_iter(filled.iter().map(|record| form.row(record)));
        let mut old = Vec::from_iter(table.rows.iter().map(Row::borrowed));
        old.iter_mut().for_each(|row| form.roles.assign(row));

        let mut read =
            Vec::from_iter(cases.iter().flat_map(|case| &case.reads).chain(&self.keys).cloned());
        read.sort();
        read.dedup();
        let identity = Identity::new(&form, &old, &new, &read);
        if !new.is_empty() && new.iter().all(|row| identity.key(row).is_empty()) {
            return Err(Error::Input(format!(
                "none of the rows has anything for the columns of {}. Name the pipeline that maps their columns with --pipeline",
                self.name
            )));
        }
        let mut known: HashMap<_, _> = old
            .iter()
            .zip(&table.lines)
            .rev()
            .map(|(row, line)| (identity.key(row), Some(*line)))
            .collect();

        let mut report = Added { dataset: self.name.to_owned(), ..Default::default() };
        let (mut ids, mut records, mut taken, mut unreferenced) =
            (Ids::of(&old), Vec::new(), Vec::new(), 0);
        for ((case, mut record), row) in cases.iter().zip(filled).zip(&new) {
            let key = identity.key(row);
            if key.is_empty() {
                report.notes.push(format!(
                    "`{}` is left out, since it has nothing for these columns",
                    case.name
                ));
            } else if let Some(&line) = known.get(&key) {
                report.duplicates.push(Duplicate { from: case.name.clone(), line });
                if let Some(line) = line.filter(|_| case.is_corrected) {
                    report.notes.push(format!("`{}` is there already, so its reference is unchanged. Edit it on line {line}", case.name));
                }
            } else {
                // An id that is also the query is written already.
                if form.places.get(&Role::Id) != form.places.get(&Role::Query) {
                    form.set(&mut record, Role::Id, ids.next(case, &key))?;
                }
                let record = form.ordered(record);
                report.added.push(AddedRow {
                    from: case.name.clone(),
                    query: case.excerpt().map(|query| self.env.redact(&query).into_owned()),
                    row: record.clone().into(),
                });
                unreferenced += usize::from(row.role(Role::GroundTruth).is_none());
                known.insert(key, None);
                records.push(record);
                taken.push(case);
            }
        }

        report.rows = table.rows.len() + records.len();
        report.left_out = form.left_out(&taken).into_iter().collect();
        if unreferenced > 0 {
            let rows = count(unreferenced, "new row");
            report.notes.push(match form.places.get(&Role::GroundTruth) {
                Some(column) => format!("Write a reference under `{column}` for {rows}. Metrics that need one skip a row until then"),
                None => format!("To give {rows} a reference, add a column `ground_truth`"),
            });
        }
        let mut unanswered =
            form.places.get(&Role::Response).map(String::as_str).into_iter().chain(answers);
        if let Some(column) =
            unanswered.find(|column| !records.is_empty() && form.columns.find(column).is_some())
        {
            report.notes.push(format!(
                "The new rows have no `{column}`. Fill it in, or run them with a variant"
            ));
        }
        Ok(Addition { form, identity, records, report })
    }
}
