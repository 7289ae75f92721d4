//! From a pipeline file to stored, compared and gated runs. `docs/architecture.md` has the map.

mod baseline;
pub mod catalog;
pub mod compare;
pub mod config;
mod data;
mod error;
mod events;
mod expr;
mod gates;
mod git;
mod merge;
pub mod monitor;
mod notify;
mod plan;
mod project;
mod prompt;
mod remote;
mod run;
mod saved;
pub mod schedule;
mod score;
mod simulate;
mod variant;
mod worker;

pub use config::{Pipeline, Problem, Problems};
pub use error::{Ending, Error, Result};
pub use events::{Event, Watch};
pub use merge::{MergeOptions, merge};
pub use project::{Project, Synced};
pub use prompt::PromptCall;
pub use run::{Forecast, Report, RunOptions, dry_run, run};
pub use simulate::{
    Discarded, SimulateOptions, Simulated, SimulatedDataset, SkippedDocument, dry_simulate,
    simulate,
};
pub use worker::Caller;

/// Four significant digits, which is as much as any score is worth reading.
pub fn round(number: f64) -> String {
    let decimals = match number.abs() {
        size if number.fract() == 0.0 || size >= 1000.0 => 0,
        size if size < 0.001 => (1.0 - size.log10().floor()).min(9.0) as usize,
        size => 3 - size.log10().floor().max(0.0) as usize,
    };
    format!("{:.decimals$}", number + 0.0)
}

/// "1 row" or "2 rows".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
