//! One gate's scores, reduced to what its test and its explanation need.

use std::collections::BTreeMap;

use super::{MAX_MISSING, too_many_missing};
use crate::basics::{Groups, Scale, Units, add, change, worsening};
use crate::corpus::{self, Formula};
use crate::power::Noise;
use crate::quantile::quantile;
use crate::values::Values;

/// More units than this are dealt into blocks, which bounds the cost of a draw.
const MAX_BLOCKS: usize = 512;

/// A limit on how much worse a candidate may be than its baseline.
#[derive(Clone, Copy)]
pub struct DropGate<'a> {
    /// Each side's tries. All tries of all gates of a run list the same rows in the same order.
    pub baseline: &'a [&'a dyn Values],
    /// A row counts only if the first try scored it.
    pub candidate: &'a [&'a dyn Values],
    pub statistic: Statistic<'a>,
    pub higher_is_better: bool,
    pub scale: Option<Scale>,
    /// The rows that the gate is about, or `None` for all. Any that lacks a side counts as unpaired.
    pub included: Option<&'a [bool]>,
    pub max_drop: f64,
}

/// How rows become one figure.
#[derive(Clone, Copy)]
pub enum Statistic<'a> {
    Mean,
    /// The values are counts.
    Corpus(&'a Formula),
    /// From 0 to 1.
    Quantile(f64),
}

/// The rows of one block that have the same numbers of tries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CellKey {
    pub block: usize,
    pub baseline_tries: usize,
    pub candidate_tries: usize,
}

/// For each cell in which some tries differ, each try's summed loss: the baseline's, then the
/// candidate's. A higher loss is worse.
pub(super) type Cells = BTreeMap<CellKey, Vec<f64>>;

pub(super) struct Evidence {
    pub rows: usize,
    pub unpaired: usize,
    /// The paired rows, or their groups where rows are grouped.
    pub units: usize,
    /// The baseline's figure and the candidate's, on the paired rows.
    pub figures: Option<(f64, f64)>,
    /// The worsening that is put to the test. With many unpaired rows, the least that it can be.
    pub drop: Option<f64>,
    /// The width of the scale, or else the size of the scores.
    pub span: f64,
    pub noise: Noise,
    pub cells: Cells,
}

impl DropGate<'_> {
    /// Over all paired rows, included or not. `None` if there are none.
    pub(crate) fn noise(&self, groups: Groups) -> Option<Noise> {
        let rows = Vec::from_iter((0..self.candidate[0].rows()).filter(|row| self.is_paired(*row)));
        Some(Reader::new(self, &rows)?.noise(&rows, groups))
    }

    /// The figure of some runs on these rows, if it is defined.
    fn figure(&self, runs: &[&dyn Values], rows: &[usize]) -> Option<f64> {
        match self.statistic {
            Statistic::Mean => Some(totals(runs, rows, 1)[0] / rows.len() as f64),
            Statistic::Corpus(formula) => corpus::score(formula, &totals(runs, rows, self.width())),
            Statistic::Quantile(level) => quantile(&mut Vec::from_iter(scores(runs, rows)), level),
        }
    }

    fn width(&self) -> usize {
        self.baseline.iter().chain(self.candidate).map(|run| run.width()).max().unwrap_or(0)
    }

    fn is_paired(&self, row: usize) -> bool {
        self.candidate[0].has(row) && self.baseline.iter().any(|run| run.has(row))
    }
}

impl Evidence {
    pub fn gather(gate: &DropGate, groups: Groups, seed: u64) -> Evidence {
        let all_rows = gate.candidate[0].rows();
        let is_included = |row: &usize| gate.included.is_none_or(|included| included[*row]);
        let rows: Vec<usize> = (0..all_rows).filter(is_included).collect();
        let paired: Vec<usize> = rows.iter().copied().filter(|row| gate.is_paired(*row)).collect();
        let mut evidence = Evidence {
            rows: rows.len(),
            unpaired: rows.len() - paired.len(),
            units: Units::new(paired.iter().copied(), groups).count,
            figures: None,
            drop: None,
            span: 0.0,
            noise: Noise::default(),
            cells: Cells::new(),
        };
        let Some(reader) = Reader::new(gate, &paired) else { return evidence };
        let figures = gate.figure(gate.baseline, &paired).zip(gate.figure(gate.candidate, &paired));
        let Some(figures) = figures else { return evidence };
        let scale = gate.scale.filter(Scale::is_bounded);
        evidence.figures = Some(figures);
        evidence.span = scale.map_or_else(|| observed_span(gate, &paired, figures.0), Scale::width);
        evidence.noise = reader.noise(&paired, groups);

        let layout = Layout { all_rows, groups, seed };
        let sign = worsening(gate.higher_is_better);
        if !evidence.has_too_many_unpaired() {
            evidence.drop = Some(sign * change(figures.0, figures.1) + 0.0);
            evidence.cells = layout.cells(&paired, sign, |row, tries| reader.read(row, tries));
        } else if let (Statistic::Mean, Some(Scale(low, high))) = (gate.statistic, scale) {
            // Errors can depend on the answer, so the paired rows alone may show a drop that is not
            // there. One that survives filling each gap in the candidate's favour is real.
            let (worst, best) = if gate.higher_is_better { (low, high) } else { (high, low) };
            let filled = |row, tries: &mut Tries| {
                reader.read(row, tries);
                if tries.baseline.is_empty() {
                    tries.baseline.push(worst);
                }
                if tries.candidate.is_empty() {
                    tries.candidate.push(best);
                }
            };
            let mut tries = Tries::default();
            let moved = rows.iter().map(|&row| {
                filled(row, &mut tries);
                tries.difference()
            });
            evidence.drop = Some(sign * moved.sum::<f64>() / rows.len() as f64);
            evidence.cells = layout.cells(&rows, sign, filled);
        }
        evidence
    }

