//! A stored run as MLflow's params, metrics and tags.

use std::collections::HashMap;

use evalpipe_store::{Explanation, Figures, GateOutcome, Run, Status, Summary};
use serde_json::{Map, Value as Json, json};

use crate::api::{DataRecord, Metric, Pair};
use crate::names::{Limits, keys, shortened};
use crate::prompts::registry_version;
use crate::table::TABLE;

/// The tags by which runs are found again.
pub(crate) mod tag {
    /// `run`, `group` (the parent of variants) or `series`.
    pub const KIND: &str = "evalpipe.kind";
    /// The id in the store: a run's own, or for a parent its group's.
    pub const ID: &str = "evalpipe.id";
    pub const GROUP: &str = "evalpipe.group";
    pub const EXPERIMENT: &str = "evalpipe.experiment";
    pub const VARIANT: &str = "evalpipe.variant";
    pub const STATUS: &str = "evalpipe.status";
    pub const PASSED: &str = "evalpipe.passed";
    pub const PINNED: &str = "evalpipe.pinned";
    /// `true` on a run that changed the baseline. The next two say which record is among its artifacts.
    pub const SETS_BASELINE: &str = "evalpipe.sets_baseline";
    pub const BASELINE_SEQUENCE: &str = "evalpipe.baseline_sequence";
    pub const BASELINE_BRANCH: &str = "evalpipe.baseline_branch";
    /// The worst outcome of its gates.
    pub const GATES: &str = "evalpipe.gates";
    /// Present for every run made in a repository.
    pub const DEFAULT_BRANCH: &str = "evalpipe.default_branch";
    /// The metrics that are means, as a JSON list.
    pub const MEANS: &str = "evalpipe.means";
    /// `true` once all of a run's results are on the server. It is sent last.
    pub const COMPLETE: &str = "evalpipe.complete";
    pub const BRANCH: &str = "mlflow.source.git.branch";
    pub const PARENT: &str = "mlflow.parentRunId";
}

pub(crate) struct Record {
    pub data: DataRecord,
    /// What was shortened or left out, by kind and name.
    pub whole_values: Map<String, Json>,
}

impl Record {
    /// `more_tags` are the user's, and those of the run's place on the server.
    pub fn of(run: &Run, more_tags: &[Pair], limits: Limits) -> Record {
        let summary = &run.summary;
        let mut whole_values = Map::new();
        let mut metrics = if run.has_results() { metrics(summary) } else { Vec::new() };
        let means = metrics.iter().take_while(|(name, _)| summary.metrics.contains_key(name));
        let mean_count = means.count();
        let left_out = metrics.split_off(metrics.len().min(limits.metrics));
        if !left_out.is_empty() {
            let left_out = left_out.into_iter().map(|(name, value)| (name, Json::from(value)));
            whole_values.insert("metrics".into(), left_out.collect());
        }
        let metrics = fit_metrics(&metrics, limits);

        let mut tags = identity(summary, "run");
        tags.extend(progress(run));
        if run.has_results() {
            let means: Vec<_> = metrics.iter().take(mean_count).map(|metric| &metric.key).collect();
            tags.push(Pair::new(tag::MEANS, json!(means).to_string()));
        }
        tags.retain(|tag| more_tags.iter().all(|given| given.key != tag.key));
        tags.extend_from_slice(more_tags);
        tags.extend(findings(summary));
        tags.extend(Explanation::of(run).map(|found| Pair::new("evalpipe.why", found.answer)));

        let mut fit = |kind: &str, pairs: &[Pair], count, length| {
            let (fitted, whole) = fit_pairs(pairs, limits.key_length, length, count);
            if !whole.is_empty() {
                whole_values.insert(kind.into(), whole.into());
            }
            fitted
        };
        let params = fit("params", &params(summary), limits.params, limits.param_length);
        let tags = fit("tags", &tags, limits.tags, limits.tag_length);
        Record { data: DataRecord { metrics, params, tags }, whole_values }
    }

