//! Set-up mistakes that only the rows themselves can show.

use evalpipe_core::{Result, Role, Row};
use evalpipe_ingest::{Dataset, Roles};

use crate::plan::{MetricKind, Plan, object_fault};

/// Nearly always the first batch settles it.
pub(super) fn check(plan: &Plan, file: &str, dataset: &Dataset, roles: &Roles) -> Result<()> {
    let is_given = |role: Role| {
        plan.variants
            .iter()
            .flat_map(|variant| variant.steps())
            .any(|step| step.may_give(role.name()))
    };
    let mut open: Vec<_> = (plan.metrics.iter())
        .filter_map(|metric| {
            if let MetricKind::Code(code) = &metric.kind {
                Some(code.premises().iter().map(|premise| (&metric.key, premise)))
            } else {
                None
            }
        })
        .flatten()
        .filter(|(_, premise)| !is_given(premise.role))
        .collect();
    for part in 0..dataset.parts().len() {
        if part > 0 && open.is_empty() {
            break;
        }
        let batch = dataset.batch(part)?;
        let row_at = roles.rows(&batch);
        open.retain(|(_, premise)| !(0..batch.len()).any(|place| (premise.holds)(&row_at(place))));
        if part == 0 {
            check_texts(plan, file, row_at(0), roles)?;
        }
    }
    let mut checker = plan.pipeline().checker();
    open.iter().for_each(|(key, premise)| {
        checker.report_key(&["metrics", key], format!("{file}: {}", premise.otherwise))
    });
    checker.finish(plan.env())
}

/// An object in the first row is most likely in all, so it is refused before anything is paid for.
fn check_texts(plan: &Plan, file: &str, mut row: Row, roles: &Roles) -> Result<()> {
    if !plan.variants.is_empty() {
        row.give(Role::Response, None);
    }
    let mut checker = plan.pipeline().checker();
    if row.read_inputs().is_ok() && row.read_response().is_ok() {
        let column = |role| roles.places(role).first().cloned().unwrap_or_default();
        let found = plan
            .metrics
            .iter()
            .find_map(|metric| Some((metric, object_fault(metric, &row, column)?)));
        if let Some((metric, fault)) = found {
            checker.report_key(&["metrics", &metric.key], format!("{file}: {fault}"));
        }
    }
    checker.finish(plan.env())
}
