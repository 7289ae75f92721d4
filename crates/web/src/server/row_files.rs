//! The images, PDFs and recordings that rows name, from the store's copies.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use evalpipe_core::{Cell, Error, Result, Row};
use evalpipe_ingest::FileKind;
use serde::Serialize;

use super::Nothing;
use super::app::App;

/// Ends the name of the column that has the names in the store of another's files.
pub const STORED: &str = "_stored";

#[derive(Serialize)]
pub struct RowFile {
    pub column: String,
    /// As the row has it.
    name: String,
    /// `image`, `audio` or `application`.
    medium: &'static str,
    source: String,
}

pub fn of_row(row: &Row) -> Vec<RowFile> {
    let of_column = |(companion, cell): (&str, Option<&Cell>)| {
        let column = companion.strip_suffix(STORED)?;
        let names = row.get(column)?.texts();
        let names = names.iter().map(|name| name.trim()).filter(|name| !name.is_empty());
        let file = |(name, stored): (&str, &str)| {
            Some(RowFile {
                column: column.to_owned(),
                name: name.to_owned(),
                medium: kind_of(stored)?.media_type.split('/').next()?,
                source: format!("/files/{stored}"),
            })
        };
        names.zip(cell?.as_str().split(' ')).map(file).collect::<Option<Vec<_>>>()
    };
    row.columns().filter_map(of_column).flatten().collect()
}

pub fn content(app: &App, name: &str, _: Nothing) -> Result<Response> {
    let missing = || Error::Input("the store has no such file".to_owned());
    let kind = kind_of(name).ok_or_else(missing)?;
    let copies = app.project.store.file_copies()?;
    let content = std::fs::read(copies.path(name)).map_err(|_| missing())?;
    Ok(([(header::CONTENT_TYPE, kind.media_type)], content).into_response())
}

/// `None` unless it is named as the store names a copy.
fn kind_of(name: &str) -> Option<FileKind> {
    let (digest, extension) = name.split_once('.')?;
    let kind = FileKind::of_extension(extension);
    let is_digest = digest.len() == 32 && digest.bytes().all(|byte| byte.is_ascii_hexdigit());
    (is_digest && kind.extension == extension).then_some(kind)
}
