//! Making a stored baseline comparable after a metric, a reference or a judge's snapshot has changed.
//! Else the edit would read as a change in the application.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use evalpipe_core::{Description, Role, Usage, same_name};
use evalpipe_llm::Model;
use evalpipe_store::Run;
use tokio::task::block_in_place;

use super::lane::Lane;
use super::side_run::SideRun;
use super::{paid, stored_variant};
use crate::baseline::{Baseline, Member, StoredBaseline};
use crate::data::{Data, Edits, Selection};
use crate::plan::{Metric, Paid, Plan};
use crate::score::Job;
use crate::{Error, Result, Watch, count};

/// For each of a plan's metrics, the names that its judges reported.
pub(crate) type Snapshots = Vec<BTreeSet<String>>;

/// Whether the run has no scores by this metric as it is now.
pub(crate) fn lacks(run: &Run, key: &str, description: &Description) -> bool {
    let mut own =
        run.summary.metrics.values().filter(|column| column.metric.as_deref() == Some(key));
    !own.any(|column| column.description.signature == description.signature)
}

/// Whether a row may ask what it did in the baseline, and have another reference now.
pub(crate) fn may_have_new_references(
    old: &evalpipe_store::Data,
    new: &evalpipe_store::Data,
) -> bool {
    old.digest != new.digest
        && new.references.is_some()
        && old.references != new.references
        && old.roles.contains_key(&Role::GroundTruth)
}

/// Whether other snapshots than these judged the run.
pub(super) fn has_other_judges(run: &Run, metric: &Metric, snapshots: &BTreeSet<String>) -> bool {
    let mut columns = run
        .summary
        .metrics
        .iter()
        .filter(|(_, column)| column.metric.as_ref() == Some(&metric.key));
    let theirs = columns.next().map(|(name, _)| run.summary.judged_by(name)).unwrap_or_default();
    !theirs.is_empty() && !snapshots.is_empty() && theirs != *snapshots
}

/// The run whose baseline is scored again.
pub(crate) struct Rescoring<'a> {
    pub plan: &'a Arc<Plan>,
    pub run: &'a Run,
    /// Its rows, where a reference may have been edited.
    pub data: Option<&'a Data>,
    /// Empty while they are not known.
    pub snapshots: &'a [BTreeSet<String>],
    pub watch: &'a Watch,
}

