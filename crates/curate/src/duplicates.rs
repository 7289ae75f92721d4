//! Telling whether two rows are the same case.

use std::collections::{HashMap, HashSet};

use evalpipe_core::{Role, Row, Transcript};

use crate::case::user_turns;
use crate::form::{Form, REJECTED};
use crate::table::{is_output, reads};

/// Rows are the same case if they ask the same question, with the same values in these columns.
pub(crate) struct Identity {
    pub columns: Vec<String>,
}

impl Identity {
    /// `read` are the columns that the application is known to read. Every input counts where the
    /// question cannot tell rows apart: they have none, the dataset repeats one, or one has two references.
    pub fn new(form: &Form, old: &[Row], new: &[Row], read: &[String]) -> Identity {
        let mut asked = HashSet::new();
        let has_repeats = !old.iter().all(|row| asked.insert(question(row)));
        let mut references = HashMap::new();
        let has_rivals = new.iter().any(|row| {
            row.text(Role::GroundTruth).is_some_and(|reference| {
                *references.entry(question(row)).or_insert(reference) != reference
            })
        });
        let takes_all = has_repeats || has_rivals || new.iter().any(|row| question(row).is_empty());

        let holds = |role: Role, column: &str| {
            form.places.get(&role).is_some_and(|path| reads(path, column))
        };
        let is_read = |column: &str| {
            read.iter().any(|name| {
                reads(name, column) || Role::named(name).is_some_and(|role| holds(role, column))
            })
        };
        let counts = |column: &&str| {
            let is_input = *column != REJECTED
                && !is_output(column, &form.places)
                && ![Role::Id, Role::GroundTruth, Role::Query]
                    .into_iter()
                    .any(|role| holds(role, column));
            is_input && (takes_all || (is_read(column) && !holds(Role::Messages, column)))
        };
        Identity { columns: form.columns.names().filter(counts).map(str::to_owned).collect() }
    }

    /// Empty for a row that asks nothing.
    pub fn key(&self, row: &Row) -> String {
        let value = |name: &String| {
            let cell = row.get(name)?;
            // A spreadsheet holds a list as text, in any spelling.
            let text = squeezed(
                &cell
                    .structure()
                    .map_or_else(|| cell.as_str().to_owned(), |value| value.to_string()),
            );
            (!text.is_empty()).then(|| format!("\n{name}\n{text}"))
        };
        question(row) + &String::from_iter(self.columns.iter().filter_map(value))
    }
}

/// What the user said, a line for each turn, whatever its white space.
pub(crate) fn question(row: &Row) -> String {
    let chat = row.role(Role::Messages).and_then(Transcript::read_cell).and_then(Result::ok);
    let mut turns =
        Vec::from_iter(chat.iter().flat_map(Transcript::user_texts).map(|turn| squeezed(&turn)));
    let query = Vec::from_iter(
        row.role(Role::Query).into_iter().flat_map(user_turns).map(|turn| squeezed(&turn)),
    );
    if !turns.ends_with(&query) {
        turns.extend(query);
    }
    turns.join("\n")
}

fn squeezed(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}
