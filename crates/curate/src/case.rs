//! One row on its way to a dataset.

use std::collections::BTreeMap;

use evalpipe_analysis::ScoredRun;
use evalpipe_config::Pipeline;
use evalpipe_core::{Cell, Message, Result, Role, Row, SPANS, Speaker, Transcript, excerpt};
use evalpipe_ingest::{Columns, Roles};
use evalpipe_sources::Sources;
use evalpipe_store::Store;
use serde_json::{Map, Value as Json};

use crate::table::{self, Places, Table, is_output};

/// The key under which a monitor notes a row's low scores.
const MONITOR: &str = "evalpipe_monitor";
/// The roles that say what is asked, in the order in which they are written.
pub(crate) const INPUTS: [Role; 4] =
    [Role::Messages, Role::Query, Role::Context, Role::ToolDefinitions];

/// What a row asked, apart from the answer that it got.
#[derive(Clone, Debug)]
pub struct Case {
    /// The row's id where it comes from, or else its line.
    pub name: String,
    /// Its id in the data, and the values of its [`INPUTS`].
    pub(crate) roles: BTreeMap<Role, Json>,
    pub(crate) reference: Option<Json>,
    /// Whether a person gave the reference just now, so that it must not be lost.
    pub(crate) is_corrected: bool,
    pub(crate) rejected: Option<String>,
    /// Its columns, without any that holds an answer.
    pub(crate) columns: Map<String, Json>,
    pub(crate) places: Places,
    /// The columns that the application is known to read.
    pub(crate) reads: Vec<String>,
    /// The scores that a monitor found low.
    pub(crate) low: Vec<String>,
}

impl Case {
    /// These rows of a run, by number.
    pub fn of_run(side: &ScoredRun, rows: &[usize]) -> Result<Vec<Case>> {
        let summary = &side.run.summary;
        let (mut columns, mut places) = (Columns::default(), Places::new());
        let inputs = summary.input_columns();
        // A file's digest is the store's own note, and shows that its column names files.
        let names_files = |name: &str| {
            inputs.iter().any(|(other, _)| other.strip_suffix("_stored") == Some(name))
        };
        let answers = summary.origin.settings.get("variant.column");
        let kept = Vec::from_iter(inputs.iter().filter(|(name, _)| {
            Some(*name) != answers.map(String::as_str)
                && !name
                    .strip_suffix("_stored")
                    .is_some_and(|file| inputs.iter().any(|(other, _)| *other == file))
        }));
        for (name, stored) in &kept {
            columns.add_text(name);
            for (role, path) in
                summary.data.roles.iter().filter(|(_, path)| table::reads(path, stored))
            {
                places.insert(*role, path.replacen(stored, name, 1));
            }
        }
        let roles = table::roles(&format!("run {}", summary.id), &columns, &places)?;
        let files =
            kept.iter().map(|(name, _)| *name).filter(|name| names_files(name)).map(str::to_owned);
        let reads = Vec::from_iter(summary.origin.reads.iter().flatten().cloned().chain(files));

        let case = |(&at, row): (&usize, Row)| {
            let cell = |stored: &str| {
                row.columns().find(|(name, _)| *name == stored)?.1.map(Cell::borrowed)
            };
            let input = Row::new(
                kept.iter().map(|(name, stored)| ((*name).into(), cell(stored))).collect(),
            );
            let case = Case::new(side.table.ids.value(at).to_owned(), input, &roles);
            Case { rejected: row.exchange().1, reads: reads.clone(), ..case }
        };
        Ok(rows.iter().zip(side.run.rows(&side.table, rows.iter().copied())?).map(case).collect())
    }

