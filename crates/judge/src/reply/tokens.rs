//! A reply as words, values and marks, without its Markdown and its quotations.

use super::words;

/// The zeros of the scripts whose digits are read: Arabic, Persian, Devanagari, Bengali and Thai.
const ZEROS: [u32; 5] = [0x660, 0x6f0, 0x966, 0x9e6, 0xe50];

/// Quotation marks. A longer quotation than this is more likely a stray mark.
const QUOTES: [(char, char); 6] =
    [('"', '"'), ('\'', '\''), ('“', '”'), ('„', '“'), ('«', '»'), ('「', '」')];
const LONGEST_QUOTE: usize = 500;

/// What joins a number to a word, unlike a dash between them.
pub(super) const HYPHEN: char = '\u{2010}';

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token {
    /// In lower case.
    Word(String),
    Number(f64),
    /// The index of a declared label.
    Label(usize),
    Mark(char),
    /// One or more line breaks.
    Break,
}

impl Token {
    pub fn word(&self) -> Option<&str> {
        match self {
            Token::Word(word) => Some(word),
            _ => None,
        }
    }

    pub fn is(&self, words: words::Words) -> bool {
        self.word().is_some_and(|word| words.has(word))
    }

    pub fn is_mark(&self, marks: &str) -> bool {
        matches!(self, Token::Mark(mark) if marks.contains(*mark))
    }
}

/// The tokens of a reply, in which each of the `labels` is one token.
pub(super) fn tokens<'a>(text: &str, labels: impl Iterator<Item = &'a str>) -> Vec<Token> {
    let plain = lex(&unquoted(&folded(text)));
    let mut labels = Vec::from_iter(labels.map(|label| lex(&folded(label))).enumerate());
    if labels.is_empty() {
        return plain;
    }
    // "not helpful" before "helpful".
    labels.sort_by_key(|(_, label)| std::cmp::Reverse(label.len()));
    let (mut tokens, mut rest) = (Vec::new(), &plain[..]);
    while let Some(first) = rest.first() {
        // The article in "a tie" is not the label A.
        let is_article = first.word() == Some("a")
            && rest
                .get(1)
                .is_some_and(|next| next.word().is_some() && !next.is(words::AFTER_SCORE));
        let found = labels.iter().find(|(_, label)| !label.is_empty() && rest.starts_with(label));
        let found = found.filter(|(_, label)| !is_article || label.len() > 1);
        tokens.push(found.map_or_else(|| first.clone(), |(index, _)| Token::Label(*index)));
        rest = &rest[found.map_or(1, |(_, label)| label.len())..];
    }
    tokens
}

/// The characters with ASCII's digits and punctuation in place of other scripts'.
fn folded(text: &str) -> Vec<char> {
    let fold = |c: char| match c {
        '！'..='～' => char::from_u32(c as u32 - 0xfee0).unwrap_or(c),
        '−' | '–' | '—' | '‑' | '〜' => '-',
        '。' | '٫' => '.',
        '、' => ',',
        '’' | '‘' => '\'',
        '【' => '[',
        '】' => ']',
        _ => ZEROS
            .iter()
            .find_map(|zero| char::from_digit((c as u32).checked_sub(*zero)?, 10))
            .unwrap_or(c),
    };
    text.chars().map(fold).collect()
}

