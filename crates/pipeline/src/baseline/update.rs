//! Changing a baseline: after a run that was held to it, or because the user accepts a run.

use std::collections::BTreeMap;

use evalpipe_analysis::{Member, ScoredRun, StoredBaseline, gates};
use evalpipe_config::{GateConfig, Rules};
use evalpipe_core::{Error, Result};
use evalpipe_stats::Pool;
use evalpipe_store::{BaselineRecord, Run, Status, Summary, Verdict};
use indexmap::IndexSet;

use super::search::branch_of;
use super::{Baseline, Choice};
use crate::Project;

/// A pool also takes runs that bring new rows, up to this many runs in all.
const MOST_MEMBERS: usize = 16;
const MOST_FORMER: usize = 4;

/// Records what a finished run has shown about its baseline.
pub(crate) fn update(
    project: &Project,
    rules: &Rules,
    choice: &Choice,
    side: &ScoredRun,
) -> Result<()> {
    let summary = &side.run.summary;
    let Some(standing) = choice.standing.as_ref().filter(|standing| standing.may_update) else {
        return Ok(());
    };
    if !rules.needs_baseline() || !summary.data.is_whole {
        return Ok(());
    }
    let blank = blank_record(summary, standing.branch.clone(), standing.next_sequence);
    let record =
        match choice.baseline.stored().and_then(|stored| Some((stored, stored.record.as_ref()?))) {
            Some((stored, old)) => {
                let (anchor, pools, former) =
                    (old.anchor.clone(), old.pools.clone(), old.former.clone());
                // A stand-in is recorded even after a failure, or a later run that no gate saw could replace it.
                let unchanged = BaselineRecord { anchor, pools, former, ..blank };
                let record = match summary.passed() {
                    true => after_pass(rules, stored, unchanged.clone(), side)?,
                    false if stored.foreign_branch.is_some() => return Ok(()),
                    false => unchanged.clone(),
                };
                if standing.is_recorded && record == unchanged {
                    return Ok(());
                }
                record
            }
            None if summary.passed()
                && matches!(choice.baseline, Baseline::FirstRun | Baseline::FirstVariant) =>
            {
                blank
            }
            None => return Ok(()),
        };
    // A record that was stored meanwhile, as by `accept`, knows better.
    project.store.set_baseline(&record, standing.next_sequence, Some(&side.run))?;
    Ok(())
}

fn after_pass(
    rules: &Rules,
    stored: &StoredBaseline,
    mut record: BaselineRecord,
    side: &ScoredRun,
) -> Result<BaselineRecord> {
    let summary = &side.run.summary;
    let (mut has_moved, mut former) = (false, IndexSet::new());
    let (mut serving, mut has_unpooled_rows) = (IndexSet::new(), false);
    for (column, gate) in rules.drop_gates() {
        let pool = record.pools.entry(gate.subject(column)).or_default();
        let moved = advance(pool, stored, column, gate, side)?;
        has_moved |= moved;
        let has_left = |member: &&Member| pool.runs.iter().all(|id| id != member.id());
        let left = stored.pool(column, gate).into_iter().filter(has_left);
        former.extend(left.filter(|member| member.has_other_rows()).take(1).map(Member::id));
        if !pool.runs.contains(&summary.id) {
            let mut tries = stored.tries(column, gate);
            tries.retain(|member| member.partners.iter().any(Option::is_some));
            has_unpooled_rows |= gates::has_new_rows(&Vec::from_iter(&tries), side, column)?;
            serving.extend(tries.iter().map(|member| member.id().to_owned()));
        }
    }
    // A gain on some of the rows must not leave the others without a baseline.
    former.extend(
        stored
            .named(&record.former)
            .into_iter()
            .filter(|member| member.has_other_rows() || serving.contains(member.id()))
            .map(Member::id),
    );
    // New rows need a baseline even if the old ones keep this run out of the pool.
    if has_unpooled_rows {
        former.truncate(MOST_FORMER - 1);
        former.insert(&summary.id);
    }
    record.former = former.into_iter().take(MOST_FORMER).map(str::to_owned).collect();
    // The anchor is where a gate that is added later starts, so a trade-off must not move it.
    let differences = summary.comparison.iter().flat_map(|comparison| &comparison.metrics);
    let mut of_quality = differences.filter(|(name, _)| summary.metrics[*name].metric.is_some());
    let is_gain =
        has_moved && of_quality.all(|(_, difference)| difference.verdict != Verdict::Worse);
    record.anchor = if is_gain { &summary.id } else { stored.members[0].id() }.to_owned();
    Ok(record)
}

/// Brings one gate's pool up to date with this run, and says whether it moved to a gain.
fn advance(
    pool: &mut Pool<String>,
    stored: &StoredBaseline,
    column: &str,
    gate: &GateConfig,
    side: &ScoredRun,
) -> Result<bool> {
    let summary = &side.run.summary;
    let members = stored.pool(column, gate);
    let is_current = |member: &&Member| member.is_current(column, summary);
    let current: Vec<_> = members.iter().copied().filter(is_current).collect();
    let mut kept: Vec<_> = members.iter().copied().zip(Member::rows_brought(&members)).collect();
    kept.retain(|(member, brought)| {
        *brought > 0 || (is_current(member) && member.partners.iter().any(Option::is_some))
    });
    if kept.len() >= MOST_MEMBERS {
        let least = (1..kept.len()).rev().min_by_key(|&at| kept[at].1).unwrap_or(1);
        kept.remove(least);
    }
    let has_room = current.len() < Pool::<String>::capacity(summary.rows)
        || stored.was_paid_for
        || gates::has_new_rows(&current, side, column)?;
    pool.runs = kept.iter().map(|(member, _)| member.id().to_owned()).collect();
    let shift = |rising: &[String]| {
        let rising: Vec<_> = stored.named(rising).into_iter().filter(is_current).collect();
        gates::shift(&current, &rising, side, column, gate)
    };
    pool.advance(summary.id.clone(), has_room, shift)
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
        former: Vec::new(),
    }
}

impl Project {
    /// Makes each run the baseline of its experiment, variant and branch, whatever its gates said.
    pub async fn accept(&self, runs: &[Run]) -> Result<()> {
        for run in runs {
            self.check_acceptable(run)?;
        }
        for run in runs {
            let summary = &run.summary;
            let project = self.with_server_of(run)?;
            let records = project.baseline_records(&summary.experiment).await?;
            let sequence = records.iter().map(|record| record.sequence).max().unwrap_or(0) + 1;
            let mut record =
                blank_record(summary, branch_of(summary.origin.git.as_ref()), sequence);
            // A run on some of the rows is accepted for those alone.
            let lacks_rows = !summary.data.is_whole
                || summary.comparison.as_ref().is_some_and(|found| found.only_baseline > 0);
            let is_replaced = |old: &&BaselineRecord| {
                (&old.variant, &old.branch) == (&record.variant, &record.branch)
            };
            if let Some(old) = records.iter().find(is_replaced).filter(|_| lacks_rows) {
                let former =
                    std::iter::once(&old.anchor).chain(&old.former).filter(|id| **id != summary.id);
                record.former = former.take(MOST_FORMER).cloned().collect();
            }
            self.store.set_baseline(&record, u64::MAX, Some(run))?;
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
        } else if run.summary.origin.is_reused {
            format!(
                "run {id} was made with `--reuse`, so it is no fresh evidence. Accept a run without it"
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
