//! The rows that the server shows: which they are, and the table that its evaluation view reads.

use std::collections::{BinaryHeap, HashMap};

use evalpipe_core::{Cell, StableHash};
use evalpipe_store::{Run, ScoreTable};
use serde_json::Value as Json;

use crate::Result;
use crate::names::without_dots;

pub(crate) const TABLE: &str = "eval_results_table.json";
/// The browser loads the table whole. `eval_results.jsonl` has every row.
const MOST_ROWS: usize = 10_000;
const MOST_BYTES: usize = 16 << 20;
const ROWS_A_READ: usize = 64;

/// The `count` rows whose ids have the lowest hashes, lowest first. Runs over the same data
/// choose the same rows, and a larger count only adds to them.
pub(crate) fn sample(scores: &ScoreTable, count: usize) -> Vec<usize> {
    let rank = |row| (StableHash::of_bytes(scores.ids.value(row).as_bytes()).number(), row);
    let mut lowest = BinaryHeap::new();
    for ranked in (0..scores.rows()).map(rank) {
        if lowest.len() < count {
            lowest.push(ranked);
        } else if let Some(mut highest) = lowest.peek_mut().filter(|highest| ranked < **highest) {
            *highest = ranked;
        }
    }
    lowest.into_sorted_vec().into_iter().map(|(_, row)| row).collect()
}

/// `{"columns": [...], "data": [[...]]}`, with the rows in their own order.
pub(crate) fn build(run: &Run, scores: &ScoreTable) -> Result<Vec<u8>> {
    let mut chosen = sample(scores, MOST_ROWS);
    // A line may lack columns, which the table must spell out.
    let padding = run.summary.data.columns.len() * "null,".len();
    let mut bytes = 0;
    chosen.retain(|&row| {
        let line = scores.span(row..row + 1);
        let size = padding + (line.end - line.start) as usize;
        let fits = bytes + size <= MOST_BYTES;
        bytes += if fits { size } else { 0 };
        fits
    });
    chosen.sort_unstable();

    let mut columns = run.summary.data.columns.clone();
    for (name, metric) in &run.summary.metrics {
        columns.extend([name.clone(), format!("{name}_reason")]);
        columns.extend((metric.figures.errors > 0).then(|| format!("{name}_error")));
    }
    let positions: HashMap<_, _> = columns
        .iter()
        .enumerate()
        .rev()
        .map(|(position, name)| (name.as_str(), position))
        .collect();
    let mut is_used = vec![false; columns.len()];
    let mut rows = Vec::new();
    for part in chosen.chunks(ROWS_A_READ) {
        for row in run.rows(scores, part.iter().copied())? {
            let cells =
                row.columns().filter_map(|(name, cell)| Some((*positions.get(name)?, cell?)));
            let cells: Vec<_> = cells.map(|(position, cell)| (position, spelled(cell))).collect();
            cells.iter().for_each(|(position, _)| is_used[*position] = true);
            rows.push(cells);
        }
    }
    let used = |position: &usize| is_used[*position];
    let names = (0..columns.len()).filter(used).map(|at| columns[at].as_str());
    let names = Json::from(without_dots(names));
    let mut table = format!(r#"{{"columns":{names},"data":["#);
    for (number, cells) in rows.iter().enumerate() {
        let mut line = vec!["null"; columns.len()];
        cells.iter().for_each(|(position, cell)| line[*position] = cell);
        let line: Vec<_> = (0..columns.len()).filter(used).map(|at| line[at]).collect();
        table.extend([if number == 0 { "[" } else { ",[" }, &line.join(","), "]"]);
    }
    table.push_str("]}");
    Ok(table.into_bytes())
}

fn spelled(cell: &Cell) -> String {
    cell.to_json().to_string()
}
