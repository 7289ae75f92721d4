//! Gates: whether a run may pass. Missing scores can hold a gate back, but never make it fail.

mod bound;
mod drop;
mod evidence;
mod permutation;
mod policy;
mod pool;

use serde::{Deserialize, Serialize};

pub use self::bound::{Bound, BoundGate, BoundReason};
pub use self::drop::{DropGates, DropReason, DropResult};
pub use self::evidence::{DropGate, Statistic};
pub use self::policy::{Look, Policy};
pub use self::pool::{Pool, Shift};

/// The share of a gate's rows that may lack a pair, or a score, before it cannot pass.
pub const MAX_MISSING: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    Failed,
    Undecided,
}

pub(crate) fn too_many_missing(missing: usize, rows: usize, tolerated: f64) -> bool {
    missing as f64 / rows as f64 > tolerated
}
