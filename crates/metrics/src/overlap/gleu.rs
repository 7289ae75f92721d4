use evalpipe_core::{Outcome, parse_options, schema_of};

use super::bleu::ORDERS;
use super::{GROUP, INPUTS, NltkSettings, describe};
use crate::align::ngram_count;
use crate::metric::{Entry, metric, share};
use crate::text::Case;

pub const GLEU: Entry = Entry {
    name: "gleu",
    aliases: &["gleu_score"],
    group: GROUP,
    inputs: INPUTS,
    range: "0 to 1",
    docs: "The lower of the precision and the recall of runs of one to four words: Google's BLEU \
           for single sentences.\n\n\
           Case counts, and the best reference wins. Reference: NLTK, as in Azure's `gleu_score` \
           on ASCII text.",
    example: "{}",
    options: schema_of::<NltkSettings>,
    build: |options, _| {
        let settings: NltkSettings = parse_options(options)?;
        let scheme = settings.scheme(Case::Untouched);
        metric(describe("gleu", &settings, 1.0), move |row, workspace| {
            let (tokens, aligners) = workspace.tokens(row, scheme)?;
            let response = tokens.response();
            let scores = tokens.references().map(|reference| {
                let mut matches = [0; ORDERS];
                aligners.ngrams.count(
                    response,
                    [reference].into_iter(),
                    tokens.bound(),
                    &mut matches,
                );
                let longer = response.len().max(reference.len());
                share(matches.iter().sum(), (1..=ORDERS).map(|n| ngram_count(longer, n)).sum())
            });
            Ok(Outcome::of(scores.fold(0.0, f64::max)))
        })
    },
};
