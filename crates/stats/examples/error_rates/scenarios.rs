//! What is simulated, and the rate that each method must keep.

use std::ops::RangeInclusive;

use rayon::prelude::*;

use super::commands::*;
use super::synthetic::Source;
use super::trials::*;

pub struct Scenario {
    pub name: &'static str,
    pub trials: u64,
    pub required: RangeInclusive<f64>,
    trial: fn(&mut Source) -> bool,
}

impl Scenario {
    pub fn rate(&self, trials: u64) -> f64 {
        let hits = (0..trials).into_par_iter().filter(|&seed| (self.trial)(&mut Source::new(seed)));
        hits.count() as f64 / trials as f64
    }
}

const fn case(
    name: &'static str,
    trials: u64,
    required: RangeInclusive<f64>,
    trial: fn(&mut Source) -> bool,
) -> Scenario {
    Scenario { name, trials, required, trial }
}

pub const SECTIONS: [(&str, &[Scenario]); 6] = [
    ("Interval covers the truth", COVERAGE),
    ("A gate fails", GATES),
    ("A command does not exit with 0", COMMANDS),
    ("A scheduled run alarms", SCHEDULED),
    ("Early stop, 2,000 rows", EARLY_STOP),
    ("Drift alarm, windows of 100 rows", DRIFT),
];

#[rustfmt::skip]
const COVERAGE: &[Scenario] = &[
    case("Pass rate of 0.95, 20 rows", 20_000, 0.92..=0.97, |s| pass_rate_covers(s, 20, 1)),
    case("Pass rate of 0.95, 30 groups of 5 equal scores", 20_000, 0.93..=1.0, |s| pass_rate_covers(s, 30, 5)),
    case("Ratings of which 90% are 5, 50 rows", 20_000, 0.95..=1.0, skewed_ratings_cover),
    case("Continuous, 10 rows", 20_000, 0.94..=0.96, |s| mean_covers(s, 10, 1)),
    case("Continuous, 20 groups of 5 correlated 0.5", 20_000, 0.94..=0.96, |s| mean_covers(s, 20, 5)),
    case("Difference, 10 rows", 10_000, 0.94..=0.96, |s| difference_covers(s, 10, 1)),
    case("Difference, 20 groups of 5 correlated 0.5", 10_000, 0.94..=0.96, |s| difference_covers(s, 20, 5)),
    case("Corpus BLEU difference, 200 rows", 2_000, 0.93..=0.97, |s| bleu_difference_covers(s, 200)),
    case("Corpus BLEU difference, 5,000 rows in blocks", 1_000, 0.93..=0.97, |s| bleu_difference_covers(s, 5_000)),
    case("Kappa, 100 labels", 5_000, 0.93..=0.97, kappa_covers),
    case("PPI++, 100 labels on 1,000 rows, biased judge", 10_000, 0.93..=0.97, corrected_mean_covers),
];

#[rustfmt::skip]
const GATES: &[Scenario] = &[
    case("No change, three metrics", 10_000, 0.0..=0.05, |s| ratings_fail(s, 3, 0.0)),
    case("No change, three continuous metrics", 10_000, 0.0..=0.05, |s| continuous_fail(s, 100, 1, 0.0)),
    case("No change, ten metrics", 5_000, 0.0..=0.05, |s| ratings_fail(s, 10, 0.0)),
    case("No change, three continuous metrics, 20 groups of 5", 10_000, 0.0..=0.05, |s| continuous_fail(s, 20, 5, 0.0)),
    case("No change, corpus BLEU, a rating and a slice of it, 40 rows", 5_000, 0.0..=0.05, mixed_gates_fail),
    case("No change, errors hit half of the best answers", 5_000, 0.0..=0.0, biased_outage_fails),
    case("0.4 SD drop in one of three metrics", 10_000, 0.9..=1.0, |s| ratings_fail(s, 3, 0.32)),
    case("0.4 SD drop in one of three continuous metrics", 10_000, 0.9..=1.0, |s| continuous_fail(s, 100, 1, 0.4)),
];

