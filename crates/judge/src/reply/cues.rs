//! Whether the words around a value present it as the verdict.

use super::Expected;
use super::tokens::Token::{Break, Mark, Number};
use super::tokens::{HYPHEN, Token};
use super::words::*;

/// How far back a cue is looked for, in tokens.
const REACH: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Strength {
    /// "It deserves a 4", "Clarity: 4".
    Implied,
    /// "4 - well argued", "Result: 4".
    Headed,
    /// "Score: 4", "I give it a 4", "[[4]]", or alone on the first or last line.
    Stated,
    /// "Final score: 4", "<score>4</score>".
    Final,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sequel<'a> {
    /// The value is complete. These tokens follow it and its unit.
    Ends(&'a [Token]),
    /// "3 or 4".
    Hedged,
    /// "7/10" on a scale that ends elsewhere.
    OtherScale,
    /// "3 errors", "5 if it were shorter".
    NoScore,
}

fn skip(tokens: &[Token], skipped: impl Fn(&Token) -> bool) -> &[Token] {
    &tokens[tokens.iter().take(REACH).take_while(|token| skipped(token)).count()..]
}

fn skip_back(tokens: &[Token], skipped: impl Fn(&Token) -> bool) -> &[Token] {
    &tokens[..tokens.len() - tail(tokens, skipped).len()]
}

fn tail(tokens: &[Token], kept: impl Fn(&Token) -> bool) -> &[Token] {
    &tokens
        [tokens.len() - tokens.iter().rev().take(REACH).take_while(|token| kept(token)).count()..]
}

fn ends_sentence(token: &Token) -> bool {
    *token == Break || token.is_mark(".!?;")
}

/// What the tokens after a value make of it.
pub(super) fn sequel<'a>(after: &'a [Token], expected: &Expected) -> Sequel<'a> {
    let mut rest = skip(after, |token| token.is(UNIT));
    let unbracketed = skip(rest, |token| token.is_mark("(]"));
    let divided = skip(unbracketed, |token| token.is(OUT_OF) || token.is_mark("/"));
    if divided.len() < unbracketed.len()
        && let [Number(high), beyond @ ..] =
            skip(divided, |t| t.is(FILLER) || t.word() == Some("possible"))
    {
        rest = skip(beyond, |token| token.is(UNIT));
        return match sequel_of_whole(rest) {
            Sequel::Ends(_) if !expected.ends_at(*high) => Sequel::OtherScale,
            other => other,
        };
    }
    match rest {
        [Mark('%'), ..] if !expected.ends_at(100.0) => Sequel::OtherScale,
        [Mark('%'), rest @ ..] => sequel_of_whole(rest),
        _ => sequel_of_whole(rest),
    }
}

/// Whether a second value is offered, as in "or 4", "- 4 stars" and "(or maybe 4)".
fn is_hedge(rest: &[Token]) -> bool {
    let joins = |token: &Token| token.is(EITHER) || token.is_mark("-~,/>→");
    let is_vague = |t: &Token| matches!(t.word(), Some("a" | "maybe" | "perhaps" | "possibly"));
    let rest = match rest {
        [Mark('('), next, ..] if next.is(EITHER) => &rest[1..],
        _ => rest,
    };
    let (Some(link), [second, beyond @ ..]) =
        (rest.first(), skip(rest, |t| joins(t) || is_vague(t)))
    else {
        return false;
    };
    let is_value = match second.word() {
        Some(word) => word == "half" || (link.is(EITHER) && truth(word).is_some()),
        None => matches!(second, Number(_) | Token::Label(_)),
    };
    // In "4 - 2 minor typos" the second number counts something.
    let counts = beyond.first().is_some_and(|next| {
        let is_divided = next.is(OUT_OF) && link.is(EITHER);
        next.word().is_some() && !(next.is(UNIT) || next.is(AFTER_SCORE) || is_divided)
    });
    joins(link) && is_value && !counts
}

