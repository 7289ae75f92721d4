//! One variant's state during a paid pass: its journal, and what its calls have shown so far.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, MutexGuard, Once, OnceLock, PoisonError};

use evalpipe_core::{Result, Role, Row};
use evalpipe_llm::{Halt, Meter, Model};
use evalpipe_store::{Entry, Run, Summary};
use evalpipe_variant::{Step, Variant, posed};
use serde::Serialize;

use super::crashes::crashed_rows;
use crate::plan::{Metric, PaidMetric, Plan};
use crate::score::Workload;

/// For each of a plan's metrics, the names that its judges reported.
pub type Snapshots = Vec<BTreeSet<String>>;

/// Whose responses a pairwise judge holds a variant's against.
#[derive(Clone)]
pub enum Opponent {
    Nobody,
    FirstVariant,
    /// A stored run's response to the row with this number.
    Stored(Arc<dyn Fn(usize) -> Option<String> + Send + Sync>),
}

/// One variant's run while its calls are being made.
pub struct VariantRun {
    pub workload: Workload,
    pub opponent: Opponent,
    /// See [`Workload::owed`].
    pub owed: Vec<String>,
    /// The rows on which the application itself failed in an earlier attempt.
    pub crashed: BTreeSet<usize>,
    /// Why the variant cannot be asked any more, while others may go on.
    pub halt: OnceLock<Halt>,
    /// How many of its steps' results came from earlier runs.
    pub reused: AtomicUsize,
    has_warned_of_history: Once,
    seen: Mutex<Seen>,
}

/// The names that providers have reported.
#[derive(Default)]
struct Seen {
    by_model: BTreeMap<String, BTreeSet<String>>,
    by_step: BTreeMap<String, BTreeSet<String>>,
    /// The metrics whose entries in the journal no longer count.
    forgotten: BTreeSet<String>,
}

impl VariantRun {
    pub fn new(
        plan: &Plan,
        mut workload: Workload,
        opponent: Opponent,
        run: &Run,
    ) -> Result<VariantRun> {
        if workload.pays(plan) {
            workload.journal = Some(Arc::new(run.journal()?.sealing(&plan.env().secrets)));
        }
        let mut variant_run = VariantRun::unrecorded(plan, workload, opponent);
        if let Some(journal) = variant_run.workload.journal.clone()
            && !journal.is_empty()?
        {
            variant_run.crashed = crashed_rows(&journal, variant_run.workload.data.rows())?;
            for (step, name, is_fresh) in journal.served_names()? {
                let metric = plan.metrics.iter().find(|metric| metric.key == step && is_fresh);
                if let Some(PaidMetric::Judge(judge)) = metric.and_then(Metric::paid)
                    && let [model] = judge.models()
                {
                    model.note_current(&name);
                }
                variant_run.seen().by_step.entry(step).or_default().insert(name);
            }
        }
        Ok(variant_run)
    }

    pub fn unrecorded(plan: &Plan, workload: Workload, opponent: Opponent) -> VariantRun {
        VariantRun {
            owed: workload.owed(plan),
            workload,
            opponent,
            crashed: BTreeSet::new(),
            halt: OnceLock::new(),
            reused: AtomicUsize::new(0),
            has_warned_of_history: Once::new(),
            seen: Mutex::default(),
        }
    }

    /// For each metric, the snapshots behind its scores. An expression has those of what it reads.
    pub fn snapshots(&self, plan: &Plan) -> Snapshots {
        let seen = self.seen();
        let mut names = Vec::from_iter(
            plan.metrics
                .iter()
                .map(|metric| seen.by_step.get(&metric.key).cloned().unwrap_or_default()),
        );
        for &at in &plan.expression_order {
            names[at] =
                plan.metrics[at].reads.iter().flat_map(|&(_, read)| names[read].clone()).collect();
        }
        names
    }

    /// Writes into a scored run's summary which snapshots answered.
    pub fn note_judges(&self, plan: &Plan, summary: &mut Summary) {
        for (metric, names) in plan.metrics.iter().zip(self.snapshots(plan)) {
            for column in summary
                .metrics
                .values_mut()
                .filter(|column| column.metric.as_ref() == Some(&metric.key))
            {
                column.judged_by.clone_from(&names);
            }
        }
        let known = &mut summary.origin.served_by;
        for (model, names) in &self.seen().by_model {
            let all: BTreeSet<_> =
                known.remove(model).into_iter().flatten().chain(names.iter().cloned()).collect();
            known.insert(model.clone(), all.into_iter().collect());
        }
    }

    /// Has the next pass score every row with this metric again.
    pub fn forget_judgements(&self, key: &str) {
        let mut seen = self.seen();
        let names = seen.by_step.remove(key).unwrap_or_default();
        let still_used: BTreeSet<_> = seen.by_step.values().flatten().cloned().collect();
        for known in seen.by_model.values_mut() {
            known.retain(|name| !names.contains(name) || still_used.contains(name));
        }
        seen.forgotten.insert(key.to_owned());
    }

    /// The same for each metric that other snapshots than these have scored.
    pub fn forget_other_judges(&self, plan: &Plan, wanted: &[BTreeSet<String>]) {
        for ((metric, names), wanted) in plan.metrics.iter().zip(self.snapshots(plan)).zip(wanted) {
            if !wanted.is_empty() && !names.is_subset(wanted) {
                self.forget_judgements(&metric.key);
            }
        }
    }

    pub(super) fn warn_of_unread_history(&self, variant: &Variant, row: &Row) {
        let sees_history = |step: &Step| step.model().is_some() || step.may_read(Role::Messages);
        let has_history =
            |row: Row| row.chat().is_some_and(|chat| chat.is_query && chat.messages().len() > 1);
        let is_blind = !variant.steps().is_empty() && !variant.steps().iter().any(sees_history);
        if is_blind
            && !self.has_warned_of_history.is_completed()
            && posed(row).is_ok_and(has_history)
        {
            self.has_warned_of_history.call_once(|| {
                tracing::warn!("the query is a chat, and the variant reads only its last message. `messages` has all of it");
            });
        }
    }

    pub fn has_forgotten(&self, key: &str) -> bool {
        self.seen().forgotten.contains(key)
    }

    /// Writes to the journal. `model` is the one that was asked, if only one was.
    pub fn record(
        &self,
        row: usize,
        step: &str,
        result: &impl Serialize,
        meter: &Meter,
        model: Option<&Model>,
    ) {
        let exchanges = meter.take_exchanges();
        for name in exchanges.iter().map(|exchange| &exchange.model).filter(|name| !name.is_empty())
        {
            let mut seen = self.seen();
            seen.by_step.entry(step.to_owned()).or_default().insert(name.clone());
            if let Some(model) = model {
                seen.by_model.entry(model.identity().to_owned()).or_default().insert(name.clone());
            }
        }
        let Some(journal) = &self.workload.journal else { return };
        // It is queued at once, and the pass waits for all commits at its end.
        drop(
            journal.append(Entry {
                row,
                step: step.to_owned(),
                result: serde_json::to_string(result).unwrap_or_default(),
                usage: meter.usage(),
                exchanges: (!exchanges.is_empty())
                    .then(|| serde_json::to_string(&exchanges).unwrap_or_default()),
            }),
        );
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
