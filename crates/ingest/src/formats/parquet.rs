//! Parquet files. Anything but text goes through Arrow's JSON spelling of it.

use std::fs::File;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_json::writer::{EncoderOptions, make_encoder};
use evalpipe_core::Cell;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::{BATCH_BYTES, BATCH_ROWS, Job, Jobs, jobs, json_row};
use crate::{Batch, BatchBuilder, DataError, MAX_ROW_BYTES};

pub(super) fn open(file: Arc<str>, content: File) -> Result<Jobs, DataError> {
    let unreadable =
        |error| DataError::in_file(&file, format!("cannot be read as Parquet: {error}"));
    let builder = ParquetRecordBatchReaderBuilder::try_new(content).map_err(unreadable)?;
    // Dictionary-encoded text is far larger in memory than its stored size says.
    let row_bytes = |group: &parquet::file::metadata::RowGroupMetaData| {
        let plain = |c: &parquet::file::metadata::ColumnChunkMetaData| {
            c.unencoded_byte_array_data_bytes().unwrap_or(c.uncompressed_size())
        };
        group.columns().iter().map(plain).fold(0, i64::saturating_add) / group.num_rows().max(1)
    };
    let widest = builder.metadata().row_groups().iter().map(row_bytes).max().unwrap_or(0).max(1);
    let batch_rows = (BATCH_BYTES / widest as usize).clamp(1, BATCH_ROWS / 2);
    let mut reader = builder.with_batch_size(batch_rows).build().map_err(unreadable)?;
    let mut next_line = 1;
    Ok(jobs(move || {
        let Some(record) = reader.next() else { return Ok(None) };
        let record = record.map_err(|error| DataError::unreadable(&file, error))?;
        let (file, first_line) = (file.clone(), next_line);
        next_line += record.num_rows() as u64;
        Ok(Some(Box::new(move || convert(&record, file, first_line)) as Job))
    }))
}

fn convert(record: &RecordBatch, file: Arc<str>, first_line: u64) -> Result<Batch, DataError> {
    let options = EncoderOptions::default().with_explicit_nulls(true);
    let mut columns = Vec::new();
    for (field, array) in record.schema_ref().fields().iter().zip(record.columns()) {
        let encoder = make_encoder(field, array, &options).map_err(|error| {
            DataError::unreadable(&file, format!("column `{}`: {error}", field.name()))
        })?;
        let holds_json = field.extension_type_name() == Some("arrow.json");
        columns.push((field.name(), array.as_string_opt::<i32>(), holds_json, encoder));
    }
    let (mut builder, mut spelled) = (BatchBuilder::default(), Vec::new());
    for (row, line) in (0..record.num_rows()).zip(first_line..) {
        let fault = |message| DataError::at(&file, line, message);
        let bytes_before = builder.bytes();
        builder.start_row(line);
        for (name, texts, holds_json, encoder) in &mut columns {
            let cell = match texts {
                _ if encoder.is_null(row) => Cell::Json("null".into()),
                Some(texts) => {
                    let text = texts.value(row);
                    let is_json =
                        *holds_json && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
                    if is_json { json_row::cell(text.trim()).map_err(fault)? } else { text.into() }
                }
                None => {
                    spelled.clear();
                    encoder.encode(row, &mut spelled);
                    json_row::cell(
                        str::from_utf8(&spelled).map_err(|_| DataError::not_utf8(&file, line))?,
                    )
                    .map_err(fault)?
                }
            };
            builder.set_checked(name, &cell).map_err(fault)?;
        }
        if builder.bytes() - bytes_before > MAX_ROW_BYTES {
            return Err(DataError::row_too_large(&file, line));
        }
    }
    Ok(builder.finish(file, false))
}
