//! Runs, their gates and their worst rows, for the terminal.

use evalpipe_analysis::WorstRow;
use evalpipe_core::{Shape, excerpt, number, round};
use evalpipe_store::{MetricSummary, Summary};

use super::page::style_of_word;
use super::{BOLD, Page, comparison};
use crate::report::Report;
use crate::view::{
    CaseView, ComparisonView, DecisionView, GateView, RunView, Table, headline, usage,
};

const MOST_LABELS: usize = 10;
const MOST_SLICES: usize = 20;

pub fn report(report: &Report) -> String {
    let mut page = Page::default();
    if let Some(sentence) = headline(&report.decision, &report.comparisons) {
        page.heading(&excerpt(&sentence, 1000));
    }
    if let Some(view) = DecisionView::new(&report.decision, &report.runs, report.with_details) {
        for table in &view.tables {
            page.gap();
            page.table(table);
        }
        page.gap();
        view.notes
            .iter()
            .filter(|_| report.is_brief())
            .for_each(|note| page.wrapped("note: ", &excerpt(note, 400)));
    }
    if report.is_brief() {
        usage(report.usage()).iter().for_each(|usage| page.wrapped("", usage));
        let group = &report.runs[0].group.id;
        page.line(&format!("For each variant's scores and rows: evalpipe show {group} --details"));
        report.runs[0]
            .tracking
            .iter()
            .for_each(|tracking| page.line(&format!("Tracked at {}", tracking.url)));
    } else {
        for run in &report.runs {
            // A comparison shows the slices side by side, which says more.
            summary(&mut page, run, report.comparisons.is_empty());
        }
        for found in &report.comparisons {
            comparison::write(&mut page, &ComparisonView::new(found), report.runs.is_empty());
        }
    }
    cases(&mut page, &report.case_views());
    let (gates, passed) = report.listed_gates();
    if !report.gates.is_empty() {
        page.heading("Gates");
    }
    passed.iter().for_each(|passed| page.line(passed));
    for GateView { title, outcome, reason, .. } in gates {
        let style = style_of_word(&outcome.to_string());
        page.wrapped(
            &format!("{style}{outcome:<9}{style:#} "),
            &excerpt(&format!("{title}: {reason}"), 1000),
        );
    }
    report.why.iter().for_each(|found| super::why::write_answer(&mut page, found));
    page.finish()
}

fn cases(page: &mut Page, cases: &[CaseView]) {
    if !cases.is_empty() {
        page.heading("Cases that did not pass");
    }
    for CaseView { title, outcome, lines } in cases {
        let style = style_of_word(&outcome.to_string());
        page.gap();
        page.wrapped(&format!("{style}{outcome:<9}{style:#} "), &excerpt(title, 200));
        for (label, text) in lines {
            page.wrapped(&format!("  {label:<7} "), &excerpt(text, 600));
        }
    }
}

fn summary(page: &mut Page, run: &Summary, with_slices: bool) {
    let view = RunView::new(run);
    page.heading(&view.title);
    if !run.metrics.is_empty() {
        page.table(&view.table());
    }
    for (name, metric) in
        run.metrics.iter().filter(|(_, metric)| metric.description.shape == Shape::Confusion)
    {
        page.gap();
        page.table(&confusion(name, metric));
    }
    for column in run.slices.keys().filter(|_| with_slices) {
        for table in slices(run, column) {
            page.gap();
            page.table(&table);
        }
    }
    let mut errors: Vec<_> = run
        .metrics
        .values()
        .filter_map(|metric| metric.metric.as_ref().zip(metric.first_error.as_ref()))
        .collect();
    errors.dedup_by_key(|(_, error)| *error);
    errors.retain(|(_, error)| !run.problems.iter().any(|problem| error.ends_with(problem)));
    if !errors.is_empty() || !run.notes.is_empty() {
        page.gap();
    }
    errors.iter().for_each(|(key, error)| {
        page.wrapped("error: ", &excerpt(&format!("first in `{key}`: {error}"), 400))
    });
    run.notes.iter().for_each(|note| page.wrapped("note: ", &excerpt(note, 1000)));
    usage(run.usage).iter().for_each(|usage| page.wrapped("", usage));
    run.tracking.iter().for_each(|tracking| page.line(&format!("Tracked at {}", tracking.url)));
}

fn confusion(name: &str, metric: &MetricSummary) -> Table {
    let pairs: Vec<_> = metric
        .labels
        .iter()
        .filter_map(|(label, times)| Some((label.split_once(" → ")?, *times)))
        .collect();
    let mut classes = Vec::new();
    for class in pairs.iter().flat_map(|((expected, predicted), _)| [*expected, *predicted]) {
        classes.extend(
            Some(class).filter(|class| !classes.contains(class) && classes.len() < MOST_LABELS),
        );
    }
    classes.sort_unstable();
    let short = |class: &&str| excerpt(class, (56 / classes.len()).clamp(4, 20));
    let row = |expected: &&str| {
        let times = |predicted: &&str| {
            pairs
                .iter()
                .find(|(pair, _)| *pair == (*expected, *predicted))
                .map_or(0, |(_, times)| *times)
                .to_string()
        };
        std::iter::once(excerpt(expected, 20)).chain(classes.iter().map(times)).collect()
    };
    let corner = format!("{}: expected ↓", excerpt(name, 20));
    Table {
        header: std::iter::once(corner).chain(classes.iter().map(short)).collect(),
        rows: classes.iter().map(row).collect(),
    }
}

/// One table for each four metrics, with a row for each value.
fn slices(run: &Summary, column: &str) -> Vec<Table> {
    let metrics: Vec<_> = run
        .metrics
        .iter()
        .filter(|(_, metric)| !metric.is_detail && metric.figures.mean.is_some())
        .collect();
    let values = &run.slices[column];
    let table = |metrics: &[(&String, &MetricSummary)]| {
        let mut table = Table::new(&[column, "rows"]);
        table.header.extend(metrics.iter().map(|(name, _)| excerpt(name, 14)));
        for (value, slice) in values.iter().take(MOST_SLICES) {
            let means = metrics
                .iter()
                .map(|(name, _)| number(slice.metrics.get(*name).and_then(|figures| figures.mean)));
            table
                .rows
                .push([value.clone(), slice.rows.to_string()].into_iter().chain(means).collect());
        }
        table.rows.extend(
            (values.len() > MOST_SLICES)
                .then(|| vec![format!("and {} more", values.len() - MOST_SLICES)]),
        );
        table
    };
    metrics.chunks(4).map(table).collect()
}

pub fn worst_rows(run: &Summary, rows: &[WorstRow]) -> String {
    let Some(first) = rows.first() else { return String::new() };
    let mut page = Page::default();
    page.heading(&excerpt(&format!("Worst rows of {} by {}", run.title(), first.metric), 200));
    for row in rows {
        page.gap();
        page.line(&format!(
            "{BOLD}{}{BOLD:#}  {}",
            excerpt(&row.id, 60),
            row.score.map_or("failed".to_owned(), round)
        ));
        let texts = [
            ("query", &row.query),
            ("response", &row.response),
            ("reference", &row.ground_truth),
            ("reason", &row.reason),
            ("error", &row.error),
        ];
        for (label, text) in
            texts.into_iter().filter_map(|(label, text)| Some((label, text.as_ref()?)))
        {
            page.wrapped(&format!("  {label:<10} "), &excerpt(text, 260));
        }
    }
    format!("\n{}", page.finish())
}
