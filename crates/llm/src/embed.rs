//! Hosted embeddings.

use std::collections::HashMap;

use futures::future::join_all;
use reqwest::Url;
use serde_json::{Value as Json, json};

use crate::failure::Failure;
use crate::http::join;
use crate::ledger::{Tokens, count};
use crate::model::Inner;
use crate::providers::{gemini_url, items, to_bytes};
use crate::send::{Answer, Call, Verdict};
use crate::{CallError, FaultKind, Meter, Model, Provider, RowFault};

/// Within the limits of every provider, Gemini's being the lowest.
const MOST_TEXTS: usize = 96;
const MOST_TOKENS: u64 = 100_000;

impl Model {
    /// One vector per text, in order. Each distinct text is asked for once, and then cached.
    pub async fn embed(&self, texts: &[String], meter: &Meter) -> Result<Vec<Vec<f32>>, CallError> {
        let model = &*self.0;
        if matches!(self.provider(), Provider::Anthropic | Provider::AzureContentSafety) {
            return Err(model.cannot("embeddings"));
        }
        if texts.iter().any(String::is_empty) {
            return Err(RowFault::new(FaultKind::Other, "an empty text has no embedding").into());
        }

        let mut vectors = HashMap::new();
        let mut groups: Vec<Embed> = Vec::new();
        for text in texts {
            vectors.entry(text.as_str()).or_insert_with(|| {
                let cached = model.shared.cache.get(&model.embedding_key(text));
                let Some(bytes) = cached else {
                    let tokens = Tokens::in_text(text);
                    match groups.last_mut().filter(|group| group.has_room(tokens)) {
                        Some(group) => group.add(text, tokens),
                        None => groups.push(Embed { model, texts: vec![text], tokens }),
                    }
                    return Vec::new();
                };
                model.count_cached(meter);
                bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
            });
        }
        // Every group runs to its end even if another fails, so that what is paid for is kept.
        for fetched in join_all(groups.into_iter().map(|group| group.fetch(meter))).await {
            vectors.extend(fetched?);
        }
        Ok(texts.iter().map(|text| vectors[text.as_str()].clone()).collect())
    }
}

impl Inner {
    fn embedding_key(&self, text: &str) -> [u8; 32] {
        self.key(&("embedding", text, &self.settings.parameters))
    }
}

struct Embed<'a> {
    model: &'a Inner,
    texts: Vec<&'a str>,
    tokens: u64,
}

impl<'a> Embed<'a> {
    fn has_room(&self, tokens: u64) -> bool {
        self.texts.len() < MOST_TEXTS && self.tokens + tokens <= MOST_TOKENS
    }

    fn add(&mut self, text: &'a str, tokens: u64) {
        self.texts.push(text);
        self.tokens += tokens;
    }

    async fn fetch(self, meter: &Meter) -> Result<Vec<(&'a str, Vec<f32>)>, CallError> {
        let (model, texts) = (self.model, self.texts.clone());
        model.rehearse(None, self.estimate(), None)?;
        let sent = Box::pin(model.send(self, meter)).await?;
        let writes = texts.iter().zip(&sent.output).map(|(text, vector)| {
            let bytes = vector.iter().flat_map(|number| number.to_le_bytes()).collect();
            model.shared.cache.put(model.embedding_key(text), bytes, true)
        });
        join_all(writes.collect::<Vec<_>>()).await;
        Ok(texts.into_iter().zip(sent.output).collect())
    }

    fn is_gemini(&self) -> bool {
        self.model.settings.provider == Provider::Gemini
    }
}

impl Call for Embed<'_> {
    type Output = Vec<Vec<f32>>;

    fn url(&self) -> Url {
        let root = &self.model.address.model_root;
        if self.is_gemini() {
            gemini_url(root, &self.model.name, "batchEmbedContents")
        } else {
            join(root, &["embeddings"])
        }
    }

    fn estimate(&self) -> Tokens {
        Tokens::of_input(self.tokens)
    }

    fn body(&mut self) -> Vec<u8> {
        let (mut body, name) =
            (Json::from(self.model.settings.parameters.clone()), &self.model.name);
        if !self.is_gemini() {
            body["model"] = json!(name);
            body["input"] = json!(self.texts);
            return to_bytes(&body);
        }
        if let Some(size) = body.as_object_mut().and_then(|body| body.shift_remove("dimensions")) {
            body["outputDimensionality"] = size;
        }
        body["model"] = format!("models/{}", name.trim_start_matches("models/")).into();
        let requests = self.texts.iter().map(|text| {
            body["content"] = json!({"parts": [{"text": text}]});
            body.clone()
        });
        to_bytes(&json!({"requests": requests.collect::<Json>()}))
    }

    fn read(&mut self, body: Json) -> Result<Answer<Self::Output>, Failure> {
        let (list, field) =
            if self.is_gemini() { ("embeddings", "values") } else { ("data", "embedding") };
        let mut vectors = vec![Vec::new(); self.texts.len()];
        for (place, item) in items(&body[list]).iter().enumerate() {
            let index = item["index"].as_u64().map_or(place, |index| index as usize);
            let numbers = items(&item[field]).iter().map(|number| Some(number.as_f64()? as f32));
            if let Some(vector) = vectors.get_mut(index) {
                *vector = numbers.collect::<Option<_>>().unwrap_or_default();
            }
        }
        if vectors.iter().any(|vector| vector.is_empty() || vector.len() != vectors[0].len()) {
            return Err(Failure::malformed("vector of one length for each text", &body));
        }
        let tokens = body["usage"].get("prompt_tokens").map(|used| Tokens::of_input(count(used)));
        Ok(Answer { tokens, verdict: Verdict::Done(vectors) })
    }
}
