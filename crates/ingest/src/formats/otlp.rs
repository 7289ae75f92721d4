//! OpenTelemetry's trace files, one trace a row.
//!
//! A trace's spans may lie anywhere in any of the files. So a first pass finds them, and memory holds
//! only where each trace has its own.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::Arc;

use evalpipe_traces::{Encoding, JsonSplitter, Trace, split_protobuf};
use foldhash::HashMap;

use super::{BATCH_BYTES, BATCH_ROWS, Job, Jobs, jobs};
use crate::bytes::{Bytes, buffered};
use crate::{BatchBuilder, DataError, Error, MAX_ROW_BYTES, ReadOptions};

/// The first byte of a protobuf export: field 1, with a length.
const RESOURCE_TAG: u8 = 0x0a;
const LARGEST_RESOURCE: u64 = 1 << 30;

/// Text may start with the same byte, so protobuf also needs its file's ending.
pub(super) fn is_protobuf(extension: Option<&str>) -> bool {
    matches!(extension, Some("pb" | "binpb" | "protobuf" | "proto" | "otlp" | "bin"))
}

/// The traces of all of a dataset's files.
#[derive(Default)]
pub(crate) struct TraceFiles {
    protobuf: Option<Spans>,
    json: Option<Spans>,
}

impl TraceFiles {
    /// `own` is the file itself, where `bytes` are just as it has them and it is the only one.
    pub(super) fn add_protobuf(
        &mut self,
        name: Arc<str>,
        bytes: Bytes,
        own: Option<File>,
        options: ReadOptions,
    ) -> Result<(), Error> {
        let is_in_place = own.is_some();
        let spans = Spans::add_file(&mut self.protobuf, &name, own, options)?;
        let unreadable = |error| DataError::unreadable(&name, error);
        let (mut input, mut resource) = (BufReader::with_capacity(1 << 18, bytes), Vec::new());
        while !input.fill_buf().map_err(unreadable)?.is_empty() {
            let head = read_resource(&mut input, &mut resource).map_err(unreadable)?;
            if is_in_place {
                spans.end += head;
            } else {
                spans.file.write_all(&resource)?;
            }
            let start = spans.end;
            spans.end += resource.len() as u64;
            let add = |trace: &[u8], place: Range<usize>| {
                spans.add(trace, start + place.start as u64..start + place.end as u64)
            };
            split_protobuf(&resource, add).map_err(|fault| DataError::in_file(&name, fault))?;
            check_stop(options)?;
        }
        Ok(())
    }

    pub(super) fn add_json(
        &mut self,
        name: Arc<str>,
        text: Bytes,
        options: ReadOptions,
    ) -> Result<(), Error> {
        let spans = Spans::add_file(&mut self.json, &name, None, options)?;
        let (mut input, mut splitter) = (buffered(text), JsonSplitter::default());
        loop {
            let piece = input.fill_buf().map_err(|error| DataError::unreadable(&name, error))?;
            if piece.is_empty() {
                break;
            }
            let (taken, mut failure) = (piece.len(), None);
            splitter.push(piece, |trace, span| {
                failure = failure.take().or(spans.file.write_all(span).err());
                let start = spans.end;
                spans.end += span.len() as u64;
                spans.add(trace.as_bytes(), start..spans.end);
            });
            input.consume(taken);
            failure.map_or(Ok(()), Err)?;
            if splitter.held() > MAX_ROW_BYTES {
                let message = format!("has a span over the limit of {} MiB", MAX_ROW_BYTES >> 20);
                return Err(DataError::in_file(&name, message).into());
            }
            check_stop(options)?;
        }
        if !splitter.is_complete() {
            let message = "ends in the middle of its JSON. Export it again";
            return Err(DataError::in_file(&name, message).into());
        }
        Ok(())
    }

    /// A row for each trace, in the order of their first spans.
    pub(crate) fn into_jobs(self) -> Result<Jobs, Error> {
        let mut all = Vec::new();
        for (spans, encoding) in [(self.protobuf, Encoding::Protobuf), (self.json, Encoding::Json)]
        {
            all.extend(spans.map(|spans| spans.into_jobs(encoding)).transpose()?);
        }
        Ok(Box::new(all.into_iter().flatten()))
    }
}

fn check_stop(options: ReadOptions) -> io::Result<()> {
    if (options.should_stop)() { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) }
}

/// A file of spans in one encoding, and where in it each trace has its own.
struct Spans {
    /// A scratch file, or the only input, which is never written to.
    file: BufWriter<File>,
    end: u64,
    numbers: HashMap<Box<[u8]>, usize>,
    /// For each trace, its runs of adjacent spans.
    traces: Vec<Vec<Range<u64>>>,
    /// Each input's name, and the number of the first trace that begins in it.
    inputs: Vec<(Arc<str>, usize)>,
}