impl Rescoring<'_> {
    /// Scores again the runs that the baseline cannot do without, and marks the others' scores stale.
    pub async fn baseline(&self, baseline: &Baseline) -> Result<Baseline> {
        let Some(mut stored) = baseline.stored().cloned() else { return Ok(baseline.clone()) };
        // Pooled runs mostly share their data, so each version of it is read once.
        let mut edits_by_version = HashMap::new();
        let mut stale = Vec::new();
        for member in &mut stored.members {
            let version = member.side.run.summary.data.digest.clone();
            let edited = match edits_by_version.get(&version) {
                Some(&edited) => edited,
                None => self.edited_references(member)?,
            };
            edits_by_version.insert(version, edited);
            stale.push(self.stale_metrics(member, edited));
        }
        let (essential, has_fresh_run) =
            (self.essential(&stored), self.has_fresh_run(&stored, &stale));
        for ((member, stale), is_essential) in stored.members.iter_mut().zip(stale).zip(essential) {
            let edited = edits_by_version[&member.side.run.summary.data.digest];
            let is_due = |at: usize| {
                is_essential && stale[at] && !(has_fresh_run[at] && self.plan.is_paid(at))
            };
            let active = self.plan.with_metrics_read((0..stale.len()).map(is_due).collect());
            let keys = |chosen: &[bool]| -> BTreeSet<_> {
                let metrics = self.plan.metrics.iter().zip(chosen);
                metrics
                    .filter(|(_, is_chosen)| **is_chosen)
                    .map(|(metric, _)| metric.key.clone())
                    .collect()
            };
            member.stale = keys(&stale);
            if active.contains(&true)
                && let Some((usage, problem)) = self.score(member, active.clone(), edited).await?
            {
                member.stale.retain(|key| !keys(&active).contains(key));
                stored.usage += usage;
                stored.problem = stored.problem.take().or(problem);
                stored.was_paid_for |=
                    (0..active.len()).any(|at| active[at] && self.plan.is_paid(at));
            }
        }
        Ok(Baseline::Stored(Arc::new(stored)))
    }

    /// For each member: whether it is the anchor, or the first of a pool to have some row.
    fn essential(&self, stored: &StoredBaseline) -> Vec<bool> {
        let mut ids = BTreeSet::from([stored.members[0].id().to_owned()]);
        for (column, gate) in self.plan.pipeline.rules.drop_gates() {
            let tries = stored.tries(column, gate);
            let brought = tries.iter().zip(Member::rows_brought(&Vec::from_iter(&tries)));
            ids.extend(
                brought.filter(|(_, rows)| *rows > 0).map(|(member, _)| member.id().to_owned()),
            );
        }
        stored.members.iter().map(|member| ids.contains(member.id())).collect()
    }

    /// For each metric: whether every pool has a run whose scores by it are up to date.
    fn has_fresh_run(&self, stored: &StoredBaseline, stale: &[Vec<bool>]) -> Vec<bool> {
        let pools = Vec::from_iter(
            self.plan.pipeline.rules.drop_gates().map(|(column, gate)| stored.pool(column, gate)),
        );
        let is_fresh = |member: &Member, at: usize| {
            stored
                .members
                .iter()
                .zip(stale)
                .any(|(own, stale)| own.id() == member.id() && !stale[at])
        };
        let in_all = |at| {
            !pools.is_empty()
                && pools.iter().all(|pool| pool.iter().any(|member| is_fresh(member, at)))
        };
        (0..self.plan.metrics.len()).map(in_all).collect()
    }

    fn stale_metrics(&self, member: &Member, edited: usize) -> Vec<bool> {
        let old = &member.side.run;
        let is_stale = |(at, metric): (usize, &Metric)| {
            !metric.is_pairwise()
                && (lacks(old, &metric.key, &metric.description)
                    || member.stale.contains(&metric.key)
                    || (edited > 0 && reads_references(metric, old))
                    || self
                        .snapshots
                        .get(at)
                        .is_some_and(|names| has_other_judges(old, metric, names)))
        };
        self.plan.with_expressions_on(self.plan.metrics.iter().enumerate().map(is_stale).collect())
    }

    fn edits(&self, old: &Run) -> Option<Edits<'_>> {
        let is_read = self.plan.metrics.iter().any(|metric| reads_references(metric, old));
        self.data
            .filter(|data| is_read && may_have_new_references(&old.summary.data, &data.about))
            .map(Edits::References)
    }

    /// `None`, after a warning, if the present pipeline cannot read the run's rows.
    fn rows(&self, old: &Run) -> Result<Option<(Data, crate::data::Edited)>> {
        match block_in_place(|| {
            Data::of_run(self.plan, old, Selection::default(), self.edits(old), self.watch)
        }) {
            Err(error @ Error::Pipeline(_)) => {
                tracing::warn!("the baseline cannot be scored again: {error}");
                Ok(None)
            }
            loaded => loaded.map(Some),
        }
    }

    /// How many of the member's rows have another reference now.
    fn edited_references(&self, member: &mut Member) -> Result<usize> {
        let old = &member.side.run;
        let edited = match self.edits(old) {
            Some(_) => self.rows(old)?.map(|(_, edited)| edited).unwrap_or_default(),
            None => Default::default(),
        };
        if edited.doubtful > 0 {
            tracing::warn!(
                "in {} the reference differs from the baseline's, but so does another column, or the query repeats \
                 without an `id`. The baseline keeps its own scores there; `evalpipe accept` starts afresh",
                count(edited.doubtful, "row")
            );
        } else if edited.new_references == 0 {
            self.agree_on_references(member);
        }
        Ok(edited.new_references)
    }

    /// A comparison warns of references that differ.
    fn agree_on_references(&self, member: &mut Member) {
        if let Some(data) = self.data {
            Arc::make_mut(&mut member.side)
                .run
                .summary
                .data
                .references
                .clone_from(&data.about.references);
        }
    }

    /// Gives what that took and what cut it short, if the run could be read.
    async fn score(
        &self,
        member: &mut Member,
        active: Vec<bool>,
        edited: usize,
    ) -> Result<Option<(Usage, Option<String>)>> {
        let (plan, old) = (self.plan, &member.side.run);
        let Some((data, edits)) = self.rows(old)? else { return Ok(None) };
        let keys = Vec::from_iter(
            plan.metrics.iter().zip(&active).filter(|own| *own.1).map(|own| &*own.0.key),
        );
        let cause = match edited {
            0 => "this is new or has changed".to_owned(),
            rows => format!("the reference has changed in {}", count(rows, "row")),
        };
        tracing::info!(
            "scoring the baseline {} again, since {cause}: {}",
            old.summary.id,
            keys.join(", ")
        );
        for (metric, names) in plan.metrics.iter().zip(self.snapshots) {
            if let Some(Paid::Judge(judge)) = metric.paid()
                && has_other_judges(old, metric, names)
            {
                judge.models().iter().for_each(Model::require_current);
            }
        }
        let side_run =
            SideRun::new(self.run, &format!("baseline-{}", old.summary.id), &old.summary)?;
        let job =
            Job { data: Arc::new(data), variant: Some(stored_variant(old)), active, journal: None };
        let lanes: Arc<[Lane]> = [side_run.lane(plan, job)?].into();
        lanes[0].forget_other_judges(plan, self.snapshots);
        let ended = paid::pay(plan, &lanes, None, false, self.watch).await?;
        let again = side_run.score(plan, &lanes[0], &ended, self.watch)?;

        let side = Arc::make_mut(&mut member.side);
        side.table.columns.retain(|column| !again.run.summary.metrics.contains_key(&column.name));
        side.table.columns.extend(again.table.columns);
        side.run.summary.metrics.extend(again.run.summary.metrics);
        if edits.doubtful == 0 {
            self.agree_on_references(member);
        }
        Ok(Some((lanes[0].job.usage()?, ended.cause(&lanes[0]))))
    }
}

fn reads_references(metric: &Metric, run: &Run) -> bool {
    let column = |path: &str| path.split('.').next().unwrap_or(path).to_owned();
    let references = run.summary.data.roles.get(&Role::GroundTruth).map(|path| column(path));
    let is_reference = |name: &str| {
        Role::named(&column(name)) == Some(Role::GroundTruth)
            || references.as_ref().is_some_and(|own| same_name(own, &column(name)))
    };
    !metric.is_pairwise() && metric.may_read(is_reference)
}
