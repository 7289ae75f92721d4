//! `--early-stop`: rows in shuffled order, and tests that may be looked at after each.

use std::collections::HashMap;

use evalpipe_analysis::{leading_figure, scale};
use evalpipe_config::{Figure, GateConfig};
use evalpipe_core::{Error, Outcome, Result, interface};
use evalpipe_engine::{Plan, Steering};
use evalpipe_stats as stats;
use evalpipe_store::{GateKind, GateOutcome, GateResult};

use super::attempt::Attempt;
use super::conclude::shared_policy;
use super::units::Units;
use crate::baseline::{Baseline, Choice};

/// A row's score in the baseline and in the candidate.
type Pair = (Option<f64>, Option<f64>);

pub(crate) struct EarlyStop {
    units: Units,
    variants: Vec<VariantTests>,
    /// Whether the tests stand for all of the gates, so that passing them passes the run.
    may_pass: bool,
    /// Results that came before their turn: each variant's scores for each of its tests.
    early: HashMap<usize, Vec<Vec<Pair>>>,
    consumed: usize,
}

struct VariantTests {
    baseline: Baseline,
    tests: Vec<Test>,
    reached: Vec<bool>,
    /// How it was stopped, and after how many rows.
    stopped: Option<(Stop, usize)>,
}

#[derive(Clone, Copy)]
enum Stop {
    /// By the test at this position.
    Worse(usize),
    Fine,
}

/// One limit of a gate.
#[derive(Clone)]
struct Test {
    metric: usize,
    column: String,
    /// The metric's key.
    key: String,
    gate: GateConfig,
    kind: GateKind,
    limit: f64,
    /// Turns a score less its baseline or limit into a worsening, as a share of the scale.
    factor: f64,
    /// A bound only ever passes early. Whether it fails is left to all the rows.
    worse: Option<stats::EarlyStop>,
    fine: stats::EarlyPass,
    /// For each row, its first score in a stored baseline.
    stored: Vec<Option<f64>>,
    /// The current unit's scores in the baseline and the candidate.
    unit: Vec<Pair>,
}

impl EarlyStop {
    /// `None` when there is nothing to save or to compare with.
    pub(super) fn new(attempt: Attempt) -> Result<Option<EarlyStop>> {
        let Attempt { plan, workloads, rules, choices, options, .. } = attempt;
        let has_baseline = |choice: &Choice| {
            matches!(choice.baseline, Baseline::Stored(_) | Baseline::FirstVariant)
        };
        if !choices.iter().any(has_baseline)
            || !workloads.iter().any(|workload| workload.pays(plan))
        {
            tracing::warn!(
                "{} does nothing here: it needs a baseline, and calls to save",
                interface::option("early-stop")
            );
            return Ok(None);
        }
        // Without gates, any drop in any metric stops it.
        let any_drop = GateConfig { max_drop: Some(0.0), ..Default::default() };
        let implied = Vec::from_iter(
            plan.metrics.iter().map(|metric| (metric.key.clone(), any_drop.clone())),
        );
        let gates = if rules.needs_baseline() { &rules.gates } else { &implied };
        let watched = Vec::from_iter(gates.iter().filter_map(|(column, gate)| {
            Some((watched_metric(plan, column, gate)?, column, gate))
        }));
        let drops = watched.iter().filter(|(.., gate)| gate.max_drop.is_some()).count();
        if drops == 0 {
            let remedy = "Give a metric `scale = [low, high]`, and a `max_drop` gate on its mean";
            return Err(Error::Input(format!(
                "{} needs a metric with a scale to watch. {remedy}",
                interface::option("early-stop")
            )));
        }
        let policy = shared_policy(rules, choices, options.scheduled);
        let policy = if options.scheduled { policy.for_night(None) } else { policy };
        // The gates at the end of the run get the other half. A run passes only if every test does, so those share nothing.
        let alphas = [
            policy.split(2 * drops).alpha,
            evalpipe_analysis::gates::policy(rules, options.scheduled).alpha,
        ];
        let units = Units::shuffled(&workloads[0].data);
        let mut tests = Vec::new();
        for &(metric, column, gate) in &watched {
            let limits = [
                (GateKind::Min, gate.min),
                (GateKind::Max, gate.max),
                (GateKind::MaxDrop, gate.max_drop),
            ];
            let limits = limits.into_iter().filter_map(|(kind, limit)| Some((kind, limit?)));
            tests.extend(limits.filter_map(|limit| {
                Test::new(plan, (metric, column, gate), limit, &units, alphas)
            }));
        }
        let variant = |choice: &Choice| VariantTests {
            tests: if has_baseline(choice) { tests.clone() } else { Vec::new() },
            baseline: choice.baseline.clone(),
            reached: vec![false; units.order.len()],
            stopped: None,
        };
        Ok(Some(EarlyStop {
            may_pass: rules.needs_baseline() && watched.len() == gates.len(),
            variants: choices.iter().map(variant).collect(),
            early: HashMap::new(),
            consumed: 0,
            units,
        }))
    }

