//! Tying an application's spans to the rows that it was asked.
//!
//! Each call gets a trace id, which travels as its `traceparent`. An application that does not pass
//! that on is still understood if it has one row at a time, by who sent each span and when.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use evalpipe_core::{Env, Span};
use evalpipe_traces::{Export, LogRecord, RawSpan};

use crate::server::{Server, Sink};

const USUAL_PORT: u16 = 4318;
/// What one row's spans may add up to, in bytes as they were sent.
const LARGEST_TRACE: usize = 64 << 20;
const MOST_LOOSE_LOGS: usize = 10_000;
const POLL: Duration = Duration::from_millis(20);
/// Spans that end together may come in two requests, this many seconds apart.
const QUIET: f64 = 0.25;
/// The SDKs send a batch every five seconds unless they are told otherwise.
const USUAL_DELAY: f64 = 6.0;
const LONGEST_WAIT: f64 = 15.0;

/// When a call's spans come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// The Python worker sends them before it replies.
    BeforeReply,
    /// From a program that was told to send them at once.
    Soon,
    /// From a server, whenever it sends its next batch.
    Batched,
}

/// Receives the spans of a run's calls, on loopback.
pub struct RowCollector {
    /// Without a path.
    pub url: String,
    inbox: Arc<Inbox>,
    server: Server,
}

/// One call's claim to its spans.
pub struct Ticket {
    trace: String,
    parent: String,
    inbox: Arc<Inbox>,
}

#[derive(Default)]
struct Inbox(Mutex<State>);

#[derive(Default)]
struct State {
    /// By trace id.
    calls: HashMap<String, Call>,
    /// Records that came before their spans, in a trace of the application's own.
    loose_logs: VecDeque<LogRecord>,
}

#[derive(Default)]
struct Call {
    export: Export,
    bytes: usize,
    /// Times are those of [`Span::now`].
    last_arrival: f64,
    /// The sender that has no other row, and since when.
    alone: Option<(u64, f64)>,
    replied: Option<f64>,
}

