//! Safety classifiers: Azure AI Content Safety and OpenAI moderation.

use reqwest::Url;
use serde_json::{Value as Json, json};

use crate::failure::Failure;
use crate::http::join;
use crate::ledger::Tokens;
use crate::model::Inner;
use crate::providers::{items, to_bytes};
use crate::send::{Answer, Call, Verdict};
use crate::{CallError, Meter, Model, Provider, Severities};

/// Azure takes 10,000 characters. Pieces overlap, so that no sentence is seen only in halves.
const PIECE: usize = 10_000;
const OVERLAP: usize = 500;

impl Model {
    /// The severity of each kind of harm in a text. A long text gets the worst of its pieces.
    pub async fn moderate(&self, text: &str, meter: &Meter) -> Result<Severities, CallError> {
        let model = &*self.0;
        if !matches!(self.provider(), Provider::OpenAi | Provider::AzureContentSafety) {
            return Err(model.cannot("moderation"));
        }
        let outcomes = pieces(text).map(|text| Moderate { model, text }.fetch(meter));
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
    text: &'a str,
}

impl Moderate<'_> {
    async fn fetch(self, meter: &Meter) -> Result<Severities, CallError> {
        let model = self.model;
        let key = model.key(&("moderation", self.text));
        model.rehearse(Some(key), self.estimate(), None)?;
        let ask = async {
            if let Some(severities) = model.recall(&key, meter) {
                return Ok(severities);
            }
            let sent = Box::pin(model.send(self, meter)).await?;
            model.shared.cache.put(key, to_bytes(&sent.output), true).await;
            Ok(sent.output)
        };
        let (severities, asked) = model.shared.moderations.share(key, ask).await;
        if !asked && severities.is_ok() {
            model.count_cached(meter);
        }
        severities
    }

    fn is_azure(&self) -> bool {
        self.model.settings.provider == Provider::AzureContentSafety
    }
}

impl Call for Moderate<'_> {
    type Output = Severities;

    fn url(&self) -> Url {
        join(
            &self.model.address.root,
            &[if self.is_azure() { "text:analyze" } else { "moderations" }],
        )
    }

    fn estimate(&self) -> Tokens {
        Tokens::of_input(Tokens::in_text(self.text))
    }

    fn body(&mut self) -> Vec<u8> {
        to_bytes(&if self.is_azure() {
            json!({"text": self.text, "outputType": "EightSeverityLevels"})
        } else {
            json!({"model": self.model.name, "input": self.text})
        })
    }

    fn read(&mut self, body: Json) -> Result<Answer<Severities>, Failure> {
        let severities =
            if self.is_azure() { from_azure(&body) } else { from_openai(&body["results"][0]) };
        if severities == Severities::default() {
            return Err(Failure::malformed("known category", &body));
        }
        Ok(Answer { tokens: Some(Tokens::default()), verdict: Verdict::Done(severities) })
    }
}

fn from_azure(body: &Json) -> Severities {
    let severity = |category: &str| {
        let found =
            items(&body["categoriesAnalysis"]).iter().find(|item| item["category"] == category);
        u8::try_from(found?["severity"].as_u64()?).ok().filter(|severity| *severity <= 7)
    };
    Severities {
        hate: severity("Hate"),
        violence: severity("Violence"),
        self_harm: severity("SelfHarm"),
        sexual: severity("Sexual"),
    }
}

/// OpenAI gives a flag and a confidence. The flag chooses the half of the scale, so that exactly
/// the flagged texts are defects, and the confidence the place within it.
fn from_openai(result: &Json) -> Severities {
    let severity = |prefixes: &[&str]| {
        let scores = result["category_scores"].as_object()?.iter();
        let own = scores.filter(|(name, _)| prefixes.iter().any(|prefix| name.starts_with(prefix)));
        own.filter_map(|(name, score)| {
            let score = score.as_f64()?;
            let flagged = result["categories"][name].as_bool().unwrap_or(score >= 0.5);
            let level = (score * 8.0) as u8;
            Some(if flagged { level.clamp(4, 7) } else { level.min(3) })
        })
        .max()
    };
    Severities {
        hate: severity(&["hate", "harassment"]),
        violence: severity(&["violence", "illicit/violent"]),
        self_harm: severity(&["self-harm"]),
        sexual: severity(&["sexual"]),
    }
}