fn sequel_of_whole(rest: &[Token]) -> Sequel<'_> {
    if is_hedge(rest) {
        return Sequel::Hedged;
    }
    let is_conditional = skip(rest, |t| t.is_mark(",") || matches!(t.word(), Some("only" | "but")))
        .first()
        .is_some_and(|token| token.is(CONDITION));
    match rest {
        _ if is_conditional => Sequel::NoScore,
        [Mark(':'), Number(_), ..]
        | [Mark(HYPHEN | '+' | '=' | '?' | '/' | '×' | '^' | '½' | '€' | '°'), ..] => {
            Sequel::NoScore
        }
        [] | [Break | Mark(_), ..] => Sequel::Ends(rest),
        [next, ..] if next.is(AFTER_SCORE) => Sequel::Ends(rest),
        _ => Sequel::NoScore,
    }
}

/// How clearly the tokens before a value present it. `after` follows the value and its unit.
pub(super) fn strength(before: &[Token], after: &[Token], names: &Names) -> Option<Strength> {
    // "Score: >3" is a bound, and "Score 1: incoherent" restates the rubric.
    let is_bound = matches!(before, [.., Mark(':'), Mark('>')]);
    let is_level =
        before.last().is_some_and(|t| t.is(SCORE)) && matches!(after, [Mark(':'), _, ..]);
    if is_bound || is_level || is_denied(before) {
        return None;
    }
    let labelled = labelled(before, names);
    if names.only_own {
        return labelled;
    }
    let unlabelled = spoken(before, names).max(placed(before, after, names));
    // "2 points for style" rates a part.
    let unlabelled = match after {
        [link, about, ..] if link.is(ABOUT) && !about.is(SCALE) && !names.is_whole(about) => {
            let is_only_one = after.get(2).is_none_or(ends_sentence);
            unlabelled.filter(|_| about.is(QUALITY) && is_only_one).min(Some(Strength::Implied))
        }
        _ => unlabelled,
    };
    labelled.max(enclosed(before, after)).max(unlabelled)
}

fn clause(before: &[Token]) -> &[Token] {
    tail(before, |token| !matches!(token, Break | Mark(_)) && !token.is(CONJUNCTION))
}

/// "Not a 5", "If it were shorter, I would give it a 5".
fn is_denied(before: &[Token]) -> bool {
    let negates = |t: &Token| t.is(NEGATION) || t.word().is_some_and(|word| word.ends_with("n't"));
    let sentence = tail(before, |t| !ends_sentence(t) && t.word() != Some("but"));
    let is_labelled = before.last().is_some_and(|token| token.is_mark(":=[>"));
    clause(skip_back(before, |token| token.is_mark(":"))).iter().any(negates)
        || (!is_labelled && sentence.iter().any(|token| token.is(CONDITION)))
}

fn enclosed(before: &[Token], after: &[Token]) -> Option<Strength> {
    match (before, after) {
        ([.., Mark('['), Mark('[')], [Mark(']'), Mark(']'), ..]) => Some(Strength::Stated),
        ([.., command, Mark('{')], _) if command.word() == Some("boxed") => Some(Strength::Final),
        _ => match skip_back(before, |token| *token == Break) {
            [.., tag, Mark('>')] if tag.word() == Some("s2") => Some(Strength::Final),
            [.., Mark('<'), tag, Mark('>')] if tag.is(SCORE) => Some(Strength::Final),
            // The conventions of Prometheus and of promptflow's judges.
            [.., Mark('['), tag, Mark(']')]
            | [.., Mark('#'), tag]
            | [.., Mark('#'), tag, Mark(':')]
                if tag.word() == Some("result") =>
            {
                Some(Strength::Final)
            }
            _ => None,
        },
    }
}

