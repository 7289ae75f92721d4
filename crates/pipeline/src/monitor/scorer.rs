//! From lines to outcomes, with the code that `run` uses and within the budget.

use std::collections::BTreeMap;

use evalpipe_core::{Outcome, Role, Row, Usage};
use evalpipe_ingest::{Columns, Roles, parse_json_row};
use evalpipe_llm::{HaltKind, Meter};
use futures::{FutureExt, StreamExt, stream};
use rayon::prelude::*;
use tokio::task::block_in_place;

use super::Line;
use super::settings::Settings;
use crate::data::passes_filter;
use crate::plan::{Plan, PlanOptions};
use crate::run::{Unfinished, score_paid};
use crate::score::{Subject, score_free};
use crate::{Error, Pipeline, Result, Watch};

/// Between checkpoints. With paid metrics it also bounds what a crash can keep out of the budget.
const FREE_LINES: usize = 8192;
const PAID_ROWS: usize = 256;
const LINES_PER_TASK: usize = 128;

pub(super) struct Scorer {
    pub plan: Plan,
}

/// What a line turned out to be.
pub(super) enum Reading {
    Malformed(String),
    /// By the filter or the sample.
    LeftOut,
    /// It lacks a column that the filter reads.
    Unfiltered,
    Chosen(Box<Subject<'static>>),
}

pub(super) struct Scored {
    /// One for each subject and metric, a subject's together.
    pub outcomes: Vec<Outcome>,
    /// The subjects that a spent budget kept from some metric.
    pub over_budget: u64,
}

impl Scorer {
    /// A halt lasts as long as its plan, so each budget period and each retry gets a new one.
    pub async fn new(
        pipeline: &Pipeline,
        settings: &Settings,
        spent: Usage,
        watch: &Watch,
    ) -> Result<Scorer> {
        let (mut pipeline, budget) = (pipeline.clone(), settings.budget);
        let config = &mut pipeline.config;
        config.max_requests = budget.max_requests.map(|most| most.saturating_sub(spent.requests));
        config.max_cost = budget.max_cost.map(|most| (most - spent.cost.unwrap_or(0.0)).max(0.0));
        // A batch may take a day, and a monitor cannot wait for that.
        config.models.values_mut().for_each(|model| model.batch = false);
        let plan =
            watch.unless_stopped(Plan::new(pipeline, PlanOptions::default(), watch)).await??;
        plan.open_cache(&evalpipe_store::new_id(), true)?;
        Ok(Scorer { plan })
    }

    pub fn lines_at_once(&self, settings: &Settings) -> usize {
        match self.plan.metrics.iter().any(|metric| metric.paid().is_some()) {
            true => ((PAID_ROWS as f64 / settings.sample) as usize).min(FREE_LINES),
            false => FREE_LINES,
        }
    }

    pub fn read(&self, lines: &[Line], settings: &Settings) -> Vec<Reading> {
        let read = |lines: &[Line]| {
            let mut layout = Layout::default();
            let read = |line| {
                self.read_line(line, &mut layout, settings).unwrap_or_else(Reading::Malformed)
            };
            lines.iter().map(read).collect::<Vec<_>>()
        };
        block_in_place(|| lines.par_chunks(LINES_PER_TASK).flat_map_iter(read).collect())
    }

    fn read_line(
        &self,
        line: &Line,
        layout: &mut Layout,
        settings: &Settings,
    ) -> Result<Reading, String> {
        let text = line.text.as_ref().map_err(String::clone)?;
        let cells = parse_json_row(text)?;
        let is_sampled = match line.number {
            Some(number) => settings.samples(number, text.as_bytes()),
            None => settings.samples(0, line.source.as_bytes()),
        };
        if !is_sampled {
            return Ok(Reading::LeftOut);
        }
        let mut row = Row::new(cells.into_iter().map(|(name, cell)| (name.into(), cell)).collect());
        let roles = layout.roles(&row, &self.plan.pipeline.config.data.columns);
        roles.assign(&mut row);
        if self.plan.filter.as_ref().is_some_and(|filter| !filter.has_inputs(&row)) {
            return Ok(Reading::Unfiltered);
        }
        if !passes_filter(&self.plan, &row)? {
            return Ok(Reading::LeftOut);
        }
        let subject = match Role::ALL.into_iter().find_map(|role| roles.ambiguity(role)) {
            Some(error) => Subject::failed(error.to_string()),
            None => Subject::recorded(row, roles.has(Role::Response)),
        };
        Ok(Reading::Chosen(Box::new(subject)))
    }

    /// Also gives what was spent. Replies to a step that fails or is stopped are in the cache.
    pub async fn score_until_stopped(
        &self,
        subjects: &[Subject<'_>],
        watch: &Watch,
    ) -> (Result<Scored>, Usage) {
        let meter = Meter::default();
        let result = {
            let mut work = std::pin::pin!(self.score(subjects, &meter));
            let result = watch.unless_stopped(&mut work).await;
            if result.is_err() {
                self.plan.wind_down(work.map(drop)).await;
            }
            result
        };
        (result.flatten(), meter.usage())
    }

    /// Fails if an endpoint is down or refuses the key.
    async fn score(&self, subjects: &[Subject<'_>], meter: &Meter) -> Result<Scored> {
        let (plan, width) = (&self.plan, self.plan.metrics.len());
        let mut outcomes = vec![Outcome::Skipped; subjects.len() * width];
        let slots =
            (0..outcomes.len()).filter_map(|at| Some((at, plan.metrics[at % width].paid()?)));
        let calls = slots.map(async |(at, paid)| {
            let metric = &plan.metrics[at % width];
            (at, score_paid(metric, paid, &subjects[at / width], meter, false).await)
        });
        let mut calls = stream::iter(calls).buffer_unordered(PAID_ROWS * width);
        let (mut is_short, mut outage) = (vec![false; subjects.len()], None);
        while let Some((at, outcome)) = calls.next().await {
            match outcome {
                Ok(outcome) => outcomes[at] = outcome,
                Err(Unfinished::Halt(halt)) if halt.kind != HaltKind::Budget => {
                    plan.stop_calls(&halt);
                    outage.get_or_insert(halt);
                }
                Err(_) => is_short[at / width] = true,
            }
        }
        if let Some(halt) = outage {
            return Err(match halt.kind {
                HaltKind::Credentials | HaltKind::UnknownModel => Error::Input(halt.message),
                _ => Error::Unreachable(halt.message),
            });
        }
        block_in_place(|| score_free(plan, &vec![true; width], subjects, &mut outcomes));
        for outcome in &mut outcomes {
            outcome.redact(&plan.env().secrets);
        }
        Ok(Scored { outcomes, over_budget: is_short.iter().filter(|&&is| is).count() as u64 })
    }
}

/// The roles of rows with certain keys. Each row stands for itself, whatever was read along with it.
#[derive(Default)]
struct Layout {
    keys: Vec<String>,
    roles: Roles,
}

impl Layout {
    fn roles(&mut self, row: &Row, mapping: &BTreeMap<Role, String>) -> &Roles {
        let keys = || row.columns().map(|(name, _)| name);
        if !keys().eq(self.keys.iter().map(String::as_str)) {
            self.keys = keys().map(str::to_owned).collect();
            let mut columns = Columns::default();
            // With a mapped column absent, the role is absent too, and not guessed.
            let absent =
                mapping.values().map(String::as_str).filter(|path| row.path(path).is_none());
            keys().chain(absent).for_each(|name| columns.add_text(name));
            self.roles = Roles::resolve(&columns, mapping).unwrap_or_default();
        }
        &self.roles
    }
}
