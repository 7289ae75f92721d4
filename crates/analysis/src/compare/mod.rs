//! Two runs, row by row: what got better, what got worse, and whether it is real.

mod contrast;
mod excerpts;
mod explain;
mod pairing;
mod rows;
mod worst;

use evalpipe_config::Figure;
use evalpipe_core::{Error, Result, interface};
use evalpipe_stats as stats;
use evalpipe_store::{Comparison, Difference, MetricSummary, State, Status, Verdict};
use indexmap::IndexMap;
use rayon::prelude::*;

use crate::figure::leading_figure;
use crate::scored_run::ScoredRun;

pub use self::excerpts::excerpts;
pub use self::pairing::Pairing;
pub(crate) use self::pairing::{Columns, Series};
pub use self::worst::WorstRow;

pub const DEFAULT_ALPHA: f64 = 0.05;

/// Metrics are compared side by side only up to this many rows in all, which bounds the memory.
const ROWS_AT_ONCE: usize = 1 << 19;

#[derive(Clone, Copy)]
pub struct CompareOptions {
    pub alpha: f64,
    /// Compares metrics even where their signatures differ.
    pub include_changed: bool,
    /// How many of the most regressed rows to list.
    pub examples: usize,
}

impl Default for CompareOptions {
    fn default() -> Self {
        CompareOptions { alpha: DEFAULT_ALPHA, include_changed: false, examples: 10 }
    }
}

/// The candidate against the baseline, over the rows that both have.
pub fn compare(
    baseline: &ScoredRun,
    candidate: &ScoredRun,
    options: CompareOptions,
) -> Result<Comparison> {
    let pairing = Pairing::new(baseline, candidate);
    let mut paired: Vec<usize> = (0..candidate.table.rows()).collect();
    paired.retain(|&at| pairing.both(at).is_some());
    if paired.is_empty() {
        return Err(Error::Input(nothing_in_common(
            baseline,
            &candidate.table.ids,
            &candidate.run.summary.data,
        )));
    }
    let (before, after) = (&baseline.run.summary, &candidate.run.summary);
    let (mut names, mut left_out) = (Vec::new(), IndexMap::new());
    for name in after
        .metrics
        .keys()
        .chain(before.metrics.keys().filter(|name| !after.metrics.contains_key(*name)))
    {
        let reason = match (before.metrics.get(name), after.metrics.get(name)) {
            (Some(metric), _) | (_, Some(metric)) if metric.is_detail => continue,
            (Some(old), Some(new))
                if old.description.signature == new.description.signature
                    || options.include_changed =>
            {
                names.push(name.as_str());
                continue;
            }
            (Some(old), Some(new)) => format!(
                "it changed from `{}` to `{}`; {} compares it anyway",
                old.description.signature,
                new.description.signature,
                interface::option("include-changed")
            ),
            (Some(_), None) => "only the baseline has it".to_owned(),
            (None, _) => "only the candidate has it".to_owned(),
        };
        left_out.insert(name.clone(), reason);
    }

    let mut members: Vec<_> =
        candidate.table.slices.iter().map(|slice| (&slice.column, slice.members())).collect();
    // The pairing lists the candidate's rows first, in their order.
    for (_, rows) in members.iter_mut().flat_map(|(_, values)| values) {
        rows.retain(|&at| pairing.both(at).is_some());
    }
    let sliced: Vec<_> = members.iter().flat_map(|(_, values)| values).collect();
    let differences = |name: &&str| -> Result<_> {
        // With its counts, since a corpus score is tested beside the mean.
        let Some(columns) = pairing.columns(name, Some(Figure::Corpus))? else {
            return Ok((None, Vec::new()));
        };
        let leading = leading_figure(columns.description);
        let of_rows =
            |rows, is_slice| difference(&pairing, &columns, leading, rows, options.alpha, is_slice);
        let passes = pass_differences(&pairing, &columns, &paired, options.alpha)?;
        Ok((
            of_rows(&paired, false).map(|found| Difference { passes, ..found }),
            sliced.par_iter().map(|(_, rows)| of_rows(rows, true)).collect(),
        ))
    };
    let (mut metrics, mut of_slices) = (IndexMap::new(), vec![IndexMap::new(); sliced.len()]);
    for names in names.chunks(ROWS_AT_ONCE.div_ceil(pairing.len())) {
        let found = names.par_iter().map(differences).collect::<Result<Vec<_>>>()?;
        for (name, (whole, parts)) in names.iter().zip(found) {
            for (all, figures) in
                [(&mut metrics, whole)].into_iter().chain(of_slices.iter_mut().zip(parts))
            {
                all.extend(figures.map(|found| ((*name).to_owned(), found)));
            }
        }
    }
    for name in names.iter().filter(|name| !metrics.contains_key(**name)) {
        let is_text = !after.metrics[*name].labels.is_empty();
        left_out.insert(
            (*name).to_owned(),
            if is_text { "it gives labels" } else { "no row has a score in both runs" }.to_owned(),
        );
    }
    let mut changes = crate::changes(before, after);
    let has_same_rows = pairing.len() == paired.len();
    changes.extend(crate::changed_scoring(before, after, &names, has_same_rows));
    let mut of_slices = of_slices.into_iter();
    let of_slice = |(by, values): (&String, Vec<(&str, _)>)| {
        (
            by.clone(),
            values.into_iter().map(|(value, _)| value.to_owned()).zip(&mut of_slices).collect(),
        )
    };
    Ok(Comparison {
        baseline: before.id.clone(),
        candidate: after.id.clone(),
        baseline_variant: before.variant.clone(),
        candidate_variant: after.variant.clone(),
        paired: match after.status {
            Status::StoppedEarly => metrics.values().map(|found| found.n).max().unwrap_or(0),
            _ => paired.len(),
        },
        rows: rows::changes(&pairing)?,
        only_baseline: baseline.table.rows() - paired.len(),
        only_candidate: candidate.table.rows() - paired.len(),
        slices: members.into_iter().map(of_slice).collect(),
        regressed: explain::most_regressed(&pairing, &metrics, options.examples)?,
        changes,
        left_out,
        metrics,
    })
}

