//! CSV, TSV and their relatives.

use super::{Growth, Insertion, cell_text, places_in};

/// How far down the header may be.
const FIRST_RECORDS: usize = 100;

pub(super) fn insertion(text: &str, usual: u8, growth: &Growth) -> Result<Insertion, String> {
    let mut lines = String::new();
    let (separator, places) = if text.trim().is_empty() {
        if growth.layout.header.is_none() {
            lines = line(growth.columns.iter().map(|name| (*name).to_owned()), usual);
        }
        (usual, growth.columns.iter().copied().map(Some).collect())
    } else {
        let of_separator = |separator| {
            let mut records = first_records(text, separator).into_iter();
            let header = match &growth.layout.header {
                Some(names) => records
                    .any(|record| record.len() == names.len())
                    .then(|| places_in(names, growth.columns))?,
                None => records.find_map(|record| places_in(&record, growth.columns)),
            };
            Some((separator, header?))
        };
        separators(text, usual)
            .find_map(of_separator)
            .ok_or("its header cannot be found, so rows cannot be added to it")?
    };
    for record in growth.records {
        let cell = |column: &Option<&str>| {
            column.map(|column| cell_text(record, column, growth.layout)).unwrap_or_default()
        };
        lines += &line(places.iter().map(cell), separator);
    }
    Ok(Insertion::of_lines(text, text.len(), &lines))
}

/// The names in a file that has only its header.
pub(super) fn lone_header(text: &str, usual: u8) -> Vec<String> {
    let readings =
        separators(text, usual).filter_map(|separator| first_records(text, separator).pop());
    let mut names = readings.max_by_key(Vec::len).unwrap_or_default();
    names.retain(|name| !name.is_empty());
    names
}

/// The one that the file declares, and then the likeliest first.
fn separators(text: &str, usual: u8) -> impl Iterator<Item = u8> {
    let declared = match text.trim_start_matches('"').as_bytes() {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', separator, ..] => Some(*separator),
        _ => None,
    };
    declared.into_iter().chain([usual, b',', b'\t', b';', b'|'])
}

fn first_records(text: &str, separator: u8) -> Vec<Vec<String>> {
    let reader = csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    // After a separator and a space, the quotes are still on a name.
    let names = |record: csv::StringRecord| {
        record.iter().map(|cell| cell.trim().trim_matches('"').to_owned()).collect()
    };
    reader.into_records().map_while(Result::ok).take(FIRST_RECORDS).map(names).collect()
}

fn line(cells: impl Iterator<Item = String>, separator: u8) -> String {
    let written = |cell: String| {
        // With a space in front, a spreadsheet shows a user's text and does not compute it.
        let is_formula = cell.starts_with(['=', '+', '-', '@']) && cell.parse::<f64>().is_err();
        let cell = if is_formula { format!(" {cell}") } else { cell };
        // Any separator is quoted, since readers guess which one a file uses.
        let needs_quotes = cell.starts_with(' ')
            || cell.contains(['"', '\n', '\r', ',', ';', '\t', '|', char::from(separator)]);
        if needs_quotes { format!("\"{}\"", cell.replace('"', "\"\"")) } else { cell }
    };
    Vec::from_iter(cells.map(written)).join(&char::from(separator).to_string()) + "\n"
}
