//! Excel workbooks. Every cell is read as the text that stands for its value.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;
use std::sync::{Arc, mpsc};

use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx, XlsxError};
use evalpipe_core::interface;

use super::table::{Layout, Record, SAMPLE_RECORDS};
use super::{Jobs, archive, table};
use crate::contain::contain;
use crate::expansion::Expansion;
use crate::{DataError, MAX_COLUMNS, MAX_ROW_BYTES, ReadOptions};

/// Rows that wait to be taken. A row may be large, and a reader far ahead gains nothing.
const WAITING_ROWS: usize = 256;

struct Workbook {
    file: Arc<str>,
    content: Xlsx<BufReader<File>>,
    /// A text is stored once, however many cells hold it.
    expansion: Expansion,
    /// For each row, the columns whose formulas have no value.
    uncalculated: HashMap<u32, Vec<u32>>,
}

pub(super) fn open(file: Arc<str>, content: File, options: ReadOptions) -> Result<Jobs, DataError> {
    let (mut workbook, sheet) = contain(&file, || {
        let size = content.metadata().map_or(0, |about| about.len());
        let findings = archive::check(&file, &content, size)?;
        let content = Xlsx::new(BufReader::new(content)).map_err(|error| {
            let remedy = "Save it as .xlsx or CSV, or unpack it if it is a zip archive";
            DataError::in_file(&file, format!("is no .xlsx workbook ({error}). {remedy}"))
        })?;
        let mut workbook = Workbook {
            file: file.clone(),
            content,
            expansion: Expansion::of(size),
            uncalculated: HashMap::new(),
        };
        let sheet = choose_sheet(&mut workbook, options)?;
        if findings.has_formulas {
            workbook.uncalculated =
                uncalculated(&mut workbook, &sheet, findings.awaits_calculation)
                    .map_err(|error| DataError::damaged(&file, error))?;
        }
        workbook.expansion = Expansion::of(size);
        Ok((workbook, sheet))
    })?;

    // The cell reader borrows its workbook, so a thread owns both.
    let (sender, records) = mpsc::sync_channel(WAITING_ROWS);
    let name = file.clone();
    std::thread::spawn(move || {
        let send = |record| sender.send(Ok(record)).is_ok();
        if let Err(error) = contain(&name, || read_sheet(&mut workbook, &sheet, send)) {
            // The reader may have gone.
            let _ = sender.send(Err(error));
        }
    });
    table::open(file, records.into_iter(), None, options)
}

fn choose_sheet(workbook: &mut Workbook, options: ReadOptions) -> Result<String, DataError> {
    let file = workbook.file.clone();
    let fault = |message: String| DataError::in_file(&file, message);
    let listed = |names: &[String]| {
        names.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
    };
    if let Some(wanted) = options.layout.sheet.as_deref() {
        let names = workbook.content.sheet_names();
        let found = names.iter().find(|name| name.eq_ignore_ascii_case(wanted)).cloned();
        return found.ok_or_else(|| {
            fault(format!("has no sheet `{wanted}`. Its sheets are {}", listed(&names)))
        });
    }
    let mut sheets = workbook.content.sheets_metadata().to_vec();
    sheets.retain(|sheet| {
        sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible
    });
    let mut fits = Vec::new();
    for sheet in &sheets {
        let mut sample = Vec::new();
        read_sheet(workbook, &sheet.name, |record| {
            sample.extend(record.has_content().then_some(record));
            sample.len() < SAMPLE_RECORDS
        })?;
        let known = Layout::find(&sample, options.expected).fit.known_names;
        // Under a lone header there may be formulas without values, which deserve their own error.
        if sample.len() > 1 || known > 0 {
            fits.push(((sample.len() > 1, known), sheet.name.clone()));
        }
    }
    let best = fits.iter().map(|(fit, _)| *fit).max();
    let mut names: Vec<_> =
        fits.into_iter().filter(|(fit, _)| Some(*fit) == best).map(|(_, name)| name).collect();
    match names.len() {
        0 => Err(fault("has no rows of data".into())),
        1 => Ok(names.remove(0)),
        _ => Err(fault(format!(
            "several sheets look like data: {}. Name one with {}{}",
            listed(&names),
            if interface::Interface::current() == interface::Interface::Evaluate {
                ""
            } else {
                "`sheet` under [data], or "
            },
            interface::option_with("set", "data.sheet=NAME")
        ))),
    }
}

/// Libraries that write workbooks do not calculate them: openpyxl stores no value, XlsxWriter a 0.
fn uncalculated(
    workbook: &mut Workbook,
    sheet: &str,
    awaits_calculation: bool,
) -> Result<HashMap<u32, Vec<u32>>, XlsxError> {
    let mut cells = workbook.content.worksheet_cells_reader(sheet)?;
    let mut found = HashMap::<_, Vec<_>>::new();
    while let Some(cell) = cells.next_cell_with_formula_metadata()? {
        let has_no_value = match cell.value {
            DataRef::Empty => true,
            DataRef::Float(number) => awaits_calculation && number == 0.0,
            DataRef::DateTime(moment) => awaits_calculation && moment.as_f64() == 0.0,
            _ => false,
        };
        if cell.formula.is_some() && has_no_value {
            found.entry(cell.pos.0).or_default().push(cell.pos.1);
        }
    }
    Ok(found)
}

fn no_value(sheet: &str, column: u32, line: u64) -> String {
    let places = std::iter::successors(Some(column), |rest| (rest / 26).checked_sub(1));
    let letters = Vec::from_iter(places.map(|rest| char::from(b'A' + (rest % 26) as u8)));
    format!(
        "cell {}{line} of `{sheet}` is a formula that was never calculated. Open the workbook in \
         Excel or LibreOffice and save it; or, if it is text that starts with `=`, write it as text",
        String::from_iter(letters.iter().rev())
    )
}

/// Gives each row to `accept` until that returns false.
fn read_sheet(
    workbook: &mut Workbook,
    sheet: &str,
    mut accept: impl FnMut(Record) -> bool,
) -> Result<(), DataError> {
    let Workbook { file, content, expansion, uncalculated } = workbook;
    let damaged = |error| DataError::damaged(file, error);
    let mut cells = content.worksheet_cells_reader(sheet).map_err(damaged)?;
    let mut record = Record::new(0);
    while let Some((cell, style)) = cells.next_cell_with_style_id().map_err(damaged)? {
        let (row, column) = cell.get_position();
        let line = u64::from(row) + 1;
        if line != record.line {
            if !accept(std::mem::replace(&mut record, Record::new(line))) {
                return Ok(());
            }
            let columns = uncalculated.get(&row).into_iter().flatten().take(MAX_COLUMNS);
            record.faults = columns.map(|&at| (at as usize, no_value(sheet, at, line))).collect();
        }
        if *cell.get_value() != DataRef::Empty {
            while record.len() < (column as usize).min(MAX_COLUMNS) {
                record.push("");
            }
            let format = cells.styles().get(style).and_then(|style| style.number_format.as_ref());
            let text = text(cell.get_value(), format.map_or("", |format| &format.format_code));
            expansion.add(text.len() as u64).map_err(|error| DataError::unreadable(file, error))?;
            record.push(&text.replace("\r\n", "\n"));
            if record.bytes() > MAX_ROW_BYTES {
                return Err(DataError::row_too_large(file, line));
            }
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
