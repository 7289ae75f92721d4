//! Batches kept in an unnamed file, which disappears with the process however that ends.

use std::io;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{ArrayRef, RecordBatch, UInt64Array};
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::extension::Json;
use arrow_schema::{ArrowError, DataType, Field, Schema};
use evalpipe_core::SPANS;
use tempfile::SpooledTempFile;

use crate::{Batch, Column};

/// Below this size a spool stays in memory, which spares a small run its files.
const IN_MEMORY: usize = 1 << 20;
/// A level of zstd.
const QUICK: i32 = -1;
/// A damaged batch may claim any length.
const LARGEST_BATCH: u64 = 1 << 32;

pub struct Spool {
    file: Mutex<SpooledTempFile>,
    parts: Vec<Range<u64>>,
}

impl Spool {
    /// `folder` should be on a real disk; the system's temporary folder is often in memory.
    pub fn new(folder: &Path) -> Self {
        let file = tempfile::spooled_tempfile_in(IN_MEMORY, folder);
        Spool { file: Mutex::new(file), parts: Vec::new() }
    }

    /// A batch as an Arrow stream of its own, without the file that it came from. Separate from
    /// `push` so that it can run in parallel.
    pub fn encode(batch: &Batch) -> io::Result<Vec<u8>> {
        let mut fields = vec![Field::new("line", DataType::UInt64, false)];
        let mut arrays: Vec<ArrayRef> = vec![Arc::new(UInt64Array::from(batch.lines.clone()))];
        for column in &batch.columns {
            let field = Field::new(&column.name, DataType::Utf8, true);
            fields.push(if column.is_json {
                field.with_extension_type(Json::default())
            } else {
                field
            });
            arrays.push(Arc::new(column.values.clone()));
        }
        let write = || -> Result<_, ArrowError> {
            let record = RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?;
            let bytes = Vec::with_capacity(record.get_array_memory_size() + 4096);
            let mut writer = StreamWriter::try_new(bytes, record.schema_ref())?;
            writer.write(&record)?;
            writer.into_inner()
        };
        let stream = write().map_err(io::Error::other)?;
        // Spans repeat their chat at every call, so to compress them takes less time than to write them.
        if batch.column(SPANS).is_some() {
            zstd::bulk::compress(&stream, QUICK)
        } else {
            Ok(stream)
        }
    }

    pub fn push(&mut self, encoded: &[u8]) -> io::Result<()> {
        let start = self.parts.last().map_or(0, |part| part.end);
        let file = self.file.get_mut().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(start))?;
        file.write_all(encoded)?;
        self.parts.push(start..start + encoded.len() as u64);
        Ok(())
    }

    /// How many parts have been pushed.
    pub fn parts(&self) -> usize {
        self.parts.len()
    }

    pub fn bytes(&self, part: usize) -> io::Result<Vec<u8>> {
        let place = &self.parts[part];
        let mut bytes = Vec::with_capacity((place.end - place.start) as usize);
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(place.start))?;
        (&mut *file).take(place.end - place.start).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn get(&self, part: usize) -> io::Result<Batch> {
        Spool::decode(self.bytes(part)?)
    }

    /// The reverse of [`Spool::encode`].
    pub fn decode(bytes: impl Into<Buffer>) -> io::Result<Batch> {
        let mut bytes = bytes.into();
        if let Ok(Some(length)) = zstd::zstd_safe::get_frame_content_size(&bytes) {
            bytes = zstd::bulk::decompress(&bytes, length.min(LARGEST_BATCH) as usize)?.into();
        }
        let decoded = StreamDecoder::new().decode(&mut bytes);
        let record = decoded.map_err(io::Error::other)?.ok_or(io::ErrorKind::UnexpectedEof)?;
        let schema = record.schema_ref();
        let columns =
            schema.fields().iter().zip(record.columns()).skip(1).map(|(field, array)| Column {
                name: field.name().clone(),
                is_json: field.extension_type_name().is_some(),
                values: array.as_string().clone(),
            });
        Ok(Batch {
            lines: record.column(0).as_primitive::<UInt64Type>().values().to_vec(),
            columns: columns.collect(),
            ..Batch::default()
        })
    }
}
