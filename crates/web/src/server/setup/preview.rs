//! The first rows of a data file, and what its columns could be used for.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use evalpipe_core::{Cell, Result, Role, excerpt};
use evalpipe_ingest::{Batch, Columns, Dataset, ReadOptions, Roles, Source};
use evalpipe_report::view::readable;
use indexmap::IndexSet;
use serde_json::{Value as Json, json};

use crate::server::app::App;

const SHOWN_ROWS: usize = 3;
const SEARCHED_ROWS: usize = 100;
const DEEPEST_PATH: usize = 4;
const MOST_PATHS: usize = 300;

pub struct Preview {
    pub file: String,
    pub columns: Columns,
    first: Batch,
    size: usize,
}

impl Preview {
    pub fn read(app: &App, file: &str) -> Result<Preview> {
        let source = Source::file(app.files.require(Path::new(file))?.to_owned());
        let options = ReadOptions {
            scratch: &app.project.store.scratch()?,
            layout: &Default::default(),
            expected: &[],
            should_stop: &|| app.jobs.quiet.stop.is_cancelled(),
        };
        let dataset = Dataset::read(vec![source], options)?;
        Ok(Preview {
            file: file.to_owned(),
            columns: dataset.columns().clone(),
            first: dataset.batch(0)?,
            size: dataset.rows(),
        })
    }

    pub fn view(&self) -> Json {
        let cell = |name, row| Some(excerpt(&readable(&self.first.column(name)?.cell(row)?), 120));
        let rows = (0..self.first.len().min(SHOWN_ROWS))
            .map(|row| Vec::from_iter(self.columns.names().map(|name| cell(name, row))));
        json!({"size": self.size, "rows": Vec::from_iter(rows), "columns": Vec::from_iter(self.columns.names()), "paths": self.paths()})
    }

    /// The roles as a run with this `[data.columns]` finds them.
    pub fn roles(&self, mapping: &BTreeMap<Role, String>) -> Roles {
        Roles::resolve(&self.columns, mapping).unwrap_or_default()
    }

    /// The roles that have a column, or that the turns of the first rows' chats supply.
    pub fn supplied(&self, roles: &Roles) -> BTreeSet<Role> {
        let mut supplied = BTreeSet::from_iter(roles.mapping().into_keys());
        for mut row in (0..self.first.len().min(SEARCHED_ROWS)).map(roles.rows(&self.first)) {
            if row.read_inputs().is_err() || row.read_response().is_err() {
                continue;
            }
            let turns = row.chat().map(|chat| chat.turns()).unwrap_or_default();
            for unit in turns.into_iter().map(|turn| row.turn(turn)).chain([row.borrowed()]) {
                supplied.extend(Role::ALL.into_iter().filter(|role| unit.role(*role).is_some()));
            }
        }
        supplied
    }

    /// Each column, the dotted paths within it, and any joined columns that a role is guessed to be.
    fn paths(&self) -> IndexSet<String> {
        let mut paths = IndexSet::from_iter(self.columns.names().map(str::to_owned));
        paths.extend(self.roles(&BTreeMap::new()).mapping().into_values());
        for column in &self.first.columns {
            let cells = (0..self.first.len().min(SEARCHED_ROWS)).filter_map(|row| column.cell(row));
            for value in cells.filter_map(|cell: Cell| cell.structure()) {
                add_paths(&column.name, &value, DEEPEST_PATH, &mut paths);
            }
        }
        paths
    }
}

fn add_paths(path: &str, value: &Json, depth: usize, paths: &mut IndexSet<String>) {
    if depth == 0 || paths.len() >= MOST_PATHS {
        return;
    }
    match value {
        Json::Object(fields) => {
            for (key, field) in fields.iter().filter(|(key, _)| !key.contains('.')).take(MOST_PATHS)
            {
                let path = format!("{path}.{key}");
                paths.insert(path.clone());
                add_paths(&path, field, depth - 1, paths);
            }
        }
        Json::Array(items) => {
            for step in ["0", "*"] {
                add_paths(
                    &format!("{path}.{step}"),
                    items.first().unwrap_or(&Json::Null),
                    depth - 1,
                    paths,
                );
            }
        }
        _ => {}
    }
}
