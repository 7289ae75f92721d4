//! Numbers the distinct keys of one row densely, so that the rest is done with small arrays.
//!
//! A general hash map spends most of its time here on mispredicted branches: whether a word is new
//! is a coin toss. This table stays sparse and takes the same path for new and known keys.

use std::hash::BuildHasher;
use std::hint::select_unpredictable;

/// The number that no key has.
pub(crate) const ABSENT: u32 = 0;

pub(crate) trait Key: Copy + Default + Eq {
    fn halves(self) -> (u64, u64);
}

impl Key for u64 {
    fn halves(self) -> (u64, u64) {
        (self, 0)
    }
}

impl Key for u128 {
    fn halves(self) -> (u64, u64) {
        (self as u64, (self >> 64) as u64)
    }
}

pub(crate) struct Table<K> {
    slots: Vec<u32>,
    keys: Vec<K>,
    next: u32,
    /// Random, so that no text can be written to collide. The numbers do not depend on it.
    seeds: (u64, u64),
}

impl<K> Default for Table<K> {
    fn default() -> Self {
        let random = foldhash::quality::RandomState::default();
        let seeds = (random.hash_one(0), random.hash_one(1));
        Table { slots: Vec::new(), keys: Vec::new(), next: 1, seeds }
    }
}

impl<K: Key> Table<K> {
    /// Forgets every key, and makes room for `capacity` new ones.
    pub fn reset(&mut self, capacity: usize) {
        self.reset_above(0, capacity);
    }

    /// The same, leaving the numbers up to `reserved` to the caller.
    pub fn reset_above(&mut self, reserved: usize, capacity: usize) {
        let sparseness = if capacity < 4096 { 8 } else { 2 };
        self.slots.clear();
        self.slots.resize(((capacity + 1) * sparseness).next_power_of_two(), ABSENT);
        if self.keys.len() < reserved + capacity + 2 {
            self.keys.resize(reserved + capacity + 2, K::default());
        }
        self.next = reserved as u32 + 1;
    }

    /// One more than the highest number given.
    pub fn bound(&self) -> usize {
        self.next as usize
    }

    #[inline(always)]
    pub fn insert(&mut self, key: K) -> u32 {
        let (slot, known) = self.probe(key);
        let id = select_unpredictable(known == ABSENT, self.next, known);
        self.slots[slot] = id;
        self.keys[self.next as usize] = key;
        self.next += u32::from(known == ABSENT);
        id
    }

    #[inline(always)]
    pub fn find(&self, key: K) -> u32 {
        self.probe(key).1
    }

    #[inline(always)]
    fn probe(&self, key: K) -> (usize, u32) {
        let (low, high) = key.halves();
        let product = u128::from(low ^ self.seeds.0) * u128::from(high ^ self.seeds.1);
        let folded = (product >> 64) as u64 ^ product as u64;
        let mut slot = (folded.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize;
        loop {
            slot &= self.slots.len() - 1;
            let id = self.slots[slot];
            // One branch for "empty or equal", which is nearly always taken.
            let (other_low, other_high) = self.keys[id as usize].halves();
            let difference = (other_low ^ low) | (other_high ^ high);
            if difference.min(u64::from(id)) == 0 {
                return (slot, id);
            }
            slot += 1;
        }
    }
}
