//! One JSON object to one row, with every value spelled as it was.

use std::borrow::Cow;
use std::fmt;

use evalpipe_core::{Cell, excerpt, within_nesting};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::batch::{repeated_key, too_many_columns};
use crate::{Batch, BatchBuilder, MAX_COLUMNS};

/// The cells of one line of JSON Lines, in order. The error says what is wrong with it.
pub fn parse_json_row(text: &str) -> Result<Vec<(String, Option<Cell<'static>>)>, String> {
    with_entries(text.trim(), 1, |entries| {
        if entries.len() > MAX_COLUMNS {
            return Err(too_many_columns());
        }
        let mut cells: Vec<(String, _)> = Vec::with_capacity(entries.len());
        for (Key(name), raw) in entries {
            if cells.iter().any(|(known, _)| known == name) {
                return Err(repeated_key(name));
            }
            let value = Some(cell(raw.get())?).filter(|_| raw.get() != "null");
            cells.push((name.to_string(), value.map(Cell::into_owned)));
        }
        Ok(cells)
    })
}

/// Lines of JSON Lines as one batch, a row for each.
pub fn parse_json_rows<'a>(lines: impl IntoIterator<Item = &'a str>) -> Result<Batch, String> {
    let mut builder = BatchBuilder::default();
    lines.into_iter().zip(1..).try_for_each(|(text, line)| add_row(&mut builder, text, line))?;
    Ok(builder.finish("".into(), false))
}

pub(super) fn add_row(builder: &mut BatchBuilder, text: &str, line: u64) -> Result<(), String> {
    with_entries(text, line, |entries| {
        if !entries.is_empty() {
            builder.start_row(line);
        }
        entries.iter().try_for_each(|(Key(name), raw)| builder.set_checked(name, &cell(raw.get())?))
    })
}

fn with_entries<T>(
    text: &str,
    line: u64,
    take: impl FnOnce(&[(Key, &RawValue)]) -> Result<T, String>,
) -> Result<T, String> {
    if !text.starts_with('{') {
        return Err(format!(
            "each row must be a JSON object in braces; found `{}`",
            excerpt(text, 40)
        ));
    }
    let mended;
    let entries: Entries = match serde_json::from_str(text) {
        Ok(entries) => entries,
        Err(error) => {
            mended = without_non_finite(text.trim_end_matches(','));
            serde_json::from_str(&mended).map_err(|_| explain(&error, text, line))?
        }
    };
    let is_column = |raw: &RawValue| {
        raw.get().strip_prefix('{').is_some_and(|inside| inside.trim_start().starts_with("\"0\":"))
    };
    if entries.0.len() > 1 && entries.0.iter().all(|(_, raw)| is_column(raw)) {
        return Err(
            "this holds whole columns, not a row. From pandas, save with `orient=\"records\"`"
                .to_owned(),
        );
    }
    take(&entries.0)
}

/// The cell for any valid JSON value. An explicit `null` is kept, so that the output has it too.
pub(super) fn cell(raw: &str) -> Result<Cell<'_>, String> {
    if !raw.starts_with(['[', '{']) {
        return Ok(Cell::from_raw(raw).unwrap_or(Cell::Json(Cow::Borrowed("null"))));
    }
    within_nesting(raw)?;
    Ok(Cell::Json(
        outside_strings(raw, |part, out| out.extend(part.split_ascii_whitespace())).into(),
    ))
}

/// Python writes a missing number as `NaN`, which JSON does not have.
fn without_non_finite(text: &str) -> String {
    outside_strings(text, |part, out| {
        *out +=
            &part.replace("-Infinity", "null").replace("Infinity", "null").replace("NaN", "null");
    })
}

/// Copies JSON text, with the parts between its strings rewritten.
fn outside_strings(text: &str, rewrite: impl Fn(&str, &mut String)) -> String {
    let (mut out, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(open) = rest.find('"') {
        rewrite(&rest[..open], &mut out);
        let mut escaped = false;
        let close = rest.bytes().skip(open + 1).position(|byte| {
            let closes = byte == b'"' && !escaped;
            escaped = byte == b'\\' && !escaped;
            closes
        });
        let end = close.map_or(rest.len(), |close| open + close + 2);
        out += &rest[open..end];
        rest = &rest[end..];
    }
    rewrite(rest, &mut out);
    out
}

fn explain(error: &serde_json::Error, text: &str, first_line: u64) -> String {
    if error.is_eof() {
        let end = &text[text.floor_char_boundary(text.len().saturating_sub(30))..];
        return format!(
            "the JSON is cut off after `{}`. Complete the row or remove it",
            excerpt(end, 40)
        );
    }
    let cause = error.to_string();
    let cause = cause.split(" at line ").next().unwrap_or_default();
    let line = text.split('\n').nth(error.line().saturating_sub(1)).unwrap_or(text);
    let near = excerpt(&line[line.floor_char_boundary(error.column().saturating_sub(15))..], 40);
    let place = match error.line() {
        0 | 1 => format!("column {}", error.column()),
        further => format!("line {}", first_line + further as u64 - 1),
    };
    format!("invalid JSON at {place}, near `{near}`: {cause}")
}

struct Entries<'a>(Vec<(Key<'a>, &'a RawValue)>);

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Deserialize<'de> for Entries<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Entries(Vec::with_capacity(8)))
    }
}

impl<'de> Visitor<'de> for Entries<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
