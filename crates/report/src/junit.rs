//! Results as JUnit XML. A failed gate is a failure; an undecided one or an incomplete run is an error.

use std::collections::HashMap;

use evalpipe_analysis::ScoredRun;
use evalpipe_core::{excerpt, interval, round};
use evalpipe_store::{Comparison, GateOutcome, Run, Status, Summary, Verdict};
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use crate::Report;
use crate::view::{CaseView, ComparisonView, DifferenceView, GateView};

pub fn junit(report: &Report) -> String {
    let mut junit = quick_junit::Report::new("evalpipe");
    junit.add_test_suites(report.runs.iter().map(of_run));
    junit.add_test_suites(report.suites.iter().map(of_cases));
    // After a run, its gates decide what fails.
    junit.add_test_suites(
        report.comparisons.iter().map(|found| of_comparison(found, report.runs.is_empty())),
    );
    junit.to_string().unwrap_or_default()
}

fn suite_name(run: &Summary) -> String {
    run.variant
        .as_ref()
        .map_or_else(|| run.experiment.clone(), |variant| format!("{}.{variant}", run.experiment))
}

fn fault_of(outcome: GateOutcome) -> Option<NonSuccessKind> {
    match outcome {
        GateOutcome::Passed => None,
        GateOutcome::Failed => Some(NonSuccessKind::Failure),
        GateOutcome::Undecided => Some(NonSuccessKind::Error),
    }
}

/// One test for each row of a run that has a `must_pass` gate.
fn of_cases(run: &Run) -> TestSuite {
    let name = format!("{}.cases", suite_name(&run.summary));
    let cases = match ScoredRun::load(run.clone()).and_then(|scored| scored.cases()) {
        Ok(cases) => cases,
        Err(error) => {
            return suite(
                &name,
                [case("cases", Some(NonSuccessKind::Error), &error.to_string())].into_iter(),
            );
        }
    };
    // CI servers tell tests apart by name alone.
    let mut seen = HashMap::new();
    let tests = cases.iter().map(|row| {
        let times = *seen.entry(&row.name).and_modify(|times| *times += 1).or_insert(1);
        let name = if times == 1 { row.name.clone() } else { format!("{} ({times})", row.name) };
        let status = match row.outcome.map(fault_of) {
            None => TestCaseStatus::skipped(),
            Some(None) => TestCaseStatus::success(),
            Some(Some(kind)) => {
                let lines = CaseView::new(row, None).lines.into_iter();
                let lines =
                    Vec::from_iter(lines.map(|(label, line)| format!("{label}: {}", text(line))));
                let mut status = TestCaseStatus::non_success(kind);
                status.set_message(text(&row.faults.join("; "))).set_description(lines.join("\n"));
                status
            }
        };
        let mut test = TestCase::new(text(&name), status);
        test.add_property(("id".to_owned(), text(&row.id)));
        test
    });
    suite(&name, tests)
}

fn of_run(run: &Summary) -> TestSuite {
    let complete = case(
        "complete",
        (run.status == Status::Incomplete).then_some(NonSuccessKind::Error),
        &run.problems.join("; "),
    );
    let gates = run.gates.iter().map(|gate| {
        let GateView { title, outcome, reason } = GateView::new(gate, None);
        case(&title, fault_of(outcome), reason)
    });
    suite(&suite_name(run), std::iter::once(complete).chain(gates))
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
