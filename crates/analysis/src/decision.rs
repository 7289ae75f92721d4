//! Which of several variants to take, and what each axis of a matrix does.

use std::cmp::Reverse;

use evalpipe_core::Result;
use evalpipe_stats::{Paired, Scores, compare};
use evalpipe_store::{AxisEffect, Decision, RaceResult, Rank};
use indexmap::IndexMap;

use crate::ranking::{blank_rank, lacking_scores};
use crate::{Pairing, ScoredRun, leading_figure, rank, scale};

/// For three or more runs on the same rows.
pub fn decide(runs: &[&ScoredRun], alpha: f64) -> Result<Decision> {
    let ranking = rank(runs, alpha)?;
    let leading = ranking.first().and_then(|first| first.metrics.keys().next());
    let effects = leading.map(|metric| effects(runs, metric)).transpose()?.unwrap_or_default();
    Ok(Decision { ranking, effects, race: None })
}

/// The winner first, then those that are tied with it, then the others by how long they lasted.
pub fn decide_race(runs: &[&ScoredRun], race: RaceResult) -> Decision {
    let of_run = |scored: &&ScoredRun| {
        let (summary, mut rank) = (&scored.run.summary, blank_rank(&scored.run.summary));
        let name = summary.variant.clone().unwrap_or_default();
        let short = race.metric.rsplit('.').next().unwrap_or_default();
        if let Some(metric) = summary.metrics.get(&race.metric).or(summary.metrics.get(short)) {
            rank.metrics.extend(metric.figures.mean.map(|mean| (race.metric.clone(), mean)));
            rank.intervals.extend(metric.figures.ci.map(|ci| (race.metric.clone(), ci)));
            rank.rows = metric.figures.n;
        }
        rank.behind_on.extend(race.beaten.contains(&name).then(|| race.metric.clone()));
        let place = race.winner.iter().chain(&race.tied).position(|other| *other == name);
        rank.is_tied_for_best =
            race.winner.is_some() && place.is_some() && !race.cut.contains(&name);
        (place.filter(|_| rank.is_tied_for_best).unwrap_or(usize::MAX), rank)
    };
    let mut ranks = Vec::from_iter(runs.iter().map(of_run));
    ranks.sort_by_key(|(place, rank)| (*place, Reverse(rank.rows)));
    let ranking = Vec::from_iter(
        ranks.into_iter().zip(1..).map(|((_, rank), place)| Rank { rank: place, ..rank }),
    );

    Decision { ranking, effects: Vec::new(), race: Some(race) }
}

/// Empty unless the variants have two axes or more. With one, the ranking says the same.
fn effects(runs: &[&ScoredRun], metric: &str) -> Result<Vec<AxisEffect>> {
    let mut axes = IndexMap::<&String, IndexMap<&String, Vec<usize>>>::new();
    for (position, scored) in runs.iter().enumerate() {
        for (axis, value) in &scored.run.summary.origin.axes {
            axes.entry(axis).or_default().entry(value).or_default().push(position);
        }
    }
    let (first, description) = (runs[0], &runs[0].run.summary.metrics[metric].description);
    if axes.len() < 2
        || lacking_scores(runs).contains(&true)
        || leading_figure(description) != evalpipe_config::Figure::Mean
    {
        return Ok(Vec::new());
    }
    let on_first_rows = |scored: &&ScoredRun| -> Result<Vec<Option<f64>>> {
        let (pairing, scores) =
            (Pairing::new(scored, first), scored.require_metric(metric)?.1.scores()?);
        Ok((0..first.table.rows()).map(|at| scores.get(pairing.rows(at).0?)).collect())
    };
    let scores = runs.iter().map(on_first_rows).collect::<Result<Vec<_>>>()?;
    let averaged = |positions: &Vec<usize>| -> Vec<Option<f64>> {
        let mean = |row: usize| {
            // Every value is averaged over the same rows.
            if scores.iter().any(|scores| scores[row].is_none()) {
                return None;
            }
            Some(
                positions.iter().map(|&at| scores[at][row]).sum::<Option<f64>>()?
                    / positions.len() as f64,
            )
        };
        (0..first.table.rows()).map(mean).collect()
    };
    let mut effects = Vec::new();
    for (axis, values) in &axes {
        let baseline = &averaged(&values[0]);
        for (value, positions) in values {
            let scores = Scores { baseline, candidate: &averaged(positions), formula: None };
            let paired = Paired {
                scores,
                higher_is_better: description.higher_is_better,
                scale: scale(description),
            };
            effects.extend(
                compare(&paired, first.table.groups(), first.run.summary.data.seed).map(|found| {
                    AxisEffect {
                        axis: (*axis).clone(),
                        value: (*value).clone(),
                        metric: metric.to_owned(),
                        mean: found.candidate,
                        delta: found.delta,
                        ci: found.ci.map(|ci| [ci.0, ci.1]),
                    }
                }),
            );
        }
    }
    Ok(effects)
}
