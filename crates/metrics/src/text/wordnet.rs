//! WordNet 3.0 synonyms, found as NLTK finds them.
//!
//! `scripts/wordnet_table.py` writes the table and describes its lines. Princeton's notice,
//! `data/wordnet.LICENSE`, must accompany every copy, the binary included.

use std::borrow::Cow;
use std::sync::LazyLock;

use foldhash::{HashMap, HashMapExt};

const TABLE: &str = include_str!("../../data/wordnet.txt");

/// Regular inflections: the part of speech, the ending, and the base form's ending.
const ENDINGS: [(u8, &[u8], &[u8]); 21] = [
    (b'n', b"s", b""),
    (b'n', b"ses", b"s"),
    (b'n', b"ves", b"f"),
    (b'n', b"xes", b"x"),
    (b'n', b"zes", b"z"),
    (b'n', b"ches", b"ch"),
    (b'n', b"shes", b"sh"),
    (b'n', b"men", b"man"),
    (b'n', b"ies", b"y"),
    (b'v', b"s", b""),
    (b'v', b"ies", b"y"),
    (b'v', b"es", b"e"),
    (b'v', b"es", b""),
    (b'v', b"ed", b"e"),
    (b'v', b"ed", b""),
    (b'v', b"ing", b"e"),
    (b'v', b"ing", b""),
    (b'a', b"er", b""),
    (b'a', b"est", b""),
    (b'a', b"er", b"e"),
    (b'a', b"est", b"e"),
];

struct Index {
    /// For each word in lower case, its newest entry in `mentions`.
    words: HashMap<Cow<'static, [u8]>, u32>,
    /// A line that a word is in, and the word's previous entry. The first entry is a stopper.
    mentions: Vec<(&'static [u8], u32)>,
}

static INDEX: LazyLock<Index> = LazyLock::new(|| {
    let mut index = Index { words: HashMap::with_capacity(100_000), mentions: vec![(b"", 0)] };
    for line in TABLE.lines().map(str::as_bytes) {
        let keys = if line[0].is_ascii_uppercase() { 1 } else { usize::MAX };
        for word in words_of(line).take(keys) {
            let capital = word.iter().any(u8::is_ascii_uppercase);
            let key = if capital { word.to_ascii_lowercase().into() } else { word.into() };
            let previous = index.words.insert(key, index.mentions.len() as u32);
            index.mentions.push((line, previous.unwrap_or(0)));
        }
    }
    index
});

fn words_of(line: &'static [u8]) -> impl Iterator<Item = &'static [u8]> {
    line[1..].split(|&byte| byte == b' ')
}

fn lines_with(word: &[u8]) -> impl Iterator<Item = &'static [u8]> + Clone + use<> {
    let index = &*INDEX;
    let mut entry = index.words.get(word).copied().unwrap_or(0);
    std::iter::from_fn(move || {
        let line;
        (line, entry) = index.mentions[entry as usize];
        (!line.is_empty()).then_some(line)
    })
}

/// Visits the single-word synonyms of a lower-case word and of its base forms, some repeatedly.
pub fn for_each_synonym(word: &[u8], mut visit: impl FnMut(&'static [u8])) {
    let mut visit_group = |line| words_of(line).filter(|w| !w.contains(&b'_')).for_each(&mut visit);
    let lines = lines_with(word);
    for line in lines.clone() {
        if line[0].is_ascii_lowercase() {
            visit_group(line);
        } else {
            let groups = words_of(line).skip(1).flat_map(lines_with);
            groups
                .filter(|group| group[0] == line[0].to_ascii_lowercase())
                .for_each(&mut visit_group);
        }
    }
    for (part, ending, base_ending) in ENDINGS {
        if word.last() == ending.last()
            && let Some(stem) = word.strip_suffix(ending)
            && lines.clone().all(|line| line[0] != part.to_ascii_uppercase())
        {
            let groups = lines_with(&[stem, base_ending].concat());
            groups.filter(|group| group[0] == part).for_each(&mut visit_group);
        }
    }
}
