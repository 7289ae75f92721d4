//! One file per format. Each puts rows after a file's last, and leaves the rest as it is.

mod delimited;
mod document;
mod json;
mod parquet;
mod workbook;

use std::io::{Read, Write};
use std::path::Path;

use evalpipe_ingest::{Columns, Layout};

use crate::form::Record;

/// A file is held in memory while it grows.
const MOST_BYTES: u64 = 1 << 30;

/// The rows to add, and what is known of the file.
pub(crate) struct Growth<'a> {
    pub columns: &'a [&'a str],
    pub records: &'a [Record],
    pub layout: &'a Layout,
    /// Where the file's last row starts.
    pub last_line: Option<u64>,
    pub scratch: &'a Path,
}

/// A file's bytes, unpacked, with how to pack them again.
pub(crate) struct Content {
    bytes: Vec<u8>,
    format: Format,
    compression: Option<Compression>,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    /// Whether a new file is one list, as opposed to a row on each line.
    Json {
        is_list: bool,
    },
    /// With the separator that its name suggests.
    Delimited(u8),
    Yaml,
    Toml,
    Parquet,
    Workbook,
}

#[derive(Clone, Copy)]
enum Compression {
    Gzip,
    Zstd,
}

impl Content {
    /// `stored` is empty for a new file, whose name then says all.
    pub fn open(name: &str, stored: &[u8]) -> Result<Content, String> {
        let name = name.to_lowercase();
        let (compression, reader): (_, Box<dyn Read + '_>) = match stored {
            [0x1f, 0x8b, ..] => {
                (Some(Compression::Gzip), Box::new(flate2::read::MultiGzDecoder::new(stored)))
            }
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50, 0x2a, 0x4d, 0x18, ..] => {
                (Some(Compression::Zstd), Box::new(zstd::Decoder::new(stored).map_err(damaged)?))
            }
            [] if name.ends_with(".gz") => (Some(Compression::Gzip), Box::new(stored)),
            [] if name.ends_with(".zst") => (Some(Compression::Zstd), Box::new(stored)),
            _ => (None, Box::new(stored)),
        };
        let mut bytes = Vec::new();
        if reader.take(MOST_BYTES + 1).read_to_end(&mut bytes).map_err(damaged)? as u64 > MOST_BYTES
        {
            return Err("is over the limit of 1 GiB for adding rows. Add to another file, and name both with a glob".to_owned());
        }

        let extension = name
            .trim_end_matches(".gz")
            .trim_end_matches(".zst")
            .rsplit('.')
            .next()
            .unwrap_or_default();
        let format = match extension {
            _ if bytes.starts_with(b"PAR1") => Format::Parquet,
            _ if bytes.starts_with(b"PK\x03\x04") => Format::Workbook,
            "parquet" if bytes.is_empty() => Format::Parquet,
            "xlsx" if bytes.is_empty() => Format::Workbook,
            "json" | "jsonl" | "ndjson" => Format::Json { is_list: extension == "json" },
            "csv" => Format::Delimited(b','),
            "tsv" | "tab" => Format::Delimited(b'\t'),
            "yaml" | "yml" => Format::Yaml,
            "toml" => Format::Toml,
            _ if bytes.is_empty() => {
                return Err("a new dataset's name ends in .jsonl, .json, .csv, .tsv, .yaml, .toml, .xlsx or .parquet".to_owned());
            }
            _ if Text::decode(&bytes)?.text.trim_start().starts_with(['{', '[']) => {
                Format::Json { is_list: false }
            }
            _ => Format::Delimited(b','),
        };
        Ok(Content { bytes, format, compression })
    }

    /// Whether a row may have a column that the others lack.
    pub fn may_widen(&self) -> bool {
        matches!(self.format, Format::Json { .. } | Format::Yaml | Format::Toml)
    }

    /// For a file with no rows: the columns that its header names, if it has one.
    pub fn columns_if_empty(&self, layout: &Layout) -> Option<Columns> {
        let text = Text::decode(&self.bytes).ok()?.text;
        let names = match self.format {
            _ if text.trim().is_empty() => layout.header.clone().unwrap_or_default(),
            Format::Json { .. }
                if text.split_whitespace().flat_map(str::chars).eq("[]".chars()) =>
            {
                Vec::new()
            }
            Format::Delimited(usual)
                if layout.header.is_none() && text.trim().lines().count() == 1 =>
            {
                delimited::lone_header(&text, usual)
            }
            _ => return None,
        };
        let mut columns = Columns::default();
        names.iter().for_each(|name| columns.add_text(name));
        Some(columns)
    }

    /// The bytes to store once the rows are added.
    pub fn with(self, growth: &Growth) -> Result<Vec<u8>, String> {
        let edit = |insertion: &dyn Fn(&str) -> Result<Insertion, String>| {
            let text = Text::decode(&self.bytes)?;
            let insertion = insertion(&text.text)?;
            Ok::<_, String>(text.encode_with(insertion))
        };
        let bytes = match self.format {
            Format::Json { is_list } => edit(&|text| json::insertion(text, is_list, growth)),
            Format::Delimited(usual) => edit(&|text| delimited::insertion(text, usual, growth)),
            Format::Yaml => edit(&|text| document::in_yaml(text, growth)),
            Format::Toml => edit(&|text| document::in_toml(text, growth)),
            Format::Parquet => {
                parquet::with(&self.bytes, growth).map_err(|cause| cause.to_string())
            }
            Format::Workbook => {
                workbook::with(&self.bytes, growth).map_err(|cause| cause.to_string())
            }
        }?;
        let packed = match self.compression {
            None => return Ok(bytes),
            Some(Compression::Zstd) => zstd::encode_all(&bytes[..], 0),
            Some(Compression::Gzip) => {
                let mut encoder =
                    flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(&bytes).and_then(|()| encoder.finish())
            }
        };
        packed.map_err(|cause| cause.to_string())
    }
}