    pub fn has_too_many_unpaired(&self) -> bool {
        too_many_missing(self.unpaired, self.rows, MAX_MISSING)
    }

    /// The cells with each side's tries averaged into one, so that more tries are no more evidence.
    pub fn averaged_cells(&self) -> Cells {
        let mut cells = Cells::new();
        for (key, losses) in &self.cells {
            let (before, after) = losses.split_at(key.baseline_tries);
            let key = CellKey { baseline_tries: 1, candidate_tries: 1, ..*key };
            cells.entry(key).or_insert_with(|| vec![0.0; 2])[1] +=
                change(average(before), average(after));
        }
        cells.retain(|_, losses| losses[1] != 0.0);
        cells
    }

    /// Whether some unit gained at least half as much as any lost.
    pub fn has_clear_gain(&self) -> bool {
        let cells = self.averaged_cells();
        let worst = cells.values().map(|losses| losses[1]).fold(0.0, f64::max);
        cells.values().any(|losses| -losses[1] >= worst / 2.0)
    }

    /// Whether every unit that changed at all is worse in each try than in any of the baseline's.
    /// No test can then say more: what is short is the number of rows.
    pub fn is_consistent(&self) -> bool {
        !self.cells.is_empty() && self.cells.iter().all(|cell| is_apart(cell, 1.0))
    }

    /// Whether some unit is worse in each try than in any of the baseline's.
    pub fn has_lasting_loss(&self) -> bool {
        self.cells.iter().any(|cell| is_apart(cell, 1.0))
    }

    /// Whether the tries of some unit that changed disagree, as those of a noisy application do.
    pub fn has_noise(&self) -> bool {
        self.cells.iter().any(|cell| !is_apart(cell, 1.0) && !is_apart(cell, -1.0))
    }
}

/// Whether each of the candidate's losses is above each of the baseline's, or for a negative `sign` below.
fn is_apart((key, losses): (&CellKey, &Vec<f64>), sign: f64) -> bool {
    let (before, after) = losses.split_at(key.baseline_tries);
    after.iter().all(|after| before.iter().all(|before| sign * after > sign * before))
}

fn observed_span(gate: &DropGate, rows: &[usize], figure: f64) -> f64 {
    if matches!(gate.statistic, Statistic::Corpus(_)) {
        return figure.abs();
    }
    let (mut low, mut high) = (f64::MAX, f64::MIN);
    for score in scores(gate.baseline, rows).chain(scores(gate.candidate, rows)) {
        (low, high) = (low.min(score), high.max(score));
    }
    (high - low).max(figure.abs())
}

fn scores<'a>(runs: &'a [&dyn Values], rows: &'a [usize]) -> impl Iterator<Item = f64> + 'a {
    runs.iter().flat_map(|run| rows.iter().filter_map(|&row| run.score(row)))
}

/// One row's values on each side.
#[derive(Default)]
struct Tries {
    baseline: Vec<f64>,
    candidate: Vec<f64>,
    /// Room for one try's counts.
    counts: Vec<f64>,
}

impl Tries {
    fn difference(&self) -> f64 {
        change(average(&self.baseline), average(&self.candidate))
    }
}

fn average(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Turns a try of a row into one number whose mean moves with the figure, so that one test serves
/// all statistics. It treats both sides alike, which keeps that test exact.
struct Reader<'a> {
    gate: &'a DropGate<'a>,
    /// For a corpus score, what one more of each count adds to it, times the number of rows.
    slopes: Vec<f64>,
    /// For a quantile, its value over both sides.
    cut: f64,
}

impl<'a> Reader<'a> {
    /// `None` without rows.
    fn new(gate: &'a DropGate<'a>, rows: &[usize]) -> Option<Self> {
        if rows.is_empty() {
            return None;
        }
        let mut reader = Reader { gate, slopes: Vec::new(), cut: 0.0 };
        let both = [gate.baseline, gate.candidate].concat();
        match gate.statistic {
            Statistic::Mean => {}
            Statistic::Corpus(formula) => {
                reader.slopes = slopes(formula, &totals(&both, rows, gate.width()), rows.len())
            }
            Statistic::Quantile(_) => reader.cut = gate.figure(&both, rows)?,
        }
        Some(reader)
    }

