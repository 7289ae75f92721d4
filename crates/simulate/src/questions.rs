//! Questions, reference answers and contexts from documents.

use evalpipe_config::SimulateConfig;
use evalpipe_core::{Result, StableHash};
use indexmap::IndexMap;
use serde_json::{Value as Json, json};

use crate::documents;
use crate::documents::passages;
use crate::duplicates::Seen;
use crate::entries::Reader;
use crate::output::Draft;
use crate::reply::{flag_in, list_in, text_in};
use crate::rows::{Columns, columns, id_for, interleave};
use crate::session::{Ask, Builtin, Session, compile};

pub(crate) const WRITE: Builtin =
    ("questions.prompty", include_str!("../prompts/questions.prompty"));
const CHECK: Builtin = ("check_answer.prompty", include_str!("../prompts/check_answer.prompty"));

const DEFAULT_CHUNK_SIZE: usize = 2000;
/// With no `count`, each passage gets a question, up to this many.
const DEFAULT_COUNT: usize = 100;
/// Asked for more at once, models start to repeat themselves.
const MOST_IN_A_CALL: usize = 5;
/// Discarded questions are replaced until this many times the count have been asked for.
const MOST_TRIES: usize = 3;
/// If none of this many gave a row, more would only cost more.
const HOPELESS: usize = 20;

pub(crate) struct Questions {
    pub count: usize,
    /// Each document's first, then each one's second, so that any number of them is spread evenly.
    passages: Vec<Passage>,
}

struct Passage {
    document: String,
    text: String,
}

struct Pair {
    question: String,
    answer: String,
}

pub(crate) fn read(config: &SimulateConfig, reader: &mut Reader) -> Result<Questions> {
    let patterns = config.documents.as_ref().map_or(&[][..], |patterns| patterns.as_slice());
    let mut documents = documents::read(patterns, config.column.as_deref(), reader)?;
    // Ordering by hash shuffles, and adding a document leaves the others in their order.
    documents.sort_by_cached_key(|document| {
        StableHash::of_json(&(config.seed, &document.name)).number()
    });
    let passages = interleave(documents.iter().map(|document| {
        let mut chunks = passages(&document.text, config.chunk_size.unwrap_or(DEFAULT_CHUNK_SIZE));
        chunks.sort_by_cached_key(|text| StableHash::of_json(&(config.seed, text)).number());
        let passage =
            |text: &str| Passage { document: document.name.clone(), text: text.to_owned() };
        chunks.into_iter().map(passage).collect()
    }));
    Ok(Questions { count: config.count.unwrap_or(passages.len().min(DEFAULT_COUNT)), passages })
}

impl Questions {
    /// Writes, sifts and checks in rounds. Each round asks the next passages for what is still missing.
    pub async fn make(&self, session: &Session<'_>, draft: &mut Draft) -> Result<()> {
        let check = compile(CHECK)?;
        let (mut seen, mut tried) = (Seen::default(), 0);
        let mut earlier = vec![Vec::new(); self.passages.len()];
        while draft.rows < self.count && tried < MOST_TRIES * self.count && !session.is_halted() {
            let missing = (self.count - draft.rows).min(MOST_IN_A_CALL * self.passages.len());
            let mut wanted = IndexMap::<usize, usize>::new();
            for turn in tried..tried + missing {
                *wanted.entry(turn % self.passages.len()).or_default() += 1;
            }
            let laps =
                |place: usize| (tried + self.passages.len() - 1 - place) / self.passages.len();
            let write = |(&place, &count): (&usize, &usize)| {
                self.passages[place].write(session, count, &earlier[place], laps(place))
            };
            let written = session.all("Writing questions", wanted.iter().map(write)).await?;
            tried += missing;

            let mut fresh = Vec::new();
            for (&place, pairs) in wanted.keys().zip(written) {
                for pair in pairs {
                    if session.is_dry() || seen.insert(&pair.question, &pair.answer) {
                        earlier[place].push(pair.question.clone());
                        fresh.push((&self.passages[place], pair));
                    } else {
                        session.tally().discarded.duplicates += 1;
                    }
                }
            }
            let checks = fresh.iter().map(|(passage, Pair { question, answer })| {
                let inputs =
                    json!({"context": passage.text, "query": question, "reference": answer});
                let ask = Ask { prompt: Some(&check), inputs, purpose: "check" };
                session.ask(ask, |reply| flag_in(&reply["supported"]), || true)
            });
            let verdicts = session.all("Checking answers", checks).await?;
            for ((passage, pair), verdict) in fresh.iter().zip(verdicts) {
                match verdict {
                    Ok(true) => draft.append(session.lines([passage.row(pair)]))?,
                    Ok(false) => session.tally().discarded.unsupported += 1,
                    Err(_already_counted) => {}
                }
            }
            if draft.rows == 0 && tried >= HOPELESS {
                break;
            }
        }
        Ok(())
    }
}

impl Passage {
    /// `lap` is how many questions this passage has been asked for before.
    async fn write(
        &self,
        session: &Session<'_>,
        count: usize,
        earlier: &[String],
        lap: usize,
    ) -> Vec<Pair> {
        let inputs = json!({
            "context": self.text, "document": self.document, "count": count, "earlier": earlier,
        });
        let read = |reply: &Json| {
            let pair = |item: &Json| {
                let question = text_in(&item["question"])
                    .filter(|question| question.contains(char::is_alphanumeric));
                Some(Pair { question: question?, answer: text_in(&item["answer"])? })
            };
            let items = list_in(reply, "questions");
            let pairs: Vec<_> = items.iter().filter_map(pair).take(count).collect();
            // An empty list is the right reply to a table of contents.
            (items.is_empty() || !pairs.is_empty()).then_some(pairs)
        };
        let stand_in =
            |number| Pair { question: format!("<question {number}>"), answer: "<answer>".into() };
        let ask = Ask { prompt: None, inputs, purpose: &lap.to_string() };
        session
            .ask(ask, read, || (lap..lap + count).map(stand_in).collect())
            .await
            .unwrap_or_default()
    }

    fn row(&self, pair: &Pair) -> Columns {
        columns(json!({
            "id": id_for(&pair.question),
            "query": pair.question,
            "ground_truth": pair.answer,
            "context": self.text,
            "document": self.document,
        }))
    }
}
