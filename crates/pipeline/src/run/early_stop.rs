//! `--early-stop`: rows in shuffled order, and a test that may be looked at after each.

use std::collections::HashMap;

use evalpipe_analysis::{leading_figure, scale};
use evalpipe_config::{Figure, GateConfig};
use evalpipe_core::{Error, Outcome, Result, interface, round};
use evalpipe_engine::{Plan, Steering};
use evalpipe_stats as stats;
use evalpipe_store::{GateKind, GateOutcome, GateResult};

use super::attempt::Attempt;
use super::conclude::shared_policy;
use crate::baseline::{Baseline, Choice};

/// A row's score in the baseline and in the candidate.
type Pair = (Option<f64>, Option<f64>);

pub(crate) struct EarlyStop {
    /// The rows in the order in which they start. A cluster's are together.
    order: Vec<usize>,
    /// For each place in `order`, whether a cluster ends there.
    ends_unit: Vec<bool>,
    variant_runs: Vec<VariantTests>,
    /// Results that came before their turn: each variant's score for each of its tests.
    early: HashMap<usize, Vec<Vec<Pair>>>,
    consumed: usize,
}

struct VariantTests {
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
    /// The metric's key.
    key: String,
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
        let Attempt { plan, workloads, rules, choices, options, .. } = attempt;
        let baselines = Vec::from_iter(choices.iter().map(|choice| choice.baseline.clone()));
        let has_baseline =
            |baseline: &Baseline| matches!(baseline, Baseline::Stored(_) | Baseline::FirstVariant);
        if !baselines.iter().any(has_baseline)
            || !workloads.iter().any(|workload| workload.pays(plan))
        {
            tracing::warn!(
                "{} does nothing here: it needs a baseline, and calls to save",
                interface::option("early-stop")
            );
            return Ok(None);
        }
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
            let scale =
                scale(description).filter(|_| is_mean && !plan.metrics[metric].is_pairwise())?;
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
                "{} needs a metric with a scale to watch. {remedy}",
                interface::option("early-stop")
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
                key: plan.metrics[metric].key.clone(),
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

        let data = &workloads[0].data;
        let unit = |row: usize| {
            data.clusters.as_ref().map_or(row, |clusters| clusters.codes[row] as usize)
        };
        let places = stats::shuffled(data.rows(), data.about.seed);
        let mut order: Vec<_> = (0..data.rows()).collect();
        order.sort_by_key(|&row| places[unit(row)]);
        let ends_unit = (0..order.len())
            .map(|at| order.get(at + 1).is_none_or(|&next| unit(next) != unit(order[at])))
            .collect();
        let variant_run = |baseline: &Baseline| VariantTests {
            tests: if has_baseline(baseline) { tests.clone() } else { Vec::new() },
            baseline: baseline.clone(),
            reached: vec![false; data.rows()],
            stopped: None,
        };
        Ok(Some(EarlyStop {
            order,
            ends_unit,
            variant_runs: baselines.iter().map(variant_run).collect(),
            early: HashMap::new(),
            consumed: 0,
        }))
    }

    /// A stored baseline may have been scored again since the tests were set up.
    pub(super) fn use_baselines(&mut self, plan: &Plan, choices: &[Choice]) -> Result<()> {
        for (variant_run, choice) in self.variant_runs.iter_mut().zip(choices) {
            let Some(stored) = choice.baseline.stored() else { continue };
            for test in &mut variant_run.tests {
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

    /// Which rows a variant reached, if it was stopped before the last.
    pub fn reached(&self, variant_run: usize) -> Option<Vec<bool>> {
        Some(self.variant_runs[variant_run].reached.clone())
            .filter(|reached| !self.is_running(variant_run) && reached.contains(&false))
    }

    /// The gate that stopped a variant.
    pub fn failure(&self, variant_run: usize, run: &str) -> Option<GateResult> {
        let (position, rows) = self.variant_runs[variant_run].stopped?;
        let Test { column, rule, test, .. } = &self.variant_runs[variant_run].tests[position];
        let reason = format!(
            "clearly worse after {rows} of {} rows (p = {}), so the run stopped early",
            self.order.len(),
            round(test.p())
        );
        Some(GateResult {
            kind: GateKind::MaxDrop,
            cases: Vec::new(),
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

    fn is_running(&self, variant_run: usize) -> bool {
        match self.variant_runs[variant_run].baseline {
            Baseline::IsFirst => (1..self.variant_runs.len()).any(|other| self.is_running(other)),
            _ => self.variant_runs[variant_run].stopped.is_none(),
        }
    }
}

impl Steering for EarlyStop {
    fn row_at(&self, place: usize) -> usize {
        self.order[place]
    }

    /// Whether the row at this place may start: something still runs, and it is not far ahead of the test.
    fn allows(&self, place: usize, lead: usize) -> bool {
        place < self.consumed + lead
            && (0..self.variant_runs.len()).any(|variant_run| self.is_running(variant_run))
    }

    /// Whether the variant still takes rows. If so, it has now reached this one.
    fn take(&mut self, variant_run: usize, row: usize) -> bool {
        let is_running = self.is_running(variant_run);
        self.variant_runs[variant_run].reached[row] = is_running;
        is_running
    }

    /// Takes a row's outcomes by variant and metric. They are tested in their order, never as they come.
    fn push(&mut self, place: usize, outcomes: Option<&[Option<Vec<Outcome>>]>) {
        let row = self.order[place];
        let scores = |(position, variant_run): (usize, &VariantTests)| {
            let pair = |test: &Test| {
                let of_lane =
                    |variant_run: usize| test.score(&outcomes?[variant_run].as_ref()?[test.metric]);
                match &variant_run.baseline {
                    // A row that is new has no pair to miss.
                    Baseline::Stored(_) => test.stored[row]
                        .map_or((None, None), |before| (Some(before), of_lane(position))),
                    _ => (of_lane(0), of_lane(position)),
                }
            };
            variant_run.tests.iter().map(pair).collect()
        };
        self.early.insert(place, self.variant_runs.iter().enumerate().map(scores).collect());
        while let Some(scores) = self.early.remove(&self.consumed) {
            let ends_unit = self.ends_unit[self.consumed];
            self.consumed += 1;
            for (variant_run, pairs) in self
                .variant_runs
                .iter_mut()
                .zip(scores)
                .filter(|(variant_run, _)| variant_run.stopped.is_none())
            {
                for (position, (test, pair)) in variant_run.tests.iter_mut().zip(pairs).enumerate()
                {
                    test.unit.extend(Some(pair).filter(|pair| *pair != (None, None)));
                    if ends_unit && test.end_unit() {
                        variant_run.stopped.get_or_insert((position, self.consumed));
                    }
                }
            }
        }
    }
}

impl Test {
    fn score(&self, outcome: &Outcome) -> Option<f64> {
        outcome.score_called(&self.key, &self.column)?.value.number()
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
