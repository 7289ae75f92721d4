//! The option that a reply to a multiple-choice question settles on.

use std::sync::LazyLock;

use regex::Regex;

pub const MOST_OPTIONS: usize = 26;
/// How much of what follows "the answer is" can be the answer. It keeps the work linear.
const LONGEST_STATEMENT: usize = 600;

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a fixed pattern")
}

/// Words after which a reply states its answer.
static LEAD: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?ix)
        (?: (?-u:\b|_) answer (?:\ (?:choice|option|letter|here|to\ (?:this|the|your)\ question))?
          | (?-u:\b) (?:correct|best|right|closest|final|appropriate|accurate|likely|my)\ (?:choice|option|letter)
          | (?m:^) [*\#\ ]* (?:choice|selection)
          | antwort | réponse | respuesta | resposta | risposta | ответ (?:\ correcte?a?)?
        ) [*"']*
        (?: \ (?:is|(?:would|should|must|will)\ be|seems\ to\ be|ist|lautet|est|es)(?-u:\b) | \ *[:=] | \ *\r?\n | \ [-–—] )
        | (?:答案|答え|正解|故选|정답) (?:应该|应)? [是为為は은:：]?
        | \\boxed | <answer> | \#\#\#\#
        | (?-u:\b) I(?:\ would|\ will|'d|'ll)?\ (?:choose|pick|select|go\ with)(?-u:\b)
        "#,
    )
});

/// What may stand between those words and the letter.
static FILLER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?ix) ^(?:
            [\s*_:：,$"'“`{>] | \\[(\[] | \\(?:boxed|text|math)[a-z]*
          | (?:therefore|thus|then|indeed|clearly|definitely|probably|actually|most\ likely|likely|option|choice|letter)(?-u:\b)
          | 选项
        )*"#,
    )
});

/// A letter in brackets, or one that stands alone, and what closes it.
static LETTER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:[(\[（][ *]*([A-Za-z])[ *]*[)\]）]|([A-Za-z])(?-u:\b))[*}$]*"));

/// Another letter straight after the first, as in "A or B".
static HEDGE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^ *(?:,? *(?:or|and)|[,/&]) *(?:option )?\**(?:\([A-Z]\)|[A-Z]\** *(?:[.,/\r\n]|$|or |and ))",
    )
});

/// A letter that a sentence names as an option.
static MENTION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:^|[ *])\(([A-Z])\)|(?i:option|choice) \(?([A-Z])(?-u:\b)|\*\*([A-Z])(?:\*\*|[.):] )|(?:is|be|as|:) ([A-Z])(?:\.?$|[.)] )",
    )
});

static AFFIRMED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:^|[\s(*])([A-Z])[)*]* is (?:correct|the (?:only )?(?:(?:correct|right|best|final) )?(?:answer|choice|option))(?-u:\b)",
    )
});

static DENIAL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i-u)\b(?:not|none|neither|cannot|incorrect|wrong|false|eliminated?|ruled? out)\b|n't\b",
    )
});

/// A model that was shown examples may go on to invent the next question, or to list the answers to all of them.
static OTHER_QUESTIONS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\n[ *#]*(?:Question|Q)[ *]*:|(?:(?:all|above|previous)(?: the)? answers|(?:以上|所有)答案)[:：]\s*(?:1\. )?The answer is",
    )
});

/// The position of the option that the reply picks. `options` are their texts, if they are known.
///
/// The last statement of an answer counts, since a reply may correct itself.
pub fn picked(reply: &str, options: &[String]) -> Option<usize> {
    let options = Options { texts: options.iter().map(|text| comparable(text)).collect() };
    let mut settled = None;
    let mut questions = OTHER_QUESTIONS.find_iter(reply).map(|found| found.start()).peekable();
    for lead in LEAD.find_iter(reply) {
        let mut has_moved_on = false;
        while questions.next_if(|&start| start < lead.start()).is_some() {
            has_moved_on = true;
        }
        if has_moved_on && settled.is_some() {
            break;
        }
        let rest = &reply[lead.end()..];
        let rest = &rest[..rest.floor_char_boundary(LONGEST_STATEMENT)];
        // GSM8K's mark is also Markdown's heading, which has more after it.
        if lead.as_str() == "####" && rest.trim_end().contains('\n') {
            continue;
        }
        // A line that merely ends in "answer" states one only with a labelled option.
        let is_weak = lead.as_str().ends_with(['\n', '#']);
        settled = options.stated(rest, is_weak).or(settled);
    }
    match settled.or_else(|| options.implied(reply.trim()))? {
        Pick::One(option) => Some(option),
        Pick::Several => None,
    }
}

