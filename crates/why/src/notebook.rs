//! What a search has paid for. A search that was cut short takes the same way again, for free.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use evalpipe_core::{Env, Result, StableHash, Usage};
use evalpipe_engine::StepLog;
use evalpipe_llm::Meter;
use evalpipe_store::{Entry, Explanation, Journal, Run, RunLock, new_id, write_atomically};
use evalpipe_variant::{Checkpoints, Step, StepResult};
use serde_json::Value as Json;

use crate::sample::Try;

/// The journal of one question about one run.
pub(crate) struct Notebook {
    /// The same in each resume, and in no other search.
    pub id: String,
    journal: Journal,
    /// What earlier commands left, by row and step.
    known: HashMap<(usize, String), String>,
    calls: AtomicUsize,
    _lock: RunLock,
}

/// The steps of one call to the application.
pub(crate) struct Page<'a> {
    notebook: &'a Notebook,
    row: usize,
    name: String,
}

impl Notebook {
    /// Continues the unfinished search for `question`, unless it is to be `fresh`.
    pub fn open(
        run: &Run,
        question: &impl serde::Serialize,
        fresh: bool,
        env: &Env,
    ) -> Result<Notebook> {
        let folder = Explanation::working_folder(run).join(StableHash::of_json(question).hex(16));
        let side = Run { folder, summary: run.summary.clone() };
        if fresh && side.folder.exists() {
            drop(side.lock()?);
            std::fs::remove_dir_all(&side.folder)?;
        }
        std::fs::create_dir_all(&side.folder)?;
        let _lock = side.lock()?;
        let id = std::fs::read_to_string(side.folder.join("id")).unwrap_or_else(|_| new_id());
        write_atomically(&side.folder.join("id"), id.as_bytes())?;
        let journal = side.journal()?.sealing(&env.secrets);
        let (mut known, mut calls) = (HashMap::new(), 0);
        journal.results(0..run.summary.rows, |row, step, result| {
            calls += usize::from(step.ends_with("@0"));
            known.insert((row, step.to_owned()), result.to_owned());
        })?;
        Ok(Notebook { id, journal, known, calls: calls.into(), _lock })
    }

    pub fn page(&self, arm: &str, one: Try) -> Page<'_> {
        Page { notebook: self, row: one.row, name: format!("{arm}.{}", one.number) }
    }

    pub fn score(&self, arm: &str, one: Try) -> Option<f64> {
        self.known.get(&(one.row, self.page(arm, one).name))?.parse().ok()
    }

    pub fn set_score(&self, arm: &str, one: Try, score: Option<f64>, usage: Usage) {
        self.write(one.row, self.page(arm, one).name, &score, usage);
    }

    /// Counts calls that gave nothing to keep.
    pub fn spend(&self, what: &str, usage: Usage) {
        self.write(0, what.to_owned(), &(), usage);
    }

    pub async fn flush(&self) -> Result<()> {
        Ok(self.journal.flush().await?)
    }

    /// The calls to the application, and the models' usage, over all resumes.
    pub async fn totals(&self) -> Result<(usize, Usage)> {
        self.flush().await?;
        Ok((self.calls.load(Relaxed), self.journal.usage()?))
    }

    fn write(&self, row: usize, step: String, result: &impl serde::Serialize, usage: Usage) {
        let result = serde_json::to_string(result).unwrap_or_default();
        // It is queued at once, and each batch ends with a flush.
        drop(self.journal.append(Entry { row, step, result, usage, exchanges: None }));
    }
}

impl Page<'_> {
    /// Whether the call has yet to be paid for.
    pub fn is_blank(&self) -> bool {
        self.result(0).is_none()
    }

    /// A failure may have been an outage, so only results count.
    fn result(&self, position: usize) -> Option<StepResult> {
        let known = self.notebook.known.get(&(self.row, self.label(position)))?;
        serde_json::from_str(known).ok().filter(|result| matches!(result, StepResult::Ok(_)))
    }
}

impl StepLog for Page<'_> {
    fn recall(&mut self, position: usize, _: &Step) -> Option<StepResult> {
        self.result(position)
    }

    async fn record(&mut self, position: usize, _: &Step, result: &StepResult, meter: &Meter) {
        self.notebook.calls.fetch_add(usize::from(position == 0), Relaxed);
        self.notebook.write(self.row, self.label(position), result, meter.usage());
    }

    fn label(&self, position: usize) -> String {
        format!("{}@{position}", self.name)
    }

    fn checkpoints<'s>(
        &'s self,
        position: usize,
        _: &'s Step,
    ) -> Option<Box<dyn Checkpoints + 's>> {
        Some(Box::new(Page { name: self.label(position), ..*self }))
    }
}

/// The calls within one step, such as those of a tool loop.
impl Checkpoints for Page<'_> {
    fn recall(&self, name: &str) -> Option<Json> {
        serde_json::from_str(self.notebook.known.get(&(self.row, format!("{}/{name}", self.name)))?)
            .ok()
    }

    fn record(&self, name: &str, result: &Json, meter: &Meter) {
        self.notebook.write(self.row, format!("{}/{name}", self.name), result, meter.usage());
    }
}
