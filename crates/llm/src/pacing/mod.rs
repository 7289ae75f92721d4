//! When the next request may go to an endpoint. Time is an argument, so all of it can be simulated.

mod finder;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use finder::Finder;

pub(crate) use finder::Ticket;

/// Timers wake late. A schedule may catch up by this much, or fast rates would never be reached.
const LATENESS: Duration = Duration::from_millis(5);

pub(crate) struct Pacer {
    requests: Schedule,
    tokens: Schedule,
    opening: Opening,
    finder: Finder,
}

impl Pacer {
    pub fn new(now: Instant) -> Self {
        Pacer {
            requests: Schedule { per_minute: None, next: now },
            tokens: Schedule { per_minute: None, next: now },
            opening: Opening::default(),
            finder: Finder::new(now),
        }
    }

    /// Of the limits that several models give for one endpoint, the lowest holds.
    pub fn limit(&mut self, requests_per_minute: Option<f64>, tokens_per_minute: Option<f64>) {
        self.requests.limit(requests_per_minute);
        self.tokens.limit(tokens_per_minute);
    }

    /// Lets a request of about `tokens` go now, or says when to ask again.
    pub fn admit(&mut self, now: Instant, tokens: u64) -> Result<Ticket, Instant> {
        let due =
            [self.requests.next, self.tokens.next, self.finder.next(), self.opening.next(now)];
        if let Some(later) = due.into_iter().filter(|due| *due > now).max() {
            return Err(later);
        }
        self.requests.take(now, 1.0);
        self.tokens.take(now, tokens as f64);
        let ticket = self.finder.send(now);
        self.opening.sent += 1;
        self.opening.young.push_back((ticket, now));
        Ok(ticket)
    }

    /// Settles a request that was admitted for `estimated` tokens.
    pub fn settle(&mut self, ticket: Ticket, estimated: u64, used: u64) {
        self.tokens.shift(used as f64 - estimated as f64);
        self.opening.young.retain(|(young, _)| *young != ticket);
    }

    /// Returns the tokens of a request that was not answered.
    pub fn refund(&mut self, estimated: u64) {
        self.tokens.shift(-(estimated as f64));
    }

    /// The server refused a request as too frequent, and may have said how long to wait.
    pub fn throttled(&mut self, now: Instant, ticket: Ticket, wait: Option<Duration>) {
        self.finder.refused(now, ticket, wait);
    }
}

/// Spaces units evenly, since providers also refuse bursts within their minute.
struct Schedule {
    per_minute: Option<f64>,
    next: Instant,
}

impl Schedule {
    fn limit(&mut self, per_minute: Option<f64>) {
        self.per_minute = [self.per_minute, per_minute].into_iter().flatten().reduce(f64::min);
    }

    fn take(&mut self, now: Instant, units: f64) {
        self.next = catch_up(self.next, now);
        self.shift(units);
    }

    fn shift(&mut self, units: f64) {
        let Some(per_minute) = self.per_minute else { return };
        let span = Duration::from_secs_f64((units.abs() * 60.0 / per_minute).min(3600.0));
        self.next = if units < 0.0 {
            self.next.checked_sub(span).unwrap_or(self.next)
        } else {
            self.next + span
        };
    }
}

fn catch_up(due: Instant, now: Instant) -> Instant {
    due.max(now.checked_sub(LATENESS).unwrap_or(now))
}

/// Staggers the first requests, so that a refusal is seen before a whole wave has followed it.
#[derive(Default)]
struct Opening {
    sent: usize,
    /// Unanswered requests, sent so lately that their refusal may be on its way.
    young: VecDeque<(Ticket, Instant)>,
}

impl Opening {
    const YOUTH: Duration = Duration::from_millis(8);

    fn next(&mut self, now: Instant) -> Instant {
        while self.young.pop_front_if(|(_, sent)| *sent + Opening::YOUTH <= now).is_some() {}
        let is_full = self.young.len() >= 8 + self.sent / 12;
        if is_full { now + Duration::from_millis(1) } else { now }
    }
}
