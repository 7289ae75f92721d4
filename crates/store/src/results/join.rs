//! Joining a batch's text and scores into the rows that `eval_results.jsonl` has.

use std::collections::HashMap;

use arrow_array::builder::StringBuilder;
use evalpipe_core::{Cell, Row};
use evalpipe_ingest::{Batch, Column};
use rayon::prelude::*;

use super::Results;
use crate::Result;
use crate::scores::{ScoreColumn, is_whole};

impl Results {
    /// The names of the results' columns, in order.
    fn column_names(&self) -> impl Iterator<Item = &str> {
        self.manifest.columns.names()
    }

    /// A whole batch, with the scores that are in it.
    pub(super) fn batch(&self, part: usize) -> Result<(Batch, Vec<ScoreColumn>)> {
        let scores = self
            .columns
            .iter()
            .map(|column| column.part(self.rows_of(part)))
            .collect::<Result<Vec<_>>>()?;
        let all = Vec::from_iter(0..self.rows_of(part).len() as u32);
        Ok((self.join(self.texts(part)?, &scores, &all), scores))
    }

    /// These rows, in this order.
    pub(crate) fn rows(&self, rows: &[usize]) -> Result<Vec<Row<'static>>> {
        let mut order = Vec::from_iter(0..rows.len());
        order.sort_by_key(|&at| rows[at]);
        let of_part = |wanted: &[usize]| -> Result<Vec<(usize, Row<'static>)>> {
            let part = self.part_of(rows[wanted[0]]);
            let places = Vec::from_iter(
                wanted.iter().map(|&at| (rows[at] - self.rows_of(part).start) as u32),
            );
            let scores = self
                .columns
                .iter()
                .map(|column| column.scores_in(self.rows_of(part)))
                .collect::<Result<Vec<_>>>()?;
            let batch = self.join(self.cached_texts(part)?.take(&places), &scores, &places);
            Ok(wanted.iter().copied().zip(batch.owned_rows()).collect())
        };
        let by_part = order.par_chunk_by(|&a, &b| self.part_of(rows[a]) == self.part_of(rows[b]));
        let mut found = by_part.map(of_part).collect::<Result<Vec<_>>>()?.concat();
        found.sort_by_key(|(at, _)| *at);
        Ok(found.into_iter().map(|(_, row)| row).collect())
    }

    /// `places` has, for each row of `batch`, its place in the `scores`.
    fn join(&self, mut batch: Batch, scores: &[ScoreColumn], places: &[u32]) -> Batch {
        for (stored, scores) in self.columns.iter().zip(scores) {
            // A score's labels are stored as text under its name.
            let labels = batch.columns.iter().position(|column| column.name == stored.name);
            let labels = labels.map(|position| batch.columns.swap_remove(position));
            batch.columns.push(spelled(&stored.name, scores, labels.as_ref(), places));
        }
        let order: HashMap<_, _> = self.column_names().zip(0..).collect();
        batch.columns.sort_by_cached_key(|column| order.get(column.name.as_str()).copied());
        batch
    }
}

/// Each row's number or label as JSON, and `null` where it has neither.
fn spelled(name: &str, scores: &ScoreColumn, labels: Option<&Column>, places: &[u32]) -> Column {
    let (mut values, mut json) =
        (StringBuilder::with_capacity(places.len(), places.len() * 20), Vec::new());
    for (row, &place) in places.iter().enumerate() {
        json.clear();
        let written = match scores.get(place as usize) {
            Some(number) if is_whole(number) => serde_json::to_writer(&mut json, &(number as i64)),
            Some(number) => serde_json::to_writer(&mut json, &number),
            None => serde_json::to_writer(
                &mut json,
                &labels.and_then(|labels| labels.cell(row)).as_ref().map(Cell::as_str),
            ),
        };
        written.expect("a vector takes any bytes");
        values.append_value(str::from_utf8(&json).unwrap_or("null"));
    }
    Column { name: name.to_owned(), is_json: true, values: values.finish() }
}
