//! The commands that make and keep runs: the order in which the engine, analysis, store and tracker are chained.

mod baseline;
mod merge;
mod notifier;
pub mod playground;
mod project;
mod prompt;
mod run;
pub mod schedule;
mod why;

pub use merge::{MergeOptions, merge};
pub use project::{Project, Pruned, SentLabels, Synced};
pub use prompt::PromptCall;
pub use run::{RowChoice, RunOptions, dry_run, list_cases, run};
pub use why::WhyOptions;

pub use evalpipe_worker::Watched;
