//! The Penn Treebank tokens of `nltk.word_tokenize`.
//!
//! Its rules feed on each other's spaces, so they run as passes in the same order. Rules that cannot
//! interfere share a pass, and a pass that the sentence gives no cause for is left out.

use unicode_properties::{GeneralCategory, UnicodeGeneralCategory};

use super::sentences::{is_closer, last_word, parts_words, period_ends_sentence};
use super::unicode::{is_space, is_word};

pub fn write(text: &str, out: &mut Vec<u8>) {
    let capacity = 2 * text.len().min(1024);
    let mut passes =
        Passes { text: String::with_capacity(capacity), spare: String::with_capacity(capacity) };
    let mut start = 0;
    for end in sentence_ends(text).chain([text.len()]) {
        if end > start {
            let sentence = &text[start..end];
            // NLTK leaves the first sentence its leading space, which decides a quote's direction.
            let sentence =
                if start == 0 { sentence } else { sentence.trim_start_matches(is_space) };
            passes.run(sentence.trim_end_matches(is_space));
            out.extend_from_slice(passes.text.as_bytes());
            start = end;
        }
    }
}

/// As in Punkt, a run of text without spaces has at most one end: at its last possible mark.
fn sentence_ends(text: &str) -> impl Iterator<Item = usize> {
    let is_candidate = |&at: &usize| {
        let after = &text[at + 1..];
        after.starts_with(parts_words)
            || (after.starts_with(is_space) && !after.trim_start_matches(is_space).is_empty())
    };
    let mut marks =
        memchr::memchr3_iter(b'.', b'?', b'!', text.as_bytes()).filter(is_candidate).peekable();
    let mut ends = false;
    std::iter::from_fn(move || {
        loop {
            let at = marks.next()?;
            let after = &text[at + 1..];
            ends |= text.as_bytes()[at] != b'.'
                || period_ends_sentence(last_word(&text[..at]), after.trim_start_matches(is_space));
            let is_last = marks.peek().is_none_or(|&next| text[at..next].contains(is_space));
            if is_last && std::mem::take(&mut ends) {
                let rest = after.trim_start_matches(is_space).trim_start_matches(is_closer);
                let closed =
                    rest.is_empty() || rest.starts_with(is_space) || rest.starts_with("--");
                return Some(text.len() - if closed { rest.len() } else { after.len() });
            }
        }
    })
}

type Triggers = [bool; 256];

/// The bytes at which a rule can apply. A character beyond ASCII is named by its first byte.
const fn triggers(bytes: &[u8]) -> Triggers {
    let mut table = [false; 256];
    let mut index = 0;
    while index < bytes.len() {
        table[bytes[index] as usize] = true;
        index += 1;
    }
    table
}

const APOSTROPHE: Triggers = triggers(b"'");

/// How many bytes a rule consumes, and the pieces that take their place.
type Split<'t> = Option<(usize, [&'t str; 5])>;

fn replaced(length: usize, token: &str) -> Split<'_> {
    Some((length, [" ", token, " ", "", ""]))
}

/// Makes the first `length` bytes a token.
fn alone(rest: &str, length: usize) -> Split<'_> {
    replaced(length, &rest[..length])
}

struct Passes {
    text: String,
    spare: String,
}

impl Passes {
    fn run(&mut self, sentence: &str) {
        let has = |test: fn(u8) -> bool| sentence.bytes().fold(false, |any, byte| any | test(byte));
        let has_apostrophe = has(|byte| byte == b'\'');
        self.text.clear();
        self.text.push_str(sentence);
        if has_apostrophe || has(|byte| matches!(byte, b'"' | b'`' | 0xC2 | 0xE2)) {
            self.opening_quotes();
        }
        self.final_period();
        self.punctuation();
        if has_apostrophe {
            self.pass(&APOSTROPHE, |before, rest| {
                let splits =
                    !before.is_empty() && !before.ends_with('\'') && rest.starts_with("' ");
                alone(rest, 1).filter(|_| splits)
            });
        }
        self.brackets_and_closing_quotes();
        self.text.push(' ');
        if has_apostrophe {
            self.clitics();
        }
        self.contractions();
    }

