//! The rows that a report holds, when it has no room for all.

use std::collections::BTreeMap;

use evalpipe_analysis::ScoredRun;
use evalpipe_core::{Env, Result};
use evalpipe_store::State;
use indexmap::IndexSet;
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::TEMPLATES;
use crate::view;

const MOST_ROWS: usize = 2000;
/// Leaves room for some rows that have scores.
const MOST_FAILED: usize = 1500;
const ROWS_AT_ONCE: usize = 64;
const LONGEST_TEXT: usize = 4000;

#[derive(Serialize)]
pub(super) struct Drawn {
    /// The HTML of each row, in the run's order.
    rows: Vec<String>,
    /// How many rows of the run failed, and how many of those are drawn.
    failed: usize,
    failed_drawn: usize,
}

/// As many rows as fit in `room` bytes: the failed ones first, then the worst and random ones in turn.
pub(super) fn draw(side: &ScoredRun, mut room: usize, env: &Env) -> Result<Drawn> {
    let (mut has_failed, mut worst) = (vec![false; side.table.rows()], Vec::new());
    for (about, stored) in view::score_names(&side.run.summary).filter_map(|name| side.metric(name))
    {
        let column = stored.scores()?;
        for (has_failed, state) in has_failed.iter_mut().zip(&column.states) {
            *has_failed |= *state == State::Failed;
        }
        worst.push(worst_first(column.values(), about.description.higher_is_better));
    }
    let failed = Vec::from_iter((0..side.table.rows()).filter(|&at| has_failed[at]));
    let mut chosen = IndexSet::<_>::from_iter(failed.iter().copied().take(MOST_FAILED));
    let random = evalpipe_stats::shuffled(side.table.rows(), side.run.summary.data.seed);
    for (turn, at) in random.into_iter().enumerate() {
        if chosen.len() >= MOST_ROWS {
            break;
        }
        let list = turn.checked_rem(worst.len()).map(|list| &worst[list]);
        chosen.extend(list.and_then(|list| list.get(turn / worst.len())));
        chosen.insert(at);
    }
    chosen.truncate(MOST_ROWS);

    let mut drawn = BTreeMap::new();
    for (at, row) in read_in_order(side, &Vec::from_iter(chosen))? {
        let html = TEMPLATES.render("row.html", json!({"row": row}), env)?;
        let Some(left) = room.checked_sub(html.len()) else { break };
        room = left;
        drawn.insert(at, html);
    }
    let failed_drawn = drawn.keys().filter(|&&at| has_failed[at]).count();
    Ok(Drawn { rows: drawn.into_values().collect(), failed: failed.len(), failed_drawn })
}

fn worst_first(scores: impl Iterator<Item = Option<f64>>, higher_is_better: bool) -> Vec<usize> {
    let sign = if higher_is_better { 1.0 } else { -1.0 };
    let mut scored =
        Vec::from_iter(scores.zip(0..).filter_map(|(score, at)| Some((sign * score?, at))));
    let order = |a: &(f64, usize), b: &(f64, usize)| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1));
    if scored.len() > MOST_ROWS {
        scored.select_nth_unstable_by(MOST_ROWS, order);
        scored.truncate(MOST_ROWS);
    }
    scored.sort_by(order);
    scored.into_iter().map(|(_, at)| at).collect()
}

/// The views of the `chosen` rows. They are read in the run's order, which is the quick one, and
/// only a few are held whole at a time.
fn read_in_order(side: &ScoredRun, chosen: &[usize]) -> Result<Vec<(usize, Json)>> {
    let (mut sorted, mut views) = (chosen.to_vec(), BTreeMap::new());
    sorted.sort_unstable();
    for part in sorted.chunks(ROWS_AT_ONCE) {
        let rows = side.run.rows(&side.table, part.iter().copied())?;
        views.extend(
            part.iter().zip(&rows).map(|(&at, row)| (at, view::row(side, at, row, LONGEST_TEXT))),
        );
    }
    Ok(chosen.iter().filter_map(|at| views.remove_entry(at)).collect())
}
