//! Filtering, searching and sorting a run's rows without holding their text.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};

use evalpipe_analysis::ScoredRun;
use evalpipe_core::{Error, Result};
use evalpipe_store::{RESULTS_JSONL, Results, RowText, ScoreColumn, State};
use rayon::prelude::*;
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use super::app::lock;

const LONGEST_SEARCH: usize = 200;
/// Few enough for their text to stay in the processor's cache.
const ROWS_AT_ONCE: usize = 512;

/// As a form sends it: an empty field filters nothing.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Selection {
    q: String,
    /// What `state`, `min` and `max` are about. Without it, any score may meet them.
    metric: String,
    state: String,
    min: String,
    max: String,
    /// `COLUMN=VALUE`.
    slice: String,
    sort: String,
    order: String,
    pub page: usize,
    pub format: String,
}

/// The latest search, which paging and sorting ask for again.
#[derive(Default)]
pub struct Searches(Mutex<Option<(String, Arc<Vec<bool>>)>>);

impl Selection {
    /// How many rows match, and the numbers of those at these places in the order.
    pub fn rows(
        &self,
        side: &ScoredRun,
        searches: &Searches,
        places: Range<usize>,
    ) -> Result<(usize, Vec<usize>)> {
        let matching = self.matching(side, searches)?;
        let total = matching.len();
        let places = places.start.min(total)..places.end.min(total);
        if self.sort.is_empty() || places.is_empty() {
            return Ok((total, matching[places].to_vec()));
        }
        let (column, sign) = (
            side.require_metric(&self.sort)?.1.scores()?,
            if self.order == "desc" { -1.0 } else { 1.0 },
        );
        // Rows without a number come last in either direction.
        let key = |row| column.get(row).map_or(f64::INFINITY, |value| sign * value + 0.0);
        let mut keyed = Vec::from_iter(matching.into_iter().map(|row| (key(row), row)));
        let order = |a: &(f64, usize), b: &(f64, usize)| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1));
        keyed.select_nth_unstable_by(places.end - 1, order);
        keyed[..places.end].select_nth_unstable_by(places.start, order);
        let page = &mut keyed[places];
        page.sort_unstable_by(order);
        Ok((total, page.iter().map(|(_, row)| *row).collect()))
    }

    fn matching(&self, side: &ScoredRun, searches: &Searches) -> Result<Vec<usize>> {
        let mut rows = Vec::from_iter(0..side.table.rows());
        if !self.q.trim().is_empty() {
            let found = searches.find(side, self.q.trim())?;
            rows.retain(|&row| found[row]);
        }
        if !self.slice.is_empty() {
            let slice = side.table.slices.iter().find_map(|slice| {
                let value = self.slice.strip_prefix(&slice.column)?.strip_prefix('=')?;
                Some((slice, slice.values.iter().position(|other| other == value)? as u32))
            });
            rows.retain(|&row| slice.is_some_and(|(slice, code)| slice.codes[row] == code));
        }
        let (min, max) = (bound(&self.min)?, bound(&self.max)?);
        let states: &[State] = match self.state.as_str() {
            "" => &[],
            "scored" => &[State::Number, State::Label],
            "skipped" => &[State::Skipped, State::Withheld],
            "failed" => &[State::Failed],
            other => {
                return Err(Error::Input(format!("`{other}` is not scored, skipped or failed")));
            }
        };
        if min.or(max).is_some() || !states.is_empty() {
            let names = match self.metric.as_str() {
                "" => Vec::from_iter(evalpipe_report::view::score_names(&side.run.summary)),
                name => vec![name],
            };
            let meets = |column: &ScoreColumn, row: usize| {
                (states.is_empty() || states.contains(&column.states[row]))
                    && min.is_none_or(|min| column.get(row).is_some_and(|score| score >= min))
                    && max.is_none_or(|max| column.get(row).is_some_and(|score| score <= max))
            };
            let mut is_met = vec![false; side.table.rows()];
            for name in names {
                let column = side.require_metric(name)?.1.scores()?;
                rows.iter().for_each(|&row| is_met[row] |= meets(&column, row));
            }
            rows.retain(|&row| is_met[row]);
        }
        Ok(rows)
    }
}

fn bound(text: &str) -> Result<Option<f64>> {
    let parse =
        || text.trim().parse().map_err(|_| Error::Input(format!("`{text}` is not a number")));
    (!text.trim().is_empty()).then(parse).transpose()
}

