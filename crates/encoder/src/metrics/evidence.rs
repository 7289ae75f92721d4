//! Finding the sentences of a context that bear on a claim, by the words that they share.

use std::borrow::Cow;

use evalpipe_metrics::{sentences, words};
use foldhash::{HashMap, HashMapExt};

use crate::windows::pieces;

/// About a hundred words. Text without sentence ends, such as a table, is split at this size.
const LONGEST_SENTENCE: usize = 600;

/// Words are compared by their first letters, which stands in for stemming in any language.
const STEM_LETTERS: usize = 5;

/// A claim may draw on this many sentences.
const MOST_SOURCES: usize = 3;

/// A further sentence must account for this share of the claim's weight.
const LEAST_GAIN: f64 = 0.08;

/// A premise is filled up to this size, from this many of the best matches. More context costs time,
/// and makes the model more willing to accept a claim that splices unrelated sentences.
const PREMISE_BYTES: usize = 300;
const CANDIDATES: usize = 6;

/// The sentences of a text that say something, none of them overlong.
pub(super) fn statements(text: &str) -> impl Iterator<Item = &str> {
    let sentences = sentences(text).into_iter();
    sentences
        .flat_map(|sentence| pieces(sentence, LONGEST_SENTENCE))
        .filter(|sentence| sentence.chars().any(char::is_alphanumeric))
}

pub(super) struct Evidence<'a> {
    sentences: Vec<&'a str>,
    /// For each term, the sentences that have it, in order.
    holders: HashMap<String, Vec<usize>>,
}

/// A term of a claim.
struct Term<'a> {
    weight: f64,
    is_word: bool,
    holders: &'a [usize],
}

impl<'a> Evidence<'a> {
    pub fn new(chunks: &'a [Cow<str>]) -> Evidence<'a> {
        let sentences: Vec<&str> = chunks.iter().flat_map(|chunk| statements(chunk)).collect();
        let mut holders: HashMap<String, Vec<usize>> = HashMap::new();
        for (index, sentence) in sentences.iter().enumerate() {
            for term in terms(sentence) {
                holders.entry(term).or_default().push(index);
            }
        }
        Evidence { sentences, holders }
    }

    pub fn is_empty(&self) -> bool {
        self.sentences.is_empty()
    }

    /// The passage to test a claim against, in the context's order. It starts from the few sentences
    /// that together cover the claim's words. While it is short, it takes the sentences before those,
    /// which often name their subject, and then the next best matches.
    pub fn premise(&self, claim: &str) -> String {
        let terms: Vec<Term> = terms(claim).iter().map(|term| self.weigh(term)).collect();
        let mut overlaps = self.overlaps(&terms);
        let mut chosen = self.cover(terms);
        let before: Vec<usize> = chosen.iter().filter_map(|index| index.checked_sub(1)).collect();
        let by_overlap = std::iter::repeat_with(|| {
            let best = top(&overlaps);
            overlaps[best] = f64::NEG_INFINITY;
            best
        });
        for extra in before.into_iter().chain(by_overlap.take(CANDIDATES)) {
            let size: usize = chosen.iter().map(|index| self.sentences[*index].len()).sum();
            if !chosen.contains(&extra) && size + self.sentences[extra].len() <= PREMISE_BYTES {
                chosen.push(extra);
            }
        }
        chosen.sort_unstable();
        chosen.iter().map(|index| self.sentences[*index]).collect::<Vec<_>>().join(" ")
    }

    /// Takes, again and again, the sentence that has the most of what is still unaccounted for.
    fn cover(&self, mut open: Vec<Term>) -> Vec<usize> {
        let total: f64 = open.iter().map(|term| term.weight).sum();
        let mut sources = Vec::new();
        while sources.len() < MOST_SOURCES {
            let gains = self.overlaps(&open);
            let best = top(&gains);
            let is_held = |term: &Term| term.holders.binary_search(&best).is_ok();
            let adds_a_word = open.iter().any(|term| term.is_word && is_held(term));
            if !sources.is_empty() && (!adds_a_word || gains[best] < LEAST_GAIN * total) {
                break;
            }
            sources.push(best);
            open.retain(|term| !is_held(term));
        }
        sources
    }

    /// Rare terms weigh more, and a pair of words half as much as a word.
    fn weigh(&self, term: &str) -> Term<'_> {
        let holders = self.holders.get(term).map_or(&[][..], Vec::as_slice);
        let rarity = (self.sentences.len() as f64 / holders.len().max(1) as f64).ln_1p();
        let is_word = !term.contains(' ');
        Term { weight: if is_word { rarity } else { rarity / 2.0 }, is_word, holders }
    }

    fn overlaps(&self, terms: &[Term]) -> Vec<f64> {
        let mut overlaps = vec![0.0; self.sentences.len()];
        for term in terms {
            term.holders.iter().for_each(|sentence| overlaps[*sentence] += term.weight);
        }
        overlaps
    }
}

/// The distinct stems of a text, and its pairs of adjacent stems.
fn terms(text: &str) -> Vec<String> {
    let stem = |word: &String| word.chars().take(STEM_LETTERS).collect::<String>();
    let mut terms: Vec<String> = words(text).iter().map(stem).collect();
    let pairs: Vec<String> = terms.windows(2).map(|pair| pair.join(" ")).collect();
    terms.extend(pairs);
    terms.sort_unstable();
    terms.dedup();
    terms
}

/// The first index of the highest value.
fn top(values: &[f64]) -> usize {
    (0..values.len()).min_by(|a, b| values[*b].total_cmp(&values[*a])).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_gets_the_sentences_that_it_combines() {
        let filler = "Dogs are welcome on deck. ".repeat(40);
        let chunks = [
            format!("The crossing takes 25 minutes. {filler}").into(),
            format!("{filler}There is one ferry. Its tickets cost 4 euros. {filler}").into(),
        ];
        let premise =
            Evidence::new(&chunks).premise("Tickets cost 4 euros for the 25-minute crossing.");
        assert!(premise.starts_with("The crossing takes 25 minutes."), "{premise}");
        assert!(premise.ends_with("There is one ferry. Its tickets cost 4 euros."), "{premise}");
    }
}