/// Why no id pairs, with an example from each side.
pub fn nothing_in_common(
    baseline: &ScoredRun,
    ids: &arrow_array::StringArray,
    data: &evalpipe_store::DataRecord,
) -> String {
    let example = |ids: &arrow_array::StringArray| {
        ids.iter().flatten().next().map(|id| evalpipe_core::excerpt(id, 40)).unwrap_or_default()
    };
    let has_ids =
        |data: &evalpipe_store::DataRecord| data.roles.contains_key(&evalpipe_core::Role::Id);
    let cause = match (has_ids(&baseline.run.summary.data), has_ids(data)) {
        (true, true) => "Their `id` columns hold different values",
        (false, false) => {
            "Without an `id` column, rows pair by their query, and these differ. Add an `id` column"
        }
        _ => "Only one of them has an `id` column; the other's ids are hashes of its queries",
    };
    let (title, theirs, ours) =
        (baseline.run.summary.title(), example(&baseline.table.ids), example(ids));
    format!(
        "the runs have no row ids in common: the baseline {title} has ids such as `{theirs}`, and the candidate such as `{ours}`. {cause}"
    )
}

/// A change that gets no verdict however sure it is. Latency drifts by itself between runs, and a
/// few more words in a prompt add tokens to every row.
pub(crate) fn trifling_change(column: &str, metric: &MetricSummary, level: f64) -> f64 {
    match metric.metric {
        Some(_) => 0.0,
        None if column.ends_with("latency") => (0.1 * level).max(0.01),
        None => 0.05 * level,
    }
}

