//! Adding rows to a file. The longer file is read back, and replaces the old one only if it holds what it should.

use std::fs::{self, File};
use std::io::{Cursor, ErrorKind};
use std::path::Path;

use evalpipe_core::{Error, Result, digest};
use evalpipe_ingest::Source;
use evalpipe_store::{Error as StoreError, write_atomically};

use crate::destination::Addition;
use crate::duplicates::question;
use crate::formats::{Content, Growth};
use crate::table::{Table, layout};
use crate::{Added, Case, Destination};

pub(crate) fn add(destination: &Destination, path: &Path, cases: &[Case]) -> Result<Added> {
    let title = destination.name;
    let fault = |message: String| Error::Input(format!("{title}: {message}"));
    if path.is_dir() || (!path.exists() && title.contains(['*', '?'])) {
        return Err(fault("name one file to add the rows to".to_owned()));
    }
    // A link stays a link.
    let real = path
        .canonicalize()
        .or_else(|_| std::path::absolute(path))
        .map_err(|cause| fault(cause.to_string()))?;
    let scratch = destination.store.scratch()?;
    // Two additions at once would each lose the other's rows.
    let lock = File::create(scratch.join(format!(
        "{}.lock",
        digest(real.file_name().unwrap_or_default().as_encoded_bytes())
    )))?;
    lock.lock()?;

    let stored = match fs::read(&real) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
        read => read.map_err(|cause| fault(format!("cannot be read: {cause}")))?,
    };
    let (layout, places) = (layout(path, destination.pipeline), destination.places());
    let read = |bytes: Vec<u8>| {
        let source = Source::stream(title.to_owned(), Some(bytes.len() as u64), || {
            Ok(Box::new(Cursor::new(bytes)))
        });
        Table::read(vec![source].into(), &layout, &places, &scratch)
    };
    let content = Content::open(title, &stored).map_err(fault)?;
    let table = match content.columns_if_empty(&layout) {
        Some(columns) => Table { columns, ..Default::default() },
        None => read(stored)?,
    };

    let addition = destination.plan(&table, cases, content.may_widen())?;
    if addition.records.is_empty() {
        return Ok(addition.report);
    }
    let columns = Vec::from_iter(addition.form.columns.names());
    let growth = Growth {
        columns: &columns,
        records: &addition.records,
        layout: &layout,
        last_line: table.lines.last().copied(),
        scratch: &scratch,
    };
    let grown = content.with(&growth).map_err(fault)?;
    let is_sound = match read(grown.clone()) {
        Err(error @ Error::Internal(_)) => return Err(error),
        after => after.is_ok_and(|after| is_sound(&table, &after, &addition)),
    };
    if !is_sound {
        return Err(fault(
            "it would not read as it should with rows at its end, so it is unchanged. Remove any totals or notes \
             below its rows, or add to another file"
                .to_owned(),
        ));
    }
    if !destination.is_dry {
        fs::create_dir_all(real.parent().unwrap_or(&real)).map_err(StoreError::writing(&real))?;
        write_atomically(&real, &grown)?;
    }
    Ok(addition.report)
}

/// Whether the old rows are as they were, and the new ones follow them.
fn is_sound(before: &Table, after: &Table, addition: &Addition) -> bool {
    let Addition { form, records, .. } = addition;
    let Some(new) = after.rows.strip_prefix(&before.rows[..]) else { return false };
    let asks_the_same = |(row, record): (&evalpipe_core::Row, _)| {
        let mut row = row.borrowed();
        form.roles.assign(&mut row);
        question(&row) == question(&form.row(record))
    };
    new.len() == records.len() && new.iter().zip(records).all(asks_the_same)
}
