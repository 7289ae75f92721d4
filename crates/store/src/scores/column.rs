//! One score of consecutive rows, in memory.

use std::ops::Range;

use super::counts::Counts;

#[derive(Clone, Debug, Default)]
pub struct ScoreColumn {
    pub states: Vec<State>,
    /// Meaningful only where the state is `Number`; read them with [`ScoreColumn::get`].
    pub(crate) numbers: Vec<f64>,
    /// `width` additive counts for each row.
    pub(crate) counts: Counts,
    pub(crate) width: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum State {
    Number = 0,
    Label = 1,
    Skipped = 2,
    Failed = 3,
    /// See [`evalpipe_core::Outcome::Withheld`].
    Withheld = 4,
}

impl ScoreColumn {
    pub(crate) fn with_capacity(rows: usize, width: usize) -> Self {
        let (states, numbers) = (Vec::with_capacity(rows), Vec::with_capacity(rows));
        ScoreColumn { states, numbers, counts: Counts::with_capacity(rows * width), width }
    }

    pub fn push_number(&mut self, number: f64, counts: &[f64]) {
        // The width is learnt from the first row that has counts.
        if self.width == 0 && !counts.is_empty() {
            self.width = counts.len();
            self.counts.pad_to(self.states.len() * self.width);
        }
        if self.width > 0 {
            self.counts.extend(counts.iter().take(self.width).map(|&count| count as f32));
        }
        self.push(State::Number, number);
    }

    pub fn push_state(&mut self, state: State) {
        self.push(state, 0.0);
    }

    #[inline]
    pub fn get(&self, row: usize) -> Option<f64> {
        (self.states[row] == State::Number).then(|| self.numbers[row])
    }

    pub fn values(&self) -> impl Iterator<Item = Option<f64>> + Clone {
        (0..self.states.len()).map(|row| self.get(row))
    }

    /// Adds the row's counts, which are zeros where it has no score.
    pub fn add_counts(&self, row: usize, sums: &mut [f64]) {
        self.counts.add_to(row * self.width..(row + 1) * self.width, sums);
    }

    /// How many counts each row has.
    pub fn width(&self) -> usize {
        self.width
    }

    /// For a scratch file: the states, the numbers, then the counts.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.states.len() * (9 + 4 * self.width));
        bytes.extend(self.states.iter().map(|&state| state as u8));
        bytes.extend(self.numbers.iter().flat_map(|number| number.to_le_bytes()));
        bytes.extend(self.counts.get(0..self.counts.len()).flat_map(f32::to_le_bytes));
        bytes
    }

    /// As the store keeps it: the states and numbers, and `width` counts for each row.
    pub(crate) fn to_frames(&self, width: usize) -> [Vec<u8>; 2] {
        let mut scores = self.to_bytes();
        let mut counts = scores.split_off(9 * self.states.len());
        // A batch in which no row has counts.
        counts.resize(4 * width * self.states.len(), 0);
        [scores, counts]
    }

    pub fn from_bytes(bytes: &[u8], rows: usize) -> Self {
        let (states, rest) = bytes.split_at(rows);
        let (numbers, counts) = rest.split_at(8 * rows);
        let mut column = ScoreColumn::with_capacity(rows, counts.len() / 4 / rows.max(1));
        column.extend_from_bytes(states, numbers, counts);
        column
    }

    pub(crate) fn extend_from_bytes(&mut self, states: &[u8], numbers: &[u8], counts: &[u8]) {
        let all = [State::Number, State::Label, State::Skipped, State::Failed, State::Withheld];
        let state = |&code: &u8| all.get(usize::from(code)).copied().unwrap_or(State::Failed);
        self.states.extend(states.iter().map(state));
        self.numbers.extend(numbers.as_chunks().0.iter().copied().map(f64::from_le_bytes));
        self.counts.extend(counts.as_chunks().0.iter().copied().map(f32::from_le_bytes));
    }

    /// `other` has this column's width, or no counts at all.
    pub(crate) fn append(&mut self, other: &ScoreColumn, rows: Range<usize>) {
        self.counts.extend(other.counts.get(rows.start * other.width..rows.end * other.width));
        self.states.extend_from_slice(&other.states[rows.clone()]);
        self.numbers.extend_from_slice(&other.numbers[rows]);
        self.counts.pad_to(self.states.len() * self.width);
    }

    fn push(&mut self, state: State, number: f64) {
        self.states.push(state);
        self.numbers.push(number);
        self.counts.pad_to(self.states.len() * self.width);
    }
}

/// Whether a score is written without a decimal point.
#[inline]
pub fn is_whole(number: f64) -> bool {
    number.abs() < 9e15 && number as i64 as f64 == number
}
