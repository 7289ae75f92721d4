//! Noticing that a server cut a prompt to its context without saying so, as Ollama does.

use crate::Message;

/// Whether a server that counted `read` tokens cannot have read all of these messages, which hold
/// about `estimated`. Tokenizers differ, so only a plain shortfall counts.
pub(crate) fn was_truncated(messages: &[Message], estimated: u64, read: u64) -> bool {
    if read < 500 || estimated <= read {
        return false;
    }
    let words = messages.iter().map(|message| message.content.text().split_whitespace().count());
    let words = words.sum::<usize>() as u64;
    // A context's size is a multiple of 1,024, and a word is at least one token.
    let is_full = (read + 4) % 1024 <= 8;
    words > read * 9 / 4 || (is_full && (words > read || estimated > read * 13 / 10))
}

#[cfg(test)]
mod tests {
    use evalpipe_providers::tokens::Tokens;

    use super::*;

    #[test]
    fn a_count_at_the_context_size_or_far_below_the_words_is_a_cut() {
        let cases = [
            ("word ".repeat(20_000), 4096, true),
            ("word ".repeat(5000), 4095, true),
            ("word ".repeat(20_000), 3000, true),
            ("日本語".repeat(5000), 4096, true),
            ("word ".repeat(4000), 4096, false),
            ("日本語".repeat(5000), 7000, false),
            (" ".repeat(50_000), 700, false),
        ];
        for (text, read, expected) in cases {
            let estimated = Tokens::in_text(&text);
            assert_eq!(was_truncated(&[Message::user(text)], estimated, read), expected, "{read}");
        }
    }
}