/// The position that a letter stands for.
pub fn position(letter: &str) -> Option<usize> {
    match letter.as_bytes() {
        [letter] if letter.is_ascii_alphabetic() => {
            Some(usize::from(letter.to_ascii_uppercase() - b'A'))
        }
        _ => None,
    }
}

pub fn letter(position: usize) -> char {
    ('A'..='Z').nth(position).unwrap_or('?')
}

/// An option's text without its case, spacing, emphasis and final period.
pub fn comparable(text: &str) -> String {
    let bare = text.replace(['*', '$', '`', '"'], "").to_lowercase();
    Vec::from_iter(bare.split_whitespace()).join(" ").trim_end_matches(['.', '。']).to_owned()
}

#[derive(Clone, Copy)]
enum Pick {
    One(usize),
    /// The reply hedges, which picks none.
    Several,
}

struct Options {
    /// Each is [`comparable`].
    texts: Vec<String>,
}

impl Options {
    fn at(&self, letter: &str) -> Option<usize> {
        let count = if self.texts.is_empty() { MOST_OPTIONS } else { self.texts.len() };
        position(letter).filter(|&option| option < count)
    }

    /// What follows words such as "the answer is".
    fn stated(&self, rest: &str, is_weak: bool) -> Option<Pick> {
        let rest = &rest[FILLER.find(rest).map_or(0, |filler| filler.end())..];
        let (line, more) = rest.split_once('\n').unwrap_or((rest, ""));
        let line = line.split("</").next().unwrap_or(line).trim_end();
        if is_weak {
            let is_listing = more.lines().any(|line| self.labelled(line).is_some());
            return self.labelled(line).filter(|_| !is_listing).map(Pick::One);
        }
        let sentence = line.split_once(". ").map_or(line, |(sentence, _)| sentence);
        let spelled = || {
            let unboxed = sentence.trim_end_matches(['.', '$', ' ']).strip_suffix('}');
            [Some(line), Some(sentence), unboxed]
                .into_iter()
                .flatten()
                .find_map(|text| self.spelled(text))
        };
        // "B cells" may be the text of option D.
        let is_bare = comparable(sentence).len() <= 3;
        let by_text = if is_bare { None } else { spelled() };
        by_text
            .map(Pick::One)
            .or_else(|| self.lettered(line))
            .or_else(|| spelled().or_else(|| self.mentioned(sentence)).map(Pick::One))
    }

    /// The letter at the start of a text, unless it is a word or a symbol there.
    fn lettered(&self, text: &str) -> Option<Pick> {
        let found = LETTER.captures(text)?;
        let (letter, after) = (found.get(1).or(found.get(2))?.as_str(), &text[found[0].len()..]);
        let option = self.at(letter)?;
        if HEDGE.is_match(after) {
            return Some(Pick::Several);
        }
        let next_word = after.strip_prefix(' ').and_then(|rest| rest.split([' ', ',']).next());
        let goes_on = next_word.is_some_and(|word| {
            word.starts_with(char::is_lowercase)
                && !["because", "since", "as", "which", "and", "given", "for", "with", "based"]
                    .contains(&word)
        });
        let is_word = match letter {
            _ if found.get(1).is_some() => false,
            "A" | "I" if goes_on => !self.starts_with_text(option, after),
            _ if letter.starts_with(char::is_lowercase) => {
                !after.trim_matches(['.', '"', '}', ' ']).is_empty() && !after.starts_with(')')
            }
            _ => after.starts_with(['\'', '’', '^', '/', '(', '-']) || after.starts_with(" ="),
        };
        (!is_word).then_some(Pick::One(option))
    }

