//! Comparing scored runs with their baselines, and deciding their gates.

use evalpipe_analysis::gates::{Against, Checked, hold_back};
use evalpipe_analysis::{
    CompareOptions, DEFAULT_ALPHA, ScoredRun, compare, decide, decide_race, gates,
};
use evalpipe_config::{Figure, Rules};
use evalpipe_core::Result;
use evalpipe_stats::{Look, Policy, Pool};
use evalpipe_store::{
    Decision, GateKind, GateOutcome, GateResult, RaceResult, Run, Status, Verdict,
};
use jiff::Timestamp;

use crate::baseline::{Baseline, Choice};

/// The scored runs of one command, on their way to a verdict.
pub(crate) struct Verdicts<'a> {
    pub rules: &'a Rules,
    pub choices: &'a [Choice],
    /// For each variant, its run and then any further tries of the same rows.
    pub tries: Vec<Vec<ScoredRun>>,
    /// Whether an early stop has had half of alpha.
    pub shares_alpha: bool,
}

impl Verdicts<'_> {
    /// One variant's gates, on the tries that `look` sees.
    pub fn check(&self, position: usize, look: Look) -> Result<Checked> {
        let seen =
            |position: usize| &self.tries[position][..self.tries[position].len().min(look.tries())];
        let against = match &self.choices[position].baseline {
            _ if self.tries[position][0].run.summary.data.shard.is_some() => None,
            Baseline::IsFirst => None,
            Baseline::Stored(stored) => Some(Against::Stored(stored)),
            Baseline::FirstVariant => Some(Against::Variant(seen(0))),
            Baseline::Unavailable(cause) => Some(Against::Unavailable(cause)),
            Baseline::FirstRun => {
                Some(Against::Nothing("there is no baseline yet, so only bounds were checked"))
            }
            Baseline::Nothing => {
                Some(Against::Nothing("no baseline was asked for, so only bounds were checked"))
            }
        };
        match against {
            Some(against) => {
                gates::check(self.rules, seen(position), against, self.policy(position), look)
            }
            None => Ok(Checked { gates: Vec::new(), needs_more_tries: false }),
        }
    }

    /// This variant's share of the command's error rate.
    fn policy(&self, position: usize) -> Policy {
        let summary = &self.tries[position][0].run.summary;
        let policy = shared_policy(self.rules, self.choices, summary.origin.is_scheduled);
        let policy = policy.split(if self.shares_alpha { 2 } else { 1 });
        if !summary.origin.is_scheduled {
            return policy;
        }
        let Choice { baseline, standing } = &self.choices[position];
        let pooled = baseline
            .stored()
            .filter(|_| standing.is_some() && summary.data.is_whole)
            .and_then(|stored| {
                let sizes =
                    self.rules.drop_gates().map(|(column, gate)| stored.pool(column, gate).len());
                Pool::<String>::size_while_growing(sizes.max()?, summary.rows)
            });
        policy.for_night(pooled)
    }

    /// Completes each run's summary with its `gates`, and ranks several.
    pub fn conclude(
        self,
        gates: Vec<Vec<GateResult>>,
        race: Option<RaceResult>,
    ) -> Result<(Vec<ScoredRun>, Decision)> {
        let alpha = self.rules.compare.alpha.unwrap_or(DEFAULT_ALPHA);
        let mut sides: Vec<_> =
            self.tries.into_iter().filter_map(|tries| tries.into_iter().next()).collect();
        let is_shard = sides[0].run.summary.data.shard.is_some();
        for ((position, choice), mut gates) in self.choices.iter().enumerate().zip(gates) {
            let side = &sides[position];
            let other = match &choice.baseline {
                _ if is_shard => None,
                Baseline::Stored(stored) => Some(&*stored.shown().side),
                Baseline::FirstVariant => Some(&sides[0]),
                _ => None,
            };
            let options = CompareOptions { alpha, ..Default::default() };
            let mut comparison = other.map(|other| compare(other, side, options)).transpose()?;
            if let Some(comparison) = &mut comparison {
                // A gate's own figure is the one that decides a run.
                let drops = gates.iter().filter(|gate| gate.kind == GateKind::MaxDrop);
                for ((column, config), gate) in self.rules.drop_gates().zip(drops) {
                    let is_plain = config.slice.is_empty()
                        && config.of.is_none_or(|figure| figure == Figure::Mean);
                    if let Some(difference) = comparison
                        .metrics
                        .get_mut(column)
                        .filter(|_| is_plain && gate.metric == *column)
                    {
                        difference.detectable = gate.detectable.or(difference.detectable);
                        let sign = if side.run.summary.metrics[column].description.higher_is_better
                        {
                            1.0
                        } else {
                            -1.0
                        };
                        difference.gate_p = gate.p.filter(|_| sign * difference.delta < 0.0);
                        if gate.outcome == GateOutcome::Failed && difference.gate_p.is_some() {
                            difference.verdict = Verdict::Worse;
                        }
                    }
                }
            }
            let mut notes = Vec::new();
            if let Some(other) = other {
                hold_back_for_judges(
                    gates.iter_mut().filter(|gate| gate.kind == GateKind::MaxDrop),
                    &other.run,
                    &side.run,
                );
                notes.extend(changed_models(&other.run, &side.run));
            }
            if let Some(branch) =
                choice.baseline.stored().and_then(|stored| stored.foreign_branch.as_ref())
            {
                let why = format!(
                    "But the only baseline is from {branch}. If this branch is right, `evalpipe accept` the run"
                );
                hold_back(gates.iter_mut().filter(|gate| gate.kind == GateKind::MaxDrop), &why);
            }
            let summary = &mut sides[position].run.summary;
            if summary.origin.is_scheduled && summary.status == Status::Incomplete {
                hold_back(&mut gates, "But the run is incomplete, so this may be an outage");
            }
            match &choice.baseline {
                Baseline::Unavailable(cause) if !self.rules.needs_baseline() => notes.push(cause.clone()),
                Baseline::FirstRun if self.rules.needs_baseline() => notes.push(
                    "there is no baseline yet, so this run is the first. A job that starts with an empty store each time needs a tracking server".to_owned(),
                ),
                _ => {}
            }
            summary.notes.extend(notes);
            (summary.comparison, summary.gates, summary.ended) =
                (comparison, gates, Some(Timestamp::now()));
        }
        let all = Vec::from_iter(&sides);
        let decision = match race {
            Some(race) => decide_race(&all, race),
            None if sides.len() > 2 && !is_shard => decide(&all, alpha)?,
            None => Decision::default(),
        };
        Ok((sides, decision))
    }
}