    /// What the server's copy lacks. A param cannot change, so a new value becomes a tag.
    pub fn missing_from(&self, held: &DataRecord, limits: Limits) -> DataRecord {
        let by_key = |pairs: &[Pair]| -> HashMap<String, String> {
            pairs.iter().map(|pair| (pair.key.clone(), pair.value.clone())).collect()
        };
        let (params, tags) = (by_key(&held.params), by_key(&held.tags));
        let metrics: HashMap<_, _> = held.metrics.iter().map(|m| (&m.key, m.value)).collect();
        let mut missing = self.data.clone();
        missing.metrics.retain(|metric| metrics.get(&metric.key) != Some(&metric.value));
        let changed = missing.params.extract_if(.., |param| params.contains_key(&param.key));
        let changed = changed.filter(|param| params[&param.key] != param.value);
        let changed: Vec<_> =
            changed.map(|param| Pair::new(format!("changed.{}", param.key), param.value)).collect();
        let room = limits.tags.saturating_sub(missing.tags.len());
        missing.tags.extend(fit_pairs(&changed, limits.key_length, limits.tag_length, room).0);
        missing.tags.retain(|tag| tags.get(&tag.key) != Some(&tag.value));
        missing
    }
}

pub(crate) fn fit_metrics(metrics: &[(String, f64)], limits: Limits) -> Vec<Metric> {
    let keys = keys(metrics.iter().map(|(name, _)| name.as_str()), limits.key_length);
    let fitted = keys.into_iter().zip(metrics).map(|(key, &(_, value))| Metric { key, value });
    fitted.filter(|metric| metric.value.is_finite()).collect()
}

/// The first `count` pairs as the server takes them, and those that did not fit as they were.
pub(crate) fn fit_pairs(
    pairs: &[Pair],
    key_length: usize,
    value_length: usize,
    count: usize,
) -> (Vec<Pair>, Map<String, Json>) {
    let (mut fitted, mut whole) = (Vec::new(), Map::new());
    let keys = keys(pairs.iter().map(|pair| pair.key.as_str()), key_length);
    for (position, (key, pair)) in keys.into_iter().zip(pairs).enumerate() {
        let value = shortened(&pair.value, value_length);
        if position >= count || value != pair.value {
            whole.insert(pair.key.clone(), pair.value.clone().into());
        }
        if position < count {
            fitted.push(Pair { key, value });
        }
    }
    (fitted, whole)
}

/// The tags that never change: of a run, or with the kind `group`, of its parent.
pub(crate) fn identity(summary: &Summary, kind: &str) -> Vec<Pair> {
    let is_run = kind == "run";
    let git = summary.origin.git.as_ref();
    let tags = [
        (tag::KIND, Some(kind)),
        (tag::ID, Some(if is_run { &summary.id } else { &summary.group.id })),
        (tag::GROUP, Some(&summary.group.id)),
        (tag::EXPERIMENT, Some(&summary.experiment)),
        (tag::VARIANT, summary.variant.as_deref().filter(|_| is_run)),
        (tag::BRANCH, git.and_then(|git| git.branch.as_deref())),
        (tag::DEFAULT_BRANCH, git.map(|git| git.default_branch.as_str())),
        ("mlflow.source.git.commit", git.and_then(|git| git.commit.as_deref())),
        ("mlflow.source.name", Some(summary.origin.pipeline.as_deref().unwrap_or("evalpipe"))),
        ("mlflow.source.type", Some("LOCAL")),
        // MLflow 3 lists such runs in its evaluation view.
        ("mlflow.runType", Some("genai_evaluate")),
    ];
    tags.into_iter().filter_map(|(key, value)| Some(Pair::new(key, value?))).collect()
}

pub(crate) fn mlflow_status(status: Status) -> &'static str {
    match status {
        Status::Running => "RUNNING",
        Status::Finished | Status::StoppedEarly => "FINISHED",
        Status::Incomplete => "FAILED",
        Status::Interrupted => "KILLED",
    }
}

