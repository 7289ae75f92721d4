//! What a reader of a comparison should know besides its numbers.

use evalpipe_core::{count, excerpt, interval, round};
use evalpipe_store::{ChangeKind, Comparison, Verdict};

pub(super) fn notes(comparison: &Comparison) -> Vec<String> {
    let mut notes = Vec::new();
    if comparison.only_baseline + comparison.only_candidate > 0 {
        let (old, new) = (count(comparison.only_baseline, "row"), comparison.only_candidate);
        notes.push(format!(
            "compared on the shared rows: {old} of the baseline's removed, and {new} added"
        ));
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
