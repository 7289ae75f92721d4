//! `scores.arrow`: a [`ScoreTable`] and its scores as an Arrow IPC file.
//!
//! A column's name is its kind, then a colon and the user's name where it has one.

use std::error::Error as Cause;
use std::fs::File;
use std::io::BufWriter;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::cast::AsArray;
use arrow_array::types::{UInt32Type, UInt64Type};
use arrow_array::{
    ArrayRef, FixedSizeListArray, Float32Array, Float64Array, RecordBatch, StringArray, UInt8Array,
    UInt32Array, UInt64Array,
};
use arrow_ipc::reader::FileReader;
use arrow_ipc::writer::FileWriter;
use arrow_schema::{ArrowError, DataType, Field};

use super::RowText;
use crate::scores::ArrowColumn;
use crate::{Categories, Error, Result, ScoreColumn, ScoreTable, StoredColumn};

/// The same however the rows came, so that merged shards give the very file that one run would.
const ROWS_PER_BATCH: usize = 1 << 14;
const SCORE_KINDS: [&str; 3] = ["state:", "number:", "counts:"];

/// Takes a run's scores in the order of its rows.
pub struct ScoreWriter<'a> {
    path: PathBuf,
    file: FileWriter<BufWriter<File>>,
    table: &'a ScoreTable,
    line_ends: Vec<u64>,
    /// Each column's name, and its rows since the last batch.
    pending: Vec<(String, ScoreColumn)>,
    written: usize,
}

impl<'a> ScoreWriter<'a> {
    /// `table` gives the rows' ids and categories. Each of `columns` is a name and its number of counts.
    pub fn create(
        path: &Path,
        table: &'a ScoreTable,
        columns: impl Iterator<Item = (String, usize)>,
    ) -> Result<Self> {
        let mut pending: Vec<_> =
            columns.map(|(name, width)| (name, ScoreColumn::with_capacity(0, width))).collect();
        let mut create = || {
            let schema = table.batch(0..0, &[], &mut pending)?.schema();
            FileWriter::try_new_buffered(File::create(path)?, &schema)
        };
        let file = create().map_err(Error::writing(path))?;
        let line_ends = Vec::with_capacity(table.rows());
        Ok(ScoreWriter { path: path.to_owned(), file, table, line_ends, pending, written: 0 })
    }

