//! Putting a case into a dataset's own columns.

use std::collections::BTreeSet;

use evalpipe_core::{Cell, Error, Result, Role, Row, Speaker, StableHash, Transcript, interface};
use evalpipe_ingest::{Columns, Roles, UniqueIds};
use serde_json::{Map, Value as Json, json};

use crate::Case;
use crate::case::{INPUTS, text};
use crate::table::{self, Places, Table, is_output, reads};

/// The column for the answer that was not good enough. It has no role, so it is never scored.
pub(crate) const REJECTED: &str = "rejected_response";

/// One row to write, by column.
pub(crate) type Record = Map<String, Json>;

/// A dataset's columns, and which of them play which role.
pub(crate) struct Form<'a> {
    title: &'a str,
    pub columns: Columns,
    pub roles: Roles,
    pub places: Places,
}

impl<'a> Form<'a> {
    /// A dataset with no columns yet takes those of the cases. One whose rows name their own
    /// columns, as in JSON, `may_widen` by a reference.
    pub fn new(
        title: &'a str,
        table: &Table,
        cases: &[Case],
        stated: &Places,
        may_widen: bool,
    ) -> Result<Form<'a>> {
        let (mut columns, is_new) = (table.columns.clone(), table.columns.names().len() == 0);
        let mut places = Places::from_iter(cases.iter().flat_map(|case| case.places.clone()));
        if is_new {
            for name in cases.iter().flat_map(|case| case.columns.keys()) {
                columns.add_text(name);
            }
            for path in places.values() {
                if columns.find(path).is_none() {
                    columns.add_text(path.split('.').next().unwrap_or(path));
                }
            }
        }
        let applies = |(_, path): &(Role, String)| path.is_empty() || columns.find(path).is_some();
        places.extend(stated.clone().into_iter().filter(applies));
        if (is_new || may_widen) && !table::roles(title, &columns, &places)?.has(Role::GroundTruth)
        {
            columns.add_text(Role::GroundTruth.name());
        }
        if is_new && cases.iter().any(|case| case.rejected.is_some()) {
            columns.add_text(REJECTED);
        }
        let roles = table::roles(title, &columns, &places)?;
        Ok(Form { title, columns, places: roles.mapping(), roles })
    }

    /// The case as a row of this dataset, with no id yet.
    pub fn fill(&self, case: &Case) -> Result<Record> {
        let mut record = Record::new();
        for (name, value) in case.columns.iter().filter(|(_, value)| !value.is_null()) {
            let has_role = |places: &Places, role: &Role| {
                places.get(role).is_some_and(|path| reads(path, name))
            };
            // One name may mean a reference here and a response there.
            let means_the_same = Role::ALL.iter().all(|role| {
                !has_role(&case.places, role) || case.places.get(role) == self.places.get(role)
            });
            if let Some(column) = self
                .column(name)
                .filter(|column| means_the_same && !is_output(column, &self.places))
            {
                record.insert(column.to_owned(), value.clone());
            }
        }
        for role in INPUTS {
            if let Some(value) = self.input(case, role)? {
                self.set(&mut record, role, value)?;
            }
        }
        match (&case.reference, self.places.get(&Role::GroundTruth)) {
            (Some(reference), Some(_)) => {
                self.set(&mut record, Role::GroundTruth, reference.clone())?
            }
            (Some(_), None) if case.is_corrected => {
                return Err(Error::Input(format!(
                    "{} has no column for a reference. Add one called `ground_truth`",
                    self.title
                )));
            }
            (None, Some(path)) if self.columns.contains(path) => {
                record.entry(path.clone()).or_insert(Json::Null);
            }
            _ => {}
        }
        if let Some((column, rejected)) = self.column(REJECTED).zip(case.rejected.as_deref()) {
            record.insert(column.to_owned(), rejected.into());
        }
        Ok(record)
    }

    /// The record as a run would read it.
    pub fn row(&self, record: &Record) -> Row<'static> {
        let mut row = plain_row(record);
        self.roles.assign(&mut row);
        row
    }

    /// The record with its columns in the dataset's order.
    pub fn ordered(&self, mut record: Record) -> Record {
        self.columns.names().filter_map(|name| record.remove_entry(name)).collect()
    }

    /// The cases' columns and roles for which the dataset has no place.
    pub fn left_out(&self, cases: &[&Case]) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for case in cases {
            for (name, _) in case
                .columns
                .iter()
                .filter(|(name, value)| !value.is_null() && self.column(name).is_none())
            {
                let is_placed = |role: &Role| {
                    matches!(role, Role::Query | Role::Messages) || self.places.contains_key(role)
                };
                if !case.places.iter().any(|(role, path)| reads(path, name) && is_placed(role)) {
                    names.insert(name.clone());
                }
            }
        }
        names
    }

    fn column(&self, name: &str) -> Option<&str> {
        self.columns.find(name).filter(|column| evalpipe_core::same_name(column, name))
    }

    /// A dataset of queries takes a chat as its query, and one of chats takes a query as a chat.
    fn input(&self, case: &Case, role: Role) -> Result<Option<Json>> {
        let chat = case.roles.get(&Role::Messages).and_then(|value| {
            Some((value, Transcript::read_cell(&Cell::from_json(value)?)?.ok()?))
        });
        let query = case.roles.get(&Role::Query);
        let (has_queries, has_chats) =
            (self.roles.has(Role::Query), self.roles.has(Role::Messages));
        if (query.is_some() || chat.is_some()) && !has_queries && !has_chats {
            let (title, listed, setting) =
                (self.title, self.columns.listed(), interface::column_setting(Role::Query, "NAME"));
            return Err(Error::Input(format!(
                "{title} has no column for the query. {listed} Name it: {setting}"
            )));
        }
        Ok(match (role, chat, query) {
            (Role::Query, Some((value, chat)), query) if !has_chats => match &chat.messages[..] {
                [only] if only.speaker == Speaker::User && only.media().next().is_none() => {
                    Some(query.cloned().unwrap_or_else(|| only.text().into()))
                }
                _ => Some(ending_with(value, &chat, query)),
            },
            (Role::Messages, Some((value, chat)), query) if !has_queries => {
                Some(ending_with(value, &chat, query))
            }
            (Role::Messages, None, Some(query)) if !has_queries => {
                let is_chat = Cell::from_json(query)
                    .is_some_and(|cell| Transcript::read_cell(&cell).is_some());
                Some(if is_chat {
                    query.clone()
                } else {
                    json!([{"role": "user", "content": query}])
                })
            }
            _ => case.roles.get(&role).cloned(),
        })
    }

    /// Does nothing if the dataset has no place for the role.
    pub fn set(&self, record: &mut Record, role: Role, value: Json) -> Result<()> {
        let Some(path) = self.places.get(&role) else { return Ok(()) };
        if plain_row(record).path(path).is_some_and(|cell| cell.to_json() == value) {
            return Ok(());
        }
        let refusal = || {
            Error::Input(format!(
                "{}: the {role} is read from `{path}`, where a new one cannot be written",
                self.title
            ))
        };
        let column = self.columns.find(path).ok_or_else(refusal)?;
        if let Some((_, second)) = path.split_once('+').filter(|_| column != path) {
            record.extend(self.column(second).map(|second| (second.to_owned(), "".into())));
        }
        let mut place = record.entry(column).or_insert(Json::Null);
        for step in path
            .strip_prefix(column)
            .and_then(|rest| rest.strip_prefix('.'))
            .into_iter()
            .flat_map(|rest| rest.split('.'))
        {
            if step == "*" || step.parse::<isize>().is_ok() {
                return Err(refusal());
            }
            if !place.is_object() {
                *place = json!({});
            }
            place = &mut place[step];
        }
        *place = value;
        Ok(())
    }
}

