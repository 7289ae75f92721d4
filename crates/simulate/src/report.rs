//! What a simulation made, and what it left out.

use std::path::PathBuf;

use evalpipe_config::SimulationKind;
use evalpipe_core::{ExitCode, Usage};
use evalpipe_store::Status;
use serde::Serialize;

/// What `simulate --json` prints. Counts are over all its datasets.
#[derive(Clone, Debug, Serialize)]
pub struct Simulated {
    pub id: String,
    pub kind: SimulationKind,
    pub status: Status,
    pub asked: usize,
    pub made: usize,
    /// Conversations that broke off. They are among the rows made.
    pub failed: usize,
    #[serde(flatten)]
    pub discarded: Discarded,
    pub datasets: Vec<SimulatedDataset>,
    pub skipped_documents: Vec<SkippedDocument>,
    /// Over every attempt.
    pub usage: Usage,
    /// Why it is incomplete.
    pub problems: Vec<String>,
    pub notes: Vec<String>,
    /// Whether `--resume` would have anything to do.
    #[serde(skip)]
    pub is_resumable: bool,
}

/// What the simulator gave that did not become a row.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Discarded {
    pub unusable_replies: usize,
    /// Requests that failed or were blocked.
    pub failed_calls: usize,
    pub duplicates: usize,
    /// Questions whose answers their passages do not bear out.
    pub unsupported: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct SimulatedDataset {
    /// Absent if there was no row to write.
    pub path: Option<PathBuf>,
    pub variant: Option<String>,
    pub injected: bool,
    pub asked: usize,
    pub made: usize,
    pub failed: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct SkippedDocument {
    pub document: String,
    pub reason: String,
}

impl Simulated {
    pub fn exit_code(&self) -> ExitCode {
        if self.status == Status::Finished { ExitCode::Success } else { ExitCode::Incomplete }
    }
}
