//! A row as metrics, templates and users' functions see it.

use std::borrow::Cow;

use serde_json::{Map, Value as Json};

use crate::{Cell, Chat, Message, Role, same_name};

/// Columns under their own names, and the roles that some of them play.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row<'a> {
    columns: Vec<(Cow<'a, str>, Option<Cell<'a>>)>,
    roles: [Option<Cell<'a>>; Role::ALL.len()],
    /// Set by [`Row::read_inputs`]. From then on it stands for the `messages` role.
    pub(crate) chat: Option<Chat>,
    /// The files that its columns name, once they have been found.
    pub files: Vec<crate::RowFile>,
}

impl<'a> Row<'a> {
    /// A row with no roles yet. A column that the dataset has and this row lacks is `None`.
    #[inline]
    pub fn new(columns: Vec<(Cow<'a, str>, Option<Cell<'a>>)>) -> Self {
        Row { columns, ..Default::default() }
    }

    /// A row from a JSON object, in which each role is the first key that has one of its names.
    pub fn from_object(object: &Map<String, Json>) -> Row<'static> {
        let columns =
            object.iter().map(|(name, value)| (name.clone().into(), Cell::from_json(value)));
        let mut row = Row::new(columns.collect());
        for role in Role::ALL {
            let cell = role.names().iter().find_map(|name| row.column(name)).cloned();
            row.set_role(role, cell);
        }
        row
    }

    #[inline]
    pub fn set_role(&mut self, role: Role, cell: Option<Cell<'a>>) {
        self.roles[role as usize] = cell;
    }

    /// Gives a role the cell of the first of these columns that has one.
    #[inline]
    pub fn set_role_from(&mut self, role: Role, columns: &[usize]) {
        self.roles[role as usize] = columns.iter().find_map(|&at| self.columns[at].1.clone());
    }

    /// Sets a role under all of its names, so that nothing can read a stale column for it.
    pub fn give(&mut self, role: Role, cell: Option<Cell<'a>>) {
        for (name, stale) in &mut self.columns {
            if role.names().iter().any(|other| same_name(other, name)) {
                stale.clone_from(&cell);
            }
        }
        self.set_role(role, cell);
    }

    /// Adds a column, or replaces the one of that name.
    pub fn set_column(&mut self, name: Cow<'a, str>, cell: Option<Cell<'a>>) {
        match self.columns.iter_mut().find(|(column, _)| *column == name) {
            Some(column) => column.1 = cell,
            None => self.columns.push((name, cell)),
        }
    }

    pub fn role(&self, role: Role) -> Option<&Cell<'a>> {
        self.roles[role as usize].as_ref()
    }

    pub fn chat(&self) -> Option<&Chat> {
        self.chat.as_ref()
    }

    /// The chat, if `name` stands for it.
    pub fn chat_named(&self, name: &str) -> Option<&Chat> {
        self.chat().filter(|_| Role::named(name) == Some(Role::Messages))
    }

    #[inline]
    pub fn text(&self, role: Role) -> Option<&str> {
        self.role(role).map(Cell::as_str)
    }

    /// A role that may be a list, as its items. Empty when the row lacks it.
    pub fn texts(&self, role: Role) -> Vec<Cow<'_, str>> {
        self.role(role).map(Cell::texts).unwrap_or_default()
    }

    /// The value that `name` stands for: a column, else a role by any of its names.
    pub fn get(&self, name: &str) -> Option<&Cell<'a>> {
        match self.columns.iter().find(|(column, _)| column == name) {
            Some((_, cell)) => cell.as_ref(),
            None => {
                Role::named(name).and_then(|role| self.role(role)).or_else(|| self.column(name))
            }
        }
    }

    /// Like [`Row::get`], and `a.b.0` also reaches into a cell that holds JSON. `a.*.b` lists that
    /// field of each item, and `a+b` joins the texts of two columns.
    pub fn path(&self, path: &str) -> Option<Cell<'_>> {
        if self.chat_named(path).is_some() {
            return Cell::from_json(&self.value(path)?);
        }
        if let Some(cell) = self.get(path) {
            return Some(cell.borrowed());
        }
        // A column's own name may hold dots, so the longest prefix that is a column wins.
        let within = path.rmatch_indices('.').find(|(dot, _)| self.get(&path[..*dot]).is_some());
        if let Some((dot, _)) = within {
            let name = &path[..dot];
            let root = if self.chat_named(name).is_some() {
                self.value(name)
            } else {
                self.get(name)?.structure()
            };
            return Cell::from_json(&follow(&root?, &path[dot + 1..])?);
        }
        let (first, second) = path.split_once('+')?;
        let is_filled = |cell: &&Cell| !cell.as_str().trim().is_empty();
        match [first, second].map(|name| self.column(name).filter(is_filled)) {
            [Some(first), Some(second)] => {
                Some(format!("{}\n\n{}", first.as_str(), second.as_str()).into())
            }
            [first, second] => first.or(second).map(Cell::borrowed),
        }
    }

    /// Whether [`Row::path`] finds a value, without writing out a chat.
    pub fn has(&self, path: &str) -> bool {
        self.get(path).is_some() || self.path(path).is_some()
    }

    pub fn columns(&self) -> impl Iterator<Item = (&str, Option<&Cell<'a>>)> {
        self.columns.iter().map(|(name, cell)| (name.as_ref(), cell.as_ref()))
    }

    /// Every present column, then every role under those of its names that no column has.
    pub fn variables(&self) -> impl Iterator<Item = (&str, &Cell<'a>)> {
        let roles = Role::ALL
            .into_iter()
            .filter_map(|role| Some((role, self.role(role)?)))
            .flat_map(|(role, cell)| role.names().iter().map(move |name| (*name, cell)))
            .filter(|(name, _)| self.columns.iter().all(|(column, _)| column != name));
        self.columns().filter_map(|(name, cell)| Some((name, cell?))).chain(roles)
    }

    /// The JSON value that templates and functions get for `name`. Text that spells a list or a
    /// chat is parsed where the name is a role that needs one.
    pub fn value(&self, name: &str) -> Option<Json> {
        if let Some(chat) = self.chat_named(name) {
            return Some(chat.messages().iter().map(Message::to_openai).collect());
        }
        let cell = self.get(name)?;
        let parsed = match (cell, Role::named(name)) {
            (Cell::Text(_), Some(Role::Messages | Role::ToolCalls | Role::ToolDefinitions)) => {
                cell.structure()
            }
            (Cell::Text(text), Some(Role::GroundTruth | Role::Context))
                if cell.texts() != [text.as_ref()] =>
            {
                cell.structure()
            }
            _ => None,
        };
        Some(parsed.unwrap_or_else(|| cell.to_json()))
    }

    /// The row with what `show` makes of each file in place of its name.
    pub fn with_files_as<E>(
        &self,
        show: impl Fn(&crate::RowFile) -> Result<String, E>,
    ) -> Result<Row<'_>, E> {
        let mut row = self.borrowed();
        for files in self.files.chunk_by(|a, b| a.column == b.column) {
            let column = &files[0].column;
            let mut shown = files.iter().map(&show).collect::<Result<Vec<_>, _>>()?;
            let is_list =
                self.get(column).and_then(Cell::structure).is_some_and(|value| value.is_array());
            let cell =
                if is_list { Cell::from_json(&shown.into()) } else { shown.pop().map(Cell::from) };
            if let Some(role) =
                Role::ALL.into_iter().find(|&role| self.role(role) == self.get(column))
            {
                row.give(role, cell.clone());
            }
            row.set_column(column.into(), cell);
        }
        Ok(row)
    }

    /// All of [`Row::variables`] as one JSON object.
    pub fn to_object(&self) -> Map<String, Json> {
        self.variables()
            .filter_map(|(name, _)| Some((name.to_owned(), self.value(name)?)))
            .collect()
    }

    pub fn borrowed(&self) -> Row<'_> {
        Row {
            columns: self
                .columns()
                .map(|(name, cell)| (name.into(), cell.map(Cell::borrowed)))
                .collect(),
            roles: self.roles.each_ref().map(|cell| cell.as_ref().map(Cell::borrowed)),
            chat: self.chat.clone(),
            files: self.files.clone(),
        }
    }

    pub fn into_owned(self) -> Row<'static> {
        let columns = self.columns.into_iter();
        Row {
            columns: columns
                .map(|(name, cell)| (name.into_owned().into(), cell.map(Cell::into_owned)))
                .collect(),
            roles: self.roles.map(|cell| cell.map(Cell::into_owned)),
            chat: self.chat,
            files: self.files,
        }
    }

    fn column(&self, name: &str) -> Option<&Cell<'a>> {
        self.columns.iter().find(|(column, _)| same_name(column, name))?.1.as_ref()
    }
}

