use evalpipe_core::{OptionError, Score, parse_options, schema_of};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GROUP, INPUTS, Tokenizer, describe};
use crate::align::ngram_count;
use crate::metric::{Entry, metric, pooled};
use crate::text::{Case, Splitter};

const MAX_ORDER: usize = 12;

pub const CHRF: Entry = Entry {
    name: "chrf",
    aliases: &["chrF"],
    group: GROUP,
    inputs: INPUTS,
    range: "0 to 100",
    docs: "The F-score of runs of one to six characters, with recall weighing twice precision.\n\n\
           It needs no word boundaries and gives credit for near-miss word forms, so it suits any \
           language. `word_order = 2` gives chrF++. The corpus score pools the counts of all rows, \
           each with its best reference. Reference: sacrebleu 2.6.",
    example: "{ word_order = 2 }",
    options: schema_of::<Settings>,
    build: |options, _| {
        let settings: Settings = parse_options(options)?;
        settings.check()?;
        let scheme =
            |splitter| settings.tokenizer.scheme(splitter, Case::lower_if(settings.lowercase));
        let levels = [
            (scheme(Splitter::Characters), settings.char_order),
            (scheme(Splitter::ChrfWords), settings.word_order),
        ];
        let description = pooled(describe("chrf", &settings, 100.0), "chrf", &[settings.beta]);
        let width = 3 * (settings.char_order + settings.word_order);
        metric(description, move |row, workspace| {
            // For each reference and order: the n-grams of the response, of the reference, of both.
            let mut counts: Vec<Vec<f64>> = Vec::new();
            for (scheme, orders) in levels.into_iter().filter(|(_, orders)| *orders > 0) {
                let (tokens, aligners) = workspace.tokens(row, scheme)?;
                counts.resize_with(tokens.references().count(), || Vec::with_capacity(width));
                let (response, matches) = (tokens.response(), &mut [0; MAX_ORDER][..orders]);
                for (reference, counts) in tokens.references().zip(&mut counts) {
                    aligners.ngrams.count(
                        response,
                        [reference].into_iter(),
                        tokens.bound(),
                        matches,
                    );
                    for (&shared, order) in matches.iter().zip(1..) {
                        let wanted = ngram_count(reference.len(), order);
                        let said = if wanted > 0 { ngram_count(response.len(), order) } else { 0 };
                        counts.extend([said, wanted, shared].map(|count| count as f64));
                    }
                }
            }
            let scored = counts.into_iter().map(|counts| (f_score(settings.beta, &counts), counts));
            let best = scored.reduce(|best, next| if next.0 > best.0 { next } else { best });
            let (score, counts) = best.unwrap_or_default();
            Ok(Score::new(score).with_counts(counts).into())
        })
    },
};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// `unicode` composes accents and finds words in every script; `reference` gives sacrebleu's
    /// value on any text.
    tokenizer: Tokenizer,
    /// The longest run of characters.
    char_order: usize,
    /// The longest run of words; 2 gives chrF++.
    word_order: usize,
    /// How many times recall outweighs precision.
    beta: f64,
    /// Ignore letter case.
    lowercase: bool,
}

impl Default for Settings {
    fn default() -> Self {
        let tokenizer = Tokenizer::default();
        Settings { tokenizer, char_order: 6, word_order: 0, beta: 2.0, lowercase: false }
    }
}

impl Settings {
    fn check(&self) -> Result<(), OptionError> {
        if !(1..=MAX_ORDER).contains(&self.char_order) {
            return Err(OptionError::at("char_order", format!("must be from 1 to {MAX_ORDER}")));
        }
        if self.word_order > MAX_ORDER {
            return Err(OptionError::at("word_order", format!("must be from 0 to {MAX_ORDER}")));
        }
        crate::metric::check_beta(self.beta)
    }
}

fn f_score(beta: f64, counts: &[f64]) -> f64 {
    let (mut precision, mut recall, mut orders) = (0.0, 0.0, 0.0);
    for &[said, wanted, shared] in counts.as_chunks().0 {
        if said > 0.0 && wanted > 0.0 {
            precision += shared / said;
            recall += shared / wanted;
            orders += 1.0;
        }
    }
    if precision == 0.0 {
        return 0.0;
    }
    let (precision, recall, weight) = (precision / orders, recall / orders, beta * beta);
    100.0 * ((1.0 + weight) * precision * recall / (weight * precision + recall)).min(1.0)
}

pub fn corpus(parameters: &[f64], counts: &[f64]) -> Option<f64> {
    let usable = !counts.is_empty() && counts.len().is_multiple_of(3);
    parameters.first().filter(|_| usable).map(|&beta| f_score(beta, counts))
}
