use evalpipe_core::{Outcome, parse_options, schema_of};

use super::bleu::{Counts, ORDERS};
use super::{GROUP, INPUTS, NltkSettings, describe};
use crate::metric::{Entry, metric};
use crate::text::Case;

pub const BLEU_SCORE: Entry = Entry {
    name: "bleu_score",
    aliases: &[],
    group: GROUP,
    inputs: INPUTS,
    range: "0 to 1",
    docs: "BLEU as Azure's `BleuScoreEvaluator` gives it, for continuing a history made there.\n\n\
           Its smoothing punishes short texts: two identical words score 0.22. Prefer `bleu` for \
           new work. Azure changes tokenizer for any text beyond ASCII, even for one side of a row; \
           this metric does not, so such rows differ. Reference: NLTK, with smoothing method 4.",
    example: "{}",
    options: schema_of::<NltkSettings>,
    build: |options, _| {
        let settings: NltkSettings = parse_options(options)?;
        let scheme = settings.scheme(Case::Untouched);
        metric(describe("bleu_score", &settings, 1.0), move |row, workspace| {
            let (tokens, aligners) = workspace.tokens(row, scheme)?;
            Ok(Outcome::of(smoothed(&Counts::of(tokens, aligners))))
        })
    },
};

fn smoothed(counts: &Counts) -> f64 {
    if counts.matches[0] == 0.0 {
        return 0.0;
    }
    let (mut product, mut stand_in) = (1.0, counts.said.ln() / 5.0);
    for (matches, total) in counts.matches.into_iter().zip(counts.totals) {
        if matches > 0.0 {
            product *= matches / total;
        } else if counts.said > 1.0 {
            stand_in /= 2.0;
            product *= stand_in / total.max(1.0);
        }
    }
    counts.brevity_penalty() * product.powf(1.0 / ORDERS as f64)
}
