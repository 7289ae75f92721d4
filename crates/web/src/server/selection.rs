//! Filtering, sorting and paging a run's rows without holding their text.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::ops::Range;

use evalpipe_analysis::ScoredRun;
use evalpipe_core::{Error, Result};
use evalpipe_store::{Label, ScoreColumn, State};
use serde::{Deserialize, Serialize};

use super::app::{App, query_string};
use super::memo::stamp;
use super::search::Search;

/// As a form sends it: an empty field filters nothing.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Selection {
    q: String,
    /// What `state`, `min` and `max` are about. Without it, any metric may meet them.
    metric: String,
    state: String,
    min: String,
    max: String,
    /// `COLUMN=VALUE`.
    slice: String,
    /// `feedback` or `labels`: the rows that end users or reviewers have rated.
    people: String,
    sort: String,
    order: String,
}

/// The rows that match a selection.
pub struct Selected {
    /// In the run's order.
    rows: Vec<usize>,
    /// The scores to sort by, and -1 if they are to fall.
    sorting: Option<(ScoreColumn, f64)>,
}

/// Where a row stands among the selected ones.
#[derive(Serialize)]
pub struct Neighbours {
    previous: Option<usize>,
    next: Option<usize>,
    /// From 1. `None` for a row that is not selected.
    place: Option<usize>,
    total: usize,
}

/// One page of a list.
#[derive(Serialize)]
pub struct Page {
    /// From 1.
    number: usize,
    count: usize,
    total: usize,
    #[serde(skip)]
    pub places: Range<usize>,
}

impl Page {
    /// The page with this number, or the nearest that exists.
    pub fn new(wanted: Option<usize>, size: usize, total: usize) -> Page {
        let count = total.div_ceil(size).max(1);
        let number = wanted.unwrap_or(1).clamp(1, count);
        Page { number, count, total, places: (number - 1) * size..total.min(number * size) }
    }
}

impl Selection {
    /// The filters as the start of a query string.
    pub fn filters(&self) -> String {
        let Selection { q, metric, state, min, max, slice, people, .. } = self;
        let filters = [
            ("q", q),
            ("metric", metric),
            ("state", state),
            ("min", min),
            ("max", max),
            ("slice", slice),
            ("people", people),
        ];
        query_string(filters.map(|(name, value)| (name, value.as_str())))
    }

    /// The same, with the order.
    pub fn query(&self) -> String {
        self.filters() + &query_string([("sort", &*self.sort), ("order", &*self.order)])
    }

    /// `labels` are those on the run's rows.
    pub fn select(&self, app: &App, side: &ScoredRun, labels: &[Label]) -> Result<Selected> {
        let mut rows = Vec::from_iter(0..side.table.rows());
        if !self.q.trim().is_empty() {
            let search = Search::new(&self.q)?;
            let key = format!("{} {}", stamp(&side.run.summary), self.q.trim());
            let found = app.memos.searches.get(key, || search.rows(side))?;
            let commented = labelled(side, labels, |label| {
                label.comment.as_ref().is_some_and(|text| search.is_in(text))
            });
            rows.retain(|&row| found[row] || commented(row));
        }
        if !self.people.is_empty() {
            let is_rated = labelled(side, labels, |label| {
                label.queue.is_none() == (self.people == "feedback")
            });
            rows.retain(|&row| is_rated(row));
        }
        if !self.slice.is_empty() {
            let slice = side.table.slices.iter().find_map(|slice| {
                let value = self.slice.strip_prefix(&slice.column)?.strip_prefix('=')?;
                Some((slice, slice.values.iter().position(|other| other == value)? as u32))
            });
            rows.retain(|&row| slice.is_some_and(|(slice, code)| slice.codes[row] == code));
        }
        self.filter_by_scores(side, &mut rows)?;
        let sign = if self.order == "desc" { -1.0 } else { 1.0 };
        let sorting = match self.sort.as_str() {
            "" => None,
            name => Some((side.require_metric(name)?.1.scores()?, sign)),
        };
        Ok(Selected { rows, sorting })
    }

    fn filter_by_scores(&self, side: &ScoredRun, rows: &mut Vec<usize>) -> Result<()> {
        let (min, max) = (bound(&self.min)?, bound(&self.max)?);
        let states: &[State] = match self.state.as_str() {
            "" if min.or(max).is_none() => return Ok(()),
            "" | "scored" => &[State::Number, State::Label],
            "skipped" => &[State::Skipped, State::Withheld],
            "failed" => &[State::Failed],
            other => {
                return Err(Error::Input(format!("`{other}` is not scored, skipped or failed")));
            }
        };
        let names = match self.metric.as_str() {
            "" => Vec::from_iter(super::runs::quality_scores(&side.run.summary)),
            name => vec![name],
        };
        let meets = |column: &ScoreColumn, row: usize| {
            states.contains(&column.states[row])
                && min.is_none_or(|min| column.get(row).is_some_and(|score| score >= min))
                && max.is_none_or(|max| column.get(row).is_some_and(|score| score <= max))
        };
        let mut is_met = vec![false; side.table.rows()];
        for name in names {
            let column = side.require_metric(name)?.1.scores()?;
            for &row in rows.iter() {
                is_met[row] |= meets(&column, row);
            }
        }
        rows.retain(|&row| is_met[row]);
        Ok(())
    }
}

impl Selected {
    pub fn total(&self) -> usize {
        self.rows.len()
    }

    /// The numbers of the rows at these places in the order.
    pub fn at(&self, places: Range<usize>) -> Vec<usize> {
        if self.sorting.is_none() || places.is_empty() {
            return self.rows[places].to_vec();
        }
        let mut keyed = Vec::from_iter(self.rows.iter().map(|&row| self.key(row)));
        keyed.select_nth_unstable_by(places.end - 1, order);
        keyed[..places.end].select_nth_unstable_by(places.start, order);
        let page = &mut keyed[places];
        page.sort_unstable_by(order);
        page.iter().map(|(_, row)| *row).collect()
    }

    pub fn around(&self, row: usize) -> Neighbours {
        let own = self.key(row);
        let on = |side| {
            self.rows
                .iter()
                .map(|&other| self.key(other))
                .filter(move |key| order(key, &own) == side)
        };
        Neighbours {
            previous: on(Ordering::Less).max_by(order).map(|(_, row)| row),
            next: on(Ordering::Greater).min_by(order).map(|(_, row)| row),
            place: self.rows.binary_search(&row).is_ok().then(|| on(Ordering::Less).count() + 1),
            total: self.total(),
        }
    }

    /// Rows without a number come last in either direction.
    fn key(&self, row: usize) -> (f64, usize) {
        let score =
            self.sorting.as_ref().and_then(|(column, sign)| Some(sign * column.get(row)? + 0.0));
        (score.unwrap_or(f64::INFINITY), row)
    }
}

fn order(a: &(f64, usize), b: &(f64, usize)) -> Ordering {
    a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))
}

/// A test for whether a row has a label for which `is_wanted` holds.
fn labelled<'a>(
    side: &'a ScoredRun,
    labels: &'a [Label],
    is_wanted: impl Fn(&Label) -> bool,
) -> impl Fn(usize) -> bool {
    let ids: HashSet<_> =
        labels.iter().filter(|label| is_wanted(label)).map(|label| &*label.row).collect();
    move |row| !ids.is_empty() && ids.contains(side.table.ids.value(row))
}

fn bound(text: &str) -> Result<Option<f64>> {
    let parse =
        || text.trim().parse().map_err(|_| Error::Input(format!("`{text}` is not a number")));
    (!text.trim().is_empty()).then(parse).transpose()
}
