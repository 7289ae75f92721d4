//! Classes of characters, as Python has them and as every script needs them.

use std::borrow::Cow;

use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick};
use unicode_properties::{GeneralCategoryGroup as Group, UnicodeGeneralCategory};

/// Python's whitespace, which adds the four ASCII separators to Unicode's.
pub fn is_space(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\x1c'..='\x1f')
}

/// The general category's group, without a search for Latin letters.
pub fn group(c: char) -> Group {
    match c {
        'a'..='z' | 'A'..='Z' | 'À'..='Ö' | 'Ø'..='ö' | 'ø'..='ɏ' | '一'..='鿿' => {
            Group::Letter
        }
        _ => c.general_category_group(),
    }
}

/// Python's `\w`.
pub fn is_word(c: char) -> bool {
    if c.is_ascii() {
        return c.is_ascii_alphanumeric() || c == '_';
    }
    matches!(group(c), Group::Letter | Group::Number)
}

/// Whether a character is of a script that puts no spaces between words.
pub fn is_unspaced(c: char) -> bool {
    matches!(c,
        '\u{0E00}'..='\u{0EFF}' // Thai, Lao
        | '\u{1000}'..='\u{109F}' | '\u{A9E0}'..='\u{A9FF}' | '\u{AA60}'..='\u{AA7F}' // Burmese
        | '\u{1780}'..='\u{17FF}' // Khmer
        | '\u{3040}'..='\u{30FF}' | '\u{31F0}'..='\u{31FF}' | '\u{FF66}'..='\u{FF9F}' // Kana
        | '\u{1AFF0}'..='\u{1B16F}'
        | '\u{2E80}'..='\u{2FDF}' | '\u{3005}'..='\u{3007}' | '\u{3400}'..='\u{4DBF}' // Han
        | '\u{4E00}'..='\u{9FFF}' | '\u{F900}'..='\u{FAFF}' | '\u{20000}'..='\u{3FFFF}')
}

/// Cuts a text into runs of ASCII, each with the character that ends it.
pub fn ascii_runs(mut text: &str) -> impl Iterator<Item = (&[u8], Option<char>)> {
    std::iter::from_fn(move || {
        if text.is_empty() {
            return None;
        }
        let (run, rest) = text.split_at(ascii_prefix(text.as_bytes()));
        let mut characters = rest.chars();
        let end = characters.next();
        text = characters.as_str();
        Some((run.as_bytes(), end))
    })
}

fn ascii_prefix(bytes: &[u8]) -> usize {
    let (chunks, tail) = bytes.as_chunks::<16>();
    for (index, chunk) in chunks.iter().enumerate() {
        let high_bits = u128::from_le_bytes(*chunk) & u128::from_le_bytes([0x80; 16]);
        if high_bits != 0 {
            return index * 16 + high_bits.trailing_zeros() as usize / 8;
        }
    }
    chunks.len() * 16 + tail.iter().take_while(|byte| byte.is_ascii()).count()
}

pub fn push(out: &mut Vec<u8>, c: char) {
    out.extend(c.encode_utf8(&mut [0; 4]).bytes());
}

pub fn push_alone(out: &mut Vec<u8>, c: char) {
    out.push(b' ');
    push(out, c);
    out.push(b' ');
}

/// The characters that can be changed by NFC or be of an unspaced script.
fn beyond_latin(text: &str) -> impl Iterator<Item = char> {
    let any = text.bytes().fold(0, u8::max) >= 0xCC;
    ascii_runs(if any { text } else { "" })
        .filter_map(|(_, end)| end)
        .filter(|c| !matches!(c, ..'\u{300}' | '\u{2010}'..='\u{2027}'))
}

/// The text in NFC.
pub fn composed(text: &str) -> Cow<'_, str> {
    match is_nfc_quick(beyond_latin(text)) {
        IsNormalized::Yes => text.into(),
        _ => text.nfc().collect::<String>().into(),
    }
}

/// The text in NFC, with spaces around each character of an unspaced script.
pub fn composed_and_spaced(text: &str) -> Cow<'_, str> {
    if beyond_latin(text).next().is_none() {
        return text.into();
    }
    let text = composed(text);
    if beyond_latin(&text).any(is_unspaced) { spaced(&text, is_unspaced).into() } else { text }
}

/// The text with spaces around each character that stands `alone`.
pub fn spaced(text: &str, alone: impl Fn(char) -> bool) -> String {
    let mut out = String::with_capacity(text.len() * 2);
    for c in text.chars() {
        if alone(c) { out.extend([' ', c, ' ']) } else { out.push(c) }
    }
    out
}

/// `str::to_lowercase`, which is slow from the first character beyond ASCII on.
pub fn lowercase(text: &str) -> String {
    let changes = |c: char| !c.is_lowercase() && !c.to_lowercase().eq([c]);
    if ascii_runs(text).filter_map(|(_, end)| end).any(changes) {
        text.to_lowercase()
    } else {
        text.to_ascii_lowercase()
    }
}