/// The value at a dotted path within another.
pub fn follow(value: &Json, path: &str) -> Option<Json> {
    if path.is_empty() {
        return Some(value.clone());
    }
    let (step, rest) = path.split_once('.').unwrap_or((path, ""));
    match value {
        Json::Array(items) if step == "*" => {
            Some(items.iter().filter_map(|item| follow(item, rest)).collect())
        }
        Json::Array(items) => {
            let position: isize = step.parse().ok()?;
            let from_start = if position < 0 {
                items.len().checked_add_signed(position)?
            } else {
                position as usize
            };
            follow(items.get(from_start)?, rest)
        }
        _ => follow(value.get(step)?, rest),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn row(value: Json) -> Row<'static> {
        Row::from_object(value.as_object().unwrap())
    }

    #[test]
    fn a_role_answers_to_all_its_free_names() {
        let row = row(json!({"question": "Why?", "answer": "Because", "output": "raw"}));
        assert_eq!(row.get("query").unwrap().as_str(), "Why?");
        assert_eq!(row.get("response").unwrap().as_str(), "Because");
        assert_eq!(row.get("output").unwrap().as_str(), "raw");
    }

    #[test]
    fn a_given_role_hides_stale_columns() {
        let mut row = row(json!({"Answer": "old", "output": "older"}));
        row.give(Role::Response, Some("new".into()));
        assert!(row.to_object().values().all(|value| value == "new"));
    }

    #[test]
    fn paths_reach_into_json() {
        let row = row(json!({"a.b": {"c": [1, {"d": "deep"}]}, "text": "{\"k\": 2}"}));
        assert_eq!(row.path("a.b.c.1.d").unwrap().as_str(), "deep");
        assert_eq!(row.path("text.k").unwrap().as_str(), "2");
        assert_eq!(row.path("a.b.x"), None);
    }

    #[test]
    fn only_list_roles_parse_their_text() {
        let row = row(json!({"contexts": "[\"a\"]", "response": "[\"a\"]"}));
        assert_eq!(row.value("context"), Some(json!(["a"])));
        assert_eq!(row.value("response"), Some(json!("[\"a\"]")));
    }
}
