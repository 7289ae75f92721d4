//! Paraphrases and typos of existing queries.

use std::collections::HashSet;

use evalpipe_config::SimulateConfig;
use evalpipe_core::{Result, Role, StableHash, count, excerpt};
use evalpipe_ingest::UniqueIds;
use evalpipe_metrics::words;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::disk_list::DiskList;
use crate::entries::{Entry, List, Reader};
use crate::output::Draft;
use crate::reply::{list_in, text_in};
use crate::rows::{Columns, id_for};
use crate::session::{Ask, Builtin, Session};
use crate::typos::misspell;

const PARAPHRASE: Builtin = ("paraphrases.prompty", include_str!("../prompts/paraphrases.prompty"));
/// A short query has few misspellings, so the same one may be drawn again.
const DRAWS_PER_TYPO: usize = 20;
const MOST_NAMED: usize = 5;

pub(crate) struct Perturbations {
    queries: DiskList<Query>,
    paraphrases: usize,
    typos: usize,
    /// A typo that cannot be made is not asked for, since nothing has failed.
    pub asked: usize,
}

#[derive(Serialize, Deserialize)]
struct Query {
    id: String,
    entry: Entry,
    /// Fewer than were wanted if it has too few letters to misspell.
    misspelled: Vec<String>,
}

pub(crate) fn read(config: &SimulateConfig, reader: &mut Reader) -> Result<Perturbations> {
    let data = &reader.pipeline.config.data;
    let column = config.column.as_ref().or(data.columns.get(&Role::Query)).map(String::as_str);
    let names: Vec<_> = column.into_iter().chain(Role::Query.names().iter().copied()).collect();
    let list =
        List { key: "queries", names: if config.column.is_some() { &names[..1] } else { &names } };
    let (paraphrases, typos) = (config.paraphrases.unwrap_or(1), config.typos.unwrap_or(1));
    let (mut ids, mut queries, mut asked) = (UniqueIds::default(), reader.list_writer()?, 0);
    let mut add = |mut entry: Entry| {
        if config.count == Some(queries.len()) {
            return Ok(());
        }
        // A column that only `[simulate]` names would be unknown to `run`.
        if config.column.is_some() || entry.key.contains('.') {
            entry.columns.retain(|name, _| Role::named(name) != Some(Role::Query));
            entry.key = Role::Query.to_string();
        }
        let id = ids.claim(&entry.take(&["id"]).unwrap_or_else(|| id_for(&entry.text)));
        let misspelled = misspellings(&entry.text, typos, config.seed);
        asked += 1 + paraphrases + misspelled.len();
        queries.push(&Query { id, entry, misspelled })
    };
    match (&config.queries, &data.path) {
        (Some(given), _) => reader.each_entry(list, given, &mut add)?,
        (None, Some(path)) => drop(reader.each_in_files(list, path, &mut add)?),
        (None, None) => return Err(reader.mistake("queries", "say which `queries` to vary")),
    }
    Ok(Perturbations { queries: queries.finish()?, paraphrases, typos, asked })
}

impl Perturbations {
    pub fn prompt(&self) -> Option<Builtin> {
        (self.paraphrases > 0).then_some(PARAPHRASE)
    }

    pub async fn make(&self, session: &Session<'_>, draft: &mut Draft) -> Result<()> {
        let jobs = self.queries.iter().map(async |query| {
            let query = query?;
            Ok((self.paraphrase(session, &query.entry.text).await, query))
        });
        let (mut lack_typos, mut lack_paraphrases) = (Lacking::default(), Lacking::default());
        let append = |(paraphrases, query): (Vec<String>, Query)| {
            if query.misspelled.len() < self.typos {
                lack_typos.add(&query);
            }
            if paraphrases.len() < self.paraphrases {
                lack_paraphrases.add(&query);
            }
            draft.append(session.lines(query.rows(&paraphrases)))
        };
        session.each("Paraphrasing", jobs, append).await?;
        let notes = [
            lack_typos.note("too few letters for every typo"),
            lack_paraphrases.note("too few paraphrases"),
        ];
        session.tally().notes.extend(notes.into_iter().flatten());
        Ok(())
    }

    async fn paraphrase(&self, session: &Session<'_>, query: &str) -> Vec<String> {
        if self.paraphrases == 0 {
            return Vec::new();
        }
        let read = |reply: &Json| {
            let given = list_in(reply, "paraphrases").iter().filter_map(text_in);
            let (mut seen, given) = (HashSet::from([words(query)]), given.take(self.paraphrases));
            let (fresh, repeated): (Vec<_>, Vec<_>) =
                given.partition(|text| seen.insert(words(text)));
            (!fresh.is_empty()).then_some((fresh, repeated.len()))
        };
        let inputs = json!({"query": query, "count": self.paraphrases});
        let ask = Ask { prompt: None, inputs, purpose: "paraphrase" };
        let (fresh, repeated) = session.ask(ask, read, Default::default).await.unwrap_or_default();
        session.tally().discarded.duplicates += repeated;
        fresh
    }
}

impl Query {
    /// The original, followed by its paraphrases and its misspelled copies.
    fn rows(&self, paraphrases: &[String]) -> Vec<Columns> {
        let Query { id, entry, misspelled } = self;
        let row = |row_id: String, kind: &str, query: &str| {
            let mut row = Columns::with_capacity(entry.columns.len() + 4);
            row.extend([("id".into(), row_id.into()), (entry.key.clone(), query.into())]);
            row.extend(entry.columns.iter().map(|(name, value)| (name.clone(), value.clone())));
            row.insert("original_id".into(), id.as_str().into());
            row.insert("perturbation".into(), kind.into());
            row
        };
        let mut rows = vec![row(id.clone(), "original", &entry.text)];
        for (kind, queries) in [("paraphrase", paraphrases), ("typo", misspelled)] {
            for (query, number) in queries.iter().zip(1..) {
                rows.push(row(format!("{id}-{kind}-{number}"), kind, query));
            }
        }
        rows
    }
}

fn misspellings(query: &str, most: usize, seed: u64) -> Vec<String> {
    let (mut random, mut seen) =
        (fastrand::Rng::with_seed(StableHash::of_json(&(seed, query)).number()), HashSet::new());
    let drawn = (0..DRAWS_PER_TYPO * most).filter_map(|_| misspell(query, &mut random));
    drawn.filter(|text| seen.insert(text.clone())).take(most).collect()
}

/// The queries that lack something: how many, and the first few.
#[derive(Default)]
struct Lacking {
    queries: usize,
    named: Vec<String>,
}

impl Lacking {
    fn add(&mut self, query: &Query) {
        self.queries += 1;
        if self.queries <= MOST_NAMED {
            self.named.push(format!("`{}` (id {})", excerpt(&query.entry.text, 60), query.id));
        }
    }

    fn note(&self, lack: &str) -> Option<String> {
        let more = if self.queries > MOST_NAMED { ", ..." } else { "" };
        let (originals, named) = (count(self.queries, "original"), self.named.join(", "));
        (self.queries > 0).then(|| format!("{lack} in {originals}: {named}{more}"))
    }
}
