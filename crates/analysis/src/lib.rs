//! From stored scores to summaries, comparisons, rankings, gates and agreement. It calls nothing.

mod baseline;
pub mod calibrate;
mod cases;
mod changes;
mod compare;
mod decision;
mod divergence;
mod figure;
pub mod gates;
mod passes;
mod queue;
mod ranking;
mod scored_run;
mod summarise;
mod text_diff;

pub use baseline::{Member, StoredBaseline};
pub use cases::case_name;
pub use changes::{changed_parts, changed_scoring, changes};
pub use compare::{
    CompareOptions, DEFAULT_ALPHA, Pairing, WorstRow, compare, excerpts, nothing_in_common,
};
pub use decision::{decide, decide_race};
pub use divergence::divergence;
pub use figure::{is_low, leading_figure, passes, scale};
pub use queue::QueueOptions;
pub use ranking::rank;
pub use scored_run::ScoredRun;
pub use summarise::summarise;
pub use text_diff::diff_ops;
