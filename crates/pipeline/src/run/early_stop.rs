//! `--early-stop`: rows in shuffled order, and a test that may be looked at after each.

use std::collections::HashMap;

use evalpipe_core::{Name, Outcome, Value};
use evalpipe_stats as stats;
use evalpipe_store::{GateOutcome, GateResult};

use super::attempt::Attempt;
use super::conclude::shared_policy;
use super::lane::Lane;
use crate::baseline::{Baseline, Choice};
use crate::compare::leading_figure;
use crate::config::{Figure, GateConfig};
use crate::plan::Plan;
use crate::{Error, Result, round};

/// A row's score in the baseline and in the candidate.
type Pair = (Option<f64>, Option<f64>);

pub(crate) struct EarlyStop {
    /// The rows in the order in which they start. A cluster's are together.
    pub order: Vec<usize>,
    /// For each place in `order`, whether a cluster ends there.
    ends_unit: Vec<bool>,
    lanes: Vec<LaneTests>,
    /// Results that came before their turn: each lane's score for each of its tests.
    early: HashMap<usize, Vec<Vec<Pair>>>,
    consumed: usize,
}

struct LaneTests {
    baseline: Baseline,
    tests: Vec<Test>,
    reached: Vec<bool>,
    /// The test that stopped it, and after how many rows.
    stopped: Option<(usize, usize)>,
}

#[derive(Clone)]
struct Test {
    metric: usize,
    column: String,
    /// Whether the column is the metric's key, and not one of its named scores.
    is_key: bool,
    gate: GateConfig,
    rule: String,
    test: stats::EarlyStop,
    /// For each row, its first score in a stored baseline.
    stored: Vec<Option<f64>>,
    /// The current cluster's scores in the baseline and the candidate.
    unit: Vec<Pair>,
}

impl EarlyStop {
    /// `None` when there is nothing to save or to compare with.
    pub(super) fn new(attempt: Attempt) -> Result<Option<EarlyStop>> {
        let Attempt { plan, jobs, choices, options, .. } = attempt;
        let baselines = Vec::from_iter(choices.iter().map(|choice| choice.baseline.clone()));
        let has_baseline =
            |baseline: &Baseline| matches!(baseline, Baseline::Stored(_) | Baseline::FirstVariant);
        if !baselines.iter().any(has_baseline) || !jobs.iter().any(|job| Lane::pays(plan, job)) {
            tracing::warn!(
                "--early-stop does nothing here: it needs a baseline, and calls to save"
            );
            return Ok(None);
        }
        let rules = &plan.pipeline.rules;
        // Without gates, any drop in any metric stops it.
        let implied: Vec<_> = plan
            .metrics
            .iter()
            .map(|metric| {
                (metric.key.clone(), GateConfig { max_drop: Some(0.0), ..Default::default() })
            })
            .collect();
        let testable = |(column, gate): &(String, GateConfig)| {
            let metric = plan
                .metrics
                .iter()
                .position(|metric| metric.key == *column || metric.names.contains(column))?;
            let description = &plan.metrics[metric].description;
            let is_mean = gate.slice.is_empty()
                && gate.of.unwrap_or(leading_figure(description)) == Figure::Mean;
            let scale = crate::score::scale(description)
                .filter(|_| is_mean && !plan.metrics[metric].is_pairwise())?;
            Some((
                metric,
                column.clone(),
                gate.clone(),
                gate.max_drop?,
                scale,
                description.higher_is_better,
            ))
        };
        let testable: Vec<_> = (if rules.needs_baseline() { &rules.gates } else { &implied })
            .iter()
            .filter_map(testable)
            .collect();
        if testable.is_empty() {
            let remedy = "Give a metric `scale = [low, high]`, and a `max_drop` gate on its mean";
            return Err(Error::Input(format!(
                "--early-stop needs a metric with a scale to watch. {remedy}"
            )));
        }
        // The gates at the end of the run get the other half.
        let policy = shared_policy(rules, choices, options.scheduled);
        let policy = if options.scheduled { policy.for_night(None) } else { policy };
        let alpha = policy.split(2 * testable.len()).alpha;
        let test = |(metric, column, gate, max_drop, scale, higher_is_better): (
            usize,
            String,
            GateConfig,
            _,
            _,
            _,
        )| {
            let test = stats::EarlyStop::new(scale, higher_is_better, max_drop, alpha)?;
            Some(Test {
                is_key: plan.metrics[metric].key == column,
                metric,
                column,
                rule: format!("max_drop = {max_drop}{}", gate.qualifiers()),
                gate,
                test,
                stored: Vec::new(),
                unit: Vec::new(),
            })
        };
        let tests: Vec<_> = testable.into_iter().filter_map(test).collect();

        let data = &jobs[0].data;
        let unit = |row: usize| {
            data.clusters.as_ref().map_or(row, |clusters| clusters.codes[row] as usize)
        };
        let places = stats::shuffled(data.rows(), data.about.seed);
        let mut order: Vec<_> = (0..data.rows()).collect();
        order.sort_by_key(|&row| places[unit(row)]);
        let ends_unit = (0..order.len())
            .map(|at| order.get(at + 1).is_none_or(|&next| unit(next) != unit(order[at])))
            .collect();
        let lane = |baseline: &Baseline| LaneTests {
            tests: if has_baseline(baseline) { tests.clone() } else { Vec::new() },
            baseline: baseline.clone(),
            reached: vec![false; data.rows()],
            stopped: None,
        };
        Ok(Some(EarlyStop {
            order,
            ends_unit,
            lanes: baselines.iter().map(lane).collect(),
            early: HashMap::new(),
            consumed: 0,
        }))
    }

