use evalpipe_core::{Score, parse_options, schema_of};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GROUP, INPUTS, describe};
use crate::align::{Aligners, ngram_count};
use crate::metric::{Entry, metric, pooled};
use crate::text::{Case, Scheme, Splitter, Tokens};

pub(super) const ORDERS: usize = 4;

pub const BLEU: Entry = Entry {
    name: "bleu",
    aliases: &["sacrebleu"],
    group: GROUP,
    inputs: INPUTS,
    range: "0 to 100",
    docs: "The precision of the response's runs of one to four words, with a penalty for being \
           shorter than the reference.\n\n\
           Papers report the corpus score, which pools the counts of all rows and differs from the \
           mean. With several references, an n-gram may come from any of them and the closest \
           length counts. Reference: sacrebleu 2.6.",
    example: r#"{ tokenizer = "13a" }"#,
    options: schema_of::<Settings>,
    build: |options, _| {
        let settings: Settings = parse_options(options)?;
        let scheme = settings.scheme();
        metric(pooled(describe("bleu", &settings, 100.0), "bleu", &[]), move |row, workspace| {
            let (tokens, aligners) = workspace.tokens(row, scheme)?;
            let counts = Counts::of(tokens, aligners);
            let orders = counts.totals.iter().filter(|total| **total > 0.0).count();
            let flat = [&[counts.said, counts.wanted][..], &counts.matches, &counts.totals];
            Ok(Score::new(counts.bleu(orders)).with_counts(flat.concat()).into())
        })
    },
};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// `unicode` is right in every script and equals `13a` on ASCII. `13a` (also called
    /// `reference`), `zh`, `char` and `intl` are sacrebleu's.
    tokenizer: Tokenizer,
    /// Ignore letter case.
    lowercase: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Tokenizer {
    #[default]
    Unicode,
    Reference,
    #[serde(rename = "13a")]
    V13a,
    Zh,
    Char,
    Intl,
}

impl Settings {
    fn scheme(&self) -> Scheme {
        let splitter = match self.tokenizer {
            Tokenizer::Unicode | Tokenizer::Reference | Tokenizer::V13a => Splitter::Mteval13a,
            Tokenizer::Zh => Splitter::Chinese,
            Tokenizer::Char => Splitter::Characters,
            Tokenizer::Intl => Splitter::International,
        };
        let unicode = self.tokenizer == Tokenizer::Unicode;
        Scheme { splitter, unicode, case: Case::lower_if(self.lowercase) }
    }
}

pub(super) struct Counts {
    /// The length of the response, and of the reference closest to it.
    pub said: f64,
    pub wanted: f64,
    pub matches: [f64; ORDERS],
    pub totals: [f64; ORDERS],
}

impl Counts {
    pub fn of(tokens: &Tokens, aligners: &mut Aligners) -> Self {
        let said = tokens.response().len();
        let lengths = tokens.references().map(<[u32]>::len);
        let wanted = lengths.min_by_key(|&length| (length.abs_diff(said), length)).unwrap_or(0);
        let mut matches = [0; ORDERS];
        aligners.ngrams.count(tokens.response(), tokens.references(), tokens.bound(), &mut matches);
        Counts {
            said: said as f64,
            wanted: wanted as f64,
            matches: matches.map(|count| count as f64),
            totals: std::array::from_fn(|index| ngram_count(said, index + 1) as f64),
        }
    }

    pub fn brevity_penalty(&self) -> f64 {
        if self.said < self.wanted { (1.0 - self.wanted / self.said).exp() } else { 1.0 }
    }

    fn bleu(&self, orders: usize) -> f64 {
        if self.matches[0] == 0.0 || self.totals[..orders].contains(&0.0) {
            return 0.0;
        }
        let (mut product, mut smoothed) = (1.0, 1.0);
        for (&matches, total) in self.matches.iter().zip(self.totals).take(orders) {
            if matches == 0.0 {
                smoothed /= 2.0;
            }
            product *= if matches == 0.0 { smoothed } else { matches } / total;
        }
        100.0 * self.brevity_penalty() * product.powf(1.0 / orders as f64)
    }
}

pub fn corpus(counts: &[f64]) -> Option<f64> {
    let (&[said, wanted], rest) = counts.split_first_chunk()?;
    let (&matches, totals) = rest.split_first_chunk()?;
    Some(Counts { said, wanted, matches, totals: totals.try_into().ok()? }.bleu(ORDERS))
}
