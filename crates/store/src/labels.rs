//! People's labels and the queues that ask for them. A change is a new label, so the history stays.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use indexmap::IndexMap;
use jiff::Timestamp;
use rusqlite::{Connection, Params, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::database::connect;
use crate::{Error, Result, Store};

const FOLDER: &str = "labels";
const FILE: &str = "labels.db";
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS labels (
        id TEXT NOT NULL UNIQUE,
        run TEXT,
        is_sent INTEGER NOT NULL DEFAULT 0,
        label TEXT NOT NULL
    );
    CREATE INDEX IF NOT EXISTS by_run ON labels (run);
    CREATE TABLE IF NOT EXISTS queues (id TEXT NOT NULL UNIQUE, queue TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS remarks (
        queue TEXT NOT NULL,
        row TEXT NOT NULL,
        reviewer TEXT NOT NULL,
        remark TEXT NOT NULL,
        PRIMARY KEY (queue, row, reviewer)
    );";

pub struct Labels {
    connection: Mutex<Connection>,
    path: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Label {
    pub id: String,
    /// `None` when `row` is the id of a trace on the tracking server.
    pub run: Option<String>,
    /// The row's id.
    pub row: String,
    /// What was rated. In a queue, the metric that the label checks.
    pub name: String,
    pub reviewer: String,
    pub value: f64,
    pub form: Form,
    pub comment: Option<String>,
    /// `None` for feedback, which no queue asked for.
    pub queue: Option<String>,
    /// Whether the row was drawn at random, as an estimate of the mean needs.
    pub is_random: bool,
    pub at: Timestamp,
}

/// A reviewer's comment on a row that they have not labelled.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remark {
    pub queue: String,
    /// The row's id.
    pub row: String,
    pub reviewer: String,
    pub comment: Option<String>,
}

/// How a label is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    /// 1 is good and 0 is bad.
    Thumbs,
    /// From 1, the worst, to 5.
    Stars,
    /// A number in the metric's own units.
    Score,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Queue {
    pub id: String,
    pub run: String,
    pub metric: String,
    pub order: Order,
    pub form: Form,
    /// The values that a reviewer may give.
    pub choices: Vec<i64>,
    pub rubric: String,
    /// Whether reviewers are kept from seeing the scores.
    pub is_blind: bool,
    /// Row numbers, in the order in which every reviewer meets them.
    pub rows: Vec<usize>,
    pub created: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Random,
    Worst,
    Disagreement,
}

impl Label {
    /// A later label with the same subject takes this one's place. Each queue asks its own question.
    pub fn subject(&self) -> (Option<&str>, &str, &str, &str, Option<&str>) {
        (self.run.as_deref(), &self.row, &self.name, &self.reviewer, self.queue.as_deref())
    }

    /// What is the same in every way of typing a reviewer's name.
    pub fn reviewer_key(name: &str) -> String {
        Vec::from_iter(name.split_whitespace()).join(" ").to_uppercase().to_lowercase()
    }

    /// Of a history, oldest first, the labels that still stand.
    pub fn current(history: &[Label]) -> Vec<&Label> {
        let latest: IndexMap<_, _> = history.iter().map(|label| (label.subject(), label)).collect();
        latest.into_values().collect()
    }
}

impl Store {
    pub fn has_labels(&self) -> bool {
        self.root().join(FOLDER).join(FILE).exists()
    }

    pub fn labels(&self) -> Result<Labels> {
        let path = self.folder(FOLDER)?.join(FILE);
        let open = || {
            let connection = connect(&path, SCHEMA)?;
            // Nobody can be asked to label a row again, so each commit waits for the disk.
            connection.execute_batch("PRAGMA synchronous = FULL")?;
            Ok::<_, rusqlite::Error>(connection)
        };
        let connection = Mutex::new(open().map_err(Error::writing(&path))?);
        Ok(Labels { connection, path })
    }
}

impl Labels {
    /// Returns once the label is on disk.
    pub fn add(&self, label: &Label) -> Result<()> {
        let text = serde_json::to_string(label).map_err(Error::writing(&self.path))?;
        let insert = "INSERT INTO labels (id, run, label) VALUES (?, ?, ?)";
        self.write(insert, params![label.id, label.run, text])
    }

    /// Every label of a run, or with `None` of traces, oldest first. A queue's reviewer has their name
    /// as they first typed it. An end user's id is a program's, so its case counts.
    pub fn history(&self, run: Option<&str>) -> Result<Vec<Label>> {
        let mut history: Vec<Label> =
            self.read("SELECT label FROM labels WHERE run IS ? ORDER BY rowid", [run])?;
        let mut names = IndexMap::new();
        for label in history.iter_mut().filter(|label| label.queue.is_some()) {
            let first = names.entry(Label::reviewer_key(&label.reviewer));
            label.reviewer = first.or_insert_with(|| label.reviewer.clone()).clone();
        }
        Ok(history)
    }

    /// The ids of the runs that have labels.
    pub fn runs(&self) -> Result<Vec<String>> {
        self.read("SELECT DISTINCT json_quote(run) FROM labels WHERE run IS NOT NULL", [])
    }

    /// End users' feedback on all runs and traces, oldest first.
    pub fn feedback(&self) -> Result<Vec<Label>> {
        self.read("SELECT label FROM labels WHERE label ->> 'queue' IS NULL ORDER BY rowid", [])
    }

    /// The labels that no tracking server has, oldest first.
    pub fn unsent(&self) -> Result<Vec<Label>> {
        self.read("SELECT label FROM labels WHERE NOT is_sent ORDER BY rowid", [])
    }

    pub fn mark_sent(&self, label: &Label) -> Result<()> {
        self.write("UPDATE labels SET is_sent = 1 WHERE id = ?", [&label.id])
    }

    /// A queue whose id is taken is not added, so a request may be repeated.
    pub fn add_queue(&self, queue: &Queue) -> Result<()> {
        let text = serde_json::to_string(queue).map_err(Error::writing(&self.path))?;
        self.write("INSERT OR IGNORE INTO queues VALUES (?, ?)", [&queue.id, &text])
    }

    /// Newest first.
    pub fn queues(&self) -> Result<Vec<Queue>> {
        self.read("SELECT queue FROM queues ORDER BY rowid DESC", [])
    }

    pub fn queue(&self, id: &str) -> Result<Queue> {
        let found = self.read("SELECT queue FROM queues WHERE id = ?", [id])?.pop();
        found.ok_or_else(|| Error::Reference(format!("there is no review queue `{id}`")))
    }

    /// Takes the place of the reviewer's earlier remark on that row.
    pub fn set_remark(&self, remark: &Remark) -> Result<()> {
        let text = serde_json::to_string(remark).map_err(Error::writing(&self.path))?;
        let reviewer = Label::reviewer_key(&remark.reviewer);
        let values = [&remark.queue, &remark.row, &reviewer, &text];
        self.write("INSERT OR REPLACE INTO remarks VALUES (?, ?, ?, ?)", values)
    }

    /// The remarks on the rows with this id, in any queue.
    pub fn remarks(&self, row: &str) -> Result<Vec<Remark>> {
        self.read("SELECT remark FROM remarks WHERE row = ?", [row])
    }

    /// Removes one reviewer's labels and remarks from a queue, or without one the whole queue.
    pub fn remove(&self, queue: &Queue, reviewer: Option<&str>) -> Result<()> {
        let key = reviewer.map(Label::reviewer_key);
        let mut labels = self.history(Some(&queue.run))?;
        labels.retain(|label| {
            label.queue.as_ref() == Some(&queue.id)
                && key.as_ref().is_none_or(|key| *key == Label::reviewer_key(&label.reviewer))
        });
        let mut connection = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        let mut remove = || {
            let transaction = connection.transaction()?;
            for label in &labels {
                transaction.execute("DELETE FROM labels WHERE id = ?", [&label.id])?;
            }
            let remarks = "DELETE FROM remarks WHERE queue = ?1 AND (?2 IS NULL OR reviewer = ?2)";
            transaction.execute(remarks, params![queue.id, key])?;
            if key.is_none() {
                transaction.execute("DELETE FROM queues WHERE id = ?", [&queue.id])?;
            }
            transaction.commit()
        };
        remove().map_err(Error::writing(&self.path))
    }

    fn write(&self, statement: &str, values: impl Params) -> Result<()> {
        let connection = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        connection.execute(statement, values).map(drop).map_err(Error::writing(&self.path))
    }

    fn read<T: DeserializeOwned>(&self, query: &str, values: impl Params) -> Result<Vec<T>> {
        let connection = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        let texts = || -> rusqlite::Result<Vec<String>> {
            connection.prepare(query)?.query_map(values, |found| found.get(0))?.collect()
        };
        let parse = |text: &String| serde_json::from_str(text).map_err(Error::reading(&self.path));
        texts().map_err(Error::reading(&self.path))?.iter().map(parse).collect()
    }
}
