//! How many rows a metric scored, failed on and skipped.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    pub n: u64,
    pub errors: u64,
    pub skipped: u64,
}

impl Counts {
    pub(crate) fn plus(self, more: Counts) -> Counts {
        Counts {
            n: self.n + more.n,
            errors: self.errors + more.errors,
            skipped: self.skipped + more.skipped,
        }
    }

    /// The share of the rows that it applies to on which the metric failed.
    pub fn error_rate(self) -> Option<f64> {
        (self.n + self.errors > 0).then(|| self.errors as f64 / (self.n + self.errors) as f64)
    }
}
