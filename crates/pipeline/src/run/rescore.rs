//! Making a stored baseline comparable after a metric, a reference or a judge's snapshot has changed.
//! Else the edit would read as a change in the application.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use evalpipe_analysis::{Member, StoredBaseline};
use evalpipe_core::{Description, Error, Result, Role, Usage, count, same_name};
use evalpipe_engine::{Data, Edited, Edits, Metric, Plan, Selection, VariantRun, Workload};
use evalpipe_llm::Model;
use evalpipe_store::{DataRecord, Run, Summary};
use evalpipe_variant::Variant;
use tokio::task::block_in_place;

use super::side_run::SideRun;
use crate::baseline::Baseline;

/// Whether the run has no scores by this metric as it is now.
pub(crate) fn lacks(run: &Run, key: &str, description: &Description) -> bool {
    let mut columns =
        run.summary.metrics.values().filter(|column| column.metric.as_deref() == Some(key));
    !columns.any(|column| column.description.signature == description.signature)
}

/// Whether the present data may have other values for what the run's metrics read and its variant did not.
pub(crate) fn may_have_edits(run: &Summary, present: &DataRecord) -> bool {
    let old = &run.data;
    // A file of recorded responses changes with every run, so there only its references count.
    let has_new_references = present.references.is_some()
        && old.references != present.references
        && (old.references.is_some() || old.roles.contains_key(&Role::GroundTruth));
    old.digest != present.digest && (run.origin.reads.is_some() || has_new_references)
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

fn checks_had_other_models(run: &Run, metric: &Metric) -> bool {
    if metric.checks().is_none() {
        return false;
    }
    let (old, present) = (&run.summary.origin.settings, super::origin::judge_settings(metric));
    let (setting, models) = &present[0];
    let both_have_judges = models.is_some() && old.contains_key(setting);
    both_have_judges && present.iter().any(|(setting, value)| old.get(setting) != value.as_ref())
}

/// For each column of the data, how many of a baseline's rows have another value now.
type EditedColumns = BTreeMap<String, usize>;

/// The run whose baseline is scored again.
pub(crate) struct Rescoring<'a> {
    pub plan: &'a Arc<Plan>,
    pub run: &'a Run,
    /// Its rows, where a reference may have been edited.
    pub data: Option<&'a Data>,
    /// Empty while they are not known.
    pub snapshots: &'a [BTreeSet<String>],
}

