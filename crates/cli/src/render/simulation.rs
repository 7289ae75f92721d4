//! What a simulation made.

use evalpipe_core::{count, excerpt};
use evalpipe_report::terminal::Page;
use evalpipe_report::view::Table;
use evalpipe_simulate::{Simulated, SimulatedDataset};

pub fn simulation(made: &Simulated) -> String {
    let mut page = Page::default();
    let (kind, asked) = (made.kind.name(), count(made.asked, "row"));
    page.heading(&format!("Simulated {kind}: made {} of {asked}", made.made));
    let mut table = Table::new(&["dataset", "asked", "made", "failed"]);
    let row = |dataset: &SimulatedDataset| {
        let name =
            dataset.path.as_ref().map_or("(not written)".into(), |path| path.to_string_lossy());
        vec![
            name.into_owned(),
            dataset.asked.to_string(),
            dataset.made.to_string(),
            dataset.failed.to_string(),
        ]
    };
    table.rows.extend(made.datasets.iter().map(row));
    page.table(&table);
    page.gap();
    let discarded = &made.discarded;
    for (label, number) in [
        ("documents skipped: ", made.skipped_documents.len()),
        ("unusable simulator replies: ", discarded.unusable_replies),
        ("failed simulator calls: ", discarded.failed_calls),
        ("near-duplicates removed: ", discarded.duplicates),
        ("answers that their source does not support: ", discarded.unsupported),
    ] {
        if number > 0 {
            page.line(&format!("{label}{number}"));
        }
    }
    if made.datasets.iter().any(|dataset| dataset.injected) {
        page.line("Run each dataset with --data, then compare the injected run with its twin.");
    }
    made.notes.iter().for_each(|note| page.wrapped("note: ", &excerpt(note, 1000)));
    evalpipe_report::view::usage(made.usage).iter().for_each(|usage| page.wrapped("", usage));
    page.finish()
}
