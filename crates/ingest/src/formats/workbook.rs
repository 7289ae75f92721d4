//! Excel workbooks. Every cell is read as the text that stands for its value.

use std::fs::File;
use std::io::BufReader;
use std::sync::{Arc, mpsc};

use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx, XlsxError};

use super::Jobs;
use super::table::{self, Layout, Record, SAMPLE_RECORDS};
use crate::source::{expands_too_far, expansion_limit};
use crate::{DataError, MAX_COLUMNS, ReadOptions};

type Workbook = Xlsx<BufReader<File>>;

pub(super) fn open(file: Arc<str>, content: File, options: ReadOptions) -> Result<Jobs, DataError> {
    let unreadable =
        |error| DataError::in_file(&file, format!("cannot be read as an .xlsx workbook: {error}"));
    let stored_size = content.metadata().map_or(0, |about| about.len());
    let expanded =
        zip::ZipArchive::new(&content).ok().and_then(|archive| archive.decompressed_size());
    if expanded.is_some_and(|size| size > expansion_limit(stored_size).into()) {
        return Err(DataError::unreadable(&file, expands_too_far()));
    }
    let mut workbook = Xlsx::new(BufReader::new(content)).map_err(unreadable)?;
    let sheet = choose_sheet(&mut workbook, options)
        .map_err(|message| DataError::in_file(&file, message))?;

    // The cell reader borrows its workbook, so a thread owns both.
    let (sender, records) = mpsc::sync_channel(1024);
    let name = file.clone();
    std::thread::spawn(move || {
        if let Err(error) =
            read_sheet(&mut workbook, &sheet, |record| sender.send(Ok(record)).is_ok())
        {
            let _reader_gone = sender.send(Err(DataError::unreadable(&name, error)));
        }
    });
    table::open(file, records.into_iter(), None, options)
}

fn choose_sheet(workbook: &mut Workbook, options: ReadOptions) -> Result<String, String> {
    let listed = |names: &[String]| {
        names.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
    };
    if let Some(wanted) = options.sheet {
        let names = workbook.sheet_names();
        let found = names.iter().find(|name| name.eq_ignore_ascii_case(wanted)).cloned();
        return found
            .ok_or_else(|| format!("has no sheet `{wanted}`. Its sheets are {}", listed(&names)));
    }
    let mut fits = Vec::new();
    for sheet in workbook.sheets_metadata().to_vec() {
        let mut sample = Vec::new();
        if sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible {
            let keep = |record: Record| {
                sample.extend(record.has_content().then_some(record));
                sample.len() < SAMPLE_RECORDS
            };
            read_sheet(workbook, &sheet.name, keep)
                .map_err(|error| format!("cannot be read: {error}"))?;
        }
        if sample.len() > 1 {
            fits.push((Layout::find(&sample, options.expected).fit.known_names, sheet.name));
        }
    }
    let best = fits.iter().map(|(known, _)| *known).max().ok_or("has no rows of data")?;
    let mut names: Vec<_> =
        fits.into_iter().filter(|(known, _)| *known == best).map(|(_, name)| name).collect();
    match names.len() {
        1 => Ok(names.remove(0)),
        _ => Err(format!(
            "several sheets look like data: {}. Name one with `sheet` under [data], or `--set data.sheet=NAME`",
            listed(&names)
        )),
    }
}

/// Gives each row to `accept` until that returns false.
fn read_sheet(
    workbook: &mut Workbook,
    sheet: &str,
    mut accept: impl FnMut(Record) -> bool,
) -> Result<(), XlsxError> {
    let mut cells = workbook.worksheet_cells_reader(sheet)?;
    let mut record = Record::new(1);
    while let Some((cell, style)) = cells.next_cell_with_style_id()? {
        let (row, column) = cell.get_position();
        let line = u64::from(row) + 1;
        if line != record.line && !accept(std::mem::replace(&mut record, Record::new(line))) {
            return Ok(());
        }
        if *cell.get_value() != DataRef::Empty {
            while record.len() < (column as usize).min(MAX_COLUMNS) {
                record.push("");
            }
            let format = cells.styles().get(style).and_then(|style| style.number_format.as_ref());
            record.push(
                &text(cell.get_value(), format.map_or("", |format| &format.format_code))
                    .replace("\r\n", "\n"),
            );
        }
    }
    accept(record);
    Ok(())
}

/// Typing `50%` or `007` makes Excel keep a number and a format, so those two formats are applied.
fn text(value: &DataRef, format: &str) -> String {
    match value {
        DataRef::Float(number) if format.ends_with('%') => {
            text(&DataRef::Float(number * 100.0), "") + "%"
        }
        DataRef::Float(number) if format.len() > 1 && format.bytes().all(|byte| byte == b'0') => {
            format!("{number:0width$}", width = format.len())
        }
        DataRef::Empty => String::new(),
        DataRef::SharedString(text) => (*text).to_owned(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            text.clone()
        }
        DataRef::Int(whole) => whole.to_string(),
        // Excel shows 15 digits, so 0.1 + 0.2 is 0.3 to whoever made the file.
        DataRef::Float(number) if number.fract() != 0.0 => {
            format!("{number:.14e}").parse().unwrap_or(*number).to_string()
        }
        DataRef::Float(number) => number.to_string(),
        DataRef::Bool(truth) => truth.to_string().to_uppercase(),
        DataRef::Error(error) => error.to_string(),
        DataRef::DateTime(moment) if moment.is_duration() || moment.as_f64() < 1.0 => {
            let seconds = (moment.as_f64() * 86_400.0).round() as i64;
            format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
        }
        DataRef::DateTime(moment) => match moment.to_ymd_hms_milli() {
            (year, month, day, 0, 0, 0, _) => format!("{year:04}-{month:02}-{day:02}"),
            (year, month, day, hour, minute, second, _) => {
                format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
            }
        },
    }
}
