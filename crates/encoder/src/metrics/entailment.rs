//! Groundedness without a key: does the context entail each sentence of the response?

use std::sync::Arc;

use evalpipe_core::{
    Builtin, Description, Outcome, Role, Row, Score, Shape, excerpt, parse_options, schema_of,
};
use evalpipe_metrics::words;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::evidence::{Evidence, statements};
use super::{
    GROUP, Kind, Metric, Spec, describe, highest, mean, softmax, targets, with_truncation,
};
use crate::language::Guard;
use crate::model::{Model, Plan, Planned, Values};
use crate::network::Output;
use crate::source::Choice;
use crate::windows::windows;

const DEFAULT_MODEL: &str = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli";
const MULTILINGUAL: &str = "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli";

/// A response of at most this many words, such as "Yes" or a name, claims nothing without its query.
const FRAGMENT_WORDS: usize = 5;

pub(super) const BUILTIN: Builtin<Spec> = Builtin {
    name: "entailment",
    aliases: &[],
    group: GROUP,
    inputs: &[Role::Response, Role::Context],
    range: "0 to 1",
    docs: "Whether the context supports the response, as the mean probability that it entails each \
           sentence.\n\n\
           It needs no key, and its reason is the least supported sentence. Treat it as a screen: \
           greetings and refusals count as unsupported, and so may a claim that takes arithmetic \
           or shares no words with its evidence. An empty response scores 0.",
    example: "{ sentences = \"min\" }",
    options: schema_of::<Settings>,
    build: |options, base| {
        let settings: Settings = parse_options(options)?;
        let (model, revision) = (settings.model.clone(), settings.revision.clone());
        Spec::new(Kind::Entailment(settings), model, revision, DEFAULT_MODEL, base)
    },
};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Settings {
    /// A natural language inference model: a name on the Hugging Face hub, or a folder. The default
    /// is `MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli`.
    model: Option<String>,
    /// The branch, tag or commit of a model on the hub.
    revision: Option<String>,
    /// The model's label for a supported claim, if it is not `entailment`.
    label: Option<String>,
    /// Score the `mean` over the response's sentences, or the `min`: its least supported one.
    sentences: Sentences,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Sentences {
    #[default]
    Mean,
    Min,
}

struct Entailment {
    description: Description,
    model: Arc<Model>,
    guard: Guard,
    label: usize,
    sentences: Sentences,
}

struct Notes<'r> {
    /// Each sentence of the response, and the number of windows that its premise takes.
    claims: Vec<(&'r str, usize)>,
    truncated: bool,
}

pub(super) fn load(
    settings: Settings,
    choice: &Choice,
    model: Arc<Model>,
) -> Result<Box<dyn Metric>, String> {
    let labels = model.labels()?;
    let wanted = settings.label.as_deref().unwrap_or("entailment");
    let label = labels.iter().position(|label| label.eq_ignore_ascii_case(wanted));
    let label = label.filter(|_| labels.len() > 1).ok_or_else(|| {
        format!(
            "it does not choose between `{wanted}` and other labels; it has {}. Choose an NLI \
             model, or set `label` to the one that means supported",
            labels.join(", ")
        )
    })?;
    model.network.prepare(Output::Logits)?;
    let signed = json!({"label": labels[label], "sentences": settings.sentences});
    Ok(Box::new(Entailment {
        description: describe(BUILTIN.name, &model, signed, BUILTIN.inputs).scaled(
            Shape::Continuous,
            0.0,
            1.0,
        ),
        guard: Guard::new(choice, BUILTIN.inputs, MULTILINGUAL),
        model,
        label,
        sentences: settings.sentences,
    }))
}

impl Entailment {
    fn plan<'r>(&self, row: &'r Row) -> Planned<Notes<'r>> {
        let chunks = targets(row, Role::Context)?;
        self.guard.check(&self.model, row)?;
        let evidence = Evidence::new(&chunks);
        if evidence.is_empty() {
            return Err(Outcome::Skipped);
        }
        let response = row.text(Role::Response).unwrap_or_default();
        // The end of a long query is where its question usually is.
        let question = row.text(Role::Query).and_then(|query| statements(query).last());
        let question = question.filter(|_| words(response).len() <= FRAGMENT_WORDS);
        let room = self.model.limit - self.model.tokenizer.pair(&[], &[]).len();
        let mut notes = Notes { claims: Vec::new(), truncated: false };
        let mut sequences = Vec::new();
        for sentence in statements(response) {
            let claim =
                question.map_or(sentence.into(), |question| format!("{question} {sentence}"));
            let mut claim_ids = self.model.ids(&claim)?;
            notes.truncated |= claim_ids.len() > room / 2;
            claim_ids.truncate(room / 2);
            let before = sequences.len();
            let premise = self.model.ids(&evidence.premise(&claim))?;
            let parts = windows(&premise, room - claim_ids.len());
            sequences.extend(parts.map(|part| self.model.tokenizer.pair(part, &claim_ids)));
            notes.claims.push((sentence, sequences.len() - before));
        }
        Ok(Plan { sequences, notes })
    }

    fn finish(&self, notes: Notes, logits: &[Values]) -> Outcome {
        let mut chances = logits.iter().map(|logits| softmax(logits)[self.label]);
        let support = |(claim, parts)| (claim, highest(chances.by_ref().take(parts)));
        let claims: Vec<(&str, f64)> = notes.claims.into_iter().map(support).collect();
        let Some((weakest, least)) = claims.iter().min_by(|a, b| a.1.total_cmp(&b.1)) else {
            return Score::new(0.0).because("The response has no words.").into();
        };
        let value = match self.sentences {
            Sentences::Mean => mean(claims.iter().map(|(_, support)| *support)),
            Sentences::Min => *least,
        };
        let reason = format!("Least supported ({least:.2}): {}", excerpt(weakest, 600));
        with_truncation(vec![Score::new(value).because(reason)], notes.truncated)
    }
}

impl Metric for Entailment {
    fn description(&self) -> &Description {
        &self.description
    }

    fn score(&self, rows: &[Row]) -> Vec<Outcome> {
        self.model.score(
            rows,
            Output::Logits,
            |row| self.plan(row),
            |notes, out| self.finish(notes, out),
        )
    }
}
