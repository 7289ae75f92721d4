//! Three or more runs in order.

use evalpipe_core::Result;
use evalpipe_stats::{
    DropGate, DropGates, DropReason, Look, MAX_MISSING, Paired, Policy, Statistic,
};
use evalpipe_store::{Figures, MetricSummary, Rank, Status, Summary};

use super::ScoredRun;
use crate::compare::{Pairing, Series};
use crate::figure::{leading_figure, read_column};
use crate::summarise::figures;

/// Orders runs by their average place over the metrics of quality that all of them share.
pub fn rank(sides: &[&ScoredRun], alpha: f64) -> Result<Vec<Rank>> {
    let Some(first) = sides.first() else { return Ok(Vec::new()) };
    let pairings: Vec<_> = sides.iter().map(|side| Pairing::new(side, first)).collect();
    let new = |side: &&ScoredRun| blank_rank(&side.run.summary);
    let (mut ranks, mut beaten_by): (Vec<_>, _) =
        (sides.iter().map(new).collect(), vec![0; sides.len()]);
    let lacking = lacking_scores(sides);
    for (name, metric) in ranking_metrics(&first.run.summary) {
        let mut shared: Vec<_> = (0..first.table.rows()).collect();
        for (pairing, _) in pairings.iter().zip(&lacking).filter(|(_, lacks)| !**lacks) {
            let alike = pairing
                .baseline
                .metric(name)
                .filter(|(scored, _)| scored.description.signature == metric.description.signature);
            let column = alike.map(|(_, stored)| stored.scores()).transpose()?;
            shared.retain(|&at| {
                pairing.both(at).and_then(|(row, _)| column.as_ref()?.get(row)).is_some()
            });
        }
        let value = |pairing: &Pairing| -> Result<_> {
            let ScoredRun { run, table } = pairing.baseline;
            let Some(stored) = table.column(name) else { return Ok(None) };
            let (description, seed) = (&metric.description, run.summary.data.seed);
            let column =
                read_column(leading_figure(description), pairing.baseline, stored, description)?;
            let rows = Vec::from_iter(shared.iter().filter_map(|&at| pairing.rows(at).0));
            let Figures { mean, ci, .. } = figures(table, &column, description, &rows, seed);
            Ok(mean.map(|mean| (mean, ci)))
        };
        let Some(values) = pairings.iter().map(value).collect::<Result<Option<Vec<_>>>>()? else {
            continue;
        };
        let sign = if metric.description.higher_is_better { 1.0 } else { -1.0 };
        for (position, (value, ci)) in values.iter().enumerate() {
            if ranks[position].metrics.is_empty() {
                ranks[position].rows = shared.len();
            }
            ranks[position].intervals.extend(ci.map(|ci| (name.clone(), ci)));
            ranks[position].metrics.insert(name.clone(), *value);
            let beats = |other: &usize| {
                !lacking[*other] && (lacking[position] || sign * (values[*other].0 - value) > 1e-12)
            };
            beaten_by[position] += (0..sides.len()).filter(beats).count();
        }
    }
    let leader = (0..sides.len()).min_by_key(|&position| beaten_by[position]).unwrap_or(0);
    for (position, rank) in ranks.iter_mut().enumerate() {
        rank.rank = 1 + beaten_by.iter().filter(|&&others| others < beaten_by[position]).count();
        if position == leader {
            continue;
        }
        let pairing = Pairing::new(sides[leader], sides[position]);
        let rows: Vec<_> = (0..pairing.len()).filter(|&at| pairing.both(at).is_some()).collect();
        let groups = pairing.groups(&rows);
        let (mut together, mut tested) =
            (DropGates::new(groups.as_deref(), pairing.seed()), Vec::new());
        for name in rank.metrics.keys() {
            let Some(columns) = pairing.columns(name, None)? else { continue };
            let Some(series) =
                Series::new(&pairing, &columns, leading_figure(columns.description), &rows)
            else {
                continue;
            };
            let Paired { scores, higher_is_better, scale } = series.paired();
            together.add(&DropGate {
                baseline: &[scores.baseline],
                candidate: &[scores.candidate],
                statistic: scores.formula.map_or(Statistic::Mean, Statistic::Corpus),
                included: Some(&Vec::from_iter((0..rows.len()).map(|row| {
                    scores.baseline.score(row).and(scores.candidate.score(row)).is_some()
                }))),
                max_drop: 0.0,
                higher_is_better,
                scale,
            });
            tested.push(name.clone());
        }
        // The leader was picked by these very scores, so alpha is shared among all ordered pairs.
        let policy = Policy::DEFAULT.with_alpha(alpha).split(sides.len() * (sides.len() - 1));
        let results = together.decide(policy, Look::first(false));
        let behind = tested
            .into_iter()
            .zip(results)
            .filter(|(_, result)| result.reason == DropReason::Regression);
        rank.behind_on = behind.map(|(name, _)| name).collect();
    }
    for (position, rank) in ranks.iter_mut().enumerate() {
        let is_sound = sides[position].run.summary.status != Status::Incomplete
            && !lacking[position]
            && !rank.metrics.is_empty();
        rank.is_tied_for_best = is_sound && rank.behind_on.is_empty();
    }
    ranks.sort_by_key(|rank| rank.rank);
    mark_cheapest(&mut ranks);
    Ok(ranks)
}