#[rustfmt::skip]
const COMMANDS: &[Scenario] = &[
    case("2 equal variants", 4_000, 0.0..=0.05, |s| variants_alarm(s, App::passing(0.9), 2)),
    case("2 equal variants, recorded", 4_000, 0.0..=0.05, |s| variants_alarm(s, App::passing(0.9).recorded(), 2)),
    case("2 equal variants that never vary, each wrong on other rows", 4_000, 0.0..=0.05, |s| variants_alarm(s, App::passing(0.9).steady(), 2)),
    case("2 equal variants, pass rate of 0.98", 4_000, 0.0..=0.05, |s| variants_alarm(s, App::passing(0.98), 2)),
    case("5 equal variants, pass rate of 0.5", 2_000, 0.0..=0.05, |s| variants_alarm(s, App::passing(0.5), 5)),
    case("16 equal variants, 400 rows", 1_000, 0.0..=0.05, |s| variants_alarm(s, App::passing(0.9).on_rows(400), 16)),
    case("30 equal variants", 1_000, 0.0..=0.05, |s| variants_alarm(s, App::passing(0.9), 30)),
    case("30 equal variants, recorded, pass rate of 0.5", 1_000, 0.0..=0.05, |s| variants_alarm(s, App::passing(0.5).recorded(), 30)),
    case("30 equal variants that never vary", 1_000, 0.0..=0.05, |s| variants_alarm(s, App::passing(0.9).steady(), 30)),
    case("2 equal variants, 12 rows", 4_000, 0.0..=0.05, |s| variants_alarm(s, App::passing(0.9).on_rows(12), 2)),
    case("An unchanged application, 30 rows, its second run", 2_000, 0.0..=0.1, |s| nth_run_alarms(s, App::passing(0.9).on_rows(30), 2)),
    case("An unchanged application, pass rate of 0.98, its tenth run", 2_000, 0.0..=0.05, |s| nth_run_alarms(s, App::passing(0.98), 10)),
    case("An unchanged application, its tenth run", 2_000, 0.0..=0.05, |s| nth_run_alarms(s, App::passing(0.9), 10)),
    case("The drop that the gate calls detectable", 2_000, 0.7..=0.95, |s| detectable_is_caught(s, App::passing(0.9))),
    case("The same, recorded", 2_000, 0.7..=0.95, |s| detectable_is_caught(s, App::passing(0.9).recorded())),
    case("The same, from a pass rate of 1", 2_000, 0.7..=1.0, |s| detectable_is_caught(s, App::passing(1.0))),
];

#[rustfmt::skip]
const SCHEDULED: &[Scenario] = &[
    case("No change, on any of 30 nights", 1_000, 0.0..=0.02, |s| month_alarms(s, App::passing(0.9))),
    case("The same, pass rate of 0.5", 1_000, 0.0..=0.02, |s| month_alarms(s, App::passing(0.5))),
    case("The same, pass rate of 0.98", 1_000, 0.0..=0.02, |s| month_alarms(s, App::passing(0.98))),
    case("The same, recorded", 1_000, 0.0..=0.02, |s| month_alarms(s, App::passing(0.9).recorded())),
    case("0.90 falls to 0.75 after six nights, within three", 1_000, 0.9..=1.0, |s| change_alarms(s, App::passing(0.9), &[0.75; 3])),
    case("The same fall, recorded", 1_000, 0.7..=1.0, |s| change_alarms(s, App::passing(0.9).recorded(), &[0.75; 3])),
    case("0.90 loses 0.01 a night, within twenty", 1_000, 0.95..=1.0, |s| change_alarms(s, App::passing(0.9), &Vec::from_iter((1..=20).map(|night| 0.9 - 0.01 * f64::from(night))))),
    case("0.70 rises to 0.90 for six nights and falls back, within three", 1_000, 0.9..=1.0, |s| change_alarms(s, App::passing(0.7), &[0.9, 0.9, 0.9, 0.9, 0.9, 0.9, 0.7, 0.7, 0.7])),
];

