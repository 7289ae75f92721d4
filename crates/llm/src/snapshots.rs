//! Which snapshots answer under a model's name now, as opposed to when a reply was cached.

use std::collections::HashMap;

/// A name that none of this many fresh replies bore has been replaced. A gateway that spreads its
/// calls over a few snapshots keeps them all current.
const RECENT_REPLIES: u64 = 64;

#[derive(Default)]
pub struct Snapshots {
    fresh_replies: u64,
    /// For each name, the number of the latest fresh reply that bore it.
    last_seen: HashMap<String, u64>,
    /// Whether cached replies wait for a fresh one to show what is current.
    pub needs_proof: bool,
}

impl Snapshots {
    pub fn saw(&mut self, name: &str) {
        self.fresh_replies += 1;
        self.last_seen.insert(name.to_owned(), self.fresh_replies);
    }

    pub fn is_current(&self, name: &str) -> bool {
        self.last_seen.get(name).is_some_and(|seen| self.fresh_replies - seen < RECENT_REPLIES)
    }

    /// Whether a cached reply of this snapshot may be used.
    pub fn allows(&self, name: &str) -> bool {
        name.is_empty() || self.is_current(name) || (self.fresh_replies == 0 && !self.needs_proof)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cached_snapshot_lasts_until_fresh_replies_bear_another() {
        let mut snapshots = Snapshots::default();
        assert!(snapshots.allows("old") && !snapshots.is_current("old"));
        snapshots.saw("old");
        snapshots.saw("new");
        assert!(snapshots.allows("old") && !snapshots.allows("older"));
        for _ in 0..RECENT_REPLIES {
            snapshots.saw("new");
        }
        assert!(snapshots.allows("new") && !snapshots.allows("old"));
    }
}
