//! The one sentence that says what happened.

use evalpipe_core::{count, round};
use evalpipe_store::{Comparison, Decision, Difference, RaceResult, Rank, Verdict};

use super::ComparisonView;

/// The scores that say what a variant took, and nothing about its answers.
const MEASURES: [&str; 5] =
    ["latency", "time_to_first_token", "input_tokens", "output_tokens", "cost"];
const MOST_NAMED: usize = 3;

/// `None` for runs that were compared with nothing.
pub fn headline(decision: &Decision, comparisons: &[Comparison]) -> Option<String> {
    match (&decision.race, decision.ranking.first()) {
        (Some(race), _) => Some(of_race(race)),
        (None, Some(first)) => Some(of_ranking(first, &decision.ranking)),
        (None, None) => {
            comparisons.iter().map(of_comparison).reduce(|all, one| format!("{all} {one}"))
        }
    }
}

fn of_comparison(found: &Comparison) -> String {
    let ComparisonView { baseline, candidate, .. } = ComparisonView::new(found);
    let quality = || found.metrics.iter().filter(|(name, _)| !MEASURES.contains(&name.as_str()));
    let moved = |verdict| {
        let spelled = |(name, found): (&String, &Difference)| {
            format!("{name} ({} → {})", round(found.baseline), round(found.candidate))
        };
        listed(quality().filter(|(_, found)| found.verdict == verdict).map(spelled).collect())
    };
    match (moved(Verdict::Worse), moved(Verdict::Better)) {
        (Some(worse), Some(better)) => {
            format!("{candidate} is worse than {baseline} on {worse}, and better on {better}.")
        }
        (Some(worse), None) => format!("{candidate} is worse than {baseline} on {worse}."),
        (None, Some(better)) => format!("{candidate} is better than {baseline} on {better}."),
        (None, None) if quality().count() == 0 => {
            format!("{candidate} and {baseline} have no scores to compare.")
        }
        (None, None) if quality().all(|(_, found)| found.better + found.worse == 0) => {
            format!("{candidate} scores the same as {baseline} on every row that both scored.")
        }
        (None, None) => format!(
            "{} show no clear difference between {candidate} and {baseline}.",
            count(found.paired, "row")
        ),
    }
}

fn of_ranking(first: &Rank, ranking: &[Rank]) -> String {
    if first.metrics.is_empty() {
        return "The variants cannot be ranked, since no row has a score from all of them."
            .to_owned();
    }
    let tied = listed(ranking[1..].iter().filter(|rank| rank.is_tied_for_best).map(name).collect());
    let Some(tied) = tied else {
        return format!("{} is the best of {} variants.", name(first), ranking.len());
    };
    let cheapest = ranking.iter().find(|rank| rank.is_cheapest).map(|cheapest| {
        let price = |rank: &Rank| rank.cost_per_1000_rows.map(round);
        let equals =
            ranking.iter().filter(|rank| rank.is_tied_for_best && price(rank) == price(cheapest));
        match equals.count() {
            1 => format!("; {} is the cheapest of these", name(cheapest)),
            _ => format!("; none of these is cheaper than {}", name(cheapest)),
        }
    });
    format!(
        "{} ranks first of {} variants, tied with {tied}{}.",
        name(first),
        ranking.len(),
        cheapest.unwrap_or_default()
    )
}

fn of_race(race: &RaceResult) -> String {
    let Some(winner) = &race.winner else {
        return format!("The race on {} has no winner yet.", race.metric);
    };
    let share = format!(
        "{:.1}% of the answers of a full run",
        100.0 * race.answers as f64 / race.all_answers as f64
    );
    match listed(race.tied.clone()) {
        None => format!("{winner} is the best on {}, found with {share}.", race.metric),
        Some(tied) => format!(
            "{winner} leads on {} after {share}, but is not clearly better than {tied}.",
            race.metric
        ),
    }
}

pub(super) fn name(rank: &Rank) -> String {
    rank.variant.clone().unwrap_or_else(|| rank.run.clone())
}

/// As in "a, b and c", or "a, b, c and 4 more".
pub(super) fn listed(mut items: Vec<String>) -> Option<String> {
    let more = items.len().saturating_sub(MOST_NAMED);
    if more > 1 {
        items.splice(MOST_NAMED.., [format!("{more} more")]);
    }
    let last = items.pop()?;
    Some(if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) })
}
