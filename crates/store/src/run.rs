//! One run's folder: in the store, written by `--out`, or fetched from a tracking server.

use std::collections::BTreeMap;
use std::fs;
use std::fs::{File, TryLockError};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use evalpipe_core::{Cell, Role, Row, interface};
use evalpipe_ingest::Columns;

use crate::error::if_present;
use crate::journal::Entry;
use crate::objects::Objects;
use crate::results::{Manifest, PartEncoder, Results, ResultsWriter};
use crate::{
    Error, FORMAT, Journal, Result, RowText, ScoreTable, Status, Summary, journal, packed_journal,
    write_atomically,
};

pub const RESULTS_JSONL: &str = "eval_results.jsonl";
pub const RESULTS_PARQUET: &str = "results.parquet";
pub const SCORES: &str = "scores.arrow";
pub const SUMMARY: &str = "summary.json";
/// All that a run needs in order to be shown, compared or scored again. The summary is last.
pub const OUTPUT_FILES: [&str; 4] = [RESULTS_JSONL, RESULTS_PARQUET, SCORES, SUMMARY];
/// What a shard adds to them for `merge`.
pub const SHARD: &str = "shard.json";
/// A folder with copies of the pipeline file, prompts and metric sources.
pub const SOURCES: &str = "sources";

/// The HTML report, which only a tracked run has.
pub const REPORT: &str = "report.html";
const JOURNAL: &str = "journal.db";
const LOCK: &str = "lock";
const PIN: &str = "pinned";

#[derive(Clone, Debug)]
pub struct Run {
    pub folder: PathBuf,
    pub summary: Summary,
}

