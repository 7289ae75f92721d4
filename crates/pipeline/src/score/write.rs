//! The last two passes of a run: collect each batch's scores, then join them to the input and write them.
//!
//! They are two because a column's name and type are known only when every row has been scored.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::Path;

use arrow_array::builder::StringBuilder;
use evalpipe_core::{Cell, Description, Name, Outcome, Role, Secrets, Shape};
use evalpipe_ingest::{Batch, BatchBuilder, Column, Columns, ParquetSink, Spool, map_ordered};
use evalpipe_store::{
    MetricSummary, RESULTS_JSONL, RESULTS_PARQUET, Run, SCORES, ScoreColumn, ScoreTable,
    ScoreWriter,
};
use serde::{Deserialize, Serialize};

use super::collect::{Collected, Output, Outputs, Spooled, is_whole, text_column};
use crate::variant::GIVEN_ROLES;
use crate::{Error, Result, Watch};

/// All that the files depend on besides the rows. A shard keeps it, so that a merge writes the same.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Writer {
    pub scorers: Vec<Scorer>,
    /// Those of the whole dataset, whichever rows are selected.
    pub input: Columns,
    pub roles: BTreeMap<Role, String>,
}

/// A metric, as far as its columns go.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Scorer {
    pub key: String,
    pub description: Description,
    pub is_judged: bool,
    pub is_active: bool,
}

/// Where things ended up in the results.
#[derive(Serialize, Deserialize)]
pub(crate) struct Placement {
    /// The input columns that had to give way, with their new names.
    pub renamed: HashMap<String, String>,
    /// The columns that the variant gave.
    pub given: Vec<String>,
    /// In the order of the table's columns.
    pub scores: Vec<Placed>,
}

/// One batch's outcomes, and the columns that the variant gave.
pub(crate) struct Scored {
    outputs: Vec<Outputs>,
    texts: BatchBuilder,
    pub given: BatchBuilder,
    pub cut_off_rows: usize,
    pub refused_rows: usize,
    secrets: Secrets,
}

/// One column of the results, with those that hold its reason and error.
#[derive(Serialize, Deserialize)]
pub(crate) struct Placed {
    pub metric: usize,
    pub name: Name,
    pub has_reasons: bool,
    pub has_errors: bool,
}

/// A score column that has its name in the results.
struct Named {
    name: String,
    placed: Placed,
    output: Output,
    numbers: Spooled,
}

impl Scored {
    pub fn new(scorers: usize, secrets: &Secrets) -> Scored {
        let outputs = (0..=scorers).map(|_| Outputs::new()).collect();
        Scored {
            outputs,
            texts: BatchBuilder::default(),
            given: BatchBuilder::default(),
            cut_off_rows: 0,
            refused_rows: 0,
            secrets: secrets.clone(),
        }
    }

    pub fn start_row(&mut self) {
        self.texts.start_row(0);
        self.given.start_row(0);
    }

    /// The position after the last scorer's takes the variant's own scores.
    pub fn push(&mut self, scorer: usize, key: &str, mut outcome: Outcome) {
        outcome.redact(&self.secrets);
        self.outputs[scorer].push(scorer, key, outcome, &mut self.texts);
    }
}

/// The rows to write, a batch at a time.
pub(crate) trait Rows: Sync {
    /// The row numbers of each batch.
    fn parts(&self) -> Vec<Range<usize>>;
    fn input(&self, part: usize) -> Result<Batch>;
    fn score(&self, part: usize, rows: Range<usize>) -> Result<Scored>;
    /// What to remove from the rows, unless that has been done.
    fn secrets(&self) -> Option<&Secrets> {
        None
    }
    /// The rows' ids, positions, clusters and slices, with no scores yet.
    fn index(&self) -> ScoreTable;
}

