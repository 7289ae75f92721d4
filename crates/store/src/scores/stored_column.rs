//! One score of a stored run, read when it is asked for, so that memory does not grow with the number of metrics.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ScoreColumn;
use super::arrow_column::{ArrowColumn, read_at};
use crate::objects::{ObjectId, Objects, decompress};
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub struct StoredColumn {
    pub name: String,
    /// How many counts a row has.
    width: usize,
    source: Source,
}

#[derive(Clone, Debug)]
enum Source {
    Arrow(ArrowColumn),
    /// `ends` has the number of the row after each batch's last.
    Objects {
        ends: Arc<[usize]>,
        scores: FramedFile,
        counts: Option<FramedFile>,
    },
}

/// An object that holds one compressed frame for each batch of rows.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Frames {
    pub object: ObjectId,
    /// Where each frame ends.
    pub ends: Vec<u64>,
}

#[derive(Clone, Debug)]
struct FramedFile {
    path: PathBuf,
    ends: Arc<[u64]>,
}

impl StoredColumn {
    pub(crate) fn of_arrow(column: ArrowColumn) -> StoredColumn {
        StoredColumn {
            name: column.name.clone(),
            width: column.width,
            source: Source::Arrow(column),
        }
    }

    pub(crate) fn of_objects(
        name: &str,
        width: usize,
        objects: &Objects,
        ends: &Arc<[usize]>,
        scores: &Frames,
        counts: Option<&Frames>,
    ) -> StoredColumn {
        let file = |frames: &Frames| FramedFile {
            path: objects.path(&frames.object),
            ends: frames.ends.as_slice().into(),
        };
        let source =
            Source::Objects { ends: ends.clone(), scores: file(scores), counts: counts.map(file) };
        StoredColumn { name: name.to_owned(), width, source }
    }

    /// Every row, without counts.
    pub fn scores(&self) -> Result<ScoreColumn> {
        self.scores_in(0..self.rows())
    }

    pub fn scores_and_counts(&self) -> Result<ScoreColumn> {
        self.part(0..self.rows())
    }

    /// These rows without their counts, numbered from 0.
    pub fn scores_in(&self, rows: Range<usize>) -> Result<ScoreColumn> {
        self.read(rows, 0)
    }

    /// These rows with their counts, numbered from 0.
    pub fn part(&self, rows: Range<usize>) -> Result<ScoreColumn> {
        self.read(rows, self.width)
    }

    /// Has its file opened for each read, since a merge has more of them than a process may hold.
    pub fn let_go(&self) {
        if let Source::Arrow(column) = &self.source {
            column.let_go();
        }
    }

    fn rows(&self) -> usize {
        match &self.source {
            Source::Arrow(column) => column.rows(),
            Source::Objects { ends, .. } => ends.last().copied().unwrap_or(0),
        }
    }

    fn read(&self, rows: Range<usize>, width: usize) -> Result<ScoreColumn> {
        let (ends, scores, counts) = match &self.source {
            Source::Arrow(column) => return column.read(rows, width),
            Source::Objects { ends, scores, counts } => {
                (ends, scores, counts.as_ref().filter(|_| width > 0))
            }
        };
        let mut column = ScoreColumn::with_capacity(rows.len(), width);
        let mut read = || -> io::Result<()> {
            let (scores_file, counts_file) = (
                File::open(&scores.path)?,
                counts.map(|counts| File::open(&counts.path)).transpose()?,
            );
            for part in ends.partition_point(|&end| end <= rows.start)..ends.len() {
                let start = part.checked_sub(1).map_or(0, |above| ends[above]);
                if start >= rows.end {
                    break;
                }
                let (size, wanted) = (
                    ends[part] - start,
                    rows.start.max(start) - start..rows.end.min(ends[part]) - start,
                );
                let frame = scores.frame(&scores_file, part, 9 * size)?;
                let counted = counts
                    .zip(counts_file.as_ref())
                    .map(|(counts, file)| counts.frame(file, part, 4 * width * size))
                    .transpose()?;
                let (states, numbers) = frame.split_at(size);
                let of = |bytes_a_row: usize| wanted.start * bytes_a_row..wanted.end * bytes_a_row;
                column.extend_from_bytes(
                    &states[of(1)],
                    &numbers[of(8)],
                    &counted.unwrap_or_default()[of(4 * width)],
                );
            }
            Ok(())
        };
        read().map_err(Error::reading(&scores.path))?;
        Ok(column)
    }
}

impl FramedFile {
    fn frame(&self, file: &File, part: usize, size: usize) -> io::Result<Vec<u8>> {
        let start = part.checked_sub(1).map_or(0, |above| self.ends[above]);
        let frame = decompress(&read_at(file, start, (self.ends[part] - start) as usize)?, &[])?;
        if frame.len() == size { Ok(frame) } else { Err(io::Error::other("it is damaged")) }
    }
}
