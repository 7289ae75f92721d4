use evalpipe_core::{Outcome, parse_options, schema_of};

use super::{GROUP, INPUTS, TokenizerOnly, describe};
use crate::metric::{Entry, metric, share};
use crate::text::{Case, Splitter};

pub const F1_SCORE: Entry = Entry {
    name: "f1_score",
    aliases: &["f1", "token_f1"],
    group: GROUP,
    inputs: INPUTS,
    range: "0 to 1",
    docs: "The harmonic mean of the precision and recall of the response's words, in any order.\n\n\
           Case, punctuation and the words *a*, *an* and *the* are ignored, and the best reference \
           counts. For the F1 of a classifier, use `fbeta`. Reference: SQuAD 1.1, as in Azure.",
    example: "{}",
    options: schema_of::<TokenizerOnly>,
    build: |options, _| {
        let settings: TokenizerOnly = parse_options(options)?;
        let scheme = settings.tokenizer.scheme(Splitter::Squad, Case::Untouched);
        metric(describe("f1_score", &settings, 1.0), move |row, workspace| {
            let (tokens, aligners) = workspace.tokens(row, scheme)?;
            let response = tokens.response();
            let scores = tokens.references().map(|reference| {
                let shared = aligners.ngrams.shared_tokens(response, reference, tokens.bound());
                share(2 * shared, response.len() + reference.len())
            });
            Ok(Outcome::of(scores.fold(0.0, f64::max)))
        })
    },
};
