//! Finding the numbers in a text, each read whole: `-1,234.5`, `2e-3`, `\frac{3}{4}`, `1.5 million`.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};

const SCALES: [(&str, i32); 4] =
    [("thousand", 3), ("million", 6), ("billion", 9), ("trillion", 12)];
const FRACTIONS: [(char, &str); 9] = [
    ('½', "1/2"),
    ('⅓', "1/3"),
    ('⅔', "2/3"),
    ('¼', "1/4"),
    ('¾', "3/4"),
    ('⅕', "1/5"),
    ('⅛', "1/8"),
    ('⅜', "3/8"),
    ('⅝', "5/8"),
];

const RAISED: &str = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻";

static LATEX_FRACTION: LazyLock<Regex> = LazyLock::new(|| {
    let term = r"(?:\{ *(-?[0-9][0-9,.]*) *\}|([0-9]))";
    Regex::new(&format!(r"([0-9] *)?\\[dtc]?frac *{term} *{term}")).expect("a fixed pattern")
});
static LATEX_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\\(?:text[a-z]*|math[a-z]*|mbox) *\{([^{}]*)\}").expect("a fixed pattern")
});

#[derive(Clone, Debug, PartialEq)]
pub struct Number {
    /// As Rust reads it, or a fraction of two such.
    pub spelled: String,
    /// The power of ten that a word such as "million" adds.
    pub scale: i32,
    /// False where it is only part of a value, as in `2\pi`, `\sqrt{3}` or `3:30`.
    pub is_whole: bool,
    /// Whether it is unlikely to be an answer: a citation as in `[1]`, part of a name or unit, or denied.
    pub is_aside: bool,
}

pub struct Reader {
    pattern: Regex,
    point: char,
}

impl Number {
    pub fn value(&self) -> f64 {
        let (above, below) = self.spelled.split_once('/').unwrap_or((&self.spelled, "1"));
        above.parse().unwrap_or(f64::NAN) / below.parse().unwrap_or(f64::NAN)
    }
}

impl Reader {
    pub fn new(decimal_comma: bool) -> Self {
        let (point, group) = if decimal_comma { (',', '.') } else { ('.', ',') };
        let group = format!("[{group}'\u{A0}\u{2009}\u{202F}]");
        // Groups of two before the last are India's.
        let grouped = format!("[1-9][0-9]{{0,2}}(?:{group}[0-9]{{2,3}})*{group}[0-9]{{3,}}");
        let whole = format!(r"{grouped}|[1-9][0-9]{{0,2}}(?: [0-9]{{3}})+(?-u:\b)|[0-9]+");
        let decimal = format!(r"(?:{whole})(?:[{point}][0-9]+)?|(?-u:\B)[{point}][0-9]+");
        let power = r"\^(?:\{ *[-+]?[0-9]+ *\}|[-+]?[0-9]+)";
        let pattern = format!(
            "[0-9]+(?::[0-9]+)+|[0-9]+(?:/[0-9]+){{2,}}|[0-9]+ [0-9]+/[0-9]+|\
             (?:{decimal})(?:/-?(?:{decimal})|[eE][-+]?[0-9]+| *[×x*·] *10{power}|{power})?"
        );
        Reader { pattern: Regex::new(&pattern).expect("a fixed pattern"), point }
    }

