use std::sync::LazyLock;

use evalpipe_answer::decimal::{Decimal, is_close};
use evalpipe_answer::marked;
use evalpipe_answer::number::{Number, Reader, plain};
use evalpipe_core::{Cell, OptionError, Role, excerpt, parse_options, schema_of};
use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GROUP, PASS_FAIL};
use crate::metric::{Entry, metric, pass_fail, response, revised, verdict};
use crate::unscored::Unscored;

const INPUTS: &[Role] = &[Role::Response, Role::GroundTruth];

static HEDGE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r"^(?:\D{0,20}[0-9][0-9.,]*%?(?: or | to |[-–])|between \D?[0-9.,]+ and )\D?[0-9]";
    Regex::new(pattern).expect("a fixed pattern")
});
static LEADS_UP: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\p{Lu}\p{Ll}+ ").expect("a fixed pattern"));

pub const NUMERIC_MATCH: Entry = Entry {
    name: "numeric_match",
    aliases: &["numeric"],
    group: GROUP,
    inputs: INPUTS,
    range: PASS_FAIL,
    docs: "Whether the response's answer equals the reference's number, within a tolerance.\n\n\
           The answer is what the response marks with `\\boxed{}`, `####`, \"Answer:\" or \"the answer is\", and \
           otherwise its last number. It reads `-1,234.5`, `2e-3`, `3/4`, `\\frac{3}{4}` and `1.5 \
           million`, and ignores units, so `50%` is 50. Numbers in words are not read. A response \
           without a number fails, as does \"the answer is 5 or 6\". A reference that is not one number is a row error. Any of \
           several references may match.",
    example: "{ tolerance = 0.01 }",
    options: schema_of::<Settings>,
    build: |options, _| {
        let settings: Settings = parse_options(options)?;
        for (key, value) in
            [("tolerance", settings.tolerance), ("relative_tolerance", settings.relative_tolerance)]
        {
            if value < 0.0 {
                return Err(OptionError::at(key, "cannot be negative"));
            }
        }
        let (in_text, in_json) = (Reader::new(settings.decimal_comma), Reader::new(false));
        let description = revised(pass_fail("numeric_match", &settings, INPUTS), 3);
        metric(description, move |row, _| {
            // A cell that is itself a number is spelled as in JSON, whatever the language.
            let reader = |role| {
                let is_typed =
                    matches!(row.role(role), Some(Cell::Json(raw)) if !raw.contains('"'));
                if is_typed { &in_json } else { &in_text }
            };
            let references = row.texts(Role::GroundTruth);
            let first = references.first().ok_or(Unscored::Skipped)?;
            let wanted = Vec::from_iter(
                references.iter().filter_map(|text| reference(text, reader(Role::GroundTruth))),
            );
            let expected = wanted.first().ok_or_else(|| {
                format!("the reference is not one number: `{}`", excerpt(first, 60))
            })?;
            verdict(match answer(response(row), settings.pick, reader(Role::Response)) {
                Err(fault) => Some(fault),
                Ok(said) if wanted.iter().any(|wanted| settings.accepts(&said, wanted)) => None,
                Ok(said) => Some(format!("expected {}, found {}", shown(expected), shown(&said))),
            })
        })
    },
};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// The largest difference that passes.
    tolerance: f64,
    /// The same as a share of the reference: 0.01 allows 1%. Meeting either tolerance passes.
    relative_tolerance: f64,
    /// Which number of the response is its answer: the one that it marks, or else its last; its first; or its last.
    pick: Pick,
    /// Read `1.234,5` in place of `1,234.5`.
    decimal_comma: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Pick {
    #[default]
    Marked,
    First,
    Last,
}

impl Settings {
    fn accepts(&self, said: &Number, wanted: &Number) -> bool {
        if said.scale == 0 && wanted.scale == 0 {
            return self.is_close(said, wanted);
        }
        let scaled = |number: &Number| match number.scale {
            0 => number.clone(),
            scale => Number { spelled: format!("{}e{scale}", number.value()), ..number.clone() },
        };
        // A question may ask for its answer in millions.
        self.is_close(&scaled(said), &scaled(wanted))
            || (wanted.scale == 0 && self.is_close(said, wanted))
    }

    fn is_close(&self, said: &Number, wanted: &Number) -> bool {
        let exact = self.tolerance == 0.0 && self.relative_tolerance == 0.0;
        if let (true, Some(a), Some(b)) =
            (exact, Decimal::parse(&said.spelled), Decimal::parse(&wanted.spelled))
        {
            return a == b;
        }
        if said.spelled == wanted.spelled {
            return true;
        }
        is_close(said.value(), wanted.value(), self.tolerance, self.relative_tolerance)
    }
}

/// A worked solution counts by the answer that it marks.
fn reference(text: &str, reader: &Reader) -> Option<Number> {
    let text = plain(text);
    let number = only(marked::delimited(&text).unwrap_or(&text), reader);
    number
        .or_else(|| only(marked::announced(&text).next()?, reader))
        .filter(|number| !number.value().is_nan())
}

