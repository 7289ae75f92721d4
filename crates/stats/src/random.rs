//! Seeded randomness, and work that is split the same way on any number of threads.

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;

/// A named algorithm, so that a recorded seed means the same on every platform.
pub(crate) fn generator(seed: u64) -> Xoshiro256PlusPlus {
    Xoshiro256PlusPlus::seed_from_u64(seed)
}

/// A seed for each of `count` independent pieces of work.
pub(crate) fn seeds(count: usize, seed: u64) -> Vec<u64> {
    let mut source = generator(seed);
    (0..count).map(|_| source.next_u64()).collect()
}

/// The numbers below `count`, in random order.
pub fn shuffled(count: usize, seed: u64) -> Vec<usize> {
    let mut order: Vec<usize> = (0..count).collect();
    order.shuffle(&mut generator(seed));
    order
}

/// Runs `count` tasks and keeps their order. A job of few `additions` starts no threads.
pub(crate) fn run_tasks<T: Send>(
    count: usize,
    additions: usize,
    task: impl Fn(usize) -> T + Sync + Send,
) -> Vec<T> {
    if count == 1 || additions < 2_000_000 {
        (0..count).map(task).collect()
    } else {
        (0..count).into_par_iter().map(task).collect()
    }
}
