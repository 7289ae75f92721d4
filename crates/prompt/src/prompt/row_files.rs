//! Sending a row's files with a prompt: where the template prints them, or else after its last question.

use base64::prelude::{BASE64_STANDARD, Engine};
use evalpipe_core::{Media, Row, RowFile, same_name};
use evalpipe_llm::{Message, Part};

use super::Prompt;
use crate::template::Printed;

impl Prompt {
    /// Whether the template has the column among its variables.
    pub fn names(&self, column: &str) -> bool {
        self.all_variables().iter().any(|name| same_name(name, column))
    }

    /// Of the columns under `files`, a prompt is sent those that it names. One that names none is sent all.
    pub fn is_sent(&self, column: &str, file_columns: &[String]) -> bool {
        self.names(column) || !file_columns.iter().any(|other| self.names(other))
    }

    /// The row's files that go with this prompt.
    pub fn files_of<'r>(&self, row: &'r Row) -> Vec<&'r RowFile> {
        let columns = Vec::from_iter(row.files.iter().map(|file| file.column.clone()));
        row.files.iter().filter(|file| self.is_sent(&file.column, &columns)).collect()
    }
}

/// A row's file with its content, as a `data:` URL.
pub fn read_media(file: &RowFile) -> Result<Media, String> {
    let content = std::fs::read(&file.content)
        .map_err(|error| format!("cannot read the stored copy of `{}`: {error}", file.name))?;
    Ok(Media::inline(file.media_type, &BASE64_STANDARD.encode(content)))
}

/// The files of one request, and which of them the template has placed.
pub(super) struct Attachments<'f> {
    files: &'f [&'f RowFile],
    is_placed: Vec<bool>,
}

impl<'f> Attachments<'f> {
    pub fn new(files: &'f [&'f RowFile]) -> Self {
        Attachments { files, is_placed: vec![false; files.len()] }
    }

    /// The positions of the files that a printed value stands for: a whole column, or one name from its list.
    pub fn meant_by(&self, value: &Printed, text: &str) -> Vec<usize> {
        let is_column = |&at: &usize| same_name(&self.files[at].column, value.expression.trim());
        match Vec::from_iter((0..self.files.len()).filter(is_column)) {
            column if column.is_empty() => {
                Vec::from_iter(self.files.iter().position(|file| file.name == text))
            }
            column => column,
        }
    }

    pub fn place(&mut self, positions: &[usize]) -> Result<Vec<Part>, String> {
        let part = |&at: &usize| {
            self.is_placed[at] = true;
            Part::from_media(&read_media(self.files[at])?)
        };
        positions.iter().map(part).collect()
    }

    /// Adds the others to the user's last message, after `preface` if there is one.
    pub fn append(
        mut self,
        messages: &mut Vec<Message>,
        preface: Option<&str>,
    ) -> Result<(), String> {
        let left = Vec::from_iter((0..self.files.len()).filter(|&at| !self.is_placed[at]));
        let parts = self.place(&left)?;
        if parts.is_empty() {
            return Ok(());
        }
        let parts = preface.map(Part::text).into_iter().chain(parts);
        match messages.iter_mut().rfind(|message| message.role == "user") {
            Some(asking) => parts.for_each(|part| asking.push(part)),
            None => messages.push(Message {
                content: evalpipe_llm::Content::Parts(parts.collect()),
                ..Message::user("")
            }),
        }
        Ok(())
    }
}
