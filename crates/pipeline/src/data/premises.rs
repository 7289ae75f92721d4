//! Set-up mistakes that only the rows themselves can show.

use evalpipe_core::{Cell, Role, Row};
use evalpipe_ingest::{Dataset, Roles};

use crate::Result;
use crate::plan::{Engine, Plan};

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
            if let Engine::Code(code) = &metric.engine {
                Some((&metric.key, code.premise()?))
            } else {
                None
            }
        })
        .filter(|(_, premise)| !is_given(premise.role))
        .collect();
    for part in 0..dataset.parts().len() {
        if part > 0 && open.is_empty() {
            break;
        }
        let batch = dataset.batch(part)?;
        let row_at = roles.rows(&batch);
        open.retain(|(_, premise)| !(0..batch.len()).any(|place| (premise.holds)(&row_at(place))));
        if part == 0 && plan.variants.is_empty() {
            warn_of_wrapped_response(plan, file, &row_at(0), roles);
        }
    }
    let mut checker = plan.pipeline.checker();
    open.iter().for_each(|(key, premise)| {
        checker.report_key(&["metrics", key], format!("{file}: {}", premise.otherwise))
    });
    checker.finish(plan.env())
}

/// An object may be the very answer, as for `json_equal`, so this cannot be refused.
fn warn_of_wrapped_response(plan: &Plan, file: &str, row: &Row, roles: &Roles) {
    let Some(Cell::Json(raw)) = row.role(Role::Response) else { return };
    let object = serde_json::from_str::<serde_json::Map<_, _>>(raw).unwrap_or_default();
    let reads_text = plan.metrics.iter().any(|metric| {
        matches!(metric.engine, Engine::Code(_) | Engine::Encoder(_))
            && !metric.description.signature.starts_with("json")
    });
    if let Some((key, _)) =
        object.iter().find(|(_, value)| value.is_string()).filter(|_| reads_text)
    {
        let column = &roles.places(Role::Response)[0];
        tracing::warn!(
            "{file}: the response is an object, and is scored as its JSON text. To score one field, set \
             `columns = {{ response = \"{column}.{key}\" }}` under [data]"
        );
    }
}
