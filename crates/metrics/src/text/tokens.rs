//! The tokens of a response and its references, as small numbers: equal words, equal numbers.

use std::borrow::Cow;
use std::ops::Range;

use super::alphanumeric::ARTICLES;
use super::mteval::is_ascii_space;
use super::unicode::{ascii_runs, is_space};
use super::{Scheme, Splitter, porter};
use crate::table::{ABSENT, Table};

/// The bytes of a word that fit in one key, beside their count.
const KEY_BYTES: usize = 15;
/// The bytes that fit in a key beside the number of the word's beginning.
const LINK_BYTES: usize = 11;
/// The text is scanned in blocks of this many bytes, a bit for each.
const BLOCK: usize = 64;
const ASCII: usize = 128;

#[derive(Default)]
pub(crate) struct Tokens {
    /// All texts in a row, with a space or newline between tokens.
    spaced: Vec<u8>,
    /// Where each token starts and ends in `spaced`, in turn.
    edges: Vec<u32>,
    ids: Vec<u32>,
    /// Where each text ends in `ids`. The first is the response.
    ends: Vec<usize>,
    table: Table<u128>,
    /// For stems: which distinct stem each word's number has.
    stem_of: Vec<u32>,
}

impl Tokens {
    pub fn fill<'t>(&mut self, scheme: Scheme, texts: impl Iterator<Item = &'t str>) {
        self.spaced.clear();
        self.ends.clear();
        if scheme.splitter == Splitter::Characters {
            return self.fill_with_characters(texts.map(|text| scheme.prepare(text)).collect());
        }
        for text in texts {
            scheme.write(text, &mut self.spaced);
            self.spaced.push(b' ');
            self.ends.push(self.spaced.len());
        }
        self.number();
        for end in &mut self.ends {
            *end = self.edges.partition_point(|&edge| (edge as usize) < *end) / 2;
        }
        if scheme.splitter == Splitter::Squad {
            self.drop_articles();
        }
    }

    /// Characters are numbered straight from the text, and have no spellings.
    fn fill_with_characters(&mut self, texts: Vec<Cow<'_, str>>) {
        let beyond_ascii = |text: &Cow<str>| text.len() - text.chars().count();
        self.table.reset_above(ASCII, texts.iter().map(beyond_ascii).sum());
        self.ids.clear();
        for text in &texts {
            for (run, end) in ascii_runs(text) {
                let mut length = self.ids.len();
                self.ids.resize(length + run.len(), 0);
                let ids = self.ids.as_mut_slice();
                for &byte in run {
                    ids[length] = u32::from(byte) + 1;
                    length += usize::from((byte != b' ') & !is_ascii_space(byte));
                }
                self.ids.truncate(length);
                self.ids.extend(end.filter(|c| !is_space(*c)).map(|c| self.table.insert(c.into())));
            }
            self.ends.push(self.ids.len());
        }
    }

    /// Stems each distinct word of at least `shortest` characters, once.
    pub fn fill_with_stems(&mut self, words: &Tokens, shortest: usize) {
        const UNSEEN: u32 = u32::MAX;
        self.spaced.clear();
        self.stem_of.clear();
        self.stem_of.resize(words.bound(), UNSEEN);
        let mut distinct = 0;
        for (index, &id) in words.ids.iter().enumerate() {
            if self.stem_of[id as usize] == UNSEEN {
                self.stem_of[id as usize] = distinct;
                distinct += 1;
                porter::write_stem(words.word(index), shortest, &mut self.spaced);
                self.spaced.push(b' ');
            }
        }
        self.number();
        // So far there is one token for each distinct word; now one for each position.
        for &id in &words.ids {
            let stem = self.stem_of[id as usize] as usize;
            self.ids.push(self.ids[stem]);
            self.edges.extend([self.edges[2 * stem], self.edges[2 * stem + 1]]);
        }
        self.ids.drain(..distinct as usize);
        self.edges.drain(..2 * distinct as usize);
        self.ends.clone_from(&words.ends);
    }

    /// One more than the highest number.
    pub fn bound(&self) -> usize {
        self.table.bound()
    }

    pub fn response(&self) -> &[u32] {
        &self.ids[..self.ends[0]]
    }

    pub fn references(&self) -> impl Iterator<Item = &[u32]> + Clone {
        self.reference_ranges().map(|range| &self.ids[range])
    }

    pub fn reference_ranges(&self) -> impl Iterator<Item = Range<usize>> + Clone {
        self.ends.windows(2).map(|pair| pair[0]..pair[1])
    }

    /// The numbers of all texts in a row.
    pub fn ids(&self) -> &[u32] {
        &self.ids
    }

    /// The spelling of the token at `index`.
    pub fn word(&self, index: usize) -> &[u8] {
        &self.spaced[self.edges[2 * index] as usize..self.edges[2 * index + 1] as usize]
    }

    /// Cuts a range of tokens at the newlines between them.
    pub fn lines(&self, mut tokens: Range<usize>) -> impl Iterator<Item = Range<usize>> + Clone {
        std::iter::from_fn(move || {
            let starts = &self.edges.as_chunks::<2>().0[tokens.clone()];
            let (from, to) = (starts.first()?[0] as usize, starts.last()?[1] as usize);
            let newline = memchr::memchr(b'\n', &self.spaced[from..to]).map_or(to, |at| from + at);
            let start = tokens.start;
            tokens.start += starts.partition_point(|edges| (edges[0] as usize) < newline);
            Some(start..tokens.start)
        })
    }

    /// The number of a word, or [`ABSENT`].
    pub fn find(&self, word: &[u8]) -> u32 {
        chain(word, |key| self.table.find(key))
    }

    fn number(&mut self) {
        let length = self.spaced.len();
        self.spaced.resize(length.next_multiple_of(BLOCK) + 16, b' ');
        self.edges.clear();
        let mut in_word = 0;
        for (index, block) in self.spaced.as_chunks::<BLOCK>().0.iter().enumerate() {
            let letters = letter_bits(block);
            let mut changes = letters ^ (letters << 1 | in_word);
            in_word = letters >> 63;
            self.edges.extend((0..changes.count_ones()).map(|_| {
                let edge = (index * BLOCK) as u32 + changes.trailing_zeros();
                changes &= changes - 1;
                edge
            }));
        }

        let Tokens { spaced, edges, ids, table, .. } = self;
        table.reset(edges.len() / 2 + length / LINK_BYTES);
        ids.clear();
        ids.extend(edges.as_chunks::<2>().0.iter().map(|&[start, end]| {
            let (start, length) = (start as usize, (end - start) as usize);
            match spaced[start..].first_chunk::<16>() {
                Some(bytes) if length <= KEY_BYTES => table
                    .insert(u128::from_le_bytes(*bytes) & MASKS[length] | (length as u128) << 120),
                _ => chain(&spaced[start..start + length], |key| table.insert(key)),
            }
        }));
    }

    /// Afterwards, only the numbers are of use: the spellings are out of step.
    fn drop_articles(&mut self) {
        let [a, an, the] = ARTICLES.map(|article| self.find(article.as_bytes()));
        let (mut start, mut kept) = (0, 0);
        let ids = self.ids.as_mut_slice();
        for end in &mut self.ends {
            for index in start..*end {
                let id = ids[index];
                ids[kept] = id;
                kept += usize::from((id != a) & (id != an) & (id != the));
            }
            start = std::mem::replace(end, kept);
        }
        self.ids.truncate(kept);
    }
}

