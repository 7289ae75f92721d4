//! All that a command has to say about its runs.

use evalpipe_core::ExitCode;
use evalpipe_store::{
    Comparison, Decision, Experiment, Explanation, GateKind, GateOutcome, GateResult, Run, Status,
    Summary,
};
use serde::Serialize;

use crate::view::{CaseView, GateView};

/// What `run --json` prints.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub runs: Vec<Summary>,
    pub comparisons: Vec<Comparison>,
    pub gates: Vec<GateResult>,
    #[serde(flatten)]
    pub decision: Decision,
    /// What `evalpipe why` has found about any of the runs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub why: Vec<Explanation>,
    /// Why the tracking server lacks the runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracking_error: Option<String>,
    /// Where each of `runs` has its files.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub folders: Vec<String>,
    /// Whether `--resume` would have anything to do.
    #[serde(skip)]
    pub is_resumable: bool,
    /// Whether each variant is shown by itself below a decision table.
    #[serde(skip)]
    pub with_details: bool,
    /// Those of the runs that have a `must_pass` gate, from which JUnit reads every case.
    #[serde(skip)]
    pub suites: Vec<Run>,
}

impl Report {
    pub fn of(runs: &[Run]) -> Report {
        let summaries = || runs.iter().map(|run| &run.summary);
        Report {
            runs: summaries().cloned().collect(),
            comparisons: summaries().filter_map(|summary| summary.comparison.clone()).collect(),
            gates: summaries().flat_map(|summary| summary.gates.clone()).collect(),
            folders: runs.iter().map(|run| run.folder.display().to_string()).collect(),
            decision: Experiment::of(runs)
                .ok()
                .flatten()
                .map(|experiment| experiment.decision)
                .unwrap_or_default(),
            why: runs.iter().filter_map(Explanation::of).collect(),
            suites: runs
                .iter()
                .filter(|run| run.summary.gates.iter().any(|gate| gate.kind == GateKind::MustPass))
                .cloned()
                .collect(),
            is_resumable: runs.iter().any(Run::is_resumable),
            ..Default::default()
        }
    }

    /// What all of its runs took.
    pub(crate) fn usage(&self) -> evalpipe_core::Usage {
        let mut all = evalpipe_core::Usage::default();
        self.runs.iter().for_each(|run| all += run.usage);
        all
    }

    /// Whether a decision table stands in for each variant's own.
    pub fn is_brief(&self) -> bool {
        !self.decision.ranking.is_empty() && !self.with_details
    }

    /// The gates to list. Below a decision table, those that passed are only counted.
    pub(crate) fn listed_gates(&self) -> (Vec<GateView<'_>>, Option<String>) {
        let (passed, listed): (Vec<_>, _) = self
            .gate_views()
            .into_iter()
            .partition(|gate| self.is_brief() && gate.outcome == GateOutcome::Passed);
        (
            listed,
            (!passed.is_empty())
                .then(|| format!("{} passed.", evalpipe_core::count(passed.len(), "gate"))),
        )
    }

    /// Each gate, with its variant where the runs have one.
    pub fn gate_views(&self) -> Vec<GateView<'_>> {
        self.gates.iter().map(|gate| GateView::new(gate, self.variant_of(gate))).collect()
    }

    /// The cases that the gates keep of those that did not pass.
    pub fn case_views(&self) -> Vec<CaseView<'_>> {
        let cases =
            self.gates.iter().flat_map(|gate| gate.cases.iter().map(move |case| (case, gate)));
        cases.map(|(case, gate)| CaseView::new(case, self.variant_of(gate))).collect()
    }

    fn variant_of(&self, gate: &GateResult) -> Option<&str> {
        self.runs.iter().find(|run| run.id == gate.run)?.variant.as_deref()
    }

    pub fn exit_code(&self) -> ExitCode {
        match self.gates.iter().map(|gate| gate.outcome).max() {
            Some(GateOutcome::Failed) => ExitCode::GateFailed,
            Some(GateOutcome::Undecided) => ExitCode::Incomplete,
            _ if self.runs.iter().any(|run| run.status == Status::Incomplete) => {
                ExitCode::Incomplete
            }
            _ if self.tracking_error.is_some() => ExitCode::NotTracked,
            _ => ExitCode::Success,
        }
    }
}
