//! The tokenizers of BLEU, chrF and TER, as sacrebleu has them.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use super::unicode::{ascii_runs, is_space, push, push_alone, spaced};

pub fn v13a(text: &str, out: &mut Vec<u8>) {
    const MARKUP: [(&str, &str); 6] = [
        ("<skipped>", ""),
        ("-\n", ""),
        ("&quot;", "\""),
        ("&amp;", "&"),
        ("&lt;", "<"),
        ("&gt;", ">"),
    ];
    let mut text = Cow::from(text.trim_end_matches(is_space));
    if memchr::memchr3(b'<', b'\n', b'&', text.as_bytes()).is_some() {
        for (markup, plain) in MARKUP {
            if text.contains(markup) {
                text = text.replace(markup, plain).into();
            }
        }
    }
    split_punctuation(&text, false, out);
}

pub fn chinese(text: &str, out: &mut Vec<u8>) {
    // The first range is what sacrebleu's misspelt one for the supplementary plane really covers.
    let alone = |c| {
        matches!(c, '\u{2001}'..='\u{2A6D}' | '\u{2E80}'..='\u{2FDF}' | '\u{2FF0}'..='\u{303F}'
            | '\u{3100}'..='\u{312F}' | '\u{31A0}'..='\u{31EF}' | '\u{3200}'..='\u{4DB5}'
            | '\u{4E00}'..='\u{9FBB}' | '\u{F900}'..='\u{FA2D}' | '\u{FA30}'..='\u{FA6A}'
            | '\u{FA70}'..='\u{FAD9}' | '\u{FE10}'..='\u{FE1F}' | '\u{FE30}'..='\u{FE4F}'
            | '\u{FF00}'..='\u{FFEF}')
    };
    split_punctuation(&spaced(text.trim_matches(is_space), alone), true, out);
}

pub fn characters(text: &str, out: &mut Vec<u8>) {
    text.chars().filter(|c| !is_space(*c)).for_each(|c| push_alone(out, c));
}

pub fn international(text: &str, out: &mut Vec<u8>) {
    static RULES: LazyLock<[(Regex, &str); 3]> = LazyLock::new(|| {
        [(r"(\P{N})(\p{P})", "$1 $2 "), (r"(\p{P})(\P{N})", " $1 $2"), (r"\p{S}", " $0 ")]
            .map(|(pattern, spaced)| (Regex::new(pattern).expect("a fixed pattern"), spaced))
    });
    let text = text.trim_end_matches(is_space).to_owned();
    let text =
        RULES.iter().fold(text, |text, (rule, spaced)| rule.replace_all(&text, *spaced).into());
    whitespace(&text, out);
}

/// Splits at whitespace only.
pub fn whitespace(text: &str, out: &mut Vec<u8>) {
    for (run, end) in ascii_runs(text) {
        out.extend(run.iter().map(|&byte| if is_ascii_space(byte) { b' ' } else { byte }));
        if let Some(c) = end {
            push(out, if is_space(c) { ' ' } else { c });
        }
    }
}

/// Each word sheds one trailing ASCII punctuation mark, or else a leading one.
pub fn chrf_words(text: &str, out: &mut Vec<u8>) {
    for word in text.split(is_space).map(str::as_bytes) {
        let (head, tail) = word.split_at(match word {
            [.., last] if last.is_ascii_punctuation() => word.len() - 1,
            [first, ..] if first.is_ascii_punctuation() => 1,
            _ => 0,
        });
        for part in [head, b" ", tail, b" "] {
            out.extend_from_slice(part);
        }
    }
}

pub fn is_ascii_space(byte: u8) -> bool {
    matches!(byte, b'\t'..=b'\r' | 0x1c..=0x1f)
}

/// With `open_ends`, a mark at either end of the text behaves as if a digit stood beyond it.
fn split_punctuation(text: &str, open_ends: bool, out: &mut Vec<u8>) {
    const SPECIAL: [bool; 256] = {
        let mut table = [false; 256];
        let mut byte = 0u8;
        while byte < 128 {
            table[byte as usize] = byte.is_ascii_punctuation() && byte != b'\'';
            byte += 1;
        }
        table
    };

    let mut plain = Vec::with_capacity(text.len());
    whitespace(text, &mut plain);
    let is_digit = |at: usize| plain.get(at).map_or(open_ends, u8::is_ascii_digit);
    let mut at = 0;
    while let Some(gap) = plain[at..].iter().position(|&byte| SPECIAL[usize::from(byte)]) {
        out.extend_from_slice(&plain[at..at + gap]);
        at += gap;
        let after_digit = is_digit(at.wrapping_sub(1));
        let marks = plain[at..].iter().take_while(|byte| matches!(byte, b'.' | b',')).count();
        // The reference's patterns consume two characters at a time, so in a row of periods and
        // commas it depends on their number whether the last one stays with a following digit.
        let last_stays = match plain[at] {
            b'-' => at == 0 || !after_digit,
            b'.' | b',' => is_digit(at + marks) && after_digit == (marks % 2 == 1),
            _ => false,
        };
        let end = at + marks.max(1);
        for &mark in &plain[at..end - usize::from(last_stays)] {
            out.extend_from_slice(&[b' ', mark, b' ']);
        }
        if last_stays {
            out.push(plain[end - 1]);
        }
        at = end;
    }
    out.extend_from_slice(&plain[at..]);
}
