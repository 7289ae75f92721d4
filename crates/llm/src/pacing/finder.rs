//! Finds a rate limit that nobody configured.
//!
//! A refusal shows that the server's allowance is empty. What it accepted between two such moments,
//! over the time between them, is a rate that it sustains, whether it counts by bucket or by window.
//! The rate at which it refused is too high. Sending resumes at the one and moves towards the other.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::catch_up;

/// How far under a measured rate to stay.
const MARGIN: f64 = 0.95;
/// A rate is measured over at least this many accepted requests, once there are so many.
const SAMPLE: u64 = 16;
/// Requests a second to start from while the server has accepted nothing.
const BLIND_RATE: f64 = 4.0;
const SLOWEST_RATE: f64 = 1.0 / 60.0;
/// After so long with nothing to send, what was measured no longer holds.
const IDLE: Duration = Duration::from_secs(10);
/// A longer `Retry-After`, or so many refusals in a row, hold back every request for the time
/// asked. Otherwise only the refused one waits that long, and the others slow down.
const LONG_WAIT: Duration = Duration::from_secs(2);
const LONG_STREAK: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// The number of requests in a [`Trial`].
const TRIAL: u64 = 24;

/// The place of a request in the order of sending.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Ticket(u64);

/// A moment at which the allowance was empty, moved on by the wait that the server named.
#[derive(Clone, Copy)]
struct Mark {
    at: Instant,
    accepted: u64,
}

#[derive(Clone, Copy)]
struct Pace {
    sustained: f64,
    /// How many requests that was measured over.
    sample: u64,
    /// Absent while `sustained` is a first guess.
    refused_at: Option<f64>,
}

/// A spell at twice the rate. Overloaded servers refuse a share of requests at any rate, so when
/// slowing down has not helped, this shows whether going faster gets more through.
#[derive(Clone, Copy)]
struct Trial {
    until: u64,
    to_beat: f64,
}

pub(super) struct Finder {
    sent: u64,
    refused: u64,
    start: Mark,
    marks: VecDeque<Mark>,
    pace: Option<Pace>,
    next: Instant,
    /// The first ticket after the latest refusal. Refusals of earlier ones are old news.
    fresh: u64,
    /// Refusals since the last request that was accepted, less one.
    streak: u32,
    /// The wait after the latest of them.
    pause: Duration,
    /// The refusals that have come in quick succession, and the best rate among them.
    slide: (u32, f64),
    trial: Option<Trial>,
}

impl Finder {
    pub fn new(now: Instant) -> Self {
        Finder {
            sent: 0,
            refused: 0,
            start: Mark { at: now, accepted: 0 },
            marks: VecDeque::new(),
            pace: None,
            next: now,
            fresh: 0,
            streak: 0,
            pause: Duration::ZERO,
            slide: (0, 0.0),
            trial: None,
        }
    }

    pub fn next(&self) -> Instant {
        self.next
    }

    pub fn send(&mut self, now: Instant) -> Ticket {
        if self.sent == 0 || now > self.next + IDLE {
            let (sent, refused) = (self.sent, self.refused);
            let start = Mark { at: now, accepted: sent - refused };
            *self = Finder { sent, refused, start, fresh: sent, ..Finder::new(now) };
        }
        self.next = catch_up(self.next, now) + self.spacing();
        self.sent += 1;
        Ticket(self.sent - 1)
    }

