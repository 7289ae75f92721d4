//! All that a monitor knows, saved in one piece so that a crash loses or repeats nothing.

use std::fs::File;
use std::io;
use std::io::Write;
use std::path::{Path, PathBuf};

use evalpipe_core::{Result, Usage};
use evalpipe_notify::Board;
use evalpipe_store::{Saved, Tracking};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::logs::LogCursor;
use crate::mark::read_at;
use crate::tally::Tally;
use crate::traces::TraceCursor;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub cursor: Cursor,
    pub tally: Tally,
    pub totals: Totals,
    pub board: Board,
    /// When the budget period began, and what has been spent in it.
    pub period: Timestamp,
    pub spent: Usage,
    /// Whether a row has been skipped for lack of budget in this period.
    #[serde(default)]
    pub has_run_out: bool,
    /// Since the last step that read a row.
    #[serde(default)]
    pub malformed_in_a_row: usize,
    /// The lines since the last scored row that lack what the filter reads.
    #[serde(default)]
    pub unfiltered_in_a_row: usize,
    pub tracking: Option<Tracking>,
    /// How many bytes of the history the tracking server has.
    pub tracked: u64,
    /// Saved before they are made, so that one that a crash cut short can be completed.
    appends: Vec<Append>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    pub logs: LogCursor,
    pub traces: TraceCursor,
}

/// Since the monitor first ran.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    /// Lines or traces: the sum of the next three.
    pub read: u64,
    pub malformed: u64,
    /// By the filter or the sample.
    pub left_out: u64,
    pub rows: u64,
    /// Rows that a judge skipped because the budget was spent.
    pub over_budget: u64,
    pub exported: u64,
    /// Logs that went out of sight while they may have had unread rows.
    #[serde(default)]
    pub lost_logs: u64,
    pub usage: Usage,
}

#[derive(Serialize, Deserialize)]
struct Append {
    path: PathBuf,
    /// The file's length before it.
    at: u64,
    text: String,
}

impl Checkpoint {
    /// Adds lines to a file as part of the next commit.
    pub fn append(&mut self, path: &Path, mut text: String) {
        if text.is_empty() {
            return;
        }
        let at = path.metadata().map_or(0, |about| about.len());
        // An editor may have left the last line without its end.
        let last = File::open(path).and_then(|file| read_at(&file, at.saturating_sub(1), 1));
        if last.is_ok_and(|last| last.iter().any(|&byte| byte != b'\n')) {
            text.insert(0, '\n');
        }
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        self.appends.push(Append { path, at, text });
    }

    pub fn commit(&mut self, saved: &Saved) -> Result<()> {
        saved.save(self)?;
        if self.appends.is_empty() {
            return Ok(());
        }
        for append in &self.appends {
            append.complete().map_err(evalpipe_store::Error::writing(&append.path))?;
        }
        self.appends.clear();
        saved.save(self)
    }
}

impl Append {
    fn complete(&self) -> io::Result<()> {
        let (mut file, text) = (open_to_append(&self.path)?, self.text.as_bytes());
        let there = read_at(&file, self.at, text.len() as u64)?;
        file.write_all(text.strip_prefix(&there[..]).unwrap_or(text))
    }
}

pub(crate) fn open_to_append(path: &Path) -> io::Result<File> {
    path.parent().map(std::fs::create_dir_all).transpose()?;
    File::options().read(true).append(true).create(true).open(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_append_that_was_cut_short_anywhere_is_completed_once() {
        let folder = tempfile::tempdir().unwrap();
        let (path, whole) = (folder.path().join("low.jsonl"), "old\nnew\nrows\n");
        for cut in 4..=whole.len() {
            std::fs::write(&path, &whole[..cut]).unwrap();
            Append { path: path.clone(), at: 4, text: whole[4..].into() }.complete().unwrap();
            assert_eq!(std::fs::read_to_string(&path).unwrap(), whole);
        }
    }
}