/// Drops quoted phrases, which are someone else's words. A quoted key or value stays.
fn unquoted(text: &[char]) -> Vec<char> {
    let has_lines = text.contains(&'\n');
    let is_broken_json = text.iter().take(10).any(|c| *c == '{');
    let is_letter = |at: usize| text.get(at).is_some_and(|c| c.is_ascii_alphanumeric());
    let (mut kept, mut at) = (Vec::with_capacity(text.len()), 0);
    while let Some(&c) = text.get(at) {
        if c == '>' && (at == 0 || text[at - 1] == '\n') && has_lines {
            at += text[at..].iter().take_while(|c| **c != '\n').count();
            continue;
        }
        let opens = QUOTES.iter().find(|(open, _)| *open == c && !is_letter(at.wrapping_sub(1)));
        let Some(&(_, close)) = opens else {
            kept.push(c);
            at += 1;
            continue;
        };
        let is_long = is_broken_json && c == '"';
        let reach = if is_long { text.len() } else { text.len().min(at + LONGEST_QUOTE) };
        let mut ahead = (at + 1..reach).take_while(|end| is_broken_json || text[*end] != '\n');
        let closes =
            |end: &usize| text[*end] == close && text[end - 1] != '\\' && !is_letter(end + 1);
        match ahead.find(closes) {
            Some(end) => {
                let quoted = &text[at + 1..end];
                let is_phrase =
                    quoted.contains(&':') || quoted.iter().filter(|c| **c == ' ').count() > 1;
                let is_everything = at == 0 && end + 1 == text.len();
                kept.extend(if is_phrase && !is_everything { &['…'] } else { quoted });
                at = end + 1;
            }
            None if is_broken_json => break,
            None => at += 1,
        }
    }
    kept
}

fn is_letter(c: char) -> bool {
    // Accents and the vowel and tone marks of Devanagari and Thai.
    c.is_alphabetic()
        || matches!(c, '\u{300}'..='\u{36f}' | '\u{93c}' | '\u{94d}' | '\u{e47}'..='\u{e4e}')
}

fn lex(text: &[char]) -> Vec<Token> {
    let is_digit = |at: usize| text.get(at).is_some_and(char::is_ascii_digit);
    let (mut tokens, mut at) = (Vec::new(), 0);
    while let Some(&c) = text.get(at) {
        let start = at;
        let follows_space =
            at == 0 || text[at - 1].is_whitespace() || ":=([*>".contains(text[at - 1]);
        at += 1;
        if c.is_ascii_digit() || (matches!(c, '-' | '.') && follows_space && is_digit(at)) {
            while is_digit(at) || (matches!(text.get(at), Some('.' | ',')) && is_digit(at + 1)) {
                at += 1;
            }
            // "3-step" is an adjective.
            let is_joined = text.get(at) == Some(&'-')
                && text.get(at + 1).is_some_and(char::is_ascii_lowercase);
            let digits = String::from_iter(&text[start..at]);
            tokens.push(number(&digits).map_or(Token::Word(digits), Token::Number));
            if is_joined {
                tokens.push(Token::Mark(HYPHEN));
                at += 1;
            }
        } else if is_letter(c) {
            while text.get(at).is_some_and(|next| {
                let is_apostrophe =
                    *next == '\'' && text.get(at + 1).copied().is_some_and(is_letter);
                is_letter(*next) || is_apostrophe || (c.is_ascii() && next.is_ascii_digit())
            }) {
                at += 1;
            }
            let word = String::from_iter(&text[start..at]).to_lowercase();
            tokens.push(words::number(&word).map_or(Token::Word(word), Token::Number));
        } else if c == '\n' {
            if tokens.last().is_some_and(|last| *last != Token::Break) {
                tokens.push(Token::Break);
            }
        } else if !c.is_whitespace() && !"*_`$\\\"'\u{200b}\u{200e}\u{200f}\u{fe0f}★☆⭐".contains(c)
        {
            tokens.push(Token::Mark(c));
        }
    }
    if tokens.last() == Some(&Token::Break) {
        tokens.pop();
    }
    tokens
}

/// `4`, `-2`, `.5`, `3.5` or `3,5`. A comma before three digits might part thousands, so is unread.
fn number(digits: &str) -> Option<f64> {
    let is_unclear =
        digits.split_once(',').is_some_and(|(whole, rest)| whole != "0" && rest.len() > 2);
    if is_unclear { None } else { digits.replace(',', ".").parse().ok() }
}
