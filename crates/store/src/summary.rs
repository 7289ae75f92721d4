//! `summary.json`: everything about a run but its rows. Released fields keep their meaning.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use evalpipe_core::{Description, Role, Usage};
use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::comparison::is_zero;
use crate::fingerprint::Fingerprint;
use crate::{Comparison, FailedTries, GateOutcome, GateResult, PassRates};

/// The version of the store's layout and of each run's files.
pub const FORMAT: u32 = 2;
/// The setting that names the run whose responses were scored again.
pub const RESPONSES_SETTING: &str = "variant.responses";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub id: String,
    pub variant: Option<String>,
    pub status: Status,
    pub rows: usize,
    /// By output column, in the pipeline's order.
    pub metrics: IndexMap<String, MetricSummary>,
    pub usage: Usage,
    pub tracking: Option<Tracking>,
    /// What kept it from being `finished`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shortfall: Option<Shortfall>,
    /// The same in words.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<String>,
    /// What the user should know, though nothing failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// By `slice_by` column, then by its value.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub slices: IndexMap<String, IndexMap<String, Slice>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gates: Vec<GateResult>,
    /// Against this run's baseline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
    /// The stored runs that its gates were held to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_to: Vec<String>,
    /// The rows on which the application itself failed, which `--resume` does not ask again.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub crashed_rows: usize,
    /// The rows whose response ended at a token limit. They are scored as they stand.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cut_off_rows: usize,
    /// The rows whose response is a model's refusal, or a block by its provider's filter.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub refused_rows: usize,
    #[serde(default, skip_serializing_if = "FailedTries::is_empty")]
    pub failed_tries: FailedTries,
    /// What its author said about it, with `--note`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    pub experiment: String,
    pub group: Group,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    pub data: DataRecord,
    pub origin: Origin,
    pub format: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Running,
    Finished,
    Incomplete,
    Interrupted,
    StoppedEarly,
}

/// Why a run is incomplete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shortfall {
    /// Every row was tried, and more failed than `max_error_rate` allows.
    RowErrors,
    /// An outage, a budget or an error ended its calls.
    Halted,
    BatchPending,
    /// Its baseline could not be scored again.
    Baseline,
    /// A gate needed further tries, which failed.
    FurtherTries,
}

/// The runs that one command made, one for each variant.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub id: String,
    pub position: usize,
    pub size: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tracking {
    pub run_id: String,
    pub url: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MetricSummary {
    #[serde(flatten)]
    pub figures: Figures,
    /// How often each text result was given, most frequent first.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub labels: IndexMap<String, u64>,
    /// The first row's error, as an example.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_error: Option<String>,
    /// The key under `[metrics]` that wrote this column; `None` for a variant's latency, tokens and cost.
    pub metric: Option<String>,
    /// Whether the column is a detail beside a score, such as its spread.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_detail: bool,
    /// Whether a model gave the score.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_judged: bool,
    /// The names that providers reported for the judges behind it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub judged_by: BTreeSet<String>,
    #[serde(flatten)]
    pub description: Description,
}

impl MetricSummary {
    /// Whether this column, of this name, holds a part of each response, and so has nothing to sum up.
    pub fn is_excerpt(&self, name: &str) -> bool {
        let suffix = name.rsplit(['_', '.']).next().unwrap_or_default();
        self.is_detail && evalpipe_core::Name::Detail(suffix.to_owned()).is_excerpt()
    }

    /// Whether this column, of this name, marks the rows that were cut to fit a model.
    pub fn counts_cut_rows(&self, name: &str) -> bool {
        self.is_detail && name.rsplit(['_', '.']).next() == Some(evalpipe_core::Name::TRUNCATED)
    }
}

/// One score over some rows. Intervals are 95%.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    /// For a metric that exists only over many rows, such as precision, this is its corpus score.
    pub mean: Option<f64>,
    pub ci: Option<[f64; 2]>,
    pub n: usize,
    pub errors: usize,
    pub skipped: usize,
    /// Those of the skipped rows that the variant or the metric left without a number.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub withheld: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub p50: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub p95: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub corpus: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub corpus_ci: Option<[f64; 2]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pass_rate: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pass_rate_ci: Option<[f64; 2]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub defect_rate: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub defect_rate_ci: Option<[f64; 2]>,
    /// pass@k and pass^k, where a pass/fail score has several tries of each task.
    #[serde(flatten)]
    pub passes: PassRates,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Slice {
    pub rows: usize,
    pub metrics: IndexMap<String, Figures>,
}

/// The data that a run was made on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DataRecord {
    /// The path, glob or URL, as the pipeline gave it.
    pub path: String,
    pub digest: String,
    /// A digest of the rows' queries with their references, in any order, if they have both.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub references: Option<String>,
    /// False when `--limit`, `--shard` or the like left out rows that the pipeline asks for.
    pub is_whole: bool,
    /// A digest of the rows' ids, where `--failed` or `--filter` chose them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chosen: Option<String>,
    /// The column or path of the results that holds each role.
    pub roles: BTreeMap<Role, String>,
    /// The results' columns that are not scores.
    pub columns: Vec<String>,
    /// Those of them that the variant gave.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub given: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_by: Option<String>,
    /// Whether the rows of one cluster are tries of one task.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_trials: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    /// Seeds sampling, shuffling and resampling.
    pub seed: u64,
}