    /// A stored baseline may have been scored again since the tests were set up.
    pub(super) fn use_baselines(&mut self, plan: &Plan, choices: &[Choice]) -> Result<()> {
        for (lane, choice) in self.lanes.iter_mut().zip(choices) {
            let Some(stored) = choice.baseline.stored() else { continue };
            for test in &mut lane.tests {
                test.stored = vec![None; self.order.len()];
                for member in stored.tries(&test.column, &test.gate) {
                    let is_stale = member.stale.contains(&plan.metrics[test.metric].key);
                    let Some(column) = member.side.table.column(&test.column).filter(|_| !is_stale)
                    else {
                        continue;
                    };
                    let scores = column.scores()?;
                    for (known, partner) in test.stored.iter_mut().zip(member.partners.iter()) {
                        *known = known.or_else(|| scores.get((*partner)? as usize));
                    }
                }
            }
        }
        Ok(())
    }

    /// Whether the row at this place may start: something still runs, and it is not far ahead of the test.
    pub fn allows(&self, place: usize, lead: usize) -> bool {
        place < self.consumed + lead && (0..self.lanes.len()).any(|lane| self.is_running(lane))
    }

    /// Whether the lane still takes rows. If so, it has now reached this one.
    pub fn take(&mut self, lane: usize, row: usize) -> bool {
        let is_running = self.is_running(lane);
        self.lanes[lane].reached[row] = is_running;
        is_running
    }

    /// Takes a row's outcomes by lane and metric. They are tested in their order, never as they come.
    pub fn push(&mut self, place: usize, outcomes: Option<&[Option<Vec<Outcome>>]>) {
        let row = self.order[place];
        let scores = |(position, lane): (usize, &LaneTests)| {
            let pair = |test: &Test| {
                let of_lane = |lane: usize| test.score(&outcomes?[lane].as_ref()?[test.metric]);
                match &lane.baseline {
                    // A row that is new has no pair to miss.
                    Baseline::Stored(_) => test.stored[row]
                        .map_or((None, None), |before| (Some(before), of_lane(position))),
                    _ => (of_lane(0), of_lane(position)),
                }
            };
            lane.tests.iter().map(pair).collect()
        };
        self.early.insert(place, self.lanes.iter().enumerate().map(scores).collect());
        while let Some(scores) = self.early.remove(&self.consumed) {
            let ends_unit = self.ends_unit[self.consumed];
            self.consumed += 1;
            for (lane, pairs) in
                self.lanes.iter_mut().zip(scores).filter(|(lane, _)| lane.stopped.is_none())
            {
                for (position, (test, pair)) in lane.tests.iter_mut().zip(pairs).enumerate() {
                    test.unit.extend(Some(pair).filter(|pair| *pair != (None, None)));
                    if ends_unit && test.end_unit() {
                        lane.stopped.get_or_insert((position, self.consumed));
                    }
                }
            }
        }
    }

    /// Which rows a lane reached, if it was stopped before the last.
    pub fn reached(&self, lane: usize) -> Option<Vec<bool>> {
        Some(self.lanes[lane].reached.clone())
            .filter(|reached| !self.is_running(lane) && reached.contains(&false))
    }

    /// The gate that stopped a lane.
    pub fn failure(&self, lane: usize, run: &str) -> Option<GateResult> {
        let (position, rows) = self.lanes[lane].stopped?;
        let Test { column, rule, test, .. } = &self.lanes[lane].tests[position];
        let reason = format!(
            "clearly worse after {rows} of {} rows (p = {}), so the run stopped early",
            self.order.len(),
            round(test.p())
        );
        Some(GateResult {
            run: run.to_owned(),
            metric: column.clone(),
            outcome: GateOutcome::Failed,
            reason,
            rule: rule.clone(),
            detectable: None,
            rows_needed: None,
            tries: None,
        })
    }

    fn is_running(&self, lane: usize) -> bool {
        match self.lanes[lane].baseline {
            Baseline::IsFirst => (1..self.lanes.len()).any(|other| self.is_running(other)),
            _ => self.lanes[lane].stopped.is_none(),
        }
    }
}

impl Test {
    fn score(&self, outcome: &Outcome) -> Option<f64> {
        let is_named = |name: &Name| match name {
            Name::Key => self.is_key,
            Name::Own(own) => *own == self.column,
            Name::Detail(_) => false,
        };
        outcome
            .scores()
            .iter()
            .find(|score| is_named(&score.name))
            .map(|score| &score.value)
            .and_then(Value::number)
    }

    /// Tests the cluster's means. Says whether that stops the run.
    fn end_unit(&mut self) -> bool {
        let unit = std::mem::take(&mut self.unit);
        let paired: Vec<_> = unit.iter().filter_map(|(before, after)| before.zip(*after)).collect();
        let mean = |of: fn(&(f64, f64)) -> f64| {
            (!paired.is_empty()).then(|| paired.iter().map(of).sum::<f64>() / paired.len() as f64)
        };
        !unit.is_empty() && self.test.push(mean(|pair| pair.0), mean(|pair| pair.1))
    }
}