impl Spans {
    fn add_file<'s>(
        spans: &'s mut Option<Spans>,
        name: &Arc<str>,
        own: Option<File>,
        options: ReadOptions,
    ) -> io::Result<&'s mut Spans> {
        let spans = match spans {
            Some(spans) => spans,
            None => {
                let file = own.map_or_else(|| tempfile::tempfile_in(options.scratch), Ok)?;
                spans.insert(Spans {
                    file: BufWriter::with_capacity(1 << 20, file),
                    end: 0,
                    numbers: HashMap::default(),
                    traces: Vec::new(),
                    inputs: Vec::new(),
                })
            }
        };
        spans.inputs.push((name.clone(), spans.traces.len()));
        Ok(spans)
    }

    fn add(&mut self, trace: &[u8], span: Range<u64>) {
        let Some(&number) = self.numbers.get(trace) else {
            self.numbers.insert(trace.into(), self.traces.len());
            return self.traces.push(vec![span]);
        };
        match self.traces[number].last_mut() {
            Some(run) if run.end == span.start => run.end = span.end,
            _ => self.traces[number].push(span),
        }
    }

    fn into_jobs(self, encoding: Encoding) -> io::Result<Jobs> {
        let Spans { file, traces, inputs, .. } = self;
        let (mut file, mut traces) =
            (file.into_inner()?, traces.into_iter().enumerate().peekable());
        Ok(jobs(move || {
            let Some(&(first, _)) = traces.peek() else { return Ok(None) };
            let next_input = inputs.partition_point(|(_, start)| *start <= first);
            let (name, start) = inputs[next_input - 1].clone();
            let end = inputs.get(next_input).map_or(usize::MAX, |(_, start)| *start);
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while bytes < BATCH_BYTES
                && batch.len() < BATCH_ROWS
                && let Some((place, runs)) = traces.next_if(|(place, _)| *place < end)
            {
                let number = (place - start + 1) as u64;
                let spans = read_runs(&mut file, &runs).map_err(|error| {
                    DataError::in_file(&name, format!("trace {number}: {error}"))
                })?;
                bytes += spans.len();
                batch.push((number, spans));
            }
            Ok(Some(Box::new(move || rows(name, batch, encoding)) as Job))
        }))
    }
}

/// Reads the next `ResourceSpans`, and gives the length of what stood before it. The collector's
/// file exporter puts four bytes of length before each request, which come as an empty one.
fn read_resource(input: &mut impl Read, resource: &mut Vec<u8>) -> io::Result<u64> {
    resource.clear();
    let mut byte = || {
        let mut one = [0];
        input.read_exact(&mut one).map(|()| one[0])
    };
    match byte()? {
        RESOURCE_TAG => {}
        0..RESOURCE_TAG => return (0..3).try_for_each(|_| byte().map(drop)).map(|()| 4),
        _ => return Err(io::Error::other("it is not an OTLP export of traces in protobuf")),
    }
    let (mut length, mut head) = (0, 1);
    for shift in (0..35).step_by(7) {
        let digit = byte()?;
        (length, head) = (length | u64::from(digit & 0x7f) << shift, head + 1);
        if digit < 0x80 {
            break;
        }
    }
    input.take(length.min(LARGEST_RESOURCE)).read_to_end(resource)?;
    if resource.len() as u64 != length {
        return Err(io::Error::other(
            "an export in it is cut short, or is over the limit of 1 GiB",
        ));
    }
    Ok(head)
}

fn read_runs(file: &mut File, runs: &[Range<u64>]) -> io::Result<Vec<u8>> {
    let length = runs.iter().map(|run| run.end - run.start).sum::<u64>();
    if length > MAX_ROW_BYTES as u64 {
        return Err(io::Error::other(format!(
            "it is over the limit of {} MiB",
            MAX_ROW_BYTES >> 20
        )));
    }
    let (mut spans, mut filled) = (vec![0; length as usize], 0);
    for run in runs {
        let end = filled + (run.end - run.start) as usize;
        file.seek(SeekFrom::Start(run.start))?;
        file.read_exact(&mut spans[filled..end])?;
        filled = end;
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
        let fault = |fault: &str| DataError::in_file(&file, format!("trace {number}: {fault}"));
        let spans = encoding.run(&bytes).map_err(|message| fault(&message))?;
        let id = spans.first().ok_or_else(|| fault("it changed while it was read"))?.trace.clone();
        builder.start_row(number);
        for (name, cell) in Trace::read(spans).into_row(&id) {
            let column = builder.column(name);
            builder.set(column, &cell);
        }
    }
    Ok(builder.finish(file, false))
}
