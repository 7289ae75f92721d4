//! From a pipeline file to stored, compared and gated runs. `docs/architecture.md` has the map.

mod baseline;
pub mod calibrate;
pub mod catalog;
pub mod compare;
pub mod config;
mod data;
pub mod draft;
mod error;
mod events;
mod expr;
mod format;
mod gates;
mod git;
mod ids;
mod lookup;
mod merge;
pub mod monitor;
mod notify;
mod plan;
mod project;
mod prompt;
mod prune;
mod remote;
pub mod review;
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
pub use format::{count, interval, number, round, signed};
pub use merge::{MergeOptions, merge};
pub use project::{Project, Synced};
pub use prompt::PromptCall;
pub use prune::Pruned;
pub use run::{Forecast, Render, Report, RunOptions, dry_run, run};
pub use simulate::{
    Discarded, SimulateOptions, Simulated, SimulatedDataset, SkippedDocument, dry_simulate,
    simulate,
};
pub use worker::Caller;
