//! Paraphrases and typos of existing queries.

use std::collections::HashSet;

use evalpipe_core::Role;
use evalpipe_metrics::words;
use serde_json::{Value as Json, json};

use super::entries::{Entry, List, Reader};
use super::scenarios::Ids;
use super::session::{Ask, Builtin, Session};
use super::typos::misspell;
use super::{Columns, columns, list_in, number_for, text_in};
use crate::Result;
use crate::config::SimulateConfig;

const PARAPHRASE: Builtin =
    ("paraphrases.prompty", include_str!("../../prompts/paraphrases.prompty"));
/// A short query has few misspellings, so the same one may be drawn again.
const DRAWS_PER_TYPO: usize = 20;

pub(super) struct Perturbations {
    /// Each with its id.
    queries: Vec<(String, Entry)>,
    paraphrases: usize,
    typos: usize,
    seed: u64,
}

pub(super) fn read(config: &SimulateConfig, reader: &mut Reader) -> Result<Perturbations> {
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
    let mut ids = Ids::default();
    let identify = |mut entry: Entry| {
        // A column that only `[simulate]` names would be unknown to `run`.
        if config.column.is_some() || entry.key.contains('.') {
            entry.columns.retain(|name, _| Role::named(name) != Some(Role::Query));
            entry.key = Role::Query.to_string();
        }
        (ids.next(entry.take(&["id"]), &entry.text), entry)
    };
    Ok(Perturbations {
        queries: entries.into_iter().map(identify).collect(),
        paraphrases: config.paraphrases.unwrap_or(1),
        typos: config.typos.unwrap_or(1),
        seed: config.seed,
    })
}

impl Perturbations {
    pub fn prompt(&self) -> Option<Builtin> {
        (self.paraphrases > 0).then_some(PARAPHRASE)
    }

    pub fn asked(&self) -> usize {
        self.queries.len() * (1 + self.paraphrases + self.typos)
    }

    /// Each original, followed by its paraphrases and its misspelled copies.
    pub async fn make(&self, session: &Session<'_>) -> Result<Vec<Columns>> {
        let jobs = self.queries.iter().map(|(_, entry)| self.paraphrase(session, &entry.text));
        let paraphrases = session.each("Paraphrasing", jobs).await?;
        let mut rows = Vec::new();
        for ((id, entry), paraphrases) in self.queries.iter().zip(paraphrases) {
            let row = |own_id: String, kind: &str, query: &str| {
                let mut row = columns(json!({"id": own_id, &entry.key: query}));
                row.extend(entry.columns.clone());
                row.extend(columns(json!({"original_id": id, "perturbation": kind})));
                row
            };
            rows.push(row(id.clone(), "original", &entry.text));
            for (kind, queries) in
                [("paraphrase", paraphrases), ("typo", self.misspell(&entry.text))]
            {
                let numbered = queries.iter().zip(1..);
                rows.extend(
                    numbered.map(|(own, number)| row(format!("{id}-{kind}-{number}"), kind, own)),
                );
            }
        }
        Ok(rows)
    }

    async fn paraphrase(&self, session: &Session<'_>, query: &str) -> Vec<String> {
        if self.paraphrases == 0 {
            return Vec::new();
        }
        let read = |reply: &Json| {
            let given = list_in(reply, "paraphrases").iter().filter_map(text_in);
            let (mut seen, given) = (HashSet::from([words(query)]), given.take(self.paraphrases));
            let (fresh, repeated): (Vec<_>, Vec<_>) =
                given.partition(|own| seen.insert(words(own)));
            (!fresh.is_empty()).then_some((fresh, repeated.len()))
        };
        let inputs = json!({"query": query, "count": self.paraphrases});
        let ask = Ask { prompt: None, inputs, purpose: "paraphrase" };
        let (fresh, repeated) = session.ask(ask, read, Default::default).await.unwrap_or_default();
        session.tally().discarded.duplicates += repeated;
        fresh
    }

    fn misspell(&self, query: &str) -> Vec<String> {
        let (mut random, mut seen) =
            (fastrand::Rng::with_seed(number_for(&(self.seed, query))), HashSet::new());
        let drawn = (0..DRAWS_PER_TYPO * self.typos).filter_map(|_| misspell(query, &mut random));
        drawn.filter(|own| seen.insert(own.clone())).take(self.typos).collect()
    }
}
