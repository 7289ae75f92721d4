//! Sums over random subsets of units: the inner loop of every paired test.
//!
//! A random 64-bit word says which units of a block of 64 are flipped. Each of its bytes indexes a
//! table of the 256 sums that eight units can form, so one addition does the work of eight. A
//! block's tables stay in cache while every draw uses them.

use std::array;

use rand::Rng;

use crate::basics::add;
use crate::random::{generator, run_tasks, seeds};

/// Random sign vectors in a test.
pub(crate) const DRAWS: usize = 9_999;
/// Up to this many changed units, every sign vector is tried.
pub(crate) const MAX_EXACT: usize = 13;

const BLOCK: usize = u64::BITS as usize;
const MIN_BLOCKS_PER_TASK: usize = 32;
/// Fixed, so that the order of additions does not depend on the number of threads.
const MAX_TASKS: usize = 32;

/// A set of sign vectors. The one that flips nothing is the observed data, and is not among them.
pub(crate) struct Signs {
    pub units: usize,
    pub draws: usize,
    /// The leading units whose signs count through every combination, as a mask.
    enumerated: u64,
    block_seeds: Vec<u64>,
}

impl Signs {
    /// With [`MAX_EXACT`] or fewer `changed` units, the caller puts those first. They then take
    /// each combination equally often, so p is exact even if unchanged units get random signs.
    pub fn new(units: usize, changed: usize, seed: u64) -> Self {
        let exact = units.min(MAX_EXACT);
        let (draws, enumerated) =
            if changed <= MAX_EXACT { ((1 << exact) - 1, (1 << exact) - 1) } else { (DRAWS, 0) };
        Signs { units, draws, enumerated, block_seeds: seeds(units.div_ceil(BLOCK), seed) }
    }

    /// From `width` values for each unit, `width` sums over the flipped units for each draw.
    pub fn flipped_sums(&self, values: &[f64], width: usize) -> Vec<f64> {
        let mut sums = vec![0.0; self.draws * width];
        let mut first = 0;
        while first < width {
            let columns = Columns { values, width, first };
            first += match width - first {
                1 => self.sum_columns::<1>(columns, &mut sums),
                2 => self.sum_columns::<2>(columns, &mut sums),
                _ => self.sum_columns::<4>(columns, &mut sums),
            };
        }
        sums
    }

    /// Sums `LANES` columns side by side, which the compiler turns into vector additions.
    fn sum_columns<const LANES: usize>(&self, columns: Columns, sums: &mut [f64]) -> usize {
        let blocks = self.block_seeds.len();
        let per_task = blocks.div_ceil(MAX_TASKS).max(MIN_BLOCKS_PER_TASK);
        let parts = run_tasks(blocks.div_ceil(per_task), self.units / 8 * self.draws, |task| {
            let mut part = vec![[0.0; LANES]; self.draws];
            let mut tables = Box::new([[[0.0; LANES]; 256]; 8]);
            for block in task * per_task..blocks.min((task + 1) * per_task) {
                for (byte, table) in tables.iter_mut().enumerate() {
                    columns.tabulate(block * BLOCK + byte * 8, table);
                }
                self.add_block(block, &tables, &mut part);
            }
            part
        });
        for part in parts {
            for (sums, lanes) in sums.chunks_exact_mut(columns.width).zip(part) {
                add(&mut sums[columns.first..], &lanes);
            }
        }
        LANES
    }

    fn add_block<const LANES: usize>(
        &self,
        block: usize,
        tables: &[[[f64; LANES]; 256]; 8],
        sums: &mut [[f64; LANES]],
    ) {
        let mut source = generator(self.block_seeds[block]);
        let enumerated = if block == 0 { self.enumerated } else { 0 };
        for (sum, draw) in sums.iter_mut().zip(1_u64..) {
            let flips = (source.next_u64() & !enumerated) | (draw & enumerated);
            let part = |byte: usize| tables[byte][usize::from((flips >> (8 * byte)) as u8)];
            let low = plus(plus(part(0), part(1)), plus(part(2), part(3)));
            let high = plus(plus(part(4), part(5)), plus(part(6), part(7)));
            *sum = plus(*sum, plus(low, high));
        }
    }
}

/// The columns from `first` on, of a table with `width` values for each unit.
#[derive(Clone, Copy)]
struct Columns<'a> {
    values: &'a [f64],
    width: usize,
    first: usize,
}

impl Columns<'_> {
    /// Fills in the sum of each subset of the eight units from `start`. Past an edge are zeros.
    fn tabulate<const LANES: usize>(self, start: usize, table: &mut [[f64; LANES]; 256]) {
        for bit in 0..8 {
            let at = (start + bit) * self.width;
            let row = self.values.get(at + self.first..at + self.width).unwrap_or_default();
            let unit = array::from_fn(|lane| row.get(lane).copied().unwrap_or(0.0));
            let (without, with) = table.split_at_mut(1 << bit);
            for (with, without) in with.iter_mut().zip(without) {
                *with = plus(*without, unit);
            }
        }
    }
}

#[inline(always)]
fn plus<const LANES: usize>(left: [f64; LANES], right: [f64; LANES]) -> [f64; LANES] {
    array::from_fn(|lane| left[lane] + right[lane])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_give_the_sums_of_a_plain_loop_at_any_width() {
        let units = BLOCK * MIN_BLOCKS_PER_TASK + 11;
        let signs = Signs { draws: 20, ..Signs::new(units, units, 7) };
        for width in 1..=7 {
            let values: Vec<f64> = (0..units * width).map(|at| (at * at % 101) as f64).collect();
            let mut expected = vec![0.0; signs.draws * width];
            for (block, &seed) in values.chunks(BLOCK * width).zip(&signs.block_seeds) {
                let mut source = generator(seed);
                for sums in expected.chunks_mut(width) {
                    let flips = source.next_u64();
                    let rows = block.chunks(width).enumerate();
                    rows.filter(|(bit, _)| flips >> bit & 1 == 1)
                        .for_each(|(_, row)| add(sums, row));
                }
            }
            assert_eq!(signs.flipped_sums(&values, width), expected);
        }
    }

    #[test]
    fn few_units_give_every_subset_once() {
        let sums = Signs::new(3, 3, 0).flipped_sums(&[1.0, 2.0, 4.0], 1);
        assert_eq!(sums, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]);
    }
}
