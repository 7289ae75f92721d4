//! The shards' rows in the dataset's order, turned back into the inputs and outcomes that they came from.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use arrow_array::{Array, StringArray};
use arrow_buffer::Buffer;
use evalpipe_core::{Cell, Error, Outcome, Result, Score, Value};
use evalpipe_ingest::{Batch, BatchBuilder, Column, Spool, parse_json_rows};
use evalpipe_results::{Placed, Rows, Scored};
use evalpipe_store::{Categories, RESULTS_JSONL, RowText, ScoreColumn, ScoreTable, State};

use super::shards::Part;

/// A batch ends at either size. Each reads from every shard, so they are larger than a run's.
const BATCH_BYTES: u64 = 4 << 20;
const BATCH_ROWS: usize = 1 << 15;

pub(super) struct Interleaved<'a> {
    shards: &'a [Part],
    /// For each row of the whole, its shard and its row there.
    order: Vec<(u32, u32)>,
    parts: Vec<Range<usize>>,
}

/// The consecutive lines of one shard that fall into a batch.
struct Piece {
    rows: Range<usize>,
    /// Empty where their text is not needed.
    lines: Batch,
}

impl<'a> Interleaved<'a> {
    pub fn new(shards: &'a [Part]) -> Result<Self> {
        let rows_of = |(shard, part): (u32, &Part)| {
            (0..part.table.rows() as u32).map(move |row| (shard, row))
        };
        let position =
            |&(shard, row): &(u32, u32)| shards[shard as usize].table.positions[row as usize];
        let mut order: Vec<_> = (0..).zip(shards).flat_map(rows_of).collect();
        order.sort_by_key(position);
        let (found, wanted) = (order.len(), shards[0].manifest.whole.rows);
        if found != wanted || order.windows(2).any(|pair| position(&pair[0]) == position(&pair[1]))
        {
            return Err(Error::Input(format!(
                "the shards' {found} rows are not the run's {wanted}, each once. Run them again"
            )));
        }
        let (mut parts, mut start, mut bytes) = (Vec::new(), 0, 0);
        for (end, &(shard, row)) in (1..).zip(&order) {
            let line = shards[shard as usize].table.span(row as usize..row as usize + 1);
            bytes += line.end - line.start;
            if bytes >= BATCH_BYTES || end - start == BATCH_ROWS || end == found {
                parts.push(start..end);
                (start, bytes) = (end, 0);
            }
        }
        Ok(Interleaved { shards, order, parts })
    }

    pub fn ids(&self) -> StringArray {
        let id = |(shard, row): (usize, usize)| self.shards[shard].table.ids.value(row);
        StringArray::from_iter_values(self.rows(0..self.order.len()).map(id))
    }

    fn rows(&self, rows: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
        self.order[rows].iter().map(|&(shard, row)| (shard as usize, row as usize))
    }

    /// One for each shard.
    fn pieces(&self, rows: Range<usize>, needs_text: fn(&Part) -> bool) -> Result<Vec<Piece>> {
        let mut wanted = vec![0..0; self.shards.len()];
        for (shard, row) in self.rows(rows) {
            let range = &mut wanted[shard];
            *range = if range.end == 0 { row } else { range.start }..row + 1;
        }
        let piece = |(shard, rows)| match needs_text(shard) {
            true => Piece::read(shard, rows),
            false => Ok(Piece { rows, lines: Batch::default() }),
        };
        self.shards.iter().zip(wanted).map(piece).collect()
    }
}

impl Piece {
    fn read(shard: &Part, rows: Range<usize>) -> Result<Piece> {
        let (bytes, mut text) = (shard.table.span(rows.clone()), String::new());
        let damaged = |why: String| {
            Error::Input(format!("{} is damaged: {RESULTS_JSONL}: {why}", shard.title))
        };
        if !rows.is_empty() {
            let read = File::open(shard.run.folder.join(RESULTS_JSONL)).and_then(|mut file| {
                file.seek(SeekFrom::Start(bytes.start))?;
                file.take(bytes.end - bytes.start).read_to_string(&mut text)
            });
            read.map_err(|cause| damaged(cause.to_string()))?;
        }
        let lines = parse_json_rows(text.lines()).map_err(damaged)?;
        if lines.len() != rows.len() {
            return Err(damaged("it was changed after the run wrote it".to_owned()));
        }
        Ok(Piece { rows, lines })
    }

    /// Each of the columns that these lines have, with the name that it is to get.
    fn columns<'a>(
        &self,
        names: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Vec<(&'a str, &Column)> {
        let by_name: HashMap<_, _> =
            self.lines.columns.iter().map(|column| (column.name.as_str(), column)).collect();
        names.filter_map(|(name, stored_as)| Some((name, *by_name.get(stored_as)?))).collect()
    }
}

/// Whether the shard's variant or metrics gave anything but numbers.
fn has_added_text(Part { manifest, run, .. }: &Part) -> bool {
    let has_text =
        |score: &Placed| score.has_reasons || score.has_errors || score.name.is_excerpt();
    !manifest.placement.given.is_empty()
        || manifest.placement.scores.iter().any(has_text)
        || run.summary.metrics.values().any(|metric| !metric.labels.is_empty())
}

fn copy_cells(columns: &[(&str, &Column)], line: usize, to: &mut BatchBuilder) {
    for (name, column) in columns.iter().filter(|(_, column)| column.values.is_valid(line)) {
        let place = to.column(name);
        to.set(place, &column.cell(line).unwrap_or(Cell::Json("null".into())));
    }
}