impl Writer {
    /// Writes the run's result files, and fills in its summary's columns but not their figures.
    pub fn write(
        &self,
        source: &impl Rows,
        scratch: &Path,
        run: &mut Run,
        watch: &Watch,
    ) -> Result<(ScoreTable, Placement)> {
        let parts = source.parts();
        let total = parts.last().map_or(0, |part| part.end);
        let (mut texts, mut given, mut given_columns) =
            (Spool::new(scratch)?, Spool::new(scratch)?, Columns::default());
        // The variant's own scores come last, as one more metric.
        let mut outputs: Vec<_> = (0..=self.scorers.len()).map(|_| Collected::new()).collect();
        let mut numbers = Spool::new(scratch)?;
        watch.stage("Scoring", Some(total));
        (run.summary.cut_off_rows, run.summary.refused_rows) = (0, 0);
        let score = |(part, rows): (usize, Range<usize>)| {
            watch.check()?;
            let Scored { outputs, texts, given, cut_off_rows, refused_rows, .. } =
                source.score(part, rows.clone())?;
            let (texts, given) = (texts.finish("".into(), false), given.finish("".into(), false));
            Ok::<_, Error>((
                outputs,
                Spool::encode(&texts)?,
                Spool::encode(&given)?,
                Columns::of(&given),
                [cut_off_rows, refused_rows],
                rows.end,
            ))
        };
        map_ordered(
            parts.iter().cloned().enumerate().map(Ok),
            score,
            |(more, own_texts, own_given, columns, [cut_off, refused], done)| {
                run.summary.cut_off_rows += cut_off;
                run.summary.refused_rows += refused;
                for (all, more) in outputs.iter_mut().zip(more) {
                    all.append(more, &mut numbers)?;
                }
                texts.push(&own_texts)?;
                given.push(&own_given)?;
                given_columns.merge(columns);
                watch.progress(done);
                Ok(())
            },
        )?;

        let scores = place(self, outputs, &given_columns, run);
        let mut added = given_columns.clone();
        for Named { name, placed, output, .. } in &scores {
            if output.has_numbers || !output.has_labels() {
                let is_continuous =
                    run.summary.metrics[name].description.shape == Shape::Continuous;
                added.add_numbers(
                    name,
                    output.has_numbers && !output.has_fractions && !is_continuous,
                );
            }
            let texts = [
                ("", output.has_labels()),
                ("_reason", placed.has_reasons),
                ("_error", placed.has_errors),
            ];
            texts
                .iter()
                .filter(|(_, has)| *has)
                .for_each(|(suffix, _)| added.add_text(&format!("{name}{suffix}")));
        }
        let (mut columns, renamed) = input_columns(self, &added, &given_columns, run);
        columns.merge(added);
        let order: HashMap<_, _> = columns.names().map(str::to_owned).zip(0..).collect();

        watch.stage("Writing", Some(total));
        let (jsonl_path, parquet_path) =
            (run.folder.join(RESULTS_JSONL), run.folder.join(RESULTS_PARQUET));
        let (in_jsonl, in_parquet) = (
            evalpipe_store::Error::writing(&jsonl_path),
            evalpipe_store::Error::writing(&parquet_path),
        );
        let mut jsonl = File::create(&jsonl_path).map_err(&in_jsonl)?;
        let (mut parquet, row_group) =
            ParquetSink::create(&parquet_path, columns).map_err(&in_parquet)?;
        let widths = scores.iter().map(|own| (own.name.clone(), own.output.width));
        let mut table = ScoreWriter::create(&run.folder.join(SCORES), source.index(), widths)?;
        let join = |(part, rows): (usize, Range<usize>)| {
            watch.check()?;
            let (mut batch, texts) = (source.input(part)?, texts.get(part)?);
            for column in &mut batch.columns {
                column.name = renamed.get(&column.name).unwrap_or(&column.name).clone();
            }
            batch.columns.extend(given.get(part)?.columns);
            if let Some(secrets) = source.secrets() {
                batch.redact(secrets);
            }
            let columns = scores
                .iter()
                .map(|own| own.numbers.read(&own.placed.name, part, rows.len(), &numbers));
            let columns = columns.collect::<Result<Vec<_>, _>>()?;
            scores
                .iter()
                .zip(&columns)
                .for_each(|(own, column)| own.add_to(&mut batch, column, &texts));
            // So that a line does not depend on which rows share its batch.
            batch.columns.sort_by_cached_key(|column| order.get(&column.name));
            let mut lines = Vec::new();
            let lengths = batch.write_json_lines(&mut lines);
            Ok::<_, Error>((lines, lengths, row_group.encode(&batch)?, columns, rows.end))
        };
        map_ordered(
            parts.iter().cloned().enumerate().map(Ok),
            join,
            |(lines, lengths, chunks, columns, done)| {
                jsonl.write_all(&lines).map_err(&in_jsonl)?;
                parquet.append(chunks).map_err(&in_parquet)?;
                table.push(&lengths, &columns)?;
                watch.progress(done);
                Ok(())
            },
        )?;
        parquet.finish().map_err(&in_parquet)?;

        let given = given_columns.names().map(str::to_owned).collect();
        let scores = scores.into_iter().map(|own| own.placed).collect();
        Ok((table.finish()?, Placement { renamed, given, scores }))
    }
}

