//! Runs, their gates and their worst rows, for the terminal.

use evalpipe_core::{Shape, Usage, excerpt};
use evalpipe_pipeline::compare::{Rank, WorstRow};
use evalpipe_pipeline::{Forecast, Report, count, round};
use evalpipe_store::{GateResult, MetricSummary, Summary};

use super::page::style_of_word;
use super::{BOLD, Page, Table, comparison, interval, number};

const MOST_LABELS: usize = 10;
const MOST_SLICES: usize = 20;

pub fn report(report: &Report) -> String {
    let mut page = Page::default();
    // A comparison shows the slices side by side, which says more.
    report.runs.iter().for_each(|run| summary(&mut page, run, report.comparisons.is_empty()));
    report
        .comparisons
        .iter()
        .for_each(|found| comparison::write(&mut page, found, report.runs.is_empty()));
    if !report.ranking.is_empty() {
        page.heading("Ranking");
        page.table(&ranking(&report.ranking));
    }
    if !report.gates.is_empty() {
        page.heading("Gates");
    }
    for gate in &report.gates {
        let style = style_of_word(&gate.outcome.to_string());
        page.wrapped(
            &format!("{style}{:<9}{style:#} ", gate.outcome),
            &excerpt(&format!("{}: {}", gate_title(gate, report), gate.reason), 1000),
        );
    }
    page.finish()
}

pub(super) fn gate_title(gate: &GateResult, report: &Report) -> String {
    let variant =
        report.runs.iter().find(|run| run.id == gate.run).and_then(|run| run.variant.as_deref());
    format!(
        "{}{} ({})",
        variant.map(|name| format!("{name}: ")).unwrap_or_default(),
        gate.metric,
        gate.rule
    )
}

pub(super) fn title(run: &Summary) -> String {
    let variant = run.variant.as_ref().map(|name| format!(" / {name}")).unwrap_or_default();
    excerpt(
        &format!(
            "{}{variant}: {}, {} (run {})",
            run.experiment,
            count(run.rows, "row"),
            run.status,
            run.id
        ),
        200,
    )
}

fn summary(page: &mut Page, run: &Summary, with_slices: bool) {
    page.heading(&title(run));
    if !run.metrics.is_empty() {
        page.table(&scores(run));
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

pub(super) fn scores(run: &Summary) -> Table {
    let mut table = Table::new(&["metric", "mean", "95% interval", "scored", "skipped", "failed"]);
    for (name, metric) in run.metrics.iter().filter(|(name, metric)| !metric.counts_cut_rows(name))
    {
        let figures = &metric.figures;
        let counts = [figures.n, figures.skipped, figures.errors].map(|count| count.to_string());
        table.rows.push(
            [name.clone(), number(figures.mean), interval(figures.ci)]
                .into_iter()
                .chain(counts)
                .collect(),
        );
        let corpus = figures
            .corpus
            .filter(|_| metric.description.pooling.as_ref().is_some_and(|pooling| !pooling.leads));
        let is_latency = name == "latency";
        let others = [
            ("corpus", corpus, figures.corpus_ci),
            ("pass rate", figures.pass_rate, figures.pass_rate_ci),
            ("defect rate", figures.defect_rate, figures.defect_rate_ci),
            ("p50", figures.p50.filter(|_| is_latency), None),
            ("p95", figures.p95.filter(|_| is_latency), None),
        ];
        for (label, value, ci) in others.into_iter().filter(|(_, value, _)| value.is_some()) {
            table.rows.push(vec![format!("  {label}"), number(value), interval(ci)]);
        }
        for (label, times) in metric
            .labels
            .iter()
            .take(MOST_LABELS)
            .filter(|_| metric.description.shape != Shape::Confusion)
        {
            let share = format!(
                "{:.1}%",
                100.0 * *times as f64
                    / figures.mean.map_or(figures.n, |_| figures.n + figures.skipped) as f64
            );
            table.rows.push(vec![
                format!("  {}", excerpt(label, 28)),
                share,
                String::new(),
                times.to_string(),
            ]);
        }
    }
    table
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

pub(super) fn ranking(ranks: &[Rank]) -> Table {
    let names: Vec<_> = ranks[0].metrics.keys().take(3).collect();
    let mut table = Table::new(&["variant", "rank"]);
    table.header.extend(
        names
            .iter()
            .map(|name| excerpt(name, 12))
            .chain(["clearly behind the first on".to_owned()]),
    );
    for rank in ranks {
        let values = names.iter().map(|name| number(rank.metrics.get(*name).copied()));
        let head =
            [rank.variant.clone().unwrap_or_else(|| rank.run.clone()), rank.rank.to_string()];
        table.rows.push(
            head.into_iter()
                .chain(values)
                .chain([excerpt(&rank.behind_on.join(", "), 27)])
                .collect(),
        );
    }
    table
}

pub(super) fn usage(usage: Usage) -> Option<String> {
    let Usage { requests, cached, input_tokens, output_tokens, cost } = usage;
    let cost = cost.map(|cost| format!(", cost {}", round(cost))).unwrap_or_default();
    let calls = count(requests as usize, "model call");
    (requests + cached > 0).then(|| format!("{calls} and {cached} from the cache; {input_tokens} tokens in, {output_tokens} out{cost}"))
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

pub fn forecast(forecast: &Forecast) -> String {
    let mut page = Page::default();
    page.heading(&format!("Dry run: {}, and nothing was sent", count(forecast.rows, "row")));
    if !forecast.metrics.is_empty() {
        page.wrapped("metrics: ", &forecast.metrics.join(", "));
    }
    if !forecast.variants.is_empty() {
        page.wrapped("variants: ", &forecast.variants.join(", "));
    }
    for name in &forecast.downloads {
        page.wrapped("would download: ", name);
    }
    let mut table = Table::new(&["model", "calls", "input tokens, estimated", "input cost"]);
    let row = |model: &evalpipe_llm::Forecast| {
        vec![
            model.model.clone(),
            model.calls.to_string(),
            model.input_tokens.to_string(),
            number(model.cost),
        ]
    };
    table.rows.extend(forecast.models.iter().map(row));
    page.gap();
    if table.rows.is_empty() {
        page.line("It calls no model server.")
    } else {
        page.table(&table)
    }
    for (model, request) in forecast
        .models
        .iter()
        .filter_map(|model| Some((&model.model, model.first_request.as_ref()?)))
    {
        page.heading(&format!("The first request to {model}"));
        page.line(&messages(request));
    }
    page.finish()
}

pub fn messages(request: &evalpipe_llm::Request) -> String {
    let plain = |text: &str| text.replace(|c: char| c.is_control() && !c.is_whitespace(), "");
    let message = |message: &evalpipe_llm::Message| {
        format!("{BOLD}{}:{BOLD:#}\n{}\n", message.role, plain(&message.content.text()))
    };
    request.messages.iter().map(message).collect::<Vec<_>>().join("\n")
}
