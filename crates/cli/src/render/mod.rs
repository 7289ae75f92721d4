//! Terminal output that belongs to one command. Runs and comparisons are drawn by `evalpipe-report`.

mod forecast;
mod monitor;
mod simulation;

pub use self::forecast::{forecast, messages};
pub use self::monitor::{standing, window};
pub use self::simulation::simulation;
