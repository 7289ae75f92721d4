//! Lists of personas, tasks, seeds and queries: written in place, or read from a file.

use std::path::{Path, PathBuf};

use evalpipe_config::{MOST_SIMULATED_ROWS, Pipeline};
use evalpipe_core::{Cell, Error, Progress, Result, Role, Row, excerpt, same_name};
use evalpipe_ingest::{ReadOptions, Roles, read_text};
use evalpipe_sources::{Sources, find_sources};
use evalpipe_store::Store;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::SkippedDocument;
use crate::disk_list::{DiskList, ListWriter};
use crate::rows::Columns;

/// A lone string with one of these endings names a file, whether or not it exists.
const FILE_ENDINGS: [&str; 10] =
    ["txt", "jsonl", "ndjson", "json", "csv", "tsv", "xlsx", "parquet", "gz", "zst"];

/// Reads a simulation's inputs, and remembers which files they were.
pub(crate) struct Reader<'a> {
    pub pipeline: &'a Pipeline,
    store: &'a Store,
    pub progress: &'a Progress,
    pub files: Vec<PathBuf>,
    pub skipped: Vec<SkippedDocument>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub text: String,
    /// The column that held the text.
    pub key: String,
    /// Its other columns, without any that hold an old response.
    pub columns: Columns,
}

/// What takes a list's entries, one at a time.
type Visit<'a> = &'a mut dyn FnMut(Entry) -> Result<()>;

/// A key of `[simulate]` that holds a list.
#[derive(Clone, Copy)]
pub(crate) struct List<'a> {
    pub key: &'a str,
    /// The columns that may hold an entry's text, the likeliest first.
    pub names: &'a [&'a str],
}

impl Entry {
    /// Removes the column that has one of these names, and gives its text.
    pub fn take(&mut self, names: &[&str]) -> Option<String> {
        let key = find_key(&self.columns, names)?.to_owned();
        let text = Cell::from_json(&self.columns.shift_remove(&key)?)?.as_str().trim().to_owned();
        (!text.is_empty()).then_some(text)
    }
}

/// The first of `names` that is a column, in any spelling.
pub(crate) fn find_key<'a>(columns: &'a Columns, names: &[&str]) -> Option<&'a str> {
    names
        .iter()
        .find_map(|name| columns.keys().find(|key| same_name(key, name)))
        .map(String::as_str)
}

pub(crate) fn has_ending(path: &Path, endings: &[&str]) -> bool {
    path.extension().is_some_and(|extension| {
        endings.iter().any(|ending| extension.eq_ignore_ascii_case(ending))
    })
}

impl<'a> Reader<'a> {
    pub fn new(pipeline: &'a Pipeline, store: &'a Store, progress: &'a Progress) -> Self {
        Reader { pipeline, store, progress, files: Vec::new(), skipped: Vec::new() }
    }

    pub fn mistake(&self, key: &str, message: impl Into<String>) -> Error {
        let mut checker = self.pipeline.checker();
        checker.report(&["simulate", key], message);
        checker.into_error(&self.pipeline.env)
    }

    pub fn list_writer<T: Serialize>(&self) -> Result<ListWriter<T>> {
        ListWriter::new(&self.store.scratch()?)
    }

    /// Empty only if the key is absent.
    pub fn entries(&mut self, list: List, value: Option<&Json>) -> Result<DiskList<Entry>> {
        let mut entries = self.list_writer()?;
        if let Some(value) = value {
            self.each_entry(list, value, &mut |entry| entries.push(&entry))?;
        }
        entries.finish()
    }

    /// Visits the entries that a key's value lists or names. There is at least one.
    pub fn each_entry(&mut self, list: List, value: &Json, visit: Visit) -> Result<()> {
        let names_file = |text: &str| {
            has_ending(Path::new(text), &FILE_ENDINGS) || self.pipeline.folder.join(text).is_file()
        };
        let count = match value {
            Json::String(text) if names_file(text) => self.each_in_files(list, text, visit)?,
            value => {
                let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
                for (item, number) in items.iter().zip(1..) {
                    let fault = |cause| self.mistake(list.key, format!("item {number} {cause}"));
                    visit(in_place(list, item).map_err(fault)?)?;
                }
                items.len()
            }
        };
        if count == 0 { Err(self.mistake(list.key, "the list is empty")) } else { Ok(()) }
    }

