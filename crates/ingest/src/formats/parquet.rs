//! Parquet files. Anything but text goes through its JSON spelling.

use std::fs::File;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch, make_array};
use arrow_schema::DataType;
use evalpipe_core::{Cell, MAX_NESTING};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::arrow::{ArrowBinaryType, ArrowStringType};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use parquet::schema::types::ColumnDescPtr;

use super::{BATCH_BYTES, BATCH_ROWS, Job, Jobs, arrow_json, jobs, json_row};
use crate::batch::too_many_columns;
use crate::contain::contain;
use crate::expansion::Expansion;
use crate::{Batch, BatchBuilder, DataError, MAX_COLUMNS, MAX_ROW_BYTES};

/// The least that a value takes once it is read, however well its run was compressed.
const VALUE_BYTES: u64 = 4;

pub(super) fn open(file: Arc<str>, content: File) -> Result<Jobs, DataError> {
    let mut rows = contain(&file, || Rows::new(file.clone(), content))?;
    Ok(jobs(move || {
        let first_line = rows.taken + 1;
        let Some(record) = contain(&file, || rows.take())? else { return Ok(None) };
        let file = file.clone();
        Ok(Some(Box::new(move || contain(&file, || convert(&record, &file, first_line))) as Job))
    }))
}

struct Rows {
    file: Arc<str>,
    reader: ParquetRecordBatchReader,
    expansion: Expansion,
    /// What is left of a record that was too large to take at once, the next part last.
    parts: Vec<RecordBatch>,
    taken: u64,
    declared: i64,
}

impl Rows {
    fn new(file: Arc<str>, content: File) -> Result<Rows, DataError> {
        let damaged =
            |error| DataError::damaged(&file, format!("it is no whole Parquet file ({error})"));
        let size = content.metadata().map_or(0, |about| about.len());
        let metadata = ParquetMetaDataReader::new().parse_and_finish(&content).map_err(damaged)?;
        let batch_rows = batch_rows(&file, &metadata, size)?;
        let declared = metadata.row_groups().iter().map(RowGroupMetaData::num_rows).sum();
        // Views share a dictionary's text, so that its size is known before it is copied.
        let options = ArrowReaderOptions::new()
            .with_arrow_string_type(Some(ArrowStringType::Utf8View))
            .with_arrow_binary_type(Some(ArrowBinaryType::BinaryView));
        let metadata = ArrowReaderMetadata::try_new(metadata.into(), options).map_err(damaged)?;
        if metadata.schema().fields().len() > MAX_COLUMNS {
            return Err(DataError::in_file(&file, too_many_columns()));
        }
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(content, metadata);
        let reader = builder.with_batch_size(batch_rows).build().map_err(damaged)?;
        let expansion = Expansion::of(size);
        Ok(Rows { file, reader, expansion, parts: Vec::new(), taken: 0, declared })
    }

    fn take(&mut self) -> Result<Option<RecordBatch>, DataError> {
        if self.parts.is_empty() {
            match self.reader.next() {
                Some(Ok(record)) => self.divide(&record)?,
                Some(Err(error)) => return Err(DataError::damaged(&self.file, error)),
                None if self.taken == self.declared as u64 => {}
                None => {
                    let cause = format!("it holds {} of its {} rows", self.taken, self.declared);
                    return Err(DataError::damaged(&self.file, cause));
                }
            }
        }
        Ok(self.parts.pop().inspect(|part| self.taken += part.num_rows() as u64))
    }

    /// Not every writer says how large its dictionary-encoded text is.
    fn divide(&mut self, record: &RecordBatch) -> Result<(), DataError> {
        let bytes: usize = record.columns().iter().map(|array| text_bytes(array)).sum();
        let rows = record.num_rows();
        self.expansion.add(bytes as u64).map_err(|e| DataError::unreadable(&self.file, e))?;
        let step = rows.div_ceil((bytes / (16 * BATCH_BYTES)).max(1)).max(1);
        let part = |start: usize| record.slice(start, step.min(rows - start));
        self.parts.extend((0..rows).step_by(step).map(part).rev());
        Ok(())
    }
}

