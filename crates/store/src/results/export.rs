//! Writing a stored run's rows as the files of `--out`.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use evalpipe_ingest::{ParquetSink, map_ordered};

use super::{Results, ScoreTable, ScoreWriter};
use crate::{Error, Result};

impl Results {
    /// `table` is this run's. The paths are those of its JSON Lines, Parquet and Arrow files.
    pub(crate) fn export(
        &self,
        table: &ScoreTable,
        [jsonl_path, parquet_path, scores_path]: [&Path; 3],
    ) -> Result<()> {
        let (in_jsonl, in_parquet) = (Error::writing(jsonl_path), Error::writing(parquet_path));
        let mut jsonl = File::create(jsonl_path).map_err(&in_jsonl)?;
        let (mut parquet, row_group) =
            ParquetSink::create(parquet_path, self.manifest.columns.clone())
                .map_err(&in_parquet)?;
        let widths = self.manifest.scores.iter().map(|score| (score.name.clone(), score.width));
        let mut scores = ScoreWriter::create(scores_path, table, widths)?;
        let encode = |part: usize| {
            let (batch, columns) = self.batch(part)?;
            let mut lines = Vec::new();
            let lengths = batch.write_json_lines(&mut lines);
            Ok((lines, lengths, row_group.encode(&batch).map_err(&in_parquet)?, columns))
        };
        map_ordered(
            (0..self.manifest.parts.len()).map(Ok),
            encode,
            |(lines, lengths, chunks, columns)| {
                jsonl.write_all(&lines).map_err(&in_jsonl)?;
                parquet.append(chunks).map_err(&in_parquet)?;
                scores.push(&lengths, &columns)
            },
        )?;
        parquet.finish().map_err(&in_parquet)?;
        scores.finish()
    }
}
