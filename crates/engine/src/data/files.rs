//! The files that rows name under `files`: checked, copied to the store, and attached to rows for their calls.
//!
//! Each such column gets a companion with its files' names in the store. Those follow from the
//! content, so whatever compares rows also compares their files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use evalpipe_core::{Cell, Error, Result, Row, RowFile, interface};
use evalpipe_ingest::{Batch, Column, DataError, Dataset, FileKind, read_row_file};
use evalpipe_store::FileCopies;
use foldhash::HashMap;
use rayon::prelude::*;

use crate::executor::Executor;
use crate::plan::{Metric, PaidMetric, Plan};

/// What a dataset needs in order to attach its rows' files.
pub struct RowFiles {
    columns: Vec<String>,
    copies: FileCopies,
    /// The user's own file, by its name in a row and in the store.
    originals: HashMap<(String, String), PathBuf>,
    /// A dry run copies nothing.
    is_dry: bool,
}

/// The column that holds the names in the store of this column's files, with spaces between them.
pub fn stored_column(column: &str) -> String {
    format!("{column}_stored")
}

/// A cell has one name, or a list of them.
fn names(cell: Option<&Cell>) -> Vec<String> {
    let texts = cell.map(Cell::texts).unwrap_or_default();
    texts.iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect()
}

impl RowFiles {
    /// For rows that already have their companions. `None` if the pipeline lists no `files`.
    pub(super) fn of_stored(plan: &Plan, dataset: &Dataset) -> Result<Option<RowFiles>> {
        let mut files = RowFiles::of_stored_rows(&plan.executor)?;
        for column in files.iter_mut().flat_map(|files| &mut files.columns) {
            *column = dataset.columns().find(column).unwrap_or(column).to_owned();
        }
        Ok(files)
    }

    /// The same for single rows of a stored run, whose files are the store's copies.
    pub fn of_stored_rows(executor: &Executor) -> Result<Option<RowFiles>> {
        let listed = executor.pipeline.config.data.files.as_slice();
        if listed.is_empty() {
            return Ok(None);
        }
        let copies = executor.store.file_copies()?;
        Ok(Some(RowFiles {
            columns: listed.to_vec(),
            copies,
            originals: HashMap::default(),
            is_dry: false,
        }))
    }

    /// Reads every file that the rows name, and gives the rows their companions.
    pub(super) fn read(plan: &Plan, dataset: &mut Dataset) -> Result<Option<RowFiles>> {
        let Some(mut files) = RowFiles::of_stored(plan, dataset)? else { return Ok(None) };
        files.is_dry = plan.executor.options.is_dry;
        let mut checker = plan.pipeline().checker();
        for name in files.columns.iter().filter(|name| !dataset.columns().contains(name)) {
            checker.report(
                &["data", "files"],
                format!("there is no column `{name}`. {}", dataset.columns().instead_of(name)),
            );
        }
        checker.finish(plan.env())?;

        plan.executor.progress.stage("Reading files", None);
        *dataset = dataset.changed(&plan.executor.store.scratch()?, |batch| {
            for column in files.columns.clone() {
                let stored = files.copy_column(plan, batch, &column)?;
                batch.columns.retain(|other| other.name != stored.name);
                batch.columns.push(stored);
            }
            Ok::<_, Error>(())
        })?;
        Ok(Some(files))
    }

    fn copy_column(&mut self, plan: &Plan, batch: &Batch, column: &str) -> Result<Column> {
        let folder = folder_of(plan, batch)?;
        let names_at = |row| names(batch.column(column).and_then(|cells| cells.cell(row)).as_ref());
        let named = Vec::from_iter((0..batch.len()).map(names_at));
        // Each different name, with the first row that has it.
        let mut first_rows = indexmap::IndexMap::new();
        for (row, names) in named.iter().enumerate() {
            for name in names {
                first_rows.entry(name.as_str()).or_insert(row);
            }
        }
        let copy = |(name, row): (&str, usize)| -> Result<(String, PathBuf)> {
            plan.executor.progress.check()?;
            let (path, content) = read_row_file(&folder, name)
                .map_err(|fault| batch.error(row, format!("`{column}`: {fault}")))?;
            let stored = FileCopies::name_for(&content, FileKind::of_content(&content).extension);
            if !self.is_dry {
                self.copies.put(&stored, &content)?;
            }
            Ok((stored, path))
        };
        let wanted = Vec::from_iter(first_rows.iter().map(|(name, row)| (*name, *row)));
        // Collected whole, so that the error is the first row's on any machine.
        let copied: Vec<_> = wanted.into_par_iter().map(copy).collect();
        let copied = copied.into_iter().collect::<Result<Vec<_>>>()?;

        let stored_name =
            |name: &String| Some(copied[first_rows.get_index_of(name.as_str())?].0.as_str());
        let cell = |names: &Vec<String>| {
            (!names.is_empty())
                .then(|| Vec::from_iter(names.iter().filter_map(stored_name)).join(" "))
        };
        let values = named.iter().map(cell).collect();
        let originals = first_rows
            .keys()
            .zip(copied)
            .map(|(name, (stored, path))| (((*name).to_owned(), stored), path));
        self.originals.extend(originals);
        Ok(Column { name: stored_column(column), is_json: false, values })
    }

