//! `--race`: rows in shuffled order, given only to the variants that may still be the best.

use std::collections::HashMap;
use std::sync::Arc;

use evalpipe_analysis::{DEFAULT_ALPHA, leading_figure};
use evalpipe_config::Figure;
use evalpipe_core::{Error, Outcome, Result, interface, nearest};
use evalpipe_engine::{PaidMetric, Plan, Steering};
use evalpipe_stats::{self as stats, Exit};
use evalpipe_store::RaceResult;

use super::Attempt;
use super::units::Units;

pub(super) struct Race {
    plan: Arc<Plan>,
    names: Vec<String>,
    /// The metric's position in the plan, and the score's name.
    metric: usize,
    column: String,
    alpha: f64,
    units: Units,
    race: stats::Race,
    /// Results that came before their turn: each variant's score.
    early: HashMap<usize, Vec<Option<f64>>>,
    consumed: usize,
    /// The scores of the unit in hand, by variant.
    unit: Vec<Vec<f64>>,
    reached: Vec<Vec<bool>>,
    /// How many pairs of a variant and a row have started.
    answers: usize,
    budget: Option<Budget>,
}

/// The stages into which `max_requests` is split.
struct Budget {
    requests: f64,
    /// The calls for one variant on one row: before any is known, and at least.
    expected_calls: f64,
    fewest_calls: f64,
    /// The row at which this stage ends. No later one starts before its results are in.
    stage_end: usize,
    /// The most variants in each later stage, the last first.
    later_stages: Vec<usize>,
}

impl Race {
    pub fn new(attempt: Attempt, column: &str) -> Result<Race> {
        let Attempt { plan, workloads, rules, .. } = attempt;
        let refuse =
            |cause: String| Err(Error::Input(format!("{} {cause}", interface::option("race"))));
        let is_named = |metric: &evalpipe_engine::Metric| {
            metric.key == column
                || metric.names.iter().any(|name| name == column)
                || column.strip_prefix(&metric.key).is_some_and(|rest| rest.starts_with('.'))
        };
        let Some(metric) = plan.metrics.iter().position(is_named) else {
            let meant = nearest(column, plan.metrics.iter().map(|metric| metric.key.as_str()));
            let hint = meant.map(|key| format!(" Did you mean `{key}`?")).unwrap_or_default();
            return refuse(format!(
                "needs a metric of the pipeline, and there is no `{column}`.{hint} For a named score, write KEY.NAME"
            ));
        };
        if workloads.len() < 2 {
            return refuse("needs two or more variants".to_owned());
        }
        if plan.metrics[metric].is_pairwise()
            || leading_figure(&plan.metrics[metric].description) != Figure::Mean
        {
            return refuse(format!(
                "needs a score that each variant gets on each row, which `{column}` is not"
            ));
        }
        if plan.models.iter().any(|model| model.is_batched()) {
            return refuse(
                "needs each reply before it asks for the next. Set `batch = false`".to_owned(),
            );
        }
        let (units, alpha) =
            (Units::shuffled(&workloads[0].data), rules.compare.alpha.unwrap_or(DEFAULT_ALPHA));
        let name = |workload: &evalpipe_engine::Workload| workload.variant.as_ref()?.name.clone();
        let mut race = Race {
            names: workloads.iter().map(|workload| name(workload).unwrap_or_default()).collect(),
            race: stats::Race::new(workloads.len(), units.ends.len(), alpha),
            reached: vec![vec![false; units.order.len()]; workloads.len()],
            unit: vec![Vec::new(); workloads.len()],
            budget: plan
                .pipeline()
                .config
                .max_requests
                .map(|requests| Budget::new(plan, requests, workloads.len())),
            column: column.to_owned(),
            plan: plan.clone(),
            early: HashMap::new(),
            consumed: 0,
            answers: 0,
            metric,
            alpha,
            units,
        };
        race.start_stage();
        if race.budget.as_ref().is_some_and(|budget| budget.stage_end == 0) {
            return refuse(format!(
                "cannot ask each of {} variants about one row within `max_requests`. Raise it",
                workloads.len()
            ));
        }
        Ok(race)
    }

    /// Which rows a variant reached, unless it reached all.
    pub fn reached(&self, variant: usize) -> Option<Vec<bool>> {
        Some(self.reached[variant].clone()).filter(|reached| reached.contains(&false))
    }

    /// Without a winner unless `is_complete`.
    pub fn result(&self, is_complete: bool) -> RaceResult {
        let standings = self.race.standings();
        let name = |variant: usize| self.names[variant].clone();
        let left_by = |exit| {
            (0..self.names.len())
                .filter(move |&variant| self.race.exit(variant) == Some(exit))
                .map(name)
        };
        let winner = standings.first().filter(|_| is_complete && self.race.has_scores());
        RaceResult {
            metric: self.column.clone(),
            winner: winner.copied().map(name),
            tied: standings
                .iter()
                .skip(usize::from(winner.is_some()))
                .copied()
                .filter(|&variant| winner.is_none() || !self.race.lacks_scores(variant))
                .map(name)
                .chain(left_by(Exit::Cut))
                .collect(),
            cut: left_by(Exit::Cut).collect(),
            beaten: left_by(Exit::Beaten).collect(),
            alpha: self.alpha,
            answers: self.answers,
            all_answers: self.names.len() * self.units.order.len(),
        }
    }

