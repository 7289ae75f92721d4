//! Putting together the traces that an application in production sends.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use evalpipe_traces::{Export, RawSpan, Trace};

use crate::backlog::Backlog;
use crate::server::{Server, Sink};

const MOST_OPEN_TRACES: usize = 50_000;
/// As the backlog holds them.
const MOST_OPEN_BYTES: usize = 256 << 20;
/// The backlog is rewritten once it is this much over twice what is open, so the work stays linear.
const BACKLOG_SLACK: u64 = 4 << 20;
/// A trace that has its top span and an outcome is over when nothing has followed for this long.
const QUIET: Duration = Duration::from_secs(2);
/// The top span of one that began in another service never comes, and an agent may outlast its request.
const ABANDONED: Duration = Duration::from_secs(120);
/// So many traces that are over are remembered, so that a late or repeated span starts no second one.
const REMEMBERED: usize = 200_000;

/// Receives spans, and hands out each trace once it is over.
pub struct LiveCollector {
    traces: Arc<Traces>,
    server: Server,
}

struct Traces(Mutex<(State, Backlog)>);

#[derive(Default)]
struct State {
    open: HashMap<String, Open>,
    bytes: usize,
    is_paused: bool,
    /// Whether the last export could not be saved.
    is_failing: bool,
    /// The traces that were over, each with whether it was handed out. Work may still follow the others.
    over: HashMap<String, bool>,
    over_in_order: VecDeque<String>,
}

struct Open {
    export: Export,
    bytes: usize,
    has_top: bool,
    /// Whether its spans so far were read, and showed work that is still going on.
    is_under_way: bool,
    last_arrival: Instant,
}

impl LiveCollector {
    /// Goes on with the traces in `backlog`, except for those that are `over`.
    pub async fn bind(
        address: SocketAddr,
        token: Option<&str>,
        mut backlog: Backlog,
        over: Vec<String>,
    ) -> io::Result<LiveCollector> {
        let mut state = State {
            over: over.iter().map(|id| (id.clone(), true)).collect(),
            over_in_order: over.into(),
            ..State::default()
        };
        backlog.replay(|export, bytes| state.add(export, bytes))?;
        let traces = Arc::new(Traces(Mutex::new((state, backlog))));
        Ok(LiveCollector { server: Server::bind(address, token, traces.clone()).await?, traces })
    }

    pub fn address(&self) -> SocketAddr {
        self.server.address
    }

    /// While it is paused, senders are told to try again later.
    pub fn set_paused(&self, is_paused: bool) {
        self.traces.lock().0.is_paused = is_paused;
    }

    /// Whether the backlog mostly holds traces that were taken.
    pub fn is_backlog_stale(&self) -> bool {
        let (state, backlog) = &*self.traces.lock();
        backlog.length() > 2 * state.bytes as u64 + BACKLOG_SLACK
    }

    /// Drops from the backlog each trace that was taken, which must be safe elsewhere by now.
    pub fn trim_backlog(&self, note: &str) -> io::Result<()> {
        let (state, backlog) = &mut *self.traces.lock();
        backlog.rewrite(note, state.open.values().map(|trace| &trace.export))
    }

    /// Each trace that is over and has content, with its id, oldest first. When `is_closing`, none needs to be quiet.
    pub fn take(&self, is_closing: bool) -> Vec<(String, Trace)> {
        let (State { open, bytes, over, over_in_order, .. }, _) = &mut *self.traces.lock();
        let mut taken = Vec::new();
        open.retain(|id, waiting| {
            let is_abandoned = waiting.last_arrival.elapsed() > ABANDONED;
            let is_quiet = is_closing || waiting.last_arrival.elapsed() > QUIET;
            let may_be_over = is_quiet && waiting.has_top && !waiting.is_under_way;
            if !is_abandoned && !may_be_over {
                return true;
            }
            let spans = waiting.export.clone().into_spans();
            let start = spans.iter().map(|span| span.start).min();
            let trace = Trace::read(spans);
            waiting.is_under_way = trace.has_content() && !trace.has_outcome() && !is_abandoned;
            if waiting.is_under_way {
                return true;
            }
            *bytes -= waiting.bytes;
            over.insert(id.clone(), trace.has_content());
            over_in_order.push_back(id.clone());
            taken.extend(trace.has_content().then(|| (start, id.clone(), trace)));
            false
        });
        for id in over_in_order.drain(..over_in_order.len().saturating_sub(REMEMBERED)) {
            over.remove(&id);
        }
        taken.sort_by_key(|(start, ..)| *start);
        taken.into_iter().map(|(_, id, trace)| (id, trace)).collect()
    }
}

impl Traces {
    fn lock(&self) -> MutexGuard<'_, (State, Backlog)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn add(&mut self, export: Export, bytes: usize) {
        let share = bytes / (export.spans.len() + export.logs.len()).max(1);
        for span in export.spans {
            if let Some(trace) = self.trace(&span.trace, share) {
                trace.has_top |= span.parent.bytes().all(|digit| digit == b'0');
                trace.export.spans.push(span);
            }
        }
        for record in export.logs {
            if let Some(trace) = self.trace(&record.trace, share) {
                trace.export.logs.push(record);
            }
        }
    }

    fn trace(&mut self, id: &str, bytes: usize) -> Option<&mut Open> {
        let was_handed_out = self.over.get(id).copied();
        if was_handed_out == Some(true) {
            return None;
        }
        let blank = || Open {
            export: Export::default(),
            bytes: 0,
            has_top: was_handed_out.is_some(),
            is_under_way: false,
            last_arrival: Instant::now(),
        };
        let trace = self.open.entry(id.to_owned()).or_insert_with(blank);
        (trace.bytes, trace.last_arrival) = (trace.bytes + bytes, Instant::now());
        trace.is_under_way = false;
        self.bytes += bytes;
        Some(trace)
    }
}

impl Sink for Traces {
    fn accept(&self, _: &str, export: Export, _: usize) -> bool {
        let (state, backlog) = &mut *self.lock();
        if state.is_paused || state.open.len() >= MOST_OPEN_TRACES || state.bytes >= MOST_OPEN_BYTES
        {
            return false;
        }
        let is_late = |span: &&RawSpan| state.over.get(&span.trace) == Some(&true);
        if let Some(RawSpan { trace, .. }) = export.spans.iter().find(is_late) {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| {
                tracing::warn!(
                    "spans of the trace {} came after it was scored. Such spans are ignored",
                    trace.escape_debug()
                )
            });
        }
        let saved = backlog.add(&export);
        let was_failing = std::mem::replace(&mut state.is_failing, saved.is_err());
        match saved {
            Ok(bytes) => state.add(export, bytes),
            Err(error) if !was_failing => {
                tracing::warn!("no spans are accepted until the store can be written: {error}")
            }
            Err(_) => {}
        }
        !state.is_failing
    }
}