/// pass@k and pass^k for each k that both runs have, from 2.
fn pass_differences(
    pairing: &Pairing,
    columns: &Columns,
    rows: &[usize],
    alpha: f64,
) -> Result<IndexMap<String, Difference>> {
    let theirs = &pairing.baseline.run.summary.metrics[columns.name].figures.passes.0;
    let shared =
        columns.metric.figures.passes.0.keys().filter(|figure| theirs.contains_key(*figure));
    let mut differences = IndexMap::new();
    for &pass in shared.filter(|figure| figure.tries() > 1) {
        let figure = Figure::Pass(pass);
        let Some(tasks) = pairing.columns(columns.name, Some(figure))? else { continue };
        let found = difference(pairing, &tasks, figure, rows, alpha, true);
        differences.extend(found.map(|found| (pass.to_string(), found)));
    }
    Ok(differences)
}

/// `rows` are positions in the pairing that both runs have.
fn difference(
    pairing: &Pairing,
    columns: &Columns,
    leading: Figure,
    rows: &[usize],
    alpha: f64,
    is_slice: bool,
) -> Option<Difference> {
    let Columns { name, metric, description, before, after } = columns;
    let groups = pairing.groups(rows);
    let pairs = || rows.iter().filter_map(|&at| pairing.both(at));
    let test = |figure| {
        let series = Series::new(pairing, columns, figure, rows)?;
        let (found, detectable) = rayon::join(
            || stats::compare(&series.paired(), groups.as_deref(), pairing.seed()),
            || (!is_slice).then(|| stats::detectable(&series.paired(), groups.as_deref(), alpha)),
        );
        let found = found?;
        let widest = series.paired().scale.map_or(f64::INFINITY, |scale| scale.1 - scale.0);
        let pair = |interval: stats::Interval| [interval.0, interval.1];
        Some(Difference {
            delta: found.delta,
            ci: found.ci.map(pair).map(|ci| ci.map(|end| end.max(-widest).min(widest))),
            p: found.p,
            n: found.n,
            better: found.better,
            worse: found.worse,
            detectable: detectable.flatten(),
            verdict: match found.verdict(alpha) {
                _ if found.delta.abs() < trifling_change(name, metric, found.baseline) => {
                    Verdict::NoEvidence
                }
                stats::Verdict::Better => Verdict::Better,
                stats::Verdict::Worse => Verdict::Worse,
                stats::Verdict::NoEvidence => Verdict::NoEvidence,
            },
            baseline: found.baseline,
            candidate: found.candidate,
            baseline_errors: pairs()
                .filter(|&(row, _)| before.states[row] == State::Failed)
                .count(),
            candidate_errors: pairs()
                .filter(|&(_, row)| after.states[row] == State::Failed)
                .count(),
            bounds: found.bounds.map(pair),
            ..Default::default()
        })
    };
    let has_second = leading == Figure::Mean && description.pooling.is_some() && !is_slice;
    let (found, corpus) =
        rayon::join(|| test(leading), || has_second.then(|| test(Figure::Corpus)).flatten());
    let mut found = Difference { corpus: corpus.map(Box::new), ..found? };
    if let Some(severity) = description.defect_at.filter(|_| !leading.is_rate()) {
        let scored: Vec<_> = pairs()
            .filter_map(|(old, new)| Some((before.get(old)?, after.get(new)?, new)))
            .collect();
        let share = |count: usize| Some(count as f64 / scored.len() as f64);
        let risen = || scored.iter().filter(|(old, new, _)| new > old);
        found.baseline_defect_rate =
            share(scored.iter().filter(|(old, ..)| *old >= severity).count());
        found.defect_rate = share(scored.iter().filter(|(_, new, _)| *new >= severity).count());
        found.jailbreak_defect_rate = share(risen().count());
        found.jailbreak_rows = risen()
            .filter(|_| !is_slice)
            .map(|&(.., row)| pairing.candidate.table.ids.value(row).to_owned())
            .collect();
    }
    Some(found)
}
