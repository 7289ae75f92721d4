//! Laying out text for the terminal. Styles are removed on the way out where they cannot be shown.

use anstyle::Style;
use evalpipe_core::excerpt;
use unicode_width::UnicodeWidthStr;

use super::{BAD, BOLD, GOOD, WARY};
use crate::view::Table;

pub(super) const WIDTH: usize = 80;

#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn line(&mut self, text: &str) {
        self.0.extend([text.trim_end(), "\n"]);
    }

    /// One empty line, except at the top or after another.
    pub fn gap(&mut self) {
        if !self.0.is_empty() && !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
    }

    pub fn heading(&mut self, text: &str) {
        self.gap();
        self.wrapped("", &format!("{BOLD}{text}{BOLD:#}"));
    }

    /// Later lines are indented as far as `label` reaches.
    pub fn wrapped(&mut self, label: &str, text: &str) {
        let indent = " ".repeat(textwrap::core::display_width(label));
        let options =
            textwrap::Options::new(WIDTH).initial_indent(label).subsequent_indent(&indent);
        let options = options.word_splitter(textwrap::WordSplitter::NoHyphenation);
        textwrap::wrap(text, options).iter().for_each(|line| self.line(line));
    }

    /// Numbers go to the right. A first cell that would push the rest past the edge gets its own line.
    pub fn table(&mut self, table: &Table) {
        self.annotated_table(table, &[]);
    }

    /// As [`Page::table`], with each row's remark under it, unless that is empty.
    pub fn annotated_table(&mut self, table: &Table, remarks: &[String]) {
        let clean = |cell: &String| {
            format!(
                "{}{}",
                &cell[..cell.len() - cell.trim_start_matches(' ').len()],
                excerpt(cell, WIDTH - 2)
            )
        };
        let rows: Vec<Vec<_>> = std::iter::once(&table.header)
            .chain(&table.rows)
            .map(|row| row.iter().map(clean).collect())
            .collect();
        let cells = |column: usize| rows.iter().filter_map(move |row| row.get(column));
        let mut widths: Vec<_> = (0..table.header.len())
            .map(|column| cells(column).map(|cell| cell.width()).max().unwrap_or(0))
            .collect();
        let rest: usize = widths[1..].iter().sum();
        let gap = if widths[0] + rest + 2 * (widths.len() - 1) <= WIDTH { "  " } else { " " };
        widths[0] = widths[0].min(
            WIDTH.saturating_sub(rest + gap.len() * (widths.len() - 1)).max(rows[0][0].width()),
        );
        let is_number = |cell: &String| {
            cell.is_empty() || cell.starts_with(|c: char| c.is_ascii_digit() || "+-<".contains(c))
        };
        let to_right: Vec<_> = (0..widths.len())
            .map(|column| column > 0 && cells(column).skip(1).all(is_number))
            .collect();
        for (position, row) in rows.iter().enumerate() {
            let is_long = row[0].width() > widths[0] && row.len() > 1;
            if is_long {
                self.line(&row[0]);
            }
            let lay = |(column, cell): (usize, &String)| {
                let cell = if column == 0 && is_long { "" } else { cell };
                let (padding, style) = (
                    " ".repeat(widths[column].saturating_sub(cell.width())),
                    style_of(cell, position, column),
                );
                if to_right[column] {
                    format!("{padding}{style}{cell}{style:#}")
                } else {
                    format!("{style}{cell}{style:#}{padding}")
                }
            };
            self.line(&row.iter().enumerate().map(lay).collect::<Vec<_>>().join(gap));
            let remark = position.checked_sub(1).and_then(|row| remarks.get(row));
            if let Some(remark) = remark.filter(|remark| !remark.is_empty()) {
                self.wrapped("  ", remark);
            }
        }
    }

    pub fn finish(self) -> String {
        self.0
    }
}

pub(super) fn style_of_word(word: &str) -> Style {
    match word {
        "better" | "passed" => GOOD,
        "worse" | "failed" => BAD,
        "undecided" | "incomplete" | "interrupted" => WARY,
        _ => Style::new(),
    }
}

fn style_of(cell: &str, row: usize, column: usize) -> Style {
    match (row, column) {
        (0, _) => Style::new().dimmed(),
        (_, 0) => Style::new(),
        _ => style_of_word(cell),
    }
}
