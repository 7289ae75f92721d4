//! The statistics of evalpipe, as pure functions on numbers. `docs/statistics.md` has the methods.
//!
//! - A missing score is `None`. Scores that are present must be finite.
//! - Slices that are passed together have one entry for each row, in the same order.
//! - [`Groups`] marks rows that are not independent.
//! - The same `seed` gives the same result on any number of threads.

mod agreement;
mod basics;
mod bootstrap;
mod corpus;
mod drift;
mod early_pass;
mod early_stop;
mod estimate;
mod flips;
mod gate;
mod paired;
mod power;
mod quantile;
mod race;
mod random;
mod scores;
mod swaps;
mod values;

pub use agreement::{Agreement, agreement, corrected_mean};
pub use basics::{Groups, Interval, Scale};
pub use corpus::{Formula, corpus_estimate};
pub use drift::{Drift, DriftStatus};
pub use early_pass::EarlyPass;
pub use early_stop::EarlyStop;
pub use estimate::{Estimate, Kind, estimate, wilson};
pub use gate::{
    Bound, BoundGate, BoundReason, DropGate, DropGates, DropReason, DropResult, Look, MAX_MISSING,
    Outcome, Policy, Pool, Shift, Statistic,
};
pub use paired::{Difference, Paired, Verdict, compare, detectable};
pub use quantile::quantile;
pub use race::{Exit, Race};
pub use random::shuffled;
pub use scores::Scores;
pub use values::Values;
