//! Finding questions that say nearly the same as an earlier one.

use std::collections::BTreeSet;

use evalpipe_metrics::words;
use foldhash::HashMap;

/// Questions that share this much of their words are the same, whatever their answers.
const SAME: f64 = 0.95;
/// So are those that share this much, if their answers do too. With different answers, one word may
/// be all that tells two real questions apart.
const ALIKE: f64 = 0.6;

type Words = BTreeSet<String>;

#[derive(Default)]
pub(crate) struct Seen {
    /// Each question with its answer.
    pairs: Vec<[Words; 2]>,
    by_word: HashMap<String, Vec<usize>>,
}

impl Seen {
    /// Remembers a question, unless it is a near-duplicate. Returns whether it was new.
    pub fn insert(&mut self, question: &str, answer: &str) -> bool {
        let pair = [question, answer].map(|text| Words::from_iter(words(text)));
        let mut holders: Vec<_> = pair[0]
            .iter()
            .map(|word| self.by_word.get(word).map_or(&[][..], Vec::as_slice))
            .collect();
        // A near-duplicate lacks few of the words, so it has one of the rarest.
        holders.sort_by_key(|holders| holders.len());
        holders.truncate(pair[0].len() - (pair[0].len() as f64 * ALIKE) as usize + 1);
        if holders.into_iter().flatten().any(|&other| are_duplicates(&pair, &self.pairs[other])) {
            return false;
        }
        for word in &pair[0] {
            self.by_word.entry(word.clone()).or_default().push(self.pairs.len());
        }
        self.pairs.push(pair);
        true
    }
}

fn are_duplicates(a: &[Words; 2], b: &[Words; 2]) -> bool {
    let questions = likeness(&a[0], &b[0]);
    questions >= SAME || (questions >= ALIKE && likeness(&a[1], &b[1]) > ALIKE)
}

/// Jaccard's index.
fn likeness(a: &Words, b: &Words) -> f64 {
    let shared = a.intersection(b).count();
    shared as f64 / (a.len() + b.len() - shared).max(1) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rewordings_are_duplicates_and_other_facts_are_not() {
        let mut seen = Seen::default();
        assert!(seen.insert("How long is the warranty on the Heron frame?", "Five years."));
        assert!(!seen.insert("how long is the WARRANTY on the Heron frame", "It lasts 5 years."));
        assert!(!seen.insert("How long is the warranty for a Heron frame?", "Five years"));
        assert!(seen.insert("How long is the warranty on the Wren frame?", "Two years."));
    }

    #[test]
    fn the_index_finds_all_that_comparing_every_pair_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut text = |most, kinds| {
            let length = random.usize(1..most);
            (0..length).map(|_| format!("w{} ", random.usize(..kinds))).collect::<String>()
        };
        let (mut seen, mut duplicates) = (Seen::default(), 0);
        for _ in 0..500 {
            let (question, answer) = (text(12, 14), text(3, 3));
            let pair = [&question, &answer].map(|text| Words::from_iter(words(text)));
            let is_duplicate = seen.pairs.iter().any(|other| are_duplicates(&pair, other));
            assert_eq!(seen.insert(&question, &answer), !is_duplicate);
            duplicates += usize::from(is_duplicate);
        }
        assert!((50..450).contains(&duplicates));
    }
}
