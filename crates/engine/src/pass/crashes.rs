//! Telling an application's own failures from an outage. A resume that asked again for the former
//! would roll the dice until the run passed.

use std::collections::BTreeSet;

use evalpipe_core::Result;
use evalpipe_store::Journal;
use evalpipe_variant::StepResult;

/// So many failed rows in a row are an outage on any dataset.
const LONGEST_STREAK: usize = 8;
/// Fewer are one only if they are all the rows.
const SHORTEST_STREAK: usize = 4;

/// The rows whose failure stands, of a run with this many.
pub fn crashed_rows(journal: &Journal, rows: usize) -> Result<BTreeSet<usize>> {
    let (mut crashed, mut retried, mut failed_again) =
        (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    journal.troubled_steps(|row, entries, result| {
        let result = serde_json::from_str::<StepResult>(result);
        if entries > 1 {
            retried.insert(row);
        }
        match result {
            Ok(StepResult::Crashed(..) | StepResult::Disconnected(_)) if entries > 1 => {
                failed_again.insert(row)
            }
            Ok(StepResult::Crashed(..)) => crashed.insert(row),
            _ => false,
        };
    })?;
    let mut standing = BTreeSet::new();
    if !is_outage(0..rows, &crashed) {
        standing.extend(crashed);
    }
    if !is_outage(retried.into_iter(), &failed_again) {
        standing.extend(failed_again);
    }
    Ok(standing)
}

/// An outage fails the rows that are asked one after another. A crash fails one here and there.
fn is_outage(asked: impl ExactSizeIterator<Item = usize>, failed: &BTreeSet<usize>) -> bool {
    let needed = (asked.len() / 3).clamp(SHORTEST_STREAK, LONGEST_STREAK).min(asked.len());
    let mut streak = 0;
    for row in asked {
        streak = if failed.contains(&row) { streak + 1 } else { 0 };
        if streak >= needed {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stretch_of_failures_is_an_outage() {
        let check =
            |rows: usize, failed: &[usize]| is_outage(0..rows, &failed.iter().copied().collect());
        assert!(
            check(1, &[0]) && check(12, &[8, 9, 10, 11]) && check(1000, &Vec::from_iter(500..508))
        );
        assert!(!check(12, &[0, 3, 4, 9]) && !check(1000, &Vec::from_iter((0..1000).step_by(2))));
    }
}
