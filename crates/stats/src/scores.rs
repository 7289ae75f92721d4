//! One metric's values in two runs, row by row.

use crate::basics::change;
use crate::corpus::{self, Formula};
use crate::values::Values;

#[derive(Clone, Copy)]
pub struct Scores<'a> {
    pub baseline: &'a dyn Values,
    pub candidate: &'a dyn Values,
    /// For a corpus metric, whose values are counts. Any other is the mean of its rows' scores.
    pub formula: Option<&'a Formula>,
}

impl Scores<'_> {
    pub(crate) fn len(self) -> usize {
        assert_eq!(self.baseline.rows(), self.candidate.rows(), "both runs need every row");
        self.baseline.rows()
    }

    pub(crate) fn width(self) -> usize {
        self.baseline.width().max(self.candidate.width())
    }

    pub(crate) fn is_paired(self, row: usize) -> bool {
        self.baseline.has(row) && self.candidate.has(row)
    }

    /// Calls `each` with the position of each of the paired `rows`, and its numbers in both runs.
    pub(crate) fn for_each(self, rows: &[usize], mut each: impl FnMut(usize, &[f64], &[f64])) {
        if self.formula.is_none() {
            for (position, &row) in rows.iter().enumerate() {
                let score = |run: &dyn Values| [run.score(row).unwrap_or(0.0)];
                each(position, &score(self.baseline), &score(self.candidate));
            }
            return;
        }
        let (mut before, mut after) = (vec![0.0; self.width()], vec![0.0; self.width()]);
        for (position, &row) in rows.iter().enumerate() {
            each(
                position,
                self.baseline.read(row, &mut before),
                self.candidate.read(row, &mut after),
            );
        }
    }

    /// How many of the paired `rows`, each scored on its own, rose and fell.
    pub(crate) fn moves(self, rows: &[usize]) -> (usize, usize) {
        let statistic = |values: &[f64]| match self.formula {
            Some(formula) => corpus::score(formula, values),
            None => Some(values[0]),
        };
        let (mut rose, mut fell) = (0, 0);
        self.for_each(rows, |_, before, after| {
            let moved =
                statistic(before).zip(statistic(after)).map_or(0.0, |(from, to)| change(from, to));
            rose += usize::from(moved > 0.0);
            fell += usize::from(moved < 0.0);
        });
        (rose, fell)
    }
}
