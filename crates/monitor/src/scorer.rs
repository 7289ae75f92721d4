//! From lines to subjects, for a plan that keeps within the budget.

use std::collections::BTreeMap;

use evalpipe_config::Pipeline;
use evalpipe_core::{Progress, Result, Role, Row, Usage};
use evalpipe_engine::{Executor, ExecutorOptions, Plan, PlanSpec, Subject, passes_filter};
use evalpipe_ingest::{Columns, Roles, parse_json_row};
use evalpipe_llm::Budget;
use rayon::prelude::*;
use tokio::task::block_in_place;

use crate::line::Line;
use crate::settings::Settings;

/// Between checkpoints. With paid metrics it also bounds what a crash can keep out of the budget.
const FREE_LINES: usize = 8192;
const PAID_ROWS: usize = 256;
const LINES_PER_TASK: usize = 128;

pub(crate) struct Scorer {
    pub plan: Plan,
}

/// What a line turned out to be.
pub(crate) enum Reading {
    Malformed(String),
    /// By the filter or the sample.
    LeftOut,
    /// It lacks a column that the filter reads.
    Unfiltered,
    Chosen(Box<Subject<'static>>),
}

impl Scorer {
    /// A halt lasts as long as its plan, so each budget period and each retry gets a new one.
    pub async fn new(
        pipeline: &Pipeline,
        settings: &Settings,
        spent: Usage,
        progress: &Progress,
    ) -> Result<Scorer> {
        let Budget { max_requests, max_cost } = settings.budget;
        let budget = Budget {
            max_requests: max_requests.map(|most| most.saturating_sub(spent.requests)),
            max_cost: max_cost.map(|most| (most - spent.cost.unwrap_or(0.0)).max(0.0)),
        };
        let options =
            ExecutorOptions { budget: Some(budget), no_batches: true, ..Default::default() };
        let plan = Plan::new(
            &Executor::new(pipeline.clone(), options, progress)?,
            PlanSpec::for_scoring(pipeline)?,
        )
        .await?;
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
        let roles = layout.roles(&row, &self.plan.pipeline().config.data.columns);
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
