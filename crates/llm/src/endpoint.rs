//! What all calls to one server share: slots, pace, health and the halt.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, watch};

use crate::health::Health;
use crate::pacing::{Pacer, Ticket};
use crate::{Halt, HaltKind, ModelSettings, lock};

/// Returned tokens can bring a long wait forward, so the pacer is asked at least this often.
const RECHECK: Duration = Duration::from_millis(50);

pub(crate) struct Endpoint {
    pub slots: Semaphore,
    pub pacer: Mutex<Pacer>,
    pub health: Mutex<Health>,
    /// Waiting requests go in order, and only the first of them holds a timer.
    line: tokio::sync::Mutex<()>,
    halt: watch::Sender<Option<Halt>>,
}

impl Default for Endpoint {
    fn default() -> Self {
        Endpoint {
            slots: Semaphore::new(0),
            pacer: Mutex::new(Pacer::new(Instant::now())),
            health: Mutex::default(),
            line: tokio::sync::Mutex::default(),
            halt: watch::Sender::new(None),
        }
    }
}

impl Endpoint {
    /// The endpoint has as many slots as the model with the most.
    pub fn serve(&self, settings: &ModelSettings, concurrency: usize) {
        let size = &mut lock(&self.health).slots;
        self.slots.add_permits(concurrency.saturating_sub(*size));
        *size = concurrency.max(*size);
        lock(&self.pacer).limit(settings.requests_per_minute, settings.tokens_per_minute);
    }

    pub async fn turn(&self, tokens: u64) -> Ticket {
        let _first = self.line.lock().await;
        loop {
            let now = Instant::now();
            let admitted = lock(&self.pacer).admit(now, tokens);
            match admitted {
                Ok(ticket) => return ticket,
                Err(later) => tokio::time::sleep((later - now).min(RECHECK)).await,
            }
        }
    }

    /// The first halt stands, so that every call ends with the same message.
    pub fn halt(&self, halt: Halt) -> Halt {
        let mut standing = halt;
        self.halt.send_modify(|first| standing = first.get_or_insert(standing.clone()).clone());
        standing
    }

    pub async fn unless_halted<T>(&self, work: impl Future<Output = T>) -> Result<T, Halt> {
        if let Some(halt) = &*self.halt.borrow() {
            return Err(halt.clone());
        }
        self.race(work, |_| true).await
    }

    /// A request in flight may still be paid for, so it is dropped only if no answer can come.
    pub async fn unless_down<T>(&self, work: impl Future<Output = T>) -> Result<T, Halt> {
        self.race(work, |halt| halt.kind == HaltKind::EndpointDown).await
    }

    async fn race<T>(
        &self,
        work: impl Future<Output = T>,
        ends: fn(&Halt) -> bool,
    ) -> Result<T, Halt> {
        let halted = async {
            let mut receiver = self.halt.subscribe();
            receiver.wait_for(|halt| halt.as_ref().is_some_and(ends)).await.ok()?.clone()
        };
        tokio::select! {
            biased;
            done = work => Ok(done),
            Some(halt) = halted => Err(halt),
        }
    }

    pub fn halted(&self) -> Option<Halt> {
        self.halt.borrow().clone()
    }
}
