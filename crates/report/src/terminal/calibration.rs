//! A judge against people, for the terminal.

use evalpipe_analysis::calibrate::{Calibration, Improvement};
use evalpipe_core::{count, excerpt, interval, number, round, signed};
use evalpipe_stats::Agreement;

use super::{BOLD, GOOD, Page, WARY};
use crate::view::Table;

pub fn calibration(found: &Calibration, improved: Option<&Improvement>) -> String {
    let mut page = Page::default();
    let rows = count(found.agreement.n, "labelled row");
    page.heading(&excerpt(
        &format!("{} against people: {rows} (run {})", found.metric, found.run),
        200,
    ));
    let reviewers =
        found.reviewers.iter().map(|pair| (pair.reviewers.join(" and "), &pair.agreement));
    let judge = ("judge and people".to_owned(), &found.agreement);
    page.table(&agreements(std::iter::once(judge).chain(reviewers)));
    page.gap();
    let bias = signed(found.agreement.mean_difference);
    page.wrapped(
        "",
        &format!(
            "Judge's mean    {} ({bias} from people's on labelled rows)",
            number(found.judge_mean)
        ),
    );
    page.line(&match found.corrected {
        Some(corrected) => format!(
            "Corrected mean  {}, 95% interval {}, from {}",
            round(corrected.mean),
            interval(corrected.ci.map(|ci| [ci.0, ci.1])),
            count(corrected.n, "random label")
        ),
        None => "Corrected mean  none, as no labelled row was drawn at random".to_owned(),
    });
    found.notes.iter().for_each(|note| page.wrapped("note: ", &excerpt(note, 1000)));

    let mut table = Table::new(&["people ↓ judge →"]);
    table.header.extend(found.confusion.judge.iter().cloned());
    for (class, counts) in found.confusion.human.iter().zip(&found.confusion.counts) {
        table.rows.push(
            std::iter::once(class.clone()).chain(counts.iter().map(usize::to_string)).collect(),
        );
    }
    page.gap();
    page.table(&table);

    for (position, row) in found.disagreements.iter().enumerate() {
        if position == 0 {
            page.heading("Largest disagreements")
        } else {
            page.gap()
        }
        let (id, human, judge) = (excerpt(&row.id, 48), round(row.human), round(row.judge));
        page.line(&format!("{BOLD}{id}{BOLD:#}  people {human}, judge {judge}"));
        let texts = [("query", &row.query), ("response", &row.response), ("reason", &row.reason)];
        let texts = texts.into_iter().filter_map(|(label, text)| Some((label, text.as_ref()?)));
        for (label, text) in texts.chain(row.comments.iter().map(|text| ("comment", text))) {
            page.wrapped(&format!("  {label:<9} "), &excerpt(text, 200));
        }
    }
    improved.iter().for_each(|improved| improvement(&mut page, improved));
    page.finish()
}

fn improvement(page: &mut Page, improved: &Improvement) {
    page.heading(&format!("New prompt: {}", improved.prompt.display()));
    improved.criteria.iter().for_each(|criterion| page.wrapped("- ", criterion));
    page.gap();
    page.line("On labels that it did not see:");
    let both = [("old prompt", &improved.before), ("new prompt", &improved.after)];
    page.table(&agreements(both.into_iter().map(|(name, found)| (name.to_owned(), found))));
    if improved.errors > 0 {
        page.line(&format!("It gave no score for {}.", count(improved.errors, "row")));
    }
    page.gap();
    page.wrapped("", &match improved.is_better {
        true => format!("{GOOD}It agrees with people better.{GOOD:#} To use it, set it as the metric's `prompt`."),
        false => format!("{WARY}It is no better{WARY:#}, as far as these labels can tell. Keep the old prompt."),
    });
}

fn agreements<'a>(rows: impl Iterator<Item = (String, &'a Agreement)>) -> Table {
    let mut table = Table::new(&["", "n", "kappa", "95% interval", "spearman", "kendall"]);
    table.rows.extend(rows.map(|(name, found)| {
        let ci = interval(found.kappa_ci.map(|ci| [ci.0, ci.1]));
        vec![
            name,
            found.n.to_string(),
            number(found.kappa),
            ci,
            number(found.spearman),
            number(found.kendall),
        ]
    }));
    table
}
