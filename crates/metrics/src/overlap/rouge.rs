use evalpipe_core::{Options, Outcome, parse_options, schema_of};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GROUP, INPUTS, Tokenizer, describe, within_pairs};
use crate::align::{Aligners, ngram_count};
use crate::metric::{Built, Entry, metric, share};
use crate::text::{Case, Splitter, Tokens};
use crate::unscored::Unscored;

const MAX_ORDER: usize = 5;

pub const ROUGE_1: Entry = Entry {
    name: "rouge1",
    aliases: &["rouge_1"],
    group: GROUP,
    inputs: INPUTS,
    range: "0 to 1",
    docs: "The overlap of single words between the response and the reference.\n\n\
           Case and punctuation are ignored, and a text with no words scores 0. Of several \
           references, the one with the best F1 counts. Reference: rouge-score 0.1.2, which drops \
           all letters beyond ASCII; the default tokenizer keeps them.",
    example: "{ stem = true }",
    options: schema_of::<Settings>,
    build: |options, _| build("rouge1", Unit::Ngram(1), options),
};

pub const ROUGE_2: Entry = Entry {
    name: "rouge2",
    aliases: &["rouge_2"],
    docs: "The overlap of pairs of adjacent words.\n\n\
           A text of one word scores 0. Otherwise like `rouge1`.",
    build: |options, _| build("rouge2", Unit::Ngram(2), options),
    ..ROUGE_1
};

pub const ROUGE_3: Entry = Entry {
    name: "rouge3",
    aliases: &["rouge_3"],
    docs: "The overlap of runs of three words.\n\nOtherwise like `rouge1`.",
    build: |options, _| build("rouge3", Unit::Ngram(3), options),
    ..ROUGE_1
};

pub const ROUGE_4: Entry = Entry {
    name: "rouge4",
    aliases: &["rouge_4"],
    docs: "The overlap of runs of four words.\n\nOtherwise like `rouge1`.",
    build: |options, _| build("rouge4", Unit::Ngram(4), options),
    ..ROUGE_1
};

pub const ROUGE_5: Entry = Entry {
    name: "rouge5",
    aliases: &["rouge_5"],
    docs: "The overlap of runs of five words.\n\nOtherwise like `rouge1`.",
    build: |options, _| build("rouge5", Unit::Ngram(5), options),
    ..ROUGE_1
};

pub const ROUGE_L: Entry = Entry {
    name: "rougeL",
    aliases: &["rouge_l", "rougel", "rouge", "rouge_score"],
    docs: "The longest sequence of words that the response and the reference have in the same \
           order, gaps allowed.\n\n\
           The product of the two lengths in words may be up to 10¹¹. Otherwise like `rouge1`.",
    build: |options, _| build("rougeL", Unit::Subsequence, options),
    ..ROUGE_1
};

pub const ROUGE_LSUM: Entry = Entry {
    name: "rougeLsum",
    aliases: &["rouge_lsum", "rougelsum"],
    docs: "`rougeL` taken line by line, so that the order of the lines does not matter.\n\n\
           Only newlines divide a text: put each sentence on its own line to match published \
           figures. The product of the two lengths in words may be up to 10⁹.",
    build: |options, _| build("rougeLsum", Unit::Lines, options),
    ..ROUGE_1
};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// `unicode` is right in every script and equals the reference on ASCII; `reference` gives
    /// rouge-score's value on any text.
    tokenizer: Tokenizer,
    /// Compare the Porter stems of words over three letters.
    stem: bool,
    /// `precision` is the share of the response that overlaps, `recall` that of the reference, and
    /// `f1` their harmonic mean.
    measure: Measure,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Measure {
    #[default]
    #[serde(alias = "fmeasure")]
    F1,
    Precision,
    Recall,
}

#[derive(Clone, Copy)]
enum Unit {
    Ngram(usize),
    Subsequence,
    Lines,
}

#[derive(Clone, Copy, Default)]
struct Overlap {
    precision: f64,
    recall: f64,
    f1: f64,
}

fn build(name: &str, unit: Unit, options: &Options) -> Built {
    let settings: Settings = parse_options(options)?;
    let scheme = settings.tokenizer.scheme(Splitter::Rouge, Case::Untouched);
    metric(describe(name, &settings, 1.0), move |row, workspace| {
        let best = if settings.stem {
            let (words, stems, aligners) = workspace.stems(row, scheme)?;
            best_overlap(unit, words, stems, aligners)?
        } else {
            let (words, aligners) = workspace.tokens(row, scheme)?;
            best_overlap(unit, words, words, aligners)?
        };
        Ok(Outcome::of(match settings.measure {
            Measure::F1 => best.f1,
            Measure::Precision => best.precision,
            Measure::Recall => best.recall,
        }))
    })
}

/// Compares `tokens`, which are `words` or their stems.
fn best_overlap(
    unit: Unit,
    words: &Tokens,
    tokens: &Tokens,
    aligners: &mut Aligners,
) -> Result<Overlap, Unscored> {
    let (response, ids, bound) = (tokens.response(), tokens.ids(), tokens.bound());
    let within = |limit| within_pairs(response.len(), ids.len() - response.len(), "words", limit);
    let mut best = Overlap::default();
    for range in tokens.reference_ranges() {
        let reference = &ids[range.clone()];
        let (hits, order) = match unit {
            Unit::Ngram(1) => (aligners.ngrams.shared_tokens(response, reference, bound), 1),
            Unit::Ngram(order) => {
                let matches = &mut [0; MAX_ORDER][..order];
                aligners.ngrams.count(response, [reference].into_iter(), bound, matches);
                (matches[order - 1], order)
            }
            Unit::Subsequence => {
                within(100_000_000_000)?;
                (aligners.lcs.length(response, reference, bound), 1)
            }
            Unit::Lines => {
                within(1_000_000_000)?;
                let own_lines: Vec<_> = words.lines(0..response.len()).collect();
                let lines = words.lines(range).map(|line| &ids[line]);
                (aligners.lcs.union_length(response, &own_lines, lines, bound), 1)
            }
        };
        let precision = share(hits, ngram_count(response.len(), order));
        let recall = share(hits, ngram_count(reference.len(), order));
        // Rounded as in rouge-score, so that the same reference wins a tie.
        let f1 = 2.0 * precision * recall / (precision + recall);
        if hits > 0 && f1 > best.f1 {
            best = Overlap { precision, recall, f1 };
        }
    }
    Ok(best)
}
