//! Changing a baseline: after a run that was held to it, or because the user accepts a run.

use std::collections::BTreeMap;

use evalpipe_stats::Pool;
use evalpipe_store::{BaselineRecord, Run, Status, Summary, Verdict};

use super::search::trunk;
use super::{Baseline, Choice, Member, StoredBaseline};
use crate::compare::Side;
use crate::config::{GateConfig, Rules};
use crate::{Error, Project, Result, gates};

/// A pool also takes runs that bring new rows, up to this many runs in all.
const MOST_MEMBERS: usize = 16;

/// Records what a finished run has shown about its baseline.
pub(crate) fn update(project: &Project, rules: &Rules, choice: &Choice, side: &Side) -> Result<()> {
    let summary = &side.run.summary;
    let Some(standing) = choice.standing.as_ref().filter(|standing| standing.may_update) else {
        return Ok(());
    };
    if !rules.needs_baseline() || !summary.data.is_whole {
        return Ok(());
    }
    let stored = choice.baseline.stored();
    let (anchor, pools) = match stored.and_then(|stored| Some((stored, stored.record.as_ref()?))) {
        Some((stored, record)) => {
            let changed = match summary.passed() {
                true => after_pass(rules, stored, record, side)?,
                false if stored.foreign_branch.is_some() => return Ok(()),
                // A stand-in is recorded even so, or a later run that no gate saw could replace it.
                false => (record.anchor.clone(), record.pools.clone()),
            };
            if standing.is_recorded && (&changed.0, &changed.1) == (&record.anchor, &record.pools) {
                return Ok(());
            }
            changed
        }
        None if summary.passed()
            && matches!(choice.baseline, Baseline::FirstRun | Baseline::FirstVariant) =>
        {
            (summary.id.clone(), BTreeMap::new())
        }
        None => return Ok(()),
    };
    let record = BaselineRecord {
        anchor,
        pools,
        ..blank_record(summary, standing.branch.clone(), standing.next_sequence)
    };
    // A record that was stored meanwhile, as by `accept`, knows better.
    project.store.set_baseline(&record, standing.next_sequence, Some(&side.run))?;
    Ok(())
}

/// The new anchor and pools.
fn after_pass(
    rules: &Rules,
    stored: &StoredBaseline,
    record: &BaselineRecord,
    side: &Side,
) -> Result<(String, BTreeMap<String, Pool<String>>)> {
    let summary = &side.run.summary;
    let (mut pools, mut has_moved) = (record.pools.clone(), false);
    for (column, gate) in rules.drop_gates() {
        let subject = gate.subject(column);
        let rising = record.pools.get(&subject).map(|pool| pool.rising.clone()).unwrap_or_default();
        let (pool, moved) = advanced(stored, rising, column, gate, side)?;
        has_moved |= moved;
        pools.insert(subject, pool);
    }
    // The anchor is where a gate that is added later starts, so a trade-off must not move it.
    let differences = summary.comparison.iter().flat_map(|comparison| &comparison.metrics);
    let mut of_quality = differences.filter(|(name, _)| summary.metrics[*name].metric.is_some());
    let is_gain =
        has_moved && of_quality.all(|(_, difference)| difference.verdict != Verdict::Worse);
    let anchor = if is_gain { &summary.id } else { stored.members[0].id() };
    Ok((anchor.to_owned(), pools))
}

/// One gate's pool after this run, and whether it moved to a gain.
fn advanced(
    stored: &StoredBaseline,
    rising: Vec<String>,
    column: &str,
    gate: &GateConfig,
    side: &Side,
) -> Result<(Pool<String>, bool)> {
    let summary = &side.run.summary;
    let members = stored.pool(column, gate);
    let is_current = |member: &&Member| member.is_current(column, summary);
    let current: Vec<_> = members.iter().copied().filter(is_current).collect();
    let mut kept: Vec<_> = members.iter().copied().zip(Member::rows_brought(&members)).collect();
    kept.retain(|(member, brought)| *brought > 0 || is_current(member));
    if kept.len() >= MOST_MEMBERS {
        let least = (1..kept.len()).rev().min_by_key(|&at| kept[at].1).unwrap_or(1);
        kept.remove(least);
    }
    let has_room = current.len() < Pool::<String>::capacity(summary.rows)
        || stored.was_paid_for
        || gates::has_new_rows(&current, side, column)?;
    let mut pool =
        Pool { runs: kept.iter().map(|(member, _)| member.id().to_owned()).collect(), rising };
    let shift = |rising: &[String]| {
        let rising: Vec<_> = stored.named(rising).into_iter().filter(is_current).collect();
        gates::shift(&current, &rising, side, column, gate)
    };
    let has_moved = pool.advance(summary.id.clone(), has_room, shift)?;
    Ok((pool, has_moved))
}

fn blank_record(run: &Summary, branch: Option<String>, sequence: u64) -> BaselineRecord {
    BaselineRecord {
        sequence,
        experiment: run.experiment.clone(),
        variant: run.variant.clone(),
        position: run.group.position,
        branch,
        anchor: run.id.clone(),
        pools: BTreeMap::new(),
    }
}

impl Project {
    /// Makes each run the baseline of its experiment and variant, whatever its gates said.
    pub async fn accept(&self, runs: &[Run]) -> Result<()> {
        for run in runs {
            self.check_acceptable(run)?;
        }
        for run in runs {
            let summary = &run.summary;
            let project = self.with_server_of(run)?;
            let records = project.baseline_records(&summary.experiment).await?;
            let sequence = records.iter().map(|record| record.sequence).max().unwrap_or(0) + 1;
            let rules = serde_json::from_value(summary.origin.rules.clone()).unwrap_or_default();
            let of_held = summary.held_to.as_ref().and_then(|held_to| held_to.branch.clone());
            let branch = of_held.or_else(|| trunk(&rules, summary.origin.git.as_ref()));
            self.store.set_baseline(
                &blank_record(summary, branch, sequence),
                u64::MAX,
                Some(run),
            )?;
        }
        Ok(())
    }

    fn check_acceptable(&self, run: &Run) -> Result<()> {
        run.require_results()?;
        let id = &run.summary.id;
        let refusal = if !run.folder.starts_with(self.store.root()) {
            format!(
                "only a stored run can be accepted. Set `baseline = \"{}\"` instead",
                run.folder.display()
            )
        } else if run.summary.data.shard.is_some() {
            format!("run {id} is a shard. Accept the run that `merge` makes")
        } else if run.summary.status != Status::Finished {
            format!(
                "run {id} is {}, so some of its rows have no score. Accept a run that finished",
                run.summary.status
            )
        } else {
            return Ok(());
        };
        Err(Error::Input(refusal))
    }
}