    /// A stored baseline may have been scored again since the tests were set up.
    pub(super) fn use_baselines(&mut self, plan: &Plan, choices: &[Choice]) -> Result<()> {
        for (variant, choice) in self.variants.iter_mut().zip(choices) {
            let Some(stored) = choice.baseline.stored() else { continue };
            for test in variant.tests.iter_mut().filter(|test| test.kind == GateKind::MaxDrop) {
                test.stored = vec![None; self.units.order.len()];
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
    pub fn reached(&self, variant: usize) -> Option<Vec<bool>> {
        Some(self.variants[variant].reached.clone())
            .filter(|reached| !self.is_running(variant) && reached.contains(&false))
    }

    /// The gates that stopped a variant. A pass that saved no row is left to the usual gates.
    pub fn gates(&self, variant: usize, run: &str) -> Option<Vec<GateResult>> {
        let VariantTests { tests, stopped, .. } = &self.variants[variant];
        let (stop, rows) = (*stopped)?;
        let after = format!("after {rows} of {} rows", self.units.order.len());
        Some(match stop {
            Stop::Worse(position) => {
                let p = tests[position].worse.as_ref().map(stats::EarlyStop::p);
                let reason = format!(
                    "clearly worse {after} (p = {}), so the run stopped early",
                    evalpipe_core::number(p)
                );
                vec![GateResult { p, ..tests[position].result(run, GateOutcome::Failed, reason) }]
            }
            Stop::Fine => {
                self.reached(variant)?;
                let reason = format!("clearly within its limit {after}, so the run stopped early");
                tests
                    .iter()
                    .map(|test| test.result(run, GateOutcome::Passed, reason.clone()))
                    .collect()
            }
        })
    }

    fn is_running(&self, variant: usize) -> bool {
        match self.variants[variant].baseline {
            Baseline::IsFirst => (1..self.variants.len()).any(|other| self.is_running(other)),
            _ => self.variants[variant].stopped.is_none(),
        }
    }
}

/// The position of the metric, if the gate is on a mean over all rows and the metric has a scale.
fn watched_metric(plan: &Plan, column: &str, gate: &GateConfig) -> Option<usize> {
    let position = plan.metrics.iter().position(|metric| {
        metric.key == column || metric.names.iter().any(|name| name == column)
    })?;
    let metric = &plan.metrics[position];
    let has_limit = gate.min.or(gate.max).or(gate.max_drop).is_some();
    let is_mean = gate.slice.is_empty()
        && gate.of.unwrap_or(leading_figure(&metric.description)) == Figure::Mean;
    (has_limit && is_mean && !metric.is_pairwise() && metric.description.scale.is_some())
        .then_some(position)
}

impl Steering for EarlyStop {
    fn row_at(&self, place: usize) -> usize {
        self.units.order[place]
    }

    /// Whether the row at this place may start: something still runs, and it is not far ahead of the test.
    fn allows(&self, place: usize, lead: usize) -> bool {
        place < self.consumed + lead
            && (0..self.variants.len()).any(|variant| self.is_running(variant))
    }

    /// Whether the variant still takes rows. If so, it has now reached this one.
    fn take(&mut self, variant: usize, row: usize) -> bool {
        let is_running = self.is_running(variant);
        self.variants[variant].reached[row] = is_running;
        is_running
    }

    /// Takes a row's outcomes by variant and metric. They are tested in their order, never as they come.
    fn push(&mut self, place: usize, outcomes: Option<&[Option<Vec<Outcome>>]>) {
        let row = self.units.order[place];
        let scores = |(position, variant): (usize, &VariantTests)| {
            let pair = |test: &Test| {
                let outcome = |variant: usize| Some(&outcomes?[variant].as_ref()?[test.metric]);
                let score = |variant: usize| {
                    outcome(variant)?.score_called(&test.key, &test.column)?.value.number()
                };
                match &variant.baseline {
                    _ if test.kind != GateKind::MaxDrop
                        && outcome(position) == Some(&Outcome::Skipped) =>
                    {
                        (None, None)
                    }
                    _ if test.kind != GateKind::MaxDrop => (Some(test.limit), score(position)),
                    // A row that is new has no pair to miss.
                    Baseline::Stored(_) => test.stored[row]
                        .map_or((None, None), |before| (Some(before), score(position))),
                    _ => (score(0), score(position)),
                }
            };
            variant.tests.iter().map(pair).collect()
        };
        self.early.insert(place, self.variants.iter().enumerate().map(scores).collect());
        while let Some(scores) = self.early.remove(&self.consumed) {
            self.consumed += 1;
            for (variant, pairs) in self
                .variants
                .iter_mut()
                .zip(scores)
                .filter(|(variant, _)| variant.stopped.is_none())
            {
                for (test, pair) in variant.tests.iter_mut().zip(pairs) {
                    test.unit.extend(Some(pair).filter(|pair| *pair != (None, None)));
                }
                if self.units.is_end(self.consumed) {
                    variant.stopped =
                        variant.end_unit(self.may_pass).map(|stop| (stop, self.consumed));
                }
            }
        }
    }
}

impl VariantTests {
    fn end_unit(&mut self, may_pass: bool) -> Option<Stop> {
        if let Some(position) = self.tests.iter_mut().position(Test::end_unit) {
            return Some(Stop::Worse(position));
        }
        let is_fine = may_pass
            && !self.tests.is_empty()
            && self.tests.iter().all(|test| test.fine.has_passed());
        is_fine.then_some(Stop::Fine)
    }
}

impl Test {
    fn new(
        plan: &Plan,
        (metric, column, gate): (usize, &String, &GateConfig),
        (kind, limit): (GateKind, f64),
        units: &Units,
        [alpha_of_failing, alpha_of_passing]: [f64; 2],
    ) -> Option<Test> {
        let description = &plan.metrics[metric].description;
        let scale = scale(description)?;
        let (rising_is_worse, allowed) = match kind {
            GateKind::MaxDrop => (!description.higher_is_better, limit),
            _ => (kind == GateKind::Max, 0.0),
        };
        // A unit counts by its rows, as in the mean, and the largest counts as one.
        let width = (scale.1 - scale.0) * units.largest() as f64;
        let rows_a_unit = units.order.len() as f64 / units.ends.len() as f64;
        Some(Test {
            key: plan.metrics[metric].key.clone(),
            column: column.clone(),
            gate: gate.clone(),
            factor: if rising_is_worse { 1.0 } else { -1.0 } / width,
            worse: stats::EarlyStop::new(
                scale,
                description.higher_is_better,
                limit,
                alpha_of_failing,
            )
            .filter(|_| kind == GateKind::MaxDrop),
            fine: stats::EarlyPass::new(
                allowed * rows_a_unit / width,
                units.ends.len(),
                alpha_of_passing,
            ),
            stored: Vec::new(),
            unit: Vec::new(),
            metric,
            kind,
            limit,
        })
    }

    /// Tests the unit's scores. Says whether they show the run to be worse.
    fn end_unit(&mut self) -> bool {
        let unit = std::mem::take(&mut self.unit);
        if unit.is_empty() {
            return false;
        }
        let paired: Vec<_> = unit.iter().filter_map(|(before, after)| before.zip(*after)).collect();
        let sum = |of: fn(&(f64, f64)) -> f64| {
            (!paired.is_empty()).then(|| paired.iter().map(of).sum::<f64>())
        };
        self.fine.push(
            sum(|(before, after)| after - before)
                .filter(|_| paired.len() == unit.len())
                .map(|change| self.factor * change),
        );
        let mean = |of| sum(of).map(|sum| sum / paired.len() as f64);
        self.worse.as_mut().is_some_and(|test| test.push(mean(|pair| pair.0), mean(|pair| pair.1)))
    }

    fn result(&self, run: &str, outcome: GateOutcome, reason: String) -> GateResult {
        GateResult {
            kind: self.kind,
            run: run.to_owned(),
            metric: self.column.clone(),
            rule: format!("{} = {}{}", self.kind.key(), self.limit, self.gate.qualifiers()),
            outcome,
            reason,
            ..Default::default()
        }
    }
}
