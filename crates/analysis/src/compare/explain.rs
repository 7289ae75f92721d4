//! What lies behind a difference: the rows that fell most.

use evalpipe_core::{Result, Row};
use evalpipe_store::{Difference, Example, Stage, Verdict};
use indexmap::IndexMap;

use super::Pairing;
use super::contrast::Contrast;
use super::worst::lowest;
use crate::divergence;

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
        let scores = fallen_scores(*pair)?;
        let leading = scores
            .keys()
            .next()
            .map(|name| (name, &candidate.run.summary.metrics[name].description));
        let tries = leading
            .map(|(name, description)| Contrast::of(old, new, name, description))
            .unwrap_or_default();
        let (old, new) = (tries.good.as_ref().unwrap_or(old), tries.bad.as_ref().unwrap_or(new));
        let failure = tries.error.map(|error| format!("(failed: {error})"));
        let [baseline_text, candidate_text] = match [old.exchange().1, failure.or(new.exchange().1)]
        {
            [Some(before), Some(after)] => super::excerpts(&before, &after, LONGEST_TEXT).map(Some),
            texts => texts.map(|text| text.map(shortened)),
        };
        Ok(Example {
            id: candidate.table.ids.value(pair.1).to_owned(),
            query: new.exchange().0.map(shortened),
            baseline: baseline_text,
            candidate: candidate_text,
            failed_try: tries.number,
            // The two responses already show a difference in the answer alone.
            divergence: divergence(old, new).filter(|found| found.stage != Stage::Answer),
            scores,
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