impl Rescoring<'_> {
    /// Scores again the runs that the baseline cannot do without, and marks the others' scores stale.
    pub async fn baseline(&self, baseline: &Baseline) -> Result<Baseline> {
        let Some(mut stored) = baseline.stored().cloned() else { return Ok(baseline.clone()) };
        // Pooled runs mostly share their data, so each version of it is read once.
        let (mut by_version, mut edits) = (HashMap::new(), Vec::new());
        for member in &mut stored.members {
            let Summary { data, origin, .. } = &member.side.run.summary;
            let version = (data.digest.clone(), origin.reads.clone());
            if !by_version.contains_key(&version) {
                by_version.insert(version.clone(), self.edited_columns(member)?);
            }
            edits.push(by_version[&version].clone());
        }
        let stale = Vec::from_iter(
            stored
                .members
                .iter()
                .zip(&edits)
                .map(|(member, edited)| self.stale_metrics(member, edited)),
        );
        let (essential, has_fresh_run) =
            (self.essential(&stored), self.has_fresh_run(&stored, &stale));
        for (((member, stale), is_essential), edited) in
            stored.members.iter_mut().zip(stale).zip(essential).zip(&edits)
        {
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
        for (column, gate) in self.plan.pipeline().rules.drop_gates() {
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
            self.plan.pipeline().rules.drop_gates().map(|(column, gate)| stored.pool(column, gate)),
        );
        let is_fresh = |member: &Member, at: usize| {
            stored
                .members
                .iter()
                .zip(stale)
                .any(|(run, stale)| run.id() == member.id() && !stale[at])
        };
        let in_all = |at| {
            !pools.is_empty()
                && pools.iter().all(|pool| pool.iter().any(|member| is_fresh(member, at)))
        };
        (0..self.plan.metrics.len()).map(in_all).collect()
    }

    fn stale_metrics(&self, member: &Member, edited: &EditedColumns) -> Vec<bool> {
        let old = &member.side.run;
        let is_stale = |(at, metric): (usize, &Metric)| {
            !metric.is_pairwise()
                && (lacks(old, &metric.key, &metric.description)
                    || member.stale.contains(&metric.key)
                    || checks_had_other_models(old, metric)
                    || edited.keys().any(|column| reads_column(metric, old, column))
                    || self
                        .snapshots
                        .get(at)
                        .is_some_and(|names| has_other_judges(old, metric, names)))
        };
        self.plan.with_expressions_on(self.plan.metrics.iter().enumerate().map(is_stale).collect())
    }

    fn edits(&self, old: &Run) -> Option<Edits<'_>> {
        self.data.filter(|data| may_have_edits(&old.summary, &data.about)).map(Edits::Unasked)
    }

    /// `None`, after a warning, if the present pipeline cannot read the run's rows.
    fn rows(&self, old: &Run) -> Result<Option<(Data, Edited)>> {
        match block_in_place(|| Data::of_run(self.plan, old, Selection::default(), self.edits(old)))
        {
            Err(error @ Error::Pipeline(_)) => {
                tracing::warn!("the baseline cannot be scored again: {error}");
                Ok(None)
            }
            loaded => loaded.map(Some),
        }
    }

    fn edited_columns(&self, member: &mut Member) -> Result<EditedColumns> {
        let old = &member.side.run;
        let edited = match self.edits(old) {
            Some(_) => self.rows(old)?.map(|(_, edited)| edited).unwrap_or_default(),
            None => Default::default(),
        };
        if edited.asked_otherwise > 0 {
            tracing::warn!(
                "in {} the reference differs from the baseline's, but so does what the row asks, or the query repeats \
                 without an `id`. The baseline keeps its own scores there; `evalpipe accept` starts afresh",
                count(edited.asked_otherwise, "row")
            );
        } else if !self
            .plan
            .metrics
            .iter()
            .any(|metric| edited.columns.keys().any(|column| reads_column(metric, old, column)))
        {
            self.agree_on_references(member);
        }
        Ok(edited.columns)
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
        edited: &EditedColumns,
    ) -> Result<Option<(Usage, Option<String>)>> {
        let (plan, old) = (self.plan, &member.side.run);
        let Some((data, edits)) = self.rows(old)? else { return Ok(None) };
        let keys = Vec::from_iter(
            plan.metrics.iter().zip(&active).filter(|entry| *entry.1).map(|entry| &*entry.0.key),
        );
        let is_read =
            |column: &str| self.plan.metrics.iter().any(|metric| reads_column(metric, old, column));
        let cause = match edited.iter().find(|(column, _)| is_read(column)) {
            None => "this is new or has changed".to_owned(),
            Some((column, &rows)) => format!("`{column}` has changed in {}", count(rows, "row")),
        };
        tracing::info!(
            "scoring the baseline {} again, since {cause}: {}",
            old.summary.id,
            keys.join(", ")
        );
        for (metric, names) in plan.metrics.iter().zip(self.snapshots) {
            if has_other_judges(old, metric, names) {
                metric.judges().iter().for_each(Model::require_current);
            }
        }
        let side_run =
            SideRun::new(self.run, &format!("baseline-{}", old.summary.id), &old.summary)?;
        let workload = Workload {
            data: Arc::new(data),
            variant: Some(Arc::new(Variant::stored(&old.summary))),
            active,
            journal: None,
            reusable: None,
        };
        let variant_runs: Arc<[VariantRun]> = [side_run.variant_run(plan, workload)?].into();
        variant_runs[0].forget_other_judges(plan, self.snapshots);
        let ended = plan.run(&variant_runs, None).await?;
        let again = side_run.score(plan, &variant_runs[0], &ended)?;

        let side = Arc::make_mut(&mut member.side);
        side.table.columns.retain(|column| !again.run.summary.metrics.contains_key(&column.name));
        side.table.columns.extend(again.table.columns);
        side.run.summary.metrics.extend(again.run.summary.metrics);
        if edits.asked_otherwise == 0 {
            self.agree_on_references(member);
        }
        Ok(Some((variant_runs[0].workload.usage()?, ended.cause(&variant_runs[0]))))
    }
}

/// Whether the metric may read this column of the run, by its name or as a role.
fn reads_column(metric: &Metric, run: &Run, column: &str) -> bool {
    let is_column =
        |path: &str| same_name(path.split('.').next().unwrap_or(path), column) || path == column;
    let holds = |role: Role| {
        run.summary
            .data
            .roles
            .get(&role)
            .map_or(Role::named(column) == Some(role), |path| is_column(path))
    };
    !metric.is_pairwise()
        && metric.may_read(|name| {
            is_column(name)
                || Role::named(name.split('.').next().unwrap_or(name)).is_some_and(holds)
        })
}
