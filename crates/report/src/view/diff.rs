//! Differences between two texts, for any of the forms to mark up.

use evalpipe_core::excerpt;
use evalpipe_store::Example;
use similar::{ChangeTag, TextDiff};

const LONGEST_ANSWER: usize = 420;
const MOST_LINES: usize = 40;

#[derive(serde::Serialize)]
pub struct Piece {
    text: String,
    is_changed: bool,
}

/// Each answer in pieces, with the words that the other lacks marked as changed.
pub fn words(example: &Example) -> [Vec<Piece>; 2] {
    let texts = [&example.baseline, &example.candidate]
        .map(|text| excerpt(text.as_deref().unwrap_or("(no response)"), LONGEST_ANSWER));
    pieces(&texts[0], &texts[1])
}

/// As [`words`], for any two texts.
pub fn pieces(before: &str, after: &str) -> [Vec<Piece>; 2] {
    let [before, after] = [before, after].map(tokens);
    let diff = TextDiff::from_slices(&before, &after);
    [ChangeTag::Insert, ChangeTag::Delete].map(|of_other| {
        let mut pieces = Vec::<Piece>::new();
        for change in diff.iter_all_changes().filter(|change| change.tag() != of_other) {
            let is_changed = change.tag() != ChangeTag::Equal;
            match pieces.last_mut().filter(|last| last.is_changed == is_changed) {
                Some(last) => last.text += change.value(),
                None => pieces.push(Piece { text: change.value().to_owned(), is_changed }),
            }
        }
        pieces
    })
}

/// Words with the space after them. In scripts without spaces, each character.
fn tokens(text: &str) -> Vec<&str> {
    text.split_inclusive(|c: char| c.is_whitespace() || matches!(c, '\u{e00}'..='\u{eff}' | '\u{3000}'..='\u{9fff}' | '\u{ff00}'..='\u{ffef}')).collect()
}

pub fn join(
    pieces: &[Piece],
    same: impl Fn(&str) -> String,
    changed: impl Fn(&str) -> String,
) -> String {
    let mark = |Piece { text, is_changed }: &Piece| match text.trim_end() {
        words if *is_changed && !words.is_empty() => changed(words) + &text[words.len()..],
        _ => same(text),
    };
    pieces.iter().map(mark).collect()
}

/// The changed lines with one around them, each after `+`, `-` or a space.
pub fn lines(before: &str, after: &str) -> Vec<String> {
    let [before, after] = [before, after].map(|text| text.lines().collect::<Vec<_>>());
    let diff = TextDiff::from_slices(&before, &after);
    let groups = diff.grouped_ops(1);
    let changes = groups.iter().flatten().flat_map(|operation| diff.iter_changes(operation));
    let mut lines: Vec<_> =
        changes.map(|change| format!("{}{}", change.tag(), change.value())).collect();
    if lines.len() > MOST_LINES {
        let more = format!(" … and {} more lines", lines.len() - MOST_LINES);
        lines.splice(MOST_LINES.., [more]);
    }
    lines
}
