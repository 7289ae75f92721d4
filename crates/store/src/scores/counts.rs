//! The additive counts behind corpus scores, which are most of a column's memory.

use std::ops::Range;

/// Nearly all counts are small whole numbers. The first that is not widens them all.
#[derive(Clone, Debug)]
pub(crate) enum Counts {
    Small(Vec<u16>),
    Any(Vec<f32>),
}

impl Default for Counts {
    fn default() -> Self {
        Counts::Small(Vec::new())
    }
}

impl Counts {
    pub fn with_capacity(counts: usize) -> Self {
        Counts::Small(Vec::with_capacity(counts))
    }

    pub fn len(&self) -> usize {
        match self {
            Counts::Small(counts) => counts.len(),
            Counts::Any(counts) => counts.len(),
        }
    }

    pub fn get(&self, places: Range<usize>) -> impl Iterator<Item = f32> + Clone {
        places.map(|place| match self {
            Counts::Small(counts) => counts[place].into(),
            Counts::Any(counts) => counts[place],
        })
    }

    pub fn add_to(&self, places: Range<usize>, sums: &mut [f64]) {
        fn add<T: Copy + Into<f64>>(counts: &[T], sums: &mut [f64]) {
            sums.iter_mut().zip(counts).for_each(|(sum, &count)| *sum += count.into());
        }
        match self {
            Counts::Small(counts) => add(&counts[places], sums),
            Counts::Any(counts) => add(&counts[places], sums),
        }
    }

    pub fn extend(&mut self, more: impl Iterator<Item = f32> + Clone) {
        let fits = |all: bool, count: f32| all & (f32::from(count as u16) == count);
        match self {
            Counts::Small(counts) if more.clone().fold(true, fits) => {
                counts.extend(more.map(|count| count as u16))
            }
            Counts::Small(counts) => {
                let mut all = Vec::with_capacity(counts.capacity());
                all.extend(counts.iter().copied().map(f32::from).chain(more));
                *self = Counts::Any(all);
            }
            Counts::Any(counts) => counts.extend(more),
        }
    }

    /// Appends zeros up to `length`.
    pub fn pad_to(&mut self, length: usize) {
        if self.len() < length {
            self.extend((self.len()..length).map(|_| 0.0));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_count_is_rounded() {
        for odd in [2.5, 65_536.0, -1.0] {
            let mut counts = Counts::default();
            counts.extend([65_535.0, odd, 3.0].into_iter());
            counts.pad_to(4);
            assert_eq!(Vec::from_iter(counts.get(0..4)), [65_535.0, odd, 3.0, 0.0]);
        }
    }
}
