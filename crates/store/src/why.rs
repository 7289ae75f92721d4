//! `why.json`: what caused a run's regression, and the evidence for it.

use std::path::PathBuf;

use evalpipe_core::Usage;
use serde::{Deserialize, Serialize};

use crate::error::if_present;
use crate::{Change, Commit, Error, Result, Run, Stage, write_atomically};

/// The answer of `evalpipe why`. It lies in the folder of the run that it explains.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Explanation {
    /// Run ids.
    pub run: String,
    pub baseline: Option<String>,
    pub finding: Finding,
    /// The finding in a few sentences.
    pub answer: String,
    /// Largest first.
    pub causes: Vec<Cause>,
    pub drop: Option<Fall>,
    /// Whether the user named the score.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_metric_named: bool,
    pub changes: Vec<Change>,
    /// What the fallen rows have in common.
    pub patterns: Vec<Pattern>,
    pub onset: Option<Onset>,
    pub experiments: Vec<Trial>,
    pub untested: Vec<Untested>,
    /// A model's reading of the failures.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub themes: Option<Themes>,
    /// What a dry run would do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<TrialPlan>,
    /// How often the application was asked about a row.
    pub calls: usize,
    /// Of the models that evalpipe called itself.
    pub usage: Usage,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    Found,
    Noise,
    NoDrop,
    #[default]
    NotFound,
    /// A budget or an outage cut it short. The same command continues.
    Unfinished,
    /// A dry run.
    Planned,
}

/// How far one score fell, over the rows that both runs have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fall {
    pub metric: String,
    /// The means.
    pub baseline: f64,
    pub candidate: f64,
    pub p: f64,
    pub rows: usize,
    pub worse: usize,
    pub better: usize,
    /// Rows that lost their score in one run. Here they count as scoring worst.
    pub failed: usize,
    /// The ids of the rows that fell furthest.
    pub examples: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    pub kind: CauseKind,
    /// A commit's full hash, or the name of a prompt, model, metric or data file.
    pub name: String,
    /// Its part of the drop that came back when the fallen rows were asked again.
    pub share: f64,
    /// The share's 95% interval.
    pub ci: Option<[f64; 2]>,
    #[serde(flatten)]
    pub suspect: Suspect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CauseKind {
    Commit,
    Prompt,
    Model,
    Judge,
    Data,
    Noise,
}

/// One thing that may have caused a drop.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Suspect {
    /// `among` has the hashes of the commits before it that could not be told from it.
    Commit {
        commit: Commit,
        among: Vec<String>,
    },
    /// The baseline's commits, which the run's branch lacks.
    MissingCommits {
        fork: String,
    },
    /// Code and settings that changed outside any commit.
    Uncommitted {
        files: Vec<String>,
    },
    /// Each of `lines` starts with `+` or `-`.
    Prompt {
        prompt: String,
        lines: Vec<String>,
        commit: Option<Commit>,
    },
    /// Another model, or other parameters.
    Model {
        before: String,
        after: String,
        commit: Option<Commit>,
    },
    /// The old application scores lower today. `served` has the provider's names before and after.
    Provider {
        model: Option<String>,
        served: Option<[String; 2]>,
    },
    /// The old responses score lower today.
    Judge {
        metric: String,
    },
    EditedRows {
        path: String,
        columns: Vec<String>,
    },
    OtherRows {
        path: String,
        added: usize,
        removed: usize,
    },
    /// The responses are part of the data.
    Responses {
        path: String,
    },
    Noise,
}

/// A feature that is more common among the rows that fell than chance allows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pattern {
    #[serde(flatten)]
    pub feature: Feature,
    /// The rows that fell and all the rows, among those that have the feature and among the others.
    pub with: [usize; 2],
    pub without: [usize; 2],
    /// Corrected for the number of features that were tried.
    pub p: f64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Feature {
    Value {
        column: String,
        value: String,
    },
    Tool {
        name: String,
    },
    /// A number, or with `of_length` the characters of a text, on one side of `limit`.
    Range {
        column: String,
        of_length: bool,
        is_above: bool,
        limit: String,
    },
    /// A word of the query.
    Word {
        word: String,
    },
}

/// The step at which most of the fallen rows first differ from the baseline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Onset {
    /// `None` where the responses are the same.
    pub stage: Option<Stage>,
    pub tool: Option<String>,
    pub rows: usize,
    /// The fallen rows that were read.
    pub of: usize,
}