/// Part `index`, from 1, of `count`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub index: u32,
    pub count: u32,
}

/// What made the run. None of it holds a secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// The pipeline file, if there was one.
    pub pipeline: Option<String>,
    pub git: Option<Git>,
    /// Each `KEY=VALUE` that overrode the pipeline file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<String>,
    /// Models, prompt digests and other settings that a comparison names when they differ.
    pub settings: BTreeMap<String, String>,
    /// The columns and roles that the variant was given. `None` where that is not known, or is all of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reads: Option<BTreeSet<String>>,
    /// What the variant takes from each list of its table, such as `prompt` and `model`.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub axes: IndexMap<String, String>,
    /// The text of the variant's prompts, by file name or registry URI.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub prompts: BTreeMap<String, String>,
    /// For each judge's key, the columns and roles that its prompt may read.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub judges_read: BTreeMap<String, BTreeSet<String>>,
    /// For each model, the names that its provider reported.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub served_by: BTreeMap<String, Vec<String>>,
    /// The pipeline's `max_error_rate`, `[compare]` and `[gates]`, so that merged shards can be judged.
    pub rules: Json,
    /// Digests of what `--resume` and `merge` need to be unchanged.
    pub fingerprints: BTreeMap<Fingerprint, String>,
    /// Whether it was made with `--scheduled`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_scheduled: bool,
    /// Whether it was made with `--reuse`, so that its responses may be an earlier run's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_reused: bool,
    /// The pipeline's `[tracking]` without its server, for a later `sync`.
    #[serde(default, skip_serializing_if = "Json::is_null")]
    pub tracking: Json,
    /// The version of evalpipe.
    pub version: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Git {
    pub commit: Option<String>,
    /// `None` for a detached checkout, and `pull/N` or the like for a pull request in CI.
    pub branch: Option<String>,
    pub default_branch: String,
    /// The tracked files that differed from the commit, each with a digest. A deleted one has none.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub uncommitted: BTreeMap<String, String>,
}

impl Git {
    pub fn is_pull_request(&self) -> bool {
        self.branch.as_ref().is_some_and(|branch| branch.starts_with("pull/"))
    }
}

impl Summary {
    /// The id, with the variant if there is one.
    pub fn title(&self) -> String {
        self.variant
            .as_ref()
            .map_or_else(|| self.id.clone(), |variant| format!("{} ({variant})", self.id))
    }

    /// The dataset's columns, each with its name in the results, where a column of the run's may have taken its own.
    pub fn input_columns(&self) -> Vec<(&str, &str)> {
        let is_added = |name: &str| {
            self.data.given.iter().any(|given| given == name) || self.metrics.contains_key(name)
        };
        let stored = self.data.columns.iter().map(String::as_str).filter(|name| !is_added(name));
        stored
            .map(|name| {
                (name.strip_prefix("input.").filter(|own| is_added(own)).unwrap_or(name), name)
            })
            .collect()
    }

    /// A run that was interrupted or is still running has none.
    pub fn has_results(&self) -> bool {
        !matches!(self.status, Status::Running | Status::Interrupted)
    }

    /// Makes it incomplete, for a reason that `words` explain.
    pub fn fall_short(&mut self, shortfall: Shortfall, words: String) {
        (self.status, self.shortfall) = (Status::Incomplete, Some(shortfall));
        self.problems.push(words);
    }

    /// The names of the judges behind a column. Format 1 has them by model, not by column.
    pub fn judged_by(&self, column: &str) -> BTreeSet<String> {
        let Some(metric) = self.metrics.get(column) else { return BTreeSet::new() };
        let key = metric.metric.as_deref().unwrap_or_default();
        match self.origin.settings.get(&format!("judge.{key}.model")) {
            Some(model) if metric.judged_by.is_empty() => {
                self.origin.served_by.get(model).into_iter().flatten().cloned().collect()
            }
            _ => metric.judged_by.clone(),
        }
    }

    /// Whether it finished on the whole dataset with every gate passed.
    pub fn passed(&self) -> bool {
        self.status == Status::Finished
            && self.data.is_whole
            && self.gates.iter().all(|gate| gate.outcome == GateOutcome::Passed)
    }

    /// Made outside git, or on `branch`, which defaults to the repository's default branch.
    pub fn is_on_branch(&self, branch: Option<&str>) -> bool {
        let on = |git: &Git| git.branch.as_deref() == Some(branch.unwrap_or(&git.default_branch));
        self.origin.git.as_ref().is_none_or(on)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Status::Running => "running",
            Status::Finished => "finished",
            Status::Incomplete => "incomplete",
            Status::Interrupted => "interrupted",
            Status::StoppedEarly => "stopped early",
        })
    }
}
