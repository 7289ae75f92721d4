//! Whether a metric still scores the rows that it used to. A mean over the rest would look steady.

use evalpipe_stats::{Drift, MAX_MISSING, Scale, wilson};
use serde::{Deserialize, Serialize};

use crate::counts::Counts;

/// However few its rows, a window that fails on over this share is an outage.
const MOSTLY_FAILED: f64 = 0.5;
/// A safety metric's failed rows are likely to be the worst, so it is back only at this share.
const SAFETY_BACK_AT: f64 = 0.01;
/// A window without a score is news if it would happen by chance less often than this.
const CHANCE_OF_EMPTY_WINDOW: f64 = 1e-6;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Coverage {
    /// The reference's rows, and those of them that had no score.
    rows: u64,
    unscored: u64,
    drift: Option<Drift>,
}

impl Coverage {
    /// Takes a window, and says whether the metric is out, or `None` if the window does not show.
    pub fn push(
        &mut self,
        counts: Counts,
        is_safety: bool,
        reference: usize,
        alpha: f64,
    ) -> Option<bool> {
        let unscored = counts.errors + counts.skipped;
        let usual_share =
            if self.rows == 0 { 0.0 } else { self.unscored as f64 / self.rows as f64 };
        let is_empty = counts.n == 0
            && (self.rows == self.unscored
                || usual_share.powf(unscored as f64) < CHANCE_OF_EMPTY_WINDOW);
        let is_failing = is_failing(counts, is_safety);
        match &mut self.drift {
            Some(drift) => drop(drift.push(&indicators(counts.n, unscored))),
            // An outage is no reference.
            None if is_empty || is_failing => {}
            None => {
                self.rows += counts.n + unscored;
                self.unscored += unscored;
                if self.rows >= reference as u64 {
                    let scored = indicators(self.rows - self.unscored, self.unscored);
                    self.drift = Drift::new(&scored, Some(Scale(0.0, 1.0)), true, alpha);
                }
            }
        }
        if is_empty || is_failing || self.drift.as_ref().is_some_and(Drift::is_drifted) {
            return Some(true);
        }
        let back_at = if is_safety { SAFETY_BACK_AT } else { MAX_MISSING };
        (counts.error_rate()? <= back_at).then_some(false)
    }
}

/// Whether the metric fails on clearly more rows than a gate would put up with.
pub(crate) fn is_failing(counts: Counts, is_safety: bool) -> bool {
    let Some(rate) = counts.error_rate() else { return false };
    // One or two failures among a handful of rows show nothing.
    let at_least =
        if counts.errors > 2 { wilson(rate, (counts.n + counts.errors) as usize).0 } else { 0.0 };
    rate > MOSTLY_FAILED || (if is_safety { rate } else { at_least }) > MAX_MISSING
}

fn indicators(scored: u64, unscored: u64) -> Vec<f64> {
    [vec![1.0; scored as usize], vec![0.0; unscored as usize]].concat()
}