/// Alpha belongs to the command, so the variants that are tested share it.
pub(super) fn shared_policy(rules: &Rules, choices: &[Choice], is_scheduled: bool) -> Policy {
    let is_tested =
        |choice: &&Choice| matches!(choice.baseline, Baseline::Stored(_) | Baseline::FirstVariant);
    gates::policy(rules, is_scheduled).split(choices.iter().filter(is_tested).count())
}

/// A score says nothing about the application when another snapshot of the judge gave the `earlier` one.
pub(super) fn hold_back_for_judges<'g>(
    gates: impl Iterator<Item = &'g mut GateResult>,
    earlier: &Run,
    run: &Run,
) {
    for gate in gates {
        let [before, after] = [earlier, run].map(|run| run.summary.judged_by(&gate.metric));
        if !before.is_empty() && !after.is_empty() && before != after {
            let [before, after] = [before, after].map(|names| Vec::from_iter(names).join(", "));
            let why = format!(
                "But the judge has changed from {before} to {after}. Check it, and `evalpipe accept` the run if it is right"
            );
            hold_back([gate], &why);
        }
    }
}

fn changed_models(baseline: &Run, run: &Run) -> Vec<String> {
    let changed = |(model, after): (&String, &Vec<String>)| {
        let before =
            baseline.summary.origin.served_by.get(model).filter(|before| *before != after)?;
        let (before, after) = (before.join(", "), after.join(", "));
        Some(format!(
            "the model behind {model} has changed since the baseline, from {before} to {after}"
        ))
    };
    run.summary.origin.served_by.iter().filter_map(changed).collect()
}

/// The scheduled rule: a gate fails only if it failed in both the run and its rerun.
pub(super) fn confirm(first: &mut [ScoredRun], rerun: &mut [ScoredRun]) -> Result<()> {
    for (ScoredRun { run: first, .. }, ScoredRun { run: rerun, .. }) in first.iter_mut().zip(rerun)
    {
        for gate in
            rerun.summary.gates.iter_mut().filter(|gate| gate.outcome == GateOutcome::Failed)
        {
            let is_same =
                |first: &&GateResult| (&first.metric, &first.rule) == (&gate.metric, &gate.rule);
            match first.summary.gates.iter().find(is_same).map(|gate| gate.outcome) {
                Some(GateOutcome::Failed) => gate.reason += ". It failed in two runs in a row",
                _ => hold_back([gate], "But it did not fail in the run just before"),
            }
        }
        hold_back(
            &mut first.summary.gates,
            &format!("So run {} repeated it and decides", rerun.summary.id),
        );
        let calls = match first.summary.usage.requests {
            0 => String::new(),
            calls => {
                format!(" after {} of its own", evalpipe_core::count(calls as usize, "model call"))
            }
        };
        rerun.summary.notes.push(format!(
            "this run repeated run {}, in which a gate failed{calls}",
            first.summary.id
        ));
        first.save()?;
        rerun.save()?;
    }
    Ok(())
}
