//! Where sentences end, by rule.

use super::unicode::is_space;

/// The sentences of a text, trimmed. A line break ends one too, as in a list or under a heading,
/// unless the next line goes on in lower case.
pub fn sentences(text: &str) -> Vec<&str> {
    let mut found = Vec::new();
    let (mut start, mut at) = (0, 0);
    while let Some(c) = text[at..].chars().next() {
        let mark = at;
        at += c.len_utf8();
        let ends = match c {
            '\n' | '\r' | '\u{2028}' | '\u{2029}' => {
                at = text.len() - text[at..].trim_start_matches(is_space).len();
                text[mark..at].matches('\n').count() > 1
                    || !text[at..].starts_with(char::is_lowercase)
            }
            '。' | '！' | '？' | '｡' | '।' | '॥' | '؟' | '۔' | '։' | '።' | '။' | '។' =>
            {
                let closes = |c| c != '“' && c != '‘' && is_closer(c) || "。！？」』）".contains(c);
                at = text.len() - text[at..].trim_start_matches(closes).len();
                true
            }
            '.' | '?' | '!' => {
                let after = text[at..].trim_start_matches(is_closer);
                at = text.len() - after.len();
                after.starts_with(is_space) && ends_prose(&text[start..mark], c, after)
            }
            _ => false,
        };
        if ends {
            found.push(&text[start..at]);
            start = at;
        }
    }
    found.push(&text[start..]);
    found.iter().map(|part| part.trim_matches(is_space)).filter(|part| !part.is_empty()).collect()
}

fn ends_prose(before: &str, mark: char, after: &str) -> bool {
    let next = after.trim_start_matches(is_space);
    if mark != '.' {
        return !next.starts_with(char::is_lowercase);
    }
    let word = last_word(before);
    let opens_sentence = before[..before.len() - word.len()].trim_end_matches(is_space).is_empty();
    let numbers_item = opens_sentence && word.len() <= 2 && is_number(word);
    let labels_number = next.starts_with(|c: char| c.is_ascii_digit())
        && is_among(word, "no nos fig figs p pp vol art sec ch eq nr");
    let goes_on = next.starts_with(char::is_lowercase) && is_among(word, "etc e.g i.e al approx");
    let introduces = is_among(word, "e.g i.e cf z.b bzw ca");
    !(numbers_item || labels_number || goes_on || introduces)
        && (is_among(word, "etc") || period_ends_sentence(word, next))
}

pub(super) fn is_closer(c: char) -> bool {
    matches!(c, '"' | '\'' | ')' | ']' | '}' | '‘' | '’' | '“' | '”' | '«' | '»')
}

/// Marks that no word holds.
pub(super) fn parts_words(c: char) -> bool {
    is_closer(c) || matches!(c, ';' | '*' | ':' | '@' | '(' | '{' | '[' | '?' | '!')
}

pub(super) fn last_word(text: &str) -> &str {
    let word = text.rsplit(|c| is_space(c) || parts_words(c)).next().unwrap_or_default();
    word.trim_start_matches(['`', '&', '#', '-', ','])
}

/// Whether the period between `word` and the text `next` ends a sentence. This follows the
/// decisions of the Punkt algorithm, with short lists in place of its trained model.
pub(super) fn period_ends_sentence(word: &str, next: &str) -> bool {
    let next_word = next.split(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
    let capital = next.starts_with(char::is_uppercase);
    let goes_on =
        next.starts_with(char::is_lowercase) || next.starts_with([';', ':', ',', '.', '!', '?']);
    let mut letters = word.chars();
    if letters.next().is_some_and(char::is_alphabetic) && letters.next().is_none() {
        !goes_on && (!capital || is_among(next_word, OPENERS))
    } else if word.ends_with('.') || is_abbreviation(word) {
        capital && is_among(next_word, OPENERS)
    } else {
        !(is_number(word) && goes_on)
    }
}

fn is_number(word: &str) -> bool {
    word.trim_start_matches('.').starts_with(|c: char| c.is_ascii_digit())
        && word.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b',' | b'.' | b'-'))
}

fn is_abbreviation(word: &str) -> bool {
    is_among(word.rsplit('-').next().unwrap_or(word), ABBREVIATIONS)
}

fn is_among(word: &str, list: &str) -> bool {
    if word.is_empty() || word.len() > 12 {
        return false;
    }
    let word = word.to_ascii_lowercase();
    let parted = |at: usize| list.as_bytes().get(at).is_none_or(|&byte| byte == b' ');
    memchr::memmem::find_iter(list.as_bytes(), word.as_bytes())
        .any(|at| parted(at.wrapping_sub(1)) && parted(at + word.len()))
}

/// Titles, firms, months, places and times that English news text shortens.
const ABBREVIATIONS: &str = "mr mrs ms messrs dr prof jr sr st gen col lt maj adm sen rep reps \
    inc corp co cos ltd bros jan feb aug sep sept oct nov dec tues wed fri \
    u.s u.s.a u.k u.n u.s.s.r d.c l.a n.y n.j n.c calif fla ave ft a.m p.m a.d ph.d vs v";

/// Words that are capitalised only where they open a sentence.
const OPENERS: &str = "the this these they he it i in but however although though while when if \
    since so thus yet there some many most both among under even instead meanwhile moreover \
    nevertheless nonetheless indeed despite according similarly";
