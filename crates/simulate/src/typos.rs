//! The slips that people make on a keyboard.

use std::ops::Range;

use fastrand::Rng;

const KEYBOARD: [&str; 3] = ["qwertyuiop", "asdfghjkl", "zxcvbnm"];
const WORDS_PER_SLIP: usize = 7;

/// The text with a slip in about one word of seven, and in one at least. Numbers and codes stay as
/// they are, since another number is another question. `None` if it has no word to misspell.
pub(crate) fn misspell(text: &str, random: &mut Rng) -> Option<String> {
    let mut characters: Vec<char> = text.chars().collect();
    let mut words = plain_words(&characters);
    if words.iter().any(|word| word.len() > 3) {
        words.retain(|word| word.len() > 3);
    }
    random.shuffle(&mut words);
    words.truncate(words.len().div_ceil(WORDS_PER_SLIP));
    // From the end, so that a slip moves no word that is yet to get its own.
    words.sort_by_key(|word| std::cmp::Reverse(word.start));
    for word in words {
        // First letters are seldom wrong.
        let at = random.usize(word.start + 1..word.end);
        let character = characters[at];
        match (random.u8(..4), neighbour(character, random)) {
            (0, _) if at + 1 < word.end && characters[at + 1] != character => {
                characters.swap(at, at + 1)
            }
            (1, Some(other)) => characters[at] = other,
            (2, _) => characters.insert(at, character),
            _ => drop(characters.remove(at)),
        }
    }
    Some(String::from_iter(characters)).filter(|changed| changed != text)
}

/// Runs of two or more letters, except those that are part of a code such as `AB12`.
fn plain_words(characters: &[char]) -> Vec<Range<usize>> {
    let is_code = |c: &char| c.is_ascii_alphanumeric() || c.is_numeric() || *c == '_';
    let is_letter = |c: &char| c.is_alphabetic() && !c.is_ascii();
    let (mut words, mut start) = (Vec::new(), 0);
    // Without spaces between words, a number may touch letters that are no part of it.
    let is_spaced = characters.contains(&' ');
    let class = |c: &char| match (is_code(c), is_letter(c)) {
        (false, true) if !is_spaced => 2,
        (false, false) => 0,
        _ => 1,
    };
    for run in characters.chunk_by(|a, b| class(a) == class(b)) {
        if run.len() > 1 && run.iter().all(|c| c.is_alphabetic()) {
            words.push(start..start + run.len());
        }
        start += run.len();
    }
    words
}

fn neighbour(letter: char, random: &mut Rng) -> Option<char> {
    let lower = letter.to_ascii_lowercase();
    let (keys, at) = KEYBOARD.iter().find_map(|keys| Some((keys.as_bytes(), keys.find(lower)?)))?;
    let is_left = at + 1 == keys.len() || (at > 0 && random.bool());
    let other = char::from(keys[if is_left { at - 1 } else { at + 1 }]);
    Some(if letter.is_uppercase() { other.to_ascii_uppercase() } else { other })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_copy_differs_a_little_and_keeps_its_numbers() {
        for (text, kept) in [
            ("Where is order AB1234, sent on 12 May?", "AB1234"),
            ("订单1234在哪里", "1234"),
            ("Größe 52 ok", "52"),
        ] {
            for seed in 0..200 {
                let copy = misspell(text, &mut Rng::with_seed(seed)).unwrap();
                assert!(copy != text && copy.contains(kept), "{copy}");
                assert!(copy.chars().count().abs_diff(text.chars().count()) <= 1, "{copy}");
            }
        }
        assert_eq!(misspell("2 + 2 = ?", &mut Rng::with_seed(0)), None);
    }
}
