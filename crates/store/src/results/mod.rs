//! A stored run's rows. `results.json` lists the objects that hold them, a batch at a time.
//!
//! The input's batches are the same objects in every run on that data, so a run adds only what its
//! variant said and what its metrics scored. The files of `--out` are put together from these.

mod arrow_file;
mod export;
mod index;
mod join;
mod table;
mod writer;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use evalpipe_ingest::{Batch, Columns, Spool};
use serde::{Deserialize, Serialize};

use crate::files::read_json;
use crate::objects::{ObjectId, Objects, decompress};
use crate::scores::{Frames, StoredColumn};
use crate::{Error, Result};

pub use self::arrow_file::ScoreWriter;
pub use self::table::{Categories, RowText, ScoreTable, partners};
pub use self::writer::{EncodedPart, PartEncoder, ResultsWriter};

const MANIFEST: &str = "results.json";

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// Every column of the results, in order, with its type.
    columns: Columns,
    /// The input's columns that gave way to one of the run's, with their new names.
    renamed: BTreeMap<String, String>,
    /// The rows' ids, positions, clusters and slices.
    index: ObjectId,
    parts: Vec<Part>,
    scores: Vec<ScoreObjects>,
}

/// One batch of rows.
#[derive(Debug, Serialize, Deserialize)]
struct Part {
    /// The number of the row after its last.
    end: usize,
    input: ObjectId,
    /// The variant's columns, and the metrics' labels, reasons and errors.
    added: Option<ObjectId>,
    /// Whether `added` was compressed against `input`, as suits a variant's text.
    leans_on_input: bool,
}

#[derive(Debug, Serialize, Deserialize)]
struct ScoreObjects {
    name: String,
    /// How many counts a row has.
    width: usize,
    scores: Frames,
    counts: Option<Frames>,
}

/// The open manifest of one run.
#[derive(Debug)]
pub struct Results {
    objects: Objects,
    manifest: Manifest,
    columns: Vec<StoredColumn>,
    /// The last batch that was read for single rows, which mostly come in order.
    last: Mutex<Option<(usize, Arc<Batch>)>>,
}

impl Manifest {
    /// `None` for a run that has its rows in files of its own, or has none yet.
    pub fn read(folder: &Path) -> Result<Option<Manifest>> {
        read_json(&folder.join(MANIFEST))
    }

    pub fn is_in(folder: &Path) -> bool {
        folder.join(MANIFEST).exists()
    }

    pub fn objects(self) -> impl Iterator<Item = ObjectId> {
        let parts = self.parts.into_iter().flat_map(|part| [Some(part.input), part.added]);
        let scores = self.scores.into_iter().flat_map(|score| [Some(score.scores), score.counts]);
        parts.flatten().chain(scores.flatten().map(|frames| frames.object)).chain([self.index])
    }
}

impl Results {
    pub(crate) fn new(objects: Objects, manifest: Manifest) -> Results {
        let ends = Arc::from_iter(manifest.parts.iter().map(|part| part.end));
        let column = |score: &ScoreObjects| {
            StoredColumn::of_objects(
                &score.name,
                score.width,
                &objects,
                &ends,
                &score.scores,
                score.counts.as_ref(),
            )
        };
        Results {
            columns: manifest.scores.iter().map(column).collect(),
            objects,
            manifest,
            last: Mutex::default(),
        }
    }

    /// The row numbers of each batch.
    pub fn parts(&self) -> impl ExactSizeIterator<Item = Range<usize>> {
        (0..self.manifest.parts.len()).map(|part| self.rows_of(part))
    }

    /// All the text of a batch's rows, without their scores.
    pub fn texts(&self, part: usize) -> Result<Batch> {
        let path = self.objects.path(&self.manifest.parts[part].input);
        let damaged = Error::reading(&path);
        let (input, added) = self.bytes(part)?;
        let mut batch = Spool::decode(input).map_err(&damaged)?;
        for column in &mut batch.columns {
            if let Some(name) = self.manifest.renamed.get(&column.name) {
                column.name.clone_from(name);
            }
        }
        if let Some(added) = added {
            batch.columns.extend(Spool::decode(added).map_err(&damaged)?.columns);
        }
        Ok(batch)
    }

    /// A batch's input, and what the run added to it, as they are encoded.
    pub(crate) fn bytes(&self, part: usize) -> Result<(Vec<u8>, Option<Vec<u8>>)> {
        let Part { input, added, leans_on_input, .. } = &self.manifest.parts[part];
        let input = self.objects.get(input)?;
        let known: &[u8] = if *leans_on_input { &input } else { &[] };
        let plain = |id: &ObjectId| {
            decompress(&self.objects.get(id)?, known)
                .map_err(Error::reading(&self.objects.path(id)))
        };
        let added = added.as_ref().map(plain).transpose()?;
        Ok((input, added))
    }

    pub(crate) fn part_of(&self, row: usize) -> usize {
        self.manifest.parts.partition_point(|part| part.end <= row)
    }

    fn rows_of(&self, part: usize) -> Range<usize> {
        let parts = &self.manifest.parts;
        part.checked_sub(1).map_or(0, |above| parts[above].end)..parts[part].end
    }

    fn cached_texts(&self, part: usize) -> Result<Arc<Batch>> {
        let last = || self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, batch)) = last().as_ref().filter(|(held, _)| *held == part) {
            return Ok(batch.clone());
        }
        let batch = Arc::new(self.texts(part)?);
        *last() = Some((part, batch.clone()));
        Ok(batch)
    }
}
