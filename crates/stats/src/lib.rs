//! The statistics of evalpipe, as pure functions on numbers. `docs/statistics.md` has the methods.
//!
//! - A missing score is `None`. Scores that are present must be finite.
//! - Slices that are passed together have one entry for each row, in the same order.
//! - [`Groups`] marks rows that are not independent.
//! - The same `seed` gives the same result on any number of threads.

mod basics;
mod estimate;

pub use basics::{Groups, Interval, Scale};
pub use estimate::{Estimate, Kind, estimate, wilson};
