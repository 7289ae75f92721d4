//! Some consecutive rows, in Arrow columns.
//!
//! A column's type is known only when the whole input has been read, and a later row may add a
//! column. So each batch describes itself, and holds every column as text or as JSON text.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::{Array, StringArray};
use evalpipe_core::{Cell, Row, Secrets, same_name};
use foldhash::HashMap;
use serde_json::Value as Json;

use crate::{DataError, MAX_COLUMNS};

#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub file: Arc<str>,
    /// Where each row starts in its file.
    pub lines: Vec<u64>,
    /// From a spreadsheet, where an absent cell and an empty one look the same.
    pub tabular: bool,
    pub columns: Vec<Column>,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    /// Whether the values are in JSON spelling, strings and `null` included.
    pub is_json: bool,
    /// Null where the row has no such cell.
    pub values: StringArray,
}

impl Column {
    #[inline]
    pub fn cell(&self, row: usize) -> Option<Cell<'_>> {
        let value = self.values.is_valid(row).then(|| self.values.value(row))?;
        if self.is_json { Cell::from_raw(value) } else { Some(Cell::Text(Cow::Borrowed(value))) }
    }
}

impl Batch {
    pub fn len(&self) -> usize {
        self.lines.len()
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn error(&self, row: usize, message: impl Into<String>) -> DataError {
        DataError::at(&self.file, self.lines[row], message)
    }

    /// Makes a list of each text in these columns, parted at the column's separator.
    pub(crate) fn split(&mut self, separators: &BTreeMap<String, String>) {
        for column in &mut self.columns {
            let Some((_, separator)) =
                separators.iter().find(|(name, _)| same_name(name, &column.name))
            else {
                continue;
            };
            let listed = |row| match column.cell(row)? {
                Cell::Json(raw) if raw.starts_with('[') => Some(raw.into_owned()),
                cell => {
                    let items = cell
                        .as_str()
                        .split(separator)
                        .map(str::trim)
                        .filter(|item| !item.is_empty());
                    Some(Json::from_iter(items).to_string())
                }
            };
            (column.values, column.is_json) = ((0..self.lines.len()).map(listed).collect(), true);
        }
    }

    /// Removes secrets from every cell.
    pub fn redact(&mut self, secrets: &Secrets) {
        for column in self
            .columns
            .iter_mut()
            .filter(|column| secrets.may_occur_in(column.values.value_data()))
        {
            let redacted = |text: &str| match secrets.redact_data(text) {
                Cow::Owned(_) if column.is_json => {
                    let mut value = serde_json::from_str(text).unwrap_or_default();
                    secrets.redact_json(&mut value);
                    value.to_string()
                }
                text => text.into_owned(),
            };
            column.values = column.values.iter().map(|text| text.map(redacted)).collect();
        }
    }

    /// Each row with the cells that it has, as its line of JSON would read.
    pub fn owned_rows(&self) -> impl Iterator<Item = Row<'static>> {
        (0..self.len()).map(|row| {
            let present = self.columns.iter().filter(|column| column.values.is_valid(row));
            Row::new(
                present
                    .map(|column| {
                        (column.name.clone().into(), column.cell(row).map(Cell::into_owned))
                    })
                    .collect(),
            )
        })
    }

    /// The given rows, in the given order.
    pub fn take(&self, rows: &[u32]) -> Batch {
        let take = |column: &Column| {
            let value = |&row: &u32| {
                column.values.is_valid(row as usize).then(|| column.values.value(row as usize))
            };
            Column {
                name: column.name.clone(),
                is_json: column.is_json,
                values: rows.iter().map(value).collect(),
            }
        };
        Batch {
            file: self.file.clone(),
            lines: rows.iter().map(|&row| self.lines[row as usize]).collect(),
            tabular: self.tabular,
            columns: self.columns.iter().map(take).collect(),
        }
    }
}

/// Builds a batch a cell at a time. Cells that a row does not set are absent.
#[derive(Default)]
pub struct BatchBuilder {
    lines: Vec<u64>,
    columns: Vec<ColumnBuilder>,
    positions: HashMap<String, usize>,
    /// Rows mostly repeat their keys in order, so this is tried before the map.
    next: usize,
    bytes: usize,
}

#[derive(Default)]
struct ColumnBuilder {
    name: String,
    values: StringBuilder,
    /// One entry per row so far.
    is_json: Vec<bool>,
}

impl BatchBuilder {
    pub fn start_row(&mut self, line: u64) {
        self.lines.push(line);
        self.next = 0;
    }

    pub fn rows(&self) -> usize {
        self.lines.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The position of the column `name`, which is added if new.
    pub fn column(&mut self, name: &str) -> usize {
        let position = match self.columns.get(self.next) {
            Some(column) if column.name == name => self.next,
            _ => self.positions.get(name).copied().unwrap_or_else(|| {
                self.positions.insert(name.to_owned(), self.columns.len());
                self.columns.push(ColumnBuilder { name: name.to_owned(), ..Default::default() });
                self.columns.len() - 1
            }),
        };
        self.next = position + 1;
        position
    }

    pub fn set(&mut self, column: usize, cell: &Cell) {
        self.bytes += cell.as_str().len();
        let column = &mut self.columns[column];
        column.pad_to(self.lines.len() - 1);
        column.values.append_value(cell.as_str());
        column.is_json.push(matches!(cell, Cell::Json(_)));
    }

    /// Sets a cell by name, as [`BatchBuilder::set`], for input that may repeat or invent names.
    pub(crate) fn set_checked(&mut self, name: &str, cell: &Cell) -> Result<(), String> {
        let column = self.column(name);
        if column >= MAX_COLUMNS {
            return Err(too_many_columns());
        }
        if self.columns[column].is_json.len() == self.lines.len() {
            return Err(repeated_key(name));
        }
        self.set(column, cell);
        Ok(())
    }

    pub fn finish(self, file: Arc<str>, tabular: bool) -> Batch {
        let rows = self.lines.len();
        let columns = self.columns.into_iter().map(|column| column.finish(rows)).collect();
        Batch { file, lines: self.lines, tabular, columns }
    }
}

pub(crate) fn repeated_key(name: &str) -> String {
    format!("the key `{name}` appears twice in this row. Remove or rename one")
}

pub(crate) fn too_many_columns() -> String {
    format!("the data has more than {MAX_COLUMNS} columns. Nest the varying keys under one column")
}

impl ColumnBuilder {
    fn pad_to(&mut self, rows: usize) {
        if rows > self.is_json.len() {
            self.values.append_nulls(rows - self.is_json.len());
            self.is_json.resize(rows, false);
        }
    }

    fn finish(mut self, rows: usize) -> Column {
        self.pad_to(rows);
        let mut values = self.values.finish();
        let json_cells = self.is_json.iter().filter(|&&is_json| is_json).count();
        if json_cells > 0 && json_cells + values.null_count() < rows {
            let spell = |(value, &is_json): (Option<&str>, &bool)| {
                value.map(|value| if is_json { value.to_owned() } else { quote(value) })
            };
            values = values.iter().zip(&self.is_json).map(spell).collect();
        }
        Column { name: self.name, is_json: json_cells > 0, values }
    }
}

pub(crate) fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
