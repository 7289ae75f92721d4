//! Tables as people lay them out: titles above the header, empty rows, a totals row below.

use std::sync::{Arc, Once};

use evalpipe_core::{Cell, Role, excerpt, same_name};

use super::{BATCH_BYTES, BATCH_ROWS, Job, Jobs, jobs};
use crate::batch::too_many_columns;
use crate::{BatchBuilder, DataError, MAX_COLUMNS, ReadOptions};

/// How many rows with content are examined to find the header.
pub(super) const SAMPLE_RECORDS: usize = 40;

/// One row of cells, before anything is known about their meaning.
#[derive(Debug)]
pub(super) struct Record {
    pub line: u64,
    /// Each cell that has no value, with the reason. That matters only where the cell is read.
    pub faults: Vec<(usize, String)>,
    text: String,
    ends: Vec<usize>,
}

impl Record {
    pub fn new(line: u64) -> Self {
        Record { line, faults: Vec::new(), text: String::new(), ends: Vec::new() }
    }

    pub fn push(&mut self, cell: &str) {
        self.text += cell;
        self.ends.push(self.text.len());
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> {
        self.ends.iter().scan(0, |start, &end| Some(&self.text[std::mem::replace(start, end)..end]))
    }

    pub fn has_content(&self) -> bool {
        !self.text.trim().is_empty() || !self.faults.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    /// Whether a cell with line breaks reaches this later line of the file.
    pub fn continues_on(&self, line: u64) -> bool {
        self.line < line && line <= self.line + self.text.matches('\n').count() as u64
    }

    fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells().map(str::trim).filter(|cell| !cell.is_empty())
    }

    /// A few short marks, with nothing under the first column or any that evalpipe reads.
    fn is_units(&self, header: &Record, expected: &[String]) -> bool {
        let mut filled = self
            .cells()
            .zip(header.cells())
            .enumerate()
            .filter(|(_, (cell, _))| !cell.trim().is_empty());
        self.faults.is_empty()
            && header.filled().any(|name| is_known(name, expected))
            && filled.all(|(column, (cell, name))| {
                column > 0 && cell.len() <= 12 && !is_known(name, expected)
            })
    }

    /// A word for "total", then only numbers, and gaps where the header has text columns.
    fn is_totals(&self, width: usize) -> bool {
        let words = ["total", "totals", "sum", "grand total"];
        let mut filled = self.filled();
        filled.next().is_some_and(|first| {
            words.iter().any(|word| same_name(first.trim_end_matches(':'), word))
        }) && filled.all(|cell| !cell.contains(char::is_alphabetic))
            && self.filled().count() < width
    }
}

fn is_known(name: &str, expected: &[String]) -> bool {
    Role::ALL.iter().flat_map(|role| role.column_names()).any(|known| same_name(known, name))
        || expected.iter().any(|known| same_name(known, name))
}

pub(super) struct Layout {
    /// The header's position among the records.
    pub header: usize,
    /// How much this looks like a table of ours; the greater is the likelier.
    pub fit: Fit,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Fit {
    pub known_names: usize,
    several_columns: bool,
    rows_as_wide: usize,
}

impl Fit {
    /// Whether it has a known name, and all these rows, the header first, have the same columns.
    pub fn is_regular(self, rows: usize) -> bool {
        self.known_names > 0 && self.several_columns && rows > 1 && self.rows_as_wide == rows
    }
}

impl Layout {
    pub fn find(records: &[Record], expected: &[String]) -> Layout {
        let is_known = |cell: &&str| is_known(cell, expected);
        let known: Vec<_> =
            records.iter().map(|record| record.filled().filter(is_known).count()).collect();
        let filled: Vec<_> = records.iter().map(|record| record.filled().count()).collect();
        let frequency =
            |count: &usize| (filled.iter().filter(|other| *other == count).count(), *count);
        let usual = filled.iter().copied().max_by_key(frequency).unwrap_or(0);
        // pandas leaves the header of its index column empty.
        let unnamed_index = |at: usize| records[at].cells().next() == Some("") && filled[at] > 1;
        let is_full = |at: usize| filled[at] + usize::from(unnamed_index(at)) >= usual;

        let first = |test: &dyn Fn(usize) -> bool| (0..records.len()).find(|&at| test(at));
        let header = first(&|at| known[at] >= 2 || (known[at] == 1 && is_full(at)))
            .filter(|&at| known[at] >= 2 || (0..at).all(|above| !is_full(above)))
            .or_else(|| first(&|at| is_full(at) || (known[at] == 1 && filled[at] > 1)))
            .unwrap_or(0);
        let fit = records.get(header).map(|names| Fit {
            known_names: known[header],
            several_columns: names.len() > 1,
            rows_as_wide: records[header..]
                .iter()
                .filter(|record| record.len() == names.len())
                .count(),
        });
        Layout { header, fit: fit.unwrap_or_default() }
    }
}

/// `separator` is given for text files, where a row of another width means that cells have shifted.
pub(super) fn open(
    file: Arc<str>,
    records: impl Iterator<Item = Result<Record, DataError>> + 'static,
    separator: Option<char>,
    options: ReadOptions,
) -> Result<Jobs, DataError> {
    let mut records = records.filter(|record| record.as_ref().map_or(true, Record::has_content));
    let mut sample = records.by_ref().take(SAMPLE_RECORDS).collect::<Result<Vec<_>, _>>()?;
    if sample.is_empty() {
        return Ok(jobs(|| Ok(None)));
    }
    let (names, below) = match &options.layout.header {
        Some(names) => {
            let mut record = Record::new(0);
            for name in names {
                record.push(name);
            }
            // A file that has these very names in its first row needs them only once.
            let has_names = sample[0].len() == names.len()
                && sample[0].cells().zip(names).all(|(a, b)| same_name(a, b));
            (record, sample.split_off(has_names.into()))
        }
        None => find_header(&file, sample, options.expected),
    };
    let header = Arc::new(Header::new(file, &names, &below, separator, options.expected)?);

    let mut records = below.into_iter().map(Ok).chain(records).peekable();
    Ok(jobs(move || {
        let (mut chunk, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES && chunk.len() < BATCH_ROWS {
            let Some(record) = records.next().transpose()? else { break };
            if records.peek().is_none() && record.is_totals(header.names.len()) {
                tracing::warn!(
                    "{}: line {} is a totals row, and is left out",
                    header.file,
                    record.line
                );
                break;
            }
            bytes += record.text.len() + record.len();
            chunk.push(record);
        }
        let header = header.clone();
        Ok((!chunk.is_empty()).then(|| Box::new(move || header.batch(&chunk)) as Job))
    }))
}

/// The header, and the records of the sample that follow it.
fn find_header(file: &str, mut sample: Vec<Record>, expected: &[String]) -> (Record, Vec<Record>) {
    let position = Layout::find(&sample, expected).header;
    let mut below = sample.split_off(position + 1);
    let header = sample.swap_remove(position);
    if below.first().is_some_and(|first| first.is_units(&header, expected)) {
        tracing::warn!("{file}: line {} is a row of units, and is left out", below.remove(0).line);
    }
    if position > 0 {
        tracing::warn!(
            "{file}: the header is on line {}; the rows above it are left out",
            header.line
        );
    }
    (header, below)
}

struct Header {
    file: Arc<str>,
    line: u64,
    /// Up to the last named column. An unnamed one before it is empty.
    names: Vec<String>,
    /// With the empty cells that trailing separators add.
    widest: usize,
    /// For each of `names`, whether it is a role or the pipeline names it.
    is_read: Vec<bool>,
    has_warned: Once,
    separator: Option<char>,
}

impl Header {
    fn new(
        file: Arc<str>,
        record: &Record,
        below: &[Record],
        separator: Option<char>,
        expected: &[String],
    ) -> Result<Self, DataError> {
        if let Some((_, fault)) = record.faults.first() {
            return Err(DataError::at(&file, record.line, fault));
        }
        let mut names: Vec<String> = record.cells().map(|name| name.trim().to_owned()).collect();
        while names.pop_if(|name| name.is_empty()).is_some() {}
        if names.len() > MAX_COLUMNS {
            return Err(DataError::at(&file, record.line, too_many_columns()));
        }
        for (position, name) in names.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            if let Some(first) = names[..position].iter().position(|earlier| earlier == name) {
                let (first, second) = (first + 1, position + 1);
                let message = format!(
                    "the header has `{name}` twice, in columns {first} and {second}. Rename one"
                );
                return Err(DataError::at(&file, record.line, message));
            }
        }
        let narrowest_row = below.iter().map(Record::len).min().unwrap_or(0);
        Ok(Header {
            file,
            line: record.line,
            is_read: names.iter().map(|name| is_known(name, expected)).collect(),
            has_warned: Once::new(),
            names,
            widest: record.len().max(narrowest_row),
            separator,
        })
    }

    fn check(&self, record: &Record) -> Result<(), String> {
        for (column, fault) in &record.faults {
            if self.is_read.get(*column) == Some(&true) {
                return Err(fault.clone());
            }
            self.has_warned.call_once(|| tracing::warn!("{}: {fault}", self.file));
        }
        let named = || self.names.iter().map(String::as_str).filter(|name| !name.is_empty());
        if record.filled().eq(named()) && self.names.len() > 1 {
            return Err(format!("this row repeats the header of line {}. Remove it", self.line));
        }
        let Some(separator) = self.separator else { return Ok(()) };
        let (found, wanted) = (record.len(), self.names.len());
        if found < wanted
            || found > self.widest
            || record.cells().skip(wanted).any(|cell| !cell.trim().is_empty())
        {
            let remedy = match found < wanted {
                true => {
                    "Add the missing cells, or put quotes around a cell that holds a line break"
                        .to_owned()
                }
                false => format!("Put quotes around a cell that holds {separator:?}"),
            };
            let row = excerpt(&record.cells().collect::<Vec<_>>().join(&separator.to_string()), 60);
            return Err(format!(
                "the row has {found} cells, but the header has {wanted}: `{row}`. {remedy}"
            ));
        }
        Ok(())
    }

    fn batch(&self, records: &[Record]) -> Result<crate::Batch, DataError> {
        let mut builder = BatchBuilder::default();
        let mut register = |name: &String| (!name.is_empty()).then(|| builder.column(name));
        let columns: Vec<_> = self.names.iter().map(&mut register).collect();
        for record in records {
            let fault = |message| DataError::at(&self.file, record.line, message);
            self.check(record).map_err(fault)?;
            if record.text.trim().is_empty() {
                continue;
            }
            builder.start_row(record.line);
            for (position, text) in
                record.cells().enumerate().filter(|(_, text)| !text.trim().is_empty())
            {
                match columns.get(position) {
                    Some(&Some(column)) => builder.set(column, &Cell::from(text)),
                    _ => builder
                        .set_checked(&format!("column_{}", position + 1), &text.into())
                        .map_err(fault)?,
                }
            }
        }
        Ok(builder.finish(self.file.clone(), true))
    }
}
