use evalpipe_core::{Outcome, Shape, parse_options, schema_of};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GROUP, INPUTS, Tokenizer, TokenizerOnly, describe};
use crate::metric::{Entry, metric, revised};
use crate::text::answer::same_answer;
use crate::text::{Case, Splitter};

pub const EXACT_MATCH: Entry = Entry {
    name: "exact_match",
    aliases: &["em"],
    group: GROUP,
    inputs: INPUTS,
    range: "pass or fail",
    docs: "Whether the response equals a reference, apart from case, spacing, sentence \
           punctuation and the words *a*, *an* and *the*.\n\n\
           Signs, decimal points, brackets and symbols count: `-8` is not `8`, and `C++` is not \
           `C#`. To compare numbers by value, use `numeric_match`.",
    example: "{}",
    options: schema_of::<Settings>,
    build: |options, _| {
        let Settings { normalize, tokenizer } = parse_options(options)?;
        let description = describe("exact_match", &TokenizerOnly { tokenizer }, 1.0).scaled(
            Shape::PassFail,
            0.0,
            1.0,
        );
        if normalize == Normalize::Squad || tokenizer == Tokenizer::Reference {
            let scheme = tokenizer.scheme(Splitter::Squad, Case::Untouched);
            return metric(description, move |row, workspace| {
                let (tokens, _) = workspace.tokens(row, scheme)?;
                Ok(Outcome::of(tokens.references().any(|reference| reference == tokens.response())))
            });
        }
        metric(revised(description, 2), |row, workspace| {
            let (response, references) = workspace.texts(row)?;
            Ok(Outcome::of(references.iter().any(|reference| same_answer(response, reference))))
        })
    },
};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// `squad` is the rule of SQuAD 1.1. It deletes all punctuation, so that `-1.5` equals `15`.
    normalize: Normalize,
    /// `reference` is SQuAD's rule with its own handling of text beyond ASCII.
    tokenizer: Tokenizer,
}

#[derive(Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Normalize {
    #[default]
    Standard,
    Squad,
}
