//! Views as cells of plain text, which the terminal and Markdown lay out and escape.

use evalpipe_core::{excerpt, interval, number, round, signed};
use evalpipe_store::Difference;

use super::{ComparisonView, DifferenceView, RunView};

const MOST_LABELS: usize = 10;

/// A first cell that starts with two spaces belongs under the row above.
#[derive(serde::Serialize)]
pub struct Table {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(header: &[&str]) -> Table {
        Table { header: header.iter().map(|&title| title.to_owned()).collect(), rows: Vec::new() }
    }
}

impl RunView {
    pub fn table(&self) -> Table {
        let mut table =
            Table::new(&["metric", "mean", "95% interval", "scored", "skipped", "failed"]);
        for score in &self.cards {
            let counts = [score.scored, score.skipped, score.failed].map(|count| count.to_string());
            table.rows.push(
                [with_unit(&score.name), number(score.mean), interval(score.ci)]
                    .into_iter()
                    .chain(counts)
                    .collect(),
            );
            for figure in &score.figures {
                table.rows.push(vec![
                    format!("  {}", figure.name),
                    round(figure.value),
                    interval(figure.ci),
                ]);
            }
            for label in score.labels.iter().take(MOST_LABELS).filter(|_| !score.is_confusion) {
                let share = format!("{:.1}%", 100.0 * label.share);
                table.rows.push(vec![
                    format!("  {}", excerpt(&label.label, 28)),
                    share,
                    String::new(),
                    label.rows.to_string(),
                ]);
            }
        }
        table
    }
}

impl ComparisonView<'_> {
    /// One for the metrics, then one for each column with slices that moved.
    pub fn tables(&self) -> Vec<Table> {
        let blank = |corner| {
            Table::new(&[
                corner,
                "before",
                "after",
                "change",
                "95% interval",
                "p",
                "↑/↓",
                "verdict",
            ])
        };
        let mut whole = blank("metric");
        for DifferenceView { name, difference } in &self.metrics {
            whole.rows.push(row(with_unit(name), difference, true));
            whole.rows.extend(
                difference.corpus.iter().map(|corpus| row("  corpus".to_owned(), corpus, false)),
            );
            // Each kind is listed by rising k, and the largest says most.
            for kind in ["pass@", "pass^"] {
                let largest = difference.passes.iter().rfind(|(name, _)| name.starts_with(kind));
                whole
                    .rows
                    .extend(largest.map(|(name, found)| row(format!("  {name}"), found, true)));
            }
            if let Some((before, after)) =
                difference.baseline_defect_rate.zip(difference.defect_rate)
            {
                whole.rows.push(vec![
                    "  defects".to_owned(),
                    round(before),
                    round(after),
                    signed(after - before),
                ]);
            }
        }
        let mut tables = vec![whole];
        for slices in &self.slices {
            let mut table = blank(slices.column);
            for (value, moved) in &slices.values {
                table.rows.push(vec![(*value).to_owned()]);
                table.rows.extend(
                    moved
                        .iter()
                        .map(|metric| row(format!("  {}", metric.name), &metric.difference, true)),
                );
            }
            if slices.unlisted > 0 {
                table.rows.push(vec![format!("and {} more", slices.unlisted)]);
            }
            tables.push(table);
        }
        tables
    }
}

fn row(label: String, found: &Difference, with_counts: bool) -> Vec<String> {
    let p = found.gate_p.unwrap_or(found.p);
    let p = if p < 0.001 { "<0.001".to_owned() } else { format!("{p:.3}") };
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

fn with_unit(score: &str) -> String {
    match score {
        "latency" | "time_to_first_token" => format!("{score} (s)"),
        "cost" => "cost ($)".to_owned(),
        _ => score.to_owned(),
    }
}
