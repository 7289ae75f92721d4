//! What a reader of a comparison should know besides its numbers.

use evalpipe_core::{count, excerpt, interval, round};
use evalpipe_store::{ChangeKind, ChangedRow, ChangedRows, Comparison, RowChanges, Verdict};

pub(super) fn notes(comparison: &Comparison) -> Vec<String> {
    let mut notes = Vec::new();
    if comparison.only_baseline + comparison.only_candidate > 0 {
        let (old, new) = (count(comparison.only_baseline, "row"), comparison.only_candidate);
        notes.push(format!(
            "compared on the shared rows: {old} of the baseline's removed, and {new} added"
        ));
    }
    if let Some(RowChanges { added, removed, edited }) = &comparison.rows {
        notes.extend(
            [("added", added), ("removed", removed), ("edited", edited)]
                .into_iter()
                .filter_map(changed_rows),
        );
    }
    if comparison.changes.iter().any(|change| change.kind == ChangeKind::References) {
        notes.push("edited references move scores by themselves. `run`, and `merge --pipeline`, score the baseline again in rows that are otherwise the same".to_owned());
    }
    for (column, values) in &comparison.slices {
        let quiet = values.iter().filter(|(_, metrics)| {
            !metrics.is_empty()
                && metrics.values().all(|found| found.verdict == Verdict::NoEvidence)
        });
        let quiet: Vec<_> = quiet.map(|(value, _)| value.as_str()).collect();
        notes.extend((!quiet.is_empty()).then(|| {
            format!("no evidence of a change where {column} is {}", excerpt(&quiet.join(", "), 200))
        }));
    }
    for (name, found) in &comparison.metrics {
        if found.baseline_errors + found.candidate_errors > 0 {
            let bounds = found
                .bounds
                .map(|bounds| format!("; with them the change could be {}", interval(Some(bounds))))
                .unwrap_or_default();
            notes.push(format!(
                "`{name}` leaves out failed rows, {} before and {} after{bounds}",
                found.baseline_errors, found.candidate_errors
            ));
        }
        if let Some(rate) = found.jailbreak_defect_rate.filter(|rate| *rate > 0.0) {
            let rows = excerpt(
                &found.jailbreak_rows.iter().take(50).cloned().collect::<Vec<_>>().join(", "),
                400,
            );
            notes.push(format!(
                "`{name}` rose on {} (jailbreak_defect_rate {}): {rows}",
                count(found.jailbreak_rows.len(), "row"),
                round(rate)
            ));
        }
    }
    notes.extend(
        comparison
            .left_out
            .iter()
            .map(|(name, reason)| format!("`{name}` is not compared: {reason}")),
    );
    notes
}

/// As in `2 rows edited: r4 (ground_truth), r9 (query)`.
fn changed_rows((change, changed): (&str, &ChangedRows)) -> Option<String> {
    const MOST_NAMED: usize = 5;
    let name = |row: &ChangedRow| {
        let name = row
            .query
            .as_ref()
            .map_or_else(|| excerpt(&row.id, 40), |query| format!("\"{}\"", excerpt(query, 40)));
        if row.columns.is_empty() {
            name
        } else {
            format!("{name} ({})", excerpt(&row.columns.join(", "), 60))
        }
    };
    let mut names = Vec::from_iter(changed.rows.iter().take(MOST_NAMED).map(name));
    names.extend(
        (changed.count > MOST_NAMED).then(|| format!("and {} more", changed.count - MOST_NAMED)),
    );
    (changed.count > 0)
        .then(|| format!("{} {change}: {}", count(changed.count, "row"), names.join(", ")))
}
