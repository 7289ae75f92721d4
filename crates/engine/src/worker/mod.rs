//! Users' code in long-lived processes, spoken to in JSON lines. `docs/custom-metrics.md` has the protocol.

mod caller;
mod group;
mod launch;
mod outcome;
mod pool;
mod process;

pub use caller::Caller;
pub(crate) use launch::Launch;
pub(crate) use outcome::outcome_of;
pub(crate) use pool::Pool;
