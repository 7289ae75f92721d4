use evalpipe_core::{Description, Score, Shape, parse_options, schema_of, signature};

use super::{GROUP, INPUTS, TokenizerOnly};
use crate::metric::{Entry, metric, pooled, share};
use crate::text::{Case, Splitter};

/// Up to a thousand edit distances are taken, each in time proportional to the length.
const MAX_WORDS: usize = 20_000;

pub const TER: Entry = Entry {
    name: "ter",
    aliases: &["translation_edit_rate"],
    group: GROUP,
    inputs: INPUTS,
    range: "0 upwards, lower is better",
    docs: "The edits that turn the response into the reference, per 100 words of the reference; \
           moving a phrase is one edit.\n\n\
           Case is ignored and punctuation stays attached. There is no ceiling, so one looping \
           response can dominate the mean. With several references, the fewest edits are divided \
           by the mean length. A text may have 20,000 words. Reference: sacrebleu 2.6.",
    example: "{}",
    options: schema_of::<TokenizerOnly>,
    build: |options, _| {
        let settings: TokenizerOnly = parse_options(options)?;
        let scheme = settings.tokenizer.scheme(Splitter::Whitespace, Case::LowerText);
        let description =
            Description::new(signature("ter", 1, &settings), INPUTS).lower_is_better();
        let description = Description { shape: Shape::Continuous, ..description };
        metric(pooled(description, "ter", &[]), move |row, workspace| {
            let (tokens, aligners) = workspace.tokens(row, scheme)?;
            let (response, references) = (tokens.response(), tokens.references());
            let longest = references.clone().map(<[u32]>::len).fold(response.len(), usize::max);
            if longest > MAX_WORDS {
                return Err(
                    format!("a text has {longest} words; TER's limit is {MAX_WORDS}").into()
                );
            }
            let length = share(tokens.ids().len() - response.len(), references.clone().count());
            let edits = references.map(|other| aligners.ter.edits(response, other, tokens.bound()));
            let edits = edits.min().unwrap_or_default() as f64;
            Ok(Score::new(rate(edits, length)).with_counts(vec![edits, length]).into())
        })
    },
};

fn rate(edits: f64, length: f64) -> f64 {
    100.0 * if length > 0.0 { edits / length } else { f64::from(edits > 0.0) }
}

pub fn corpus(counts: &[f64]) -> Option<f64> {
    let &[edits, length] = counts else { return None };
    Some(rate(edits, length))
}
