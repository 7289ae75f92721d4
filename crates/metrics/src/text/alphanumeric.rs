//! The tokenizers that lower-case and keep only words: ROUGE's and SQuAD's.

use std::borrow::Cow;

use unicode_properties::{GeneralCategory, GeneralCategoryGroup as Group, UnicodeGeneralCategory};

use super::unicode::{ascii_runs, group, is_space, is_word, push, push_alone};

pub const ARTICLES: [&str; 3] = ["a", "an", "the"];

/// Runs of letters and digits. Newlines stay, for ROUGE-Lsum.
pub fn rouge(text: &str, unicode: bool, out: &mut Vec<u8>) {
    let fold = |byte: u8| match byte {
        b'0'..=b'9' | b'\n' => byte,
        _ if (byte | 0x20).is_ascii_lowercase() => byte | 0x20,
        _ => b' ',
    };
    for (run, end) in ascii_runs(&with_lower_sigma(text)) {
        out.extend(run.iter().copied().map(fold));
        for c in end.into_iter().flat_map(char::to_lowercase) {
            match group(c) {
                _ if !unicode && !c.is_ascii() => out.push(b' '),
                Group::Letter | Group::Number => push(out, c),
                Group::Punctuation => out.push(b' '),
                _ if is_invisible(c) => {}
                Group::Mark => push(out, c),
                _ if is_pictograph(c) => push_alone(out, c),
                _ => out.push(b' '),
            }
        }
    }
}

/// Words without their punctuation. Articles between spaces are left for the caller to drop.
pub fn squad(text: &str, unicode: bool, out: &mut Vec<u8>) {
    const DELETED: u8 = 0xFF;
    const FOLDED: [u8; 256] = {
        let mut table = [DELETED; 256];
        let mut byte = 0u8;
        while byte < 128 {
            table[byte as usize] = match byte {
                b'\t'..=b'\r' | 0x1c..=0x1f => b' ',
                _ if byte.is_ascii_punctuation() => DELETED,
                _ => byte.to_ascii_lowercase(),
            };
            byte += 1;
        }
        table
    };

    let start = out.len();
    let mut has_symbols = false;
    for (run, end) in ascii_runs(&with_lower_sigma(text)) {
        let mut length = out.len();
        out.resize(length + run.len(), 0);
        let buffer = out.as_mut_slice();
        for &byte in run {
            let folded = FOLDED[usize::from(byte)];
            buffer[length] = folded;
            length += usize::from(folded != DELETED);
        }
        out.truncate(length);
        for c in end.into_iter().flat_map(char::to_lowercase) {
            match group(c) {
                Group::Letter | Group::Number => push(out, c),
                Group::Punctuation if unicode => {}
                _ if is_space(c) || (unicode && c == '\u{200B}') => out.push(b' '),
                _ if unicode && is_invisible(c) => {}
                _ => {
                    has_symbols = true;
                    push(out, c);
                }
            }
        }
    }
    if has_symbols || out[start..].iter().fold(false, |any, byte| any | byte.is_ascii_control()) {
        blank_articles(&mut out[start..], unicode);
    }
}

/// SQuAD also finds an article that only a symbol parts from the next word.
fn blank_articles(text: &mut [u8], unicode: bool) {
    let copy = String::from_utf8_lossy(text).into_owned();
    let in_word = |c| is_word(c) || (unicode && group(c) == Group::Mark);
    for word in copy.split(|c| !in_word(c)).filter(|word| ARTICLES.contains(word)) {
        let start = word.as_ptr().addr() - copy.as_ptr().addr();
        text[start..start + word.len()].fill(b' ');
    }
}

/// Sigma is the one letter whose lower case depends on its neighbours.
fn with_lower_sigma(text: &str) -> Cow<'_, str> {
    let has_greek = memchr::memchr(0xCE, text.as_bytes()).is_some();
    if has_greek && text.contains('Σ') { text.to_lowercase().into() } else { text.into() }
}

/// Joiners, direction marks and variation selectors: they change the look of a word only.
pub(super) fn is_invisible(c: char) -> bool {
    matches!(c, '\u{FE00}'..='\u{FE0F}' | '\u{E0100}'..='\u{E01EF}')
        || (!c.is_ascii() && c != '\u{200B}' && c.general_category() == GeneralCategory::Format)
}

/// Emoji and their like carry meaning, unlike `°` or `©`.
fn is_pictograph(c: char) -> bool {
    c >= '\u{2190}' && c.general_category() == GeneralCategory::OtherSymbol
}
