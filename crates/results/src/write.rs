//! The last two passes of a run: collect each batch's scores, then store them with the input.
//!
//! They are two because a column's name and type are known only when every row has been scored.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::Path;

use arrow_buffer::Buffer;
use evalpipe_core::{
    Description, Error, Name, Outcome, Progress, Result, Role, ScoreId, Secrets, Shape,
};
use evalpipe_ingest::{Batch, BatchBuilder, Column, Columns, Spool, map_ordered};
use evalpipe_store::{FailedTries, MetricSummary, REPEATS_COLUMN, Run, ScoreTable};
use evalpipe_variant::GIVEN_ROLES;
use serde::{Deserialize, Serialize};

use crate::collect::{Collected, Output, Outputs, Spooled, text_column};

/// All that the files depend on besides the rows. A shard keeps it, so that a merge writes the same.
#[derive(Clone, Serialize, Deserialize)]
pub struct Writer {
    pub scorers: Vec<Scorer>,
    /// Those of the whole dataset, whichever rows are selected.
    pub input: Columns,
    pub roles: BTreeMap<Role, String>,
}

/// A metric, as far as its columns go.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Scorer {
    pub key: String,
    pub description: Description,
    pub is_judged: bool,
    pub is_active: bool,
}

/// Where things ended up in the results.
#[derive(Serialize, Deserialize)]
pub struct Placement {
    /// The input columns that had to give way, with their new names.
    pub renamed: HashMap<String, String>,
    /// The columns that the variant gave.
    pub given: Vec<String>,
    /// In the order of the table's columns.
    pub scores: Vec<Placed>,
}

/// One batch's outcomes, and the columns that the variant gave.
pub struct Scored {
    outputs: Vec<Outputs>,
    texts: BatchBuilder,
    pub given: BatchBuilder,
    pub cut_off_rows: usize,
    pub refused_rows: usize,
    pub failed_tries: FailedTries,
    secrets: Secrets,
}

