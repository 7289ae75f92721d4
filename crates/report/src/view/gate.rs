//! A gate's result, with a title that tells it from the others.

use evalpipe_store::{GateOutcome, GateResult};

pub struct GateView<'a> {
    pub title: String,
    pub outcome: GateOutcome,
    pub reason: &'a str,
}

impl<'a> GateView<'a> {
    pub fn new(gate: &'a GateResult, variant: Option<&str>) -> Self {
        let variant = variant.map(|name| format!("{name}: ")).unwrap_or_default();
        GateView {
            title: format!("{variant}{} ({})", gate.metric, gate.rule),
            outcome: gate.outcome,
            reason: &gate.reason,
        }
    }
}
