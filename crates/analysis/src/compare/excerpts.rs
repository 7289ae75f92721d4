//! Shortening two texts so that their difference stays in view.

/// At most `longest` characters of each, from a little before the first place where they differ.
pub fn excerpts(before: &str, after: &str, longest: usize) -> [String; 2] {
    let shared = before.chars().zip(after.chars()).take_while(|(a, b)| a == b).count();
    let fits = [before, after].iter().all(|text| text.chars().nth(longest).is_none());
    let is_in_view = fits || shared <= longest / 2 || before == after;
    let skipped = if is_in_view { 0 } else { shared - longest / 4 };
    [before, after].map(|text| {
        let mut rest = text.chars().skip(skipped);
        let kept = String::from_iter(rest.by_ref().take(longest));
        let mark = |is_cut: bool| if is_cut { "…" } else { "" };
        format!("{}{kept}{}", mark(skipped > 0), mark(rest.next().is_some()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_that_differ_still_differ_wherever_that_is() {
        for shared in 0..100 {
            let [before, after] = ["a", "b"].map(|word| "é".repeat(shared) + word + " and so on");
            let [before, after] = excerpts(&before, &after, 20);
            assert!(before != after && before.chars().count() <= 22, "{before} {after}");
        }
        assert_eq!(excerpts("one two", "one", 7), ["one two", "one"]);
    }
}