    pub fn attach(&self, row: &mut Row) {
        for column in &self.columns {
            let stored = row
                .get(&stored_column(column))
                .map(|cell| cell.as_str().to_owned())
                .unwrap_or_default();
            let mut stored = stored.split(' ');
            for name in names(row.get(column)) {
                let key = (name, stored.next().unwrap_or_default().to_owned());
                let copy = self.copies.path(&key.1);
                let path = self.originals.get(&key).unwrap_or(&copy).clone();
                row.files.push(RowFile {
                    column: column.clone(),
                    media_type: FileKind::of_extension(
                        key.1.rsplit('.').next().unwrap_or_default(),
                    )
                    .media_type,
                    name: key.0,
                    content: if self.is_dry { path.clone() } else { copy },
                    path,
                });
            }
        }
    }

    /// The names in the store of all the dataset's files.
    pub fn stored_names(&self, dataset: &Dataset) -> Result<BTreeSet<String>> {
        let mut all = BTreeSet::new();
        for part in 0..dataset.parts().len() {
            let batch = dataset.batch(part)?;
            for column in
                self.columns.iter().filter_map(|column| batch.column(&stored_column(column)))
            {
                for cell in (0..batch.len()).filter_map(|row| column.cell(row)) {
                    all.extend(cell.as_str().split(' ').map(str::to_owned));
                }
            }
        }
        Ok(all)
    }

    /// Refuses a file that would go to a model which cannot take it.
    pub(super) fn check_models(&self, plan: &Plan, data: &super::Data) -> Result<()> {
        data.each_row(|_, row| {
            let mut row = row.borrowed();
            self.attach(&mut row);
            check_row(plan, &row)
        })
    }
}

fn check_row(plan: &Plan, row: &Row) -> Result<(), String> {
    let check = |file: &RowFile, model: &evalpipe_llm::Model, remedy: &str| {
        let fault = if file.media_type == FileKind::OTHER.media_type {
            Err("its content is no image, PDF or recording that a model can be sent. If it is text, put that in a column".to_owned())
        } else {
            model.check_media(file.media_type)
        };
        fault.map_err(|fault| format!("`{}`: `{}`: {fault}{remedy}", file.column, file.name))
    };
    let steps = plan.variants.iter().flat_map(|variant| variant.steps());
    for (prompt, model) in steps.filter_map(|step| step.action.prompted()) {
        prompt.files_of(row).into_iter().try_for_each(|file| check(file, model, ""))?;
    }
    let of_row =
        Vec::from_iter(plan.metrics.iter().filter_map(|metric| metric.checks()?.of_row(row).ok()));
    let of_checks =
        of_row.iter().flat_map(|checks| checks.iter()).filter_map(|check| check.metric());
    let applies = |metric: &&Metric| {
        metric.when.as_ref().is_none_or(|when| !when.has_inputs(row))
            || metric.applies_to(row) != Ok(false)
    };
    for metric in plan.metrics.iter().chain(of_checks).filter(applies) {
        let Some(PaidMetric::Judge(judge)) = metric.paid() else { continue };
        let remedy = format!(". To judge without it, give `{}` `files = false`", metric.key);
        for file in
            judge.prompt().files_of(row).into_iter().filter(|file| judge.looks_at(&file.column))
        {
            judge.models().iter().try_for_each(|model| check(file, model, &remedy))?;
        }
    }
    Ok(())
}

/// The folder of the batch's file. Rows that come from no file take the pipeline's.
fn folder_of(plan: &Plan, batch: &Batch) -> Result<PathBuf, DataError> {
    if batch.file.contains("://") {
        return Err(DataError::in_file(
            &batch.file,
            "`files` are read only beside a dataset on this machine. Download both first",
        ));
    }
    let file = Path::new(interface::shown_path(&batch.file));
    Ok(file.parent().filter(|_| file.is_file()).unwrap_or(&plan.pipeline().folder).to_owned())
}