    fn read(&self, row: usize, tries: &mut Tries) {
        let Tries { baseline, candidate, counts } = tries;
        let mut value = |run: &&dyn Values| {
            let score = run.score(row)?;
            Some(match self.gate.statistic {
                Statistic::Mean => score,
                Statistic::Corpus(_) => {
                    counts.clear();
                    counts.resize(self.slopes.len(), 0.0);
                    run.add_to(row, counts);
                    counts.iter().zip(&self.slopes).map(|(count, slope)| count * slope).sum()
                }
                Statistic::Quantile(_) => f64::from(score.total_cmp(&self.cut) as i8),
            })
        };
        baseline.clear();
        baseline.extend(self.gate.baseline.iter().filter_map(&mut value));
        candidate.clear();
        candidate.extend(self.gate.candidate.iter().filter_map(value));
    }

    /// Of the first try against the baseline. For a quantile, that of the mean stands in.
    fn noise(&self, rows: &[usize], groups: Groups) -> Noise {
        let of_mean = DropGate { statistic: Statistic::Mean, ..*self.gate };
        let of_mean = Reader { gate: &of_mean, slopes: Vec::new(), cut: 0.0 };
        let is_quantile = matches!(self.gate.statistic, Statistic::Quantile(_));
        let (reader, mut tries) = (if is_quantile { &of_mean } else { self }, Tries::default());
        let pairs = rows.iter().map(|&row| {
            reader.read(row, &mut tries);
            (average(&tries.baseline), tries.candidate[0])
        });
        Noise::of(pairs, &Units::new(rows.iter().copied(), groups))
    }
}

/// The sums over `rows` of each row's average over the runs that have it.
fn totals(runs: &[&dyn Values], rows: &[usize], width: usize) -> Vec<f64> {
    let (mut totals, mut of_row) = (vec![0.0; width], vec![0.0; width]);
    for &row in rows {
        of_row.fill(0.0);
        let mut tries = 0.0;
        for run in runs.iter().filter(|run| run.has(row)) {
            run.add_to(row, &mut of_row);
            tries += 1.0;
        }
        for sum in &mut of_row {
            *sum /= tries;
        }
        add(&mut totals, &of_row);
    }
    totals
}

fn slopes(formula: &Formula, totals: &[f64], rows: usize) -> Vec<f64> {
    let slope = |at: usize| {
        let step = 1e-5 * totals[at].abs();
        let score = |by: f64| {
            let mut moved = totals.to_vec();
            moved[at] += by;
            corpus::score(formula, &moved)
        };
        Some(rows as f64 * (score(step)? - score(-step)?) / (2.0 * step))
    };
    (0..totals.len()).map(|at| slope(at).filter(|slope| slope.is_finite()).unwrap_or(0.0)).collect()
}

/// How a run's rows fall into blocks. It is the same for all its gates.
struct Layout<'a> {
    all_rows: usize,
    groups: Groups<'a>,
    seed: u64,
}

impl Layout<'_> {
    fn cells(&self, rows: &[usize], sign: f64, read: impl Fn(usize, &mut Tries)) -> Cells {
        let units = Units::new(0..self.all_rows, self.groups);
        let blocks = units.clone().in_blocks(MAX_BLOCKS, self.seed);
        let mut tries = Tries::default();
        // A group's rows move together, so each uses only as many tries as all of them have.
        let mut shared = vec![(usize::MAX, usize::MAX); self.groups.map_or(0, |_| units.count)];
        if self.groups.is_some() {
            for &row in rows {
                read(row, &mut tries);
                let (before, after) = &mut shared[units.of(row)];
                (*before, *after) =
                    (tries.baseline.len().min(*before), tries.candidate.len().min(*after));
            }
        }
        let mut cells = Cells::new();
        for &row in rows {
            read(row, &mut tries);
            if let Some(&(before, after)) = shared.get(units.of(row)) {
                tries.baseline.truncate(before);
                tries.candidate.truncate(after);
            }
            let (baseline_tries, candidate_tries) = (tries.baseline.len(), tries.candidate.len());
            let moves = tries.baseline.iter().chain(&tries.candidate);
            let moves = moves.map(|&value| sign * change(tries.baseline[0], value));
            if moves.clone().all(|moved| moved == 0.0) {
                continue;
            }
            let key = CellKey { block: blocks.of(row), baseline_tries, candidate_tries };
            let losses =
                cells.entry(key).or_insert_with(|| vec![0.0; baseline_tries + candidate_tries]);
            for (loss, moved) in losses.iter_mut().zip(moves) {
                // Moves that cancel within a group leave exactly zero.
                *loss = change(-moved, *loss);
            }
        }
        cells.retain(|_, losses| losses.iter().any(|&loss| loss != 0.0));
        cells
    }
}
