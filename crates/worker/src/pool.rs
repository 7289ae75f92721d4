//! The processes that serve one function or command. A crash or a hang costs only the row at fault.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use evalpipe_collector::Ticket;
use evalpipe_config::CodeSpec;
use evalpipe_core::{OptionError, Outcome, Row, digest, excerpt};
use evalpipe_llm::{Halt, HaltKind};
use serde_json::Value as Json;
use tokio::sync::{Mutex, Semaphore};

use crate::launch::Language;
use crate::outcome::{outcome_of, outcome_of_verdict};
use crate::process::{End, Greeting, Process};
use crate::{Failure, Halting, Launch, ReadFiles};

const CODE_ENDINGS: [&str; 7] = ["py", "js", "mjs", "cjs", "ts", "mts", "cts"];
/// A function gets more processes only once a run has lasted this long, since each must import again.
const GROW_AFTER: Duration = Duration::from_millis(300);
const MOST_SHARED_PROCESSES: usize = 4;
/// Rows that shared a process with a crash or a hang are tried again alone, this many at once.
const MOST_ALONE: usize = 4;
/// With this many timeouts in a row, the rest would only wait for the same.
const TIMEOUTS_TO_HALT: usize = 12;
const MOST_TRACEBACKS: usize = 10;

pub struct Pool {
    pub launch: Launch,
    pub greeting: Greeting,
    pub concurrency: usize,
    timeout: Duration,
    slots: Semaphore,
    shared: Mutex<Shared>,
    /// Processes that take one row at a time, between rows.
    idle: Mutex<Vec<Process>>,
    alone: Semaphore,
    timeouts_in_a_row: AtomicUsize,
    halting: Halting,
    tracebacks_shown: Mutex<HashSet<String>>,
    pub read_files: ReadFiles,
}

#[derive(Default)]
struct Shared {
    processes: Vec<Arc<Process>>,
    first_call: Option<Instant>,
}

/// A result, and how long the call alone took.
type Answer = Result<(Json, Duration), Failure>;

enum Mishap {
    TimedOut,
    Ended(End),
}

impl Pool {
    /// Starts the first process, so that a function that cannot be loaded stops the run early.
    pub async fn start(
        launch: Launch,
        code: &CodeSpec,
        halting: Halting,
    ) -> Result<Pool, OptionError> {
        let (key, timeout) = (code.program.key(), code.timeout);
        let concurrency = code.concurrency.unwrap_or(if launch.is_function() { 16 } else { 4 });
        if !(1..=4096).contains(&concurrency) {
            return Err(OptionError::at("concurrency", "must be from 1 to 4096"));
        }
        let (process, greeting) = Process::start(&launch, timeout)
            .await
            .map_err(|message| OptionError::at(key, message))?;
        let (mut shared, mut idle) = (Shared::default(), Vec::new());
        if launch.is_function() {
            shared.processes.push(Arc::new(process))
        } else {
            idle.push(process)
        }
        let read_files = ReadFiles::default();
        read_files.add(launch.files.iter().chain(&greeting.file).chain(&greeting.files));
        Ok(Pool {
            read_files,
            alone: Semaphore::new(if launch.is_function() { MOST_ALONE } else { concurrency }),
            launch,
            greeting,
            concurrency,
            timeout,
            slots: Semaphore::new(concurrency),
            shared: Mutex::new(shared),
            idle: Mutex::new(idle),
            timeouts_in_a_row: 0.into(),
            halting,
            tracebacks_shown: Default::default(),
        })
    }

    /// The user's source files.
    pub fn files(&self) -> impl Iterator<Item = &std::path::PathBuf> {
        self.launch.files.iter().chain(&self.greeting.file)
    }

    /// Changes when the code does, wherever it lies and however its lines end.
    pub fn digest(&self) -> String {
        // A data file that it reads may be its own cache, which changes with every run.
        let is_code = |file: &&std::path::PathBuf| {
            file.extension().is_some_and(|ending| CODE_ENDINGS.iter().any(|code| ending == *code))
        };
        let own = self.greeting.file.as_ref().and_then(|file| file.canonicalize().ok());
        let imported = self
            .greeting
            .files
            .iter()
            .filter(is_code)
            .filter(|file| file.canonicalize().ok() != own);
        let contents =
            self.files().chain(imported).filter_map(|file| std::fs::read(file).ok()).flatten();
        let contents = contents.chain(self.greeting.code.bytes());
        digest(&contents.filter(|&byte| byte != b'\r').collect::<Vec<_>>())
    }

    /// The result, and how long the call took, without any wait for a process.
    pub async fn call(&self, row: &Row<'_>, ticket: Option<&Ticket>) -> Answer {
        let _slot = self.slots.acquire().await;
        let with_paths =
            row.with_files_as(|file| Ok::<_, Failure>(file.path.display().to_string()))?;
        let traceparent =
            ticket.map(|ticket| format!("\"traceparent\":\"{}\",", ticket.traceparent()));
        let request =
            format!("{}\"row\":{}", traceparent.unwrap_or_default(), self.request(&with_paths));
        if self.launch.is_function() && self.concurrency > 1 && self.launch.caller.is_none() {
            // The row at fault may be any of those in the process, so none is blamed yet.
            if let Ok(answer) = self.attempt(&*self.least_busy().await?, &request, ticket).await {
                return answer;
            }
        } else if self.launch.is_function() {
            return self.settle(self.attempt(&*self.least_busy().await?, &request, ticket).await);
        }
        let _turn = self.alone.acquire().await;
        let waiting = self.idle.lock().await.pop().filter(Process::is_usable);
        let process = match waiting {
            Some(process) => process,
            None => self.another().await?,
        };
        let answer = self.settle(self.attempt(&process, &request, ticket).await);
        self.idle.lock().await.extend(Some(process).filter(Process::is_usable));
        answer
    }

