//! A checked copy of the input, which any number of passes can read.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{Array, StringArray};
use arrow_buffer::Buffer;
use evalpipe_core::Secrets;

use crate::batch::too_many_columns;
use crate::{
    Batch, Column, Columns, DataError, Error, MAX_COLUMNS, ReadOptions, Source, Spool, formats,
    map_ordered,
};

pub struct Dataset {
    spool: Spool,
    parts: Vec<Part>,
    columns: Columns,
    digest: String,
    empty_is_text: Vec<String>,
    hidden: Vec<String>,
    /// Each column's stored name, and the one that it goes by.
    renamed: Vec<(String, String)>,
}

struct Part {
    stored_at: usize,
    rows: Range<usize>,
    /// Which of the stored rows are selected, if not all.
    chosen: Option<Vec<u32>>,
    file: Arc<str>,
    tabular: bool,
}

impl Part {
    /// The part for the batch that follows `earlier`.
    fn after(earlier: &[Part], batch: &Batch) -> Part {
        let first = earlier.last().map_or(0, |part| part.rows.end);
        Part {
            stored_at: earlier.len(),
            rows: first..first + batch.len(),
            chosen: None,
            file: batch.file.clone(),
            tabular: batch.tabular,
        }
    }
}

impl Dataset {
    pub fn read(sources: Vec<Source>, options: ReadOptions) -> Result<Dataset, Error> {
        let mut spool = Spool::new(options.scratch);
        let (mut parts, mut columns) = (Vec::<Part>::new(), Columns::default());
        let mut hasher = blake3::Hasher::new();
        let names: Vec<_> = sources.iter().map(|source| source.name.clone()).collect();
        let prepare = |job: formats::Job| {
            let mut batch = job()?;
            batch.split(&options.layout.split);
            let found = (Spool::encode(&batch)?, Columns::of(&batch), hash(&batch));
            Ok((found, Batch { columns: Vec::new(), ..batch }))
        };
        formats::read_all(sources, options, |jobs| {
            map_ordered(jobs, prepare, |((encoded, found, hash), batch)| {
                if (options.should_stop)() {
                    return Err(Error::Io(std::io::ErrorKind::Interrupted.into()));
                }
                columns.merge(found);
                if columns.names().len() > MAX_COLUMNS {
                    return Err(DataError::in_file(&batch.file, too_many_columns()).into());
                }
                if !batch.is_empty() {
                    spool.push(&encoded)?;
                    hasher.update(hash.as_bytes());
                    parts.push(Part::after(&parts, &batch));
                }
                Ok(())
            })
        })?;
        if parts.is_empty() {
            return Err(DataError::in_file(&names.join(", "), "has no rows of data").into());
        }
        if let Some(name) = options.layout.split.keys().find(|name| columns.find(name).is_none()) {
            let message =
                format!("has no column `{name}` to `split`. {}", columns.instead_of(name));
            return Err(DataError::in_file(&names.join(", "), message).into());
        }
        let digest = hasher.finalize().to_hex()[..32].to_owned();
        Ok(Dataset {
            spool,
            parts,
            columns,
            digest,
            empty_is_text: Vec::new(),
            hidden: Vec::new(),
            renamed: Vec::new(),
        })
    }

    /// Rows that evalpipe already holds. It has no digest.
    pub fn of_batches<E: From<io::Error>>(
        scratch: &Path,
        batches: impl Iterator<Item = Result<Batch, E>>,
    ) -> Result<Dataset, E> {
        let (mut spool, mut parts, mut columns) =
            (Spool::new(scratch), Vec::<Part>::new(), Columns::default());
        for batch in batches {
            let batch = batch?;
            spool.push(&Spool::encode(&batch)?)?;
            columns.merge(Columns::of(&batch));
            parts.push(Part::after(&parts, &batch));
        }
        Ok(Dataset {
            spool,
            parts,
            columns,
            digest: String::new(),
            empty_is_text: Vec::new(),
            hidden: Vec::new(),
            renamed: Vec::new(),
        })
    }

    pub fn columns(&self) -> &Columns {
        &self.columns
    }

