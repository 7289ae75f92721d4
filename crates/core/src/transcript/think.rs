//! Reasoning that a model writes into its answer, between tags.

use super::Part;

const TAGS: [(&str, &str); 4] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("[THINK]", "[/THINK]"),
    ("<|channel|>analysis<|message|>", "<|channel|>final<|message|>"),
];

/// The reasoning at the start of a text, and the answer after it. `None` if it has no reasoning.
///
/// A block that is never closed was cut off, so the answer is empty.
pub fn split_reasoning(text: &str) -> Option<(&str, &str)> {
    let start = text.trim_start();
    for (open, close) in TAGS {
        if let Some(inside) = start.strip_prefix(open) {
            // One block may follow another.
            let mut ends = inside
                .match_indices(close)
                .map(|(at, _)| (&inside[..at], inside[at + close.len()..].trim_start()));
            let (reasoning, answer) =
                ends.find(|(_, rest)| !rest.starts_with(open)).unwrap_or((inside, ""));
            let reasoning = reasoning.trim_end_matches("<|end|><|start|>assistant");
            return Some((reasoning.trim(), answer.trim_end_matches("<|return|>")));
        }
    }
    // Some chat templates write the opening tag themselves. A tag within a sentence is only mentioned.
    let (open, close) = TAGS[0];
    if !text.contains(close) {
        return None;
    }
    let (reasoning, answer) = text.split_once(close)?;
    let ends_line = answer.starts_with(['\n', '\r']) || reasoning.ends_with('\n');
    (ends_line && !reasoning.contains(open)).then(|| (reasoning.trim(), answer.trim_start()))
}

/// An assistant's parts, with tagged reasoning moved out of the first text.
pub(super) fn separated(mut parts: Vec<Part>) -> Vec<Part> {
    let first = parts.iter().position(|part| matches!(part, Part::Text(_)));
    if let Some(position) = first
        && let Part::Text(text) = &parts[position]
        && let Some((reasoning, answer)) = split_reasoning(text)
    {
        let both = [Part::Reasoning(reasoning.to_owned()), Part::Text(answer.to_owned())];
        parts.splice(position..=position, both);
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::split_reasoning;

    #[test]
    fn reasoning_is_split_off_and_a_mention_of_the_tag_is_not() {
        for (text, expected) in [
            ("<think>a</think>\n\nB", Some(("a", "B"))),
            ("\n<thinking>\na\n</thinking>B", Some(("a", "B"))),
            ("<think>a</think><think>b</think>C", Some(("a</think><think>b", "C"))),
            (
                "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>B<|return|>",
                Some(("a", "B")),
            ),
            ("a\n</think>\nB", Some(("a", "B"))),
            ("<think>a and then", Some(("a and then", ""))),
            ("Close it with </think> as usual", None),
            ("Write <think>\nand\n</think>\naround it", None),
        ] {
            assert_eq!(split_reasoning(text), expected, "{text}");
        }
    }
}
