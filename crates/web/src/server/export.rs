//! The selected rows as a spreadsheet, in which text stays text and never becomes a formula.

use std::fs::File;
use std::io::{Read, Seek, Write};

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use evalpipe_analysis::ScoredRun;
use evalpipe_core::{Cell, Env, Error, Result};
use rust_xlsxwriter::{Format, Workbook};
use serde::Deserialize;

use super::app::App;
use super::feedback::labels_on;
use super::selection::Selection;

const ROWS_AT_ONCE: usize = 1024;
const SHEET_ROWS: usize = 1_048_575;
/// A cell holds 32,767 UTF-16 units.
const LONGEST_CELL: usize = 32_700;
/// A spreadsheet rounds a longer whole number, such as an id.
const MOST_DIGITS: usize = 15;
const XLSX: &str = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet";

struct Sheet<'a> {
    side: &'a ScoredRun,
    rows: Vec<usize>,
    columns: Vec<String>,
    env: &'a Env,
}

#[derive(Deserialize)]
pub struct Request {
    #[serde(flatten)]
    selection: Selection,
    #[serde(default)]
    format: String,
}

pub fn export(app: &App, id: &str, Request { selection, format }: Request) -> Result<Response> {
    let side = app.side(id)?;
    let selected = selection.select(app, &side, &labels_on(app, &side)?)?;
    let rows = selected.at(0..selected.total());
    // Sorted rows are read one by one, which is quickest from a file of lines.
    let scratch = app.project.store.scratch()?;
    let folder = tempfile::tempdir_in(&scratch)?;
    let side = ScoredRun::load(side.run.with_files(folder.path())?)?;
    // A line has no key for a cell that is absent, so the Parquet file is asked.
    let path = side.run.folder.join(evalpipe_store::RESULTS_PARQUET);
    let columns =
        evalpipe_ingest::parquet_columns(&path).map_err(evalpipe_store::Error::reading(&path))?;
    let sheet = Sheet { side: &side, rows, columns, env: &app.project.env };
    let mut file = tempfile::tempfile_in(&scratch)?;
    let kind = match format.as_str() {
        "csv" => sheet.csv(&mut file).map(|()| "text/csv; charset=utf-8"),
        "xlsx" => sheet.xlsx(&mut file, &scratch).map(|()| XLSX),
        _ => Err(Error::Input("give `format=csv` or `format=xlsx`".to_owned())),
    }?;
    file.rewind()?;
    let chunks = std::iter::from_fn(move || {
        let mut chunk = Vec::new();
        let read = (&mut file).take(1 << 18).read_to_end(&mut chunk);
        read.map(|length| (length > 0).then_some(chunk)).transpose()
    });
    let name = format!("attachment; filename=\"{}.{format}\"", side.run.summary.id);
    let headers = [(header::CONTENT_TYPE, kind.to_owned()), (header::CONTENT_DISPOSITION, name)];
    Ok((headers, Body::from_stream(futures::stream::iter(chunks))).into_response())
}

impl Sheet<'_> {
    fn each_row(&self, mut write: impl FnMut(Vec<Option<Cell>>) -> Result<()>) -> Result<()> {
        for rows in self.rows.chunks(ROWS_AT_ONCE) {
            for row in self.side.run.rows(&self.side.table, rows.iter().copied())? {
                let cell = |name: &String| {
                    let cell = row.columns().find(|(column, _)| column == name)?.1?;
                    Some(match cell {
                        Cell::Text(text) => Cell::Text(self.env.redact(text)),
                        Cell::Json(raw) => Cell::Json(self.env.redact(raw)),
                    })
                };
                write(self.columns.iter().map(cell).collect())?;
            }
        }
        Ok(())
    }

    fn csv(&self, file: &mut File) -> Result<()> {
        // Without the mark, Excel reads UTF-8 as its local encoding.
        file.write_all("\u{feff}".as_bytes())?;
        // Where semicolons separate cells, one in unquoted text would start a new cell.
        let mut writer =
            csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(file);
        writer.write_record(self.columns.iter().map(|name| no_formula(name))).map_err(failed)?;
        self.each_row(|cells| {
            let texts = cells.iter().map(|cell| no_formula(cell.as_ref().map_or("", Cell::as_str)));
            writer.write_record(texts).map_err(failed)
        })?;
        Ok(writer.flush()?)
    }

    fn xlsx(&self, file: &mut File, scratch: &std::path::Path) -> Result<()> {
        if self.rows.len() > SHEET_ROWS {
            return Err(Error::Input(format!(
                "a sheet holds {SHEET_ROWS} rows. Filter them, or export CSV"
            )));
        }
        let mut workbook = Workbook::new();
        workbook.set_tempdir(scratch).map_err(failed)?;
        let sheet = workbook.add_worksheet_with_constant_memory().map_err(failed)?;
        sheet.set_freeze_panes(1, 0).map_err(failed)?;
        for (name, column) in self.columns.iter().zip(0..) {
            sheet
                .write_string_with_format(0, column, fitted(name), &Format::new().set_bold())
                .map_err(failed)?;
        }
        let mut line = 0;
        self.each_row(|cells| {
            line += 1;
            for (cell, column) in cells.iter().zip(0..) {
                let Some(cell) = cell else { continue };
                let text = cell.as_str();
                let is_exact = matches!(cell, Cell::Json(_))
                    && (text.len() <= MOST_DIGITS || text.contains('.'));
                match text.parse().ok().filter(|number: &f64| is_exact && number.is_finite()) {
                    Some(number) => sheet.write_number(line, column, number),
                    None => sheet.write_string(line, column, fitted(text)),
                }
                .map_err(failed)?;
            }
            Ok(())
        })?;
        workbook.save_to_writer(file).map_err(failed)
    }
}

/// A leading apostrophe keeps a spreadsheet from computing the cell.
fn no_formula(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        || text.starts_with(['\t', '\r']);
    let is_number = text.parse().is_ok_and(f64::is_finite);
    if is_formula && !is_number { format!("'{text}") } else { text.to_owned() }
}

fn fitted(text: &str) -> String {
    let mut units = 0;
    let fits = |character: &char| {
        units += character.len_utf16();
        units <= LONGEST_CELL
    };
    evalpipe_report::view::shortened(text, text.chars().take_while(fits).count())
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::Internal(format!("cannot write the spreadsheet: {cause}"))
}
