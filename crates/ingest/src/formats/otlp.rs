//! OpenTelemetry's trace files, one trace a row.
//!
//! A trace's spans may lie anywhere in the file. So all are first copied to a scratch file, and
//! memory holds only where each trace has its own.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufWriter, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use evalpipe_traces::{Encoding, JsonSplitter, Trace, split_protobuf};

use super::{BATCH_BYTES, BATCH_ROWS, Job, Jobs, jobs};
use crate::bytes::{Bytes, buffered};
use crate::{BatchBuilder, DataError, MAX_ROW_BYTES, ReadOptions};

/// The first byte of a protobuf export: field 1, with a length.
const RESOURCE_TAG: u8 = 0x0a;
const LARGEST_RESOURCE: u64 = 1 << 30;

/// Text may start with the same byte, so protobuf also needs its file's ending.
pub(super) fn is_protobuf(extension: Option<&str>) -> bool {
    matches!(extension, Some("pb" | "binpb" | "protobuf" | "proto" | "otlp" | "bin"))
}

pub(super) fn open(
    file: Arc<str>,
    bytes: Bytes,
    encoding: Encoding,
    options: ReadOptions,
) -> Result<Jobs, crate::Error> {
    let mut sorter = Sorter {
        copy: BufWriter::with_capacity(1 << 20, tempfile::tempfile_in(options.scratch)?),
        length: 0,
        places: HashMap::new(),
        traces: Vec::new(),
        failure: None,
    };
    let (mut input, mut splitter) = (buffered(bytes), JsonSplitter::default());
    let fault = |message: String| DataError::in_file(&file, message);
    let unreadable = |error| DataError::unreadable(&file, error);
    loop {
        let piece = input.fill_buf().map_err(unreadable)?;
        if piece.is_empty() {
            break;
        }
        if encoding == Encoding::Json {
            let taken = piece.len();
            splitter.push(piece, |trace, span| sorter.add(trace, span));
            input.consume(taken);
        } else if let Some(resource) = next_resource(&mut input).map_err(unreadable)? {
            split_protobuf(resource, |trace, span| sorter.add(trace, span)).map_err(fault)?;
        }
        if splitter.held() > MAX_ROW_BYTES {
            return Err(
                fault(format!("has a span over the limit of {} MiB", MAX_ROW_BYTES >> 20)).into()
            );
        }
        if (options.should_stop)() {
            return Err(io::Error::from(io::ErrorKind::Interrupted).into());
        }
        sorter.failure.take().map_or(Ok(()), Err)?;
    }
    if !splitter.is_complete() {
        return Err(fault("ends in the middle of its JSON. Export it again".to_owned()).into());
    }
    let mut copy = sorter.copy.into_inner().map_err(io::Error::from)?;
    let mut traces = sorter.traces.into_iter().zip(1..);
    Ok(jobs(move || {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES
            && batch.len() < BATCH_ROWS
            && let Some((runs, number)) = traces.next()
        {
            let spans = read_runs(&mut copy, &runs)
                .map_err(|error| DataError::in_file(&file, format!("trace {number}: {error}")))?;
            bytes += spans.len();
            batch.push((number, spans));
        }
        let file = file.clone();
        Ok((!batch.is_empty()).then(|| Box::new(move || rows(file, batch, encoding)) as Job))
    }))
}

/// Copies spans, each after its length, and notes where.
struct Sorter {
    copy: BufWriter<File>,
    length: u64,
    places: HashMap<Box<str>, usize>,
    /// For each trace in the order of first appearance, the start and length of each run of its spans.
    traces: Vec<Vec<(u64, u64)>>,
    failure: Option<io::Error>,
}

impl Sorter {
    fn add(&mut self, trace: &str, span: &[u8]) {
        let written = self
            .copy
            .write_all(&(span.len() as u32).to_le_bytes())
            .and_then(|()| self.copy.write_all(span));
        self.failure = self.failure.take().or(written.err());
        let place = self.places.get(trace).copied().unwrap_or_else(|| {
            self.places.insert(trace.into(), self.traces.len());
            self.traces.push(Vec::new());
            self.traces.len() - 1
        });
        let (runs, length) = (&mut self.traces[place], 4 + span.len() as u64);
        match runs.last_mut() {
            Some((start, so_far)) if *start + *so_far == self.length => *so_far += length,
            _ => runs.push((self.length, length)),
        }
        self.length += length;
    }
}

/// The next `ResourceSpans`. The collector's file exporter puts four bytes of length before each
/// request, which are passed over.
fn next_resource(input: &mut impl Read) -> io::Result<Option<Vec<u8>>> {
    let mut byte = || {
        let mut one = [0];
        input.read_exact(&mut one).map(|()| one[0])
    };
    let invalid = || io::Error::other("it is not an OTLP export of traces in protobuf");
    match byte()? {
        RESOURCE_TAG => {}
        0..RESOURCE_TAG => return (0..3).try_for_each(|_| byte().map(drop)).map(|()| None),
        _ => return Err(invalid()),
    }
    let mut length = 0;
    for shift in (0..35).step_by(7) {
        let digit = byte()?;
        length |= u64::from(digit & 0x7f) << shift;
        if digit < 0x80 {
            break;
        }
    }
    let mut resource = Vec::new();
    input.take(length.min(LARGEST_RESOURCE)).read_to_end(&mut resource)?;
    if resource.len() as u64 != length {
        return Err(io::Error::other(
            "an export in it is cut short, or is over the limit of 1 GiB",
        ));
    }
    Ok(Some(resource))
}

fn read_runs(copy: &mut File, runs: &[(u64, u64)]) -> io::Result<Vec<u8>> {
    let length = runs.iter().map(|run| run.1).sum::<u64>();
    if length > MAX_ROW_BYTES as u64 {
        return Err(io::Error::other(format!(
            "it is over the limit of {} MiB",
            MAX_ROW_BYTES >> 20
        )));
    }
    let (mut spans, mut filled) = (vec![0; length as usize], 0);
    for &(start, length) in runs {
        copy.seek(SeekFrom::Start(start))?;
        copy.read_exact(&mut spans[filled..filled + length as usize])?;
        filled += length as usize;
    }
    Ok(spans)
}

fn rows(
    file: Arc<str>,
    traces: Vec<(u64, Vec<u8>)>,
    encoding: Encoding,
) -> Result<crate::Batch, DataError> {
    let mut builder = BatchBuilder::default();
    for (number, bytes) in traces {
        let (mut rest, mut spans) = (bytes.as_slice(), Vec::new());
        while let Some((length, after)) = rest.split_first_chunk() {
            let span;
            (span, rest) = after.split_at(u32::from_le_bytes(*length) as usize);
            spans.push(
                encoding.span(span).map_err(|fault| {
                    DataError::in_file(&file, format!("trace {number}: {fault}"))
                })?,
            );
        }
        let id = spans[0].trace.clone();
        builder.start_row(number);
        for (name, cell) in Trace::read(spans).into_row(&id) {
            let column = builder.column(name);
            builder.set(column, &cell);
        }
    }
    Ok(builder.finish(file, false))
}
