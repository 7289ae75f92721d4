//! Lists of runs.

use evalpipe_analysis::changed_parts;
use evalpipe_core::{excerpt, number, round, signed};
use evalpipe_store::{Commit, GateOutcome, Git, Listed, Run, Status, Summary, Verdict};
use evalpipe_tracker::ServerRun;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::Page;
use crate::view::Table;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const LONGEST_TREND: usize = 30;

/// The first `limit` runs of `listed`, which is newest first.
pub fn history(listed: &[&Listed], limit: usize) -> String {
    let (mut page, runs) =
        (Page::default(), Vec::from_iter(listed.iter().take(limit).map(|run| Run::clone(run))));
    for runs in grouped(&runs, |run| run.summary.experiment.clone()) {
        let first = runs[0]
            .summary
            .metrics
            .iter()
            .find(|(_, metric)| metric.figures.mean.is_some())
            .map(|(name, _)| name);
        let mut table = Table::new(&[
            "run",
            "started",
            "variant",
            "rows",
            "result",
            &first.map(|name| excerpt(name, 12)).unwrap_or_default(),
        ]);
        for run in &runs {
            let summary = &run.summary;
            let result = match (summary.gates.iter().map(|gate| gate.outcome).max(), summary.status)
            {
                (Some(gates), Status::Finished) | (Some(gates @ GateOutcome::Failed), _) => {
                    gates.to_string()
                }
                (_, status) => status.to_string(),
            };
            let id = format!("{}{}", summary.id, if run.is_pinned() { "*" } else { "" });
            let variant = excerpt(summary.variant.as_deref().unwrap_or_default(), 14);
            table.rows.push(vec![
                id,
                moment(summary.started),
                variant,
                summary.rows.to_string(),
                result,
                number(first.and_then(|name| value(run, name))),
            ]);
        }
        page.heading(&excerpt(&runs[0].summary.experiment, 200));
        page.annotated_table(
            &table,
            &Vec::from_iter(runs.iter().map(|run| story(&run.summary, listed))),
        );
        let trends = trends(&runs);
        if !trends.rows.is_empty() {
            page.gap();
            page.table(&trends);
        }
    }
    if runs.is_empty() {
        page.line("There are no runs here yet. `evalpipe init` writes a pipeline to try.");
    } else if runs.iter().any(Run::is_pinned) {
        page.line("* pinned");
    }
    page.finish()
}

/// A run's commit, what changed since the run before it, its comparison's verdict, and its note.
fn story(run: &Summary, listed: &[&Listed]) -> String {
    let mut parts = Vec::new();
    if let Some(Git { commit: Some(hash), uncommitted, .. }) = &run.origin.git {
        parts.push(format!(
            "{}{}",
            Commit::short(hash),
            if uncommitted.is_empty() { "" } else { "+edits" }
        ));
    }
    let mut earlier =
        listed.iter().map(|other| &other.summary).skip_while(|other| other.id != run.id).skip(1);
    if let Some(previous) =
        earlier.find(|other| (&other.experiment, &other.variant) == (&run.experiment, &run.variant))
    {
        let changed = changed_parts(previous, run);
        parts.extend((!changed.is_empty()).then(|| format!("changed: {}", changed.join(", "))));
    }
    if let Some(comparison) = &run.comparison {
        let with = |verdict| {
            let names = comparison.metrics.iter().filter(|(_, found)| found.verdict == verdict);
            let names = Vec::from_iter(names.map(|(name, _)| name.as_str()));
            (!names.is_empty()).then(|| format!("{verdict}: {}", excerpt(&names.join(", "), 60)))
        };
        match [Verdict::Worse, Verdict::Better].map(with) {
            [None, None] => parts.push("no clear difference".to_owned()),
            verdicts => parts.extend(verdicts.into_iter().flatten()),
        }
    }
    parts.extend(run.note.iter().map(|note| format!("\"{}\"", excerpt(note, 200))));
    parts.join("; ")
}

pub fn server_history(runs: &[ServerRun]) -> String {
    let mut page = Page::default();
    for runs in grouped(runs, |run| run.experiment.clone()) {
        let mut table = Table::new(&["reference", "started", "variant", "status"]);
        let variant = |run: &ServerRun| excerpt(run.variant.as_deref().unwrap_or_default(), 12);
        table.rows.extend(runs.iter().map(|run| {
            vec![
                format!("mlflow:{}", run.run_id),
                moment(run.started),
                variant(run),
                if run.passed { format!("{}, passed", run.status) } else { run.status.clone() },
            ]
        }));
        page.heading(&excerpt(&runs[0].experiment, 200));
        page.table(&table);
    }
    if runs.is_empty() {
        page.line("The server has no runs of evalpipe's.");
    }
    page.finish()
}

/// Only whole, finished runs whose metric means what it now does belong on one line.
fn trends(runs: &[&Run]) -> Table {
    let mut table = Table::new(&["trend", "oldest to newest", "latest", "change"]);
    let finished: Vec<_> = runs
        .iter()
        .filter(|run| run.summary.status == Status::Finished && run.summary.data.is_whole)
        .collect();
    for runs in grouped(&finished, |run| run.summary.variant.clone()) {
        let newest = &runs[0].summary;
        for (name, metric) in newest.metrics.iter().filter(|(_, metric)| !metric.is_detail) {
            let is_alike = |run: &Run| {
                run.summary.metrics.get(name).is_some_and(|scored| {
                    scored.description.signature == metric.description.signature
                })
            };
            let values: Vec<_> = runs
                .iter()
                .filter(|run| is_alike(run))
                .filter_map(|run| value(run, name))
                .take(LONGEST_TREND)
                .collect();
            let [latest, .., oldest] = values[..] else { continue };
            let (low, high) = values.iter().fold((f64::MAX, f64::MIN), |(low, high), &value| {
                (low.min(value), high.max(value))
            });
            let bar = |value: &f64| {
                BARS[if high > low {
                    ((value - low) / (high - low) * 7.0).round() as usize
                } else {
                    3
                }]
            };
            let label = newest
                .variant
                .as_ref()
                .map_or_else(|| name.clone(), |variant| format!("{variant}: {name}"));
            table.rows.push(vec![
                label,
                values.iter().rev().map(bar).collect(),
                round(latest),
                signed(latest - oldest),
            ]);
        }
    }
    table
}

fn value(run: &Run, name: &str) -> Option<f64> {
    run.summary.metrics.get(name).and_then(|metric| metric.figures.mean)
}

fn moment(started: Timestamp) -> String {
    started.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M").to_string()
}

/// In order of first appearance.
fn grouped<T, K: PartialEq>(items: &[T], key: impl Fn(&T) -> K) -> Vec<Vec<&T>> {
    let mut groups = Vec::<(K, Vec<&T>)>::new();
    for item in items {
        let group_key = key(item);
        match groups.iter_mut().find(|(known, _)| *known == group_key) {
            Some((_, members)) => members.push(item),
            None => groups.push((group_key, vec![item])),
        }
    }
    groups.into_iter().map(|(_, members)| members).collect()
}