/// Held by the process that is working on a run, and released however that process ends.
#[derive(Debug)]
pub struct RunLock(#[expect(dead_code, reason = "closing the file releases the lock")] File);

impl Run {
    pub fn open(folder: &Path) -> Result<Run> {
        let path = folder.join(SUMMARY);
        let read = || -> Result<Summary> {
            let text = fs::read(&path).map_err(Error::reading(&path))?;
            serde_json::from_slice(&text).map_err(Error::reading(&path))
        };
        let mut summary = read()?;
        if summary.format > FORMAT {
            return Err(Error::reading(&path)("a newer evalpipe wrote it. Upgrade evalpipe"));
        }
        let is_free = |lock: File| lock.try_lock_shared().is_ok();
        if summary.status == Status::Running && File::open(folder.join(LOCK)).is_ok_and(is_free) {
            // It may have finished between the read and the look at its lock.
            summary = read()?;
            if summary.status == Status::Running {
                summary.status = Status::Interrupted;
            }
        }
        if summary.format == 1 {
            crate::format_1::upgrade(&mut summary);
        }
        Ok(Run { folder: folder.to_owned(), summary })
    }

    pub fn lock(&self) -> Result<RunLock> {
        let path = self.folder.join(LOCK);
        let file = File::create(&path).map_err(Error::writing(&path))?;
        // Readers hold the lock for a moment to see whether the run is alive.
        for _ in 0..20 {
            match file.try_lock() {
                Ok(()) => return Ok(RunLock(file)),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
                Err(TryLockError::Error(cause)) => return Err(Error::writing(&path)(cause)),
            }
        }
        Err(Error::Reference(format!(
            "run {} is still running in another process",
            self.summary.id
        )))
    }

    /// Replaces the summary in one step. That step is what makes a run finished.
    pub fn save(&self) -> Result<()> {
        let path = self.folder.join(SUMMARY);
        let mut text = serde_json::to_vec_pretty(&self.summary).map_err(Error::writing(&path))?;
        text.push(b'\n');
        write_atomically(&path, &text)
    }

    pub fn save_source(&self, name: &str, content: &[u8]) -> Result<()> {
        let folder = self.folder.join(SOURCES);
        fs::create_dir_all(&folder).map_err(Error::writing(&folder))?;
        write_atomically(&folder.join(name), content)
    }

    /// The pipeline's text as the run saw it. Only the store has it.
    pub fn pipeline_source(&self) -> Result<String> {
        let file =
            self.summary.origin.pipeline.as_ref().and_then(|path| Path::new(path).file_name());
        let path = self.folder.join(SOURCES).join(file.unwrap_or("pipeline.toml".as_ref()));
        fs::read_to_string(&path).map_err(Error::reading(&path))
    }

    /// Opens the journal, making it if needed. Hold the run's lock to write to it.
    pub fn journal(&self) -> Result<Journal> {
        let path = self.folder.join(JOURNAL);
        if !path.exists()
            && self.has_journal()
            && let Some(results) = self.results()?
        {
            packed_journal::unpack(&path, &results)?;
        }
        Journal::open(&path)
    }

    pub fn has_journal(&self) -> bool {
        [JOURNAL, packed_journal::FOLDER].iter().any(|name| self.folder.join(name).exists())
    }

    /// One row's entries in the journal, oldest first. Secrets in their results stay sealed.
    pub fn journal_entries(&self, row: usize) -> Result<Vec<Entry>> {
        let (path, mut entries) = (self.folder.join(JOURNAL), Vec::new());
        if path.exists() {
            let keep = |entry| {
                entries.push(entry);
                Ok(())
            };
            journal::each_entry(&path, row..row + 1, keep).map_err(Error::reading(&path))?;
        } else if self.has_journal()
            && let Some(results) = self.results()?
        {
            let packed = self.folder.join(packed_journal::FOLDER);
            entries = packed_journal::entries(&packed, &results, results.part_of(row), |entry| {
                entry == row
            })?;
        }
        Ok(entries)
    }

    /// Every entry of the journal, a row's oldest first. Secrets in their results stay sealed.
    pub fn each_journal_entry(&self, mut each: impl FnMut(Entry)) -> Result<()> {
        let path = self.folder.join(JOURNAL);
        if path.exists() {
            let take = |entry| {
                each(entry);
                Ok(())
            };
            journal::each_entry(&path, 0..self.summary.rows, take)
                .map_err(Error::reading(&path))?;
        } else if self.has_journal()
            && let Some(results) = self.results()?
        {
            let packed = self.folder.join(packed_journal::FOLDER);
            for part in 0..results.parts().len() {
                packed_journal::entries(&packed, &results, part, |_| true)?
                    .into_iter()
                    .for_each(&mut each);
            }
        }
        Ok(())
    }

    /// Shrinks a run that needs no resume: packs its journal, and removes its side folders. Hold its lock.
    pub fn compact(&self) -> Result<()> {
        let journal = self.folder.join(JOURNAL);
        if journal.exists()
            && let Some(results) = self.results()?
        {
            packed_journal::pack(&journal, &results)?;
        }
        let folders = fs::read_dir(&self.folder)
            .map_err(Error::reading(&self.folder))?
            .flatten()
            .map(|entry| entry.path());
        for side in folders.filter(|folder| Manifest::is_in(folder)) {
            fs::remove_dir_all(&side).map_err(Error::writing(&side))?;
        }
        Ok(())
    }

    pub fn has_results(&self) -> bool {
        self.summary.has_results()
    }

    /// Whether a resume has anything to do. The application's own failures stand.
    pub fn is_resumable(&self) -> bool {
        let summary = &self.summary;
        let errors =
            summary.metrics.values().map(|metric| metric.figures.errors).max().unwrap_or(0);
        let troubled = errors + summary.failed_tries.rows;
        let has_only_crashes = summary.crashed_rows > 0 && troubled <= summary.crashed_rows;
        summary.status == Status::Interrupted
            || (summary.status == Status::Incomplete && self.has_journal() && !has_only_crashes)
    }

    pub fn require_results(&self) -> Result<()> {
        let Summary { id, status, .. } = &self.summary;
        let remedy = if *status == Status::Running {
            "Wait for it".to_owned()
        } else {
            format!("Finish it with {}", interface::run_with(&[("resume", None)]))
        };
        let missing =
            || Error::Reference(format!("run {id} is {status} and has no results yet. {remedy}"));
        self.has_results().then_some(()).ok_or_else(missing)
    }

    pub fn scores(&self) -> Result<ScoreTable> {
        self.require_results()?;
        self.results()?
            .map_or_else(|| ScoreTable::read(&self.folder.join(SCORES)), Results::into_table)
    }

    /// Some rows of the results, with their scores, reasons and roles.
    pub fn rows(
        &self,
        table: &ScoreTable,
        rows: impl IntoIterator<Item = usize>,
    ) -> Result<Vec<Row<'static>>> {
        let rows = Vec::from_iter(rows);
        let mut found = match &table.text {
            RowText::Objects(results) => results.rows(&rows)?,
            RowText::Lines(_) => self.lines(table, &rows)?,
        };
        for row in &mut found {
            let place =
                |(role, path): (&Role, &String)| (*role, row.path(path).map(Cell::into_owned));
            for (role, cell) in Vec::from_iter(self.summary.data.roles.iter().map(place)) {
                row.set_role(role, cell);
            }
        }
        Ok(found)
    }

    fn lines(&self, table: &ScoreTable, rows: &[usize]) -> Result<Vec<Row<'static>>> {
        let path = self.folder.join(RESULTS_JSONL);
        let mut file = File::open(&path).map_err(Error::reading(&path))?;
        let read = |&row: &usize| {
            let (span, mut line) = (table.span(row..row + 1), String::new());
            file.seek(SeekFrom::Start(span.start))
                .and_then(|_| (&mut file).take(span.end - span.start).read_to_string(&mut line))
                .map_err(Error::reading(&path))?;
            let cells = evalpipe_ingest::parse_json_row(&line)
                .map_err(|_| Error::reading(&path)("it was changed after the run wrote it"))?;
            Ok(Row::new(cells.into_iter().map(|(name, cell)| (name.into(), cell)).collect()))
        };
        rows.iter().map(read).collect()
    }

    pub fn is_pinned(&self) -> bool {
        self.folder.join(PIN).exists()
    }

    pub fn set_pinned(&self, pinned: bool) -> Result<()> {
        let path = self.folder.join(PIN);
        let changed = if pinned {
            fs::write(&path, "")
        } else {
            if_present(fs::remove_file(&path)).map(drop)
        };
        changed.map_err(Error::writing(&path))
    }

    /// Whether its rows are in the store's objects, as opposed to files in its own folder.
    pub fn has_objects(&self) -> bool {
        Manifest::is_in(&self.folder)
    }

    /// Each of `widths` is a score column's name and its number of counts. A run outside the
    /// store's list, such as a gate's further try, keeps only its scores.
    pub fn results_writer(
        &self,
        scratch: &Path,
        columns: Columns,
        renamed: BTreeMap<String, String>,
        widths: Vec<(String, usize)>,
    ) -> Result<(ResultsWriter, PartEncoder)> {
        ResultsWriter::create(
            self.objects(),
            &self.folder,
            self.keeps_text(),
            scratch,
            columns,
            renamed,
            widths,
        )
    }

    /// Whether its rows' text is stored. A run outside the store's list keeps only its scores.
    pub fn keeps_text(&self) -> bool {
        self.store_root().is_some()
    }

    /// The folder of the store that lists it.
    pub(crate) fn store_root(&self) -> Option<&Path> {
        self.folder.parent().filter(|runs| runs.ends_with("runs"))?.parent()
    }

    pub(crate) fn objects(&self) -> Objects {
        Objects::within(self.store_root().unwrap_or(&self.folder))
    }

    fn results(&self) -> Result<Option<Results>> {
        Ok(Manifest::read(&self.folder)?.map(|manifest| Results::new(self.objects(), manifest)))
    }
}
