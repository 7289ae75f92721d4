//! A job's rows, scored from the journal and by the free metrics, on their way to the result files.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use evalpipe_core::{Cell, Name, Outcome, Role, Score, Secrets, Usage};
use evalpipe_ingest::{Batch, BatchBuilder};
use evalpipe_store::{Journal, Run, ScoreTable};
use serde_json::Value as Json;

use super::write::{Rows, Scored, Scorer, Writer};
use super::{Subject, VARIANT_SCORES, combine_tries, score_free};
use crate::data::Data;
use crate::merge::Manifest;
use crate::plan::{self, Plan};
use crate::variant::{Answers, Ending, Given, REPEATS_COLUMN, Source, StepResult, Variant};
use crate::{Result, Watch};

/// One run's share of the work.
#[derive(Clone)]
pub(crate) struct Job {
    pub data: Arc<Data>,
    pub variant: Option<Arc<Variant>>,
    pub journal: Option<Arc<Journal>>,
    /// For each metric of the plan, whether it is scored.
    pub active: Vec<bool>,
}

impl Job {
    /// The columns that metrics read and only the variant can give.
    pub fn owed(&self, plan: &Plan) -> Vec<String> {
        let Some(variant) = &self.variant else { return Vec::new() };
        let is_in_data = |name: &str| {
            self.data.dataset.columns().find(name).is_some()
                || Role::named(name).is_some_and(|role| self.data.roles.has(role))
        };
        let is_stored = matches!(variant.source, Source::Stored(_));
        let inputs = plan.metrics.iter().flat_map(|metric| &metric.description.inputs);
        let names = inputs.map(|input| input.name().split('.').next().unwrap_or_default());
        let owed = names.filter(|name| variant.may_give(name) && (is_stored || !is_in_data(name)));
        let owed: BTreeSet<_> =
            owed.filter(|name| *name != evalpipe_judge::BASELINE_RESPONSE).collect();
        owed.into_iter().map(str::to_owned).collect()
    }

    /// What its calls have taken so far.
    pub fn usage(&self) -> Result<Usage> {
        Ok(self.journal.as_ref().map(|journal| journal.usage()).transpose()?.unwrap_or_default())
    }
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

    /// A metric's outcome for each of the row's tries. A single one stands for all.
    pub fn outcomes(&self, key: &str, tries: usize) -> Option<Vec<Outcome>> {
        if self.0.get(key)?.starts_with('[') {
            self.get::<Vec<_>>(key).filter(|outcomes| outcomes.len() == tries)
        } else {
            Some(vec![self.get(key)?; tries])
        }
    }
}

/// Writes the run's result files, and fills in its summary's columns but not their figures.
pub(crate) fn score_run(
    plan: &Plan,
    job: &Job,
    paid: &Paid,
    run: &mut Run,
    watch: &Watch,
) -> Result<ScoreTable> {
    let scorer = |(metric, &is_active): (&plan::Metric, &bool)| Scorer {
        key: metric.key.clone(),
        description: metric.description.clone(),
        is_judged: matches!(metric.paid(), Some(plan::Paid::Judge(_))),
        is_active,
    };
    let writer = Writer {
        scorers: plan.metrics.iter().zip(&job.active).map(scorer).collect(),
        input: job.data.dataset.columns().clone(),
        roles: job.data.roles.mapping(),
    };
    let scratch = plan.project.store.scratch()?;
    let (table, placement) = writer.write(&JobRows { plan, job, paid }, &scratch, run, watch)?;
    if let Some(whole) = job.data.whole {
        Manifest::new(plan, run, whole, writer, placement).save(run)?;
    }
    Ok(table)
}

struct JobRows<'a> {
    plan: &'a Plan,
    job: &'a Job,
    paid: &'a Paid,
}

