//! Putting together the traces that an application in production sends.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use evalpipe_traces::{Export, RawSpan};

use crate::backlog::Backlog;
use crate::server::{Server, Sink};

const MOST_OPEN_TRACES: usize = 50_000;
/// As the backlog holds them.
const MOST_OPEN_BYTES: usize = 256 << 20;
/// The backlog is rewritten once it is this much over twice what is open, so the work stays linear.
const BACKLOG_SLACK: u64 = 4 << 20;
/// A trace whose top span has come is over when nothing has followed for this long.
const QUIET: Duration = Duration::from_secs(2);
/// The top span of one that began in another service never comes.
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
    over: HashSet<String>,
    over_in_order: VecDeque<String>,
}

struct Open {
    export: Export,
    bytes: usize,
    has_top: bool,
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
            over: over.iter().cloned().collect(),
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

    /// The spans of each trace that is over, oldest first. When `is_closing`, every trace that has its top is.
    pub fn take(&self, is_closing: bool) -> Vec<Vec<RawSpan>> {
        let (State { open, bytes, over, over_in_order, .. }, _) = &mut *self.traces.lock();
        let is_over = |trace: &Open| match trace.has_top {
            true => is_closing || trace.last_arrival.elapsed() > QUIET,
            false => trace.last_arrival.elapsed() > ABANDONED,
        };
        let mut taken = Vec::new();
        for (id, trace) in open.extract_if(|_, trace| is_over(trace)) {
            *bytes -= trace.bytes;
            over.insert(id.clone());
            over_in_order.push_back(id);
            taken.extend(Some(trace.export.into_spans()).filter(|spans| !spans.is_empty()));
        }
        for id in over_in_order.drain(..over_in_order.len().saturating_sub(REMEMBERED)) {
            over.remove(&id);
        }
        taken.sort_by_cached_key(|spans| spans.iter().map(|span| span.start).min());
        taken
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
        if self.over.contains(id) {
            return None;
        }
        let blank = || Open {
            export: Export::default(),
            bytes: 0,
            has_top: false,
            last_arrival: Instant::now(),
        };
        let trace = self.open.entry(id.to_owned()).or_insert_with(blank);
        (trace.bytes, trace.last_arrival) = (trace.bytes + bytes, Instant::now());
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
