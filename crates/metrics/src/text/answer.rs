//! Whether two short answers say the same. Only what never carries meaning may differ.

use super::alphanumeric::is_invisible;
use super::unicode::{composed, is_unspaced, is_word, lowercase};

const ARTICLES: [&str; 3] = ["a", "an", "the"];
const QUOTES: &str = "\"'`“”‘’„‚«»‹›「」『』";
/// At the end of a word, these are sentence punctuation. Elsewhere they may be part of it.
const STOPS: &str = ".,;:!?…";
/// These never are anything else.
const OTHER_STOPS: &str = "。、，；：！？¿¡—―،؛؟।॥・";

/// How far back a closing quote looks for its opening one.
const LONGEST_QUOTATION: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
enum Hyphen {
    /// `e-mail` is `email`.
    Joins,
    /// `well-known` is `well known`.
    Parts,
}

#[derive(PartialEq)]
enum Token {
    Word(String),
    Symbol(char),
    /// Sentence punctuation, which keeps the `A` of `A, B` from being an article.
    Pause,
}

pub fn same_answer(a: &str, b: &str) -> bool {
    let [a, b] = [a, b].map(|text| composed(without_point_zero(text)));
    let (a, b) = (&*a, &*b);
    if a == b {
        return true;
    }
    if !lasting_letters(a).eq(lasting_letters(b)) {
        return false;
    }
    let is_same = |hyphen| {
        let [left, right] = [a, b].map(|text| tokens(text, hyphen));
        // Where punctuation is all there is, it is the answer.
        left == right && (!left.is_empty() || a.split_whitespace().eq(b.split_whitespace()))
    };
    is_same(Hyphen::Joins) || ((a.contains('-') || b.contains('-')) && is_same(Hyphen::Parts))
}

/// The ASCII letters and digits that no rule removes or changes, which tell most answers apart at once.
fn lasting_letters(text: &str) -> impl Iterator<Item = u8> {
    // Articles are dropped, and the lower case of `İ` has an `i`.
    let may_change = |letter: &u8| b"anthei".contains(letter);
    let letters = text.bytes().filter(u8::is_ascii_alphanumeric);
    letters.map(|letter| letter.to_ascii_lowercase()).filter(move |letter| !may_change(letter))
}

/// pandas writes the whole numbers of a column with gaps as `42.0`.
fn without_point_zero(text: &str) -> &str {
    text.strip_suffix(".0").filter(|whole| whole.parse::<i64>().is_ok()).unwrap_or(text)
}

fn tokens(text: &str, hyphen: Hyphen) -> Vec<Token> {
    let lower = lowercase(text);
    let plain = |c: char| if matches!(c, '−' | '–' | '‐' | '‑') { '-' } else { c };
    let text = Vec::from_iter(undressed(&lower).chars().filter(|c| !is_invisible(*c)).map(plain));
    let (mut tokens, mut word) = (Vec::new(), String::new());
    for (at, &c) in text.iter().enumerate() {
        let token = match role(&text, at, hyphen) {
            Role::Letter => {
                word.push(c);
                continue;
            }
            Role::Dropped => continue,
            Role::Space => None,
            Role::Pause => Some(Token::Pause),
            Role::Symbol => Some(Token::Symbol(c)),
        };
        tokens.extend((!word.is_empty()).then(|| Token::Word(std::mem::take(&mut word))));
        tokens.extend(token);
    }
    tokens.extend((!word.is_empty()).then_some(Token::Word(word)));

    let is_article = |pair: &[Token]| {
        matches!(pair, [Token::Word(first), Token::Word(next)]
            if ARTICLES.contains(&first.as_str()) && (next.len() > 1 || first != "a"))
    };
    let mut are_articles = Vec::from_iter(tokens.windows(2).map(is_article)).into_iter();
    tokens.retain(|token| !are_articles.next().unwrap_or(false) && *token != Token::Pause);
    tokens
}

enum Role {
    Letter,
    Dropped,
    Space,
    Pause,
    Symbol,
}

