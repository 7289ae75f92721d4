//! The Porter stemmer with NLTK's amendments, on lower-case UTF-8 and without allocating.
//!
//! Every character beyond ASCII is a consonant, as in NLTK.

type Rules = &'static [(&'static str, &'static str)];

/// Appends the stem of `word`, or the word itself if it has fewer than `shortest` characters.
pub fn write_stem(word: &[u8], shortest: usize, out: &mut Vec<u8>) {
    let start = out.len();
    let irregular: &[u8] = match word {
        _ if word.len() < 4 * shortest && characters(word) < shortest => word,
        b"sky" | b"skies" => b"sky",
        b"dying" => b"die",
        b"lying" => b"lie",
        b"tying" => b"tie",
        b"innings" | b"outings" | b"cannings" => &word[..word.len() - 1],
        b"news" | b"inning" | b"outing" | b"canning" | b"howe" => word,
        b"proceed" | b"exceed" | b"succeed" => word,
        _ => {
            out.extend_from_slice(word);
            return Word { out, start }.stem();
        }
    };
    out.extend_from_slice(irregular);
}

/// The word at the end of a buffer.
struct Word<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
}

impl Word<'_> {
    fn stem(&mut self) {
        self.plural();
        self.participle();
        if self.before("y").is_some_and(|stem| characters(stem) > 1 && ends_in_consonant(stem)) {
            self.replace(1, "i");
        }
        self.double_suffix();
        self.first_rule(
            0,
            match self.last() {
                b'e' => &[("icate", "ic"), ("ative", ""), ("alize", "al")],
                b'i' => &[("iciti", "ic")],
                b'l' => &[("ical", "ic"), ("ful", "")],
                b's' => &[("ness", "")],
                _ => &[],
            },
        );
        self.last_suffix();
        let silent = |stem: &[u8]| measure(stem) > usize::from(ends_short(stem));
        if self.before("e").is_some_and(silent) {
            self.replace(1, "");
        }
        if self.before("ll").is_some() && self.before("l").is_some_and(|stem| measure(stem) > 1) {
            self.replace(1, "");
        }
    }

    fn plural(&mut self) {
        if self.last() != b's' {
            return;
        }
        if let Some(stem) = self.before("ies") {
            self.replace(3, if characters(stem) == 1 { "ie" } else { "i" });
        } else if self.before("sses").is_some() {
            self.replace(2, "");
        } else if self.before("ss").is_none() {
            self.replace(1, "");
        }
    }

    fn participle(&mut self) {
        if let Some(stem) = self.before("ied") {
            return self.replace(3, if characters(stem) == 1 { "ie" } else { "i" });
        }
        if self.before("eed").is_some() {
            return self.first_rule(0, &[("eed", "ee")]);
        }
        let Some(stem) = self.before("ed").or_else(|| self.before("ing")) else { return };
        if consonants(stem).all(|consonant| consonant) {
            return;
        }
        self.out.truncate(self.start + stem.len());
        let word = &self.out[self.start..];
        let (rest, last) = split_last(word);
        if [b"at", b"bl", b"iz"].iter().any(|end| word.ends_with(*end)) {
            self.out.push(b'e');
        } else if rest.ends_with(last) && ends_in_consonant(word) {
            if !matches!(last, b"l" | b"s" | b"z") {
                self.replace(last.len(), "");
            }
        } else if measure(word) == 1 && ends_short(word) {
            self.out.push(b'e');
        }
    }

    fn double_suffix(&mut self) {
        if self.before("alli").is_some_and(|stem| measure(stem) > 0) {
            self.replace(2, "");
        }
        if self.before("logi").is_some() {
            // The `l` counts as part of the stem, so that `geologi` is treated like `archaeologi`.
            return self.first_rule(0, &[("ogi", "og")]);
        }
        self.first_rule(
            0,
            match self.last() {
                b'l' => &[("ational", "ate"), ("tional", "tion")],
                b'i' => &[
                    ("enci", "ence"),
                    ("anci", "ance"),
                    ("bli", "ble"),
                    ("entli", "ent"),
                    ("eli", "e"),
                    ("ousli", "ous"),
                    ("aliti", "al"),
                    ("iviti", "ive"),
                    ("biliti", "ble"),
                    ("fulli", "ful"),
                ],
                b'r' => &[("izer", "ize"), ("ator", "ate")],
                b'n' => &[("ization", "ize"), ("ation", "ate")],
                b'm' => &[("alism", "al")],
                b's' => &[("iveness", "ive"), ("fulness", "ful"), ("ousness", "ous")],
                _ => &[],
            },
        );
    }

    fn last_suffix(&mut self) {
        self.first_rule(
            1,
            match self.last() {
                b'l' => &[("al", "")],
                b'e' => &[
                    ("ance", ""),
                    ("ence", ""),
                    ("able", ""),
                    ("ible", ""),
                    ("ate", ""),
                    ("ive", ""),
                    ("ize", ""),
                ],
                b'r' => &[("er", "")],
                b'c' => &[("ic", "")],
                b't' => &[("ant", ""), ("ement", ""), ("ment", ""), ("ent", "")],
                b'n' if matches!(self.before("ion"), Some([.., b's' | b't'])) => &[("ion", "")],
                b'u' => &[("ou", "")],
                b'm' => &[("ism", "")],
                b'i' => &[("iti", "")],
                b's' => &[("ous", "")],
                _ => &[],
            },
        );
    }

    /// Applies the first rule whose suffix fits, if the stem's measure is above `least`.
    #[inline(always)]
    fn first_rule(&mut self, least: usize, rules: Rules) {
        for (suffix, replacement) in rules {
            if let Some(stem) = self.before(suffix) {
                if measure(stem) > least {
                    self.replace(suffix.len(), replacement);
                }
                return;
            }
        }
    }

    fn last(&self) -> u8 {
        self.out.last().copied().unwrap_or_default()
    }

    /// What stands before `suffix`, if the word ends in it.
    #[inline(always)]
    fn before(&self, suffix: &str) -> Option<&[u8]> {
        let word = &self.out[self.start..];
        let (stem, end) = word.split_at_checked(word.len().checked_sub(suffix.len())?)?;
        // A loop that stops at the first difference beats a call to `memcmp` on so few bytes.
        end.iter().zip(suffix.as_bytes()).all(|(a, b)| a == b).then_some(stem)
    }

    fn replace(&mut self, bytes: usize, replacement: &str) {
        self.out.truncate(self.out.len() - bytes);
        self.out.extend(replacement.bytes());
    }
}

