//! What was paid for in one run, written as it arrives: model replies and the results of users' code.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::Path;

use evalpipe_core::{Secrets, Usage};
use rusqlite::{Connection, OpenFlags, params};

use crate::database::Database;
use crate::error::if_present;
use crate::{Error, Result};

/// Entries are only appended, and the latest for a row and step counts. Usage adds up over all.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS entries (
        row INTEGER NOT NULL, step TEXT NOT NULL,
        requests INTEGER NOT NULL, cached INTEGER NOT NULL,
        input_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL, cost REAL,
        result TEXT NOT NULL, exchanges TEXT
    );
    CREATE INDEX IF NOT EXISTS by_row ON entries (row);";

/// Results are sealed, so that the file holds no secret and the true text is still scored.
pub struct Journal(Database, Secrets);

#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub row: usize,
    /// A metric's key, or a variant's step.
    pub step: String,
    /// JSON, in a shape that is the step's own affair.
    pub result: String,
    pub usage: Usage,
    /// JSON: the prompts and replies behind the result.
    pub exchanges: Option<String>,
}

impl Journal {
    pub(crate) fn open(path: &Path) -> Result<Journal> {
        let database = Database::open(path, SCHEMA).map_err(Error::writing(path))?;
        Ok(Journal(database, Secrets::default()))
    }

    pub fn sealing(self, secrets: &Secrets) -> Journal {
        Journal(self.0, secrets.clone())
    }

    /// Queues the entry at once, and ends when it is committed. See [`Journal::check`].
    pub fn append(&self, mut entry: Entry) -> impl Future<Output = ()> + Send + use<> {
        if let Cow::Owned(sealed) = self.1.seal(&entry.result) {
            entry.result = sealed;
        }
        self.0.write(move |connection| insert(connection, entry))
    }

    /// Ends when all that was appended is committed.
    pub async fn flush(&self) -> Result<()> {
        self.0.write(|_| Ok(())).await;
        self.check()
    }

    /// Fails once any write has, as on a full disk.
    pub fn check(&self) -> Result<()> {
        self.0.check()
    }

    pub fn is_empty(&self) -> Result<bool> {
        let found =
            self.0
                .reader()
                .query_row("SELECT NOT EXISTS (SELECT 1 FROM entries)", [], |found| found.get(0));
        found.map_err(Error::reading(self.0.path()))
    }

    /// Calls `each` with the row, step and result of these rows' entries, a row's oldest first.
    pub fn results(
        &self,
        rows: Range<usize>,
        mut each: impl FnMut(usize, &str, &str),
    ) -> Result<()> {
        let mut read = || -> rusqlite::Result<()> {
            let connection = self.0.reader();
            let query = "SELECT row, step, result FROM entries WHERE row >= ? AND row < ? ORDER BY row, rowid";
            let mut statement = connection.prepare_cached(query)?;
            let mut found = statement.query([rows.start as i64, rows.end as i64])?;
            while let Some(entry) = found.next()? {
                each(
                    entry.get::<_, i64>(0)? as usize,
                    entry.get_ref(1)?.as_str()?,
                    &self.1.unseal(entry.get_ref(2)?.as_str()?),
                );
            }
            Ok(())
        };
        read().map_err(Error::reading(self.0.path()))
    }

    /// Calls `each` with the row, number of entries and latest result of each of a variant's steps
    /// that has failed or been tried again.
    pub fn troubled_steps(&self, mut each: impl FnMut(usize, usize, &str)) -> Result<()> {
        let query = r#"SELECT row, count(*), result, max(rowid) FROM entries WHERE step LIKE '@%'
                       GROUP BY row, step HAVING count(*) > 1 OR result NOT LIKE '{"Ok"%'"#;
        self.for_each(query, |entry| {
            let number = |column| entry.get::<_, i64>(column).map(|number| number as usize);
            each(number(0)?, number(1)?, entry.get_ref(2)?.as_str()?);
            Ok(())
        })
    }

    /// Each step with each name that a provider reported in its latest entries, and whether
    /// the provider was asked for any of them and not only the cache.
    pub fn served_names(&self) -> Result<Vec<(String, String, bool)>> {
        let query = "SELECT step, value ->> 'model', max(requests > 0 AND cached = 0) FROM
                     (SELECT step, exchanges, requests, cached, max(rowid) FROM entries GROUP BY row, step), json_each(exchanges)
                     WHERE value ->> 'model' != '' GROUP BY 1, 2";
        let mut names = Vec::new();
        self.for_each(query, |entry| {
            names.push((entry.get(0)?, entry.get(1)?, entry.get(2)?));
            Ok(())
        })?;
        Ok(names)
    }