impl Rows for JobRows<'_> {
    fn parts(&self) -> Vec<Range<usize>> {
        self.job.data.dataset.parts().collect()
    }

    fn input(&self, part: usize) -> Result<Batch> {
        Ok(self.job.data.dataset.batch(part)?)
    }

    fn score(&self, part: usize, rows: Range<usize>) -> Result<Scored> {
        score_batch(self.plan, self.job, self.paid, &self.input(part)?, rows)
    }

    fn secrets(&self) -> Option<&Secrets> {
        Some(&self.plan.env().secrets)
    }

    fn index(&self) -> ScoreTable {
        let Data { ids, positions, clusters, slices, .. } = &*self.job.data;
        let (ids, positions, clusters, slices) =
            (ids.clone(), positions.clone(), clusters.clone(), slices.clone());
        ScoreTable { ids, positions, line_ends: Vec::new(), clusters, slices, columns: Vec::new() }
    }
}

fn score_batch(
    plan: &Plan,
    job: &Job,
    paid: &Paid,
    batch: &Batch,
    rows: Range<usize>,
) -> Result<Scored> {
    let (row_at, width) = (job.data.roles.rows(batch), plan.metrics.len());
    let stored = Stored::read(job.journal.as_deref(), rows.clone())?;
    let (has_responses, owed) = (job.data.roles.has(Role::Response), job.owed(plan));
    let (mut subjects, mut outcomes, mut answers) =
        (Vec::with_capacity(batch.len()), Vec::with_capacity(batch.len() * width), Vec::new());
    for (place, stored) in stored.iter().enumerate() {
        let (row, first) = (row_at(place), subjects.len());
        let done = |step: &str| {
            stored.get(step).map_or_else(|| Err(paid.cause.clone()), StepResult::into_result)
        };
        let own =
            job.variant.as_ref().map_or(Ok(Vec::new()), |variant| variant.answers(&row, done));
        Subject::push_tries(&mut subjects, row, &own, has_responses, &owed);
        let tries = subjects.len() - first;
        outcomes.resize(subjects.len() * width, Outcome::Skipped);
        for (position, metric) in
            plan.metrics.iter().enumerate().filter(|(_, metric)| metric.paid().is_some())
        {
            let failed = |cause: &str| vec![Outcome::Failed(cause.to_owned()); tries];
            let known = match subjects[first].failure() {
                None => stored.outcomes(&metric.key, tries).unwrap_or_else(|| failed(&paid.cause)),
                Some(cause) => failed(cause),
            };
            for (at, outcome) in (first..).zip(known) {
                outcomes[at * width + position] = outcome;
            }
        }
        answers.push((own, first..subjects.len()));
    }
    score_free(plan, &job.active, &subjects, &mut outcomes);

    let mut scored = Scored::new(width, &plan.env().secrets);
    let gives = job
        .variant
        .as_ref()
        .is_some_and(|variant| !matches!(variant.source, Source::Stored(_) | Source::Recorded));
    for (row, (answers, tries)) in rows.zip(&answers) {
        let is_reached = paid.reached.as_ref().is_none_or(|reached| reached[row]);
        scored.start_row();
        let has =
            |ending| subjects[tries.clone()].iter().any(|subject| subject.ending == Some(ending));
        scored.cut_off_rows += usize::from(has(Ending::CutOff));
        scored.refused_rows += usize::from(has(Ending::Refused));
        let combined = combine_tries(plan, &mut outcomes[tries.start * width..tries.end * width]);
        for ((position, metric), outcome) in plan.metrics.iter().enumerate().zip(combined) {
            let outcome =
                if is_reached && job.active[position] { outcome } else { Outcome::Skipped };
            scored.push(position, &metric.key, outcome);
        }
        if gives {
            scored.push(width, "", variant_scores(answers));
            write_given(answers, &mut scored.given);
        }
    }
    Ok(scored)
}

fn variant_scores(answers: &Answers) -> Outcome {
    let Ok(answers) = answers else { return Outcome::Skipped };
    let figures = |given: &Given| {
        let usage = given.usage;
        [
            given.seconds,
            given.first_token,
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
