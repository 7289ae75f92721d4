//! The last two passes of a run: score each batch, then join the scores to the input and write them.
//!
//! They are two because a column's name and type are known only when every row has been scored.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use evalpipe_core::{Cell, Description, Name, Outcome, Role, Score, Shape};
use evalpipe_ingest::{Batch, BatchBuilder, Column, Columns, ParquetSink, Spool, map_ordered};
use evalpipe_store::{
    Journal, MetricSummary, RESULTS_JSONL, RESULTS_PARQUET, Run, SCORES, ScoreColumn, ScoreTable,
    State,
};
use serde_json::Value as Json;

use super::collect::{Outputs, text_column};
use super::{Subject, VARIANT_SCORES, score_free};
use crate::data::Data;
use crate::plan::{self, Plan};
use crate::variant::{Answers, GIVEN_ROLES, Given, REPEATS_COLUMN, Source, Variant};
use crate::{Error, Result, Watch};

/// One run's share of the work.
#[derive(Clone)]
pub(crate) struct Job {
    pub data: Arc<Data>,
    pub variant: Option<Arc<Variant>>,
    pub journal: Option<Arc<Journal>>,
    /// For each metric of the plan, whether it is scored.
    pub active: Vec<bool>,
}

/// What the paid pass left undone.
#[derive(Clone, Default)]
pub(crate) struct Paid {
    /// The error of a row that has no entry in the journal.
    pub cause: String,
    /// After an early stop, which rows were reached. The others are skipped.
    pub reached: Option<Vec<bool>>,
}

/// A row's latest entries in the journal, by step.
#[derive(Default)]
pub(crate) struct Stored(HashMap<String, String>);

impl Stored {
    pub fn read(journal: Option<&Journal>, rows: Range<usize>) -> Result<Vec<Stored>> {
        let mut stored: Vec<_> = rows.clone().map(|_| Stored::default()).collect();
        let keep = |row: usize, step: &str, result: &str| {
            drop(stored[row - rows.start].0.insert(step.into(), result.into()))
        };
        journal.map_or(Ok(()), |journal| journal.results(rows.clone(), keep))?;
        Ok(stored)
    }

    pub fn get<T: serde::de::DeserializeOwned>(&self, step: &str) -> Option<T> {
        serde_json::from_str(self.0.get(step)?).ok()
    }
}

/// One column of the results, with those that hold its reason and error.
struct Placed {
    metric: usize,
    name: Name,
    has_reasons: bool,
    has_errors: bool,
}

/// Writes the run's result files, and fills in its summary's columns but not their figures.
pub(crate) fn score_run(
    plan: &Plan,
    job: &Job,
    paid: &Paid,
    run: &mut Run,
    watch: &Watch,
) -> Result<ScoreTable> {
    let Data { dataset, .. } = &*job.data;
    let scratch = plan.project.store.scratch()?;
    let (mut texts, mut given, mut given_columns) =
        (Spool::new(&scratch)?, Spool::new(&scratch)?, Columns::default());
    // The variant's own scores come last, as one more metric.
    let mut outputs: Vec<_> = (0..=plan.metrics.len()).map(|_| Outputs::new()).collect();
    watch.stage("Scoring", Some(dataset.rows()));
    let score = |(part, rows): (usize, Range<usize>)| {
        watch.check()?;
        let (outputs, texts, given) =
            score_batch(plan, job, paid, &dataset.batch(part)?, rows.clone())?;
        Ok::<_, Error>((
            outputs,
            Spool::encode(&texts)?,
            Spool::encode(&given)?,
            Columns::of(&given),
            rows.end,
        ))
    };
    map_ordered(
        dataset.parts().enumerate().map(Ok),
        score,
        |(more, own_texts, own_given, columns, done)| {
            outputs.iter_mut().zip(more).for_each(|(all, more)| all.append(more, dataset.rows()));
            texts.push(&own_texts)?;
            given.push(&own_given)?;
            given_columns.merge(columns);
            watch.progress(done);
            Ok(())
        },
    )?;

    let (placed, scores) = place(plan, job, outputs, &given_columns, run);
    let mut added = given_columns.clone();
    for (own, column) in placed.iter().zip(&scores) {
        let has = |state| column.states.contains(&state);
        let is_whole = run.summary.metrics[&column.name].description.shape != Shape::Continuous
            && column.values().flatten().all(is_whole);
        if has(State::Number) || !has(State::Label) {
            added.add_numbers(&column.name, is_whole && has(State::Number));
        }
        let texts =
            [("", has(State::Label)), ("_reason", own.has_reasons), ("_error", own.has_errors)];
        texts
            .iter()
            .filter(|(_, has)| *has)
            .for_each(|(suffix, _)| added.add_text(&format!("{}{suffix}", column.name)));
    }
    let (mut columns, renamed) = input_columns(&job.data, &added, &given_columns, run);
    columns.merge(added);

    watch.stage("Writing", Some(dataset.rows()));
    let (jsonl_path, parquet_path) =
        (run.folder.join(RESULTS_JSONL), run.folder.join(RESULTS_PARQUET));
    let (in_jsonl, in_parquet) = (
        evalpipe_store::Error::writing(&jsonl_path),
        evalpipe_store::Error::writing(&parquet_path),
    );
    let mut jsonl = File::create(&jsonl_path).map_err(&in_jsonl)?;
    let (mut parquet, row_group) =
        ParquetSink::create(&parquet_path, columns).map_err(&in_parquet)?;
    let mut line_ends = Vec::with_capacity(dataset.rows());
    let join = |(part, rows): (usize, Range<usize>)| {
        watch.check()?;
        let (mut batch, texts) = (dataset.batch(part)?, texts.get(part)?);
        for column in &mut batch.columns {
            column.name = renamed.get(&column.name).unwrap_or(&column.name).clone();
        }
        batch.columns.extend(given.get(part)?.columns);
        placed
            .iter()
            .zip(&scores)
            .for_each(|(own, column)| own.add_to(&mut batch, column, rows.clone(), &texts));
        let mut lines = Vec::new();
        let lengths = batch.write_json_lines(&mut lines);
        Ok::<_, Error>((lines, lengths, row_group.encode(&batch)?))
    };
    map_ordered(dataset.parts().enumerate().map(Ok), join, |(lines, lengths, chunks)| {
        jsonl.write_all(&lines).map_err(&in_jsonl)?;
        parquet.append(chunks).map_err(&in_parquet)?;
        lengths
            .iter()
            .for_each(|&length| line_ends.push(line_ends.last().unwrap_or(&0) + u64::from(length)));
        watch.progress(line_ends.len());
        Ok(())
    })?;
    parquet.finish().map_err(&in_parquet)?;

    let Data { ids, positions, clusters, slices, .. } = &*job.data;
    let (ids, positions, clusters, slices) =
        (ids.clone(), positions.clone(), clusters.clone(), slices.clone());
    let table = ScoreTable { ids, positions, line_ends, clusters, slices, columns: scores };
    table.write(&run.folder.join(SCORES))?;
    Ok(table)
}