fn starts_character(byte: u8) -> bool {
    byte & 0xC0 != 0x80
}

fn characters(word: &[u8]) -> usize {
    word.iter().map(|&byte| usize::from(starts_character(byte))).sum()
}

fn split_last(word: &[u8]) -> (&[u8], &[u8]) {
    word.split_at(word.iter().rposition(|&byte| starts_character(byte)).unwrap_or(0))
}

/// Whether each byte is of a consonant. A `y` is one at the start and after a vowel.
fn consonants(word: &[u8]) -> impl Iterator<Item = bool> {
    const VOWELS: [bool; 256] = {
        let mut table = [false; 256];
        let mut index = 0;
        while index < 5 {
            table[b"aeiou"[index] as usize] = true;
            index += 1;
        }
        table
    };
    word.iter().scan(false, |consonant, &byte| {
        *consonant = !(VOWELS[usize::from(byte)] | ((byte == b'y') & *consonant));
        Some(*consonant)
    })
}

fn ends_in_consonant(word: &[u8]) -> bool {
    consonants(word).last() == Some(true)
}

/// How often a consonant follows a vowel.
fn measure(word: &[u8]) -> usize {
    let step = |(count, after): (usize, bool), consonant: bool| {
        (count + usize::from(consonant & !after), consonant)
    };
    consonants(word).fold((0, true), step).0
}

/// Whether the word ends like `hop`, or is like `at`.
fn ends_short(word: &[u8]) -> bool {
    let (two, last) = split_last(word);
    let (one, _) = split_last(two);
    !two.is_empty()
        && ends_in_consonant(word)
        && !ends_in_consonant(two)
        && (one.is_empty() || (ends_in_consonant(one) && !matches!(last, b"w" | b"x" | b"y")))
}
