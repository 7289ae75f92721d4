//! One call from its first attempt to its last: slot, budget, pace, request, verdict.

use std::time::{Duration, Instant};

use evalpipe_core::{Usage, excerpt};
use reqwest::Url;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use serde_json::Value as Json;
use tokio::sync::SemaphorePermit;

use crate::address::shown;
use crate::failure::{Cause, Failure, Rejection};
use crate::health::{ATTEMPTS, Attempts, Next};
use crate::http::read_json;
use crate::ledger::{Reservation, Tokens};
use crate::model::Inner;
use crate::{CallError, FaultKind, Halt, HaltKind, Meter, RowFault, lock};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// One kind of request to a model.
pub(crate) trait Call {
    type Output;

    fn url(&self) -> Url;

    fn estimate(&self) -> Tokens;

    /// Built just before each attempt, so that it has all that other calls have learnt.
    fn body(&mut self) -> Vec<u8>;

    fn read(&mut self, body: Json) -> Result<Answer<Self::Output>, Failure>;

    /// Whether another body might pass where the last was rejected.
    fn adapt(&mut self, _rejection: &Rejection) -> bool {
        false
    }
}

/// What a model made of a request. It is paid for whatever the verdict.
pub(crate) struct Answer<T> {
    /// Absent if the server reports none.
    pub tokens: Option<Tokens>,
    pub verdict: Verdict<T>,
}

pub(crate) enum Verdict<T> {
    Done(T),
    Fault(RowFault),
    /// The request has been adapted.
    Again,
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
        mut call: C,
        meter: &Meter,
    ) -> Result<Sent<'_, C::Output>, CallError> {
        let estimate = call.estimate();
        let (mut attempts, mut reservation) = (Attempts::default(), None);
        loop {
            let (slot, ticket) = self
                .endpoint
                .unless_halted(async {
                    let slot = self.slot(&mut reservation, estimate).await?;
                    Ok::<_, Halt>((slot, self.endpoint.turn(estimate.total()).await))
                })
                .await??;
            if let Some(halt) =
                self.served.unknown.get().cloned().or_else(|| self.endpoint.halted())
            {
                return Err(halt.into());
            }

            let sent = Instant::now();
            let attempt = self.post(call.url(), call.body(), attempts.timed_out);
            let outcome =
                self.endpoint.unless_down(attempt).await?.and_then(|body| call.read(body));
            let now = Instant::now();
            let failure = match outcome {
                Ok(Answer { tokens, verdict }) => {
                    let tokens = tokens.unwrap_or(Tokens::of_input(estimate.input));
                    lock(&self.endpoint.pacer).settle(ticket, estimate.total(), tokens.total());
                    lock(&self.endpoint.health).answered(sent, now);
                    let usage = tokens.usage(&self.settings, 1.0);
                    if let Some(reservation) = reservation.take() {
                        reservation.spend(usage);
                    }
                    self.charge(usage, meter);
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
            if failure.rejection.as_deref().is_some_and(|rejection| call.adapt(rejection)) {
                continue;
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

    /// A slot, and room in the budget. Calls that wait for room hold no slot, as the calls that
    /// they wait for may need one to try again.
    async fn slot<'a>(
        &'a self,
        reservation: &mut Option<Reservation<'a>>,
        estimate: Tokens,
    ) -> Result<Slot<'a>, Halt> {
        if reservation.is_none() {
            let cost = estimate.usage(&self.settings, 1.0).cost;
            *reservation = Some(self.shared.ledger.reserve(cost).await?);
        }
        Ok([self.slots.acquire().await.ok(), self.endpoint.slots.acquire().await.ok()])
    }

    async fn post(&self, url: Url, body: Vec<u8>, timed_out: bool) -> Result<Json, Failure> {
        // Unless the deadline is the user's, a model that may just be slow gets longer next time.
        let longer = timed_out && lock(&self.endpoint.health).may_be_slow(DEFAULT_TIMEOUT);
        let timeout = self.timeout.unwrap_or(DEFAULT_TIMEOUT * if longer { 3 } else { 1 });
        let request = self.shared.http.client(&url)?.post(url);
        let request = request.headers(self.access.headers().await?);
        let request = request.header(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        read_json(request.body(body).timeout(timeout).send().await?).await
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
                lock(&self.endpoint.health).answered(sent, now);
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
