//! METEOR's alignment: equal words, then equal stems, then synonyms, as NLTK orders them.

use std::ops::Range;

use super::zeroed;
use crate::text::{Tokens, wordnet};

/// Positions count over all texts, and the response comes first, so no reference token has this.
const FREE: u32 = 0;

#[derive(Default)]
pub(crate) struct Matcher {
    /// For each token of the response, the position of its match.
    partners: Vec<u32>,
    taken: Vec<bool>,
    /// By number: the last free position in the reference. `earlier` links to the one before.
    last: Vec<u32>,
    earlier: Vec<u32>,
    /// By stem: where its synonyms that this row has are in `synonyms`, once looked up.
    looked_up: Vec<Option<(u32, u32)>>,
    synonyms: Vec<u32>,
}

impl Matcher {
    /// How many tokens match, and in how many unbroken chunks.
    pub fn align(
        &mut self,
        words: &Tokens,
        stems: &Tokens,
        reference: Range<usize>,
    ) -> (usize, usize) {
        if words.response().is_empty() {
            return (0, 0);
        }
        zeroed(&mut self.partners, words.response().len());
        zeroed(&mut self.taken, reference.len());
        for tokens in [words, stems] {
            self.list_free(tokens, reference.clone());
            for (index, &id) in tokens.response().iter().enumerate().rev() {
                if self.partners[index] == FREE {
                    self.take(index, id, reference.start);
                }
            }
        }
        if self.taken.contains(&false) {
            self.match_synonyms(stems, reference.start);
        }

        let matches = self.partners.iter().filter(|partner| **partner != FREE).count();
        let continues = |pair: &&[u32]| pair[0] != FREE && pair[1] == pair[0] + 1;
        (matches, matches - self.partners.windows(2).filter(continues).count())
    }

    fn list_free(&mut self, tokens: &Tokens, reference: Range<usize>) {
        let last = zeroed(&mut self.last, tokens.bound());
        let earlier = zeroed(&mut self.earlier, reference.len());
        for (index, position) in reference.enumerate().filter(|(index, _)| !self.taken[*index]) {
            let id = tokens.ids()[position] as usize;
            earlier[index] = std::mem::replace(&mut last[id], position as u32);
        }
    }

    fn take(&mut self, index: usize, id: u32, reference_start: usize) {
        let position = self.last[id as usize];
        if position != FREE {
            let within = position as usize - reference_start;
            self.partners[index] = position;
            self.taken[within] = true;
            self.last[id as usize] = self.earlier[within];
        }
    }

    /// NLTK looks up stems here, not words, so `big` misses `large`.
    fn match_synonyms(&mut self, stems: &Tokens, reference_start: usize) {
        zeroed(&mut self.looked_up, stems.bound());
        self.synonyms.clear();
        for (index, &id) in stems.response().iter().enumerate().rev() {
            if self.partners[index] != FREE {
                continue;
            }
            let (start, end) = *self.looked_up[id as usize].get_or_insert_with(|| {
                let start = self.synonyms.len();
                wordnet::for_each_synonym(stems.word(index), |synonym| {
                    let id = stems.find(synonym);
                    if self.last[id as usize] != FREE {
                        self.synonyms.push(id);
                    }
                });
                (start as u32, self.synonyms.len() as u32)
            });
            let synonyms = self.synonyms[start as usize..end as usize].iter().copied();
            if let Some(latest) = synonyms.max_by_key(|&id| self.last[id as usize]) {
                self.take(index, latest, reference_start);
            }
        }
    }
}