    fn starts_with_text(&self, option: usize, text: &str) -> bool {
        self.texts
            .get(option)
            .is_some_and(|own| !own.is_empty() && comparable(text).starts_with(own))
    }

    /// The option that a line such as `B`, `(B) Paris` or `**B.** Paris` is.
    fn labelled(&self, line: &str) -> Option<usize> {
        let line = line.trim().trim_start_matches(['*', '"', '-', ' ']);
        let line = line.strip_prefix("Option ").unwrap_or(line);
        let found = LETTER.captures(line)?;
        let after = &line[found[0].len()..];
        let is_label = found.get(1).is_some()
            || after.trim_matches(['.', '"', '。']).is_empty()
            || [". ", ".*", ")", ":", " - ", ", "].iter().any(|mark| after.starts_with(mark));
        let option = self.at(found.get(1).or(found.get(2))?.as_str());
        option.filter(|_| is_label && !HEDGE.is_match(after))
    }

    /// The one option whose text this is.
    fn spelled(&self, text: &str) -> Option<usize> {
        let text = comparable(text);
        only((0..self.texts.len()).filter(|&option| !text.is_empty() && self.texts[option] == text))
    }

    /// The one option that a sentence names, by its letter or else by its text, and does not deny.
    fn mentioned(&self, sentence: &str) -> Option<usize> {
        // "It is not listed, but the closest is (B)."
        let clause = [" but ", " so "]
            .iter()
            .fold(sentence, |text, word| text.rsplit(word).next().unwrap_or(text));
        let letters = MENTION.captures_iter(clause);
        let mut named = Vec::from_iter(
            letters.filter_map(|found| self.at(found.iter().skip(1).flatten().next()?.as_str())),
        );
        let clause = comparable(clause);
        if named.is_empty() {
            let found = Vec::from_iter(
                (0..self.texts.len()).filter(|&option| has_phrase(&clause, &self.texts[option])),
            );
            let is_within_another = |option: usize| {
                found.iter().any(|&other| {
                    other != option && self.texts[other].contains(&self.texts[option])
                })
            };
            named.extend(found.iter().copied().filter(|&option| !is_within_another(option)));
        }
        named.dedup();
        let option = only(named.into_iter())?;
        let beside_text =
            self.texts.get(option).map_or(clause.clone(), |text| clause.replace(text, ""));
        (!DENIAL.is_match(&beside_text)).then_some(option)
    }

    /// The pick of a reply that never says "the answer is".
    fn implied(&self, reply: &str) -> Option<Pick> {
        let lines = Vec::from_iter(reply.lines().map(str::trim).filter(|line| !line.is_empty()));
        let (first, last) = (*lines.first()?, *lines.last()?);
        let mut labelled = Vec::from_iter(lines.iter().filter_map(|line| self.labelled(line)));
        labelled.dedup();
        // Lines for several options go through them, and pick none by that.
        let alone = |line: &str| {
            self.labelled(line).filter(|_| labelled.len() == 1 || comparable(line).len() <= 3)
        };
        let affirmed =
            || AFFIRMED.captures_iter(reply).filter_map(|found| self.at(&found[1])).last();
        let concluded = || {
            // A long reply that stops in mid-sentence was cut off before it chose.
            let is_finished = last.ends_with(['.', '!', ')', '*', '。']) || reply.len() < 200;
            let ends = last.match_indices(". ").map(|(at, _)| at);
            let start = ends
                .filter(|&at| !last[..at].ends_with(char::is_uppercase))
                .last()
                .map_or(0, |at| at + 2);
            self.mentioned(&last[start..])
                .filter(|_| is_finished && (labelled.len() < 2 || self.labelled(last).is_none()))
        };
        let bare = self.labelled(reply).filter(|_| comparable(reply).len() <= 3);
        let found = bare
            .or_else(|| self.spelled(reply))
            .or_else(affirmed)
            .or_else(|| alone(last))
            .or_else(|| {
                alone(first).filter(|_| first.len() < 100 || !first.starts_with(char::is_lowercase))
            })
            .or_else(concluded);
        found.map(Pick::One)
    }
}

