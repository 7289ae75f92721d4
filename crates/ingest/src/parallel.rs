//! Parallel work on a stream, in order and in bounded memory.

use std::collections::VecDeque;
use std::sync::mpsc;

/// More items in flight would cost memory and gain nothing, even on a large machine.
const MOST_IN_FLIGHT: usize = 12;

/// Runs `work` on each item in the rayon pool, and gives the results to `consume` in order, on
/// this thread. The first error in that order ends it. Call it from outside the pool.
pub fn map_ordered<T: Send, U: Send, E: Send>(
    items: impl IntoIterator<Item = Result<T, E>>,
    work: impl Fn(T) -> Result<U, E> + Sync,
    mut consume: impl FnMut(U) -> Result<(), E>,
) -> Result<(), E> {
    let window = (rayon::current_num_threads() + 2).min(MOST_IN_FLIGHT);
    let work = &work;
    rayon::in_place_scope_fifo(|scope| {
        let mut pending = VecDeque::<mpsc::Receiver<Result<U, E>>>::new();
        // A worker that panics sends nothing, and the scope raises its panic.
        let mut consume_from = |receiver: mpsc::Receiver<Result<U, E>>| match receiver.recv() {
            Ok(result) => consume(result?),
            Err(mpsc::RecvError) => Ok(()),
        };
        for item in items {
            let (sender, receiver) = mpsc::sync_channel(1);
            let is_last = item.is_err();
            scope.spawn_fifo(move |_| drop(sender.send(item.and_then(work))));
            pending.push_back(receiver);
            if is_last {
                break;
            }
            if pending.len() >= window {
                pending.pop_front().map_or(Ok(()), &mut consume_from)?;
            }
        }
        pending.into_iter().try_for_each(consume_from)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_keep_their_order_and_the_earliest_error_wins() {
        let mut seen = Vec::new();
        let items = (0..100).map(|n| if n == 52 { Err(n) } else { Ok(n) });
        let work = |n| if n == 50 { Err(n) } else { Ok(n * 2) };
        let ended = map_ordered(items, work, |n| {
            seen.push(n);
            Ok(())
        });
        assert_eq!(ended, Err(50));
        assert_eq!(seen, (0..50).map(|n| n * 2).collect::<Vec<_>>());
    }
}
