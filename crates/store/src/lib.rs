//! Runs, the journal and the reply cache on disk. `docs/store.md` has the layout.

mod baseline;
mod cache;
mod comparison;
mod database;
mod error;
mod experiment;
mod export;
mod files;
mod fingerprint;
mod format_1;
mod index;
mod journal;
mod labels;
mod objects;
mod packed_journal;
mod prune;
mod reference;
mod results;
mod row_files;
mod run;
mod saved;
mod scores;
mod simulation;
mod steps;
mod store;
mod summary;
mod tries;
mod why;

pub use baseline::BaselineRecord;
pub use cache::Cache;
pub use comparison::{
    Case, Change, ChangeKind, ChangedRow, ChangedRows, Commit, Comparison, Difference, Divergence,
    Example, GateKind, GateOutcome, GateResult, RowChanges, Stage, Verdict,
};
pub use error::{Error, Result};
pub use experiment::{Arm, AxisEffect, Decision, Experiment, RaceResult, Rank};
pub use files::{new_id, write_atomically};
pub use fingerprint::Fingerprint;
pub use index::Listed;
pub use journal::{Entry, Journal};
pub use labels::{Form, Label, Labels, Order, Queue, Remark};
pub use prune::{Size, bytes_in};
pub use reference::{Reference, Scope, Target, in_folder};
pub use results::{
    Categories, EncodedPart, PartEncoder, Results, ResultsWriter, RowText, ScoreTable, ScoreWriter,
    partners,
};
pub use row_files::FileCopies;
pub use run::{
    OUTPUT_FILES, REPORT, RESULTS_JSONL, RESULTS_PARQUET, Run, RunLock, SCORES, SHARD, SOURCES,
    SUMMARY,
};
pub use saved::Saved;
pub use scores::{ScoreColumn, State, StoredColumn, is_whole};
pub use simulation::{Application, Simulation};
pub use steps::StepRecord;
pub use store::{Listing, Store};
pub use summary::{
    DataRecord, FORMAT, Figures, Git, Group, MetricSummary, Origin, RESPONSES_SETTING, Shard,
    Shortfall, Slice, Status, Summary, Tracking,
};

pub use tries::{FailedTries, PassFigure, PassRates, REPEATS_COLUMN, StoredTry};
pub use why::{
    Cause, CauseKind, Explanation, Fall, Feature, Finding, Onset, Pattern, PlannedStep, Question,
    StepKind, Suspect, Theme, Themes, Trial, TrialPlan, Untested,
};
