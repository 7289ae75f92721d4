//! Spreading sequences over the cores, in batches without padding.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use rayon::ThreadPoolBuilder;

use crate::tokenizer::Sequence;

/// Enough tokens to pay for reading the weights, and few enough to stay in a core's cache.
const LARGEST_BATCH: usize = 384;
const SMALLEST_BATCH: usize = 48;

/// Calls `work` on batches of `sequences`, and gives its results in order.
///
/// Each core takes whole batches in a pool of its own. In a shared pool the kernels would split
/// every small product, and the caller, who holds the model's lock, could be handed work that
/// needs that lock.
pub(crate) fn spread<State: Default, T: Send>(
    sequences: &[&Sequence],
    work: impl Fn(&[&Sequence], &mut State) -> Vec<T> + Sync,
) -> Result<Vec<T>, String> {
    let cores = rayon::current_num_threads();
    let batches = divide(sequences, cores);
    let workers = cores.min(batches.len());
    let next = AtomicUsize::new(0);
    let take_batches = || {
        let (mut state, mut done) = (State::default(), Vec::new());
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(batch) = batches.get(index) else { return done };
            done.push((index, work(batch, &mut state)));
        }
    };
    let pools = (0..workers).map(|_| ThreadPoolBuilder::new().num_threads(cores / workers).build());
    let pools: Vec<_> = pools
        .collect::<Result<_, _>>()
        .map_err(|error| format!("cannot start a thread: {error}"))?;
    let mut done: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> =
            pools.iter().map(|pool| scope.spawn(|| pool.install(take_batches))).collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .flat_map(|done| done.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    done.sort_unstable_by_key(|(index, _)| *index);
    Ok(done.into_iter().flat_map(|(_, results)| results).collect())
}

/// Batches shrink towards the end, so that the cores finish together.
fn divide<'a>(mut rest: &'a [&'a Sequence], cores: usize) -> Vec<&'a [&'a Sequence]> {
    let mut remaining: usize = rest.iter().map(|sequence| sequence.len()).sum();
    let mut batches = Vec::new();
    while !rest.is_empty() {
        let wanted = (remaining / (2 * cores)).clamp(SMALLEST_BATCH, LARGEST_BATCH);
        let (mut count, mut tokens) = (0, 0);
        while count < rest.len() && tokens < wanted {
            tokens += rest[count].len();
            count += 1;
        }
        batches.push(&rest[..count]);
        rest = &rest[count..];
        remaining -= tokens;
    }
    batches
}
