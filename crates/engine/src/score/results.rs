//! A workload's rows, scored from the journal and by the free metrics, on their way to the result files.

use std::ops::Range;

use arrow_buffer::Buffer;
use evalpipe_core::{Cell, Name, Outcome, Result, Role, Row, Score, Secrets};
use evalpipe_ingest::BatchBuilder;
use evalpipe_results::{Placement, Rows, Scored, Scorer, Writer};
use evalpipe_store::{FailedTries, REPEATS_COLUMN, Run, ScoreTable};
use evalpipe_variant::{FinishReason, Journalled, Source, VARIANT_SCORES, VariantOutput};
use serde_json::Value as Json;

use super::tries::{left_out, score_forfeits, stored_try};
use super::workload::Workload;
use super::{ROWS_PER_TASK, Subject, combine_tries, score_free};
use crate::data::Data;
use crate::plan::{Metric, MetricKind, Plan};

/// What the paid pass left undone.
#[derive(Clone, Default)]
pub struct Unreached {
    /// The error of a row that has no entry in the journal.
    pub cause: String,
    /// After an early stop, which rows were reached. The others are skipped.
    pub reached: Option<Vec<bool>>,
}

/// A run's scores, and how its files are laid out.
pub struct Written {
    pub table: ScoreTable,
    pub writer: Writer,
    pub placement: Placement,
}

/// Writes the run's result files, and fills in its summary's columns but not their figures.
pub fn write_results(
    plan: &Plan,
    workload: &Workload,
    unreached: &Unreached,
    run: &mut Run,
) -> Result<Written> {
    let scorer = |(metric, &is_active): (&Metric, &bool)| Scorer {
        key: metric.key.clone(),
        description: metric.description.clone(),
        is_judged: !metric.judges().is_empty(),
        is_active,
    };
    let writer = Writer {
        scorers: plan.metrics.iter().zip(&workload.active).map(scorer).collect(),
        input: workload.data.dataset.columns().clone(),
        roles: workload.data.roles.mapping(),
    };
    let scratch = plan.executor.store.scratch()?;
    let (table, placement) = writer.write(
        &WorkloadRows { plan, workload, unreached },
        &scratch,
        run,
        &plan.executor.progress,
    )?;
    run.summary.notes.extend(super::labels::notes(plan, run, &table)?);
    if let Some(files) = &workload.data.row_files {
        run.keep_files(&files.stored_names(&workload.data.dataset)?)?;
    }
    Ok(Written { table, writer, placement })
}

struct WorkloadRows<'a> {
    plan: &'a Plan,
    workload: &'a Workload,
    unreached: &'a Unreached,
}

impl Rows for WorkloadRows<'_> {
    fn parts(&self) -> Vec<Range<usize>> {
        self.workload.data.dataset.parts().collect()
    }

    fn input(&self, part: usize) -> Result<Buffer> {
        Ok(self.workload.data.dataset.encoded(part, &self.plan.env().secrets)?)
    }

    fn score(&self, part: usize, rows: Range<usize>) -> Result<Scored> {
        let batch = self.workload.data.dataset.batch(part)?;
        let row_at = self.workload.data.roles.rows(&batch);
        let mut scored = Scored::new(self.plan.metrics.len(), &self.plan.env().secrets);
        let at_once = self.rows_at_once();
        for start in rows.clone().step_by(at_once) {
            let some = start..rows.end.min(start.saturating_add(at_once));
            self.score_rows(some, |row| row_at(row - rows.start), &mut scored)?;
        }
        Ok(scored)
    }

    fn secrets(&self) -> Option<&Secrets> {
        Some(&self.plan.env().secrets)
    }

    fn index(&self) -> ScoreTable {
        let Data { ids, positions, clusters, slices, .. } = &*self.workload.data;
        ScoreTable {
            clusters: clusters.clone(),
            slices: slices.clone(),
            ..ScoreTable::new(ids.clone(), positions.clone())
        }
    }
}

