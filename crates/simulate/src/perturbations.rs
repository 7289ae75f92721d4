//! Paraphrases and typos of existing queries.

use std::collections::HashSet;

use evalpipe_config::SimulateConfig;
use evalpipe_core::{Result, Role, StableHash, count, excerpt};
use evalpipe_ingest::UniqueIds;
use evalpipe_metrics::words;
use serde_json::{Value as Json, json};

use crate::entries::{Entry, List, Reader};
use crate::reply::{list_in, text_in};
use crate::rows::{Lines, columns, id_for};
use crate::session::{Ask, Builtin, Session};
use crate::typos::misspell;

const PARAPHRASE: Builtin = ("paraphrases.prompty", include_str!("../prompts/paraphrases.prompty"));
/// A short query has few misspellings, so the same one may be drawn again.
const DRAWS_PER_TYPO: usize = 20;
const MOST_NAMED: usize = 5;

pub(crate) struct Perturbations {
    queries: Vec<Query>,
    paraphrases: usize,
    typos: usize,
}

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
    let mut entries = match (&config.queries, &data.path) {
        (None, Some(path)) => reader.in_files(list, path)?,
        (None, None) => return Err(reader.mistake("queries", "say which `queries` to vary")),
        (given, _) => reader.entries(list, given.as_ref())?,
    };
    entries.truncate(config.count.unwrap_or(usize::MAX));
    let (mut ids, typos) = (UniqueIds::default(), config.typos.unwrap_or(1));
    let identify = |mut entry: Entry| {
        // A column that only `[simulate]` names would be unknown to `run`.
        if config.column.is_some() || entry.key.contains('.') {
            entry.columns.retain(|name, _| Role::named(name) != Some(Role::Query));
            entry.key = Role::Query.to_string();
        }
        let id = ids.claim(&entry.take(&["id"]).unwrap_or_else(|| id_for(&entry.text)));
        Query { id, misspelled: misspellings(&entry.text, typos, config.seed), entry }
    };
    Ok(Perturbations {
        queries: entries.into_iter().map(identify).collect(),
        paraphrases: config.paraphrases.unwrap_or(1),
        typos,
    })
}

impl Perturbations {
    pub fn prompt(&self) -> Option<Builtin> {
        (self.paraphrases > 0).then_some(PARAPHRASE)
    }

    /// A typo that cannot be made is not asked for, since nothing has failed.
    pub fn asked(&self) -> usize {
        self.queries.iter().map(|query| 1 + self.paraphrases + query.misspelled.len()).sum()
    }

    /// Each original, followed by its paraphrases and its misspelled copies.
    pub async fn make(&self, session: &Session<'_>) -> Result<Lines> {
        let jobs = self.queries.iter().map(|query| self.paraphrase(session, &query.entry.text));
        let paraphrases = session.each("Paraphrasing", jobs).await?;
        let plain = self.queries.iter().filter(|query| query.misspelled.len() < self.typos);
        let short = self.queries.iter().zip(&paraphrases);
        let short = short.filter(|(_, made)| made.len() < self.paraphrases).map(|(query, _)| query);
        let notes = [
            naming(plain.collect(), "too few letters for every typo"),
            naming(short.collect(), "too few paraphrases"),
        ];
        session.tally().notes.extend(notes.into_iter().flatten());
        let mut lines = Lines::default();
        for (Query { id, entry, misspelled }, paraphrases) in self.queries.iter().zip(&paraphrases)
        {
            let row = |own_id: String, kind: &str, query: &str| {
                let mut row = columns(json!({"id": own_id, &entry.key: query}));
                row.extend(entry.columns.clone());
                row.extend(columns(json!({"original_id": id, "perturbation": kind})));
                row
            };
            let mut rows = vec![row(id.clone(), "original", &entry.text)];
            for (kind, queries) in [("paraphrase", paraphrases), ("typo", misspelled)] {
                let numbered = queries.iter().zip(1..);
                rows.extend(
                    numbered
                        .map(|(fields, number)| row(format!("{id}-{kind}-{number}"), kind, fields)),
                );
            }
            lines.append(session.lines(rows));
        }
        Ok(lines)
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

fn misspellings(query: &str, most: usize, seed: u64) -> Vec<String> {
    let (mut random, mut seen) =
        (fastrand::Rng::with_seed(StableHash::of_json(&(seed, query)).number()), HashSet::new());
    let drawn = (0..DRAWS_PER_TYPO * most).filter_map(|_| misspell(query, &mut random));
    drawn.filter(|text| seen.insert(text.clone())).take(most).collect()
}

/// A note that names the first few of the queries that lack something.
fn naming(queries: Vec<&Query>, lack: &str) -> Option<String> {
    let name = |query: &&Query| format!("`{}` (id {})", excerpt(&query.entry.text, 60), query.id);
    let named = Vec::from_iter(queries.iter().take(MOST_NAMED).map(name)).join(", ");
    let more = if queries.len() > MOST_NAMED { ", ..." } else { "" };
    (!queries.is_empty())
        .then(|| format!("{lack} in {}: {named}{more}", count(queries.len(), "original")))
}
