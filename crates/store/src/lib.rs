//! Runs, the journal and the reply cache on disk. `docs/store.md` has the layout.

mod baseline;
mod cache;
mod comparison;
mod counts;
mod database;
mod error;
mod files;
mod journal;
mod labels;
mod prune;
mod reference;
mod run;
mod score_column;
mod scores;
mod scores_file;
mod simulation;
mod store;
mod stored_column;
mod summary;

pub use baseline::BaselineRecord;
pub use cache::Cache;
pub use comparison::{Change, Comparison, Difference, Example, GateOutcome, GateResult, Verdict};
pub use error::{Error, Result};
pub use files::write_atomically;
pub use journal::{Entry, Journal};
pub use labels::{Form, Label, Labels, Order, Queue};
pub use prune::{Size, bytes_in};
pub use reference::{Reference, Scope, Target, in_folder};
pub use run::{
    OUTPUT_FILES, REPORT, RESULTS_JSONL, RESULTS_PARQUET, Run, RunLock, SCORES, SHARD, SOURCES,
    SUMMARY,
};
pub use score_column::{ScoreColumn, State};
pub use scores::{Categories, ScoreTable};
pub use scores_file::ScoreWriter;
pub use simulation::Simulation;
pub use store::{Listing, Store, new_id};
pub use stored_column::StoredColumn;
pub use summary::{
    Data, FORMAT, Figures, Git, Group, MetricSummary, Origin, Shard, Slice, Status, Summary,
    Tracking,
};