    pub fn refused(&mut self, now: Instant, Ticket(number): Ticket, wait: Option<Duration>) {
        self.refused += 1;
        if number < self.fresh {
            if let (Some(mark), Some(pace), None) = (self.marks.back_mut(), self.pace, self.trial) {
                mark.accepted = mark.accepted.saturating_sub(1);
                self.measure(pace.refused_at);
            }
            return;
        }

        let (wait, first, rate) = (wait.unwrap_or_default(), self.marks.is_empty(), self.rate());
        let passed = number - self.fresh;
        let in_a_row = !first && passed == 0;
        self.streak = if in_a_row { self.streak + 1 } else { 0 };
        self.fresh = self.sent;
        let must_wait = first || wait > LONG_WAIT || self.streak >= LONG_STREAK;
        if !must_wait && self.trial.is_some_and(|trial| self.sent < trial.until) {
            return;
        }

        let (trial, previous) = (self.trial.take(), self.pace);
        let refused_at = if in_a_row && trial.is_none() {
            self.marks.pop_back();
            previous.and_then(|pace| pace.refused_at)
        } else {
            rate
        };
        self.marks.push_back(Mark { at: now + wait, accepted: self.sent - self.refused });
        self.next = now + if must_wait { wait } else { Duration::ZERO };
        if first {
            self.next = self.next.max(now + FIRST_PAUSE);
        }
        let sustained = self.measure(refused_at);

        if let Some(previous) = previous.filter(|_| !in_a_row) {
            let is_close =
                passed < 4 * SAMPLE && previous.refused_at.is_some() && previous.sample > 2;
            let (count, best) = self.slide;
            self.slide =
                if is_close { (count + 1, best.max(previous.sustained)) } else { (0, 0.0) };
        }
        let is_sliding = !in_a_row && self.slide.0 >= 3 && sustained < 0.75 * self.slide.1;
        if !must_wait && trial.map_or(is_sliding, |trial| sustained > trial.to_beat) {
            self.begin_trial(sustained);
        }

        self.pause = match self.streak {
            0 if first => FIRST_PAUSE,
            0 => self.spacing(),
            1 => self.pause.max(SHORTEST_PAUSE),
            _ => (self.pause * 2).min(LONGEST_PAUSE),
        };
        self.next = self.next.max(now + self.pause);
    }

    fn begin_trial(&mut self, sustained: f64) {
        self.trial = Some(Trial { until: self.sent + TRIAL, to_beat: 1.2 * sustained });
        self.slide = (0, 0.0);
        self.marks.drain(..self.marks.len() - 1);
        let rate = 2.5 * sustained;
        self.pace = Some(Pace { sustained: rate, sample: 0, refused_at: Some(rate) });
    }

    fn measure(&mut self, refused_at: Option<f64>) -> f64 {
        let last = self.marks.back().copied().unwrap_or(self.start);
        // The mark before the last stays, as the last may yet be replaced.
        while self.marks.len() > 2 && last.accepted >= self.marks[1].accepted + SAMPLE {
            self.marks.pop_front();
        }
        // The start is no empty moment: what followed it includes the server's burst allowance.
        let (from, until) = match self.marks.len() {
            ..2 => (self.start, last.at.max(self.next)),
            _ => (self.marks[0], last.at),
        };
        let sample = last.accepted.saturating_sub(from.accepted);
        let seconds = until.saturating_duration_since(from.at).as_secs_f64().max(0.001);
        let sustained = if sample == 0 { BLIND_RATE } else { sample as f64 / seconds };
        // One refusal after a handful of requests may be chance. If it is not, more will follow.
        let may_be_chance = sample < SAMPLE / 2 && self.streak == 0;
        let floor = self.pace.filter(|_| may_be_chance).map_or(0.0, |pace| pace.sustained * 0.6);
        let sustained = sustained.max(floor).max(SLOWEST_RATE);
        self.pace = Some(Pace { sustained, sample, refused_at });
        sustained
    }

    fn rate(&self) -> Option<f64> {
        let Pace { sustained, sample, refused_at } = self.pace?;
        let (since, sample) = ((self.sent - self.fresh) as f64, sample as f64);
        let doubled = |times: f64| times.min(20.0).exp2();
        let Some(refused_at) = refused_at else {
            let rounds = since / sample.max(6.0);
            return Some(sustained * doubled(rounds * rounds.min(1.0)));
        };
        let gap = refused_at.clamp(sustained, 3.0 * sustained) - sustained;
        let closing = sustained + gap * (1.0 - 1.0 / doubled(since / sample.max(16.0)));
        // Without refusals it goes on rising, slowly at first, as the limit may have been raised.
        let patience = (5.0 * sustained).max(1.5 * sample).max(100.0);
        Some(MARGIN * closing * doubled((since / patience).powi(2)))
    }

    fn spacing(&self) -> Duration {
        self.rate().map_or(Duration::ZERO, |rate| Duration::from_secs_f64(1.0 / rate))
    }
}
