//! Noticing an `accuracy` that is low only because the responses are sentences, and not labels.

use evalpipe_core::{Cell, Name, Result, Role, ScoreId, count};
use evalpipe_store::{Run, ScoreTable};

use crate::plan::Plan;

/// The first rows show it as well as all would.
const SAMPLE_ROWS: usize = 1000;

pub(super) fn notes(plan: &Plan, run: &Run, table: &ScoreTable) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    if !run.keeps_text() {
        return Ok(notes);
    }
    for metric in plan.metrics.iter().filter(|metric| metric.builtin == Some("accuracy")) {
        let Some(column) = table.column(&metric.key).map(|stored| stored.scores()).transpose()?
        else {
            continue;
        };
        let scored = Vec::from_iter(
            (0..table.rows()).filter(|&row| column.get(row).is_some()).take(SAMPLE_ROWS),
        );
        let right: f64 = scored.iter().filter_map(|&row| column.get(row)).sum();
        if 2.0 * right >= scored.len() as f64 {
            continue;
        }
        let rows = run.rows(table, scored)?;
        let extracted =
            ScoreId { metric: &metric.key, name: &Name::Detail(Name::EXTRACTED.into()) }
                .short_name();
        let responses = rows
            .iter()
            .filter_map(|row| row.get(&extracted).or(row.role(Role::Response)))
            .map(Cell::as_str);
        let (strays, all) =
            (evalpipe_metrics::responses_without_label(&rows, responses), rows.len());
        let finding = match strays {
            _ if strays == all => "no response matches any label".to_owned(),
            _ if 2 * strays > all => {
                format!("{strays} of {} match no label", count(all, "response"))
            }
            _ => continue,
        };
        notes.push(format!(
            "`{}`: {finding} of the references. It compares the whole response. For a label within a longer reply, \
             add `extract = \"answer\"`, or for multiple choice use `choice`",
            metric.key
        ));
    }
    Ok(notes)
}
