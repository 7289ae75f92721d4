//! The cause of a regression, for the terminal.

use evalpipe_store::Explanation;

use super::Page;
use crate::view::WhyView;

/// The answer, and then all its evidence.
pub fn why(found: &Explanation) -> String {
    let (mut page, view) = (Page::default(), WhyView::new(found));
    page.heading(&view.title);
    page.wrapped("", &view.answer);
    for section in &view.sections {
        page.heading(&section.heading);
        section.table.iter().for_each(|table| page.table(table));
        section.lines.iter().for_each(|line| page.wrapped("  ", line));
    }
    page.finish()
}

/// The answer alone, after a run's other results.
pub(super) fn write_answer(page: &mut Page, found: &Explanation) {
    let view = WhyView::new(found);
    page.heading(&view.title);
    page.wrapped("", &view.answer);
}
