//! One file per format. Each turns a source into jobs, and each job makes one batch.

mod archive;
mod arrow_json;
mod delimited;
mod document;
mod json;
mod json_row;
mod otlp;
mod parquet;
mod table;
mod workbook;

use std::fs::File;
use std::io;
use std::io::Seek;
use std::path::PathBuf;
use std::sync::Arc;

use self::otlp::TraceFiles;
use crate::bytes::{Bytes, decode, peek};
use crate::{Batch, DataError, Error, Layout, ReadOptions, Source};

pub use document::{line_of_item, yaml_to_json};
pub use json_row::{parse_json_row, parse_json_rows};

/// A batch ends at either size. Small enough for the cache, large enough to hide its overheads.
const BATCH_BYTES: usize = 1 << 20;
const BATCH_ROWS: usize = 8192;

/// How much text is examined to tell its layout.
const SAMPLE_BYTES: u64 = 1 << 18;

/// Whatever part of making a batch can run in parallel with reading the next.
pub(crate) type Job = Box<dyn FnOnce() -> Result<Batch, DataError> + Send>;
pub(crate) type Jobs = Box<dyn Iterator<Item = Result<Job, Error>>>;

/// The jobs of each source in turn. Traces come last, since one may lie in several files.
pub(crate) fn read_all(
    sources: Vec<Source>,
    options: ReadOptions,
    mut run: impl FnMut(Jobs) -> Result<(), Error>,
) -> Result<(), Error> {
    let (mut traces, is_alone) = (TraceFiles::default(), sources.len() == 1);
    for source in sources {
        run(open(source, is_alone, &mut traces, options)?)?;
    }
    run(traces.into_jobs()?)
}

/// The content decides the format. The extension only settles what text could be either.
fn open(
    mut source: Source,
    is_alone: bool,
    traces: &mut TraceFiles,
    options: ReadOptions,
) -> Result<Jobs, Error> {
    let name: Arc<str> = source.name.as_str().into();
    if let Some(rows) = source.rows.take() {
        check_layout(&name, options.layout, Format::Json)?;
        return Ok(document::of_rows(name, rows.into_iter()));
    }
    let unreadable = |error| DataError::unreadable(&name, error);
    let (bytes, path) = source.open().map_err(unreadable)?;
    let (magic, bytes) = peek(bytes, 4).map_err(unreadable)?;
    match magic.as_slice() {
        b"PAR1" => {
            check_layout(&name, options.layout, Format::Parquet)?;
            return Ok(parquet::open(
                name.clone(),
                seekable(bytes, path, options).map_err(unreadable)?,
            )?);
        }
        b"PK\x03\x04" => {
            check_layout(&name, options.layout, Format::Workbook)?;
            return Ok(workbook::open(
                name.clone(),
                seekable(bytes, path, options).map_err(unreadable)?,
                options,
            )?);
        }
        [0xd0, 0xcf, 0x11, 0xe0] => {
            let message = "is an old or password-protected Excel file. Save it as a plain .xlsx";
            return Err(DataError::in_file(&name, message).into());
        }
        _ => {}
    }
    let lower = name.to_lowercase();
    let extension = lower.trim_end_matches(".gz").trim_end_matches(".zst").rsplit('.').next();
    if otlp::is_protobuf(extension) && magic.first().is_some_and(|&byte| byte <= b'\n') {
        check_layout(&name, options.layout, Format::Parquet)?;
        let own = path.filter(|_| is_alone).map(File::open).transpose().map_err(unreadable)?;
        traces.add_protobuf(name, bytes, own, options)?;
        return Ok(jobs(|| Ok(None)));
    }
    let (sample, text) = peek(decode(bytes), SAMPLE_BYTES).map_err(unreadable)?;
    if sample.iter().take(4).any(|&byte| byte == 0) {
        return Err(DataError::not_utf8(&name, 1).into());
    }
    if let Some(syntax) = extension.and_then(document::Syntax::of_extension) {
        check_layout(&name, options.layout, Format::Json)?;
        return Ok(document::open(name, text, syntax, options.layout.rows.as_deref())?);
    }
    if options.layout.rows.is_none() && evalpipe_traces::is_json_export(&sample) {
        check_layout(&name, options.layout, Format::Json)?;
        traces.add_json(name, text, options)?;
        return Ok(jobs(|| Ok(None)));
    }
    let looks_like_json = matches!(sample.trim_ascii_start().first(), Some(b'{' | b'['));
    let separator = match extension {
        Some("json" | "jsonl" | "ndjson") => None,
        Some("csv") => Some(b','),
        Some("tsv" | "tab") => Some(b'\t'),
        _ => (!looks_like_json).then_some(b','),
    };
    check_layout(
        &name,
        options.layout,
        if separator.is_some() { Format::Delimited } else { Format::Json },
    )?;
    Ok(match (separator, &options.layout.rows) {
        (Some(separator), _) => delimited::open(name, &sample, text, separator, options)?,
        (None, Some(path)) => json::open_within(name, text, path)?,
        (None, None) => json::open(name, &sample, text),
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Json,
    Delimited,
    Parquet,
    Workbook,
}

/// Refuses a key that this format would ignore.
fn check_layout(file: &str, layout: &Layout, format: Format) -> Result<(), DataError> {
    let (key, meant_for) = match format {
        _ if layout.sheet.is_some() && format != Format::Workbook => ("sheet", "a workbook"),
        _ if layout.rows.is_some() && format != Format::Json => {
            ("rows", "a JSON, YAML or TOML document")
        }
        Format::Json | Format::Parquet if layout.header.is_some() => {
            ("header", "a CSV file or a workbook")
        }
        _ => return Ok(()),
    };
    Err(DataError::in_file(
        file,
        format!("is not {meant_for}, so `{key}` under [data] does not apply. Remove it"),
    ))
}

fn seekable(mut bytes: Bytes, path: Option<PathBuf>, options: ReadOptions) -> io::Result<File> {
    if let Some(path) = path {
        return File::open(path);
    }
    let mut copy = tempfile::tempfile_in(options.scratch)?;
    io::copy(&mut bytes, &mut copy)?;
    copy.rewind()?;
    Ok(copy)
}

/// Jobs from a function that gives the next one, until it gives none or fails.
fn jobs(mut next: impl FnMut() -> Result<Option<Job>, DataError> + 'static) -> Jobs {
    Box::new(std::iter::from_fn(move || next().map_err(Error::from).transpose()))
}
