//! Tokens, money and the budget.

use std::pin::pin;
use std::sync::Mutex;

use evalpipe_core::Usage;
use tokio::sync::Notify;

use crate::{Halt, HaltKind, lock};

/// Until one call has ended, an estimate may lack thousands of tokens of hidden reasoning.
const FIRST_CAUTION: f64 = 16.0;

/// Limits on one invocation. A resumed run starts with its whole budget again.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Budget {
    pub max_cost: Option<f64>,
    pub max_requests: Option<u64>,
}

pub(crate) struct Ledger {
    pub budget: Budget,
    books: Mutex<Books>,
    settled: Notify,
}

#[derive(Default)]
struct Books {
    totals: Usage,
    /// What counts against the budget.
    requests: u64,
    cost: f64,
    dearest: f64,
    /// Calls that may go ahead and have not ended.
    open: u64,
    open_cost: f64,
    halt: Option<Halt>,
}

/// Room in the budget for one call, held over all its attempts.
pub(crate) struct Reservation<'a> {
    ledger: &'a Ledger,
    cost: f64,
}

impl Ledger {
    pub fn new(budget: Budget, spent: Usage) -> Self {
        let books = Mutex::new(Books { totals: spent, ..Books::default() });
        Ledger { budget, books, settled: Notify::new() }
    }

    pub fn totals(&self) -> Usage {
        lock(&self.books).totals
    }

    pub fn add_to_totals(&self, usage: Usage) {
        lock(&self.books).totals += usage;
    }

    /// Gives back what was counted for requests that were never served.
    pub fn refund(&self, usage: Usage) {
        let mut books = lock(&self.books);
        books.requests = books.requests.saturating_sub(usage.requests);
        books.cost -= usage.cost.unwrap_or(0.0);
    }

    pub fn can_afford(&self, more: Usage) -> bool {
        let (books, Budget { max_cost, max_requests }) = (lock(&self.books), self.budget);
        max_requests.is_none_or(|max| books.requests + more.requests <= max)
            && max_cost.is_none_or(|max| books.cost + more.cost.unwrap_or(0.0) <= max)
    }

    /// Near the end of the budget, waits to see what the calls in flight really cost.
    pub async fn reserve(&self, estimate: Option<f64>) -> Result<Reservation<'_>, Halt> {
        loop {
            let settled = pin!(self.settled.notified());
            if let Some(cost) = self.try_reserve(estimate)? {
                return Ok(Reservation { ledger: self, cost });
            }
            settled.await;
        }
    }

    fn try_reserve(&self, estimate: Option<f64>) -> Result<Option<f64>, Halt> {
        let mut books = lock(&self.books);
        if let Some(halt) = &books.halt {
            return Err(halt.clone());
        }
        let Budget { max_cost, max_requests } = self.budget;
        let caution = if books.requests == 0 { FIRST_CAUTION } else { 1.0 };
        let cost = estimate.map_or(0.0, |estimate| (estimate * caution).max(books.dearest));
        let fits = max_requests.is_none_or(|max| books.requests + books.open < max)
            && max_cost.is_none_or(|max| books.cost + books.open_cost + cost <= max);
        if !fits && books.open > 0 {
            return Ok(None);
        }
        // The estimate is generous, so the last calls go one by one while an average one fits.
        let average = books.cost / books.requests.max(1) as f64;
        let spent = match (max_requests, max_cost) {
            _ if fits => None,
            (Some(max), _) if books.requests >= max => Some(format!("max_requests = {max}")),
            (_, Some(max)) if books.cost + average >= max => Some(format!("max_cost = {max}")),
            _ => None,
        };
        if let Some(limit) = spent {
            let message = format!("the budget is spent ({limit})");
            return Err(books.halt.insert(Halt { message, kind: HaltKind::Budget }).clone());
        }
        books.open += 1;
        books.open_cost += cost;
        Ok(Some(cost))
    }
}

impl Reservation<'_> {
    pub fn spend(self, usage: Usage) {
        let mut books = lock(&self.ledger.books);
        let cost = usage.cost.unwrap_or(self.cost);
        books.requests += usage.requests;
        books.cost += cost;
        books.dearest = books.dearest.max(cost);
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let mut books = lock(&self.ledger.books);
        books.open -= 1;
        books.open_cost -= self.cost;
        drop(books);
        self.ledger.settled.notify_waiters();
    }
}
