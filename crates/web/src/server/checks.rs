//! A row's own checks, each with what the run found against it.

use evalpipe_config::{CheckSpec, split_checks};
use evalpipe_core::Row;
use evalpipe_store::{MetricSummary, StoredTry, Summary};
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

/// What stands between a failed check and why it failed, on a line of the metric's reason.
const ARROW: &str = " → ";

#[derive(Serialize)]
pub struct Check {
    title: String,
    /// A run keeps only the failures, so the others have passed or did not apply.
    has_failed: bool,
    /// Several where the row's tries failed in different ways.
    causes: IndexSet<String>,
}

/// By the name of each `checks` metric that scored the row.
pub fn of_row<'a>(run: &'a Summary, row: &Row) -> IndexMap<&'a str, Vec<Check>> {
    let scored = run.metrics.iter().filter(|(name, metric)| !metric.is_detail && row.has(name));
    let listed = scored.filter_map(|(name, metric)| {
        Some((name.as_str(), judged(titles(run, metric, row)?, &reasons(name, row))))
    });
    listed.collect()
}

fn titles(run: &Summary, metric: &MetricSummary, row: &Row) -> Option<Vec<String>> {
    let mut settings = metric.description.signature.strip_prefix("checks@")?.split('|');
    let column = settings.find_map(|setting| setting.strip_prefix("column:"))?;
    // The results keep an input under another name where a score has taken its own.
    let cell = row.path(&format!("input.{column}")).or_else(|| row.path(column))?;
    let names = Vec::from_iter(run.metrics.values().filter_map(|metric| metric.metric.clone()));
    let items = split_checks(&cell).ok()?;
    let checks = items.iter().filter_map(|item| CheckSpec::lower(item, &names).ok()).flatten();
    Some(checks.map(|check| check.title).collect())
}

fn reasons(name: &str, row: &Row) -> Vec<String> {
    let tries = StoredTry::of_row(row);
    if tries.is_empty() {
        let reason = row.get(&format!("{name}_reason"));
        return Vec::from_iter(reason.map(|reason| reason.as_str().to_owned()));
    }
    tries.into_iter().filter_map(|mut own| own.reasons.swap_remove(name)).collect()
}

/// A line that names no check is listed as one, so that no failure is lost.
fn judged(titles: Vec<String>, reasons: &[String]) -> Vec<Check> {
    let new = |title, has_failed| Check { title, has_failed, causes: IndexSet::new() };
    let mut checks = Vec::from_iter(titles.into_iter().map(|title| new(title, false)));
    for line in reasons.iter().flat_map(|reason| reason.lines()) {
        let mut is_named = false;
        for check in &mut checks {
            let cause = line.strip_prefix(&check.title).and_then(|rest| rest.strip_prefix(ARROW));
            if cause.is_some() || line == check.title {
                (check.has_failed, is_named) = (true, true);
                check.causes.extend(cause.map(str::to_owned));
            }
        }
        checks.extend((!is_named).then(|| new(line.to_owned(), true)));
    }
    checks
}