    /// A text file has an entry on each line, and any other is read as data is. Gives their number.
    pub fn each_in_files(&mut self, list: List, pattern: &str, visit: Visit) -> Result<usize> {
        let mut count = 0;
        let Pipeline { folder, env, tracker, .. } = self.pipeline;
        for source in find_sources(pattern, folder, env, tracker.as_ref(), self.progress)?.singly()
        {
            let file = source.all[0].path.clone();
            self.files.extend(file.clone());
            let Some(path) = file.as_deref().filter(|path| has_ending(path, &["txt"])) else {
                count += self.each_in_table(list, source, count, visit)?;
                continue;
            };
            let text = read_text(path).map_err(evalpipe_store::Error::reading(path))?;
            let lines = text.split(['\n', '\r']);
            for entry in lines.filter_map(|line| in_place(list, &line.into()).ok()) {
                visit(entry)?;
                count += 1;
            }
        }
        Ok(count)
    }

    /// `earlier` entries came from other files.
    fn each_in_table(
        &self,
        list: List,
        source: Sources,
        earlier: usize,
        visit: Visit,
    ) -> Result<usize> {
        let name = source.all[0].name.clone();
        let options = ReadOptions {
            scratch: &self.store.scratch()?,
            layout: &if list.key == "queries" {
                self.pipeline.config.data.layout()
            } else {
                Default::default()
            },
            expected: &list.names.iter().map(|&name| name.to_owned()).collect::<Vec<_>>(),
            should_stop: &|| self.progress.stop.is_cancelled(),
        };
        let dataset = source.read(options, self.progress)?;
        if earlier + dataset.rows() > MOST_SIMULATED_ROWS {
            return Err(self.mistake(list.key, format!("the limit is {MOST_SIMULATED_ROWS} rows")));
        }
        if list.names.iter().all(|name| dataset.columns().find(name).is_none()) {
            let (wanted, others) = (list.names[0], dataset.columns().instead_of(list.names[0]));
            let remedy = match list.key {
                "seeds" | "queries" => " Name the one that holds the text with `column`",
                _ => "",
            };
            let message = format!("{name} has no column `{wanted}`. {others}{remedy}");
            return Err(self.mistake(list.key, message));
        }
        let roles = Roles::default();
        for part in 0..dataset.parts().len() {
            let batch = dataset.batch(part)?;
            for (place, row) in (0..batch.len()).map(roles.rows(&batch)).enumerate() {
                let fault = |cause| batch.error(place, format!("the row {cause}"));
                visit(of_row(list, &row).map_err(fault)?)?;
            }
        }
        Ok(dataset.rows())
    }
}

fn in_place(list: List, item: &Json) -> Result<Entry, String> {
    match item {
        Json::String(text) if text.trim().is_empty() => Err("is empty".to_owned()),
        Json::String(text) => Ok(Entry {
            text: text.trim().to_owned(),
            key: list.names[0].to_owned(),
            columns: Columns::new(),
        }),
        Json::Object(table) => of_row(list, &Row::from_object(table)),
        other => Err(format!("must be text or a table, not `{}`", excerpt(&other.to_string(), 40))),
    }
}

fn of_row(list: List, row: &Row) -> Result<Entry, String> {
    let found = list.names.iter().find_map(|name| Some((*name, row.path(name)?)));
    let Some((name, cell)) = found.filter(|(_, cell)| !cell.as_str().trim().is_empty()) else {
        return Err(format!("has no `{}`", list.names[0]));
    };
    let mut entry = Entry {
        text: cell.as_str().trim().to_owned(),
        key: list.names[0].to_owned(),
        ..Default::default()
    };
    for (heading, cell) in row.columns() {
        match (Role::named(heading), cell) {
            _ if same_name(heading, name) => heading.clone_into(&mut entry.key),
            (Some(Role::Response | Role::ToolCalls), _) | (_, None) => {}
            (_, Some(cell)) => drop(entry.columns.insert(heading.to_owned(), cell.to_json())),
        }
    }
    Ok(entry)
}