fn progress(run: &Run) -> Vec<Pair> {
    let summary = &run.summary;
    let mut tags = vec![
        Pair::new(tag::STATUS, summary.status.to_string().replace(' ', "_")),
        Pair::new(tag::PASSED, summary.passed().to_string()),
        Pair::new(tag::PINNED, run.is_pinned().to_string()),
        Pair::new("evalpipe.version", &summary.origin.version),
    ];
    if let Some(record) = run.baseline_record() {
        tags.extend(record.branch.map(|branch| Pair::new(tag::BASELINE_BRANCH, branch)));
        tags.push(Pair::new(tag::BASELINE_SEQUENCE, record.sequence.to_string()));
        tags.push(Pair::new(tag::SETS_BASELINE, "true"));
    }
    let prompts = summary.origin.prompts.keys().filter_map(|uri| registry_version(uri));
    let prompts: Vec<_> =
        prompts.map(|(name, version)| json!({"name": name, "version": version})).collect();
    if !prompts.is_empty() {
        tags.push(Pair::new("mlflow.linkedPrompts", json!(prompts).to_string()));
    }
    if run.has_results() {
        let tables = json!([{"path": TABLE, "type": "table"}]);
        tags.push(Pair::new("mlflow.loggedArtifacts", tables.to_string()));
    }
    tags
}

/// Gates, problems and the like, as text.
fn findings(summary: &Summary) -> Vec<Pair> {
    let outcome = |outcome: GateOutcome| Pair::new(tag::GATES, outcome.to_string());
    let worst = summary.gates.iter().map(|gate| gate.outcome).max();
    let mut tags: Vec<_> = worst.map(outcome).into_iter().collect();
    // MLflow shows this tag as the run's description.
    tags.extend(summary.note.iter().map(|note| Pair::new("mlflow.note.content", note)));
    if let Some(comparison) = &summary.comparison {
        tags.push(Pair::new("evalpipe.baseline", &comparison.baseline));
    }
    if !summary.problems.is_empty() {
        tags.push(Pair::new(PROBLEMS, summary.problems.join("\n")));
    }
    for gate in &summary.gates {
        let text = format!("{} ({}): {}", gate.outcome, gate.rule, gate.reason);
        tags.push(Pair::new(format!("gate.{}", gate.metric), text));
    }
    for (model, names) in &summary.origin.served_by {
        tags.push(Pair::new(format!("served_by.{model}"), names.join(", ")));
    }
    tags
}

/// The one tag that a resumed run may lose.
pub(crate) const PROBLEMS: &str = "evalpipe.problems";

fn params(summary: &Summary) -> Vec<Pair> {
    let data = &summary.data;
    let mut params = vec![Pair::new("data", &data.path), Pair::new("data.digest", &data.digest)];
    params.extend(summary.variant.iter().map(|variant| Pair::new("variant", variant)));
    params.extend(data.cluster_by.iter().map(|column| Pair::new("data.cluster_by", column)));
    let shard = data.shard.map(|shard| format!("{}/{}", shard.index, shard.count));
    params.extend(shard.map(|shard| Pair::new("data.shard", shard)));
    params.retain(|param| !summary.origin.settings.contains_key(&param.key));
    params.extend(summary.origin.settings.iter().map(|(key, value)| Pair::new(key, value)));
    let scores = summary.metrics.iter().filter(|(_, metric)| !metric.is_detail);
    params.extend(scores.map(|(name, metric)| {
        Pair::new(format!("signature.{name}"), &metric.description.signature)
    }));
    // A running run's digest may not be known yet, and a param cannot be changed later.
    params.retain(|param| !param.value.is_empty());
    params
}