fn plain_row(record: &Record) -> Row<'static> {
    Row::new(
        record.iter().map(|(name, value)| (name.clone().into(), Cell::from_json(value))).collect(),
    )
}

/// The chat, with the query as its last message if it is not there yet.
fn ending_with(value: &Json, chat: &Transcript, query: Option<&Json>) -> Json {
    match query.filter(|query| chat.user_texts().next_back() != Some(text(query))) {
        Some(query) => {
            let earlier = chat.messages.iter().map(evalpipe_core::Message::to_openai);
            earlier.chain([json!({"role": "user", "content": query})]).collect()
        }
        None => value.clone(),
    }
}

/// Ids for new rows, of the kind that the dataset has.
pub(crate) struct Ids {
    taken: UniqueIds,
    /// The highest so far, and whether they are written as numbers, if all are whole numbers.
    counted: Option<(u64, bool)>,
}

impl Ids {
    pub fn of(rows: &[Row]) -> Ids {
        let cells = Vec::from_iter(rows.iter().filter_map(|row| row.role(Role::Id)));
        let mut taken = UniqueIds::default();
        for cell in &cells {
            taken.claim(cell.as_str().trim());
        }
        let numbers: Option<Vec<u32>> =
            cells.iter().map(|cell| cell.as_str().trim().parse().ok()).collect();
        let highest = numbers.and_then(|numbers| numbers.into_iter().max());
        Ids {
            taken,
            counted: highest.map(|highest| (highest.into(), matches!(cells[0], Cell::Json(_)))),
        }
    }

    /// The next number in a numbered dataset. Elsewhere the case keeps its id, if that is free.
    pub fn next(&mut self, case: &Case, key: &str) -> Json {
        if let Some((highest, is_number)) = &mut self.counted {
            *highest += 1;
            return if *is_number { json!(highest) } else { highest.to_string().into() };
        }
        let own = case.roles.get(&Role::Id).filter(|id| !text(id).trim().is_empty());
        let wanted =
            own.map_or_else(|| StableHash::of_texts([key]).hex(8), |id| text(id).trim().to_owned());
        let claimed = self.taken.claim(&wanted);
        own.filter(|_| claimed == wanted).cloned().unwrap_or(claimed.into())
    }
}