    /// Lets a function's processes end as scripts do. A later call starts another.
    pub async fn close(&self) {
        let shared = std::mem::take(&mut self.shared.lock().await.processes);
        let mut processes = std::mem::take(&mut *self.idle.lock().await);
        processes.extend(shared.into_iter().filter_map(Arc::into_inner));
        processes.retain(|process| process.is_usable() && self.launch.is_function());
        futures::future::join_all(processes.into_iter().map(Process::close)).await;
    }

    /// The outcome of the function as a metric.
    pub async fn score(&self, row: &Row<'_>) -> Result<Outcome, Failure> {
        let (result, _) = self.call(row, None).await?;
        let is_javascript = self.launch.language == Some(Language::JavaScript);
        let verdict = is_javascript.then(|| outcome_of_verdict(&result)).flatten();
        Ok(verdict.unwrap_or_else(|| outcome_of(&result)))
    }

    /// Cells keep their spelling, so that a long number keeps its digits.
    fn request(&self, row: &Row) -> String {
        let names: Vec<&str> = match &self.greeting.reads {
            Some(reads) => reads.iter().map(String::as_str).collect(),
            None => row.variables().map(|(name, _)| name).collect(),
        };
        let entry = |name: &str| {
            let value = match row.get(name)? {
                evalpipe_core::Cell::Json(raw) if row.chat_named(name).is_none() => raw.to_string(),
                _ => row.value(name)?.to_string(),
            };
            Some(format!("{}:{value}", Json::from(name)))
        };
        format!("{{{}}}", names.into_iter().filter_map(entry).collect::<Vec<_>>().join(","))
    }

    async fn another(&self) -> Result<Process, Failure> {
        self.halting.check()?;
        Process::start(&self.launch, self.timeout)
            .await
            .map(|(process, _)| process)
            .map_err(|message| self.give_up(&message))
    }

    async fn least_busy(&self) -> Result<Arc<Process>, Failure> {
        let mut shared = self.shared.lock().await;
        shared.processes.retain(|process| process.is_usable());
        let may_grow = shared.first_call.get_or_insert_with(Instant::now).elapsed() > GROW_AFTER
            // A try's tools keep their state in the process that served its last call.
&& !self.greeting.toolbox.is_stateful && shared.processes.len() < rayon::current_num_threads().min(MOST_SHARED_PROCESSES);
        // Each call in hand holds a reference.
        match shared.processes.iter().min_by_key(|process| Arc::strong_count(process)) {
            Some(process) if Arc::strong_count(process) == 1 || !may_grow => Ok(process.clone()),
            _ => {
                let process = Arc::new(self.another().await?);
                shared.processes.push(process.clone());
                Ok(process)
            }
        }
    }

    async fn attempt(
        &self,
        process: &Process,
        request: &str,
        ticket: Option<&Ticket>,
    ) -> Result<Answer, Mishap> {
        if let Err(halted) = self.halting.check() {
            return Ok(Err(halted));
        }
        if let Some(ticket) = ticket.filter(|_| !self.launch.is_function() || self.concurrency == 1)
        {
            ticket.has_sender_alone(process.sender);
        }
        let Ok(reply) = tokio::time::timeout(self.timeout, process.call(request)).await else {
            process.is_retired.store(true, Relaxed);
            return Err(Mishap::TimedOut);
        };
        let (reply, took) = reply.map_err(Mishap::Ended)?;
        self.timeouts_in_a_row.store(0, Relaxed);
        self.read_files.add(&reply.files);
        let Some(error) = reply.error else {
            return Ok(Ok((reply.result.unwrap_or_default(), took)));
        };
        if let Some(traceback) = reply.traceback {
            self.show_once(&traceback).await;
        }
        let cause = excerpt(&self.launch.env.redact(&error), 2000);
        Ok(Err(if reply.outage { Failure::Disconnected(cause) } else { Failure::Row(cause) }))
    }

    /// For a row that had its process to itself.
    fn settle(&self, attempt: Result<Answer, Mishap>) -> Answer {
        attempt.unwrap_or_else(|mishap| {
            Err(match mishap {
                Mishap::TimedOut if self.timeouts_in_a_row.fetch_add(1, Relaxed) + 1 >= TIMEOUTS_TO_HALT => {
                    self.give_up(&format!("{TIMEOUTS_TO_HALT} rows in a row got no answer within {:?}", self.timeout))
                }
                Mishap::TimedOut => Failure::Row(format!("timed out after {:?}; `timeout` allows more", self.timeout)),
                Mishap::Ended(End::Exited(how)) => Failure::Row(how),
                Mishap::Ended(End::Misunderstood(line)) => self.give_up(&format!(
                    "it printed `{line}`, but a reply is a line such as {{\"id\": 1, \"result\": 0.5}}, with the request's id"
                )),
            })
        })
    }

    fn give_up(&self, cause: &str) -> Failure {
        self.halting.halt(Halt {
            message: format!("`{}`: {cause}", self.launch.title),
            kind: HaltKind::EndpointDown,
        })
    }

    /// Tracebacks with the same frames are one fault, whatever their messages.
    async fn show_once(&self, traceback: &str) {
        let frames: String = traceback
            .lines()
            .filter(|line| line.starts_with("  File ") || line.starts_with("    at "))
            .collect();
        let mut shown = self.tracebacks_shown.lock().await;
        if shown.len() < MOST_TRACEBACKS && shown.insert(frames) {
            let traceback = self.launch.env.redact(traceback.trim_end());
            tracing::warn!(
                "`{}` raised an exception, shown once here:\n{traceback}",
                self.launch.title
            );
        }
    }
}
