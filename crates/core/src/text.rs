//! Small helpers for messages and identities.

/// Whether the two differ only in letter case and one edit.
pub fn is_one_slip_from(typed: &str, name: &str) -> bool {
    strsim::damerau_levenshtein(&typed.to_lowercase(), &name.to_lowercase()) <= 1
}

/// The candidate that a mistyped name most likely meant.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| {
            let lower = candidate.to_lowercase();
            let edits = strsim::normalized_damerau_levenshtein(&typed, &lower);
            let shares_start = lower.starts_with(&typed) || typed.starts_with(&lower);
            (
                candidate,
                if shares_start && typed.len().min(lower.len()) > 2 {
                    edits.max(0.6)
                } else {
                    edits
                },
            )
        })
        .filter(|(_, likeness)| *likeness >= 0.55)
        .min_by(|a, b| b.1.total_cmp(&a.1))
        .map(|(candidate, _)| candidate)
}

/// At most `limit` characters of a text, on one line and free of terminal control codes.
pub fn excerpt(text: &str, limit: usize) -> String {
    let text = text.trim();
    let printable =
        |text: &str| text.bytes().fold(true, |all, byte| all & (b' '..=b'~').contains(&byte));
    if text.len() <= limit && printable(text) {
        return text.to_owned();
    }
    let mut characters = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    let mut shown = String::with_capacity(text.len().min(limit.saturating_add(2)));
    shown.extend(characters.by_ref().take(limit));
    if characters.next().is_some() {
        shown.pop();
        shown.push('…');
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_names_are_suggested_and_far_ones_not() {
        let known = ["bleu", "rougeL", "f1_score", "slice_by"];
        assert_eq!(nearest("blue", known), Some("bleu"));
        assert_eq!(nearest("rouge_l", known), Some("rougeL"));
        assert_eq!(nearest("slice", known), Some("slice_by"));
        assert_eq!(nearest("latency", known), None);
    }

    #[test]
    fn excerpts_are_short_and_plain() {
        assert_eq!(excerpt("a\nb\u{1b}[0m and more", 6), "a b […");
    }
}
