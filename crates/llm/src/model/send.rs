//! One call from its first attempt to its last: slot, budget, pace, request, verdict.

use std::pin::pin;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use evalpipe_core::{Usage, count, excerpt};
use evalpipe_providers::address::shown;
use evalpipe_providers::apis::{Answer, Verdict};
use evalpipe_providers::failure::{Cause, Failure};
use evalpipe_providers::tokens::Tokens;
use reqwest::Url;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use serde_json::Value as Json;
use tokio::sync::SemaphorePermit;

use super::Inner;
use crate::health::{ATTEMPTS, Attempts, Next};
use crate::http::{Received, receive};
use crate::ledger::Reservation;
use crate::patience::Timing;
use crate::pricing::Receipt;
use crate::{CallError, FaultKind, Halt, HaltKind, Meter, Provider, RowFault, lock};

/// An attempt that breaks after this long is taken to have reached the model.
const AT_WORK: Duration = Duration::from_secs(2);
/// A call that has lasted this long is reported, at most once a minute for each model.
const LONG_WAIT: Duration = Duration::from_secs(10);
const REPORT_PAUSE: Duration = Duration::from_secs(60);

/// One kind of request to a model.
pub(crate) trait Call {
    type Output;

    fn estimate(&self) -> Tokens;
    fn timing(&self) -> &Mutex<Timing>;
    /// The address and the body. Built before each attempt, so that it has all that other calls have learnt.
    fn request(&mut self) -> Result<(Url, Vec<u8>), CallError>;
    fn read(&mut self, body: &Json) -> Result<Answer<Self::Output>, Failure>;

    /// Whether the next request differs, and might pass where the last failed.
    fn adapt(&mut self, _failure: &mut Failure) -> bool {
        false
    }

    /// Whether a failure only means that the request is left to a batch.
    fn is_trial(&self) -> bool {
        false
    }
}

pub(crate) struct Sent<'a, T> {
    pub output: T,
    pub usage: Usage,
    pub latency: Duration,
    /// Kept until the output is stored, so that a crash loses no more than the calls in flight.
    pub _slot: Slot<'a>,
}

pub(crate) type Slot<'a> = [Option<SemaphorePermit<'a>>; 2];