/// The batch's outcomes by metric, their texts, and the columns that the variant gave.
fn score_batch(
    plan: &Plan,
    job: &Job,
    paid: &Paid,
    batch: &Batch,
    rows: Range<usize>,
) -> Result<(Vec<Outputs>, Batch, Batch)> {
    let (row_at, width) = (job.data.roles.rows(batch), plan.metrics.len());
    let stored = Stored::read(job.journal.as_deref(), rows.clone())?;
    let (mut subjects, mut outcomes, mut answers) =
        (Vec::new(), Vec::with_capacity(batch.len() * width), Vec::new());
    for (place, stored) in stored.iter().enumerate() {
        let row = row_at(place);
        let done = |step: &str| stored.get(step).unwrap_or_else(|| Err(paid.cause.clone()));
        let own =
            job.variant.as_ref().map_or(Ok(Vec::new()), |variant| variant.answers(&row, done));
        let subject = Subject::new(row, &own, None, job.data.roles.has(Role::Response));
        outcomes.extend(plan.metrics.iter().map(|metric| match (metric.paid(), &subject) {
            (None, _) => Outcome::Skipped,
            (Some(_), Subject::Failed(cause)) => Outcome::Failed(cause.clone()),
            (Some(_), _) => {
                stored.get(&metric.key).unwrap_or_else(|| Outcome::Failed(paid.cause.clone()))
            }
        }));
        subjects.push(subject);
        answers.push(own);
    }
    score_free(plan, &job.active, &subjects, &mut outcomes);

    let mut outputs: Vec<_> = (0..=width).map(|_| Outputs::new()).collect();
    let (mut texts, mut given, mut outcomes) =
        (BatchBuilder::default(), BatchBuilder::default(), outcomes.into_iter());
    let gives =
        job.variant.as_ref().is_some_and(|variant| !matches!(variant.source, Source::Stored(_)));
    for (row, answers) in rows.zip(&answers) {
        let is_reached = paid.reached.as_ref().is_none_or(|reached| reached[row]);
        texts.start_row(0);
        given.start_row(0);
        for ((position, metric), outcome) in
            plan.metrics.iter().enumerate().zip(outcomes.by_ref().take(width))
        {
            let outcome =
                if is_reached && job.active[position] { outcome } else { Outcome::Skipped };
            outputs[position].push(position, &metric.key, outcome, &mut texts);
        }
        if gives {
            outputs[width].push(width, "", variant_scores(answers), &mut texts);
            write_given(answers, &mut given);
        }
    }
    Ok((outputs, texts.finish("".into(), false), given.finish("".into(), false)))
}