/// One experiment on the fallen rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    #[serde(flatten)]
    pub question: Question,
    /// The scores that it rests on, on each side.
    pub tries: usize,
    /// By how much the fallen rows got worse on average, in the metric's units.
    pub effect: f64,
    pub is_worse: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "question", rename_all = "snake_case")]
pub enum Question {
    /// The old responses, scored again.
    Judge,
    /// The old application, asked again.
    Provider,
    /// The old application on the old rows and on the edited ones.
    Data,
    /// Two versions of the application, both asked afresh.
    Versions { from: String, to: String },
    /// A step of the bisection.
    Probe { at: String },
}

/// What could not be tested.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Untested {
    /// A version of the application that was skipped.
    CannotRun {
        version: String,
        cause: String,
    },
    /// A version that spoils rows which the run still gets right, and was skipped too.
    BreaksOtherRows {
        version: String,
    },
    /// A run's application could not be put back as it was.
    NotRestored {
        run: String,
        parts: Vec<String>,
    },
    /// Old versions ran without this file or folder, which git does not track.
    TooLarge {
        path: String,
    },
    MissingCommit {
        hash: String,
    },
    Remote,
    /// The responses were recorded, so there is nothing to ask again.
    NoApplication,
    Halted {
        cause: String,
    },
    Themes {
        cause: String,
    },
}

/// A run's failures, grouped by a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Themes {
    pub model: String,
    /// The rows that the model read, and all that it could have.
    pub read: usize,
    pub of: usize,
    pub themes: Vec<Theme>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Theme {
    pub name: String,
    /// Row ids.
    pub rows: Vec<String>,
}

/// The experiments that would be made if there is one cause, and what they would take.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TrialPlan {
    pub commits: usize,
    pub steps: Vec<PlannedStep>,
    /// Rows to ask about or to score again.
    pub calls: usize,
    /// At the rates of the run itself.
    pub requests: u64,
    pub cost: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlannedStep {
    pub step: StepKind,
    pub calls: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    RescoreBaseline,
    Noise,
    Judge,
    Data,
    Provider,
    Bisect,
    Prompt,
    Themes,
}

impl Cause {
    pub fn new(suspect: Suspect, share: f64, ci: Option<[f64; 2]>) -> Cause {
        let (kind, name) = match &suspect {
            Suspect::Commit { commit, .. } => (CauseKind::Commit, commit.hash.as_str()),
            Suspect::MissingCommits { .. } => (CauseKind::Commit, "missing commits"),
            Suspect::Uncommitted { .. } => (CauseKind::Commit, "uncommitted changes"),
            Suspect::Prompt { prompt, .. } => (CauseKind::Prompt, prompt.as_str()),
            Suspect::Model { after, .. } => (CauseKind::Model, after.as_str()),
            Suspect::Provider { model, .. } => {
                (CauseKind::Model, model.as_deref().unwrap_or("provider"))
            }
            Suspect::Judge { metric } => (CauseKind::Judge, metric.as_str()),
            Suspect::EditedRows { path, .. }
            | Suspect::OtherRows { path, .. }
            | Suspect::Responses { path } => (CauseKind::Data, path.as_str()),
            Suspect::Noise => (CauseKind::Noise, "noise"),
        };
        Cause { kind, name: name.to_owned(), share, ci, suspect }
    }
}

impl Explanation {
    pub const FILE: &str = "why.json";

    /// The run's, if it has one that can be read. Another can always be made.
    pub fn of(run: &Run) -> Option<Explanation> {
        serde_json::from_slice(&std::fs::read(run.folder.join(Explanation::FILE)).ok()?).ok()
    }

    /// Whether asking again would most likely say the same.
    pub fn is_settled(&self) -> bool {
        matches!(self.finding, Finding::Found | Finding::Noise | Finding::NoDrop)
    }

    pub fn save(&self, run: &Run) -> Result<()> {
        let path = run.folder.join(Explanation::FILE);
        write_atomically(&path, &serde_json::to_vec_pretty(self).map_err(Error::writing(&path))?)
    }

    /// Where an unfinished search keeps its journal.
    pub fn working_folder(run: &Run) -> PathBuf {
        run.folder.join("why")
    }

    /// Forgets what an earlier search paid for.
    pub fn remove_working_folder(run: &Run) -> Result<()> {
        let folder = Explanation::working_folder(run);
        if_present(std::fs::remove_dir_all(&folder)).map(drop).map_err(Error::writing(&folder))
    }
}