/// What the score may be called, apart from "score".
pub(super) struct Names {
    /// The words of each name.
    pub own: Vec<Vec<String>>,
    /// One aspect of several is sought, so a statement must name it.
    pub only_own: bool,
    /// The values are labels and not numbers.
    pub has_labels: bool,
}

impl Names {
    fn is_own(&self, word: &str) -> bool {
        self.own.iter().flatten().any(|known| known == word)
    }

    /// Whether the word fits in a phrase for the whole response or for what is judged in it.
    fn is_whole(&self, token: &Token) -> bool {
        [FILLER, PRONOUN, RESPONSE, FINAL].iter().any(|words| token.is(*words))
            || token.word().is_some_and(|word| self.is_own(word))
    }

    /// The "Response" of "Winner: Response A".
    fn introduces_label(&self, token: &Token) -> bool {
        self.has_labels && (token.is(RESPONSE) || token.word() == Some("option"))
    }
}

/// "Score: 4", "## Rating\n4", "the coherence score is 4".
fn labelled(before: &[Token], names: &Names) -> Option<Strength> {
    let joined =
        skip_back(before, |t| t.is(COPULA) || t.is_mark("[(") || (t.is(FILLER) && !t.is(SCORE)));
    let joined = skip_back(joined, |token| names.introduces_label(token));
    let mut head = skip_back(joined, |t| *t == Break || t.is(COPULA) || t.is_mark(":=->|[]→"));
    let link = &before[head.len()..];
    if let [inside @ .., Mark(')')] = head {
        head = skip_back(inside, |t| *t != Break && !t.is_mark("(")).strip_suffix(&[Mark('(')])?;
    }
    // "The score for this response".
    if let [label @ .., link] = skip_back(head, |t| t.is(FILLER) || t.is(PRONOUN) || t.is(RESPONSE))
        && (link.is(ABOUT) || link.word() == Some("of"))
        && label.last().is_some_and(|token| token.is(SCORE))
    {
        head = label;
    }
    let words = Vec::from_iter(clause(head).iter().map(|token| token.word().unwrap_or("#")));
    let (&last, _) = words.split_last()?;
    let has_sign = link.iter().any(|token| *token == Break || token.is_mark(":=->|]→"));

    let is_own = |word: &str| names.is_own(word);
    let is_label = |word: &str| SCORE.has(word) || OUTCOME.has(word);
    let names_itself =
        names.own.iter().any(|name| name.iter().all(|part| words.contains(&part.as_str())));
    let mut others = words.iter().filter(|word| {
        !(is_label(word) || FINAL.has(word) || FILLER.has(word) || (names_itself && is_own(word)))
    });
    let qualifiers = others.clone().count();
    if others.any(|word| OTHER_SCORE.has(word)) {
        return None;
    }
    if names.only_own {
        return (names_itself && qualifiers <= 1 && (is_own(last) || is_label(last)))
            .then_some(Strength::Stated);
    }
    if !last.is_ascii()
        && !is_label(last)
        && let Some(strength) = unspaced(last)
    {
        return Some(strength);
    }
    let is_final = words.iter().any(|word| FINAL.has(word));
    let is_score =
        SCORE.has(last) || (has_sign && (FINAL.has(last) || (names_itself && is_own(last))));
    let is_of = link.iter().any(|token| token.word() == Some("of"));
    match qualifiers {
        0 if is_final && (is_score || (has_sign && is_label(last))) => Some(Strength::Final),
        0 if is_score && !is_of => Some(Strength::Stated),
        0 if (has_sign || words.contains(&"my")) && is_label(last) => Some(Strength::Headed),
        0..=2 if SCORE.has(last) && !words.contains(&"with") => Some(Strength::Implied),
        1 if has_sign && QUALITY.has(last) => Some(Strength::Implied),
        _ => None,
    }
}

