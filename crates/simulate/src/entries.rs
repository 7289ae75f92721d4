//! Lists of personas, tasks, seeds and queries: written in place, or read from a file.

use std::path::{Path, PathBuf};

use evalpipe_config::{MOST_SIMULATED_ROWS, Pipeline};
use evalpipe_core::{Cell, Error, Progress, Result, Role, Row, excerpt, same_name};
use evalpipe_ingest::{ReadOptions, Roles, read_text};
use evalpipe_sources::{Sources, find_sources};
use evalpipe_store::Store;
use serde_json::Value as Json;

use crate::SkippedDocument;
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

#[derive(Clone, Debug, Default)]
pub(crate) struct Entry {
    pub text: String,
    /// The column that held the text.
    pub key: String,
    /// Its other columns, without any that hold an old response.
    pub columns: Columns,
}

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

    /// Empty only if the key is absent.
    pub fn entries(&mut self, list: List, value: Option<&Json>) -> Result<Vec<Entry>> {
        let names_file = |text: &str| {
            has_ending(Path::new(text), &FILE_ENDINGS) || self.pipeline.folder.join(text).is_file()
        };
        let entries = match value {
            None => return Ok(Vec::new()),
            Some(Json::String(text)) if names_file(text) => self.in_files(list, text)?,
            Some(value) => {
                let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
                let read = |(item, number): (&Json, usize)| {
                    in_place(list, item)
                        .map_err(|cause| self.mistake(list.key, format!("item {number} {cause}")))
                };
                items.iter().zip(1..).map(read).collect::<Result<_>>()?
            }
        };
        if entries.is_empty() {
            Err(self.mistake(list.key, "the list is empty"))
        } else {
            Ok(entries)
        }
    }

    /// A text file has an entry on each line, and any other is read as data is.
    pub fn in_files(&mut self, list: List, pattern: &str) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let Pipeline { folder, env, tracker, .. } = self.pipeline;
        for source in find_sources(pattern, folder, env, tracker.as_ref(), self.progress)?.singly()
        {
            let file = source.all[0].path.clone();
            self.files.extend(file.clone());
            match file.as_deref().filter(|path| has_ending(path, &["txt"])) {
                Some(path) => {
                    let text = read_text(path).map_err(evalpipe_store::Error::reading(path))?;
                    let lines = text.split(['\n', '\r']);
                    entries.extend(lines.filter_map(|line| in_place(list, &line.into()).ok()));
                }
                None => self.in_table(list, source, &mut entries)?,
            }
        }
        Ok(entries)
    }

    fn in_table(&self, list: List, source: Sources, entries: &mut Vec<Entry>) -> Result<()> {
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
        if entries.len() + dataset.rows() > MOST_SIMULATED_ROWS {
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
                entries.push(of_row(list, &row).map_err(fault)?);
            }
        }
        Ok(())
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