    /// The numbers of a text that [`plain`] has been over.
    pub fn numbers<'t>(&'t self, text: &'t str) -> impl Iterator<Item = Number> + 't {
        self.places(text).filter_map(|found| {
            let (before, after) = (&text[..found.start], &text[found.end..]);
            // The power of a unit, as in `cm^2`, and an index, as in `x_1`.
            if before.trim_end_matches(['{', '-']).ends_with(['^', '_'])
                && !before.ends_with(" _")
                && before != "_"
            {
                return None;
            }
            // A hyphen after a letter or digit joins, as in `COVID-19` or `3-5`.
            let unsigned = before.trim_end_matches(['$', '€', '£', '¥', '₹']);
            let joins = |c: char| c.is_ascii_alphanumeric() || c == '-';
            let is_negative = unsigned.strip_suffix('-').is_some_and(|rest| !rest.ends_with(joins));
            // The last dot of `so...5` is no decimal point.
            let digits = text[found].trim_start_matches(|c| c == '.' && before.ends_with('.'));
            let spelled = match self.spell(digits) {
                spelled if !is_negative => spelled,
                spelled => format!("-{spelled}"),
            };
            let word =
                after.trim_start().split(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
            let scale = SCALES
                .iter()
                .find(|(name, _)| word.eq_ignore_ascii_case(name))
                .map_or(0, |entry| entry.1);
            let is_in_formula = ["sqrt", "sqrt{", "sqrt(", "√", "}{", "frac{", "pi/", "π/"]
                .iter()
                .any(|end| before.ends_with(end))
                || ["\\pi", "π", "\\sqrt", "√", "^", "\\frac"]
                    .iter()
                    .any(|start| after.trim_start().starts_with(start));
            let is_aside = (before.ends_with('[') && after.starts_with(']'))
                || before.ends_with(|c: char| c.is_ascii_alphabetic())
                || before.ends_with("not ")
                || before.ends_with("n't ");
            Some(Number { spelled, scale, is_whole: !is_in_formula, is_aside })
        })
    }

    /// Where the pattern matches. Most numbers are too simple to need it.
    fn places<'t>(&'t self, text: &'t str) -> impl Iterator<Item = Range<usize>> + 't {
        let (bytes, mut from) = (text.as_bytes(), 0);
        let digits_end =
            |at: usize| at + bytes[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        std::iter::from_fn(move || {
            let start = from + bytes[from..].iter().position(u8::is_ascii_digit)?;
            let mut end = digits_end(start);
            if text[end..].starts_with(self.point) && digits_end(end + 1) > end + 1 {
                end = digits_end(end + 1);
            }
            let is_simple = !text[..start].ends_with(self.point)
                && matches!(
                    bytes[end..],
                    [] | [b'.' | b'\n' | b'%' | b')'] | [b' ', b'a'..=b'w', ..]
                );
            let found =
                if is_simple { start..end } else { self.pattern.find_at(text, from)?.range() };
            from = found.end;
            Some(found)
        })
    }

    fn spell(&self, found: &str) -> String {
        if found.bytes().all(|byte| byte.is_ascii_digit() || (byte == b'.' && self.point == '.')) {
            return found.to_owned();
        }
        let decimal = |text: &str| {
            let kept = text.chars().filter_map(|c| match c {
                _ if c == self.point => Some('.'),
                '.' | ',' | '\'' | ' ' | '{' | '}' => None,
                _ => c.is_ascii().then_some(c),
            });
            kept.collect::<String>()
        };
        if let Some((base, exponent)) = found.split_once('^') {
            let exponent = decimal(exponent);
            return match base.split_once(['×', 'x', '*', '·']) {
                Some((mantissa, _)) => format!("{}e{exponent}", decimal(mantissa)),
                None if base == "10" => format!("1e{exponent}"),
                None => {
                    let [base, exponent] =
                        [decimal(base), exponent].map(|digits| digits.parse().unwrap_or(f64::NAN));
                    f64::powf(base, exponent).to_string()
                }
            };
        }
        let mixed = found.split_once(' ').and_then(|(whole, fraction)| {
            let (above, below) = fraction.split_once('/')?;
            let [whole, above, below] = [whole, above, below].map(str::parse::<u64>);
            let (above, below) = (above.ok()?, below.ok()?);
            let all = whole.ok()?.checked_mul(below)?.checked_add(above)?;
            Some(if above < below { format!("{all}/{below}") } else { fraction.to_owned() })
        });
        mixed.unwrap_or_else(|| decimal(found))
    }
}

/// The text with ASCII digits and signs, and with LaTeX's ways to write a number undone.
pub fn plain(text: &str) -> Cow<'_, str> {
    if text.is_ascii() && !text.bytes().any(|byte| matches!(byte, b'\\' | b'{')) {
        return text.into();
    }
    let mut plain = String::with_capacity(text.len());
    let mut in_power = false;
    for c in text.chars() {
        let raised = if c.is_ascii() { None } else { RAISED.chars().position(|char| char == c) };
        if raised.is_some() && !in_power {
            plain.push('^');
        }
        in_power = raised.is_some();
        if let Some(position) = raised {
            plain.push(char::from(b"0123456789-"[position]));
            continue;
        }
        match FRACTIONS.iter().find(|(fraction, _)| !c.is_ascii() && *fraction == c) {
            Some((_, spelled)) if plain.ends_with(|c: char| c.is_ascii_digit()) => {
                plain.extend([" ", spelled])
            }
            Some((_, spelled)) => plain.push_str(spelled),
            None => plain.push(ascii(c)),
        }
    }
    if !plain.contains(['\\', '{']) {
        return plain.into();
    }
    let spellings = [
        ("{,}", ","),
        ("{.}", "."),
        ("\\!", ""),
        ("\\,", " "),
        ("\\;", " "),
        ("\\ ", " "),
        ("\\$", "$"),
        ("\\%", "%"),
        ("\\times", "×"),
        ("\\cdot", "×"),
        ("^\\circ", "°"),
        ("^{\\circ}", "°"),
    ];
    let plain =
        spellings.iter().fold(plain, |text, (latex, spelling)| text.replace(latex, spelling));
    let plain = LATEX_TEXT.replace_all(&plain, "$1");
    let fraction = |found: &Captures| {
        let term = |first: usize| {
            found.get(first).or(found.get(first + 1)).map_or("", |group| group.as_str())
        };
        let whole =
            found.get(1).map(|digit| format!("{} ", digit.as_str().trim_end())).unwrap_or_default();
        format!("{whole}{}/{}", term(2), term(4))
    };
    LATEX_FRACTION.replace_all(&plain, fraction).into_owned().into()
}

/// Turns minus signs, and the digits of other scripts, into ASCII.
fn ascii(c: char) -> char {
    const ZEROS: [u32; 7] = [0x660, 0x6F0, 0x966, 0x9E6, 0xE50, 0x1040, 0xFF10];
    match c {
        '\0'..='\x7F' => c,
        '−' | '–' | '－' => '-',
        '．' | '٫' => '.',
        _ => ZEROS
            .iter()
            .find_map(|zero| char::from_digit(u32::from(c).checked_sub(*zero)?, 10))
            .unwrap_or(c),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn simple_numbers_are_found_where_the_pattern_finds_them(
            text in "([0-9]{1,4}|[-.,:/ ^ex%)a×]| 10|\n){0,8}",
        ) {
            static READERS: LazyLock<[Reader; 2]> = LazyLock::new(|| [false, true].map(Reader::new));
            for reader in &*READERS {
                let expected = reader.pattern.find_iter(&text).map(|found| found.range());
                assert_eq!(Vec::from_iter(reader.places(&text)), Vec::from_iter(expected));
            }
        }
    }
}