impl Inner {
    pub async fn send<C: Call>(
        &self,
        call: &mut C,
        meter: &Meter,
    ) -> Result<Sent<'_, C::Output>, CallError> {
        let estimate = call.estimate();
        let (mut attempts, mut reservation, mut kept_slot) = (Attempts::default(), None, None);
        loop {
            let admission = async {
                let slot = match kept_slot.take() {
                    Some(slot) => slot,
                    None => self.slot(&mut reservation, estimate).await?,
                };
                Ok::<_, Halt>((slot, self.endpoint.turn(estimate.total()).await))
            };
            let (slot, ticket) = self.endpoint.unless_halted(admission).await??;
            if let Some(halt) =
                self.served.unknown.get().cloned().or_else(|| self.endpoint.halted())
            {
                return Err(halt.into());
            }
            let (url, body) = call
                .request()
                .inspect_err(|_| lock(&self.endpoint.pacer).refund(estimate.total()))?;
            let attempt = self.post(url, body, call.timing(), attempts.timed_out);
            let (sent, received) = self.endpoint.unless_down(attempt).await?;
            let now = Instant::now();
            let mut failure = match received
                .and_then(|received| Ok((call.read(&received.body)?, received)))
            {
                Ok((Answer { tokens, verdict }, Received { body, cost })) => {
                    let tokens = tokens.unwrap_or(Tokens::of_input(estimate.input));
                    lock(&self.endpoint.pacer).settle(ticket, estimate.total(), tokens.total());
                    lock(&self.endpoint.health).answered(now);
                    lock(call.timing()).answered(now - sent, tokens.output);
                    let usage = self.pricing.usage(tokens, &Receipt::read(&body, cost), 1.0);
                    self.spend(reservation.take(), usage, meter);
                    match verdict {
                        Verdict::Done(output) => {
                            return Ok(Sent { output, usage, latency: now - sent, _slot: slot });
                        }
                        Verdict::Fault(fault) => {
                            return Err(self.fault(fault.kind, &fault.message).into());
                        }
                        Verdict::Again => continue,
                    }
                }
                Err(failure) => failure,
            };
            if failure.cause == Cause::Throttled && attempts.is_typical() {
                lock(&self.endpoint.pacer).throttled(now, ticket, failure.wait);
            }
            lock(&self.endpoint.pacer).refund(estimate.total());
            failure.is_abandoned |= was_at_work(&failure, now - sent);
            if failure.is_abandoned {
                let usage = self.abandoned(estimate, call.timing());
                self.spend(reservation.take(), usage, meter);
            }
            if call.adapt(&mut failure) {
                // Going to the back of the line would let every waiting row be refused first.
                kept_slot = reservation.is_some().then_some(slot);
                continue;
            }
            if call.is_trial() {
                return Err(CallError::Deferred);
            }
            let wait = self.next_attempt(&mut attempts, &failure, sent)?;
            drop(slot);
            tracing::debug!(
                model = self.name,
                ?wait,
                cause = self.clean(&failure.message),
                "retrying"
            );
            self.endpoint.unless_halted(tokio::time::sleep(wait)).await?;
        }
    }

    fn spend(&self, reservation: Option<Reservation>, usage: Usage, meter: &Meter) {
        if let Some(reservation) = reservation {
            reservation.spend(usage);
        }
        self.charge(usage, meter);
    }

    /// What an attempt probably cost whose reply never came. It is no answered request.
    fn abandoned(&self, estimate: Tokens, timing: &Mutex<Timing>) -> Usage {
        self.served.abandoned.fetch_add(1, Relaxed);
        let output =
            lock(timing).mean_output().unwrap_or(estimate.output.min(Tokens::USUAL_OUTPUT));
        Usage { requests: 0, ..self.pricing.estimate(Tokens { output, ..estimate }, 1.0) }
    }

    /// A slot, and room in the budget. Calls that wait for room hold no slot, as the calls that
    /// they wait for may need one to try again.
    async fn slot<'a>(
        &'a self,
        reservation: &mut Option<Reservation<'a>>,
        estimate: Tokens,
    ) -> Result<Slot<'a>, Halt> {
        if reservation.is_none() {
            let cost = self.pricing.estimate(estimate, 1.0).cost;
            *reservation = Some(self.shared.ledger.reserve(cost).await?);
        }
        Ok([self.slots.acquire().await.ok(), self.endpoint.slots.acquire().await.ok()])
    }

    /// One attempt, and when it was sent. A sign-in before that is no part of the model's latency.
    async fn post(
        &self,
        url: Url,
        body: Vec<u8>,
        timing: &Mutex<Timing>,
        is_retry: bool,
    ) -> (Instant, Result<Received, Failure>) {
        let headers = self.access.headers(&url, &body).await;
        let sent = Instant::now();
        let last_heard = Mutex::new(sent);
        let mut exchange = pin!(async {
            let request = self.shared.http.client(&url)?.post(url).headers(headers?);
            let request =
                request.header(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            receive(request.body(body).send().await?, || *lock(&last_heard) = Instant::now()).await
        });
        loop {
            let waited = sent.elapsed();
            let left = match self.timeout {
                Some(timeout) => timeout.saturating_sub(waited),
                None => lock(timing).time_left(waited, lock(&last_heard).elapsed(), is_retry),
            };
            if left.is_zero() {
                return (sent, Err(Failure::timed_out()));
            }
            if waited >= LONG_WAIT {
                self.report_wait(waited);
            }
            if let Ok(outcome) = tokio::time::timeout(left.min(LONG_WAIT), &mut exchange).await {
                return (sent, outcome);
            }
        }
    }

    fn report_wait(&self, waited: Duration) {
        let mut reported = lock(&self.served.wait_reported);
        if reported.is_none_or(|at| at.elapsed() >= REPORT_PAUSE) {
            *reported = Some(Instant::now());
            let calls = count(self.concurrency - self.slots.available_permits(), "call");
            tracing::info!(
                "waiting for {}: {calls} in flight, one of them for {} s",
                self.identity,
                waited.as_secs()
            );
        }
    }

    fn next_attempt(
        &self,
        attempts: &mut Attempts,
        failure: &Failure,
        sent: Instant,
    ) -> Result<Duration, CallError> {
        let now = Instant::now();
        let next = match failure.cause {
            Cause::Halt(kind) => Next::Halt(kind),
            Cause::Fault(kind) => {
                lock(&self.endpoint.health).answered(now);
                return Err(self.fault(kind, &failure.message).into());
            }
            _ => lock(&self.endpoint.health).failed(attempts, failure, sent, now),
        };
        match next {
            Next::RetryIn(wait) => Ok(wait),
            Next::GiveUp => Err(self.fault(FaultKind::Exhausted, &failure.message).into()),
            Next::Halt(kind @ HaltKind::UnknownModel) => Err(self
                .served
                .unknown
                .get_or_init(|| self.halt(kind, &failure.message))
                .clone()
                .into()),
            Next::Halt(kind) => Err(self.endpoint.halt(self.halt(kind, &failure.message)).into()),
        }
    }

    pub fn charge(&self, usage: Usage, meter: &Meter) {
        self.shared.ledger.add_to_totals(usage);
        meter.add(usage);
    }

    /// A server's words, fit to be shown and stored.
    pub fn clean(&self, text: &str) -> String {
        excerpt(&self.shared.env.redact(text), 400)
    }

    pub fn fault(&self, kind: FaultKind, detail: &str) -> RowFault {
        let what = match kind {
            FaultKind::Filtered { .. } => "blocked by the provider's content filter".to_owned(),
            FaultKind::Refused => format!("{} refused to answer", self.name),
            FaultKind::TooLong => format!("too long for {}", self.name),
            FaultKind::Exhausted => format!("no reply from {} in {ATTEMPTS} attempts", self.name),
            FaultKind::CutOff | FaultKind::Other => format!("the request to {} failed", self.name),
        };
        RowFault::new(kind, format!("{what}: {}", self.clean(detail)))
    }

    pub fn halt(&self, kind: HaltKind, detail: &str) -> Halt {
        let (place, name, detail) = (shown(&self.address.root), &self.name, self.clean(detail));
        let message = match kind {
            HaltKind::Credentials => {
                format!("no access to {place} ({detail}). {}", self.access.remedy())
            }
            HaltKind::UnknownModel
                if self.settings.provider == Provider::OpenAi
                    && self.address.root.path() == "/" =>
            {
                format!(
                    "{place} does not serve this call to `{name}` ({detail}). Most servers need `/v1` at the end of `base_url`"
                )
            }
            HaltKind::UnknownModel => format!(
                "{place} does not serve this call to `{name}` ({detail}). Check `model` and `base_url`"
            ),
            HaltKind::Quota | HaltKind::Budget => {
                format!("the quota for `{name}` at {place} is used up ({detail})")
            }
            HaltKind::EndpointDown => format!(
                "{place} is not answering ({detail}). Check `base_url`, and that the server is up"
            ),
        };
        Halt { message: self.shared.env.redact(&message).into_owned(), kind }
    }
}

/// Whether the model was probably working on an attempt that failed after `lasted`.
fn was_at_work(failure: &Failure, lasted: Duration) -> bool {
    // These are a gateway's ways to say that it stopped waiting.
    let was_cut = failure
        .rejection
        .as_ref()
        .is_none_or(|rejection| matches!(rejection.status, 502 | 504 | 524));
    failure.cause == Cause::TimedOut
        || (failure.cause == Cause::Passing && was_cut && lasted >= AT_WORK)
}
