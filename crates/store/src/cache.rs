//! Judges' replies, shared by all runs of a store.

use std::fs;
use std::path::Path;

use rusqlite::params;

use crate::database::{Database, is_damage};
use crate::{Error, Result};

/// A reply that is not `lasting`, and any note, is for its `owner` alone: a group of runs.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS replies (
        key BLOB NOT NULL, owner TEXT NOT NULL, lasting INTEGER NOT NULL,
        written INTEGER NOT NULL DEFAULT (unixepoch()), value BLOB NOT NULL
    );
    CREATE INDEX IF NOT EXISTS by_key ON replies (key);
    CREATE TABLE IF NOT EXISTS notes (
        owner TEXT NOT NULL, name TEXT NOT NULL, value BLOB NOT NULL, PRIMARY KEY (owner, name)
    );";

pub struct Cache {
    database: Database,
    owner: String,
    /// False under `--no-cache`, when only the owner's own replies are used, so that it can resume.
    reuse: bool,
}

impl Cache {
    pub(crate) fn open(path: &Path, owner: &str, reuse: bool) -> Result<Cache> {
        let database = Database::open(path, SCHEMA).or_else(|error| {
            if is_damage(&error) && set_aside(path) {
                Database::open(path, SCHEMA)
            } else {
                Err(error)
            }
        });
        Ok(Cache {
            database: database.map_err(Error::writing(path))?,
            owner: owner.to_owned(),
            reuse,
        })
    }

    /// A reply that cannot be read is a miss: it can be asked for again.
    pub fn get(&self, key: &[u8; 32]) -> Option<Vec<u8>> {
        let query = "SELECT value FROM replies WHERE key = ?1 AND (owner = ?2 OR (lasting AND ?3)) \
                     ORDER BY owner = ?2 DESC, rowid DESC LIMIT 1";
        let connection = self.database.reader();
        let mut statement = connection.prepare_cached(query).ok()?;
        statement.query_row(params![key, self.owner, self.reuse], |found| found.get(0)).ok()
    }

    pub fn put(
        &self,
        key: [u8; 32],
        value: Vec<u8>,
        lasting: bool,
    ) -> impl Future<Output = ()> + Send + use<> {
        let owner = self.owner.clone();
        self.database.write(move |connection| {
            let insert = "INSERT INTO replies (key, owner, lasting, value) VALUES (?, ?, ?, ?)";
            connection
                .prepare_cached(insert)?
                .execute(params![key, owner, lasting, value])
                .map(drop)
        })
    }

    pub(crate) fn prune(
        &self,
        before: jiff::Timestamp,
        keep: &[String],
        is_dry: bool,
    ) -> Result<usize> {
        let old =
            "FROM replies WHERE written <= ?1 AND owner NOT IN (SELECT value FROM json_each(?2))";
        let keep = serde_json::Value::from(keep).to_string();
        let (connection, bounds) = (self.database.reader(), params![before.as_second(), keep]);
        let prune = || -> rusqlite::Result<usize> {
            if is_dry {
                return connection
                    .query_row(&format!("SELECT count(*) {old}"), bounds, |found| {
                        found.get::<_, i64>(0)
                    })
                    .map(|count| count as usize);
            }
            let removed = connection.execute(&format!("DELETE {old}"), bounds)?;
            connection.execute_batch(if removed > 0 { "VACUUM" } else { "" })?;
            Ok(removed)
        };
        prune().map_err(Error::writing(self.database.path()))
    }

    pub fn note(&self, name: &str) -> Option<Vec<u8>> {
        let query = "SELECT value FROM notes WHERE owner = ? AND name = ?";
        self.database.reader().query_row(query, [&self.owner, name], |found| found.get(0)).ok()
    }

    pub fn set_note(&self, name: &str, value: Vec<u8>) -> impl Future<Output = ()> + Send + use<> {
        let (owner, name) = (self.owner.clone(), name.to_owned());
        self.database.write(move |connection| {
            connection
                .execute(
                    "INSERT OR REPLACE INTO notes VALUES (?, ?, ?)",
                    params![owner, name, value],
                )
                .map(drop)
        })
    }
}

impl Drop for Cache {
    /// A failed write loses nothing, since the run's journal has the score. Damage would fail
    /// every later write too, so the file is set aside.
    fn drop(&mut self) {
        match self.database.failure() {
            Some(error) if is_damage(error) => drop(set_aside(self.database.path())),
            Some(error) => tracing::warn!(
                "some replies were not cached: {}: {error}",
                self.database.path().display()
            ),
            None => {}
        }
    }
}

fn set_aside(path: &Path) -> bool {
    let aside = path.with_extension("damaged");
    tracing::warn!(
        "the reply cache is damaged. It is now {}, and a new one takes its place",
        aside.display()
    );
    for companion in ["db-wal", "db-shm"] {
        let _may_not_exist = fs::remove_file(path.with_extension(companion));
    }
    fs::rename(path, aside).is_ok()
}
