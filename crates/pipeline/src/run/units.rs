//! The rows in the random order that a sequential test needs.

use evalpipe_engine::Data;

/// A unit is a cluster where the data has clusters, and otherwise a row.
pub(super) struct Units {
    /// The rows in the order in which they start. A unit's are together.
    pub order: Vec<usize>,
    /// For each unit, the place in `order` at which it ends.
    pub ends: Vec<usize>,
}

impl Units {
    pub fn shuffled(data: &Data) -> Units {
        let unit = |row: usize| {
            data.clusters.as_ref().map_or(row, |clusters| clusters.codes[row] as usize)
        };
        let places = evalpipe_stats::shuffled(data.rows(), data.about.seed);
        let mut order: Vec<_> = (0..data.rows()).collect();
        order.sort_by_key(|&row| places[unit(row)]);
        let is_end =
            |&end: &usize| order.get(end).is_none_or(|&next| unit(next) != unit(order[end - 1]));
        Units { ends: (1..=order.len()).filter(is_end).collect(), order }
    }

    /// Whether so many rows make whole units.
    pub fn is_end(&self, rows: usize) -> bool {
        self.ends.binary_search(&rows).is_ok()
    }

    /// The rows in the largest unit.
    pub fn largest(&self) -> usize {
        self.ends
            .iter()
            .zip([0].iter().chain(&self.ends))
            .map(|(end, start)| end - start)
            .max()
            .unwrap_or(1)
    }
}