    /// Calls `rule` with the text before and from each trigger.
    #[inline(always)]
    fn pass(&mut self, triggers: &Triggers, rule: impl for<'t> Fn(&str, &'t str) -> Split<'t>) {
        let (text, out) = (self.text.as_str(), &mut self.spare);
        out.clear();
        let (mut copied, mut at) = (0, 0);
        while let Some(gap) = text.as_bytes()[at..].iter().position(|&b| triggers[usize::from(b)]) {
            at += gap;
            let Some((length, pieces)) = rule(&text[..at], &text[at..]) else {
                at += 1;
                continue;
            };
            out.push_str(&text[copied..at]);
            for piece in pieces {
                out.push_str(piece);
            }
            at += length;
            copied = at;
        }
        if copied > 0 {
            out.push_str(&text[copied..]);
            std::mem::swap(&mut self.text, &mut self.spare);
        }
    }

    fn opening_quotes(&mut self) {
        self.pass(&const { triggers(b"\"`\xC2\xE2") }, |before, rest| {
            match rest.chars().next()? {
                '"' if before.is_empty() => replaced(1, "``"),
                '`' if rest.starts_with("``") => alone(rest, 2),
                c @ ('`' | '«' | '“' | '‘' | '„') => alone(rest, c.len_utf8()),
                _ => None,
            }
        });
        self.pass(&const { triggers(b"\"'") }, |before, rest| {
            let length =
                if rest.starts_with("''") { 2 } else { usize::from(rest.starts_with('"')) };
            replaced(length, "``")
                .filter(|_| length > 0 && before.ends_with([' ', '(', '[', '{', '<']))
        });
        self.pass(&APOSTROPHE, |before, rest| {
            let word = rest[1..].split(|c| !is_word(c)).next()?;
            let clitics = ["re", "ve", "ll", "m", "t", "s", "d", "n", ""];
            let opens = !before.ends_with(is_word)
                && !clitics.iter().any(|clitic| word.eq_ignore_ascii_case(clitic));
            opens.then_some((1, ["' ", "", "", "", ""]))
        });
    }

    fn final_period(&mut self) {
        let closers = [']', ')', '}', '>', '"', '\'', '»', '”', '’', ' '];
        if let Some(before) = self.text.trim_end_matches(closers).strip_suffix('.')
            && !before.is_empty()
            && !before.ends_with('.')
        {
            let at = before.len();
            self.text.replace_range(at..=at, " . ");
            self.text.push(' ');
        }
    }

    fn punctuation(&mut self) {
        self.pass(&const { triggers(b":,.;@#$%&?!\xE2") }, |_, rest| {
            let mut characters = rest.chars();
            match (characters.next()?, characters.next()) {
                (':' | ',', Some(next)) if is_digit(next) => None,
                // The reference consumes the second mark, which so stays with what follows it.
                (':' | ',', Some(':' | ',')) => Some((2, [" ", &rest[..1], " ", &rest[1..2], ""])),
                ('.', Some('.')) => alone(rest, rest.len() - rest.trim_start_matches('.').len()),
                ('.', _) => None,
                (c @ ('\0'..='\x7F' | '\u{2012}'..='\u{2015}'), _) => alone(rest, c.len_utf8()),
                _ => None,
            }
        });
    }

    /// Also turns all whitespace into spaces.
    fn brackets_and_closing_quotes(&mut self) {
        let bytes =
            const { triggers(b"*[](){}<>-'\"\t\n\x0B\x0C\r\x1C\x1D\x1E\x1F\xC2\xE1\xE2\xE3") };
        self.pass(&bytes, |_, rest| match rest.chars().next()? {
            '-' | '\'' if rest.starts_with("--") || rest.starts_with("''") => alone(rest, 2),
            '-' | '\'' => None,
            '"' => replaced(1, "''"),
            c if is_space(c) => replaced(c.len_utf8(), ""),
            c @ ('\0'..='\x7F' | '»' | '”' | '’') => alone(rest, c.len_utf8()),
            _ => None,
        });
    }

    fn clitics(&mut self) {
        fn clitic<'t>(before: &str, rest: &'t str, clitics: &[&str]) -> Split<'t> {
            let clitic = clitics.iter().find(|clitic| rest.starts_with(**clitic))?;
            let attached = !before.is_empty() && !before.ends_with(['\'', ' ']);
            attached.then(|| alone(rest, clitic.len())).flatten()
        }
        self.pass(&APOSTROPHE, |before, rest| {
            clitic(before, rest, &["'s ", "'S ", "'m ", "'M ", "'d ", "'D ", "' "])
        });
        self.pass(&const { triggers(b"'nN") }, |before, rest| {
            clitic(before, rest, &["'ll ", "'LL ", "'re ", "'RE ", "'ve ", "'VE ", "n't ", "N'T "])
        });
    }

    fn contractions(&mut self) {
        const WORDS: [(&str, usize); 8] = [
            ("cannot", 3),
            ("d'ye", 1),
            ("gimme", 3),
            ("gonna", 3),
            ("gotta", 3),
            ("lemme", 3),
            ("more'n", 4),
            ("wanna ", 3),
        ];
        // Three letters of each word rule out most sentences in one vectorised sweep.
        let bytes = self.text.as_bytes();
        let triples = bytes.iter().zip(&bytes[1..]).zip(bytes.get(2..).unwrap_or_default());
        let possible = triples.fold(false, |any, ((a, b), c)| {
            let is = |three: &[u8; 3]| {
                (a | 0x20 == three[0]) & (b | 0x20 == three[1]) & (c | 0x20 == three[2])
            };
            any | is(b"nno") | is(b"nna") | is(b"mme") | is(b"tta") | is(b"'ye") | is(b"e'n")
        });
        if !possible {
            return;
        }
        self.pass(&const { triggers(b"cCdDgGlLmMwW") }, |before, rest| {
            if before.ends_with(is_word) {
                return None;
            }
            let begins = |word: &str| {
                rest.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
            };
            let (word, cut) = WORDS.into_iter().find(|(word, _)| begins(word))?;
            let length = word.trim_end().len();
            (!rest[length..].starts_with(is_word))
                .then_some((length, [" ", &rest[..cut], " ", &rest[cut..length], " "]))
        });
    }
}

fn is_digit(c: char) -> bool {
    c.is_ascii_digit() || (!c.is_ascii() && c.general_category() == GeneralCategory::DecimalNumber)
}
