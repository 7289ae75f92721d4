//! Ids for the rows of a dataset that evalpipe writes, of which `run` needs each once.

use std::hash::BuildHasher;

use foldhash::HashMap;

/// By each id's hash, the last number that a repeat of it was given.
#[derive(Default)]
pub struct UniqueIds(HashMap<u64, u32>);

impl UniqueIds {
    /// The id itself if it is new, and otherwise `ID-2`, `ID-3` and so on.
    pub fn claim(&mut self, id: &str) -> String {
        let hash = |id: &str| foldhash::quality::FixedState::default().hash_one(id);
        let (mut claimed, mut number) =
            (id.to_owned(), self.0.get(&hash(id)).copied().unwrap_or(1));
        while self.0.contains_key(&hash(&claimed)) {
            number += 1;
            claimed = format!("{id}-{number}");
        }
        self.0.extend([(hash(&claimed), 1), (hash(id), number)]);
        claimed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_numbered_id_never_meets_one_that_was_given() {
        let mut ids = UniqueIds::default();
        let claimed = ["a", "a-2", "a", "a-3", "a"].map(|id| ids.claim(id));
        assert_eq!(claimed, ["a", "a-2", "a-3", "a-3-2", "a-4"]);
    }
}
