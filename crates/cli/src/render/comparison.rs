//! A comparison, for the terminal.

use evalpipe_core::excerpt;
pub(super) use evalpipe_pipeline::compare::notes;
use evalpipe_pipeline::{count, round};
use evalpipe_store::{Comparison, Difference, Example, Verdict};

use super::diff::{self, Piece};
use super::{BAD, BOLD, GOOD, Page, Table, interval, signed};

const MOST_SLICES: usize = 12;
/// After a run, which has much else to show.
const FEW_EXAMPLES: usize = 3;

pub(super) fn title(comparison: &Comparison) -> String {
    let Comparison { baseline, candidate, baseline_variant, candidate_variant, .. } = comparison;
    let name = |id: &String, variant: &Option<String>| match variant {
        Some(variant) if baseline_variant != candidate_variant => variant.clone(),
        Some(variant) => format!("{id}/{variant}"),
        None => id.clone(),
    };
    format!(
        "{} against {}: {}",
        name(candidate, candidate_variant),
        name(baseline, baseline_variant),
        count(comparison.paired, "paired row")
    )
}

pub(super) fn write(page: &mut Page, comparison: &Comparison, with_all_examples: bool) {
    page.heading(&title(comparison));
    page.table(&differences(comparison));
    for table in slices(comparison) {
        page.gap();
        page.table(&table);
    }
    let notes = notes(comparison);
    if !notes.is_empty() {
        page.gap();
    }
    notes.iter().for_each(|note| page.wrapped("note: ", &excerpt(note, 1000)));
    if !comparison.changes.is_empty() {
        page.heading("What changed");
    }
    for change in &comparison.changes {
        let [before, after] =
            [&change.baseline, &change.candidate].map(|value| value.as_deref().unwrap_or("(none)"));
        if change.what != "prompt" {
            page.wrapped("  ", &excerpt(&format!("{}: {before} → {after}", change.what), 400));
            continue;
        }
        page.line("  prompt:");
        for line in diff::lines(before, after) {
            let style = [('+', GOOD), ('-', BAD)]
                .into_iter()
                .find(|(sign, _)| line.starts_with(*sign))
                .unwrap_or_default()
                .1;
            page.wrapped(
                &format!("  {style}{}{style:#} ", &line[..1]),
                &format!("{style}{}{style:#}", excerpt(&line[1..], 400)),
            );
        }
    }
    let shown = if with_all_examples { usize::MAX } else { FEW_EXAMPLES };
    for (position, example) in comparison.regressed.iter().take(shown).enumerate() {
        if position == 0 {
            page.heading("Most regressed rows")
        } else {
            page.gap()
        }
        page.wrapped(
            "",
            &format!(
                "{BOLD}{}{BOLD:#}  {}",
                excerpt(&example.id, 60),
                excerpt(&fallen_scores(example), 200)
            ),
        );
        example.query.iter().for_each(|query| page.wrapped("  query  ", &excerpt(query, 140)));
        let [before, after] = diff::words(example);
        let marked = |pieces: &[Piece], style, [open, close]: [&str; 2]| {
            diff::join(pieces, str::to_owned, |text| format!("{style}{open}{text}{close}{style:#}"))
        };
        page.wrapped("  before ", &marked(&before, BAD, ["[-", "-]"]));
        page.wrapped("  after  ", &marked(&after, GOOD, ["{+", "+}"]));
    }
}

pub(super) fn fallen_scores(example: &Example) -> String {
    example
        .scores
        .iter()
        .map(|(name, [before, after])| format!("{name} {} → {}", round(*before), round(*after)))
        .collect::<Vec<_>>()
        .join(", ")
}

fn row(label: String, found: &Difference, with_counts: bool) -> Vec<String> {
    let p = if found.p < 0.001 { "<0.001".to_owned() } else { format!("{:.3}", found.p) };
    let counts =
        if with_counts { format!("{}/{}", found.better, found.worse) } else { String::new() };
    vec![
        label,
        round(found.baseline),
        round(found.candidate),
        signed(found.delta),
        interval(found.ci),
        p,
        counts,
        found.verdict.to_string(),
    ]
}

fn table(corner: &str) -> Table {
    Table::new(&[corner, "before", "after", "change", "95% interval", "p", "↑/↓", "verdict"])
}

pub(super) fn differences(comparison: &Comparison) -> Table {
    let mut table = table("metric");
    for (name, found) in &comparison.metrics {
        table.rows.push(row(name.clone(), found, true));
        table
            .rows
            .extend(found.corpus.iter().map(|corpus| row("  corpus".to_owned(), corpus, false)));
        if let Some((before, after)) = found.baseline_defect_rate.zip(found.defect_rate) {
            table.rows.push(vec![
                "  defects".to_owned(),
                round(before),
                round(after),
                signed(after - before),
            ]);
        }
    }
    table
}

/// Only slices with a verdict are listed; there are many, and `--json` has them all.
pub(super) fn slices(comparison: &Comparison) -> Vec<Table> {
    let mut tables = Vec::new();
    for (column, values) in &comparison.slices {
        let (mut table, mut listed) = (table(column), 0);
        for (value, metrics) in values {
            let moved: Vec<_> =
                metrics.iter().filter(|(_, found)| found.verdict != Verdict::NoEvidence).collect();
            listed += usize::from(!moved.is_empty());
            if listed <= MOST_SLICES && !moved.is_empty() {
                table.rows.push(vec![value.clone()]);
                table.rows.extend(
                    moved.into_iter().map(|(name, found)| row(format!("  {name}"), found, true)),
                );
            }
        }
        table.rows.extend(
            (listed > MOST_SLICES).then(|| vec![format!("and {} more", listed - MOST_SLICES)]),
        );
        tables.extend((listed > 0).then_some(table));
    }
    tables
}
