use evalpipe_core::{Outcome, parse_options, schema_of};

use super::{GROUP, INPUTS, NltkSettings, describe};
use crate::metric::{Entry, metric, share};
use crate::text::Case;

pub const METEOR: Entry = Entry {
    name: "meteor",
    aliases: &["meteor_score"],
    group: GROUP,
    inputs: INPUTS,
    range: "0 to 1",
    docs: "Matches words by spelling, stem or synonym, weighs recall nine times precision, and \
           takes off up to half for broken word order.\n\n\
           Stems and synonyms are English. Identical texts score just under 1, and one identical \
           word 0.5. The best reference counts. Reference: NLTK, as in Azure's `meteor_score` on \
           ASCII text. The built-in synonyms are from WordNet 3.0, copyright 2006 by Princeton \
           University.",
    example: "{}",
    options: schema_of::<NltkSettings>,
    build: |options, _| {
        let settings: NltkSettings = parse_options(options)?;
        let scheme = settings.scheme(Case::LowerTokens);
        metric(describe("meteor", &settings, 1.0), move |row, workspace| {
            let (words, stems, aligners) = workspace.stems(row, scheme)?;
            let scores = words.reference_ranges().map(|reference| {
                let weighted_length = 9 * reference.len() + words.response().len();
                let (matches, chunks) = aligners.meteor.align(words, stems, reference);
                share(10 * matches, weighted_length) * (1.0 - 0.5 * share(chunks, matches).powi(3))
            });
            Ok(Outcome::of(scores.fold(0.0, f64::max)))
        })
    },
};
