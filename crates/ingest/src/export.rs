//! Batches back to files: JSON Lines and Parquet.

use std::fs::File;
use std::io;
use std::path::Path;

use arrow_array::Array;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;

use crate::batch::quote;
use crate::{Batch, Columns};

impl Batch {
    /// Appends one JSON object a line, without the absent cells. Returns each line's length.
    pub fn write_json_lines(&self, out: &mut Vec<u8>) -> Vec<u32> {
        let keys: Vec<String> =
            self.columns.iter().map(|column| quote(&column.name) + ":").collect();
        let cell_bytes: usize =
            self.columns.iter().map(|column| column.values.value_data().len()).sum();
        let key_bytes: usize = keys.iter().map(|key| key.len() + 3).sum();
        out.reserve(cell_bytes + cell_bytes / 16 + key_bytes * self.len());
        let write_row = |row| {
            let start = out.len();
            out.push(b'{');
            for (key, column) in
                keys.iter().zip(&self.columns).filter(|(_, c)| c.values.is_valid(row))
            {
                if out.len() > start + 1 {
                    out.push(b',');
                }
                out.extend_from_slice(key.as_bytes());
                let value = column.values.value(row);
                if column.is_json {
                    out.extend_from_slice(value.as_bytes());
                } else {
                    write_string(value, out);
                }
            }
            out.extend_from_slice(b"}\n");
            (out.len() - start) as u32
        };
        (0..self.len()).map(write_row).collect()
    }
}

/// serde_json examines a byte at a time; this copies the runs between escapes whole.
fn write_string(text: &str, out: &mut Vec<u8>) {
    let bytes = text.as_bytes();
    if bytes.iter().fold(false, |any, &byte| any | ((byte < 0x20) & (byte != b'\n'))) {
        return out.extend_from_slice(quote(text).as_bytes());
    }
    out.push(b'"');
    let mut start = 0;
    for at in memchr::memchr3_iter(b'"', b'\\', b'\n', bytes) {
        out.extend_from_slice(&bytes[start..at]);
        out.extend_from_slice(&[b'\\', if bytes[at] == b'\n' { b'n' } else { bytes[at] }]);
        start = at + 1;
    }
    out.extend_from_slice(&bytes[start..]);
    out.push(b'"');
}

/// Encodes row groups on any thread, for a [`ParquetSink`] to append in order.
pub struct RowGroup {
    factory: ArrowRowGroupWriterFactory,
    columns: Columns,
}

pub struct ParquetSink(SerializedFileWriter<File>);

impl ParquetSink {
    pub fn create(path: &Path, columns: Columns) -> io::Result<(ParquetSink, RowGroup)> {
        // Dictionaries and statistics of free text save nothing, and even Snappy took a sixth of a
        // whole run to save a fifth of its output.
        let properties = WriterProperties::builder()
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::None)
            .build();
        let writer = ArrowWriter::try_new(File::create(path)?, columns.schema(), Some(properties));
        let (file, factory) =
            writer.and_then(ArrowWriter::into_serialized_writer).map_err(io::Error::other)?;
        Ok((ParquetSink(file), RowGroup { factory, columns }))
    }

    pub fn append(&mut self, chunks: Vec<ArrowColumnChunk>) -> io::Result<()> {
        let mut group = self.0.next_row_group()?;
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
        group.close()?;
        Ok(())
    }

    pub fn finish(self) -> io::Result<()> {
        self.0.close()?;
        Ok(())
    }
}

/// The names of a Parquet file's columns, in order.
pub fn parquet_columns(path: &Path) -> io::Result<Vec<String>> {
    let file = ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?;
    Ok(file.schema().fields().iter().map(|field| field.name().clone()).collect())
}

impl RowGroup {
    pub fn encode(&self, batch: &Batch) -> io::Result<Vec<ArrowColumnChunk>> {
        let schema = self.columns.schema();
        // The index matters only to encrypted files. Each of our types has exactly one leaf.
        let writers = self.factory.create_column_writers(0)?;
        let columns = schema.fields().iter().zip(self.columns.arrays(batch)).zip(writers);
        let chunks = columns.map(|((field, array), mut writer)| {
            compute_leaves(field, &array)?.iter().try_for_each(|leaf| writer.write(leaf))?;
            writer.close()
        });
        Ok(chunks.collect::<Result<_, ParquetError>>()?)
    }
}

#[cfg(test)]
mod tests {
    proptest::proptest! {
        #[test]
        fn any_text_is_written_as_valid_json(text in "(\\PC|[\n\"\\\\]){0,100}[\\x00-\\x7f]?") {
            let mut written = Vec::new();
            super::write_string(&text, &mut written);
            assert_eq!(serde_json::from_slice::<String>(&written).unwrap(), text);
        }
    }
}
