//! The cases that did not pass a `must_pass` gate.

use evalpipe_store::{Case, GateOutcome};

pub struct CaseView<'a> {
    pub title: String,
    pub outcome: GateOutcome,
    /// The input, the answer and each fault, after its label.
    pub lines: Vec<(&'static str, &'a str)>,
}

impl<'a> CaseView<'a> {
    pub fn new(case: &'a Case, variant: Option<&str>) -> Self {
        let outcome = case.outcome.unwrap_or(GateOutcome::Undecided);
        let texts = [("input", &case.query), ("answer", &case.response)];
        let texts = texts.into_iter().filter_map(|(label, text)| Some((label, text.as_deref()?)));
        let label = if outcome == GateOutcome::Failed { "check" } else { "error" };
        let faults = case.faults.iter().map(|fault| (label, fault.as_str()));
        let variant = variant.map(|name| format!("{name}: ")).unwrap_or_default();
        CaseView {
            title: format!("{variant}{}", case.name),
            outcome,
            lines: texts.chain(faults).collect(),
        }
    }
}
