//! Differences between two texts, for any of the forms to mark up.

use evalpipe_analysis::{diff_ops, excerpts};
use evalpipe_core::excerpt;
use evalpipe_store::Example;
use similar::{ChangeTag, DiffTag, group_diff_ops};

const LONGEST_ANSWER: usize = 420;
const MOST_LINES: usize = 40;

#[derive(serde::Serialize)]
pub struct Piece {
    text: String,
    is_changed: bool,
}

/// One line of a difference.
#[derive(serde::Serialize)]
pub struct Line {
    /// `+`, `-` or a space.
    sign: char,
    pieces: Vec<Piece>,
}

/// Each answer in pieces, with the words that the other lacks marked as changed.
pub fn words(example: &Example) -> [Vec<Piece>; 2] {
    let [before, after] = [&example.baseline, &example.candidate]
        .map(|text| excerpt(text.as_deref().unwrap_or("(no response)"), usize::MAX));
    let [before, after] = excerpts(&before, &after, LONGEST_ANSWER);
    pieces(&before, &after)
}

/// As [`words`], for any two texts.
pub fn pieces(before: &str, after: &str) -> [Vec<Piece>; 2] {
    let [before, after] = [before, after].map(tokens);
    let ops = diff_ops(&before, &after);
    [ChangeTag::Insert, ChangeTag::Delete].map(|of_other| {
        let mut pieces = Vec::<Piece>::new();
        let changes = ops.iter().flat_map(|op| op.iter_changes(&before, &after));
        for change in changes.filter(|change| change.tag() != of_other) {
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

/// Every changed line with one around it. An edited line stands right above what it became.
pub fn marked_lines(before: &str, after: &str) -> Vec<Line> {
    let [before, after] = [before, after].map(|text| text.lines().collect::<Vec<_>>());
    let whole = |sign, text: &str| Line {
        sign,
        pieces: vec![Piece { text: text.to_owned(), is_changed: false }],
    };
    let mut lines = Vec::new();
    for operation in group_diff_ops(diff_ops(&before, &after), 1).iter().flatten() {
        let (old, new) = (&before[operation.old_range()], &after[operation.new_range()]);
        if operation.tag() == DiffTag::Equal {
            lines.extend(old.iter().map(|text| whole(' ', text)));
            continue;
        }
        for (old, new) in old.iter().zip(new) {
            let [removed, added] = pieces(old, new);
            lines.extend([Line { sign: '-', pieces: removed }, Line { sign: '+', pieces: added }]);
        }
        lines.extend(old.iter().skip(new.len()).map(|text| whole('-', text)));
        lines.extend(new.iter().skip(old.len()).map(|text| whole('+', text)));
    }
    lines
}

/// The first of [`marked_lines`] as plain text, each after its sign.
pub fn lines(before: &str, after: &str) -> Vec<String> {
    let plain =
        |line: &Line| format!("{}{}", line.sign, join(&line.pieces, str::to_owned, str::to_owned));
    let mut lines = Vec::from_iter(marked_lines(before, after).iter().map(plain));
    if lines.len() > MOST_LINES {
        let more = format!(" … and {} more lines", lines.len() - MOST_LINES);
        lines.splice(MOST_LINES.., [more]);
    }
    lines
}