/// The low bytes of a key, by their count.
const MASKS: [u128; KEY_BYTES + 1] = {
    let mut masks = [0; KEY_BYTES + 1];
    let mut length = 0;
    while length <= KEY_BYTES {
        masks[length] = (1 << (8 * length)) - 1;
        length += 1;
    }
    masks
};

/// Numbers a word of any length exactly: each further piece is keyed with the number so far.
#[inline(never)]
fn chain(word: &[u8], mut number: impl FnMut(u128) -> u32) -> u32 {
    let key = |piece: &[u8], tag: u8| {
        let bytes = piece.iter().rfold(0, |key, &byte| key << 8 | u128::from(byte));
        bytes | u128::from(tag | piece.len() as u8) << 120
    };
    let (head, tail) = word.split_at(word.len().min(KEY_BYTES));
    let mut id = number(key(head, 0));
    for piece in tail.chunks(LINK_BYTES) {
        if id != ABSENT {
            id = number(key(piece, 0x80) | u128::from(id) << (8 * LINK_BYTES));
        }
    }
    id
}

/// A bit for each byte that is part of a token.
#[inline(always)]
fn letter_bits(block: &[u8; BLOCK]) -> u64 {
    let mut flags = [0u8; BLOCK];
    for (flag, &byte) in flags.iter_mut().zip(block) {
        *flag = u8::from((byte != b' ') & (byte != b'\n'));
    }
    // The product gathers the low bits of eight bytes in its top byte.
    let gather =
        |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags.as_chunks::<8>().0.iter().rfold(0, |bits, eight| bits << 8 | gather(eight))
}
