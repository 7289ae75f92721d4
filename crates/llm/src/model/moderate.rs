//! Safety classifiers: Azure AI Content Safety and OpenAI moderation.

use std::sync::Mutex;

use evalpipe_providers::apis::{Answer, ModerationApi, Verdict, join, to_bytes};
use evalpipe_providers::failure::Failure;
use evalpipe_providers::tokens::Tokens;
use reqwest::Url;
use serde_json::Value as Json;

use super::Inner;
use super::send::Call;
use crate::patience::Timing;
use crate::{CallError, Meter, Model, Severities};

/// Azure takes 10,000 characters. Pieces overlap, so that no sentence is seen only in halves.
const PIECE: usize = 10_000;
const OVERLAP: usize = 500;

impl Model {
    /// The severity of each kind of harm in a text. A long text gets the worst of its pieces.
    pub async fn moderate(&self, text: &str, meter: &Meter) -> Result<Severities, CallError> {
        let model = &*self.0;
        let api = model.api().moderation.as_ref().ok_or_else(|| model.cannot("moderation"))?;
        let text = model.shared.env.secrets.redact_data(text);
        let outcomes = pieces(&text).map(|text| Moderate { model, api, text }.fetch(meter));
        let outcomes = futures::future::join_all(outcomes.collect::<Vec<_>>()).await;
        let harmless =
            Severities { hate: Some(0), violence: Some(0), self_harm: Some(0), sexual: Some(0) };
        outcomes.into_iter().try_fold(harmless, |worst, piece| {
            let (piece, higher) = (piece?, |a: Option<u8>, b: Option<u8>| Some(a?.max(b?)));
            Ok(Severities {
                hate: higher(worst.hate, piece.hate),
                violence: higher(worst.violence, piece.violence),
                self_harm: higher(worst.self_harm, piece.self_harm),
                sexual: higher(worst.sexual, piece.sexual),
            })
        })
    }
}

/// Leaves out blank pieces, which the services reject and which hold no harm.
fn pieces(text: &str) -> impl Iterator<Item = &str> {
    let offset = |text: &str, characters| text.char_indices().nth(characters).map(|(at, _)| at);
    std::iter::successors(Some(text), move |rest| {
        offset(rest, PIECE).and(offset(rest, PIECE - OVERLAP)).map(|next| &rest[next..])
    })
    .map(move |rest| &rest[..offset(rest, PIECE).unwrap_or(rest.len())])
    .filter(|piece| !piece.trim().is_empty())
}

struct Moderate<'a> {
    model: &'a Inner,
    api: &'static ModerationApi,
    text: &'a str,
}

impl Moderate<'_> {
    async fn fetch(mut self, meter: &Meter) -> Result<Severities, CallError> {
        let model = self.model;
        let key = model.key(&("moderation", self.text));
        model.rehearse(Some(key), self.estimate(), None)?;
        let ask = async {
            if let Some(severities) = model.recall(&key, meter) {
                return Ok(severities);
            }
            let sent = Box::pin(model.send(&mut self, meter)).await?;
            model.shared.cache.put(key, to_bytes(&sent.output), true).await;
            Ok(sent.output)
        };
        let (severities, asked) = model.shared.moderations.share(key, ask).await;
        if !asked && severities.is_ok() {
            model.count_cached(meter);
        }
        severities
    }
}

impl Call for Moderate<'_> {
    type Output = Severities;

    fn timing(&self) -> &Mutex<Timing> {
        &self.model.timing
    }

    fn estimate(&self) -> Tokens {
        Tokens::of_input(Tokens::in_text(self.text))
    }

    fn request(&mut self) -> Result<(Url, Vec<u8>), CallError> {
        let body = (self.api.body)(&self.model.name, self.text);
        Ok((join(&self.model.address.root, &[self.api.path]), to_bytes(&body)))
    }

    fn read(&mut self, body: &Json) -> Result<Answer<Severities>, Failure> {
        let severities = (self.api.read)(body);
        if severities == Severities::default() {
            return Err(Failure::malformed("known category", body));
        }
        Ok(Answer { tokens: Some(Tokens::default()), verdict: Verdict::Done(severities) })
    }
}