/// One column of the results, with those that hold its reason and error.
#[derive(Serialize, Deserialize)]
pub struct Placed {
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
            failed_tries: FailedTries::default(),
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
pub trait Rows: Sync {
    /// The row numbers of each batch.
    fn parts(&self) -> Vec<Range<usize>>;
    /// The batch as [`Spool::encode`] gives it, without any secret.
    fn input(&self, part: usize) -> Result<Buffer>;
    fn score(&self, part: usize, rows: Range<usize>) -> Result<Scored>;
    /// What to remove from the variant's columns, unless that has been done.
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
        progress: &Progress,
    ) -> Result<(ScoreTable, Placement)> {
        let parts = source.parts();
        let total = parts.last().map_or(0, |part| part.end);
        let (mut texts, mut given, mut given_columns) =
            (Spool::new(scratch), Spool::new(scratch), Columns::default());
        // The variant's own scores come last, as one more metric.
        let mut outputs: Vec<_> = (0..=self.scorers.len()).map(|_| Collected::new()).collect();
        let mut numbers = Spool::new(scratch);
        progress.stage("Scoring", Some(total));
        (run.summary.cut_off_rows, run.summary.refused_rows, run.summary.failed_tries) =
            Default::default();
        let score = |(part, rows): (usize, Range<usize>)| {
            progress.check()?;
            let Scored { outputs, texts, given, cut_off_rows, refused_rows, failed_tries, .. } =
                source.score(part, rows.clone())?;
            let (texts, given) = (texts.finish("".into(), false), given.finish("".into(), false));
            Ok::<_, Error>((
                outputs,
                Spool::encode(&texts)?,
                Spool::encode(&given)?,
                Columns::of(&given),
                (cut_off_rows, refused_rows, failed_tries),
                rows.end,
            ))
        };
        map_ordered(
            parts.iter().cloned().enumerate().map(Ok),
            score,
            |(more, own_texts, own_given, columns, (cut_off, refused, failed_tries), done)| {
                run.summary.failed_tries += failed_tries;
                run.summary.cut_off_rows += cut_off;
                run.summary.refused_rows += refused;
                for (all, more) in outputs.iter_mut().zip(more) {
                    all.append(more, &mut numbers)?;
                }
                texts.push(&own_texts)?;
                given.push(&own_given)?;
                given_columns.merge(columns);
                progress.advance(done);
                Ok(())
            },
        )?;

        let scores = place(self, outputs, &given_columns, run);
        let mut added = given_columns.clone();
        for Named { name, placed, output, .. } in &scores {
            if output.has_numbers || !output.has_text {
                let is_continuous =
                    run.summary.metrics[name].description.shape == Shape::Continuous;
                added.add_numbers(
                    name,
                    output.has_numbers && !output.has_fractions && !is_continuous,
                );
            }
            let texts = [
                ("", output.has_text),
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

        progress.stage("Writing", Some(total));
        let widths = scores.iter().map(|score| (score.name.clone(), score.output.width)).collect();
        let (mut results, encoder) =
            run.results_writer(scratch, columns, renamed.clone().into_iter().collect(), widths)?;
        let encode = |(part, rows): (usize, Range<usize>)| {
            progress.check()?;
            let (input, mut given, texts) =
                (source.input(part)?, given.get(part)?, texts.get(part)?);
            if let Some(secrets) = source.secrets() {
                given.redact(secrets);
            }
            let columns = scores
                .iter()
                .map(|score| score.numbers.read(&score.placed.name, part, rows.len(), &numbers));
            let columns = columns.collect::<Result<Vec<_>, _>>()?;
            let texts = scores.iter().flat_map(|score| score.texts(&texts)).collect();
            Ok::<_, Error>((
                encoder.encode(rows.len(), &input, given.columns, texts, &columns)?,
                rows.end,
            ))
        };
        map_ordered(parts.iter().cloned().enumerate().map(Ok), encode, |(part, done)| {
            progress.advance(done);
            Ok(results.push(part)?)
        })?;

        let given = given_columns.names().map(str::to_owned).collect();
        let scores = scores.into_iter().map(|score| score.placed).collect();
        Ok((results.finish(source.index())?, Placement { renamed, given, scores }))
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
        let key_has_scores = columns[0].0.has_numbers || columns[0].0.has_text;
        if metric.is_none() || (has_own_names && !key_has_scores) {
            columns.remove(0);
        }
        for (mut output, numbers) in
            columns.into_iter().filter(|_| metric.is_none_or(|metric| metric.is_active))
        {
            let key = metric.map_or("variant", |metric| &metric.key);
            let is_taken = |name: &str| {
                let is_key = writer.scorers.iter().any(|metric| metric.key == name);
                is_key
                    || summaries.contains_key(name)
                    || writer.input.contains(name)
                    || given.contains(name)
            };
            let column = ScoreId { metric: key, name: &output.name }.column(is_taken);
            let is_detail = matches!(output.name, Name::Detail(_));
            let description = match metric {
                Some(metric) if is_detail => {
                    Description::new(metric.description.signature.clone(), &[])
                }
                // A field is right or wrong, so the whole object's threshold says nothing more.
                Some(metric) if matches!(output.name, Name::Field(_)) => Description {
                    shape: Shape::Unknown,
                    threshold: None,
                    ..metric.description.clone()
                },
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
                    .filter(|_| !is_detail && !matches!(output.name, Name::Field(_)))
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
    // Stored responses that are scored again bring only their tries' new scores.
    if given.names().any(|name| name != REPEATS_COLUMN) {
        run.summary.data.given = given.names().map(str::to_owned).collect();
    }
    run.summary.data.columns = columns.names().chain(given.names()).map(str::to_owned).collect();
    (columns, renamed)
}

impl Named {
    /// Its labels, reasons and errors in a batch, under the names that the results give them.
    fn texts(&self, texts: &Batch) -> Vec<Column> {
        let Placed { metric, name, has_errors, .. } = &self.placed;
        let text = |name: &Name, kind| texts.column(&text_column(*metric, name, kind));
        let found = [
            ("", text(name, "label")),
            ("_reason", text(name, "reason")),
            ("_error", text(&Name::Key, "error").filter(|_| *has_errors)),
        ];
        let named = |(suffix, column): (&str, Option<&Column>)| {
            Some(Column { name: format!("{}{suffix}", self.name), ..column?.clone() })
        };
        found.into_iter().filter_map(named).collect()
    }
}
