//! Users' code in long-lived processes, spoken to in JSON lines. `docs/custom-metrics.md` has the protocol.

mod caller;
mod failure;
mod group;
mod halting;
mod launch;
mod outcome;
mod pool;
mod process;
mod read_files;
mod spawn;
mod watch;

pub use caller::Caller;
pub use failure::{Failure, Unfinished, first_halt};
pub use halting::Halting;
pub use launch::{Language, Launch};
pub use outcome::outcome_of;
pub use pool::Pool;
pub use read_files::{ReadFiles, file_digest};
pub use watch::Watched;
