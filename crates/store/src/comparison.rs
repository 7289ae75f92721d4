//! The stored and printed shape of comparisons and gates.

use std::fmt;

use evalpipe_core::{Env, mask_secrets};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    /// Run ids.
    pub baseline: String,
    pub candidate: String,
    pub metrics: IndexMap<String, Difference>,
    pub baseline_variant: Option<String>,
    pub candidate_variant: Option<String>,
    /// Rows whose id is in both runs, and in one alone.
    pub paired: usize,
    pub only_baseline: usize,
    pub only_candidate: usize,
    /// Present if the dataset's rows differ.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<RowChanges>,
    /// Metrics that were not compared, each with the reason.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub left_out: IndexMap<String, String>,
    /// By `slice_by` column, then its value, then the metric.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub slices: IndexMap<String, IndexMap<String, IndexMap<String, Difference>>>,
    /// The rows that got worse by most.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub regressed: Vec<Example>,
    /// What differs in how the runs were made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
}

/// How the candidate's dataset differs from the baseline's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RowChanges {
    pub added: ChangedRows,
    pub removed: ChangedRows,
    pub edited: ChangedRows,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChangedRows {
    pub count: usize,
    /// The first hundred.
    pub rows: Vec<ChangedRow>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChangedRow {
    pub id: String,
    /// The start of its query, where the dataset has no ids to know it by.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// The columns in which an edited row differs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
}

/// One metric over the rows that both runs scored, in the metric's own units.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    /// The candidate's mean less the baseline's.
    pub delta: f64,
    /// `None` when too few rows changed for an honest one.
    pub ci: Option<[f64; 2]>,
    pub p: f64,
    /// That of the gate which tested this drop, allowing for the other gates and any further tries.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate_p: Option<f64>,
    pub n: usize,
    pub better: usize,
    pub worse: usize,
    pub verdict: Verdict,
    /// The smallest drop that this run would catch four times in five.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detectable: Option<f64>,
    pub baseline: f64,
    pub candidate: f64,
    /// Paired rows that failed in each run.
    pub baseline_errors: usize,
    pub candidate_errors: usize,
    /// The least and most that `delta` could be if the rows scored in one run only had both scores.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bounds: Option<[f64; 2]>,
    /// The same comparison of the corpus scores.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub corpus: Option<Box<Difference>>,
    /// The same comparison of pass@k and pass^k, by their names.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub passes: IndexMap<String, Difference>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline_defect_rate: Option<f64>,
    /// The candidate's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub defect_rate: Option<f64>,
    /// The share of rows whose severity rose.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub jailbreak_defect_rate: Option<f64>,
    /// The ids of those rows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jailbreak_rows: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Better,
    Worse,
    #[default]
    NoEvidence,
}

/// A row in both runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Example {
    pub id: String,
    pub query: Option<String>,
    pub baseline: Option<String>,
    pub candidate: Option<String>,
    /// The baseline's score and the candidate's, for each metric that got worse.
    pub scores: IndexMap<String, [f64; 2]>,
    /// Where the row has several tries: the number of the candidate's worst, which is the one shown, and how many it has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_try: Option<[usize; 2]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub divergence: Option<Divergence>,
}

/// The first step at which two answers to one row part.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Divergence {
    pub stage: Stage,
    /// Its number among the candidate's steps. Retrieval has none.
    pub step: Option<usize>,
    /// The tool that it concerns.
    pub tool: Option<String>,
    /// What each did there, in a few words.
    pub baseline: String,
    pub candidate: String,
}

/// A kind of step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Retrieval,
    /// Which tool the model called, or with what.
    ToolCall,
    ToolResult,
    Answer,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Stage::Retrieval => "retrieval",
            Stage::ToolCall => "a tool call",
            Stage::ToolResult => "a tool's result",
            Stage::Answer => "the answer",
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    /// The text of the variant's prompts.
    Prompt,
    #[default]
    Setting,
    /// The model that a provider serves under one name.
    ServedModel,
    Data,
    Commit,
    /// The edits that were not committed.
    Files,
    Metric,
    References,
}

/// One difference in how two runs were made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Change {
    #[serde(default)]
    pub kind: ChangeKind,
    /// What to call it, such as a setting's name.
    pub what: String,
    pub baseline: Option<String>,
    pub candidate: Option<String>,
    /// The newest commits between the two, oldest first, if the repository was at hand.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commits: Vec<Commit>,
    /// How many earlier ones are not listed.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub more_commits: usize,
}

/// One commit of the application's repository.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    pub hash: String,
    pub subject: String,
    /// Relative to the repository.
    pub files: Vec<String>,
    /// How many of its files are not listed.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub more_files: usize,
}

impl Commit {
    const MOST_FILES: usize = 20;

    /// The usual short form of a hash.
    pub fn short(hash: &str) -> &str {
        hash.get(..7).unwrap_or(hash)
    }

    /// As it is stored and shown: with few files, and no secret.
    pub fn abridged(mut self, env: &Env) -> Commit {
        self.more_files += self.files.len().saturating_sub(Commit::MOST_FILES);
        self.files.truncate(Commit::MOST_FILES);
        Commit { subject: env.redact(&mask_secrets(&self.subject)).into_owned(), ..self }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GateKind {
    #[default]
    Min,
    Max,
    MaxDrop,
    MustPass,
}

/// What one gate decided about one run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GateResult {
    #[serde(default)]
    pub kind: GateKind,
    pub run: String,
    pub metric: String,
    pub outcome: GateOutcome,
    pub reason: String,
    /// As in the pipeline, such as `max_drop = 0.02` or `min = 0.9, of = "pass_rate"`.
    pub rule: String,
    /// The p-value that its reason gives.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub p: Option<f64>,
    /// The smallest drop that a `max_drop` gate would catch four times in five.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detectable: Option<f64>,
    /// The rows with which it would catch a drop of `max_drop` as often.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows_needed: Option<usize>,
    /// How often the variant was asked for each row, if more than once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tries: Option<usize>,
    /// For `must_pass`, the first cases that did not pass.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cases: Vec<Case>,
}

/// A row as a test case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    pub id: String,
    pub name: String,
    /// `None` where no gate covers it.
    pub outcome: Option<GateOutcome>,
    pub query: Option<String>,
    pub response: Option<String>,
    /// Each check that failed with its reason, or why there is no score.
    pub faults: Vec<String>,
}

impl GateKind {
    /// Its key in the pipeline.
    pub fn key(self) -> &'static str {
        match self {
            GateKind::Min => "min",
            GateKind::Max => "max",
            GateKind::MaxDrop => "max_drop",
            GateKind::MustPass => "must_pass",
        }
    }
}

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GateOutcome {
    Passed,
    #[default]
    Undecided,
    Failed,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Verdict::Better => "better",
            Verdict::Worse => "worse",
            Verdict::NoEvidence => "no evidence",
        })
    }
}

impl fmt::Display for GateOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            GateOutcome::Passed => "passed",
            GateOutcome::Undecided => "undecided",
            GateOutcome::Failed => "failed",
        })
    }
}

pub(crate) fn is_zero(count: &usize) -> bool {
    *count == 0
}