/// For each run, whether it lacks many more scores than the best. Those may be its hardest rows, so
/// it ranks last, and the others are still compared on them.
pub(crate) fn lacking_scores(sides: &[&ScoredRun]) -> Vec<bool> {
    let missing = |side: &&ScoredRun| {
        let metrics = ranking_metrics(&side.run.summary).into_iter();
        let most = metrics.map(|(_, metric)| metric.figures.errors + metric.figures.withheld).max();
        most.unwrap_or(0) as f64 / side.table.rows() as f64
    };
    let shares = Vec::from_iter(sides.iter().map(missing));
    let least = shares.iter().copied().fold(1.0, f64::min);
    shares.iter().map(|share| share - least > MAX_MISSING).collect()
}

/// A bare count of words says nothing about quality, so it ranks only where nothing else can.
fn ranking_metrics(summary: &Summary) -> Vec<(&String, &MetricSummary)> {
    let scores =
        summary.metrics.iter().filter(|(_, metric)| metric.metric.is_some() && !metric.is_detail);
    let (counts, quality): (Vec<_>, Vec<_>) = scores.partition(|(_, metric)| {
        metric.description.kind() == "length" && metric.description.scale.is_none()
    });
    if quality.is_empty() { counts } else { quality }
}

/// A run's place before any metric is known.
pub(crate) fn blank_rank(summary: &Summary) -> Rank {
    let measured = |name| {
        summary
            .metrics
            .get(name)
            .filter(|metric| metric.metric.is_none())
            .map(|metric| &metric.figures)
    };
    Rank {
        run: summary.id.clone(),
        variant: summary.variant.clone(),
        cost_per_1000_rows: measured("cost").and_then(|cost| Some(1000.0 * cost.mean?)),
        latency_p50: measured("latency").and_then(|latency| latency.p50),
        latency_p95: measured("latency").and_then(|latency| latency.p95),
        ..Rank::default()
    }
}

/// An unknown price may be the lowest, so then none is marked.
fn mark_cheapest(ranks: &mut [Rank]) {
    let tied = ranks.iter_mut().filter(|rank| rank.is_tied_for_best);
    let priced: Option<Vec<_>> = tied.map(|rank| Some((rank.cost_per_1000_rows?, rank))).collect();
    if let Some((_, cheapest)) = priced.into_iter().flatten().min_by(|a, b| a.0.total_cmp(&b.0)) {
        cheapest.is_cheapest = true;
    }
}
