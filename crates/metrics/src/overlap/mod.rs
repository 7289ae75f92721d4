//! Metrics that compare the words or characters of a response with those of its references.

pub(crate) mod bleu;
pub(crate) mod bleu_score;
pub(crate) mod chrf;
pub(crate) mod exact_match;
pub(crate) mod f1_score;
pub(crate) mod gleu;
pub(crate) mod levenshtein;
pub(crate) mod meteor;
pub(crate) mod rouge;
pub(crate) mod ter;

use evalpipe_core::{Description, Role, Shape, signature};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::{Case, Scheme, Splitter};
use crate::unscored::Unscored;

const GROUP: &str = "Text overlap";
const INPUTS: &[Role] = &[Role::Response, Role::GroundTruth];

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Tokenizer {
    #[default]
    Unicode,
    Reference,
}

impl Tokenizer {
    fn scheme(self, splitter: Splitter, case: Case) -> Scheme {
        Scheme { splitter, unicode: self == Tokenizer::Unicode, case }
    }
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct TokenizerOnly {
    /// `unicode` is right in every script and equals the reference on ASCII; `reference` gives the
    /// reference package's value on any text.
    tokenizer: Tokenizer,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum NltkTokenizer {
    #[default]
    Unicode,
    Reference,
    #[serde(rename = "13a")]
    V13a,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct NltkSettings {
    /// `reference` follows `nltk.word_tokenize`, but finds sentence ends by rule, so a few rows
    /// differ. `unicode` is the same on ASCII and right in every script. `13a` is BLEU's.
    tokenizer: NltkTokenizer,
}

impl NltkSettings {
    fn scheme(&self, case: Case) -> Scheme {
        let splitter = match self.tokenizer {
            NltkTokenizer::V13a => Splitter::Mteval13a,
            NltkTokenizer::Unicode | NltkTokenizer::Reference => Splitter::Treebank,
        };
        Scheme { splitter, unicode: self.tokenizer == NltkTokenizer::Unicode, case }
    }
}

/// A continuous score from 0 to `top`.
fn describe(name: &str, settings: &impl Serialize, top: f64) -> Description {
    Description::new(signature(name, 1, settings), INPUTS).scaled(Shape::Continuous, 0.0, top)
}

/// Refuses work that grows with the product of two lengths, past `limit`.
fn within_pairs(said: usize, wanted: usize, unit: &str, limit: u64) -> Result<(), Unscored> {
    if said as u64 * wanted as u64 <= limit {
        return Ok(());
    }
    Err(Unscored::Failed(format!(
        "a response of {said} {unit} and references of {wanted} are too long to align; \
         the limit for their product is {limit}"
    )))
}
