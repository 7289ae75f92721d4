//! What lies behind a difference: the rows that fell most, and what changed between the runs.

use std::collections::BTreeSet;

use evalpipe_core::{Result, Row};
use evalpipe_store::{Change, ChangeKind, Difference, Example, Summary, Verdict};
use indexmap::IndexMap;

use super::Pairing;
use super::worst::lowest;

/// The summary holds examples, not whole documents.
const LONGEST_TEXT: usize = 2000;

/// By the sum of each row's worsenings, each as a share of its metric's range. Where some metrics
/// are significantly worse, only those count, so that the examples show why.
pub(super) fn most_regressed(
    pairing: &Pairing,
    metrics: &IndexMap<String, Difference>,
    most: usize,
) -> Result<Vec<Example>> {
    let Pairing { baseline, candidate, .. } = pairing;
    let of_quality =
        || metrics.iter().filter(|(name, _)| candidate.run.summary.metrics[*name].metric.is_some());
    let any_worse = of_quality().any(|(_, found)| found.verdict == Verdict::Worse);
    let mut totals = vec![0.0; candidate.table.rows()];
    let mut columns = Vec::new();
    for (name, _) in of_quality().filter(|(_, found)| !any_worse || found.verdict == Verdict::Worse)
    {
        let both = baseline.metric(name).zip(candidate.metric(name));
        let Some(((_, old), (metric, new))) = both else { continue };
        let (before, after) = (old.scores()?, new.scores()?);
        let all = || before.values().chain(after.values()).flatten();
        let seen = || all().fold(f64::MIN, f64::max) - all().fold(f64::MAX, f64::min);
        let range = metric.description.scale.map_or_else(seen, |scale| scale.width());
        let range = if metric.description.higher_is_better { -range } else { range };
        for (old, new) in (0..totals.len()).filter_map(|at| pairing.both(at)) {
            totals[new] +=
                worsening(before.get(old), after.get(new), range).map_or(0.0, |change| change.1);
        }
        columns.push((old, new, range));
    }
    let fallen = totals.into_iter().enumerate().filter(|(_, total)| *total > 1e-9);
    let fallen = lowest(fallen.filter_map(|(at, total)| Some((pairing.both(at)?, -total))), most);
    let fallen_scores = |(old, new): (usize, usize)| -> Result<_> {
        let mut fallen = IndexMap::new();
        for (before, after, range) in &columns {
            let (from, to) = (before.part(old..old + 1)?.get(0), after.part(new..new + 1)?.get(0));
            fallen.extend(
                worsening(from, to, *range).map(|(scores, _)| (after.name.clone(), scores)),
            );
        }
        Ok(fallen)
    };

    let old_rows = baseline.run.rows(&baseline.table, fallen.iter().map(|((old, _), _)| *old))?;
    let new_rows = candidate.run.rows(&candidate.table, fallen.iter().map(|((_, new), _)| *new))?;
    let example = |pair: &(usize, usize), old: &Row, new: &Row| {
        let [baseline_text, candidate_text] = match [old.exchange().1, new.exchange().1] {
            [Some(before), Some(after)] => super::excerpts(&before, &after, LONGEST_TEXT).map(Some),
            texts => texts.map(|text| text.map(shortened)),
        };
        Ok(Example {
            id: candidate.table.ids.value(pair.1).to_owned(),
            query: new.exchange().0.map(shortened),
            baseline: baseline_text,
            candidate: candidate_text,
            scores: fallen_scores(*pair)?,
        })
    };
    let rows = fallen.iter().zip(old_rows.iter().zip(&new_rows));
    rows.map(|((pair, _), (old, new))| example(pair, old, new)).collect()
}

/// A row's two scores and its share of `range`, if it moved in that direction.
fn worsening(before: Option<f64>, after: Option<f64>, range: f64) -> Option<([f64; 2], f64)> {
    let share = (after? - before?) / range;
    (share.is_finite() && share > 0.0).then_some(([before?, after?], share))
}

fn shortened(text: String) -> String {
    text.char_indices()
        .nth(LONGEST_TEXT)
        .map(|(end, _)| format!("{}…", &text[..end]))
        .unwrap_or(text)
}

pub(super) fn changes(before: &Summary, after: &Summary) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut note = |kind, what: &str, of: &dyn Fn(&Summary) -> Option<String>| {
        let (baseline, candidate) = (of(before), of(after));
        changes.extend((baseline != candidate).then(|| Change {
            kind,
            what: what.to_owned(),
            baseline,
            candidate,
        }));
    };
    note(ChangeKind::Prompt, "prompt", &|run| {
        let is_of_variant = |name: &&String| {
            run.origin
                .settings
                .iter()
                .all(|(key, value)| !key.starts_with("judge.") || value != *name)
        };
        let texts: Vec<_> = run
            .origin
            .prompts
            .iter()
            .filter(|(name, _)| is_of_variant(name))
            .map(|(_, text)| text.as_str())
            .collect();
        (!texts.is_empty()).then(|| texts.join("\n"))
    });
    let names: BTreeSet<_> =
        before.origin.settings.keys().chain(after.origin.settings.keys()).collect();
    for name in names
        .into_iter()
        .filter(|name| !name.ends_with(".prompt") || before.origin.prompts == after.origin.prompts)
    {
        note(ChangeKind::Setting, name, &|run| run.origin.settings.get(name).cloned());
    }
    for model in
        after.origin.served_by.keys().filter(|model| before.origin.served_by.contains_key(*model))
    {
        note(ChangeKind::ServedModel, &format!("model behind {model}"), &|run| {
            Some(run.origin.served_by[model].join(", "))
        });
    }
    if before.data.digest != after.data.digest {
        note(ChangeKind::Data, "data", &|run| {
            Some(format!(
                "{} ({})",
                run.data.path,
                &run.data.digest[..run.data.digest.len().min(8)]
            ))
        });
    }
    note(ChangeKind::Commit, "commit", &|run| {
        Some(run.origin.git.as_ref()?.commit.as_ref()?.chars().take(10).collect())
    });
    changes
}

/// What moves the scores of the `compared` metrics without any change in the responses.
pub(super) fn changed_scoring(
    before: &Summary,
    after: &Summary,
    compared: &[&str],
    has_same_rows: bool,
) -> Vec<Change> {
    let runs = [before, after];
    let of_metric = |name: &&str| {
        (
            ChangeKind::Metric,
            format!("metric {name}"),
            runs.map(|run| Some(&run.metrics[*name].description.signature)),
        )
    };
    let references = (
        ChangeKind::References,
        "queries or references".to_owned(),
        runs.map(|run| run.data.references.as_ref()),
    );
    let all = compared.iter().map(of_metric).chain(has_same_rows.then_some(references));
    let change = |(kind, what, [old, new]): (_, String, [Option<&String>; 2])| {
        (old? != new?).then(|| Change {
            kind,
            what,
            baseline: old.cloned(),
            candidate: new.cloned(),
        })
    };
    all.filter_map(change).collect()
}
