//! Finding the rows of a run that hold some text, as a reader sees it.
//!
//! A pattern is run over the stored bytes, where JSON may have escaped the text. A cell that it finds
//! there is then decoded and checked, so that no key, `null` or escape counts as text.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use evalpipe_analysis::ScoredRun;
use evalpipe_core::{Cell, Error, Result};
use evalpipe_ingest::{Column, parse_json_row};
use evalpipe_store::{RESULTS_JSONL, Results, RowText};
use rayon::prelude::*;
use regex::bytes::Regex;
use serde_json::Value as Json;

const LONGEST_SEARCH: usize = 200;
/// Few enough for their text to stay in the processor's cache.
const ROWS_AT_ONCE: usize = 512;

/// Some words in any letter case, with any white space between them.
pub struct Search {
    plain: Regex,
    /// Also matches them as JSON may spell them.
    escaped: Regex,
}

impl Search {
    pub fn new(text: &str) -> Result<Search> {
        if text.chars().count() > LONGEST_SEARCH {
            return Err(Error::Input(format!("search for at most {LONGEST_SEARCH} characters")));
        }
        let pattern = |word: &dyn Fn(&str) -> String, gap: &str| {
            let words = Vec::from_iter(text.split_whitespace().map(word));
            Regex::new(&format!("(?i){}", words.join(gap)))
                .map_err(|error| Error::Input(error.to_string()))
        };
        let escaped_word = |word: &str| word.chars().map(spellings).collect();
        Ok(Search {
            plain: pattern(&regex::escape, r"\s+")?,
            escaped: pattern(&escaped_word, r"(?:\s|\\+[nrt]|\\+u00a0)+")?,
        })
    }

    pub fn is_in(&self, text: &str) -> bool {
        self.plain.is_match(text.as_bytes())
    }

    /// For each row, whether any of its values has the words.
    pub fn rows(&self, side: &ScoredRun) -> Result<Vec<bool>> {
        match &side.table.text {
            RowText::Lines(ends) => self.in_lines(&side.run.folder.join(RESULTS_JSONL), ends),
            RowText::Objects(results) => self.in_batches(results),
        }
    }

    fn is_in_cell(&self, cell: &Cell) -> bool {
        match cell {
            Cell::Text(text) if !text.contains('\\') => self.is_in(text),
            _ => cell
                .structure()
                .map_or_else(|| self.is_in(cell.as_str()), |value| self.is_in_value(&value)),
        }
    }

    fn is_in_value(&self, value: &Json) -> bool {
        match value {
            Json::Null => false,
            Json::String(text) => self.is_in(text),
            Json::Array(items) => items.iter().any(|item| self.is_in_value(item)),
            Json::Object(fields) => fields.values().any(|field| self.is_in_value(field)),
            other => self.is_in(&other.to_string()),
        }
    }

    fn in_batches(&self, results: &Results) -> Result<Vec<bool>> {
        let of_part = |part| {
            let batch = results.texts(part)?;
            let mut found = vec![false; batch.len()];
            for column in &batch.columns {
                self.in_column(column, &mut found);
            }
            Ok(found)
        };
        let parts = (0..results.parts().len()).into_par_iter().map(of_part);
        Ok(parts.collect::<Result<Vec<_>>>()?.concat())
    }

    fn in_column(&self, column: &Column, found: &mut [bool]) {
        let (bytes, ends) = (column.values.value_data(), &column.values.value_offsets()[1..]);
        let (mut from, mut row) = (0, 0);
        while let Some(hit) = self.escaped.find_at(bytes, from) {
            let Some(ahead) = ends[row..].iter().position(|&end| end as usize > hit.start()) else {
                break;
            };
            row += ahead;
            from = ends[row] as usize;
            let is_plain =
                !column.is_json && hit.end() <= from && !column.values.value(row).contains('\\');
            found[row] = found[row]
                || is_plain
                || column.cell(row).is_some_and(|cell| self.is_in_cell(&cell));
        }
    }

    /// `ends` has where each line of the file ends.
    fn in_lines(&self, path: &Path, ends: &[u64]) -> Result<Vec<bool>> {
        let mut found = vec![false; ends.len()];
        let parts =
            found.par_chunks_mut(ROWS_AT_ONCE).zip(ends.par_chunks(ROWS_AT_ONCE)).enumerate();
        let searched = parts.try_for_each_init(Vec::new, |lines, (part, (found, part_ends))| {
            let start = (part * ROWS_AT_ONCE).checked_sub(1).map_or(0, |above| ends[above]);
            lines.resize((part_ends[part_ends.len() - 1] - start) as usize, 0);
            let mut file = File::open(path)?;
            file.seek(SeekFrom::Start(start))?;
            file.read_exact(lines)?;
            let mut from = 0;
            for (found, end) in found.iter_mut().zip(part_ends) {
                let line = &lines[from..(end - start) as usize];
                from += line.len();
                *found = self.escaped.is_match(line)
                    && parse_json_row(&String::from_utf8_lossy(line)).is_ok_and(|cells| {
                        cells
                            .iter()
                            .filter_map(|(_, cell)| cell.as_ref())
                            .any(|cell| self.is_in_cell(cell))
                    });
            }
            Ok::<_, std::io::Error>(())
        });
        searched.map_err(evalpipe_store::Error::reading(path))?;
        Ok(found)
    }
}

/// A pattern for the character itself, and for its escapes in either case.
fn spellings(character: char) -> String {
    let itself = regex::escape(&character.to_string());
    if matches!(character, '"' | '\\' | '/') {
        return format!(r"\\*{itself}");
    }
    if character.is_ascii() {
        return itself;
    }
    let escape = |text: String| {
        String::from_iter(text.encode_utf16().map(|unit| format!(r"\\+u{unit:04x}")))
    };
    let [lower, upper] =
        [character.to_lowercase().collect(), character.to_uppercase().collect()].map(escape);
    format!("(?:{itself}|{lower}|{upper})")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_is_searched_as_it_reads() {
        for (text, json, is_found) in [
            ("über", r#"["\u00dcber"]"#, true),
            ("a/b \"c\"", r#"{"k": "a\/b\n\"c\""}"#, true),
            ("end. the", r#""The end.\n\nThe start""#, true),
            ("😀", r#"["\ud83d\ude00"]"#, true),
            ("12", "[112]", true),
            ("nthe", r#"["a\nThe"]"#, false),
            ("null", "[null]", false),
            ("key", r#"{"key": 1}"#, false),
        ] {
            let search = Search::new(text).unwrap();
            let found = search.escaped.is_match(json.as_bytes())
                && search.is_in_cell(&Cell::from_raw(json).unwrap());
            assert_eq!(found, is_found, "{text} in {json}");
        }
    }
}
