//! A run's rows without their text. Scores stay on disk until a column of them is asked for.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, StringArray};
use foldhash::HashMap;

use super::Results;
use crate::StoredColumn;

#[derive(Clone, Debug)]
pub struct ScoreTable {
    /// What pairs rows across runs. No two are equal.
    pub ids: StringArray,
    /// Each row's number in the whole dataset, by which shards are merged.
    pub positions: Arc<[u32]>,
    pub text: RowText,
    pub clusters: Option<Categories>,
    pub slices: Vec<Categories>,
    pub columns: Vec<StoredColumn>,
}

/// Where the text of a run's rows is.
#[derive(Clone, Debug)]
pub enum RowText {
    /// In `eval_results.jsonl`, whose lines end at these offsets.
    Lines(Vec<u64>),
    Objects(Arc<Results>),
}

/// A column with few distinct values.
#[derive(Clone, Debug, Default)]
pub struct Categories {
    pub column: String,
    /// In order of first appearance.
    pub values: Vec<String>,
    /// For each row, an index into `values`.
    pub codes: Vec<u32>,
    known: HashMap<String, u32>,
}

impl ScoreTable {
    /// Rows that have no text, categories or scores yet.
    pub fn new(ids: StringArray, positions: Arc<[u32]>) -> ScoreTable {
        ScoreTable {
            ids,
            positions,
            text: RowText::Lines(Vec::new()),
            clusters: None,
            slices: Vec::new(),
            columns: Vec::new(),
        }
    }

    /// The bytes of these rows in `eval_results.jsonl`. Empty for a run that has no such file.
    pub fn span(&self, rows: Range<usize>) -> Range<u64> {
        let RowText::Lines(ends) = &self.text else { return 0..0 };
        let start_of = |row: usize| row.checked_sub(1).map_or(0, |above| ends[above]);
        start_of(rows.start)..start_of(rows.end).max(start_of(rows.start))
    }

    pub fn rows(&self) -> usize {
        self.positions.len()
    }

    /// The rows that have these ids.
    pub fn places_of<'a>(&self, ids: impl Iterator<Item = &'a str>) -> HashMap<&str, usize> {
        let wanted = foldhash::HashSet::from_iter(ids);
        let all = self.ids.iter().flatten().zip(0..);
        all.filter(|(id, _)| wanted.contains(id)).take(wanted.len()).collect()
    }

    pub fn column(&self, name: &str) -> Option<&StoredColumn> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn groups(&self) -> Option<&[u32]> {
        self.clusters.as_ref().map(|clusters| clusters.codes.as_slice())
    }
}

impl Categories {
    pub fn new(column: &str) -> Self {
        Categories { column: column.to_owned(), ..Default::default() }
    }

    pub fn push(&mut self, value: &str) {
        let code = self.known.get(value).copied().unwrap_or_else(|| {
            self.known.insert(value.to_owned(), self.values.len() as u32);
            self.values.push(value.to_owned());
            self.values.len() as u32 - 1
        });
        self.codes.push(code);
    }

    pub fn value(&self, row: usize) -> &str {
        &self.values[self.codes[row] as usize]
    }

    /// Each value with its rows, in order of value.
    pub fn members(&self) -> Vec<(&str, Vec<usize>)> {
        let mut members: Vec<_> =
            self.values.iter().map(|value| (value.as_str(), Vec::new())).collect();
        self.codes.iter().enumerate().for_each(|(row, &code)| members[code as usize].1.push(row));
        members.sort();
        members
    }
}

/// For each of `ids`, the baseline's row with that id.
pub fn partners(baseline: &StringArray, ids: &StringArray) -> Vec<Option<u32>> {
    // Most runs keep their order, and a map of every id would outweigh their scores.
    let stays = |row: u32| {
        let row = row as usize;
        row < baseline.len().min(ids.len()) && baseline.value(row) == ids.value(row)
    };
    let moved: HashMap<_, u32> = baseline.iter().zip(0..).filter(|&(_, row)| !stays(row)).collect();
    let partner = |(id, row)| if stays(row) { Some(row) } else { moved.get(&id).copied() };
    ids.iter().zip(0..).map(partner).collect()
}
