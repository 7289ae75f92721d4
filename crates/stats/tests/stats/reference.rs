//! Against SciPy, scikit-learn and sacrebleu. `fixtures/generate.py` writes the expected values.

use evalpipe_stats::*;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use crate::synthetic::*;

fn cases(section: &str) -> Vec<Json> {
    let all: Json = serde_json::from_str(include_str!("../fixtures/reference.json")).unwrap();
    let cases: Vec<Json> = field(&all, section);
    assert!(!cases.is_empty());
    cases
}

fn field<T: DeserializeOwned>(case: &Json, name: &str) -> T {
    T::deserialize(&case[name]).unwrap()
}

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found - expected).abs() <= tolerance, "{found} is not {expected} ± {tolerance}");
}

/// Each end lies within this share of the expected width.
#[track_caller]
fn assert_interval(found: Option<Interval>, expected: Option<Interval>, share: f64) {
    assert_eq!(found.is_some(), expected.is_some());
    if let Some((found, expected)) = found.zip(expected) {
        assert_near(found.0, expected.0, share * (expected.1 - expected.0));
        assert_near(found.1, expected.1, share * (expected.1 - expected.0));
    }
}

/// Four standard errors of the gap between our two-sided p and one from 20,000 draws.
fn sampling_error(p: f64) -> f64 {
    4.0 * (p * (2.0 - p) * 1.5e-4).sqrt()
}

#[test]
fn one_run_intervals_match_scipy() {
    for case in cases("one_run") {
        let kind = match case["kind"].as_str().unwrap() {
            "pass_fail" => Kind::PassFail,
            "rating" => Kind::Rating(ONE_TO_FIVE),
            _ => Kind::Continuous,
        };
        let groups: Option<Vec<u32>> = field(&case, "groups");
        let found = estimate(&field::<Column>(&case, "scores"), kind, groups.as_deref()).unwrap();
        assert_interval(found.ci, field(&case, "ci"), 1e-9);
    }
}

#[test]
fn student_quantiles_match_scipy_at_any_size() {
    for case in cases("t_quantiles") {
        let (rows, quantile): (usize, f64) = serde_json::from_value(case).unwrap();
        let scores = [Some(-1.0), Some(1.0)].repeat(rows / 2);
        let ci = estimate(&scores, Kind::Continuous, None).unwrap().ci.unwrap();
        assert_near(ci.1 * (rows as f64 - 1.0).sqrt(), quantile, 1e-8);
    }
}

#[test]
fn the_sign_flip_test_and_its_interval_match_scipy() {
    for case in cases("paired") {
        let (baseline, candidate): (Column, Column) =
            (field(&case, "baseline"), field(&case, "candidate"));
        let groups: Option<Vec<u32>> = field(&case, "groups");
        let metric = rating_metric(&baseline, &candidate);
        let found = compare(&metric, groups.as_deref(), 1).unwrap();
        let gate = Gate { metric, included: None, max_drop: 0.0 };
        let gated = check_drops(&[gate], groups.as_deref(), Policy::DEFAULT, 1)[0];
        let expected = field(&case, "p");
        assert_near(
            found.p,
            expected,
            if found.changed <= 13 { 0.0 } else { sampling_error(expected) },
        );
        // A gate tests only a drop, and stops drawing once it knows that p is large.
        assert_eq!(gated.adjusted_p.is_some(), found.delta < 0.0);
        if let Some(p) = gated.adjusted_p {
            let expected: f64 = field(&case, "p_worse");
            assert_near(p, expected, sampling_error(expected).max(0.3 * expected));
        }
        let units = groups.map_or(found.n, |groups| *groups.iter().max().unwrap() as usize + 1);
        assert_interval(found.ci, field(&case, "ci"), if units <= 13 { 1e-7 } else { 0.03 });
        assert_near(gated.figures.unwrap().1, found.candidate, 1e-9);
    }
}

#[test]
fn corpus_tests_match_sacrebleu() {
    for case in cases("corpus") {
        let rows: [Vec<[f64; 10]>; 2] = [field(&case, "baseline"), field(&case, "candidate")];
        let (baseline, candidate) = (as_counts(&rows[0]), as_counts(&rows[1]));
        let found = compare(&bleu_metric(&baseline, &candidate), None, 1).unwrap();
        let (scores, p): ([f64; 2], f64) = (field(&case, "scores"), field(&case, "p"));
        assert_near(found.delta, scores[1] - scores[0], 1e-9);
        assert_near(found.p, p, sampling_error(p));
        assert_interval(found.ci, field(&case, "ci"), 0.05);
        let alone = corpus_estimate(&baseline, &BLEU, None, 1).unwrap();
        let Interval(low, high) = alone.ci.unwrap();
        assert_near(alone.mean, scores[0], 1e-9);
        assert_near((high - low) / 2.0 / field::<f64>(&case, "baseline_half_width"), 1.0, 0.07);
    }
}

#[test]
fn agreement_matches_scipy_and_scikit_learn() {
    for case in cases("agreement") {
        let (mut human, judge): (Column, Column) = (field(&case, "human"), field(&case, "judge"));
        let found = agreement(&human, &judge, 1).unwrap();
        assert_near(found.spearman.unwrap(), field(&case, "spearman"), 1e-12);
        assert_near(found.kendall.unwrap(), field(&case, "kendall"), 1e-12);
        assert_near(found.kappa.unwrap(), field(&case, "kappa"), 1e-12);
        human[judge.len() / 2..].fill(None);
        let corrected = corrected_mean(&human, &judge).unwrap();
        assert_interval(corrected.ci, field(&case, "corrected"), 1e-9);
    }
}
