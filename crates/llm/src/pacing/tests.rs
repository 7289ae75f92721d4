//! The pacer against simulated servers, in simulated time.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Pacer;

#[derive(Clone, Copy, Debug)]
enum Counting {
    Bucket,
    Fixed,
    Sliding,
}

#[derive(Clone, Copy, Debug)]
enum Hint {
    Honest,
    OneSecond,
    None,
}

/// Gives the wait until it would accept a request, or `None` if it accepts this one.
fn limiter(counting: Counting, limit: f64, window: f64) -> impl FnMut(f64) -> Option<f64> {
    let (mut allowance, mut updated, mut log) = (limit, 0.0, VecDeque::<f64>::new());
    move |now| {
        let rate = limit / window;
        let window_start = match counting {
            Counting::Bucket => {
                allowance = limit.min(allowance + (now - updated) * rate);
                updated = now;
                if allowance < 1.0 {
                    return Some((1.0 - allowance) / rate);
                }
                allowance -= 1.0;
                return None;
            }
            Counting::Fixed => (now / window).floor() * window,
            Counting::Sliding => now - window,
        };
        while log.front().is_some_and(|at| *at < window_start) {
            log.pop_front();
        }
        if log.len() as f64 >= limit {
            let oldest = if let Counting::Fixed = counting { window_start } else { log[0] };
            return Some(oldest + window - now);
        }
        log.push_back(now);
        None
    }
}

/// The seconds until `rows` requests were accepted, and the number refused.
fn simulate(rows: usize, hint: Hint, mut server: impl FnMut(f64) -> Option<f64>) -> (f64, usize) {
    const ROUND_TRIP: Duration = Duration::from_millis(3);
    let start = Instant::now();
    let (mut now, mut pacer) = (start, Pacer::new(start));
    let (mut accepted, mut refused, mut flying) = (0, 0, VecDeque::new());
    while accepted < rows {
        let busy = now + ROUND_TRIP;
        let due = match if flying.len() < 64 { pacer.admit(now, 1) } else { Err(busy) } {
            Ok(ticket) => {
                let wait = server((now - start).as_secs_f64());
                accepted += usize::from(wait.is_none());
                flying.push_back((now + ROUND_TRIP, ticket, wait));
                continue;
            }
            Err(due) => due,
        };
        let Some((at, ticket, wait)) = flying.pop_front_if(|(at, ..)| *at <= due) else {
            now = due;
            continue;
        };
        now = at;
        let Some(wait) = wait else {
            pacer.settle(ticket, 1, 1);
            continue;
        };
        refused += 1;
        let wait = match hint {
            Hint::Honest => Some(Duration::from_secs_f64(wait + 0.001)),
            Hint::OneSecond => Some(Duration::from_secs(1)),
            Hint::None => None,
        };
        pacer.throttled(now, ticket, wait);
    }
    ((now - start).as_secs_f64(), refused)
}

#[test]
fn unknown_limits_are_found_however_the_server_counts() {
    let limits =
        [(2, 1), (5, 1), (20, 1), (50, 1), (200, 1), (100, 10), (30, 60), (120, 60), (600, 60)];
    let mut misses = Vec::new();
    for counting in [Counting::Bucket, Counting::Fixed, Counting::Sliding] {
        for hint in [Hint::Honest, Hint::OneSecond, Hint::None] {
            for (limit, window) in limits.map(|(l, w)| (f64::from(l), f64::from(w))) {
                for rows in [200, 500, 2000] {
                    let (seconds, refused) = simulate(rows, hint, limiter(counting, limit, window));
                    let ratio = seconds / (rows as f64 / limit * window);
                    if ratio > 1.3 || refused * 5 >= rows {
                        misses.push(format!(
                            "{counting:?} {hint:?} {limit}/{window}s {rows} rows: {ratio:.2}x, {refused} refused"
                        ));
                    }
                }
            }
        }
    }
    assert!(misses.is_empty(), "{misses:#?}");
}

#[test]
fn refusals_that_have_nothing_to_do_with_rate_do_not_stall_the_run() {
    let mut misses = Vec::new();
    for (percent, allowed) in [(1, 20.0), (5, 40.0), (10, 60.0), (30, 250.0)] {
        for hint in [Hint::OneSecond, Hint::None] {
            for seed in 0..5 {
                let mut random = fastrand::Rng::with_seed(seed);
                let (seconds, _) =
                    simulate(1000, hint, |_| (random.u32(0..100) < percent).then_some(1.0));
                if seconds > allowed {
                    misses.push(format!("{percent}% {hint:?}: {seconds:.0} s"));
                }
            }
        }
    }
    assert!(misses.is_empty(), "{misses:#?}");
}

#[test]
fn a_limit_that_changes_is_followed() {
    for (before, after) in [(10.0, 100.0), (100.0, 10.0)] {
        let mut early = limiter(Counting::Bucket, before, 1.0);
        let mut late = limiter(Counting::Bucket, after, 1.0);
        let server = |now| if now < 10.0 { early(now) } else { late(now) };
        let (seconds, refused) = simulate(4000, Hint::OneSecond, server);
        let ideal = 10.0 + (4000.0 - 10.0 * before) / after;
        assert!(
            seconds < 1.3 * ideal && refused < 400,
            "{seconds} s of {ideal}, {refused} refused"
        );
    }
}

#[test]
fn configured_limits_space_requests_and_unused_tokens_are_returned() {
    let start = Instant::now();
    let mut pacer = Pacer::new(start);
    pacer.limit(Some(600.0), Some(6000.0));
    pacer.limit(Some(6000.0), None);
    let ticket = pacer.admit(start, 200).unwrap();
    assert_eq!(pacer.admit(start, 1).unwrap_err() - start, Duration::from_secs(2));
    pacer.settle(ticket, 200, 5);
    assert_eq!(pacer.admit(start, 1).unwrap_err() - start, Duration::from_millis(100));
}