#[rustfmt::skip]
const EARLY_STOP: &[Scenario] = &[
    case("No change, stops at all", 5_000, 0.0..=0.05, |s| stops_within(s, 2_000, 0.0, 0.05)),
    case("0.3 SD drop, stops within 5% of the rows", 5_000, 0.2..=1.0, |s| stops_within(s, 100, 0.24, 0.025)),
    case("0.3 SD drop, stops within 7.5%", 5_000, 0.5..=1.0, |s| stops_within(s, 150, 0.24, 0.025)),
    case("0.3 SD drop, stops within 15%", 5_000, 0.5..=1.0, |s| stops_within(s, 300, 0.24, 0.025)),
    case("0.3 SD drop in one of three metrics, stops within 15%", 5_000, 0.5..=1.0, |s| stops_within(s, 300, 0.24, 0.025 / 3.0)),
];

#[rustfmt::skip]
const DRIFT: &[Scenario] = &[
    case("No change in 1,000 windows, ratings, reference of 100", 1_000, 0.0..=0.01, |s| false_drift(s, RATINGS, 100)),
    case("No change in 1,000 windows, ratings, reference of 1,000", 1_000, 0.0..=0.01, |s| false_drift(s, RATINGS, 1_000)),
    case("No change in 1,000 windows, pass rate of 0.98, reference of 200", 1_000, 0.0..=0.01, |s| false_drift(s, PASSES, 200)),
    case("No change in 1,000 windows, log-normal latency, reference of 200", 1_000, 0.0..=0.01, |s| false_drift(s, LATENCY, 200)),
    case("1 SD drop, in the first window, reference of 1,000", 1_000, 0.95..=1.0, |s| drift_found(s, 1_000, 0.8, 1)),
    case("0.5 SD drop, within 3 windows, reference of 1,000", 1_000, 0.9..=1.0, |s| drift_found(s, 1_000, 0.4, 3)),
    case("0.3 SD drop, within 10 windows, reference of 1,000", 1_000, 0.8..=1.0, |s| drift_found(s, 1_000, 0.24, 10)),
    case("1 SD drop, within 2 windows, reference of 100", 1_000, 0.9..=1.0, |s| drift_found(s, 100, 0.8, 2)),
    case("0.5 SD drop, within 10 windows, reference of 100", 1_000, 0.3..=1.0, |s| drift_found(s, 100, 0.4, 10)),
    case("A recovery is announced while scores slide by 0.5 SD over 200 windows", 1_000, 0.0..=0.01, recovers_in_a_decline),
    case("A true recovery is announced within 6 windows", 1_000, 0.9..=1.0, |s| recovery_found(s, 6)),
];

/// A case in which nothing changes, and one trial's extra calls as a share of its ordinary ones.
pub type ExtraCalls = (&'static str, fn(&mut Source) -> f64);

#[rustfmt::skip]
pub const EXTRA_CALLS: [ExtraCalls; 6] = [
    ("2 equal variants", |s| extra_calls_of_variants(s, App::passing(0.9), 2)),
    ("2 equal variants, pass rate of 0.5", |s| extra_calls_of_variants(s, App::passing(0.5), 2)),
    ("16 equal variants", |s| extra_calls_of_variants(s, App::passing(0.9), 16)),
    ("30 nights", |s| extra_calls_of_month(s, App::passing(0.9))),
    ("30 nights, pass rate of 0.98", |s| extra_calls_of_month(s, App::passing(0.98))),
    ("30 nights, 30 rows", |s| extra_calls_of_month(s, App::passing(0.9).on_rows(30))),
];

pub fn mean_of(trial: fn(&mut Source) -> f64, trials: u64) -> f64 {
    (0..trials).into_par_iter().map(|seed| trial(&mut Source::new(seed))).sum::<f64>()
        / trials as f64
}