/// A shard's score column, with the texts that were written for it.
struct Written<'a> {
    scorer: usize,
    name: &'a evalpipe_core::Name,
    scores: ScoreColumn,
    labels: Option<&'a Column>,
    reasons: Option<&'a Column>,
    errors: Option<&'a Column>,
}

impl Written<'_> {
    fn add_to(&self, outcome: &mut Outcome, line: usize) {
        let text = |column: Option<&Column>| Some(column?.cell(line)?.as_str().to_owned());
        let value = match (self.scores.states[line], self.scores.get(line)) {
            (_, Some(number)) => Value::Number(number),
            (State::Label, _) => Value::Label(text(self.labels).unwrap_or_default()),
            (State::Failed, _) => {
                let cause = text(self.errors);
                if cause.is_some() || matches!(outcome, Outcome::Skipped | Outcome::Withheld) {
                    *outcome = Outcome::Failed(cause.unwrap_or_default());
                }
                return;
            }
            (State::Withheld, _) if *outcome == Outcome::Skipped => {
                *outcome = Outcome::Withheld;
                return;
            }
            _ => return,
        };
        let mut counts = vec![0.0; self.scores.width()];
        self.scores.add_counts(line, &mut counts);
        let score = Score { name: self.name.clone(), value, reason: text(self.reasons), counts };
        match outcome {
            Outcome::Scored(scores) => scores.push(score),
            _ => *outcome = score.into(),
        }
    }
}

impl Rows for Interleaved<'_> {
    fn parts(&self) -> Vec<Range<usize>> {
        self.parts.clone()
    }

    fn input(&self, part: usize) -> Result<Buffer> {
        let pieces = self.pieces(self.parts[part].clone(), |_| true)?;
        let mut columns = Vec::new();
        for (piece, Part { manifest, .. }) in pieces.iter().zip(self.shards) {
            let renamed = &manifest.placement.renamed;
            let names = manifest.writer.input.names();
            columns.push(
                piece.columns(
                    names.map(|name| (name, renamed.get(name).map_or(name, String::as_str))),
                ),
            );
        }
        let mut batch = BatchBuilder::default();
        for (shard, row) in self.rows(self.parts[part].clone()) {
            batch.start_row(0);
            copy_cells(&columns[shard], row - pieces[shard].rows.start, &mut batch);
        }
        Ok(Spool::encode(&batch.finish("".into(), false))?.into())
    }

    fn score(&self, _: usize, rows: Range<usize>) -> Result<Scored> {
        let (pieces, scorers) =
            (self.pieces(rows.clone(), has_added_text)?, &self.shards[0].manifest.writer.scorers);
        let (mut given, mut written) = (Vec::new(), Vec::new());
        for (piece, Part { manifest, table, .. }) in pieces.iter().zip(self.shards) {
            let placement = &manifest.placement;
            given.push(
                piece.columns(placement.given.iter().map(|name| (name.as_str(), name.as_str()))),
            );
            let mut indices = Vec::new();
            let columns = table.columns.iter().filter(|_| !piece.rows.is_empty());
            for (place, stored) in placement.scores.iter().zip(columns) {
                let beside = |suffix, is_written: bool| {
                    piece.lines.column(&format!("{}{suffix}", stored.name)).filter(|_| is_written)
                };
                indices.push(Written {
                    scorer: place.metric,
                    name: &place.name,
                    scores: stored.part(piece.rows.clone())?,
                    labels: beside("", true),
                    reasons: beside("_reason", place.has_reasons),
                    errors: beside("_error", place.has_errors),
                });
            }
            written.push(indices);
        }
        let mut scored = Scored::new(scorers.len(), &Default::default());
        for (shard, row) in self.rows(rows) {
            let (line, mut outcomes) =
                (row - pieces[shard].rows.start, vec![Outcome::Skipped; scorers.len() + 1]);
            written[shard]
                .iter()
                .for_each(|column| column.add_to(&mut outcomes[column.scorer], line));
            scored.start_row();
            for (position, outcome) in outcomes.into_iter().enumerate() {
                scored.push(
                    position,
                    scorers.get(position).map_or("", |scorer| &scorer.key),
                    outcome,
                );
            }
            copy_cells(&given[shard], line, &mut scored.given);
        }
        Ok(scored)
    }

    fn index(&self) -> ScoreTable {
        let all =
            || self.rows(0..self.order.len()).map(|(shard, row)| (&self.shards[shard].table, row));
        let joined = |column: &str, of: &dyn Fn(&ScoreTable) -> Option<&Categories>| {
            let mut joined = Categories::new(column);
            all().for_each(|(table, row)| joined.push(of(table).map_or("", |ids| ids.value(row))));
            joined
        };
        // An empty shard's table has no columns at all.
        let model = &self.shards[self.order.first().map_or(0, |first| first.0 as usize)].table;
        let slice = |(at, slice): (usize, &Categories)| {
            joined(&slice.column, &|table| table.slices.get(at))
        };
        ScoreTable {
            ids: self.ids(),
            positions: all().map(|(table, row)| table.positions[row]).collect(),
            text: RowText::Lines(Vec::new()),
            clusters: model
                .clusters
                .as_ref()
                .map(|field| joined(&field.column, &|table| table.clusters.as_ref())),
            slices: model.slices.iter().enumerate().map(slice).collect(),
            columns: Vec::new(),
        }
    }
}
