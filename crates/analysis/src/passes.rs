//! pass@k and pass^k, from each task's successes and tries.

use evalpipe_core::{Description, Shape};
use evalpipe_store::{PassFigure, ScoreColumn, ScoreTable, State};

/// The largest k that a summary lists. A gate may name any.
const MOST_LISTED: usize = 100;

/// The successes and tries of each task, at the task's first row.
pub(crate) struct Tasks {
    /// `None` where the metric does not apply, and at a task's later rows.
    counts: Vec<Option<[usize; 2]>>,
}

impl Tasks {
    /// `None` unless the score is pass/fail. With `has_trials`, a task is a cluster of rows.
    pub fn new(
        table: &ScoreTable,
        has_trials: bool,
        column: &ScoreColumn,
        description: &Description,
    ) -> Option<Tasks> {
        if description.pooling.is_some() {
            return None;
        }
        let groups = table.groups().filter(|_| has_trials);
        let (mut counts, mut first_rows) = (vec![None; table.rows()], Vec::new());
        for row in 0..table.rows() {
            let task = groups.map_or(row, |groups| {
                let group = groups[row] as usize;
                first_rows.resize(first_rows.len().max(group + 1), None);
                *first_rows[group].get_or_insert(row)
            });
            let [successes, tries] = match column.get(row) {
                Some(_) if column.width() == 2 => {
                    let mut sums = [0.0; 2];
                    column.add_counts(row, &mut sums);
                    (sums[1] > 0.0).then(|| sums.map(|sum| sum as usize))?
                }
                Some(score) => [description.try_passes(score)?.into(), 1],
                None if column.states[row] == State::Skipped => continue,
                None => [0, 0],
            };
            let sums: &mut [usize; 2] = counts[task].get_or_insert_default();
            *sums = [sums[0] + successes, sums[1] + tries];
        }
        Some(Tasks { counts })
    }

    /// For a score that has no such figures.
    pub fn none(rows: usize) -> Tasks {
        Tasks { counts: vec![None; rows] }
    }

    /// pass@k and pass^k for each k that some task has the tries for. Empty if none has two.
    pub fn figures(&self) -> Vec<PassFigure> {
        let most = self.counts.iter().flatten().map(|[_, tries]| *tries).max().unwrap_or(0);
        let all = 1..=if most > 1 { most.min(MOST_LISTED) } else { 0 };
        all.clone().map(PassFigure::Any).chain(all.map(PassFigure::All)).collect()
    }

    /// The figure for each task. One with too few tries has none.
    pub fn column(&self, figure: PassFigure) -> ScoreColumn {
        let mut column = ScoreColumn::default();
        for counts in &self.counts {
            match *counts {
                Some([successes, tries]) if tries >= figure.tries() => {
                    column.push_number(chance(figure, successes, tries), &[]);
                }
                Some(_) => column.push_state(State::Withheld),
                None => column.push_state(State::Skipped),
            }
        }
        column
    }
}

/// What the values of [`Tasks::column`] are.
pub(crate) fn chance_description() -> Description {
    Description::new(String::new(), &[]).scaled(Shape::PassFail, 0.0, 1.0)
}

/// The unbiased estimate: the share of the ways to draw k of the tries in which the figure holds.
fn chance(figure: PassFigure, successes: usize, tries: usize) -> f64 {
    let all_among = |some: usize| -> f64 {
        let draws = 0..figure.tries();
        draws.map(|drawn| some.saturating_sub(drawn) as f64 / (tries - drawn) as f64).product()
    };
    match figure {
        PassFigure::Any(_) => 1.0 - all_among(tries - successes),
        PassFigure::All(_) => all_among(successes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chances_are_those_of_counting_every_draw() {
        for (tries, successes, k) in
            (1..=7_usize).flat_map(|n| (0..=n).flat_map(move |c| (1..=n).map(move |k| (n, c, k))))
        {
            let draws =
                Vec::from_iter((0..1_u32 << tries).filter(|draw| draw.count_ones() as usize == k));
            let share = |holds: &dyn Fn(u32) -> bool| {
                draws.iter().filter(|&&draw| holds(draw)).count() as f64 / draws.len() as f64
            };
            let good = (1 << successes) - 1;
            let any = chance(PassFigure::Any(k), successes, tries);
            assert!((any - share(&|draw| draw & good != 0)).abs() < 1e-12);
            let all = chance(PassFigure::All(k), successes, tries);
            assert!((all - share(&|draw| draw & !good == 0)).abs() < 1e-12);
        }
    }
}