/// Every figure, the most important first, since some servers take few.
fn metrics(summary: &Summary) -> Vec<(String, f64)> {
    let mut all = Vec::new();
    let mut add = |name: String, value: Option<f64>| all.extend(value.map(|value| (name, value)));
    for (name, metric) in &summary.metrics {
        add(name.clone(), metric.figures.mean);
    }
    add("run/rows".into(), Some(summary.rows as f64));
    if !summary.gates.is_empty() {
        let count = |outcome| summary.gates.iter().filter(|gate| gate.outcome == outcome).count();
        for outcome in [GateOutcome::Passed, GateOutcome::Failed, GateOutcome::Undecided] {
            add(format!("gates/{outcome}"), Some(count(outcome) as f64));
        }
    }
    let usage = summary.usage;
    if usage.requests + usage.cached > 0 {
        add("usage/requests".into(), Some(usage.requests as f64));
        add("usage/cached".into(), Some(usage.cached as f64));
        add("usage/input_tokens".into(), Some(usage.input_tokens as f64));
        add("usage/output_tokens".into(), Some(usage.output_tokens as f64));
    }
    add("usage/cost".into(), usage.cost);
    add("usage/application_cost".into(), usage.application.and_then(|share| share.cost));
    add("usage/judge_cost".into(), usage.judges.and_then(|share| share.cost));
    for tier in 0..FIGURE_TIERS {
        for (name, metric) in &summary.metrics {
            for (figure, value) in figures(&metric.figures, tier) {
                add(format!("{name}/{figure}"), value);
            }
        }
    }
    for (name, metric) in &summary.metrics {
        for (figure, (rate, _)) in &metric.figures.passes.0 {
            // MLflow's names may hold neither `@` nor `^`.
            let figure = figure.to_string().replace('@', "_at_").replace('^', "_all_");
            add(format!("{name}/{figure}"), Some(*rate));
        }
    }
    if let Some(latency) = summary.metrics.get("latency") {
        add("latency/p50".into(), latency.figures.p50);
        add("latency/p95".into(), latency.figures.p95);
    }
    for (name, difference) in summary.comparison.iter().flat_map(|compared| &compared.metrics) {
        add(format!("{name}/delta"), Some(difference.delta));
        add(format!("{name}/delta_ci_low"), difference.ci.map(|ci| ci[0]));
        add(format!("{name}/delta_ci_high"), difference.ci.map(|ci| ci[1]));
        add(format!("{name}/p"), Some(difference.p));
        add(format!("{name}/jailbreak_defect_rate"), difference.jailbreak_defect_rate);
    }
    for (column, slices) in &summary.slices {
        for (value, slice) in slices {
            add(format!("run/rows/{column}/{value}"), Some(slice.rows as f64));
            for (name, metric) in &slice.metrics {
                add(format!("{name}/{column}/{value}"), metric.mean);
                for (figure, number) in figures(metric, 0) {
                    add(format!("{name}/{column}/{value}/{figure}"), number);
                }
            }
        }
    }
    for (name, metric) in &summary.metrics {
        for (label, &count) in &metric.labels {
            add(format!("{name}/count/{label}"), Some(count as f64));
        }
    }
    all
}

const FIGURE_TIERS: usize = 3;

fn figures(figures: &Figures, tier: usize) -> Vec<(String, Option<f64>)> {
    let Figures { ci, corpus, corpus_ci, pass_rate, pass_rate_ci, defect_rate, .. } = *figures;
    let named = |(name, value): (&str, Option<f64>)| (name.to_owned(), value);
    let bounds = |(name, ci): (&str, Option<[f64; 2]>)| {
        [(format!("{name}_low"), ci.map(|ci| ci[0])), (format!("{name}_high"), ci.map(|ci| ci[1]))]
    };
    let count = |count: usize| Some(count as f64);
    match tier {
        0 => [("corpus", corpus), ("pass_rate", pass_rate), ("defect_rate", defect_rate)]
            .map(named)
            .into(),
        1 => bounds(("ci", ci))
            .into_iter()
            .chain([named(("errors", count(figures.errors)))])
            .collect(),
        _ => {
            let counts = [("n", count(figures.n)), ("skipped", count(figures.skipped))].map(named);
            let intervals = [
                ("corpus_ci", corpus_ci),
                ("pass_rate_ci", pass_rate_ci),
                ("defect_rate_ci", figures.defect_rate_ci),
            ];
            counts.into_iter().chain(intervals.into_iter().flat_map(bounds)).collect()
        }
    }
}
