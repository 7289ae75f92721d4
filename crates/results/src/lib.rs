//! From the outcomes of a run's rows to its stored columns. `run` and `merge` both write through [`Writer`].

mod collect;
mod write;

pub use write::{Placed, Placement, Rows, Scored, Scorer, Writer};
