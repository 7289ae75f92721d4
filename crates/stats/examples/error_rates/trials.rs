//! One trial of each simulation.

use evalpipe_stats::*;

use super::synthetic::*;

const ROWS: usize = 100;
const UNCHANGED: f64 = 0.0;

fn covers(ci: Option<Interval>, truth: f64) -> bool {
    ci.is_some_and(|ci| ci.contains(truth))
}

fn group_numbers(groups: usize, size: usize) -> Vec<u32> {
    (0..groups * size).map(|row| (row / size) as u32).collect()
}

/// Standard normal values that are correlated 0.5 within each group.
fn grouped_noise(source: &mut Source, groups: usize, size: usize) -> Vec<f64> {
    let shared: Vec<f64> = source.normals(groups).iter().flat_map(|&x| vec![x; size]).collect();
    source.correlated(&shared, 0.5)
}

/// A continuous baseline and candidate with standard deviation 1, correlated 0.6.
fn continuous_runs(source: &mut Source, groups: usize, size: usize, drop: f64) -> [Column; 2] {
    let difficulty = source.normals(groups * size);
    [UNCHANGED, drop].map(|drop| {
        let rows = difficulty.iter().zip(grouped_noise(source, groups, size));
        rows.map(|(row, noise)| Some(0.6_f64.sqrt() * row + 0.4_f64.sqrt() * noise - drop))
            .collect()
    })
}

pub fn pass_rate_covers(source: &mut Source, groups: usize, size: usize) -> bool {
    let scores: Column = (0..groups).flat_map(|_| vec![Some(source.pass(0.95)); size]).collect();
    covers(estimate(&scores, Kind::PassFail, Some(&group_numbers(groups, size))).unwrap().ci, 0.95)
}

pub fn skewed_ratings_cover(source: &mut Source) -> bool {
    let mut rating = || 5.0 - source.pass(0.1) * (1.0 + 4.0 * source.uniform()).floor();
    let scores: Column = (0..50).map(|_| Some(rating())).collect();
    covers(estimate(&scores, Kind::Rating(ONE_TO_FIVE), None).unwrap().ci, 4.75)
}

pub fn mean_covers(source: &mut Source, groups: usize, size: usize) -> bool {
    let scores: Column = grouped_noise(source, groups, size).into_iter().map(Some).collect();
    covers(estimate(&scores, Kind::Continuous, Some(&group_numbers(groups, size))).unwrap().ci, 0.0)
}

pub fn difference_covers(source: &mut Source, groups: usize, size: usize) -> bool {
    let [baseline, candidate] = continuous_runs(source, groups, size, 0.3);
    let metric = Paired { scale: None, ..rating_metric(&baseline, &candidate) };
    covers(compare(&metric, Some(&group_numbers(groups, size)), source.seed()).unwrap().ci, -0.3)
}

pub fn bleu_difference_covers(source: &mut Source, rows: usize) -> bool {
    let runs = [0.8, 0.7].map(|chance| source.bleu_run(rows, chance));
    let found =
        compare(&bleu_metric(&as_counts(&runs[0]), &as_counts(&runs[1])), None, source.seed());
    // An n-gram matches with the n-th power of a word's chance, and the orders average 2.5.
    covers(found.unwrap().ci, 100.0 * (0.7_f64.powf(2.5) - 0.8_f64.powf(2.5)))
}

pub fn kappa_covers(source: &mut Source) -> bool {
    // A judge that copies the label 60% of the time, and else guesses, has a kappa of 0.6.
    let any = |source: &mut Source| Some((1.0 + 5.0 * source.uniform()).floor());
    let human: Column = (0..ROWS).map(|_| any(source)).collect();
    let judge = |&label| if source.uniform() < 0.6 { label } else { any(source) };
    let judge: Column = human.iter().map(judge).collect();
    covers(agreement(&human, &judge, source.seed()).unwrap().kappa_ci, 0.6)
}

pub fn corrected_mean_covers(source: &mut Source) -> bool {
    let quality = source.normals(1_000);
    let (mut human, judge) = (source.ratings(&quality, 0.2), source.ratings(&quality, -0.5));
    human[ROWS..].fill(None);
    covers(corrected_mean(&human, &judge).unwrap().ci, 3.0)
}

fn gate(metric: Paired) -> Gate {
    Gate { metric, included: None, max_drop: 0.0 }
}

fn any_fails(source: &mut Source, gates: &[Gate], groups: Groups) -> bool {
    let results = check_drops(gates, groups, Policy::DEFAULT, source.seed());
    results.iter().any(|result| result.reason.outcome() == Outcome::Failed)
}

/// An application that is rated on independent metrics, with a baseline that stays fixed.
struct Application {
    difficulty: Vec<Vec<f64>>,
    baseline: Vec<Column>,
}

impl Application {
    fn new(source: &mut Source, metrics: usize) -> Self {
        let difficulty: Vec<Vec<f64>> = (0..metrics).map(|_| source.normals(ROWS)).collect();
        let baseline = difficulty.iter().map(|rows| source.ratings(rows, UNCHANGED)).collect();
        Application { difficulty, baseline }
    }

    /// Runs it with a drop in the first metric.
    fn run(&self, source: &mut Source, drop: f64) -> Vec<Outcome> {
        let drops = [drop].into_iter().chain(std::iter::repeat(UNCHANGED));
        let run: Vec<Column> = self
            .difficulty
            .iter()
            .zip(drops)
            .map(|(rows, drop)| source.ratings(rows, drop))
            .collect();
        let pairs = self.baseline.iter().zip(&run);
        let gates: Vec<Gate> = pairs.map(|(old, new)| gate(rating_metric(old, new))).collect();
        check_drops(&gates, None, Policy::DEFAULT, source.seed())
            .iter()
            .map(|gate| gate.reason.outcome())
            .collect()
    }
}

