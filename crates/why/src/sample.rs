//! The rows that experiments draw on, and the order in which they are asked.

/// One look at a question takes a try of each fallen row, within these limits.
const FEWEST_TRIES: usize = 12;
const MOST_TRIES: usize = 32;
/// The rows that count as fallen carry at least this much of all the falling.
const CARRIED: f64 = 0.85;

/// A row's stored scores, turned so that higher is better.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pair {
    /// Its number in the run.
    pub row: usize,
    pub before: f64,
    pub after: f64,
}

/// One asking of a row. Tries with different numbers are independent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Try {
    pub row: usize,
    pub number: usize,
}

/// The rows that both runs have, by how they moved. Each list is shuffled.
#[derive(Default)]
pub(crate) struct Sample {
    pub fallen: Vec<Pair>,
    /// They show how often chance alone moves a row as far.
    pub risen: Vec<Pair>,
    /// Those of the others that have room to fall.
    pub steady: Vec<Pair>,
    /// The drop that the rise of other rows does not offset, for each fallen row.
    pub net_drop: f64,
}

impl Pair {
    pub fn fall(self) -> f64 {
        self.before - self.after
    }

    pub fn high(self) -> f64 {
        self.before.max(self.after)
    }
}

impl Sample {
    /// `worst` is the lowest score that there can be.
    pub fn new(pairs: &[Pair], worst: f64, seed: u64) -> Sample {
        let mut falls =
            Vec::from_iter(pairs.iter().map(|pair| pair.fall()).filter(|fall| *fall > 1e-9));
        falls.sort_by(|a, b| b.total_cmp(a));
        // Small wobbles of a continuous score would crowd out the rows that matter.
        let (all, mut carried) = (falls.iter().sum::<f64>(), 0.0);
        let is_enough = |fall: &f64| {
            carried += fall;
            carried >= CARRIED * all
        };
        let Some(least) = falls.into_iter().find(is_enough).map(|least| least * (1.0 - 1e-9))
        else {
            return Sample::default();
        };
        let mut sample = Sample::default();
        for pair in evalpipe_stats::shuffled(pairs.len(), seed).into_iter().map(|at| pairs[at]) {
            if pair.fall() >= least {
                sample.fallen.push(pair);
            } else if -pair.fall() >= least {
                sample.risen.push(pair);
            } else if pair.after - worst >= least {
                sample.steady.push(pair);
            }
        }
        let moved = sample.fallen.iter().chain(&sample.risen).map(|pair| pair.fall());
        sample.net_drop = moved.sum::<f64>() / sample.fallen.len() as f64;
        sample
    }

    /// How many tries each look at a question adds.
    pub fn look_size(&self) -> usize {
        self.fallen.len().clamp(FEWEST_TRIES, MOST_TRIES)
    }

    pub fn mean_fall(&self) -> f64 {
        self.fallen.iter().map(|pair| pair.fall()).sum::<f64>() / self.fallen.len() as f64
    }
}

/// `count` tries that take the rows in turn. The first round has the number `first`.
pub(crate) fn in_turn(rows: &[Pair], count: usize, first: usize) -> Vec<Try> {
    let numbered =
        |(at, pair): (usize, &Pair)| Try { row: pair.row, number: first + at / rows.len() };
    rows.iter().cycle().take(count).enumerate().map(numbered).collect()
}
