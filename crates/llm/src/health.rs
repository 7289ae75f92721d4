//! Whether to try a failed request again, and telling a bad row from a dead endpoint.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use evalpipe_providers::failure::{Cause, Failure};

use crate::HaltKind;

pub(crate) const ATTEMPTS: u32 = 8;

/// How long an endpoint that never answered may refuse connections, and fail in other ways.
const NEVER_REACHED: Duration = Duration::from_millis(1200);
const NEVER_ANSWERED: Duration = Duration::from_secs(6);
/// How long one that has answered may fail. Eight attempts outlast it.
const BLIP: Duration = Duration::from_secs(14);
/// How long it may throttle everything: more than a window of a minute.
const THROTTLING: Duration = Duration::from_secs(75);
/// So many new requests must fail in a row before the endpoint, and not the rows, is blamed.
/// A run keeps several rows in flight for each slot, so an outage soon has two for each.
const WITNESSES: RangeInclusive<usize> = 8..=32;
const WITNESSES_AT_START: usize = 3;
/// A request that is throttled so often while others pass is not waiting for its turn.
const PASSED_OVER: u32 = 3;

#[derive(Default)]
pub(crate) struct Health {
    pub slots: usize,
    answers: u64,

    last_answer: Option<Instant>,
    /// The cache holds replies of it, so that what is left may be just the rows that it fails on.
    pub answered_before: bool,
    /// Since the last answer: when the first failed request was sent, and when throttling began.
    failing_since: Option<Instant>,
    throttled_since: Option<Instant>,
    /// Since the last answer: requests that failed for the first time.
    witnesses: usize,
}

/// One request's history.
#[derive(Default)]
pub(crate) struct Attempts {
    pub failed: u32,
    pub timed_out: bool,
    throttled: u32,
    passed_over: u32,
    /// The endpoint's count of answers at the first and at the latest failure.
    answers_seen: Option<(u64, u64)>,
}

