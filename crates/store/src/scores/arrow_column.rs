//! Reading one score from `scores.arrow`.
//!
//! Arrow's reader loads every column of a batch, whichever are wanted. So the batches' headers say
//! where a column's arrays lie, and just those bytes are read.

use std::error::Error as Cause;
use std::fs::File;
use std::io;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use arrow_ipc::reader::read_footer_length;
use arrow_ipc::{root_as_footer, root_as_message};
use arrow_schema::{DataType, Schema};

use crate::{Error, Result, ScoreColumn};

/// The footer's length and the file's closing mark.
const TRAILER: usize = 10;
/// What stands before a batch's header: a mark, and the header's length.
const HEADER_START: usize = 8;
const DAMAGED: &str = "it is damaged";

#[derive(Clone, Debug)]
pub(crate) struct ArrowColumn {
    pub name: String,
    pub width: usize,
    file: Arc<Seen>,
    batches: Vec<Place>,
}

#[derive(Debug)]
struct Seen {
    path: PathBuf,
    version: Version,
    /// Held open, so that a baseline outlasts being pruned or replaced while a run goes on.
    held: Mutex<Option<File>>,
}

type Version = (u64, Option<SystemTime>);

/// Where a batch's arrays start in the file.
#[derive(Clone, Debug)]
struct Place {
    rows: Range<usize>,
    states: u64,
    numbers: u64,
    counts: u64,
}

impl ArrowColumn {
    pub fn let_go(&self) {
        self.file.held.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    pub fn rows(&self) -> usize {
        self.batches.last().map_or(0, |last| last.rows.end)
    }

    pub fn read(&self, rows: Range<usize>, width: usize) -> Result<ScoreColumn> {
        let read = || -> Result<_, Box<dyn Cause>> {
            let held = self.file.held.lock().unwrap_or_else(PoisonError::into_inner);
            let file =
                held.as_ref().map_or_else(|| File::open(&self.file.path), File::try_clone)?;
            if version(&file)? != self.file.version {
                return Err("it was changed while in use. Run the command again".into());
            }
            let mut column = ScoreColumn::with_capacity(rows.len(), width);
            for place in &self.batches {
                let overlap = rows.start.max(place.rows.start)..rows.end.min(place.rows.end);
                if !overlap.is_empty() {
                    let skipped = overlap.start - place.rows.start;
                    let array = |start: u64, size: usize| {
                        read_at(&file, start + (skipped * size) as u64, overlap.len() * size)
                    };
                    column.extend_from_bytes(
                        &array(place.states, 1)?,
                        &array(place.numbers, 8)?,
                        &array(place.counts, 4 * width)?,
                    );
                }
            }
            Ok(column)
        };
        read().map_err(Error::reading(&self.file.path))
    }

    /// The score columns of an open file that has this schema.
    pub(crate) fn all_in(
        file: &File,
        path: &Path,
        schema: &Schema,
    ) -> Result<Vec<ArrowColumn>, Box<dyn Cause>> {
        let held = Mutex::new(Some(file.try_clone()?));
        let seen = Arc::new(Seen { path: path.to_owned(), version: version(file)?, held });
        let length = seen.version.0;
        // The header's numbers are checked against the file's length before memory is taken for them.
        let within = |start: i64, size: i64| {
            let (start, size) = (u64::try_from(start).ok()?, u64::try_from(size).ok()?);
            (start + size <= length).then_some((start, size as usize))
        };
        let bytes = |start: i64, size: i64| -> Result<_, Box<dyn Cause>> {
            let (start, size) = within(start, size).ok_or(DAMAGED)?;
            Ok(read_at(file, start, size)?)
        };
        let trailer_start = length as i64 - TRAILER as i64;
        let trailer = bytes(trailer_start, TRAILER as i64)?.try_into().map_err(|_| DAMAGED)?;
        let footer_size = read_footer_length(trailer)? as i64;
        let footer = bytes(trailer_start - footer_size, footer_size)?;

        let (mut columns, mut first) = (Vec::<ArrowColumn>::new(), 0);
        for block in root_as_footer(&footer).map_err(|_| DAMAGED)?.recordBatches().ok_or(DAMAGED)? {
            let header = bytes(block.offset(), block.metaDataLength().into())?;
            let message = header.get(HEADER_START..).and_then(|bytes| root_as_message(bytes).ok());
            let batch =
                message.and_then(|message| message.header_as_record_batch()).ok_or(DAMAGED)?;
            let body = block.offset() + header.len() as i64;
            within(body, block.bodyLength()).ok_or(DAMAGED)?;
            let rows = usize::try_from(batch.length())?;
            let mut buffers = batch.buffers().ok_or(DAMAGED)?.iter();
            let mut places = Vec::<(&str, usize, Place)>::new();
            for field in schema.fields() {
                // A field's values are its last buffer, after its bitmap and any offsets or inner bitmap.
                let is_plain = field.data_type().is_primitive();
                let buffer = buffers.nth(if is_plain { 1 } else { 2 }).ok_or(DAMAGED)?;
                let start_of = |row_size: usize| {
                    let (start, size) =
                        within(body.checked_add(buffer.offset())?, buffer.length())?;
                    (Some(size) == rows.checked_mul(row_size)).then_some(start)
                };
                let (kind, name) = field.name().split_once(':').unwrap_or_default();
                match (kind, field.data_type(), places.last_mut().filter(|last| last.0 == name)) {
                    ("state", ..) => {
                        let (rows, states) = (first..first + rows, start_of(1).ok_or(DAMAGED)?);
                        places.push((name, 0, Place { rows, states, numbers: 0, counts: 0 }));
                    }
                    ("number", _, Some((.., place))) => {
                        place.numbers = start_of(8).ok_or(DAMAGED)?
                    }
                    ("counts", DataType::FixedSizeList(_, size), Some((_, width, place))) => {
                        *width = usize::try_from(*size)?;
                        place.counts = start_of(4 * *width).ok_or(DAMAGED)?;
                    }
                    ("number" | "counts", ..) => return Err(DAMAGED.into()),
                    _ => {}
                }
            }
            for (position, (name, width, place)) in places.into_iter().enumerate() {
                if place.numbers == 0 {
                    return Err(DAMAGED.into());
                }
                if position == columns.len() {
                    let (name, file) = (name.to_owned(), seen.clone());
                    columns.push(ArrowColumn { name, width, file, batches: Vec::new() });
                }
                columns[position].batches.push(place);
            }
            first += rows;
        }
        Ok(columns)
    }
}

fn version(file: &File) -> io::Result<Version> {
    file.metadata().map(|about| (about.len(), about.modified().ok()))
}

pub(crate) fn read_at(mut file: &File, start: u64, size: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; size];
    if size > 0 {
        file.seek(SeekFrom::Start(start))?;
        file.read_exact(&mut bytes)?;
    }
    Ok(bytes)
}