    /// Gives the variants that are left an equal part of what the budget has for this stage.
    fn start_stage(&mut self) {
        let Some(budget) = &mut self.budget else { return };
        let spent = self.plan.executor.clients.usage().requests as f64;
        let calls = match spent / self.answers.max(1) as f64 {
            0.0 => budget.expected_calls,
            // Where the calls of a row vary, some room is kept.
            seen if seen.fract() != 0.0 => (1.1 * seen).max(budget.fewest_calls),
            seen => seen.max(budget.fewest_calls),
        };
        let left = self.race.entrants_left();
        let affordable = ((budget.requests / calls) as usize).saturating_sub(self.answers);
        budget.later_stages.retain(|&most| most < left);
        let rows = self.units.order.len();
        let end = if affordable / left >= rows - self.consumed {
            rows
        } else {
            self.consumed
                + (affordable / left / (budget.later_stages.len() + 1))
                    .max(self.units.largest())
                    .min(affordable / left)
        };
        let whole_units = self.units.ends.partition_point(|&unit_end| unit_end <= end);
        budget.stage_end = whole_units.checked_sub(1).map_or(0, |last| self.units.ends[last]);
    }

    /// A stage that can afford no row ends at once.
    fn end_stages(&mut self) {
        while let Some(budget) = self.budget.as_mut().filter(|budget| {
            budget.stage_end <= self.consumed && self.consumed < self.units.order.len()
        }) {
            let Some(most) = budget.later_stages.pop() else { return };
            self.race.cut(most);
            self.start_stage();
        }
    }

    /// Enough rows ahead of the test to keep the busiest endpoint full, and no more.
    fn lead(&self) -> usize {
        let steps = self
            .plan
            .variants
            .iter()
            .flat_map(|variant| variant.steps())
            .map(|step| step.action.concurrency());
        let busiest = steps
            .chain(self.plan.models.iter().map(|model| model.concurrency()))
            .max()
            .unwrap_or(1);
        (2 * busiest).div_ceil(self.race.entrants_left()).max(4 + self.consumed / 16)
    }
}

impl Budget {
    fn new(plan: &Plan, requests: u64, variants: usize) -> Budget {
        let judges = plan
            .metrics
            .iter()
            .filter(|metric| matches!(metric.paid(), Some(PaidMetric::Judge(_))))
            .count();
        let most_calls = |judges: usize| {
            let calls = plan.variants.iter().map(|variant| {
                variant.repeats
                    * (judges
                        + variant.steps().iter().filter(|step| step.model().is_some()).count())
                    .max(1)
            });
            calls.max().unwrap_or(1) as f64
        };
        let mut later_stages = Vec::from_iter(stats::Race::stages(variants).skip(1));
        later_stages.reverse();
        Budget {
            requests: requests as f64,
            expected_calls: most_calls(judges),
            fewest_calls: most_calls(0),
            stage_end: 0,
            later_stages,
        }
    }
}

impl Steering for Race {
    fn row_at(&self, place: usize) -> usize {
        self.units.order[place]
    }

    fn window(&self, plan: &Plan) -> usize {
        plan.window()
    }

    fn allows(&self, place: usize, _: usize) -> bool {
        self.race.entrants_left() > 1
            && place < self.consumed + self.lead().max(self.units.largest())
            && self.budget.as_ref().is_none_or(|budget| place < budget.stage_end)
    }

    fn take(&mut self, variant: usize, row: usize) -> bool {
        let is_in = self.race.exit(variant).is_none();
        self.reached[variant][row] = is_in;
        self.answers += usize::from(is_in);
        is_in
    }

    /// Rows are tested in their order, never as they come, since slow rows differ from quick ones.
    fn push(&mut self, place: usize, outcomes: Option<&[Option<Vec<Outcome>>]>) {
        let metric = &self.plan.metrics[self.metric];
        let sign = if metric.description.higher_is_better { 1.0 } else { -1.0 };
        let score = |variant: usize| {
            let outcome = &outcomes?[variant].as_ref()?[self.metric];
            Some(sign * outcome.score_called(&metric.key, &self.column)?.value.number()?)
        };
        self.early.insert(place, (0..self.names.len()).map(score).collect());
        while self.race.entrants_left() > 1
            && let Some(scores) = self.early.remove(&self.consumed)
        {
            self.consumed += 1;
            self.unit.iter_mut().zip(scores).for_each(|(unit, score)| unit.extend(score));
            if self.units.is_end(self.consumed) {
                // Sums, so that a large cluster weighs as it does in the mean.
                let most = self.unit.iter().map(Vec::len).max().unwrap_or(0) as f64;
                let total = |unit: Vec<f64>| {
                    (!unit.is_empty()).then(|| most * unit.iter().sum::<f64>() / unit.len() as f64)
                };
                self.race
                    .push(&Vec::from_iter(self.unit.iter_mut().map(std::mem::take).map(total)));
                self.end_stages();
            }
        }
    }
}