fn variant_scores(answers: &Answers) -> Outcome {
    let Ok(answers) = answers else { return Outcome::Skipped };
    let figures = |given: &Given| {
        let usage = given.usage;
        [
            given.seconds,
            usage.map(|u| u.input_tokens as f64),
            usage.map(|u| u.output_tokens as f64),
            usage.and_then(|u| u.cost),
        ]
    };
    let mean = |(position, name): (usize, &str)| {
        let sum: f64 = answers.iter().map(|given| figures(given)[position]).sum::<Option<_>>()?;
        Some(Score::new(sum / answers.len() as f64).named(Name::Own(name.to_owned())))
    };
    Outcome::Scored(VARIANT_SCORES.into_iter().enumerate().filter_map(mean).collect())
}

fn write_given(answers: &Answers, builder: &mut BatchBuilder) {
    let mut write = |name: &str, value: &Json| {
        let column = builder.column(name);
        builder.set(column, &Cell::from_json(value).unwrap_or(Cell::Json("null".into())));
    };
    match answers.as_deref() {
        Ok([first, others @ ..]) => {
            first
                .columns
                .iter()
                .filter(|(name, _)| *name != REPEATS_COLUMN)
                .for_each(|(name, value)| write(name, value));
            if !others.is_empty() {
                write(
                    REPEATS_COLUMN,
                    &std::iter::once(first)
                        .chain(others)
                        .map(|given| given.columns.clone())
                        .collect(),
                );
            }
        }
        _ => write(Role::Response.name(), &Json::Null),
    }
}

/// Names each output column, and describes it in the summary.
fn place(
    plan: &Plan,
    job: &Job,
    outputs: Vec<Outputs>,
    given: &Columns,
    run: &mut Run,
) -> (Vec<Placed>, Vec<ScoreColumn>) {
    let (mut placed, mut scores) = (Vec::new(), Vec::new());
    let summaries = &mut run.summary.metrics;
    summaries.clear();
    for (position, Outputs { mut columns, first_error }) in outputs.into_iter().enumerate() {
        let metric = plan.metrics.get(position);
        let has_own_names = columns.iter().any(|output| matches!(output.name, Name::Own(_)));
        if metric.is_none() || (has_own_names && !columns[0].has_scores()) {
            columns.remove(0);
        }
        for mut output in columns.into_iter().filter(|_| job.active.get(position) != Some(&false)) {
            let key = metric.map_or("variant", |metric| &metric.key);
            let is_taken = |name: &str| {
                let is_key = plan.metrics.iter().any(|metric| metric.key == name);
                is_key
                    || summaries.contains_key(name)
                    || job.data.dataset.columns().contains(name)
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
                labels: output.labels,
                first_error: first_error
                    .as_deref()
                    .filter(|_| !is_detail)
                    .map(|error| evalpipe_core::excerpt(error, 500)),
                metric: metric.map(|metric| metric.key.clone()),
                is_judged: matches!(
                    metric.and_then(plan::Metric::paid),
                    Some(plan::Paid::Judge(_))
                ),
                is_detail,
                description,
                ..Default::default()
            };
            let has_errors = summary.first_error.is_some();
            placed.push(Placed {
                metric: position,
                name: output.name,
                has_reasons: output.has_reasons,
                has_errors,
            });
            output.scores.name.clone_from(&column);
            summaries.insert(column, summary);
            scores.push(output.scores);
        }
    }
    (placed, scores)
}

/// The input's columns, with `input.` before each whose name the run needs. Records where the roles end up.
fn input_columns(
    data: &Data,
    added: &Columns,
    given: &Columns,
    run: &mut Run,
) -> (Columns, HashMap<String, String>) {
    let (mut columns, mut roles, mut renamed) =
        (data.dataset.columns().clone(), data.roles.mapping(), HashMap::new());
    for name in added.names().filter(|name| data.dataset.columns().contains(name)) {
        let mut new = format!("input.{name}");
        while columns.contains(&new) {
            new.insert_str(0, "input.");
        }
        columns.rename(name, &new);
        for path in
            roles.values_mut().filter(|path| data.dataset.columns().find(path) == Some(name))
        {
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
    run.summary.data.columns = columns.names().chain(given.names()).map(str::to_owned).collect();
    (columns, renamed)
}

fn is_whole(number: f64) -> bool {
    number.fract() == 0.0 && number.abs() < 9e15
}

impl Placed {
    fn add_to(&self, batch: &mut Batch, scores: &ScoreColumn, rows: Range<usize>, texts: &Batch) {
        let text = |name: &Name, kind| texts.column(&text_column(self.metric, name, kind));
        let labels = text(&self.name, "label");
        let (mut values, mut spelled) =
            (StringBuilder::with_capacity(rows.len(), rows.len() * 20), Vec::new());
        for (place, row) in rows.enumerate() {
            spelled.clear();
            let _a_vector_takes_anything = match scores.get(row) {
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
            name: scores.name.clone(),
            is_json: true,
            values: values.finish(),
        });
        let beside = [
            ("reason", text(&self.name, "reason")),
            ("error", text(&Name::Key, "error").filter(|_| self.has_errors)),
        ];
        for (kind, column) in beside {
            batch.columns.extend(column.map(|column| Column {
                name: format!("{}_{kind}", scores.name),
                ..column.clone()
            }));
        }
    }
}