/// A label in a script without spaces, as in `総合評価は`.
fn unspaced(word: &str) -> Option<Strength> {
    let word = word.trim_end_matches(PARTICLES);
    let is_unspaced = |label: &&str| label.starts_with(|c| c >= '\u{e00}');
    let qualifier = SCORE.iter().filter(is_unspaced).find_map(|label| word.strip_suffix(label))?;
    Some(match qualifier {
        "" => Strength::Stated,
        _ if FINAL.has(qualifier) => Strength::Final,
        _ => Strength::Implied,
    })
}

/// "I would rate this answer a 4", "It deserves 4 stars", "It's a 4".
fn spoken(before: &[Token], names: &Names) -> Option<Strength> {
    let lead = skip_back(before, |token| *token == Break || token.is_mark(":"));
    let is_cut = before[lead.len()..].first() == Some(&Break);
    let clause = if is_cut { &[] } else { clause(lead) };
    let verb = clause.iter().enumerate().position(|(at, token)| {
        let has_subject =
            || clause[at.saturating_sub(3)..clause.len().min(at + 2)].iter().any(|t| t.is(SPEAKER));
        token.is(I_GIVE) || (token.is(GIVES) && has_subject())
    });
    if let Some(object) = verb.map(|verb| &clause[verb + 1..]) {
        // In "I rate answer 2" the number is a name, and in "I rate the grammar 2" a part's score.
        let is_name = matches!(object, [only] if only.is(RESPONSE));
        let is_plain = |t: &Token| {
            names.is_whole(t)
                || [SCORE, OUTCOME, COPULA, QUALITY, SPEAKER].iter().any(|words| t.is(*words))
        };
        let is_about_part = object.iter().any(|t| t.is(QUALITY) && !names.is_whole(t));
        let strength = if is_about_part { Strength::Implied } else { Strength::Stated };
        return (!is_name && object.iter().all(is_plain)).then_some(strength);
    }
    let bare = skip_back(clause, |t| t.is(FILLER) || t.is(SCORE) || t.is(COPULA));
    let has_article = clause[bare.len()..].iter().any(|t| matches!(t.word(), Some("a" | "an")));
    let last = bare.last()?;
    let is_it = last.is(PRONOUN) || last.is(RESPONSE);
    // "The film is rated 5" is about something else.
    let subject = skip_back(bare, |t| t.is(EARNS) || t.is(COPULA)).last();
    let earns = last.is(EARNS) && subject.is_none_or(|t| t.is(PRONOUN) || t.is(RESPONSE));
    (earns || (is_it && has_article)).then_some(Strength::Implied)
}

/// A value that opens the reply, or is a line or a sentence of its own.
fn placed(before: &[Token], after: &[Token], names: &Names) -> Option<Strength> {
    let is_decoration = |token: &Token| matches!(token, Mark(_)) && !token.is_mark(".!?;:…");
    let lead = skip_back(before, |token| is_decoration(token) || names.introduces_label(token));
    let rest = skip(after, |token| is_decoration(token) || token.is_mark(".!"));
    let ends_line = matches!(rest, [] | [Break, ..]);
    let is_fenced = |lead: &[Token]| matches!(lead, [language, Break] if matches!(language.word(), Some("text" | "json")));
    match lead {
        // The first of several bullets.
        [] if before.first() == Some(&Mark('-')) && !rest.is_empty() => None,
        _ if lead.is_empty() || is_fenced(lead) => {
            Some(if ends_line { Strength::Stated } else { Strength::Headed })
        }
        [.., Mark(':'), Break] => None,
        [.., last] if lead.len() < before.len() && (last.is(PRAISE) || last.is(FINAL)) => {
            ends_line.then_some(Strength::Implied)
        }
        // "[3]" on the last line is more likely a citation.
        [.., Break] if rest.is_empty() && lead.len() == before.len() => Some(Strength::Stated),
        [.., last] if ends_sentence(last) && lead.len() == before.len() => {
            (ends_line || after.first().is_some_and(ends_sentence)).then_some(Strength::Implied)
        }
        _ => None,
    }
}