impl Attempts {
    /// Whether its refusals say something about the endpoint's rate.
    pub fn is_typical(&self) -> bool {
        self.passed_over < PASSED_OVER
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Next {
    RetryIn(Duration),
    GiveUp,
    Halt(HaltKind),
}

impl Health {
    pub fn answered(&mut self, now: Instant) {
        *self = Health {
            slots: self.slots,
            answers: self.answers + 1,
            last_answer: Some(now),
            ..Health::default()
        };
    }

    pub fn failed(
        &mut self,
        attempts: &mut Attempts,
        failure: &Failure,
        sent: Instant,
        now: Instant,
    ) -> Next {
        let (first, latest) = attempts.answers_seen.unwrap_or((self.answers, self.answers));
        // A request that hung while later ones were answered says nothing about the endpoint.
        let is_evidence = self.last_answer.is_none_or(|answer| sent >= answer);
        self.witnesses += usize::from(is_evidence && attempts.answers_seen.is_none());
        attempts.answers_seen = Some((first, self.answers));
        let wait = failure.wait.unwrap_or_default();

        if failure.cause == Cause::Throttled {
            self.failing_since = None;
            attempts.throttled += 1;
            attempts.passed_over += u32::from(self.answers > latest);
            if attempts.is_typical() {
                let since = *self.throttled_since.get_or_insert(now);
                return match (
                    now - since > THROTTLING.max(wait * 2),
                    self.is_to_blame(failure.cause),
                ) {
                    (true, true) => Next::Halt(HaltKind::Quota),
                    (true, false) if attempts.throttled >= ATTEMPTS => Next::GiveUp,
                    _ => Next::RetryIn(wait.max(backoff(attempts.throttled.min(2)))),
                };
            }
        } else if is_evidence {
            let since = *self.failing_since.get_or_insert(sent);
            let unreachable = failure.cause == Cause::Unreachable;
            let patience = match (self.answers, unreachable) {
                (0, true) => NEVER_REACHED,
                (0, false) => NEVER_ANSWERED,
                _ => BLIP,
            };
            if now - since > patience.max(wait * 3)
                && (unreachable || self.is_to_blame(failure.cause))
            {
                return Next::Halt(HaltKind::EndpointDown);
            }
        }

        attempts.failed += 1;
        attempts.timed_out |= failure.cause == Cause::TimedOut;
        if attempts.failed >= ATTEMPTS {
            return Next::GiveUp;
        }
        // Long waits are for outages. They do nothing for a row that fails while others pass.
        let alone =
            self.answers > first && self.witnesses == 0 && failure.cause != Cause::Unreachable;
        Next::RetryIn(wait.max(backoff(if alone {
            attempts.failed.min(4)
        } else {
            attempts.failed
        })))
    }

    fn is_to_blame(&self, cause: Cause) -> bool {
        let needed = match cause {
            _ if self.answers == 0 && !self.answered_before => WITNESSES_AT_START,
            Cause::Passing => (2 * self.slots).clamp(*WITNESSES.start(), *WITNESSES.end()),
            _ => *WITNESSES.start(),
        };
        self.witnesses >= needed
    }
}

/// From a quarter of a second, doubling up to eight, with jitter.
pub(crate) fn backoff(failures: u32) -> Duration {
    Duration::from_millis(125 << failures.min(6)).mul_f64(0.75 + fastrand::f64() / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How `rows` requests that fail for `seconds` end: a halt or a first giving up, and when.
    fn outcome(answered: bool, rows: usize, cause: Cause, seconds: u64) -> Option<(Next, u64)> {
        let start = Instant::now();
        let mut health = Health { slots: 16, ..Health::default() };
        if answered {
            health.answered(start);
        }
        let mut waiting: Vec<_> = (0..rows).map(|_| (start, Attempts::default())).collect();
        loop {
            let (now, attempts) = waiting.iter_mut().min_by_key(|(due, _)| *due).unwrap();
            let elapsed = (*now - start).as_secs();
            if elapsed >= seconds {
                return None;
            }
            match health.failed(attempts, &Failure::new(cause, ""), *now, *now) {
                Next::RetryIn(wait) => *now += wait,
                end => return Some((end, elapsed)),
            }
        }
    }

    #[test]
    fn dead_endpoints_halt_before_any_row_is_given_up() {
        let down = || Next::Halt(HaltKind::EndpointDown);
        let cases = [
            (false, 1, Cause::Unreachable, down(), 3),
            (false, 3, Cause::Passing, down(), 20),
            (true, 1, Cause::Unreachable, down(), 30),
            (true, 64, Cause::Passing, down(), 17),
            (true, 64, Cause::Throttled, Next::Halt(HaltKind::Quota), 76),
            (true, 20, Cause::Passing, Next::GiveUp, 30),
            (true, 1, Cause::Throttled, Next::GiveUp, 76),
        ];
        for (answered, rows, cause, expected, within) in cases {
            let (end, seconds) = outcome(answered, rows, cause, 600).unwrap();
            assert_eq!(end, expected, "{cause:?}");
            assert!(seconds <= within, "{cause:?} took {seconds} s");
        }
    }

    #[test]
    fn requests_that_hung_while_others_were_answered_halt_nothing() {
        let (sent, mut health) = (Instant::now(), Health::default());
        health.answered(sent + Duration::from_secs(1));
        let (failure, now) = (Failure::new(Cause::TimedOut, ""), sent + Duration::from_secs(60));
        for _ in 0..64 {
            let next = health.failed(&mut Attempts::default(), &failure, sent, now);
            assert!(matches!(next, Next::RetryIn(_)));
        }
    }

    #[test]
    fn blips_and_minute_windows_cost_no_row() {
        assert_eq!(outcome(true, 64, Cause::Unreachable, 12), None);
        assert_eq!(outcome(true, 64, Cause::Passing, 12), None);
        assert_eq!(outcome(false, 64, Cause::Throttled, 62), None);
    }
}
