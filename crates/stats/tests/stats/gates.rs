use evalpipe_stats::DropReason::*;
use evalpipe_stats::*;

use crate::synthetic::*;

fn gate(metric: Paired, max_drop: f64) -> Gate {
    Gate { metric, included: None, max_drop }
}

/// Runs of equal scores, one after another.
fn scores(runs: &[(Option<f64>, usize)]) -> Column {
    runs.iter().flat_map(|&(score, rows)| vec![score; rows]).collect()
}

/// Against a baseline that scored 4 on every row.
fn reason(candidate: &[(Option<f64>, usize)], max_drop: f64, policy: Policy) -> DropReason {
    let candidate = scores(candidate);
    let baseline = vec![Some(4.0); candidate.len()];
    check_drops(&[gate(rating_metric(&baseline, &candidate), max_drop)], None, policy, 0)[0].reason
}

#[test]
fn a_drop_fails_when_significant_and_large() {
    let fell = [(Some(3.9), 50), (Some(4.0), 50)];
    assert_eq!(reason(&fell, 0.049, Policy::DEFAULT), Regression);
    assert_eq!(reason(&fell, 0.05, Policy::DEFAULT), WithinMaxDrop);
    assert_eq!(reason(&fell, 0.0, Policy::SCHEDULED), BelowMinimum { minimum: 0.1 });
    assert_eq!(reason(&[(Some(3.9), 100)], 0.0, Policy::SCHEDULED), Regression);
    assert_eq!(reason(&[(Some(1.0), 4), (Some(4.0), 96)], 0.0, Policy::DEFAULT), NotSignificant);
    assert_eq!(reason(&[(Some(5.0), 100)], 0.0, Policy::DEFAULT), WithinMaxDrop);
    assert_eq!(reason(&fell, 0.0, Policy::DEFAULT.with_alpha(1e-5)), Regression);
}

#[test]
fn a_large_drop_on_too_few_rows_is_undecided() {
    for (policy, needs) in [(Policy::DEFAULT, 5), (Policy::SCHEDULED, 7)] {
        assert_eq!(reason(&[(Some(1.0), needs - 1), (Some(4.0), 30)], 0.0, policy), TooFewRows);
        assert_eq!(reason(&[(Some(1.0), needs)], 0.0, policy), Regression);
        assert_eq!(reason(&[(Some(4.0), 1)], 0.0, policy), Identical);
    }
    let mixed = |fell, rows| [(Some(1.0), fell), (Some(5.0), 2), (Some(4.0), rows)];
    assert_eq!(reason(&mixed(3, 10), 0.0, Policy::DEFAULT), TooFewRows);
    assert_eq!(reason(&mixed(3, 60), 0.0, Policy::DEFAULT), NotSignificant);
    assert_eq!(reason(&[], 0.0, Policy::DEFAULT), NoScore);
}

/// The last look's tries and reason, for an application that gives these scores whenever it is asked.
fn asked_again(
    baseline: &[(Option<f64>, usize)],
    candidate: &[(Option<f64>, usize)],
) -> (usize, DropReason) {
    let (baseline, candidate, mut look) = (scores(baseline), scores(candidate), Look::first(true));
    loop {
        let mut gates = DropGates::new(None, 0);
        gates.add(&DropGate {
            baseline: &[&baseline],
            candidate: &vec![&candidate as &dyn Values; look.tries()],
            statistic: Statistic::Mean,
            higher_is_better: true,
            scale: Some(Scale(0.0, 1.0)),
            included: None,
            max_drop: 0.02,
        });
        match gates.decide(Policy::DEFAULT, look)[0].reason {
            NeedsMoreTries => look = look.next().unwrap(),
            reason => return (look.tries(), reason),
        }
    }
}

#[test]
fn more_tries_settle_a_few_broken_rows_but_not_a_reshuffle() {
    let (right, wrong) = (Some(1.0), Some(0.0));
    let broken = |rows| asked_again(&[(right, 12)], &[(wrong, rows), (right, 12 - rows)]);
    assert_eq!(
        [8, 4, 2, 1].map(broken),
        [(1, Regression), (2, Regression), (8, Regression), (8, TooFewRows)]
    );
    let reshuffled = |fell, rose| {
        asked_again(&[(wrong, rose), (right, 100 - rose)], &[(right, 100 - fell), (wrong, fell)]).1
    };
    assert_eq!([reshuffled(16, 9), reshuffled(8, 1)], [NotSignificant, Regression]);
}