fn text_bytes(array: &dyn Array) -> usize {
    match array.data_type() {
        DataType::Utf8View => array.as_string_view().total_bytes_len(),
        DataType::BinaryView => array.as_binary_view().total_bytes_len(),
        DataType::Dictionary(..) => {
            let values = array.as_any_dictionary().values();
            values.get_buffer_memory_size().max(text_bytes(values)) / values.len().max(1)
                * array.len()
        }
        _ => {
            let children = array.to_data().child_data().to_vec();
            children.into_iter().map(|child| text_bytes(&make_array(child))).sum()
        }
    }
}

/// How many rows make a batch, unless the file itself says that it is past a limit.
fn batch_rows(file: &str, metadata: &ParquetMetaData, size: u64) -> Result<usize, DataError> {
    // A list takes two levels of a path.
    let columns = metadata.file_metadata().schema_descr().columns();
    let levels = |column: &ColumnDescPtr| {
        column.path().parts().len() as i64 - i64::from(column.max_rep_level())
    };
    if columns.iter().any(|column| levels(column) - 1 > MAX_NESTING as i64) {
        return Err(DataError::in_file(file, evalpipe_core::too_deep()));
    }
    let (mut expansion, mut widest) = (Expansion::of(size), 1);
    for group in metadata.row_groups() {
        let mut bytes = 0u64;
        for chunk in group.columns() {
            // Dictionary-encoded text is far larger in memory than its stored size says.
            let size = chunk.unencoded_byte_array_data_bytes().unwrap_or(chunk.uncompressed_size());
            let (Ok(size), Ok(values)) = (u64::try_from(size), u64::try_from(chunk.num_values()))
            else {
                return Err(DataError::damaged(file, "a column has a negative size"));
            };
            bytes = bytes.saturating_add(size);
            expansion
                .add(size.max(values.saturating_mul(VALUE_BYTES)))
                .map_err(|error| DataError::unreadable(file, error))?;
        }
        widest = widest.max(bytes / group.num_rows().max(1) as u64);
    }
    if widest > MAX_ROW_BYTES as u64 {
        let message = format!("a row is over the limit of {} MiB", MAX_ROW_BYTES >> 20);
        return Err(DataError::in_file(file, message));
    }
    Ok((BATCH_BYTES / widest as usize).clamp(1, BATCH_ROWS / 2))
}

fn convert(record: &RecordBatch, file: &Arc<str>, first_line: u64) -> Result<Batch, DataError> {
    let mut columns = Vec::new();
    for (field, array) in record.schema_ref().fields().iter().zip(record.columns()) {
        let holds_json = field.extension_type_name() == Some("arrow.json");
        columns.push((field.name(), array.as_string_view_opt(), holds_json, array));
    }
    let (mut builder, mut spelled) = (BatchBuilder::default(), Vec::new());
    for (row, line) in (0..record.num_rows()).zip(first_line..) {
        let fault = |message| DataError::at(file, line, message);
        let bytes_before = builder.bytes();
        builder.start_row(line);
        for (name, texts, holds_json, array) in &columns {
            let cell = match texts {
                _ if array.is_null(row) => Cell::Json("null".into()),
                Some(texts) => {
                    let text = texts.value(row);
                    if text.len() > MAX_ROW_BYTES {
                        return Err(DataError::row_too_large(file, line));
                    }
                    let is_json =
                        *holds_json && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
                    if is_json { json_row::cell(text.trim()).map_err(fault)? } else { text.into() }
                }
                None => {
                    spelled.clear();
                    arrow_json::write(array, row, &mut spelled)
                        .map_err(|cause| fault(format!("column `{name}`: {cause}")))?;
                    json_row::cell(
                        str::from_utf8(&spelled).map_err(|_| DataError::not_utf8(file, line))?,
                    )
                    .map_err(fault)?
                }
            };
            builder.set_checked(name, &cell).map_err(fault)?;
        }
        if builder.bytes() - bytes_before > MAX_ROW_BYTES {
            return Err(DataError::row_too_large(file, line));
        }
    }
    Ok(builder.finish(file.clone(), false))
}