/// The port to which an application that has this environment sends its spans on this machine.
pub fn usual_port(env: &Env) -> u16 {
    let port = |name| {
        let address = env.get(name)?.strip_prefix("http://")?.split('/').next()?;
        address.strip_prefix("127.0.0.1:").or(address.strip_prefix("localhost:"))?.parse().ok()
    };
    port("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
        .or_else(|| port("OTEL_EXPORTER_OTLP_ENDPOINT"))
        .unwrap_or(USUAL_PORT)
}

impl RowCollector {
    /// Zero takes any free port. Variants that ask for the same port share one collector.
    pub async fn on_port(port: u16) -> io::Result<Arc<RowCollector>> {
        static OPEN: tokio::sync::Mutex<Vec<Weak<RowCollector>>> =
            tokio::sync::Mutex::const_new(Vec::new());
        let mut open = OPEN.lock().await;
        open.retain(|collector| collector.strong_count() > 0);
        if let Some(shared) =
            open.iter().filter_map(Weak::upgrade).find(|open| open.server.address.port() == port)
        {
            return Ok(shared);
        }
        let inbox = Arc::new(Inbox::default());
        let server =
            Server::bind(SocketAddr::from((Ipv4Addr::LOCALHOST, port)), None, inbox.clone())
                .await?;
        let collector =
            Arc::new(RowCollector { url: format!("http://{}", server.address), inbox, server });
        open.push(Arc::downgrade(&collector));
        Ok(collector)
    }

    pub fn ticket(&self) -> Ticket {
        let (trace, parent) =
            (format!("{:032x}", rand::random::<u128>()), format!("{:016x}", rand::random::<u64>()));
        self.inbox.state().calls.insert(trace.clone(), Call::default());
        Ticket { trace, parent, inbox: self.inbox.clone() }
    }
}

impl Ticket {
    /// As the W3C's header has it.
    pub fn traceparent(&self) -> String {
        format!("00-{}-{}-01", self.trace, self.parent)
    }

    /// Says that from now until its reply, this sender works on this call alone.
    pub fn has_sender_alone(&self, sender: u64) {
        self.with_call(|call| call.alone = Some((sender, Span::now())));
    }

    /// Call it once the application has replied. Waits until no more spans can be expected.
    pub async fn spans(&self, delivery: Delivery) -> Result<Vec<RawSpan>, String> {
        let replied = Span::now();
        self.with_call(|call| call.replied = Some(replied));
        while delivery != Delivery::BeforeReply
            && !self.with_call(|call| call.is_complete(&self.parent, delivery))
        {
            if Span::now() > replied + LONGEST_WAIT {
                if self.with_call(|call| call.export.spans.is_empty()) {
                    break;
                }
                return Err(format!(
                    "some of its spans had not come {LONGEST_WAIT} seconds after its reply"
                ));
            }
            tokio::time::sleep(POLL).await;
        }
        if self.with_call(|call| call.bytes > LARGEST_TRACE) {
            return Err(format!("its spans are over the limit of {} MiB", LARGEST_TRACE >> 20));
        }
        Some(self.spans_so_far()).filter(|spans| !spans.is_empty()).ok_or_else(|| match delivery {
            Delivery::Batched => format!(
                "`trace = true`, but no span came for this row. The application must send OTLP over HTTP to this machine, by default \
                 to port {USUAL_PORT}, and continue the request's `traceparent`. If it does not, set `concurrency = 1`"
            ),
            _ => "`trace = true`, but the call made no span. Is the application instrumented with OpenTelemetry?".to_owned(),
        })
    }

    pub fn spans_so_far(&self) -> Vec<RawSpan> {
        let mut export = self.with_call(|call| std::mem::take(&mut call.export));
        let ids: HashSet<_> = export.spans.iter().map(|span| span.id.clone()).collect();
        export.logs.extend(
            self.inbox
                .state()
                .loose_logs
                .iter()
                .filter(|record| ids.contains(&record.span))
                .cloned(),
        );
        export.into_spans()
    }

    fn with_call<T>(&self, then: impl FnOnce(&mut Call) -> T) -> T {
        then(self.inbox.state().calls.entry(self.trace.clone()).or_default())
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.inbox.state().calls.remove(&self.trace);
    }
}

impl Call {
    /// Nothing marks a trace as complete. A span ends after its children, so one whose parent is
    /// missing shows that more will come.
    fn is_complete(&self, our_span: &str, delivery: Delivery) -> bool {
        let (spans, replied) = (&self.export.spans, self.replied.unwrap_or_default());
        let has_server_span = spans.iter().any(|span| span.is_server && span.parent == our_span);
        let may_be_held =
            delivery == Delivery::Batched && !has_server_span && self.last_arrival < replied;
        let earliest_end =
            replied.max(self.last_arrival) + if may_be_held { USUAL_DELAY } else { QUIET };
        if spans.is_empty() || Span::now() < earliest_end {
            return false;
        }
        let ids: HashSet<_> =
            spans.iter().map(|span| span.id.as_str()).chain([our_span, ""]).collect();
        spans.iter().all(|span| ids.contains(span.parent.as_str()))
    }

    fn made(&self, sender: u64, span: &RawSpan) -> bool {
        // JavaScript's SDK starts a span at a whole millisecond, so its middle is surer.
        let middle = (span.start / 2 + span.end / 2) as f64 / 1e9;
        self.alone.is_some_and(|(alone, since)| alone == sender && since <= middle)
            && self.replied.is_none_or(|replied| middle <= replied)
    }
}

impl Inbox {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Sink for Inbox {
    fn accept(&self, path: &str, export: Export, bytes: usize) -> bool {
        let sender = path.trim_start_matches('/').parse().unwrap_or(0);
        let (share, now) = (bytes / (export.spans.len() + export.logs.len()).max(1), Span::now());
        let State { calls, loose_logs } = &mut *self.state();
        for span in export.spans {
            let call = if calls.contains_key(&span.trace) {
                calls.get_mut(&span.trace)
            } else {
                let makers = calls.values_mut().filter(|call| call.made(sender, &span));
                makers.max_by(|a, b| {
                    a.alone.partial_cmp(&b.alone).unwrap_or(std::cmp::Ordering::Equal)
                })
            };
            if let Some(call) = call {
                (call.bytes, call.last_arrival) = (call.bytes + share, now);
                call.export.spans.extend((call.bytes <= LARGEST_TRACE).then_some(span));
            }
        }
        for record in export.logs {
            match calls.get_mut(&record.trace) {
                Some(call) => {
                    call.bytes += share;
                    call.export.logs.extend((call.bytes <= LARGEST_TRACE).then_some(record));
                }
                None => loose_logs.push_back(record),
            }
        }
        loose_logs.drain(..loose_logs.len().saturating_sub(MOST_LOOSE_LOGS));
        true
    }
}
