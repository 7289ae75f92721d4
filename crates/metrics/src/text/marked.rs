//! The final answer that a reasoned reply marks as such.

use std::sync::LazyLock;

use regex::Regex;

static ANSWER_PHRASE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i-u)(?:\b|_)answer[*"']*(?: is\b|\s*:| =)[\s:*]*"#).expect("a fixed pattern")
});

/// An answer between delimiters: the last `\boxed{…}` or `<answer>…</answer>`, or GSM8K's `#### …`.
pub fn delimited(text: &str) -> Option<&str> {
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
    let starts = Vec::from_iter(ANSWER_PHRASE.find_iter(text).map(|phrase| phrase.end()));
    starts.into_iter().rev().map(|start| {
        let line = text[start..].lines().next().unwrap_or_default();
        line.split_once(". ").map_or(line, |(sentence, _)| sentence).trim()
    })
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