fn only(mut options: impl Iterator<Item = usize>) -> Option<usize> {
    options.next().filter(|_| options.next().is_none())
}

/// Whether the phrase stands in the text as whole words and whole numbers.
fn has_phrase(text: &str, phrase: &str) -> bool {
    let is_apart = |(start, _): (usize, &str)| {
        let (before, after) = (&text[..start], &text[start + phrase.len()..]);
        !before.ends_with(|c: char| c.is_alphanumeric() || ".,-/^".contains(c))
            && !after.trim_start_matches(['.', ',', '/', '^']).starts_with(char::is_alphanumeric)
    };
    // A lone letter would be found in the article "a".
    position(phrase).is_none() && !phrase.is_empty() && text.match_indices(phrase).any(is_apart)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_in_the_ways_that_models_write_them() {
        let options = [
            "Lyon",
            "Paris",
            "A small town",
            "B cells",
            "12",
            "12.5",
            "None of the above",
            "H",
            "I",
        ];
        let options = options.map(str::to_owned);
        for (reply, expected) in [
            ("B", "B"),
            ("b.", "B"),
            ("**(B)**", "B"),
            ("B) Paris", "B"),
            ("B. Paris\n\nLyon is smaller.", "B"),
            ("B\n\nA. Lyon is smaller.\nC. This is none.", "B"),
            ("paris", "B"),
            ("The capital is Paris.", "B"),
            ("It is not Paris.", ""),
            ("The answer is (A). Wait, no. The answer is (B).", "B"),
            ("The answer is (B).\n\nQuestion: And Italy's?\nThe answer is (A).", "B"),
            ("The answer is (B).\n\nTo sum up all the answers:\nThe answer is (A).", "B"),
            ("The answer is (A).\n\nFinal answer: B", "B"),
            ("The answer is (A)? Check all the answers: Lyon is small. The answer is (B).", "B"),
            ("Question: Which?\nAnswer: B", "B"),
            ("**Final Answer:**\n\n**B. Paris**", "B"),
            ("### Answer\nB", "B"),
            ("#### A. Lyon\nToo small.\n#### B. Paris\nLarge.", ""),
            ("The final answer is $\\boxed{\\text{(B)}}$", "B"),
            ("So \\boxed{12.5}.", "F"),
            ("<answer>b</answer>", "B"),
            (r#"{"reasoning": "Not A.", "answer": "B"}"#, "B"),
            ("ANSWER: B\nThe answer is well known.", "B"),
            ("The correct option is B, and A is wrong.", "B"),
            ("The answer is therefore option B because it is large.", "B"),
            ("The answer is A because it is.", "A"),
            ("The answer is A small town.", "C"),
            ("The answer is B cells.", "D"),
            ("The answer is a city.", ""),
            ("Answer: I think that it depends.", ""),
            ("Answer: I", "I"),
            ("The answer is 12.5 metres.", "F"),
            ("The answer is not listed, but the closest is (E).", "E"),
            ("The answer is not (A).", ""),
            ("Answer: None of the above.", "G"),
            ("The answer is (A) or (B).", ""),
            ("Answer: A, B, C", ""),
            ("The answer is (Z).", ""),
            ("A is wrong. B is correct. C is wrong too.", "B"),
            ("It is the largest, which is option (B).", "B"),
            ("A. Lyon\nB. Paris\nC. A small town", ""),
            ("所以答案是B。", "B"),
            ("I would go with B.", "B"),
            ("I cannot tell.", ""),
            ("", ""),
        ] {
            let found = picked(reply, &options).map(letter).map(String::from);
            assert_eq!(found.unwrap_or_default(), expected, "{reply}");
        }
    }
}
