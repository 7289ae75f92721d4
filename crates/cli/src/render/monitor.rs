//! A monitor's windows, and where it stands.

use evalpipe_core::number;
use evalpipe_monitor::{Figures, Standing, Totals, Window};
use evalpipe_report::terminal::Page;
use evalpipe_report::view::Table;
use evalpipe_stats::DriftStatus;

pub fn window(window: &Window) -> String {
    let figure = |(name, figures): (&String, &Figures)| {
        let errors = Some(figures.counts.errors).filter(|&errors| errors > 0);
        let errors = errors.map(|errors| format!(" ({errors} failed)")).unwrap_or_default();
        let drift = if state(figures) == "drifted" { " (drifted)" } else { "" };
        format!("  {} {}{errors}{drift}", name.escape_debug(), number(figures.mean))
    };
    let figures: String = window.metrics.iter().map(figure).collect();
    format!("{:.0}  window {}{figures}\n", window.at, window.window)
}

pub fn standing(standing: &Standing) -> String {
    let mut table = Table::new(&["metric", "mean", "reference", "n", "errors", "skipped", "state"]);
    for (name, figures) in &standing.metrics {
        let mut row = vec![name.clone(), number(figures.mean), number(figures.reference)];
        let counts = figures.counts;
        row.extend([counts.n, counts.errors, counts.skipped].map(|count| count.to_string()));
        row.push(state(figures).to_owned());
        table.rows.push(row);
    }
    let Totals { read, malformed, left_out, rows, exported, .. } = standing.totals;
    let mut page = Page::default();
    page.table(&table);
    page.gap();
    page.line(&format!(
        "In all: {read} read, {rows} scored, {malformed} malformed, {left_out} left out, {exported} exported"
    ));
    standing.tracking.iter().for_each(|tracking| page.line(&tracking.url));
    page.finish()
}

fn state(figures: &Figures) -> &'static str {
    match figures.drift {
        None => "no reference yet",
        Some(DriftStatus::Steady | DriftStatus::Recovered) => "steady",
        Some(DriftStatus::Drifted | DriftStatus::StillDrifted) => "drifted",
    }
}
