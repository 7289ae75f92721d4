use evalpipe_core::{Description, Outcome, parse_options, schema_of};
use rapidfuzz::distance::levenshtein;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GROUP, INPUTS, Tokenizer, describe, within_pairs};
use crate::metric::{Entry, metric, share};
use crate::text::unicode::composed;

const MAX_PAIRS: u64 = 20_000_000_000;

pub const LEVENSHTEIN: Entry = Entry {
    name: "levenshtein",
    aliases: &["edit_distance"],
    group: GROUP,
    inputs: INPUTS,
    range: "0 upwards, lower is better",
    docs: "The fewest insertions, deletions and substitutions of characters that turn the response \
           into the reference.\n\n\
           Long texts dominate the mean; `similarity = true` puts every row between 0 and 1. The \
           nearest reference counts. The product of the two lengths may be up to 2 × 10¹⁰. \
           Reference: RapidFuzz.",
    example: "{ similarity = true }",
    options: schema_of::<Settings>,
    build: |options, _| {
        let settings: Settings = parse_options(options)?;
        let mut description = describe("levenshtein", &settings, 1.0);
        if !settings.similarity {
            description = Description { scale: None, ..description.lower_is_better() };
        }
        metric(description, move |row, workspace| {
            let (response, references) = workspace.texts(row)?;
            let lengths = references.iter().map(|text| text.chars().count());
            within_pairs(response.chars().count(), lengths.sum(), "characters", MAX_PAIRS)?;
            let differences = references.iter().map(|text| match settings.tokenizer {
                Tokenizer::Unicode => settings.difference(&composed(response), &composed(text)),
                Tokenizer::Reference => settings.difference(response, text),
            });
            let least = differences.fold(f64::INFINITY, f64::min);
            Ok(Outcome::of(if settings.similarity { 1.0 - least } else { least }))
        })
    },
};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// `unicode` composes accents first; `reference` compares the code points as they are.
    tokenizer: Tokenizer,
    /// Give 1 − distance / the longer length, for which higher is better.
    similarity: bool,
}

impl Settings {
    fn difference(&self, a: &str, b: &str) -> f64 {
        let (distance, longer) = if a.is_ascii() && b.is_ascii() {
            (levenshtein::distance(a.bytes(), b.bytes()), a.len().max(b.len()))
        } else {
            let [a, b] = [a, b].map(|text| text.chars().collect::<Vec<_>>());
            (levenshtein::distance(a.iter().copied(), b.iter().copied()), a.len().max(b.len()))
        };
        if self.similarity { share(distance, longer) } else { distance as f64 }
    }
}