/// With a drop, only the gate of the metric that fell counts.
fn alarms(outcomes: &[Outcome], drop: f64) -> bool {
    (if drop == UNCHANGED { outcomes } else { &outcomes[..1] }).contains(&Outcome::Failed)
}

pub fn ratings_fail(source: &mut Source, metrics: usize, drop: f64) -> bool {
    alarms(&Application::new(source, metrics).run(source, drop), drop)
}

pub fn continuous_fail(source: &mut Source, groups: usize, size: usize, drop: f64) -> bool {
    let runs = [drop, UNCHANGED, UNCHANGED].map(|drop| continuous_runs(source, groups, size, drop));
    let gates =
        runs.each_ref().map(|[old, new]| gate(Paired { scale: None, ..rating_metric(old, new) }));
    let groups = group_numbers(groups, size);
    let results = check_drops(&gates, Some(&groups), Policy::DEFAULT, source.seed());
    alarms(&results.iter().map(|gate| gate.reason.outcome()).collect::<Vec<_>>(), drop)
}

pub fn mixed_gates_fail(source: &mut Source) -> bool {
    let difficulty = source.normals(40);
    let ratings = [(); 2].map(|()| source.ratings(&difficulty, UNCHANGED));
    let sentences = [(); 2].map(|()| source.bleu_run(40, 0.7));
    let counts = sentences.each_ref().map(|run| as_counts(run));
    let slice: Vec<bool> = (0..40).map(|row| row % 2 == 0).collect();
    let rating = gate(rating_metric(&ratings[0], &ratings[1]));
    let sliced = Gate { included: Some(&slice), ..rating };
    any_fails(source, &[gate(bleu_metric(&counts[0], &counts[1])), rating, sliced], None)
}

pub fn biased_outage_fails(source: &mut Source) -> bool {
    let difficulty = source.normals(5 * ROWS);
    let [baseline, mut candidate] = [(); 2].map(|()| source.ratings(&difficulty, UNCHANGED));
    for score in &mut candidate {
        *score = score.filter(|&score| score < 4.0 || source.uniform() < 0.5);
    }
    any_fails(source, &[gate(rating_metric(&baseline, &candidate))], None)
}

pub fn stops_within(source: &mut Source, rows: usize, drop: f64, alpha: f64) -> bool {
    let difficulty = source.normals(rows);
    let [baseline, candidate] = [UNCHANGED, drop].map(|drop| source.ratings(&difficulty, drop));
    let mut test = EarlyStop::new(ONE_TO_FIVE, true, 0.0, alpha).unwrap();
    baseline.into_iter().zip(candidate).any(|(baseline, candidate)| test.push(baseline, candidate))
}

/// A source of production scores, with their scale and whether higher is better.
pub struct Stream(fn(&mut Source) -> f64, Option<Scale>, bool);

pub const RATINGS: Stream = Stream(|source| rating(source, UNCHANGED), Some(ONE_TO_FIVE), true);
pub const PASSES: Stream = Stream(|source| source.pass(0.98), Some(Scale(0.0, 1.0)), true);
pub const LATENCY: Stream = Stream(|source| source.normal().exp(), None, false);

impl Stream {
    fn take(&self, source: &mut Source, rows: usize) -> Vec<f64> {
        (0..rows).map(|_| self.0(source)).collect()
    }

    fn watch(&self, source: &mut Source, reference: usize) -> Drift {
        Drift::new(&self.take(source, reference), self.1, self.2, 0.05).unwrap()
    }
}

fn rating(source: &mut Source, drop: f64) -> f64 {
    to_rating(source.normal(), drop)
}

pub fn false_drift(source: &mut Source, stream: Stream, reference: usize) -> bool {
    let mut drift = stream.watch(source, reference);
    (0..1_000).any(|_| drift.push(&stream.take(source, ROWS)) == DriftStatus::Drifted)
}

/// The drop comes after 100 unchanged windows.
pub fn drift_found(source: &mut Source, reference: usize, drop: f64, windows: usize) -> bool {
    let mut drift = RATINGS.watch(source, reference);
    let mut alarms = |drop| {
        let window: Vec<f64> = (0..ROWS).map(|_| rating(source, drop)).collect();
        drift.push(&window) == DriftStatus::Drifted
    };
    !(0..100).any(|_| alarms(UNCHANGED)) && (0..windows).any(|_| alarms(drop))
}

/// The scores slide by 0.5 SD over 200 windows.
pub fn recovers_in_a_decline(source: &mut Source) -> bool {
    let mut drift = RATINGS.watch(source, 1_000);
    (0..200).any(|window| {
        let scores: Vec<f64> =
            (0..ROWS).map(|_| rating(source, 0.002 * f64::from(window))).collect();
        drift.push(&scores) == DriftStatus::Recovered
    })
}

/// After five windows that are 1 SD worse.
pub fn recovery_found(source: &mut Source, windows: usize) -> bool {
    let mut drift = RATINGS.watch(source, 1_000);
    let mut push = |drop| drift.push(&Vec::from_iter((0..ROWS).map(|_| rating(source, drop))));
    for _ in 0..5 {
        push(0.8);
    }
    (0..windows).any(|_| push(UNCHANGED) == DriftStatus::Recovered)
}
