//! Counting the n-grams that a response shares with its references.
//!
//! An n-gram is keyed by the number of its first n − 1 tokens and its last token, so keys are exact
//! at any order. Only those that both sides have are extended, so each order costs less.

use super::zeroed;
use crate::table::{ABSENT, Table};

/// A shared n-gram: where its next token is, and its number.
#[derive(Clone, Copy, Default)]
struct Gram {
    next: u32,
    id: u32,
}

#[derive(Default)]
pub(crate) struct Ngrams {
    table: Table<u64>,
    /// The grams of the response, then those of each reference.
    sides: Vec<Vec<Gram>>,
    /// By number: how often the response has a gram, and the most that any reference has it.
    said: Vec<u32>,
    wanted: Vec<u32>,
    seen: Vec<u32>,
}

impl Ngrams {
    /// The size of the intersection of two multisets of tokens, all numbered below `bound`.
    pub fn shared_tokens(&mut self, response: &[u32], reference: &[u32], bound: usize) -> usize {
        let said = zeroed(&mut self.said, bound);
        let wanted = zeroed(&mut self.wanted, bound);
        response.iter().for_each(|&id| said[id as usize] += 1);
        reference.iter().for_each(|&id| wanted[id as usize] += 1);
        clipped(said, wanted)
    }

    /// Sets `matches[n - 1]` to the number of the response's n-grams that the references have, each
    /// counted at most as often as the reference that has it most.
    pub fn count<'t>(
        &mut self,
        response: &[u32],
        references: impl Iterator<Item = &'t [u32]> + Clone,
        bound: usize,
        matches: &mut [usize],
    ) {
        let Ngrams { table, sides, said, wanted, seen } = self;
        let count = references.clone().count();
        if sides.len() <= count {
            sides.resize_with(count + 1, Vec::new);
        }
        let Some((first, others)) = sides[..=count].split_first_mut() else { return };
        matches.fill(0);
        for (order, matched) in matches.iter_mut().enumerate() {
            let bound = if order == 0 {
                unigrams(response, first);
                references.clone().zip(&mut *others).for_each(|(ids, grams)| unigrams(ids, grams));
                bound
            } else {
                keep_shared(first, wanted, response.len());
                if first.is_empty() {
                    return;
                }
                table.reset(first.len());
                extend(first, response, |key| table.insert(key));
                for (ids, grams) in references.clone().zip(&mut *others) {
                    keep_shared(grams, said, ids.len());
                    extend(grams, ids, |key| table.find(key));
                }
                table.bound()
            };

            let said = zeroed(said, bound);
            first.iter().for_each(|gram| said[gram.id as usize] += 1);
            debug_assert_eq!(said[ABSENT as usize], 0);
            let wanted = zeroed(wanted, bound);
            if let [grams] = others {
                grams.iter().for_each(|gram| wanted[gram.id as usize] += 1);
            } else {
                most_of_each(others, zeroed(seen, bound), wanted);
            }
            *matched = clipped(said, wanted);
        }
    }
}

fn unigrams(ids: &[u32], grams: &mut Vec<Gram>) {
    grams.clear();
    grams.extend(ids.iter().enumerate().map(|(at, &id)| Gram { next: at as u32 + 1, id }));
}

/// Keeps the grams that the other side has too, and that a token follows.
fn keep_shared(grams: &mut Vec<Gram>, other_side: &[u32], length: usize) {
    grams.pop_if(|last| last.next as usize == length);
    let (all, mut kept) = (grams.as_mut_slice(), 0);
    for index in 0..all.len() {
        let gram = all[index];
        all[kept] = gram;
        kept += usize::from(other_side[gram.id as usize] != 0);
    }
    grams.truncate(kept);
}

#[inline(always)]
fn extend(grams: &mut [Gram], ids: &[u32], mut number: impl FnMut(u64) -> u32) {
    for gram in grams {
        let key = u64::from(gram.id) << 32 | u64::from(ids[gram.next as usize]);
        *gram = Gram { next: gram.next + 1, id: number(key) };
    }
}

fn most_of_each(references: &[Vec<Gram>], seen: &mut [u32], most: &mut [u32]) {
    for grams in references {
        for id in grams.iter().map(|gram| gram.id as usize) {
            seen[id] += 1;
            most[id] = most[id].max(seen[id]);
        }
        grams.iter().for_each(|gram| seen[gram.id as usize] = 0);
    }
}

fn clipped(said: &[u32], wanted: &[u32]) -> usize {
    said.iter().zip(wanted).map(|(a, b)| *a.min(b)).sum::<u32>() as usize
}
