//! A comparison, for the terminal.

use anstyle::Style;
use evalpipe_core::excerpt;

use super::{BAD, BOLD, GOOD, Page};
use crate::view::diff::Piece;
use crate::view::{ChangeView, ComparisonView, diff};

/// After a run, which has much else to show.
const FEW_EXAMPLES: usize = 3;

pub(super) fn write(page: &mut Page, view: &ComparisonView, with_all_examples: bool) {
    page.heading(&view.title());
    for (position, table) in view.tables().iter().enumerate() {
        if position > 0 {
            page.gap();
        }
        page.table(table);
    }
    if !view.notes.is_empty() {
        page.gap();
    }
    for note in &view.notes {
        page.wrapped("note: ", &excerpt(note, 1000));
    }
    if !view.changes.is_empty() {
        page.heading("What changed");
    }
    for change in &view.changes {
        write_change(page, change);
    }
    let shown = if with_all_examples {
        &view.regressed[..]
    } else {
        &view.regressed[..view.regressed.len().min(FEW_EXAMPLES)]
    };
    for (position, row) in shown.iter().enumerate() {
        if position == 0 {
            page.heading("Most regressed rows")
        } else {
            page.gap()
        }
        page.wrapped(
            "",
            &format!(
                "{BOLD}{}{BOLD:#}  {}",
                excerpt(&row.example.id, 60),
                excerpt(&row.fallen_scores(), 200)
            ),
        );
        if let Some(query) = &row.example.query {
            page.wrapped("  query  ", &excerpt(query, 140));
        }
        let [before, after] = diff::words(row.example);
        page.wrapped("  before ", &marked(&before, BAD, ["[-", "-]"]));
        page.wrapped("  after  ", &marked(&after, GOOD, ["{+", "+}"]));
        if let Some(parting) = &row.parting {
            page.wrapped("  path   ", &excerpt(parting, 500));
        }
    }
}

fn write_change(page: &mut Page, change: &ChangeView) {
    match change {
        ChangeView::Value { what, before, after, commits } => {
            page.wrapped("  ", &excerpt(&format!("{what}: {before} → {after}"), 400));
            commits.iter().for_each(|line| page.wrapped("    ", line));
        }
        ChangeView::Prompt { lines } => {
            page.line("  prompt:");
            for (sign, text) in lines.iter().map(|line| line.split_at(1)) {
                let style = match sign {
                    "+" => GOOD,
                    "-" => BAD,
                    _ => Style::new(),
                };
                page.wrapped(
                    &format!("  {style}{sign}{style:#} "),
                    &format!("{style}{}{style:#}", excerpt(text, 400)),
                );
            }
        }
    }
}

fn marked(pieces: &[Piece], style: Style, [open, close]: [&str; 2]) -> String {
    diff::join(pieces, str::to_owned, |text| format!("{style}{open}{text}{close}{style:#}"))
}
