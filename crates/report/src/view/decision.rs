//! Several variants in one table.

use evalpipe_core::{count, excerpt, interval, round, signed};
use evalpipe_store::{Decision, Rank, Summary};
use serde::Serialize;

use super::Table;
use super::headline::{listed, name};

const MOST_VARIANTS: usize = 16;
/// Only the first has its interval, so that the table fits a screen.
const MOST_METRICS: usize = 2;

#[derive(Serialize)]
pub struct DecisionView {
    /// The variants, and then any effects of their axes.
    pub tables: Vec<Table>,
    pub notes: Vec<String>,
}

impl DecisionView {
    /// `None` without a ranking. Unless it `lists_all`, a long one is cut.
    pub fn new(decision: &Decision, runs: &[Summary], lists_all: bool) -> Option<DecisionView> {
        let metrics = decision.ranking.first()?.metrics.keys();
        let hidden = listed(metrics.skip(MOST_METRICS).cloned().collect()).filter(|_| !lists_all);
        let mut notes = notes(decision, runs);
        notes.extend(
            hidden.map(|names| format!("the order also counts {names}, which `--details` shows")),
        );
        let tables =
            std::iter::once(variants(decision, lists_all)).chain(effects(decision)).collect();
        Some(DecisionView { tables, notes })
    }
}

fn variants(decision: &Decision, lists_all: bool) -> Table {
    let (ranks, first) = (&decision.ranking, &decision.ranking[0]);
    let shown = Vec::from_iter(
        ranks
            .iter()
            .enumerate()
            .filter(|(at, rank)| lists_all || *at < MOST_VARIANTS || rank.is_cheapest)
            .map(|(_, rank)| rank),
    );
    let mut table = Table::new(&["variant"]);
    table.rows.extend(shown.iter().map(|rank| vec![name(rank)]));
    let mut column = |title: &str, cell: &dyn Fn(&Rank) -> Option<String>| {
        if ranks.iter().any(|rank| cell(rank).is_some()) {
            table.header.push(excerpt(title, 14));
            table
                .rows
                .iter_mut()
                .zip(&shown)
                .for_each(|(row, rank)| row.push(cell(rank).unwrap_or("-".to_owned())));
        }
    };
    for (position, metric) in
        first.metrics.keys().take(if lists_all { usize::MAX } else { MOST_METRICS }).enumerate()
    {
        column(metric, &|rank| rank.metrics.get(metric).copied().map(short));
        column("95% interval", &|rank| {
            rank.intervals.get(metric).filter(|_| position == 0).map(|ci| ci.map(short).join("–"))
        });
    }
    column("rows", &|rank| decision.race.as_ref().map(|_| rank.rows.to_string()));
    column("$/1000", &|rank| rank.cost_per_1000_rows.map(short));
    column("p50 s", &|rank| rank.latency_p50.map(short));
    column("p95 s", &|rank| rank.latency_p95.map(short));
    column("verdict", &|rank| {
        let is_cut = decision.race.as_ref().is_some_and(|race| race.cut.contains(&name(rank)));
        if let Some(metric) = rank.behind_on.first().filter(|_| rank.metrics.len() > 1) {
            return Some(format!("worse on {}", excerpt(metric, 14)));
        }
        let word = match rank {
            _ if is_cut => "cut",
            Rank { behind_on, .. } if !behind_on.is_empty() => "worse",
            Rank { is_tied_for_best: false, .. } => "incomplete",
            Rank { is_cheapest: true, .. } if rank.run != first.run => "cheapest",
            _ if rank.run == first.run => "best",
            _ => "tied",
        };
        Some(word.to_owned())
    });
    table.rows.extend(
        (shown.len() < ranks.len())
            .then(|| vec![format!("and {} more", ranks.len() - shown.len())]),
    );
    table
}

fn effects(decision: &Decision) -> Option<Table> {
    let mut table = Table::new(&[
        "axis",
        &excerpt(&decision.effects.first()?.metric, 14),
        "change",
        "95% interval",
    ]);
    for values in decision.effects.chunk_by(|a, b| a.axis == b.axis) {
        for (position, effect) in values.iter().enumerate() {
            let mut row = vec![format!("{} = {}", effect.axis, effect.value), round(effect.mean)];
            row.extend(
                [signed(effect.delta), interval(effect.ci)].into_iter().filter(|_| position > 0),
            );
            table.rows.push(row);
        }
    }
    Some(table)
}

/// What the variants' own notes and errors say, each once.
fn notes(decision: &Decision, runs: &[Summary]) -> Vec<String> {
    let mut by_text = indexmap::IndexMap::<String, Vec<&str>>::new();
    for run in runs {
        let error = run.metrics.iter().find_map(|(name, metric)| {
            let rows = count(metric.figures.errors, "row");
            Some(format!("`{name}` failed on {rows}, first with: {}", metric.first_error.as_ref()?))
        });
        for text in error.into_iter().chain(run.notes.iter().cloned()) {
            by_text.entry(text).or_default().push(run.variant.as_deref().unwrap_or(&run.id));
        }
    }
    let placed = |(text, variants): (String, Vec<&str>)| match variants.len() {
        all if all == runs.len() => text,
        1..=3 => format!("{}: {text}", variants.join(", ")),
        many => format!("{many} variants: {text}"),
    };
    let mut notes = Vec::from_iter(by_text.into_iter().map(placed));
    if let Some(race) = decision.race.as_ref().filter(|race| race.winner.is_some()) {
        notes.push(format!(
            "the chance that the best variant is marked worse is {}%. The winner's mean is a little too high, since these rows chose it",
            round(100.0 * race.alpha)
        ));
        notes.extend((!race.cut.is_empty()).then(|| {
            format!(
                "{} had to be cut for `max_requests` before the evidence was in",
                count(race.cut.len(), "variant")
            )
        }));
    }
    notes
}

/// Three significant digits.
fn short(number: f64) -> String {
    match number.abs() {
        100.0.. => format!("{number:.0}"),
        10.0.. => format!("{number:.1}"),
        1.0.. => format!("{number:.2}"),
        0.0 | 0.001.. => format!("{number:.3}"),
        _ => round(number),
    }
}
