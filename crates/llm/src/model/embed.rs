//! Hosted embeddings.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use evalpipe_providers::apis::{Answer, EmbeddingApi, Verdict, items, to_bytes};
use evalpipe_providers::failure::Failure;
use evalpipe_providers::tokens::{Tokens, count};
use futures::future::join_all;
use reqwest::Url;
use serde_json::Value as Json;
use tokio::sync::OnceCell;

use super::Inner;
use super::send::Call;
use crate::cache::Key;
use crate::patience::Timing;
use crate::{CallError, FaultKind, Halt, Meter, Model, RowFault, lock};

/// Within the limits of every provider, Gemini's being the lowest.
const MOST_TEXTS: usize = 96;
const MOST_TOKENS: u64 = 100_000;
/// How long a request waits for the texts of other rows to join it.
const GATHERING_TIME: Duration = Duration::from_millis(2);

impl Model {
    /// One vector per text, in order. Each distinct text is asked for once, and then cached.
    /// The texts of concurrent calls share requests.
    pub async fn embed(&self, texts: &[String], meter: &Meter) -> Result<Vec<Vec<f32>>, CallError> {
        let model = &*self.0;
        model.embedding_api()?;
        if texts.iter().any(String::is_empty) {
            return Err(RowFault::new(FaultKind::Other, "an empty text has no embedding").into());
        }

        let redacted = |text: &String| model.shared.env.secrets.redact_data(text).into_owned();
        let texts = &Vec::from_iter(texts.iter().map(redacted));
        let (mut vectors, groups) = model.enlist(texts, meter);
        let shares = groups.into_iter().map(|(group, wanted)| model.share_of(group, wanted, meter));
        // Every group runs to its end even if another fails, so that what is paid for is kept.
        for fetched in join_all(shares.collect::<Vec<_>>()).await {
            vectors.extend(fetched?);
        }
        Ok(texts.iter().map(|text| vectors[text.as_str()].clone()).collect())
    }
}

/// The texts that callers are waiting for.
#[derive(Default)]
pub(crate) struct Gathering {
    /// The group that has not been sent yet, and its tokens.
    open: (Weak<Group>, u64),
    awaited: HashMap<Key, Weak<Group>>,
}

/// The texts of one request. Whichever of their callers comes first sends it, and is charged.
#[derive(Default)]
struct Group {
    texts: Mutex<Vec<String>>,
    outcome: OnceCell<Result<Vectors, CallError>>,
}

type Vectors = HashMap<String, Vec<f32>>;

/// Groups, each with the texts that one caller needs of it.
type Shares<'a> = Vec<(Arc<Group>, Vec<&'a str>)>;

impl Gathering {
    fn group_of(&mut self, key: Key, text: &str) -> Arc<Group> {
        if let Some(group) = self.awaited.get(&key).and_then(Weak::upgrade) {
            return group;
        }
        let (tokens, open) = (Tokens::in_text(text), self.open.0.upgrade());
        let has_room = |group: &Arc<Group>| {
            lock(&group.texts).len() < MOST_TEXTS && self.open.1 + tokens <= MOST_TOKENS
        };
        let group = open.filter(has_room).unwrap_or_else(|| {
            let group = Arc::default();
            self.open = (Arc::downgrade(&group), 0);
            group
        });
        self.open.1 += tokens;
        lock(&group.texts).push(text.to_owned());
        self.awaited.insert(key, Arc::downgrade(&group));
        group
    }
}

