//! Covering a long text with pieces that fit a model.

/// Windows of one size, at most `room`, that cover `items`. Neighbours share about an eighth, so
/// that a phrase on a border is whole in one of them. No items make one empty window.
pub(crate) fn windows<T>(items: &[T], room: usize) -> impl Iterator<Item = &[T]> {
    let overlap = room / 8;
    let count = items.len().saturating_sub(overlap).div_ceil(room - overlap).max(1);
    let size = (items.len() + (count - 1) * overlap).div_ceil(count);
    (0..count).map(move |index| {
        let start = index * (items.len() - size) / (count - 1).max(1);
        &items[start..start + size]
    })
}

/// Trimmed pieces of similar size, at most `limit` bytes each, that end at a space where they can.
pub(crate) fn pieces(text: &str, limit: usize) -> impl Iterator<Item = &str> {
    let mut rest = text.trim();
    std::iter::from_fn(move || {
        if rest.is_empty() {
            return None;
        }
        let mut end = rest.floor_char_boundary(rest.len().div_ceil(rest.len().div_ceil(limit)));
        if end < rest.len() {
            end = rest[..end].rfind(char::is_whitespace).filter(|at| *at > end / 2).unwrap_or(end);
        }
        let piece = rest[..end].trim_end();
        rest = rest[end..].trim_start();
        Some(piece)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn windows_fit_and_leave_no_gap(length in 0..2000usize, room in 1..300usize) {
            let items: Vec<usize> = (0..length).collect();
            let mut covered = 0;
            for window in windows(&items, room) {
                prop_assert!(window.len() <= room);
                prop_assert!(window.first().is_none_or(|first| *first <= covered));
                covered = window.last().map_or(0, |last| last + 1);
            }
            prop_assert_eq!(covered, length);
            prop_assert_eq!(windows(&items, room).count() == 1, length <= room);
        }

        #[test]
        fn pieces_fit_and_lose_only_spaces(text in "[a 語🎉\n]{0,200}", limit in 16..60usize) {
            let solid = |text: &str| text.split_whitespace().collect::<String>();
            prop_assert!(pieces(&text, limit).all(|piece| (1..=limit).contains(&piece.len())));
            prop_assert_eq!(pieces(&text, limit).map(solid).collect::<String>(), solid(&text));
        }
    }
}