fn role(text: &[char], at: usize, hyphen: Hyphen) -> Role {
    let (c, before, after) = (text[at], &text[..at], &text[at + 1..]);
    let is_letter = |c: &char| is_word(*c) || unicode_normalization::char::is_combining_mark(*c);
    if is_letter(&c) {
        // A script without spaces may be written with them.
        return if is_unspaced(c) { Role::Symbol } else { Role::Letter };
    }
    if c.is_whitespace() || c == '\u{200B}' {
        return Role::Space;
    }
    let is_between = |test: fn(&char) -> bool| {
        before.last().is_some_and(test) && after.first().is_some_and(test)
    };
    let (in_word, in_number) = (is_between(|c| c.is_alphabetic()), is_between(|c| c.is_numeric()));
    let letters = |run: &mut dyn Iterator<Item = &char>| {
        run.take(2).take_while(|c| c.is_alphabetic()).count()
    };
    let ends_word = after.first().is_none_or(|next| {
        next.is_whitespace()
            || QUOTES.contains(*next)
            || STOPS.contains(*next)
            || ")]".contains(*next)
    });
    let is_prime = || {
        let is_first = !before
            .iter()
            .rev()
            .take(LONGEST_QUOTATION)
            .any(|character| QUOTES.contains(*character));
        let follows = |test: fn(char) -> bool| before.last().copied().is_some_and(test);
        is_first
            && (follows(char::is_numeric)
                || (follows(char::is_alphabetic) && after.first() == Some(&'(')))
    };
    match c {
        _ if OTHER_STOPS.contains(c) => Role::Pause,
        '\'' | '’' | '.' if in_word => Role::Dropped,
        // After a number, a quote is feet, inches or a derivative's prime.
        _ if QUOTES.contains(c) && (in_number || is_prime()) => Role::Symbol,
        _ if QUOTES.contains(c) => Role::Space,
        ',' if in_number
            && !is_list(text)
            && after.iter().take(4).take_while(|c| c.is_numeric()).count() == 3 =>
        {
            Role::Dropped
        }
        ',' | ';' => Role::Pause,
        _ if STOPS.contains(c) && ends_word => Role::Pause,
        '-' if is_between(|c| c.is_alphanumeric())
            && letters(&mut before.iter().rev()).max(letters(&mut after.iter())) == 2 =>
        {
            if hyphen == Hyphen::Joins { Role::Dropped } else { Role::Space }
        }
        _ => Role::Symbol,
    }
}

/// Within brackets, a comma parts items and not thousands.
fn is_list(text: &[char]) -> bool {
    matches!(text, ['[', .., ']'] | ['(', .., ')'] | ['{', .., '}'])
}

/// Without Markdown's emphasis around the whole, or the parentheses around a choice such as `(b)`.
fn undressed(text: &str) -> &str {
    let text = text.trim();
    let bare = text.strip_suffix('.').unwrap_or(text);
    let inside = |open: &str, close: &str| bare.strip_prefix(open)?.strip_suffix(close);
    let emphasised = ["**", "*"].into_iter().find_map(|mark| inside(mark, mark));
    let chosen = inside("(", ")").filter(|inside| inside.chars().all(char::is_alphabetic));
    emphasised.or(chosen).filter(|inside| inside.contains(char::is_alphanumeric)).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::same_answer;

    #[test]
    fn case_spacing_articles_and_sentence_punctuation_may_differ() {
        for (a, b) in [
            ("The Eiffel Tower.", "eiffel  tower"),
            ("\"Yes!\"", "yes"),
            ("**Paris**.", "Paris"),
            ("(B)", "b"),
            ("U.S.", "US"),
            ("don’t", "dont"),
            ("well-known", "well known"),
            ("e-mail", "email"),
            ("1,000", "1000"),
            ("[1,209]", "[1, 209]"),
            ("42.0", "42"),
            ("\"42\"", "42"),
            ("−8", "-8"),
            ("x+1", "x + 1"),
            (") ]", ")]"),
            ("Paris, France", "paris france"),
            ("北京。", "北京"),
            ("Café", "cafe\u{301}"),
            ("Öl", "o\u{308}l"),
            ("5 \u{212A}", "5 k"),
        ] {
            assert!(same_answer(a, b) && same_answer(b, a), "{a} and {b}");
        }
    }

    #[test]
    fn signs_points_and_symbols_may_not() {
        for (a, b) in [
            ("-8", "8"),
            ("1.5", "15"),
            ("1,5", "15"),
            ("[1,209]", "[1209]"),
            (".5", "5"),
            ("C++", "C#"),
            ("C++", "C"),
            (") ]", "} >"),
            ("", "A"),
            ("A", "the"),
            ("A, B", "B"),
            ("vitamin A", "vitamin"),
            ("<", ">="),
            ("!=", "="),
            ("x-y", "xy"),
            ("f'(x)", "f(x)"),
            ("5'", "5\""),
            ("3:30", "330"),
            ("50%", "50"),
            ("?", "."),
            ("(1, 2)", "[1, 2]"),
        ] {
            assert!(!same_answer(a, b) && !same_answer(b, a), "{a} and {b}");
        }
    }
}