fn damaged(cause: std::io::Error) -> String {
    format!("cannot be read: {cause}")
}

/// New text, with `\n` between its lines, and where it goes.
struct Insertion {
    at: usize,
    text: String,
}

impl Insertion {
    /// Whole lines that follow the text up to `at`, whose last line may lack its end.
    fn of_lines(text: &str, at: usize, lines: &str) -> Insertion {
        let is_open = at > 0 && !text[..at].ends_with(['\n', '\r']);
        Insertion { at, text: format!("{}{lines}", if is_open { "\n" } else { "" }) }
    }
}

/// A text file, with the byte-order mark that says its encoding.
struct Text {
    mark: &'static [u8],
    text: String,
}

const UTF16_LITTLE: &[u8] = b"\xff\xfe";
const UTF16_BIG: &[u8] = b"\xfe\xff";

impl Text {
    fn decode(bytes: &[u8]) -> Result<Text, String> {
        let marks: [&'static [u8]; 3] = [b"\xef\xbb\xbf", UTF16_LITTLE, UTF16_BIG];
        let mark = marks.into_iter().find(|mark| bytes.starts_with(mark)).unwrap_or_default();
        let rest = &bytes[mark.len()..];
        let wide = |unit: fn([u8; 2]) -> u16| {
            String::from_utf16(&Vec::from_iter(rest.as_chunks().0.iter().copied().map(unit))).ok()
        };
        let text = match mark {
            UTF16_LITTLE => wide(u16::from_le_bytes),
            UTF16_BIG => wide(u16::from_be_bytes),
            _ => str::from_utf8(rest).ok().map(str::to_owned),
        };
        Ok(Text {
            mark,
            text: text.ok_or("this is not UTF-8 text. Save the file with the UTF-8 encoding")?,
        })
    }

    /// The new lines end as the file's first does.
    fn encode_with(mut self, insertion: Insertion) -> Vec<u8> {
        let is_crlf = self.text.split_once('\n').is_some_and(|(first, _)| first.ends_with('\r'));
        let added = if is_crlf {
            insertion.text.replace("\r\n", "\n").replace('\n', "\r\n")
        } else {
            insertion.text
        };
        self.text.insert_str(insertion.at, &added);
        let mut bytes = self.mark.to_vec();
        match self.mark {
            UTF16_LITTLE => bytes.extend(self.text.encode_utf16().flat_map(u16::to_le_bytes)),
            UTF16_BIG => bytes.extend(self.text.encode_utf16().flat_map(u16::to_be_bytes)),
            _ => bytes.extend(self.text.bytes()),
        }
        bytes
    }
}

/// The column in each place of a table's row, if `header` names them all.
fn places_in<'c>(header: &[String], columns: &[&'c str]) -> Option<Vec<Option<&'c str>>> {
    let place = |(at, cell): (usize, &String)| {
        let name = if cell.is_empty() { format!("column_{}", at + 1) } else { cell.clone() };
        columns.iter().copied().find(|column| *column == name)
    };
    let places = Vec::from_iter(header.iter().enumerate().map(place));
    let is_whole = columns
        .iter()
        .all(|column| places.contains(&Some(*column)) || column.starts_with("column_"));
    is_whole.then_some(places)
}

/// A value as a table's cell holds it. A list is joined if the layout splits that column.
fn cell_text(record: &Record, column: &str, layout: &Layout) -> String {
    let separator = layout.split.iter().find(|(name, _)| evalpipe_core::same_name(name, column));
    match (record.get(column).and_then(evalpipe_core::Cell::from_json), separator) {
        (Some(cell), Some((_, separator))) => cell.texts().join(separator.as_str()),
        (cell, _) => cell.map(|cell| cell.as_str().to_owned()).unwrap_or_default(),
    }
}
