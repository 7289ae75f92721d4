//! Algorithms on two sequences of numbered tokens, each with buffers that it reuses.

mod beam;
mod edits;
mod lcs;
mod meteor;
mod ngrams;
mod ter;

#[derive(Default)]
pub(crate) struct Aligners {
    pub ngrams: ngrams::Ngrams,
    pub edits: edits::Edits,
    pub lcs: lcs::Lcs,
    pub meteor: meteor::Matcher,
    pub ter: ter::Ter,
}

/// Makes `buffer` hold `length` zeros.
pub(crate) fn zeroed<T: Clone + Default>(buffer: &mut Vec<T>, length: usize) -> &mut [T] {
    buffer.clear();
    buffer.resize(length, T::default());
    buffer
}

/// How many n-grams of the given order a sequence has.
pub(crate) fn ngram_count(length: usize, order: usize) -> usize {
    (length + 1).saturating_sub(order)
}
