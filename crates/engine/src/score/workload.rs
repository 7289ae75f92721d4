//! One run's share of a command's work.

use std::collections::BTreeSet;
use std::sync::Arc;

use evalpipe_core::{Result, Role, Usage};
use evalpipe_store::Journal;
use evalpipe_variant::{Reusable, Source, Variant};

use crate::data::Data;

use crate::plan::Plan;

/// The rows, the variant and the metrics of one run.
#[derive(Clone)]
pub struct Workload {
    pub data: Arc<Data>,
    pub variant: Option<Arc<Variant>>,
    pub journal: Option<Arc<Journal>>,
    /// Present with `--reuse`.
    pub reusable: Option<Arc<Reusable>>,
    /// For each metric of the plan, whether it is scored.
    pub active: Vec<bool>,
}

impl Workload {
    /// With all of the plan's metrics, and no journal yet.
    pub fn new(plan: &Plan, data: Arc<Data>, variant: Option<Arc<Variant>>) -> Workload {
        Workload {
            data,
            variant,
            journal: None,
            reusable: None,
            active: vec![true; plan.metrics.len()],
        }
    }

    /// Whether it makes any call that goes to a journal.
    pub fn pays(&self, plan: &Plan) -> bool {
        let mut metrics = plan.metrics.iter().zip(&self.active);
        self.variant.as_ref().is_some_and(|variant| !variant.steps().is_empty())
            || metrics.any(|(metric, &is_active)| is_active && metric.paid().is_some())
    }

    /// The columns that metrics read and only the variant can give.
    pub fn owed(&self, plan: &Plan) -> Vec<String> {
        let Some(variant) = &self.variant else { return Vec::new() };
        let is_in_data = |name: &str| {
            self.data.dataset.columns().find(name).is_some()
                || Role::named(name).is_some_and(|role| self.data.roles.has(role))
        };
        let is_stored = matches!(variant.source, Source::Stored(_));
        let inputs = plan.metrics.iter().flat_map(|metric| &metric.description.inputs);
        let names = inputs.map(|input| input.name().split('.').next().unwrap_or_default());
        let owed = names.filter(|name| variant.may_give(name) && (is_stored || !is_in_data(name)));
        let owed: BTreeSet<_> =
            owed.filter(|name| *name != evalpipe_judge::BASELINE_RESPONSE).collect();
        owed.into_iter().map(str::to_owned).collect()
    }

    /// What its calls have taken so far.
    pub fn usage(&self) -> Result<Usage> {
        Ok(self.journal.as_ref().map(|journal| journal.usage()).transpose()?.unwrap_or_default())
    }
}