    /// Identifies all that was read, whatever is selected.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    pub fn rows(&self) -> usize {
        self.parts.last().map_or(0, |part| part.rows.end)
    }

    /// The row numbers of each batch.
    pub fn parts(&self) -> impl ExactSizeIterator<Item = Range<usize>> {
        self.parts.iter().map(|part| part.rows.clone())
    }

    /// The batch that holds a row, and the row's place in it.
    pub fn locate(&self, row: usize) -> (usize, usize) {
        let part = self.parts.partition_point(|part| part.rows.end <= row);
        (part, row - self.parts[part].rows.start)
    }

    pub fn batch(&self, part: usize) -> Result<Batch, Error> {
        let part = &self.parts[part];
        let stored = self.spool.get(part.stored_at)?;
        let mut batch = Batch { file: part.file.clone(), tabular: part.tabular, ..stored };
        batch.columns.retain(|column| !self.hidden.contains(&column.name));
        for column in &mut batch.columns {
            if let Some((_, name)) = self.renamed.iter().find(|(stored, _)| *stored == column.name)
            {
                column.name.clone_from(name);
            }
        }
        if batch.tabular {
            for column in batch.columns.iter_mut().filter(|c| self.empty_is_text.contains(&c.name))
            {
                let (offsets, text, _absent) = column.values.clone().into_parts();
                column.values = StringArray::new(offsets, text, None);
            }
        }
        Ok(part.chosen.as_ref().map(|chosen| batch.take(chosen)).unwrap_or(batch))
    }

    /// A batch without `secrets`, as [`Spool::encode`] gives it.
    pub fn encoded(&self, number: usize, secrets: &Secrets) -> Result<Buffer, Error> {
        let part = &self.parts[number];
        let is_as_stored = part.chosen.is_none()
            && !part.tabular
            && self.hidden.is_empty()
            && self.renamed.is_empty();
        if is_as_stored {
            let stored = Buffer::from(self.spool.bytes(part.stored_at)?);
            let has_secret = |column: &Column| secrets.may_occur_in(column.values.value_data());
            if secrets.is_empty() || !Spool::decode(stored.clone())?.columns.iter().any(has_secret)
            {
                return Ok(stored);
            }
        }
        let mut batch = self.batch(number)?;
        batch.redact(secrets);
        Ok(Spool::encode(&batch)?.into())
    }

    /// Reads a spreadsheet's empty cells in this column as empty text, as suits a response.
    pub fn keep_empty_cells(&mut self, column: &str) {
        self.empty_is_text.push(column.to_owned());
    }

    pub fn rename(&mut self, old: &str, new: &str) {
        self.columns.rename(old, new);
        self.renamed.push((old.to_owned(), new.to_owned()));
    }

    /// The rows as `change` leaves each batch, under a digest that covers the change.
    pub fn changed<E: From<io::Error> + From<Error>>(
        &self,
        scratch: &Path,
        mut change: impl FnMut(&mut Batch) -> Result<(), E>,
    ) -> Result<Dataset, E> {
        let mut hasher = blake3::Hasher::new();
        let batches = (0..self.parts.len()).map(|part| {
            let mut batch = self.batch(part)?;
            change(&mut batch)?;
            hasher.update(hash(&batch).as_bytes());
            Ok::<_, E>(batch)
        });
        let dataset = Dataset::of_batches(scratch, batches)?;
        Ok(Dataset { digest: hasher.finalize().to_hex()[..32].to_owned(), ..dataset })
    }

    /// Hides every other column.
    pub fn keep_columns(&mut self, names: &[String]) {
        let others: Vec<_> = self
            .columns
            .names()
            .filter(|other| names.iter().all(|name| name != other))
            .map(str::to_owned)
            .collect();
        others.iter().for_each(|name| self.columns.remove(name));
        self.hidden.extend(others);
    }

    /// Keeps the rows whose entry is true, and numbers them afresh.
    pub fn select(&mut self, keep: &[bool]) {
        let mut first = 0;
        self.parts.retain_mut(|part| {
            let stored =
                |place: usize| part.chosen.as_ref().map_or(place as u32, |chosen| chosen[place]);
            let keep = &keep[part.rows.clone()];
            let chosen: Vec<u32> =
                (0..keep.len()).filter(|&place| keep[place]).map(stored).collect();
            part.rows = first..first + chosen.len();
            first = part.rows.end;
            if chosen.len() < keep.len() {
                part.chosen = Some(chosen);
            }
            !part.rows.is_empty()
        });
    }
}

fn hash(batch: &Batch) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    for column in &batch.columns {
        hasher.update(column.name.as_bytes()).update(&[column.is_json.into()]);
        hasher.update(column.values.offsets().inner().inner()).update(column.values.value_data());
        hasher.update(column.values.nulls().map_or(&[], |nulls| nulls.validity()));
    }
    hasher.finalize()
}