impl WorkloadRows<'_> {
    /// A few rows stay in the processor's cache, and other batches keep the other cores busy. But a local
    /// model is quicker on many, and a failed try gets the names of its scores from the rows around it.
    fn rows_at_once(&self) -> usize {
        let Workload { data, journal, variant, .. } = self.workload;
        let is_encoder = |metric: &Metric| matches!(metric.kind, MetricKind::Encoder(_));
        let has_tries = journal.is_some()
            || variant.as_ref().is_some_and(|variant| matches!(variant.source, Source::Stored(_)));
        let has_many_batches = data.dataset.parts().len() >= 2 * rayon::current_num_threads();
        if has_many_batches && !has_tries && !self.plan.metrics.iter().any(is_encoder) {
            ROWS_PER_TASK
        } else {
            usize::MAX
        }
    }

    fn score_rows<'r>(
        &self,
        rows: Range<usize>,
        row_at: impl Fn(usize) -> Row<'r>,
        scored: &mut Scored,
    ) -> Result<()> {
        let WorkloadRows { plan, workload, unreached } = *self;
        let width = plan.metrics.len();
        let stored = Journalled::read(workload.journal.as_deref(), rows.clone())?;
        let (has_responses, owed) = (workload.data.roles.has(Role::Response), workload.owed(plan));
        let (mut subjects, mut outcomes, mut answers) = (
            Vec::with_capacity(rows.len()),
            Vec::with_capacity(rows.len() * width),
            Vec::with_capacity(rows.len()),
        );
        for (number, stored) in rows.clone().zip(&stored) {
            let (row, first) = (row_at(number), subjects.len());
            let given = workload.variant.as_ref().map_or(Ok(Vec::new()), |variant| {
                variant.answers(&row, |repeat| stored.output(variant, repeat, &unreached.cause))
            });
            Subject::push_tries(
                &mut subjects,
                row,
                &given,
                has_responses,
                &workload.data.roles,
                &owed,
            );
            let tries = subjects.len() - first;
            outcomes.resize(subjects.len() * width, Outcome::Skipped);
            for (position, metric) in
                plan.metrics.iter().enumerate().filter(|(_, metric)| metric.paid().is_some())
            {
                let known = stored
                    .outcomes(&metric.key, tries)
                    .unwrap_or_else(|| vec![Outcome::Failed(unreached.cause.clone()); tries]);
                for (at, outcome) in (first..).zip(known) {
                    outcomes[at * width + position] = subjects[at]
                        .failure()
                        .map_or(outcome, |cause| Outcome::Failed(cause.to_owned()));
                }
            }
            answers.push((given, first..subjects.len()));
        }
        score_free(plan, &workload.active, &subjects, &mut outcomes);
        score_forfeits(plan, workload, &subjects, &mut outcomes);

        let gives = workload
            .variant
            .as_ref()
            .is_some_and(|variant| !matches!(variant.source, Source::Stored(_) | Source::Recorded));
        for (row, (answers, tries)) in rows.zip(&answers) {
            let is_reached = unreached.reached.as_ref().is_none_or(|reached| reached[row]);
            scored.start_row();
            let has = |ending| {
                subjects[tries.clone()].iter().any(|subject| subject.ending == Some(ending))
            };
            scored.cut_off_rows += usize::from(has(FinishReason::CutOff));
            scored.refused_rows += usize::from(has(FinishReason::Refused));
            let (subjects, outcomes) =
                (&subjects[tries.clone()], &mut outcomes[tries.start * width..tries.end * width]);
            let answers = answers.as_deref().unwrap_or_default();
            if is_reached {
                scored.failed_tries += failed_tries(subjects);
            }
            if gives {
                write_given(answers, &mut scored.given);
            }
            let has_forfeit = subjects.iter().any(|subject| subject.forfeit().is_some());
            if is_reached && answers.len() == subjects.len() && (answers.len() > 1 || has_forfeit) {
                let tries = answers.iter().zip(outcomes.chunks(width.max(1)));
                let tries = tries.map(|(given, outcomes)| {
                    stored_try(plan, &workload.active, given, outcomes).into_json()
                });
                write(REPEATS_COLUMN, &tries.collect(), &mut scored.given);
            }
            let combined = combine_tries(plan, subjects, outcomes);
            for ((position, metric), outcome) in plan.metrics.iter().enumerate().zip(combined) {
                let outcome = if is_reached && workload.active[position] {
                    outcome
                } else {
                    Outcome::Skipped
                };
                scored.push(position, &metric.key, outcome);
            }
            if gives {
                scored.push(width, "", variant_scores(answers));
            }
        }
        Ok(())
    }
}

fn failed_tries(subjects: &[Subject]) -> FailedTries {
    let left_out = left_out(subjects).filter(|&is_left_out| is_left_out).count();
    let scored_worst = subjects.iter().filter(|subject| subject.forfeit().is_some()).count();
    let failed = subjects.iter().filter(|subject| subject.failure().is_some()).count();
    let in_failed_rows = failed - left_out - scored_worst;
    FailedTries {
        left_out,
        rows: left_out.min(1),
        in_failed_rows,
        scored_worst,
        of: subjects.len(),
    }
}

/// The latency, tokens and cost of a row's answers.
pub fn variant_scores(answers: &[VariantOutput]) -> Outcome {
    if answers.iter().all(|given| given.failure.is_some() && given.usage.is_none()) {
        return Outcome::Skipped;
    }
    let figures = |given: &VariantOutput| {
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
        // A try that failed counts with whatever it is known to have taken.
        let counts =
            |given: &&VariantOutput| given.failure.is_none() || figures(given)[position].is_some();
        let counted = answers.iter().filter(counts);
        let sum: f64 = counted.clone().map(|given| figures(given)[position]).sum::<Option<_>>()?;
        let tries = Some(counted.count()).filter(|&tries| tries > 0)?;
        Some(Score::new(sum / tries as f64).named(Name::Own(name.to_owned())))
    };
    Outcome::Scored(VARIANT_SCORES.into_iter().enumerate().filter_map(mean).collect())
}

/// The row shows its first try that has a response, or else how far its first came.
fn write_given(answers: &[VariantOutput], builder: &mut BatchBuilder) {
    let Some(shown) = answers.iter().find(|given| given.failure.is_none()).or(answers.first())
    else {
        return write(Role::Response.name(), &Json::Null, builder);
    };
    for (name, value) in shown.stored_columns().iter().filter(|(name, _)| *name != REPEATS_COLUMN) {
        write(name, value, builder);
    }
}

fn write(name: &str, value: &Json, builder: &mut BatchBuilder) {
    let column = builder.column(name);
    let cell = value.as_str().map(Cell::from).or_else(|| Cell::from_json(value));
    builder.set(column, &cell.unwrap_or(Cell::Json("null".into())));
}
