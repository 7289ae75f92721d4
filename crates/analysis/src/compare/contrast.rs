//! Which tries show a row's regression best.

use evalpipe_core::{Description, Row};
use evalpipe_store::StoredTry;

/// The baseline's best try and the candidate's worst. A side that has one response has `None`.
#[derive(Default)]
pub(super) struct Contrast {
    pub good: Option<Row<'static>>,
    pub bad: Option<Row<'static>>,
    /// The bad try's number, and how many the row has.
    pub number: Option<[usize; 2]>,
    /// Why the bad try has no response.
    pub error: Option<String>,
}

impl Contrast {
    pub fn of(baseline: &Row, candidate: &Row, score: &str, description: &Description) -> Contrast {
        let sign = if description.higher_is_better { 1.0 } else { -1.0 };
        let (before, after) = (StoredTry::of_row(baseline), StoredTry::of_row(candidate));
        let (good, bad) = (lowest(&before, score, -sign), lowest(&after, score, sign));
        Contrast {
            good: good.map(|at| StoredTry::as_row(baseline, &before, at)),
            bad: bad.map(|at| StoredTry::as_row(candidate, &after, at)),
            number: bad.filter(|_| after.len() > 1).map(|at| [at + 1, after.len()]),
            error: bad.and_then(|at| after[at].error.clone()),
        }
    }
}

fn lowest(tries: &[StoredTry], score: &str, sign: f64) -> Option<usize> {
    // A column is called `KEY.NAME` where its short name was taken.
    let short = score.rsplit('.').next().unwrap_or(score);
    let value = |at: usize| tries[at].scores.get(score).or(tries[at].scores.get(short))?.as_f64();
    let scored = (0..tries.len()).filter_map(|at| Some((at, sign * value(at)?)));
    scored.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(at, _)| at)
}
