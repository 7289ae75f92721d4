//! TER's edit distance: the table is filled only in a beam around its diagonal, as in sacrebleu.

const BEAM: usize = 25;
const UNREACHED: u32 = u32::MAX / 2;

/// The costs within the beam, kept for the way back.
#[derive(Default)]
pub(super) struct Beam {
    /// The rows one after another.
    costs: Vec<u32>,
    rows: Vec<Span>,
}

/// The columns `first..end` of a row, which start at `offset` in the costs.
#[derive(Clone, Copy)]
struct Span {
    offset: usize,
    first: usize,
    end: usize,
}

/// Which words the cheapest edit path changes.
#[derive(Default)]
pub(super) struct Alignment {
    pub wrong_said: Vec<bool>,
    pub wrong_wanted: Vec<bool>,
    /// For each word of the reference: how many words of the response are used up to and with it.
    pub reached: Vec<usize>,
}

impl Beam {
    pub fn distance(&mut self, said: &[u32], wanted: &[u32]) -> usize {
        let columns = wanted.len() + 1;
        let slope = wanted.len() as f64 / said.len().max(1) as f64;
        let steep = slope / 2.0 > BEAM as f64;
        let beam = if steep { (slope / 2.0 + BEAM as f64).ceil() as usize } else { BEAM };
        self.costs.clear();
        self.costs.extend(0..columns as u32);
        self.rows.clear();
        let mut above = Span { offset: 0, first: 0, end: columns };
        self.rows.push(above);
        for (&word, row) in said.iter().zip(1..) {
            let diagonal = (row as f64 * slope) as usize;
            let first = diagonal.saturating_sub(beam);
            let end = if row == said.len() { columns } else { columns.min(diagonal + beam) };
            // The row above is padded as far as this one reaches, so the loop needs no checks.
            let start = first.max(1);
            let corner = self.cost(above, start - 1);
            let offset = above.offset + above.end.max(end) - above.first;
            self.costs.resize(offset + end - first, UNREACHED);
            let (earlier, current) = self.costs.split_at_mut(offset);
            let mut left = UNREACHED;
            if first == 0 {
                left = corner + 1;
                current[0] = left;
            }
            let ups = &earlier[above.offset + start - above.first..];
            let mut corner = corner;
            for ((cell, &up), &other) in
                current[start - first..].iter_mut().zip(ups).zip(&wanted[start - 1..])
            {
                left = (corner + u32::from(word != other)).min(up + 1).min(left + 1);
                *cell = left;
                corner = up;
            }
            above = Span { offset, first, end };
            self.rows.push(above);
        }
        self.cost(above, wanted.len()) as usize
    }

    /// Follows the last [`Beam::distance`] back. Of equal steps, the diagonal one wins, then dropping
    /// a word of the response.
    pub fn align(&self, said: &[u32], wanted: &[u32], alignment: &mut Alignment) {
        let Alignment { wrong_said, wrong_wanted, reached } = alignment;
        super::zeroed(wrong_said, said.len()).fill(true);
        super::zeroed(wrong_wanted, wanted.len()).fill(true);
        super::zeroed(reached, wanted.len());
        let (mut row, mut column) = (said.len(), wanted.len());
        while row > 0 && column > 0 {
            let (cost, above) = (self.cost(self.rows[row], column), self.rows[row - 1]);
            let differs = said[row - 1] != wanted[column - 1];
            if cost == self.cost(above, column - 1) + u32::from(differs) {
                reached[column - 1] = row;
                (row, column) = (row - 1, column - 1);
                (wrong_said[row], wrong_wanted[column]) = (differs, differs);
            } else if cost == self.cost(above, column) + 1 {
                row -= 1;
            } else {
                column -= 1;
                reached[column] = row;
            }
        }
    }

    fn cost(&self, row: Span, column: usize) -> u32 {
        let inside = (row.first..row.end).contains(&column);
        if inside { self.costs[row.offset + column - row.first] } else { UNREACHED }
    }
}