#[test]
fn groups_are_what_is_counted() {
    let (baseline, candidate) = (scores(&[(Some(4.0), 90)]), scores(&[(Some(1.0), 90)]));
    let groups: Vec<u32> = (0..90).map(|row| row % 3).collect();
    let gates = [gate(rating_metric(&baseline, &candidate), 0.0); 3];
    assert_eq!(check_drops(&gates, Some(&groups), Policy::DEFAULT, 0)[2].reason, TooFewRows);
}

#[test]
fn unpaired_rows_never_pass_and_never_cause_a_failure() {
    let check = |score, unpaired| {
        reason(&[(Some(score), 100 - unpaired), (None, unpaired)], 0.0, Policy::DEFAULT)
    };
    assert_eq!(check(4.0, 5), Identical);
    assert_eq!(check(3.0, 5), Regression);
    assert_eq!(check(4.0, 6), TooManyUnpaired);
    assert_eq!(check(3.0, 50), TooManyUnpaired);
    assert_eq!(check(1.0, 100), TooManyUnpaired);
    assert_eq!(check(3.0, 10), RegressionDespiteUnpaired { at_least: 0.8 });
}

#[test]
fn each_gate_has_its_own_rows_and_direction() {
    let baseline = scores(&[(Some(3.0), 100)]);
    let candidate = scores(&[(Some(2.0), 30), (Some(4.0), 30), (None, 40)]);
    let metric = rating_metric(&baseline, &candidate);
    let inverse = Paired { higher_is_better: false, ..metric };
    let slices = [0..30, 30..60].map(|slice| (0..100).map(|row| slice.contains(&row)).collect());
    let [fell, rose]: &[Vec<bool>; 2] = &slices;
    let gates = [(metric, fell), (metric, rose), (inverse, fell), (inverse, rose)]
        .map(|(metric, rows)| Gate { included: Some(rows), ..gate(metric, 0.5) });
    let found = check_drops(&gates, None, Policy::DEFAULT, 0);
    let reasons: Vec<DropReason> = found.iter().map(|result| result.reason).collect();
    assert_eq!(reasons, [Regression, WithinMaxDrop, WithinMaxDrop, Regression]);
}

#[test]
fn a_copy_of_a_gate_costs_no_power_but_another_metric_does() {
    let mut source = Source::new(1);
    let difficulty = source.normals(100);
    let runs = [0.0, 0.15, 0.0, 0.0].map(|drop| source.ratings(&difficulty, drop));
    let [one, other] = [0, 2].map(|at| gate(rating_metric(&runs[at], &runs[at + 1]), 0.0));
    let p = |gates: &[Gate]| check_drops(gates, None, Policy::DEFAULT, 0)[0].adjusted_p.unwrap();
    assert_eq!(p(&[one]), p(&[one, one]));
    assert!(p(&[one, other]) > 1.3 * p(&[one]));
}

#[test]
fn a_corpus_gate_fails_on_a_drop_and_is_undecided_in_an_outage() {
    let mut source = Source::new(2);
    let rows = [0.8, 0.7].map(|chance| source.bleu_run(100, chance));
    let (baseline, mut candidate) = (as_counts(&rows[0]), as_counts(&rows[1]));
    let check = |baseline: &Counts, candidate: &Counts| {
        let gates = [gate(bleu_metric(baseline, candidate), 1.0)];
        check_drops(&gates, None, Policy::DEFAULT, 0)[0].reason
    };
    assert_eq!(check(&baseline, &candidate), Regression);
    assert_eq!(check(&candidate, &baseline), WithinMaxDrop);
    assert_eq!(check(&baseline, &baseline), Identical);
    candidate.0[..6].fill(None);
    assert_eq!(check(&baseline, &candidate), TooManyUnpaired);
}