/// Names each output column, and describes it in the summary.
fn place(writer: &Writer, outputs: Vec<Collected>, given: &Columns, run: &mut Run) -> Vec<Named> {
    let mut scores = Vec::new();
    let summaries = &mut run.summary.metrics;
    summaries.clear();
    for (position, Collected { mut columns, first_error }) in outputs.into_iter().enumerate() {
        let metric = writer.scorers.get(position);
        let has_own_names = columns.iter().any(|(output, _)| matches!(output.name, Name::Own(_)));
        let key_has_scores = columns[0].0.has_numbers || columns[0].0.has_labels();
        if metric.is_none() || (has_own_names && !key_has_scores) {
            columns.remove(0);
        }
        for (mut output, numbers) in
            columns.into_iter().filter(|_| metric.is_none_or(|own| own.is_active))
        {
            let key = metric.map_or("variant", |metric| &metric.key);
            let is_taken = |name: &str| {
                let is_key = writer.scorers.iter().any(|metric| metric.key == name);
                is_key
                    || summaries.contains_key(name)
                    || writer.input.contains(name)
                    || given.contains(name)
            };
            let column = match &output.name {
                Name::Key => key.to_owned(),
                Name::Detail(suffix) if !is_taken(&format!("{key}_{suffix}")) => {
                    format!("{key}_{suffix}")
                }
                Name::Own(name) if !is_taken(name) && !name.is_empty() => name.clone(),
                Name::Own(name) | Name::Detail(name) => format!("{key}.{name}"),
            };
            let is_detail = matches!(output.name, Name::Detail(_));
            let description = match metric {
                Some(metric) if is_detail => {
                    Description::new(metric.description.signature.clone(), &[])
                }
                Some(metric) => metric.description.clone(),
                None => Description {
                    shape: Shape::Continuous,
                    ..Description::new("variant@1".into(), &[])
                }
                .lower_is_better(),
            };
            output.labels.sort_by(|_, a, _, b| b.cmp(a));
            let summary = MetricSummary {
                labels: output.labels.clone(),
                first_error: first_error
                    .as_deref()
                    .filter(|_| !is_detail)
                    .map(|error| evalpipe_core::excerpt(error, 500)),
                metric: metric.map(|metric| metric.key.clone()),
                is_judged: metric.is_some_and(|metric| metric.is_judged),
                is_detail,
                description,
                ..Default::default()
            };
            let has_errors = summary.first_error.is_some();
            let (name, has_reasons) = (output.name.clone(), output.has_reasons);
            let placed = Placed { metric: position, name, has_reasons, has_errors };
            summaries.insert(column.clone(), summary);
            scores.push(Named { name: column, placed, output, numbers });
        }
    }
    scores
}

/// The input's columns, with `input.` before each whose name the run needs. Records where the roles end up.
fn input_columns(
    writer: &Writer,
    added: &Columns,
    given: &Columns,
    run: &mut Run,
) -> (Columns, HashMap<String, String>) {
    let (mut columns, mut roles, mut renamed) =
        (writer.input.clone(), writer.roles.clone(), HashMap::new());
    for name in added.names().filter(|name| writer.input.contains(name)) {
        let mut new = format!("input.{name}");
        while columns.contains(&new) {
            new.insert_str(0, "input.");
        }
        columns.rename(name, &new);
        for path in roles.values_mut().filter(|path| writer.input.find(path) == Some(name)) {
            *path = path.replacen(name, &new, 1);
        }
        renamed.insert(name.to_owned(), new);
    }
    roles.extend(
        GIVEN_ROLES
            .into_iter()
            .filter(|role| given.contains(role.name()))
            .map(|role| (role, role.to_string())),
    );
    run.summary.data.roles = roles;
    if given.names().next().is_some() {
        run.summary.data.given = given.names().map(str::to_owned).collect();
    }
    run.summary.data.columns = columns.names().chain(given.names()).map(str::to_owned).collect();
    (columns, renamed)
}

impl Named {
    fn add_to(&self, batch: &mut Batch, scores: &ScoreColumn, texts: &Batch) {
        let (placed, rows) = (&self.placed, scores.states.len());
        let text = |name: &Name, kind| texts.column(&text_column(placed.metric, name, kind));
        let labels = text(&placed.name, "label");
        let (mut values, mut spelled) = (StringBuilder::with_capacity(rows, rows * 20), Vec::new());
        for (place, score) in scores.values().enumerate() {
            spelled.clear();
            let _a_vector_takes_anything = match score {
                Some(number) if is_whole(number) => {
                    serde_json::to_writer(&mut spelled, &(number as i64))
                }
                Some(number) => serde_json::to_writer(&mut spelled, &number),
                None => serde_json::to_writer(
                    &mut spelled,
                    &labels.and_then(|labels| labels.cell(place)).as_ref().map(Cell::as_str),
                ),
            };
            values.append_value(str::from_utf8(&spelled).unwrap_or("null"));
        }
        batch.columns.push(Column {
            name: self.name.clone(),
            is_json: true,
            values: values.finish(),
        });
        let beside = [
            ("reason", text(&placed.name, "reason")),
            ("error", text(&Name::Key, "error").filter(|_| placed.has_errors)),
        ];
        for (kind, column) in beside {
            batch.columns.extend(
                column.map(|column| Column {
                    name: format!("{}_{kind}", self.name),
                    ..column.clone()
                }),
            );
        }
    }
}
