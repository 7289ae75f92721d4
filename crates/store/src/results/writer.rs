//! Storing a run's rows, a batch at a time.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use evalpipe_ingest::{Batch, Column, Columns, Spool};
use rayon::prelude::*;

use super::{MANIFEST, Manifest, Part, Results, ScoreObjects, ScoreTable, index};
use crate::files::write_json;
use crate::objects::{Objects, compress};
use crate::scores::{Frames, ScoreColumn};
use crate::{Error, Result};

/// Takes the batches that its [`PartEncoder`] has made, in order.
pub struct ResultsWriter {
    folder: PathBuf,
    objects: Objects,
    manifest: Manifest,
    /// Each batch's frames: two for every score column. A column's are put together at the end.
    frames: Spool,
    widths: Vec<(String, usize)>,
    _lock: File,
}

/// Compresses and stores batches, on any thread.
pub struct PartEncoder {
    objects: Objects,
    widths: Vec<usize>,
    keeps_text: bool,
}

pub struct EncodedPart {
    part: Part,
    frames: Vec<Vec<u8>>,
}

impl ResultsWriter {
    pub(crate) fn create(
        objects: Objects,
        folder: &Path,
        keeps_text: bool,
        scratch: &Path,
        columns: Columns,
        renamed: BTreeMap<String, String>,
        widths: Vec<(String, usize)>,
    ) -> Result<(ResultsWriter, PartEncoder)> {
        let encoder = PartEncoder {
            objects: objects.clone(),
            widths: widths.iter().map(|(_, width)| *width).collect(),
            keeps_text,
        };
        let writer = ResultsWriter {
            _lock: objects.lock_for_writing()?,
            folder: folder.to_owned(),
            manifest: Manifest { columns, renamed, ..Default::default() },
            frames: Spool::new(scratch),
            objects,
            widths,
        };
        Ok((writer, encoder))
    }

    pub fn push(&mut self, EncodedPart { mut part, frames }: EncodedPart) -> Result<()> {
        part.end += self.manifest.parts.last().map_or(0, |last| last.end);
        self.manifest.parts.push(part);
        frames
            .iter()
            .try_for_each(|frame| self.frames.push(frame))
            .map_err(Error::writing(&self.folder))
    }

    /// `index` has the rows' ids, positions, clusters and slices.
    pub fn finish(mut self, index: ScoreTable) -> Result<ScoreTable> {
        let of_column = |(position, (name, width)): (usize, &(String, usize))| {
            let counts = (*width > 0).then(|| self.joined(2 * position + 1)).transpose()?;
            Ok(ScoreObjects {
                name: name.clone(),
                width: *width,
                scores: self.joined(2 * position)?,
                counts,
            })
        };
        let scores = || self.widths.par_iter().enumerate().map(of_column).collect::<Result<_>>();
        let (scores, id) = rayon::join(scores, || index::put(&index, &self.objects));
        (self.manifest.scores, self.manifest.index) = (scores?, id?);

        write_json(&self.folder.join(MANIFEST), &self.manifest)?;
        Ok(Results::new(self.objects, self.manifest).complete(index))
    }

    /// The frame at this place in every batch, as one object.
    fn joined(&self, place: usize) -> Result<Frames> {
        let (mut bytes, mut ends) = (Vec::new(), Vec::new());
        for frame in (place..self.frames.parts()).step_by(2 * self.widths.len()) {
            bytes.extend(self.frames.bytes(frame).map_err(Error::writing(&self.folder))?);
            ends.push(bytes.len() as u64);
        }
        Ok(Frames { object: self.objects.put(&bytes)?, ends })
    }
}

impl PartEncoder {
    /// `input` is the data's own batch, encoded. `given` are the variant's columns, and `texts` the metrics'.
    pub fn encode(
        &self,
        rows: usize,
        input: &[u8],
        given: Vec<Column>,
        texts: Vec<Column>,
        scores: &[ScoreColumn],
    ) -> Result<EncodedPart> {
        let failed = Error::writing(self.objects.folder());
        let mut part = Part {
            end: rows,
            input: String::new(),
            added: None,
            leans_on_input: !given.is_empty(),
        };
        if self.keeps_text {
            let added = Batch {
                lines: vec![0; rows],
                columns: [given, texts].concat(),
                ..Default::default()
            };
            part.input = self.objects.put(input)?;
            if !added.columns.is_empty() {
                let known: &[u8] = if part.leans_on_input { input } else { &[] };
                let compressed = Spool::encode(&added).and_then(|bytes| compress(&bytes, known));
                part.added = Some(self.objects.put(&compressed.map_err(&failed)?)?);
            }
        }
        let plain =
            scores.iter().zip(&self.widths).flat_map(|(column, &width)| column.to_frames(width));
        let frames =
            plain.map(|bytes| if bytes.is_empty() { Ok(bytes) } else { compress(&bytes, &[]) });
        Ok(EncodedPart { part, frames: frames.collect::<Result<_, _>>().map_err(&failed)? })
    }
}