    /// Every row of some data, such as a monitor's export. The pipeline may say which column has which role.
    pub fn of_data(
        title: &str,
        sources: Sources,
        pipeline: Option<&Pipeline>,
        store: &Store,
    ) -> Result<Vec<Case>> {
        let config = pipeline.map(|pipeline| &pipeline.config.data);
        let places = config.map(|data| data.columns.clone()).unwrap_or_default();
        let path = sources.all.first().and_then(|source| source.path.clone());
        let layout = path.map(|path| table::layout(&path, pipeline)).unwrap_or_default();
        let table = Table::read(sources, &layout, &places, &store.scratch()?)?;
        let roles = table::roles(title, &table.columns, &places)?;
        let case = |(row, line)| {
            let mut case = Case::new(format!("line {line}"), row, &roles);
            if let Some(id) = case.roles.get(&Role::Id) {
                case.name = text(id);
            }
            case
        };
        Ok(table.rows.into_iter().zip(table.lines).map(case).collect())
    }

    fn new(name: String, mut row: Row, roles: &Roles) -> Case {
        roles.assign(&mut row);
        let mut places = roles.mapping();
        let is_kept = |name: &str| ![MONITOR, SPANS].contains(&name) && !is_output(name, &places);
        let columns = row.columns().filter(|(name, _)| is_kept(name));
        let columns = columns
            .map(|(name, cell)| (name.to_owned(), cell.map_or(Json::Null, Cell::to_json)))
            .collect();
        places.retain(|role, _| ![Role::Response, Role::ToolCalls].contains(role));

        let value = |role: Role| {
            let cell = row.role(role)?;
            Some((
                role,
                if matches!(role, Role::Query | Role::Messages) {
                    unanswered(cell)
                } else {
                    cell.to_json()
                },
            ))
        };
        let noted = row.get(MONITOR).and_then(Cell::structure).unwrap_or_default();
        Case {
            name,
            roles: INPUTS.into_iter().chain([Role::Id]).filter_map(value).collect(),
            reference: row.role(Role::GroundTruth).map(Cell::to_json),
            is_corrected: false,
            rejected: row.exchange().1,
            reads: Vec::new(),
            low: noted["low"].as_object().into_iter().flat_map(Map::keys).cloned().collect(),
            columns,
            places,
        }
    }

    /// Gives it the answer that would have been right.
    pub fn set_reference(&mut self, reference: &str) {
        (self.reference, self.is_corrected) = (Some(reference.into()), true);
    }

    pub(crate) fn without(&self, paths: &[&str]) -> Case {
        let mut case = self.clone();
        case.columns.retain(|name, _| !paths.iter().any(|path| table::reads(path, name)));
        case
    }

    /// The start of what it asks, for a person to know it by.
    pub(crate) fn excerpt(&self) -> Option<String> {
        let cell =
            Cell::from_json(self.roles.get(&Role::Query).or(self.roles.get(&Role::Messages))?)?;
        Some(excerpt(user_turns(&cell).last()?, 80))
    }
}

/// A chat up to the user's last message. Anything else stays as it is.
fn unanswered(cell: &Cell) -> Json {
    let Some(Ok(chat)) = Transcript::read_cell(cell) else { return cell.to_json() };
    let end = chat.last_of(Speaker::User).map_or(chat.messages.len(), |last| last + 1);
    match cell.structure() {
        Some(whole) if end == chat.messages.len() => whole,
        // This keeps the chat's own dialect.
        Some(Json::Array(items)) if items.len() == chat.messages.len() => {
            items.into_iter().take(end).collect()
        }
        _ => chat.messages[..end].iter().map(Message::to_openai).collect(),
    }
}

/// What the user said: in a chat each of their messages, and otherwise the cell's text.
pub(crate) fn user_turns(cell: &Cell) -> Vec<String> {
    match Transcript::read_cell(cell) {
        Some(Ok(chat)) => chat.user_texts().collect(),
        _ => vec![cell.as_str().to_owned()],
    }
}

/// A string as it is, nothing for null, and JSON for anything else.
pub(crate) fn text(value: &Json) -> String {
    Cell::from_json(value).map(|cell| cell.as_str().to_owned()).unwrap_or_default()
}
