//! Judges' replies, shared by all runs of a store.

use std::collections::HashSet;
use std::fs;
use std::io::{Read, Write};
use std::path::Path;

use evalpipe_core::Secrets;
use rusqlite::{OptionalExtension, TransactionBehavior, params};

use crate::database::{Database, is_damage};
use crate::objects::compressor;
use crate::{Error, Result};

/// A reply that is not `lasting`, and any note, is for its `owner` alone: a group of runs.
/// `packed` has the replies in each pack: a file through which stores share them.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS replies (
        key BLOB NOT NULL, owner TEXT NOT NULL, lasting INTEGER NOT NULL,
        written INTEGER NOT NULL DEFAULT (unixepoch()), value BLOB NOT NULL
    );
    CREATE INDEX IF NOT EXISTS by_key ON replies (key);
    CREATE TABLE IF NOT EXISTS notes (
        owner TEXT NOT NULL, name TEXT NOT NULL, value BLOB NOT NULL, PRIMARY KEY (owner, name)
    );
    CREATE TABLE IF NOT EXISTS packed (pack TEXT NOT NULL, key BLOB NOT NULL, PRIMARY KEY (pack, key)) WITHOUT ROWID;";

const NOTE_PACKED: &str = "INSERT OR IGNORE INTO packed VALUES (?, ?)";

/// What a pack starts with. Then come its replies, each a key, a length in four bytes and the reply.
const PACK_FORMAT: &[u8] = b"evalpipe replies 1\n";
/// Of one pack, once it is decompressed.
const LARGEST_PACK: u64 = 1 << 30;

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

    /// The owner's latest reply, or else anyone's. One that cannot be read is a miss: it can be asked for again.
    pub fn get(&self, key: &[u8; 32]) -> Option<Vec<u8>> {
        // The index gives this order, so that SQLite need not sort.
        let query = "SELECT value, owner = ?2 FROM replies WHERE key = ?1 AND (owner = ?2 OR (lasting AND ?3)) \
                     ORDER BY rowid";
        let connection = self.database.reader();
        let mut statement = connection.prepare_cached(query).ok()?;
        let entry = |found: &rusqlite::Row| Ok((found.get(0)?, found.get::<_, bool>(1)?));
        let entries = statement.query_map(params![key, self.owner, self.reuse], entry).ok()?;
        entries.map_while(Result::ok).max_by_key(|(_, is_own)| *is_own).map(|(value, _)| value)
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

    /// Removes the owner's replies that are not lasting, so that they are asked for again.
    pub fn forget_unusable(&self) -> Result<()> {
        let delete = "DELETE FROM replies WHERE owner = ? AND NOT lasting";
        let deleted = self.database.reader().execute(delete, [&self.owner]);
        deleted.map(drop).map_err(Error::writing(self.database.path()))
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
            connection.execute_batch(if removed > 0 {
                "DELETE FROM packed; VACUUM"
            } else {
                ""
            })?;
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

impl Cache {
    /// The names of the packs whose replies it has.
    pub fn packs(&self) -> Result<HashSet<String>> {
        let connection = self.database.reader();
        let names = || {
            connection
                .prepare("SELECT DISTINCT pack FROM packed")?
                .query_map([], |found| found.get(0))?
                .collect::<rusqlite::Result<_>>()
        };
        names().map_err(Error::reading(self.database.path()))
    }

    /// Takes the replies that it lacks from a pack, and gives their number. A damaged pack gives none.
    pub fn unpack(&self, name: &str, file: &Path) -> Result<usize> {
        let unpack = || -> Result<usize, Box<dyn std::error::Error>> {
            let mut bytes = Vec::new();
            zstd::Decoder::new(fs::File::open(file)?)?
                .take(LARGEST_PACK)
                .read_to_end(&mut bytes)?;
            let mut rest = bytes.strip_prefix(PACK_FORMAT).ok_or("it is of another format")?;
            let mut connection = self.database.reader();
            let (transaction, mut taken) =
                (connection.transaction_with_behavior(TransactionBehavior::Immediate)?, 0);
            while !rest.is_empty() {
                let (key, value);
                (key, value, rest) = next_reply(rest).ok_or("it is cut short")?;
                let insert = "INSERT INTO replies (key, owner, lasting, value) SELECT ?1, '', 1, ?2 \
                              WHERE NOT EXISTS (SELECT 1 FROM replies WHERE key = ?1 AND lasting)";
                taken += transaction.prepare_cached(insert)?.execute(params![key, value])?;
                transaction.prepare_cached(NOTE_PACKED)?.execute(params![name, key])?;
            }
            transaction.commit()?;
            Ok(taken)
        };
        unpack().map_err(|cause| Error::reading(Path::new(name))(cause.to_string()))
    }

    /// Writes a pack of the lasting replies to `keys`, and gives the keys that are in it. It leaves out
    /// any reply that holds a secret, or that is in one of the packs `known`.
    pub fn pack(
        &self,
        keys: &[[u8; 32]],
        known: &[String],
        secrets: &Secrets,
        file: &Path,
    ) -> Result<Vec<[u8; 32]>> {
        let pack = || -> Result<Vec<[u8; 32]>, Box<dyn std::error::Error>> {
            let connection = self.database.reader();
            let mut in_packs = connection
                .prepare("SELECT key FROM packed WHERE pack IN (SELECT value FROM json_each(?))")?;
            let known = serde_json::Value::from(known).to_string();
            let shared: HashSet<[u8; 32]> = in_packs
                .query_map([known], |found| found.get(0))?
                .collect::<rusqlite::Result<_>>()?;
            let mut newest = connection.prepare(
                "SELECT value FROM replies WHERE key = ? AND lasting ORDER BY rowid DESC LIMIT 1",
            )?;
            let (mut out, mut packed, mut size) =
                (compressor(fs::File::create(file)?, &[])?, Vec::new(), PACK_FORMAT.len());
            out.write_all(PACK_FORMAT)?;
            for key in keys.iter().filter(|key| !shared.contains(*key)) {
                let value: Option<Vec<u8>> =
                    newest.query_row([key], |found| found.get(0)).optional()?;
                let Some(value) = value.filter(|value| !secrets.may_occur_in(value)) else {
                    continue;
                };
                let entry = [&key[..], &(value.len() as u32).to_le_bytes(), &value].concat();
                size += entry.len();
                // The next run shares the rest.
                if size as u64 > LARGEST_PACK {
                    break;
                }
                out.write_all(&entry)?;
                packed.push(*key);
            }
            out.finish()?;
            Ok(packed)
        };
        pack().map_err(|cause| Error::writing(file)(cause.to_string()))
    }

    /// Call it once the pack has been sent.
    pub fn note_packed(
        &self,
        name: &str,
        keys: Vec<[u8; 32]>,
    ) -> impl Future<Output = ()> + Send + use<> {
        let name = name.to_owned();
        self.database.write(move |connection| {
            keys.iter().try_for_each(|key| {
                connection.prepare_cached(NOTE_PACKED)?.execute(params![name, key]).map(drop)
            })
        })
    }
}

/// A pack's next key and reply, and what follows them.
fn next_reply(bytes: &[u8]) -> Option<(&[u8; 32], &[u8], &[u8])> {
    let (key, rest) = bytes.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    let (value, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    Some((key, value, rest))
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
        // It may not exist.
        let _ = fs::remove_file(path.with_extension(companion));
    }
    fs::rename(path, aside).is_ok()
}
