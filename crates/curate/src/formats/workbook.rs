//! Excel workbooks. Only the rows of one sheet change, so formats, formulas and other sheets stay.

use std::error::Error;
use std::io::{Cursor, Read, Write};

use calamine::{Reader, Xlsx};
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use super::{Growth, cell_text, places_in};

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Archive<'a> = ZipArchive<Cursor<&'a [u8]>>;

/// In UTF-16 units.
const LONGEST_CELL: usize = 32_767;
const UNUSUAL: &str = "it is not laid out as Excel's workbooks are, so rows cannot be added to it";

pub(super) fn with(bytes: &[u8], growth: &Growth) -> Result<Vec<u8>> {
    if bytes.is_empty() {
        let mut workbook = rust_xlsxwriter::Workbook::new();
        workbook.add_worksheet().write_row(0, 0, growth.columns.iter().copied())?;
        return with(&workbook.save_to_buffer()?, growth);
    }
    let (sheet, places, last_row) = find_table(bytes, growth)?;
    let mut archive = ZipArchive::new(Cursor::new(bytes))?;
    let part = part_of(&mut archive, &sheet)?;
    let xml = with_rows(read(&mut archive, &part)?, &places, last_row, growth)?;

    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    for index in 0..archive.len() {
        let file = archive.by_index_raw(index)?;
        if file.name_raw() == part.as_bytes() {
            writer.start_file(&part, SimpleFileOptions::default())?;
            writer.write_all(xml.as_bytes())?;
        } else {
            writer.raw_copy_file(file)?;
        }
    }
    Ok(writer.finish()?.into_inner())
}

/// The sheet that has the columns, the column in each of its places, and its last row that has a value.
fn find_table<'c>(
    bytes: &[u8],
    growth: &Growth<'c>,
) -> Result<(String, Vec<Option<&'c str>>, u32)> {
    let mut workbook = Xlsx::new(Cursor::new(bytes))?;
    let is_meant = |name: &String| {
        growth.layout.sheet.as_ref().is_none_or(|sheet| sheet.eq_ignore_ascii_case(name))
    };
    for name in workbook.sheet_names().into_iter().filter(is_meant) {
        let cells = workbook.worksheet_range(&name)?;
        let Some(((_, left), (bottom, _))) = cells.start().zip(cells.end()) else { continue };
        let as_header = |row: &[calamine::Data]| {
            let names = row.iter().map(|cell| cell.to_string().trim().to_owned());
            places_in(
                &Vec::from_iter(std::iter::repeat_n(String::new(), left as usize).chain(names)),
                growth.columns,
            )
        };
        let places = match &growth.layout.header {
            Some(names) => places_in(names, growth.columns),
            None => cells.rows().find_map(as_header),
        };
        if let Some(places) = places {
            return Ok((name, places, bottom + 1));
        }
    }
    Err(UNUSUAL.into())
}

fn read(archive: &mut Archive, part: &str) -> Result<String> {
    let mut text = String::new();
    archive.by_name(part)?.read_to_string(&mut text)?;
    Ok(text)
}

/// The name in the archive of the sheet's XML.
fn part_of(archive: &mut Archive, sheet: &str) -> Result<String> {
    let mut lookup = |part: &str, [key, value, wanted]: [&str; 3]| -> Result<String> {
        let text = read(archive, part)?;
        let document = roxmltree::Document::parse(&text)?;
        let mut nodes = document.descendants().filter(|node| node.attribute(key) == Some(value));
        let found =
            nodes.find_map(|node| node.attributes().find(|attribute| attribute.name() == wanted));
        Ok(found.ok_or(UNUSUAL)?.value().to_owned())
    };
    let id = lookup("xl/workbook.xml", ["name", sheet, "id"])?;
    let target = lookup("xl/_rels/workbook.xml.rels", ["Id", &id, "Target"])?;
    Ok(target.strip_prefix('/').map_or_else(|| format!("xl/{target}"), str::to_owned))
}

/// The new rows follow `last_row`, in place of any rows there that have only a format.
fn with_rows(
    mut xml: String,
    places: &[Option<&str>],
    last_row: u32,
    growth: &Growth,
) -> Result<String> {
    let new_last = last_row + growth.records.len() as u32;
    let (replaced, dimension, namespace) = {
        let document = roxmltree::Document::parse(&xml)?;
        let child = |name: &str| {
            document.root_element().children().find(|node| node.tag_name().name() == name)
        };
        let rows = Vec::from_iter(
            child("sheetData").ok_or(UNUSUAL)?.children().filter(|node| node.is_element()),
        );
        let end_of = |last: u32| {
            let is_within = |row: &&roxmltree::Node| {
                row.attribute("r")
                    .and_then(|number| number.parse().ok())
                    .is_none_or(|number: u32| number <= last)
            };
            rows.iter().rfind(is_within).map(|row| row.range().end).ok_or(UNUSUAL)
        };
        let namespace = document.root_element().tag_name().namespace().ok_or(UNUSUAL)?.to_owned();
        (
            end_of(last_row)?..end_of(new_last)?,
            child("dimension").map(|node| node.range()),
            namespace,
        )
    };
    if xml[replaced.clone()].contains("f>") {
        return Err(
            "there are formulas below its rows. Move them, so that rows can be added".into()
        );
    }

    let mut rows = String::new();
    for (record, number) in growth.records.iter().zip(last_row + 1..) {
        rows += &format!(r#"<row xmlns="{namespace}" r="{number}">"#);
        for (at, column) in
            places.iter().enumerate().filter_map(|(at, column)| Some((at, (*column)?)))
        {
            let (text, place) =
                (cell_text(record, column, growth.layout), format!("{}{number}", letters(at)));
            if text.encode_utf16().count() > LONGEST_CELL {
                return Err(format!(
                    "a new row's `{column}` is longer than a workbook's cell may be. Use JSON Lines"
                )
                .into());
            }
            // A spreadsheet rounds a longer number.
            if record.get(column).is_some_and(|value| value.is_number()) && text.len() <= 15 {
                rows += &format!(r#"<c r="{place}"><v>{text}</v></c>"#);
            } else if !text.is_empty() {
                rows += &format!(
                    r#"<c r="{place}" t="inlineStr"><is><t xml:space="preserve">{}</t></is></c>"#,
                    escaped(&text)
                );
            }
        }
        rows += "</row>";
    }
    xml.replace_range(replaced, &rows);
    // Some readers stop at the size that the sheet declares.
    if let Some(dimension) = dimension {
        xml.replace_range(
            dimension,
            &format!(
                r#"<dimension xmlns="{namespace}" ref="A1:{}{new_last}"/>"#,
                letters(places.len() - 1)
            ),
        );
    }
    Ok(xml)
}

fn letters(column: usize) -> String {
    rust_xlsxwriter::column_number_to_name(column as u16)
}

fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for (at, c) in text.char_indices() {
        let looks_escaped =
            || text[at..].starts_with("_x") && text.as_bytes().get(at + 6) == Some(&b'_');
        match c {
            '&' => escaped += "&amp;",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '\n' | '\t' => escaped.push(c),
            _ if c < ' ' || matches!(c, '\u{fffe}' | '\u{ffff}') || looks_escaped() => {
                escaped += &format!("_x{:04X}_", u32::from(c))
            }
            _ => escaped.push(c),
        }
    }
    escaped
}
