//! Scores made from a verdict on each item: claims, chunks, or the points of a checklist.

use evalpipe_core::Score;

use super::combine::Scores;
use crate::reply::Verdict;

/// The share that hold, with the others as the reason. `names` are the items, if they were given.
pub(super) fn share(verdicts: &[Verdict], names: &[String]) -> Scores {
    if verdicts.is_empty() {
        return Vec::new();
    }
    let held = verdicts.iter().filter(|verdict| verdict.holds).count();
    let (state, failure) = match names {
        [] => ("claims are supported", "Unsupported"),
        _ => ("requirements are met", "Not met"),
    };
    let mut reason = format!("{held} of {} {state}.", verdicts.len());
    for (index, verdict) in verdicts.iter().enumerate().filter(|(_, verdict)| !verdict.holds) {
        let name = names.get(index).or(verdict.claim.as_ref());
        let name = name.cloned().unwrap_or_else(|| format!("claim {}", index + 1));
        reason += &format!("\n{failure}: {name}{}", remark(verdict));
    }
    vec![Score::new(held as f64 / verdicts.len() as f64).because(reason)]
}

/// The mean of the precision at the rank of each useful chunk; 0 if there is none.
pub(super) fn average_precision(verdicts: &[Verdict]) -> Scores {
    let ranks = verdicts.iter().zip(1..).filter(|(verdict, _)| verdict.holds).map(|(_, rank)| rank);
    let precisions = Vec::from_iter(
        ranks.zip(1..).map(|(rank, hits): (u32, u32)| f64::from(hits) / f64::from(rank)),
    );
    let mut reason = format!("{} of {} chunks are useful.", precisions.len(), verdicts.len());
    for (verdict, rank) in verdicts.iter().zip(1..).filter(|(verdict, _)| !verdict.holds) {
        reason += &format!("\nNot useful: chunk {rank}{}", remark(verdict));
    }
    let sum = precisions.iter().fold(0.0, |sum, precision| sum + precision);
    vec![Score::new(sum / precisions.len().max(1) as f64).because(reason)]
}

fn remark(verdict: &Verdict) -> String {
    verdict.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default()
}