    fn for_each(
        &self,
        query: &str,
        mut each: impl FnMut(&rusqlite::Row) -> rusqlite::Result<()>,
    ) -> Result<()> {
        let mut read = || -> rusqlite::Result<()> {
            let connection = self.0.reader();
            let mut statement = connection.prepare(query)?;
            let mut found = statement.query([])?;
            while let Some(entry) = found.next()? {
                each(entry)?;
            }
            Ok(())
        };
        read().map_err(Error::reading(self.0.path()))
    }

    /// The first result of this step that holds scores.
    pub fn first_scores(&self, step: &str) -> Option<String> {
        let query =
            r#"SELECT result FROM entries WHERE step = ? AND result LIKE '%{"scored":%' LIMIT 1"#;
        self.0.reader().query_row(query, [step], |found| found.get(0)).ok()
    }

    /// For each step, how many rows have an entry.
    pub fn rows_by_step(&self) -> Result<BTreeMap<String, usize>> {
        let mut rows = BTreeMap::new();
        self.for_each("SELECT step, count(DISTINCT row) FROM entries GROUP BY step", |step| {
            rows.insert(step.get(0)?, step.get::<_, i64>(1)? as usize);
            Ok(())
        })?;
        Ok(rows)
    }

    /// Over every attempt at the run.
    pub fn usage(&self) -> Result<Usage> {
        let query = "SELECT total(requests), total(cached), total(input_tokens), total(output_tokens), sum(cost),
            step LIKE '@%' AS is_variant FROM entries GROUP BY is_variant, cost IS NULL";
        let mut total = Usage::default();
        self.for_each(query, |sums| {
            let count = |column| sums.get::<_, f64>(column).map(|sum| sum as u64);
            let (requests, cached, input_tokens, output_tokens) =
                (count(0)?, count(1)?, count(2)?, count(3)?);
            let usage = Usage {
                requests,
                cached,
                input_tokens,
                output_tokens,
                cost: sums.get(4)?,
                ..Usage::default()
            };
            total += if sums.get(5)? { usage.of_application() } else { usage };
            Ok(())
        })?;
        Ok(total)
    }
}

fn insert(connection: &Connection, entry: Entry) -> rusqlite::Result<()> {
    let Entry { row, step, result, usage, exchanges } = entry;
    let [requests, cached, input, output] =
        [usage.requests, usage.cached, usage.input_tokens, usage.output_tokens]
            .map(|count| count as i64);
    let values =
        params![row as i64, step, requests, cached, input, output, usage.cost, result, exchanges];
    connection
        .prepare_cached("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?
        .execute(values)?;
    Ok(())
}

/// Calls `each` with these rows' entries as they are stored, a row's oldest first.
pub(crate) fn each_entry(
    path: &Path,
    rows: Range<usize>,
    mut each: impl FnMut(Entry) -> io::Result<()>,
) -> io::Result<()> {
    let mut read = || -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let connection = Connection::open_with_flags(
            path,
            OpenFlags::default() - OpenFlags::SQLITE_OPEN_CREATE,
        )?;
        let mut statement = connection
            .prepare("SELECT * FROM entries WHERE row >= ? AND row < ? ORDER BY row, rowid")?;
        let mut found = statement.query([rows.start as i64, rows.end as i64])?;
        while let Some(entry) = found.next()? {
            let count = |column| entry.get::<_, i64>(column).map(|count| count as u64);
            let usage = Usage {
                requests: count(2)?,
                cached: count(3)?,
                input_tokens: count(4)?,
                output_tokens: count(5)?,
                cost: entry.get(6)?,
                ..Usage::default()
            };
            each(Entry {
                row: count(0)? as usize,
                step: entry.get(1)?,
                result: entry.get(7)?,
                usage,
                exchanges: entry.get(8)?,
            })?;
        }
        Ok(())
    };
    read().map_err(io::Error::other)
}

/// Makes a journal that has these entries.
pub(crate) fn create_with(
    path: &Path,
    batches: impl Iterator<Item = Result<Vec<Entry>>>,
) -> Result<()> {
    let failed = Error::writing(path);
    let connection = Connection::open(path).map_err(&failed)?;
    connection.execute_batch(&format!("{SCHEMA} BEGIN;")).map_err(&failed)?;
    for entries in batches {
        entries?.into_iter().try_for_each(|entry| insert(&connection, entry)).map_err(&failed)?;
    }
    connection.execute_batch("COMMIT").map_err(&failed)
}

/// Removes the database, and then SQLite's files beside it.
pub(crate) fn remove(path: &Path) -> Result<()> {
    for ending in ["db", "db-wal", "db-shm"] {
        if_present(std::fs::remove_file(path.with_extension(ending)))
            .map_err(Error::writing(path))?;
    }
    Ok(())
}
