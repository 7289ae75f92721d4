//! The journal of a run that has ended, compressed against the run's own rows.
//!
//! Prompts repeat the input, and results repeat the responses, so little is left. Nothing is lost:
//! a resume unpacks it again.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Write};
use std::path::Path;
use std::{fs, io};

use rayon::prelude::*;

use crate::error::if_present;
use crate::files::Draft;
use crate::journal::Entry;
use crate::objects::compressor;
use crate::results::Results;
use crate::{Error, Result, journal};

/// Has a file for each batch of the results.
pub(crate) const FOLDER: &str = "calls";

/// Replaces the database at `journal` with [`FOLDER`] beside it.
pub(crate) fn pack(journal: &Path, results: &Results) -> Result<()> {
    let (packed, draft) = (journal.with_file_name(FOLDER), journal.with_file_name(".calls.part"));
    let failed = Error::writing(&packed);
    fs::create_dir_all(&draft).map_err(&failed)?;
    Vec::from_iter(results.parts()).into_par_iter().enumerate().try_for_each(|(part, rows)| {
        let known = known_text(results, part)?;
        let write = || -> io::Result<()> {
            let mut file = BufWriter::with_capacity(
                1 << 17,
                compressor(File::create(draft.join(part.to_string()))?, &known)?,
            );
            journal::each_entry(journal, rows, |entry| write_entry(&entry, &mut file))?;
            file.into_inner()?.finish()?.sync_data()
        };
        write().map_err(&failed)
    })?;
    if_present(fs::remove_dir_all(&packed))
        .and_then(|_| fs::rename(&draft, &packed))
        .map_err(&failed)?;
    journal::remove(journal)
}

/// The reverse of [`pack`].
pub(crate) fn unpack(journal: &Path, results: &Results) -> Result<()> {
    let (packed, draft) = (journal.with_file_name(FOLDER), Draft::beside(journal));
    journal::create_with(
        &draft.path,
        (0..results.parts().len()).map(|part| entries(&packed, results, part, |_| true)),
    )?;
    draft.publish().and_then(|()| fs::remove_dir_all(&packed)).map_err(Error::writing(journal))
}

/// The entries of one batch whose row `is_wanted`, a row's oldest first.
pub(crate) fn entries(
    packed: &Path,
    results: &Results,
    part: usize,
    is_wanted: impl Fn(usize) -> bool,
) -> Result<Vec<Entry>> {
    let (path, known) = (packed.join(part.to_string()), known_text(results, part)?);
    let read = || -> io::Result<_> {
        let mut file = BufReader::new(zstd::Decoder::with_ref_prefix(
            BufReader::new(File::open(&path)?),
            &known,
        )?);
        let mut entries = Vec::new();
        while let Some(entry) = read_entry(&mut file)? {
            entries.extend(Some(entry).filter(|entry| is_wanted(entry.row)));
        }
        Ok(entries)
    };
    read().map_err(Error::reading(&path))
}

fn known_text(results: &Results, part: usize) -> Result<Vec<u8>> {
    let (mut input, added) = results.bytes(part)?;
    input.extend(added.unwrap_or_default());
    Ok(input)
}

/// A line of JSON with the texts' lengths, and then the texts as they are, so that they match the rows'.
fn write_entry(entry: &Entry, to: &mut impl Write) -> io::Result<()> {
    let Entry { row, step, result, usage, exchanges } = entry;
    serde_json::to_writer(
        &mut *to,
        &(row, step, usage, result.len(), exchanges.as_ref().map(String::len)),
    )?;
    ["\n", result, exchanges.as_deref().unwrap_or_default()]
        .iter()
        .try_for_each(|text| to.write_all(text.as_bytes()))
}

fn read_entry(from: &mut impl io::BufRead) -> io::Result<Option<Entry>> {
    let mut line = String::new();
    if from.read_line(&mut line)? == 0 {
        return Ok(None);
    }
    let (row, step, usage, result, exchanges): (_, _, _, u64, Option<u64>) =
        serde_json::from_str(&line)?;
    let mut text = |length| io::read_to_string(from.by_ref().take(length));
    Ok(Some(Entry {
        row,
        step,
        usage,
        result: text(result)?,
        exchanges: exchanges.map(text).transpose()?,
    }))
}
