//! The rows that a simulation makes.

use evalpipe_core::{Secrets, StableHash};
use serde::Serialize;
use serde_json::{Map, Value as Json};

/// A row of a dataset.
pub(crate) type Columns = Map<String, Json>;

/// The first item of each group, then the second of each, and so on.
pub(crate) fn interleave<T>(groups: impl IntoIterator<Item = Vec<T>>) -> Vec<T> {
    let mut ranked: Vec<_> =
        groups.into_iter().flat_map(|group| group.into_iter().enumerate()).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, item)| item).collect()
}

/// A row's id. It stays the same as long as the `parts` that it was made from do.
pub(crate) fn id_for(parts: &impl Serialize) -> String {
    format!("{:012x}", StableHash::of_json(parts).number() >> 16)
}

/// The columns of a `json!` object that are not null.
pub(crate) fn columns(object: Json) -> Columns {
    let Json::Object(mut columns) = object else { return Columns::new() };
    columns.retain(|_, value| !value.is_null());
    columns
}

/// Some rows as JSON Lines, without any secret.
#[derive(Default)]
pub(crate) struct Lines {
    pub text: Vec<u8>,
    pub rows: usize,
    /// The conversations among them that broke off.
    pub failed: usize,
}

impl Lines {
    pub fn of(rows: impl IntoIterator<Item = Columns>, secrets: &Secrets) -> Lines {
        let mut lines = Lines::default();
        for row in rows {
            let mut row = Json::from(row);
            secrets.redact_json(&mut row);
            serde_json::to_writer(&mut lines.text, &row).expect("a vector takes any bytes");
            lines.text.push(b'\n');
            lines.rows += 1;
        }
        lines
    }
}
