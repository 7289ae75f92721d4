//! Whether a judge's system text is worth a place in the provider's prompt cache.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use evalpipe_providers::apis::Caching;

use crate::Message;

/// So many different texts are marked without any sign that they will come again.
const TRUSTED: usize = 32;
const REMEMBERED: usize = 4096;

/// The system texts that one model has been sent. A prompt that puts the row into its system text
/// would pay for a write to the cache on every call, and never read it.
#[derive(Default)]
pub(crate) struct SystemTexts {
    hasher: RandomState,
    seen: HashSet<u64>,
}

impl SystemTexts {
    pub fn caching(&mut self, messages: &[Message]) -> Caching {
        let [system, _, ..] = messages else { return Caching::Nothing };
        if !system.is_system() {
            return Caching::Nothing;
        }
        let hash = self.hasher.hash_one(system.content.text());
        let is_worth = self.seen.len() < TRUSTED || self.seen.contains(&hash);
        if self.seen.len() < REMEMBERED {
            self.seen.insert(hash);
        }
        if is_worth { Caching::SystemText } else { Caching::Nothing }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_that_changes_with_the_row_stops_being_marked() {
        let mut texts = SystemTexts::default();
        let mut is_marked = |text: &str| {
            texts.caching(&[Message::system(text), Message::user("")]) == Caching::SystemText
        };
        assert!(is_marked("constant"));
        assert_eq!((0..500).filter(|row| is_marked(&row.to_string())).count(), TRUSTED - 1);
        assert!(is_marked("constant"));
    }
}