    /// The next rows: the lengths of their lines in `eval_results.jsonl`, and each of their columns.
    pub fn push(&mut self, line_lengths: &[u32], columns: &[ScoreColumn]) -> Result<()> {
        let mut rows = 0..0;
        while rows.end < line_lengths.len() {
            let ends = &mut self.line_ends;
            let room = self.written + ROWS_PER_BATCH - ends.len();
            rows = rows.end..line_lengths.len().min(rows.end + room);
            for &length in &line_lengths[rows.clone()] {
                ends.push(ends.last().unwrap_or(&0) + u64::from(length));
            }
            for ((_, pending), column) in self.pending.iter_mut().zip(columns) {
                pending.append(column, rows.clone());
            }
            if rows.len() == room || ends.len() == self.table.positions.len() {
                let whole = self.written..ends.len();
                self.written = whole.end;
                let batch = self.table.batch(whole, ends, &mut self.pending);
                batch
                    .and_then(|batch| self.file.write(&batch))
                    .map_err(Error::writing(&self.path))?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.file.finish().map_err(Error::writing(&self.path))
    }
}

impl ScoreTable {
    pub(crate) fn read(path: &Path) -> Result<ScoreTable> {
        let read = || -> Result<_, Box<dyn Cause>> {
            let file = File::open(path)?;
            let schema = FileReader::try_new(&file, None)?.schema();
            let (mut ids, mut positions) = (StringBuilder::new(), Vec::new());
            let (mut table, mut line_ends) =
                (ScoreTable::new(ids.finish(), Arc::default()), Vec::new());
            table.columns = ArrowColumn::all_in(&file, path, &schema)?
                .into_iter()
                .map(StoredColumn::of_arrow)
                .collect();
            let is_score = |at: usize| {
                SCORE_KINDS.iter().any(|kind| schema.field(at).name().starts_with(kind))
            };
            let others = (0..schema.fields().len()).filter(|&at| !is_score(at)).collect();
            let batches = FileReader::try_new(&file, Some(others))?;
            let count = batches.num_batches();
            for batch in batches {
                let batch = batch?;
                // Growing by doubling would leave as much again behind.
                if line_ends.is_empty() {
                    line_ends.reserve_exact(count * batch.num_rows());
                }
                for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
                    let known =
                        table.extend(field.name(), array, &mut ids, &mut positions, &mut line_ends);
                    known.ok_or_else(|| format!("unexpected column `{}`", field.name()))?;
                }
            }
            Ok(ScoreTable {
                ids: ids.finish(),
                positions: positions.into(),
                text: RowText::Lines(line_ends),
                ..table
            })
        };
        read().map_err(Error::reading(path))
    }

    /// `scores` has just these rows, and is left with none.
    fn batch(
        &self,
        rows: Range<usize>,
        line_ends: &[u64],
        scores: &mut [(String, ScoreColumn)],
    ) -> Result<RecordBatch, ArrowError> {
        let mut arrays: Vec<(String, ArrayRef)> = vec![
            ("id".into(), Arc::new(self.ids.slice(rows.start, rows.len()))),
            ("position".into(), Arc::new(UInt32Array::from(self.positions[rows.clone()].to_vec()))),
            ("line_end".into(), Arc::new(UInt64Array::from(line_ends[rows.clone()].to_vec()))),
        ];
        let clusters = self.clusters.iter().map(|categories| ("cluster", categories));
        for (kind, categories) in
            clusters.chain(self.slices.iter().map(|categories| ("slice", categories)))
        {
            let values =
                StringArray::from_iter_values(rows.clone().map(|row| categories.value(row)));
            arrays.push((format!("{kind}:{}", categories.column), Arc::new(values)));
        }
        for (name, column) in scores {
            let emptied = ScoreColumn::with_capacity(0, column.width);
            let ScoreColumn { states, numbers, counts, width } = std::mem::replace(column, emptied);
            let states = UInt8Array::from_iter_values(states.iter().map(|&state| state as u8));
            arrays.push((format!("state:{name}"), Arc::new(states)));
            arrays.push((format!("number:{name}"), Arc::new(Float64Array::from(numbers))));
            if width > 0 {
                let flat = Float32Array::from_iter_values(counts.get(0..counts.len()));
                let item = Arc::new(Field::new_list_field(DataType::Float32, false));
                let lists = FixedSizeListArray::try_new(item, width as i32, Arc::new(flat), None)?;
                arrays.push((format!("counts:{name}"), Arc::new(lists)));
            }
        }
        RecordBatch::try_from_iter(arrays)
    }

    fn extend(
        &mut self,
        field: &str,
        array: &ArrayRef,
        ids: &mut StringBuilder,
        positions: &mut Vec<u32>,
        line_ends: &mut Vec<u64>,
    ) -> Option<()> {
        let (kind, name) = field.split_once(':').unwrap_or((field, ""));
        let fill = |categories: &mut Categories| {
            array
                .as_string_opt::<i32>()?
                .iter()
                .for_each(|value| categories.push(value.unwrap_or_default()));
            Some(())
        };
        match kind {
            "id" => ids.append_array(array.as_string_opt()?).ok()?,
            "position" => positions.extend(array.as_primitive_opt::<UInt32Type>()?.values()),
            "line_end" => line_ends.extend(array.as_primitive_opt::<UInt64Type>()?.values()),
            "cluster" => fill(self.clusters.get_or_insert_with(|| Categories::new(name)))?,
            "slice" => {
                if self.slices.iter().all(|slice| slice.column != name) {
                    self.slices.push(Categories::new(name));
                }
                fill(self.slices.iter_mut().find(|slice| slice.column == name)?)?;
            }
            _ => return None,
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::State;

    /// Every third row has failed, and the others have their number as score and as counts.
    fn written(path: &Path, rows: usize) -> ScoreTable {
        let table = ScoreTable::new(
            StringArray::from_iter_values((0..rows).map(|row| row.to_string())),
            (0..rows as u32).collect(),
        );
        let columns = [("a:b".to_owned(), 2), ("c".to_owned(), 2)].into_iter();
        let mut writer = ScoreWriter::create(path, &table, columns).unwrap();
        for part in Vec::from_iter(0..rows).chunks(7000) {
            let mut column = ScoreColumn::default();
            for &row in part {
                match row % 3 {
                    0 => column.push_state(State::Failed),
                    _ => column.push_number(row as f64, &[1.0, row as f64 / 2.0]),
                }
            }
            let again = ScoreColumn::from_bytes(&column.to_bytes(), part.len());
            writer.push(&vec![10; part.len()], &[column, again]).unwrap();
        }
        writer.finish().unwrap();
        ScoreTable::read(path).unwrap()
    }

    #[test]
    fn any_rows_of_a_column_are_read_across_batches() {
        let (file, rows) = (tempfile::NamedTempFile::new().unwrap(), 2 * ROWS_PER_BATCH + 5);
        let table = written(file.path(), rows);
        assert_eq!(table.span(0..rows), 0..10 * rows as u64);
        let expected = (0..rows).map(|row| (row % 3 > 0).then_some(row as f64));
        assert!(table.column("a:b").unwrap().scores().unwrap().values().eq(expected));
        let part = table.column("c").unwrap().part(ROWS_PER_BATCH - 2..rows).unwrap();
        let mut counts = [0.0; 2];
        part.add_counts(3, &mut counts);
        assert_eq!(counts, [1.0, (ROWS_PER_BATCH + 1) as f64 / 2.0]);
    }

    #[test]
    fn a_file_may_be_removed_but_not_changed() {
        let [removed, changed] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let tables = [&removed, &changed].map(|file| written(file.path(), 10));
        drop(removed);
        written(changed.path(), 500);
        assert_eq!(tables[0].columns[0].scores().unwrap().get(4), Some(4.0));
        assert!(tables[1].columns[0].scores().unwrap_err().to_string().contains("changed"));
    }
}
