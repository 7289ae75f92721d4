//! Results as JUnit XML. A failed gate is a failure; an undecided one or an incomplete run is an error.

use evalpipe_core::{excerpt, interval, round};
use evalpipe_store::{Comparison, GateOutcome, Status, Summary, Verdict};
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use crate::Report;
use crate::view::{ComparisonView, DifferenceView, GateView};

pub fn junit(report: &Report) -> String {
    let mut junit = quick_junit::Report::new("evalpipe");
    junit.add_test_suites(report.runs.iter().map(of_run));
    // After a run, its gates decide what fails.
    junit.add_test_suites(
        report.comparisons.iter().map(|found| of_comparison(found, report.runs.is_empty())),
    );
    junit.to_string().unwrap_or_default()
}

fn of_run(run: &Summary) -> TestSuite {
    let name = run
        .variant
        .as_ref()
        .map_or_else(|| run.experiment.clone(), |variant| format!("{}.{variant}", run.experiment));
    let complete = case(
        "complete",
        (run.status == Status::Incomplete).then_some(NonSuccessKind::Error),
        &run.problems.join("; "),
    );
    let gates = run.gates.iter().map(|gate| {
        let GateView { title, outcome, reason } = GateView::new(gate, None);
        let fault = match outcome {
            GateOutcome::Passed => None,
            GateOutcome::Failed => Some(NonSuccessKind::Failure),
            GateOutcome::Undecided => Some(NonSuccessKind::Error),
        };
        case(&title, fault, reason)
    });
    suite(&name, std::iter::once(complete).chain(gates))
}

fn of_comparison(found: &Comparison, may_fail: bool) -> TestSuite {
    let view = ComparisonView::new(found);
    let cases = view.metrics.iter().map(|DifferenceView { name, difference }| {
        let (change, ci, p) =
            (round(difference.delta), interval(difference.ci), round(difference.p));
        let message =
            format!("{}: a change of {change} (95% interval {ci}, p = {p})", difference.verdict);
        case(
            name,
            (may_fail && difference.verdict == Verdict::Worse).then_some(NonSuccessKind::Failure),
            &message,
        )
    });
    suite(&view.title(), cases)
}

fn suite(name: &str, cases: impl Iterator<Item = TestCase>) -> TestSuite {
    let mut suite = TestSuite::new(text(name));
    for mut case in cases {
        case.set_classname(text(name));
        suite.add_test_case(case);
    }
    suite
}

fn case(name: &str, fault: Option<NonSuccessKind>, message: &str) -> TestCase {
    let mut case = TestCase::new(
        text(name),
        fault.map_or_else(TestCaseStatus::success, TestCaseStatus::non_success),
    );
    if fault.is_some() {
        case.status.set_message(text(message));
    } else {
        case.set_system_out(text(message));
    }
    case
}

/// XML has no way to write these two characters.
fn text(text: &str) -> String {
    excerpt(text, 2000).replace(['\u{fffe}', '\u{ffff}'], "")
}
