//! Results as Markdown, for a pull request.

use evalpipe_core::excerpt;

use crate::report::Report;
use crate::view::{
    ChangeView, ComparisonView, DecisionView, RunView, Table, WhyView, diff, headline,
};

pub fn markdown(report: &Report) -> String {
    let mut blocks = Vec::from_iter(
        headline(&report.decision, &report.comparisons)
            .map(|sentence| format!("**{}**", text(&sentence))),
    );
    blocks.extend(report.why.iter().map(|found| why(&WhyView::new(found))));
    if let Some(view) = DecisionView::new(&report.decision, &report.runs, report.with_details) {
        blocks.extend(view.tables.iter().map(table));
        let problems = report.runs.iter().flat_map(|run| &run.problems).take(3);
        blocks.extend(
            problems
                .chain(&view.notes)
                .filter(|_| report.is_brief())
                .map(|note| format!("- {}", text(note))),
        );
    }
    let (listed, passed) = report.listed_gates();
    blocks.extend(passed);
    if !listed.is_empty() {
        let mut gates = Table::new(&["gate", "outcome", "reason"]);
        gates.rows.extend(
            listed
                .into_iter()
                .map(|gate| vec![gate.title, gate.outcome.to_string(), gate.reason.to_owned()]),
        );
        blocks.extend(["### Gates".to_owned(), table(&gates)]);
    }
    let cases = report.case_views();
    if !cases.is_empty() {
        blocks.push("### Cases that did not pass".to_owned());
    }
    for case in cases {
        let lines = case.lines.iter().map(|(label, line)| format!("- {label}: {}", text(line)));
        blocks.extend([
            format!("**{}**: {}", case.outcome, text(&case.title)),
            Vec::from_iter(lines).join("\n"),
        ]);
    }
    if report.is_brief() {
        return blocks.join("\n\n") + "\n";
    }
    for found in &report.comparisons {
        write_comparison(&mut blocks, &ComparisonView::new(found));
    }
    for summary in &report.runs {
        let view = RunView::new(summary);
        blocks.extend([format!("### {}", text(&view.title)), table(&view.table())]);
        let usage = crate::view::usage(summary.usage);
        blocks.extend(
            summary
                .problems
                .iter()
                .chain(&summary.notes)
                .chain(&usage)
                .map(|note| format!("- {}", text(note))),
        );
        blocks.extend(
            summary.tracking.iter().map(|tracking| format!("[Open in MLflow](<{}>)", tracking.url)),
        );
    }
    blocks.join("\n\n") + "\n"
}

/// The answer, with its evidence folded away.
fn why(view: &WhyView) -> String {
    let mut blocks = Vec::new();
    for section in &view.sections {
        blocks.push(format!("**{}**", section.heading));
        blocks.extend(section.table.iter().map(table));
        blocks.push(
            Vec::from_iter(section.lines.iter().map(|line| {
                format!("- {}", text(line).replacen('-', "\\-", 1).replacen('+', "\\+", 1))
            }))
            .join("\n"),
        );
    }
    let (title, answer, evidence) = (text(&view.title), escape(&view.answer), blocks.join("\n\n"));
    format!(
        "### {title}\n\n{answer}\n\n<details><summary>Evidence</summary>\n\n{evidence}\n\n</details>"
    )
}

fn write_comparison(blocks: &mut Vec<String>, found: &ComparisonView) {
    blocks.push(format!("### {}", text(&found.title())));
    blocks.extend(found.tables().iter().map(table));
    blocks.extend(found.notes.iter().map(|note| format!("- {}", text(note))));
    for change in &found.changes {
        blocks.push(match change {
            ChangeView::Prompt { lines } => {
                let lines = lines.join("\n");
                let longest_run = lines.split(|c| c != '`').map(str::len).max().unwrap_or(0);
                let fence = "`".repeat(longest_run.max(2) + 1);
                format!("The prompt changed:\n\n{fence}diff\n{lines}\n{fence}")
            }
            ChangeView::Value { what, before, after, commits } => {
                let commits =
                    String::from_iter(commits.iter().map(|line| format!("\n  - {}", text(line))));
                format!("- {}{commits}", text(&format!("{what} changed from {before} to {after}")))
            }
        });
    }
    if found.regressed.is_empty() {
        return;
    }
    let mut rows = vec!["| row | before | after |\n|---|---|---|".to_owned()];
    for row in &found.regressed {
        let example = row.example;
        let [before, after] = diff::words(example);
        let marked = |pieces, tag| {
            diff::join(pieces, escape, |words| format!("<{tag}>{}</{tag}>", escape(words)))
        };
        let about = [
            example.id.clone(),
            excerpt(example.query.as_deref().unwrap_or_default(), 140),
            row.fallen_scores(),
        ];
        rows.push(format!(
            "| {} | {} | {} |",
            Vec::from_iter(about.iter().chain(&row.parting).map(|line| text(line))).join("<br>"),
            marked(&before, "del"),
            marked(&after, "ins")
        ));
    }
    blocks.push(format!(
        "<details><summary>Most regressed rows</summary>\n\n{}\n\n</details>",
        rows.join("\n")
    ));
}

fn table(table: &Table) -> String {
    let line = |cells: &Vec<String>, is_header: bool| {
        let cell = |column: usize| match cells.get(column).map_or("", String::as_str) {
            word @ ("worse" | "failed") if column > 0 && !is_header => {
                format!("**{word}**")
            }
            nested if nested.starts_with("  ") => format!("↳ {}", text(nested)),
            other => text(other),
        };
        format!("| {} |", (0..table.header.len()).map(cell).collect::<Vec<_>>().join(" | "))
    };
    let rule = format!("|{}", "---|".repeat(table.header.len()));
    [line(&table.header, true), rule]
        .into_iter()
        .chain(table.rows.iter().map(|row| line(row, false)))
        .collect::<Vec<_>>()
        .join("\n")
}

fn text(text: &str) -> String {
    escape(&excerpt(text, 1000))
}

/// A model's answer must not format the comment, embed an image, or notify whoever it names.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for (at, c) in text.char_indices() {
        let is_in_word = || {
            text[..at].ends_with(char::is_alphanumeric)
                && text[at + 1..].starts_with(char::is_alphanumeric)
        };
        match c {
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            '@' => escaped += "@\u{200b}",
            '_' if is_in_word() => escaped.push(c),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' => escaped.extend(['\\', c]),
            _ => escaped.push(c),
        }
    }
    escaped
}