/// The number that the response answers with, or why it has none.
fn answer(text: &str, pick: Pick, reader: &Reader) -> Result<Number, String> {
    let text = plain(text);
    let delimited = marked::delimited(&text).filter(|inside| {
        inside.contains(|c: char| c.is_ascii_digit())
            || (!inside.is_empty() && text.contains("\\boxed"))
    });
    let number = match (pick, delimited) {
        (Pick::Marked, Some(answer)) => {
            return only(answer, reader)
                .filter(|_| !is_formula(result(answer)))
                .ok_or_else(|| format!("the answer is not one number: `{}`", excerpt(answer, 60)));
        }
        (Pick::Marked, None) => {
            let is_meant = |number: &Number| !number.is_aside;
            let has_number =
                |sentence: &&str| reader.numbers(sentence).any(|number| is_meant(&number));
            let sentence =
                marked::announced(&text).map(result).find(has_number).unwrap_or_default();
            if !sentence.is_empty() && HEDGE.is_match(sentence) {
                return Err(format!("the answer is not one number: `{}`", excerpt(sentence, 60)));
            }
            let mut numbers = reader.numbers(sentence).filter(is_meant);
            // A sentence that leads up to its number ends with it, as the whole text would.
            let announced = if !sentence.is_empty() && LEADS_UP.is_match(sentence) {
                numbers.last()
            } else {
                numbers.next()
            };
            let is_denied = || ["not ", "n't "].iter().any(|word| text.contains(word));
            let aside = || reader.numbers(&text).last().filter(|_| !is_denied());
            announced.or_else(|| reader.numbers(&text).filter(is_meant).last()).or_else(aside)
        }
        (Pick::First, _) => reader.numbers(&text).next(),
        (Pick::Last, _) => reader.numbers(&text).last(),
    };
    match number {
        Some(number) if number.is_whole => Ok(number),
        Some(_) => Err("the answer is a formula, and not one number".into()),
        None => Err("the response has no number".into()),
    }
}

fn only(text: &str, reader: &Reader) -> Option<Number> {
    let mut numbers = reader.numbers(result(text));
    numbers.next().filter(|number| number.is_whole && numbers.next().is_none())
}

/// Whether a marked answer does something with its number, as `x+1`, `2x`, `\ln 2` and `5!` do.
fn is_formula(answer: &str) -> bool {
    static FORMULA: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"[<>≤≥≠±!]|\\(?:l[eno]|ge|ne|pm|sin|cos|tan|exp)|\b[a-z] *[-+*/] *[0-9]|[0-9] *[-+*/] *[a-z]$|[0-9][a-ceinxyz]\b";
        Regex::new(pattern).expect("a fixed pattern")
    });
    FORMULA.is_match(&answer.replace("\\left", ""))
}

/// The right side of an equation such as `3 + 4 = 7`. A remark in parentheses is no part of it.
fn result(text: &str) -> &str {
    if !text.contains(['(', '=']) {
        return text;
    }
    let remark = text.find(" (").filter(|&start| {
        text[..start].contains(|c: char| c.is_ascii_digit())
            && text[..start].ends_with(|c: char| !"+-*/×=".contains(c))
    });
    let text = &text[..remark.unwrap_or(text.len())];
    text.rsplit('=').next().unwrap_or(text)
}

fn shown(number: &Number) -> String {
    let scale = if number.scale > 0 { format!("e{}", number.scale) } else { String::new() };
    excerpt(&number.spelled, 60) + &scale
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_answer_is_the_number_that_is_meant() {
        for (text, expected) in [
            ("The answer is not 5, it is 7", Some(7.0)),
            (r#"{"answer": 42, "confidence": 0.9}"#, Some(42.0)),
            ("3 × 10⁸", Some(3e8)),
            ("It is 42 [1]", Some(42.0)),
            ("[42]", Some(42.0)),
            ("25 cm2", Some(25.0)),
            ("25 cm²", Some(25.0)),
            (r"\boxed{x = -5m}", Some(-5.0)),
            ("Answer: She has 16 eggs and uses 7, so she sells 9.", Some(9.0)),
            ("**Final Answer:** After 3 days, Tom has **18** apples.", Some(18.0)),
            ("The answer is about 18 apples after 3 days.", Some(18.0)),
            ("Answer:\n1. Add 3 and 4.\n2. Total is 7", Some(7.0)),
            ("Answer:\n1. That is all of 4", Some(1.0)),
            ("The answer is 5 or 6", None),
            ("The answer is between 5 and 10", None),
            ("The answer is 5-10", None),
            ("It is not 5", None),
            (r"\boxed{x+1}", None),
            (r"\boxed{\ln 2}", None),
            (r"\boxed{2x}", None),
            (r"\boxed{5!}", None),
            (r"\boxed{x>5}", None),
            (r"\boxed{\text{none}} after 3 steps", None),
        ] {
            let found = answer(text, Pick::Marked, &Reader::new(false));
            assert_eq!(found.ok().map(|number| number.value()), expected, "{text}");
        }
    }
}
