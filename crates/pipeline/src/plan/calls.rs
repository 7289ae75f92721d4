//! All of a plan's paid calls, taken together.

use std::time::Duration;

use evalpipe_llm::{Halt, HaltKind};

use super::{Metric, Paid, Plan};
use crate::variant::Action;

/// Rows in flight for each call that may be: enough to fill the slots of those that are backing off.
const ROWS_PER_SLOT: usize = 4;
/// Embedding requests hold many rows each.
const FEWEST_ROWS: usize = 256;
/// After a signal, how long calls that are already paid for get to come back.
const GRACE: Duration = Duration::from_secs(3);

impl Plan {
    /// How many calls may be in flight at once.
    pub fn slots(&self) -> usize {
        let steps = self.variants.iter().flat_map(|variant| variant.steps());
        let steps = steps.filter(|step| step.model().is_none());
        let of_metric = |metric: &Metric| {
            if let Some(Paid::Worker { pool, .. }) = metric.paid() { pool.concurrency } else { 0 }
        };
        let of_models = self.models.iter().map(|model| model.concurrency());
        of_models
            .chain(steps.map(|step| step.concurrency()))
            .chain(self.metrics.iter().map(of_metric))
            .sum::<usize>()
            .max(1)
    }

    /// How many rows to work on at once.
    pub fn window(&self) -> usize {
        (ROWS_PER_SLOT * self.slots()).max(FEWEST_ROWS)
    }

    /// Calls that have not been sent end at once. Those that have are left to come back.
    pub fn stop_calls(&self, halt: &Halt) {
        self.clients.stop(halt.clone());
        for step in self.variants.iter().flat_map(|variant| variant.steps()) {
            match &step.action {
                Action::Worker(pool, _) => drop(pool.halt(halt.clone())),
                Action::Http(http) => drop(http.halt(halt.clone())),
                Action::Prompt(..) => {}
            }
        }
        for metric in &self.metrics {
            if let Some(Paid::Worker { pool, .. }) = metric.paid() {
                pool.halt(halt.clone());
            }
        }
    }

    /// After a signal: sends nothing more, and waits a little for the work `in_flight`.
    pub async fn wind_down(&self, in_flight: impl Future<Output = ()>) {
        self.stop_calls(&Halt {
            message: "the run was stopped".to_owned(),
            kind: HaltKind::Budget,
        });
        let _slow_calls_are_given_up = tokio::time::timeout(GRACE, in_flight).await;
    }
}
