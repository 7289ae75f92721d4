//! The `simulate` command: questions from documents, conversations, probes and paraphrases.

mod adversarial;
mod command;
mod conversation;
mod disk_list;
mod documents;
mod duplicates;
mod entries;
mod options;
mod output;
mod perturbations;
mod questions;
mod reply;
mod report;
mod rows;
mod scenarios;
mod session;
mod typos;

pub use command::{dry_simulate, simulate};
pub use options::SimulateOptions;
pub use report::{Discarded, Simulated, SimulatedDataset, SkippedDocument};