impl Inner {
    fn embedding_api(&self) -> Result<&'static EmbeddingApi, Halt> {
        self.api().embeddings.as_ref().ok_or_else(|| self.cannot("embeddings"))
    }

    fn embedding_key(&self, text: &str) -> Key {
        self.key(&("embedding", text, &self.settings.parameters))
    }

    /// The cached vectors, and the groups that will bring the others.
    fn enlist<'a>(
        &self,
        texts: &'a [String],
        meter: &Meter,
    ) -> (HashMap<&'a str, Vec<f32>>, Shares<'a>) {
        let (mut vectors, mut shares) = (HashMap::new(), Shares::new());
        let mut gathering = lock(&self.gathering);
        for text in texts {
            vectors.entry(text.as_str()).or_insert_with(|| {
                let key = self.embedding_key(text);
                if let Some(bytes) = self.shared.cache.get(&key) {
                    self.count_cached(meter);
                    return bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
                }
                let group = gathering.group_of(key, text);
                match shares.last_mut().filter(|(last, _)| Arc::ptr_eq(last, &group)) {
                    Some((_, wanted)) => wanted.push(text),
                    None => shares.push((group, vec![text])),
                }
                Vec::new()
            });
        }
        (vectors, shares)
    }

    async fn share_of<'a>(
        &self,
        group: Arc<Group>,
        wanted: Vec<&'a str>,
        meter: &Meter,
    ) -> Result<Vec<(&'a str, Vec<f32>)>, CallError> {
        let alone;
        let fetched = match group.outcome.get_or_init(|| self.fetch_group(&group, meter)).await {
            // Another caller's text may be to blame.
            Err(CallError::Row(_)) if lock(&group.texts).len() > wanted.len() => {
                alone = self.fetch(wanted.iter().map(ToString::to_string).collect(), meter).await?;
                &alone
            }
            fetched => fetched.as_ref().map_err(Clone::clone)?,
        };
        Ok(wanted.into_iter().map(|text| (text, fetched[text].clone())).collect())
    }

    async fn fetch_group(&self, group: &Arc<Group>, meter: &Meter) -> Result<Vectors, CallError> {
        tokio::time::sleep(GATHERING_TIME).await;
        let texts = {
            let open = &mut lock(&self.gathering).open;
            if open.0.as_ptr() == Arc::as_ptr(group) {
                *open = Default::default();
            }
            lock(&group.texts).clone()
        };
        let keys: Vec<_> = texts.iter().map(|text| self.embedding_key(text)).collect();
        let outcome = self.fetch(texts, meter).await;
        let awaited = &mut lock(&self.gathering).awaited;
        keys.iter().for_each(|key| _ = awaited.remove(key));
        outcome
    }

    async fn fetch(&self, texts: Vec<String>, meter: &Meter) -> Result<Vectors, CallError> {
        let mut call = Embed { model: self, api: self.embedding_api()?, texts: &texts };
        self.rehearse(None, call.estimate(), None)?;
        let sent = Box::pin(self.send(&mut call, meter)).await?;
        let writes = texts.iter().zip(&sent.output).map(|(text, vector)| {
            let bytes = vector.iter().flat_map(|number| number.to_le_bytes()).collect();
            self.shared.cache.put(self.embedding_key(text), bytes, true)
        });
        join_all(writes.collect::<Vec<_>>()).await;
        Ok(texts.into_iter().zip(sent.output).collect())
    }
}

struct Embed<'a> {
    model: &'a Inner,
    api: &'static EmbeddingApi,
    texts: &'a [String],
}

impl Call for Embed<'_> {
    type Output = Vec<Vec<f32>>;

    fn timing(&self) -> &Mutex<Timing> {
        &self.model.timing
    }

    fn estimate(&self) -> Tokens {
        Tokens::of_input(self.texts.iter().map(|text| Tokens::in_text(text)).sum())
    }

    fn request(&mut self) -> Result<(Url, Vec<u8>), CallError> {
        let Inner { address, name, settings, .. } = self.model;
        let body = (self.api.body)(name, self.texts, settings.parameters.clone());
        Ok(((self.api.url)(&address.model_root, name), to_bytes(&body)))
    }

    fn read(&mut self, body: &Json) -> Result<Answer<Self::Output>, Failure> {
        let (list, field) = self.api.vectors;
        let mut vectors = vec![Vec::new(); self.texts.len()];
        for (place, item) in items(&body[list]).iter().enumerate() {
            let index = item["index"].as_u64().map_or(place, |index| index as usize);
            let numbers = items(&item[field]).iter().map(|number| Some(number.as_f64()? as f32));
            if let Some(vector) = vectors.get_mut(index) {
                *vector = numbers.collect::<Option<_>>().unwrap_or_default();
            }
        }
        if vectors.iter().any(|vector| vector.is_empty() || vector.len() != vectors[0].len()) {
            return Err(Failure::malformed("vector of one length for each text", body));
        }
        let tokens = body["usage"].get("prompt_tokens").map(|used| Tokens::of_input(count(used)));
        Ok(Answer { tokens, verdict: Verdict::Done(vectors) })
    }
}