impl Searches {
    /// For each row, whether any of its values has the text, in any letter case.
    fn find(&self, side: &ScoredRun, text: &str) -> Result<Arc<Vec<bool>>> {
        if text.chars().count() > LONGEST_SEARCH {
            return Err(Error::Input(format!("search for at most {LONGEST_SEARCH} characters")));
        }
        let key = format!("{} {:?} {text}", side.run.summary.id, side.run.summary.ended);
        if let Some((_, found)) = lock(&self.0).as_ref().filter(|(known, _)| *known == key) {
            return Ok(found.clone());
        }
        let found = match &side.table.text {
            RowText::Lines(ends) => search_lines(&side.run.folder.join(RESULTS_JSONL), ends, text)?,
            RowText::Objects(results) => search_batches(results, text)?,
        };
        Ok(lock(&self.0).insert((key, Arc::new(found))).1.clone())
    }
}

fn search_batches(results: &Results, text: &str) -> Result<Vec<bool>> {
    let plain = Regex::new(&format!("(?i){}", regex::escape(text)))
        .map_err(|error| Error::Input(error.to_string()))?;
    let in_json = pattern(text)?;
    let of_part = |part| {
        let batch = results.texts(part)?;
        let mut found = vec![false; batch.len()];
        for column in &batch.columns {
            let (bytes, ends) = (column.values.value_data(), &column.values.value_offsets()[1..]);
            let mut from = 0;
            while let Some(hit) =
                if column.is_json { &in_json } else { &plain }.find_at(bytes, from)
            {
                let row = ends.partition_point(|&end| end as usize <= hit.start());
                let Some(&end) = ends.get(row) else { break };
                // A match may also run on into the next row's cell.
                let rest = bytes.get(hit.end()..end as usize);
                found[row] |= rest.is_some_and(|rest| !column.is_json || !is_in_key(rest));
                from = if found[row] { end as usize } else { hit.start() + 1 };
            }
        }
        Ok(found)
    };
    Ok((0..results.parts().len())
        .into_par_iter()
        .map(of_part)
        .collect::<Result<Vec<_>>>()?
        .concat())
}

/// `ends` has where each line of the file ends.
fn search_lines(path: &Path, ends: &[u64], text: &str) -> Result<Vec<bool>> {
    let pattern = pattern(text)?;
    let mut found = vec![false; ends.len()];
    let parts = found.par_chunks_mut(ROWS_AT_ONCE).zip(ends.par_chunks(ROWS_AT_ONCE)).enumerate();
    let searched = parts.try_for_each_init(Vec::new, |lines, (part, (found, part_ends))| {
        let start = (part * ROWS_AT_ONCE).checked_sub(1).map_or(0, |above| ends[above]);
        lines.resize((part_ends[part_ends.len() - 1] - start) as usize, 0);
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(start))?;
        file.read_exact(lines)?;
        let mut from = 0;
        while let Some(hit) = pattern.find_at(lines, from) {
            let row = part_ends.partition_point(|end| end - start <= hit.start() as u64);
            let line_end = (part_ends[row] - start) as usize;
            found[row] = !is_in_key(lines.get(hit.end()..line_end).unwrap_or_default());
            from = if found[row] { line_end } else { hit.end() };
        }
        Ok::<_, std::io::Error>(())
    });
    searched.map_err(evalpipe_store::Error::reading(path))?;
    Ok(found)
}

/// Matches the text as JSON spells it. Inside a list that Python wrote, that is with `\u` escapes.
fn pattern(text: &str) -> Result<Regex> {
    let quoted = serde_json::Value::from(text).to_string();
    let plain = &quoted[1..quoted.len() - 1];
    let mut pattern = format!("(?i){}", regex::escape(plain));
    if !plain.is_ascii() {
        let spell = |unit: u16| match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
            _ => format!("\\u{unit:04x}"),
        };
        pattern +=
            &format!("|{}", regex::escape(&String::from_iter(plain.encode_utf16().map(spell))));
    }
    Regex::new(&pattern).map_err(|error| Error::Input(error.to_string()))
}

/// Whether the next quote that is not escaped closes a key.
fn is_in_key(rest: &[u8]) -> bool {
    let mut bytes = rest.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => return bytes.next() == Some(&b':'),
            _ => {}
        }
    }
    false
}
