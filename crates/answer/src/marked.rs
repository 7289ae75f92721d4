//! The final answer that a reasoned reply marks as such.

use std::borrow::Cow;
use std::sync::LazyLock;

use evalpipe_core::Cell;
use regex::Regex;
use serde_json::Value as Json;

static ANSWER_PHRASE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i-u)(?:\b|_)answer[*"']*(?: is\b|\s*:| =)[\s:*]*"#).expect("a fixed pattern")
});

/// An answer between delimiters: the last `\boxed{…}` or `<answer>…</answer>`, or GSM8K's `#### …`.
pub fn delimited(text: &str) -> Option<&str> {
    if !text.bytes().any(|byte| matches!(byte, b'\\' | b'<' | b'#')) {
        return None;
    }
    let boxed =
        ["\\boxed", "\\fbox"].iter().filter_map(|mark| Some(text.rfind(mark)? + mark.len())).max();
    let tagged = || Some(text.rsplit_once("<answer>")?.1.split_once("</answer>")?.0);
    // Markdown's headings start the same way, but something follows them.
    let hashed = || {
        Some(text.rsplit_once("####")?.1.trim())
            .filter(|rest| !rest.is_empty() && !rest.contains('\n'))
    };
    boxed.and_then(|start| braced(&text[start..])).or_else(tagged).or_else(hashed).map(str::trim)
}

/// The rest of the sentence after each "the answer is" or "Answer:", the last first.
pub fn announced(text: &str) -> impl Iterator<Item = &str> {
    let has_word = text.as_bytes().windows(6).any(|word| word.eq_ignore_ascii_case(b"answer"));
    let phrases = has_word.then(|| ANSWER_PHRASE.find_iter(text)).into_iter().flatten();
    let starts = Vec::from_iter(phrases.map(|phrase| phrase.end()));
    // "Answer:" may also head the steps of the working.
    let heads_list =
        |start: &usize| text[*start..].starts_with("1. ") && text[*start..].contains("\n2. ");
    starts.into_iter().rev().filter(move |start| !heads_list(start)).map(|start| {
        let line = text[start..].lines().next().unwrap_or_default();
        line.split_once(". ").map_or(line, |(sentence, _)| sentence).trim()
    })
}

/// The answer that a reply marks in any of these ways, without its dressing. Otherwise the whole reply.
pub fn final_answer(text: &str) -> Cow<'_, str> {
    let object = crate::blocks::json(text).and_then(|json| serde_json::from_str::<Json>(json).ok());
    let field = object.and_then(|object| {
        ["final_answer", "answer"].iter().find_map(|key| Cell::from_json(object.get(key)?))
    });
    if let Some(field) = field {
        return field.as_str().to_owned().into();
    }
    let stated = || {
        let last = ANSWER_PHRASE.find_iter(text).last()?;
        Some(first_sentence(text[last.end()..].lines().next()?))
    };
    delimited(text).or_else(stated).map_or(text.trim(), undressed).into()
}

/// The period of an initial or a title, as in "St. Louis", ends no sentence.
fn first_sentence(line: &str) -> &str {
    let is_end = |&(at, _): &(usize, &str)| {
        let word = line[..at].rsplit([' ', '.']).next().unwrap_or_default();
        let is_initial = word.len() == 1 && word.starts_with(char::is_uppercase);
        !is_initial && !["St", "Mr", "Mrs", "Ms", "Dr", "Mt", "Jr", "vs"].contains(&word)
    };
    line.match_indices(". ").find(is_end).map_or(line, |(at, _)| &line[..at])
}

/// Without emphasis, quotation marks, LaTeX's wrappers and a final period.
fn undressed(mut answer: &str) -> &str {
    const WRAPPERS: [(&str, &str); 7] = [
        ("$", "$"),
        ("\\(", "\\)"),
        ("\\text{", "}"),
        ("\\textbf{", "}"),
        ("\"", "\""),
        ("`", "`"),
        ("“", "”"),
    ];
    loop {
        let bare = answer.trim().trim_matches('*').trim_end_matches('.');
        let inside = |(open, close): &(&str, &str)| {
            bare.strip_prefix(open)?.strip_suffix(close).filter(|inside| !inside.contains(close))
        };
        match WRAPPERS.iter().find_map(inside).unwrap_or(bare) {
            shorter if shorter.len() < answer.len() => answer = shorter,
            _ => return answer,
        }
    }
}

/// What is inside the braces at the start of the text.
fn braced(text: &str) -> Option<&str> {
    let inside = text.trim_start().strip_prefix('{')?;
    let mut depth = 1;
    let end = inside.find(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        depth == 0
    })?;
    Some(&inside[..end])
}
