//! Longest common subsequences, a machine word of the table at a time (Hyyrö, 2004).
//!
//! A column of the table is a bit for each token of the reference: 0 where the length grows.

use std::ops::Range;

use super::zeroed;

const BITS: usize = u64::BITS as usize;

#[derive(Default)]
pub(crate) struct Lcs {
    /// By number: where a token stands in the current block of the reference.
    positions: Vec<u64>,
    carries: Vec<bool>,
    /// By block and token of the response: the rows at which the way back leaves that column.
    exits: Vec<u64>,
    used: Vec<bool>,
    unused: Vec<u32>,
}

impl Lcs {
    pub fn length(&mut self, response: &[u32], reference: &[u32], bound: usize) -> usize {
        let positions = zeroed(&mut self.positions, bound);
        let carries = zeroed(&mut self.carries, response.len());
        let mut length = 0;
        for block in reference.chunks(BITS) {
            mark(positions, block);
            let mut column = u64::MAX;
            for (&id, carry) in response.iter().zip(&mut *carries) {
                column = advance(column, positions[id as usize], carry);
            }
            length += column.count_zeros() as usize;
            unmark(positions, block);
        }
        length
    }

    /// ROUGE-Lsum's hits: the tokens of each reference line that are in its subsequence with some
    /// line of the response. No token of the response counts twice.
    pub fn union_length<'t>(
        &mut self,
        response: &[u32],
        response_lines: &[Range<usize>],
        reference_lines: impl Iterator<Item = &'t [u32]>,
        bound: usize,
    ) -> usize {
        zeroed(&mut self.positions, bound);
        let unused = zeroed(&mut self.unused, bound);
        response.iter().for_each(|&id| unused[id as usize] += 1);
        let mut hits = 0;
        for line in reference_lines {
            self.find_exits(response, response_lines, line);
            let used = zeroed(&mut self.used, line.len());
            for columns in response_lines {
                walk_back(&self.exits, response, columns.clone(), line, used);
            }
            for (&id, &used) in line.iter().zip(&*used) {
                let unused = &mut self.unused[id as usize];
                let hit = used & (*unused > 0);
                *unused -= u32::from(hit);
                hits += usize::from(hit);
            }
        }
        hits
    }

    fn find_exits(&mut self, response: &[u32], response_lines: &[Range<usize>], line: &[u32]) {
        let carries = zeroed(&mut self.carries, response.len());
        self.exits.clear();
        for block in line.chunks(BITS) {
            mark(&mut self.positions, block);
            for columns in response_lines {
                let mut column = u64::MAX;
                let tokens = response[columns.clone()].iter().zip(&mut carries[columns.clone()]);
                self.exits.extend(tokens.map(|(&id, carry)| {
                    let matches = self.positions[id as usize];
                    column = advance(column, matches, carry);
                    matches | !column
                }));
            }
            unmark(&mut self.positions, block);
        }
    }
}

/// Marks the subsequence that rouge-score picks: a match if there is one, else up before left.
fn walk_back(
    exits: &[u64],
    response: &[u32],
    columns: Range<usize>,
    line: &[u32],
    used: &mut [bool],
) {
    let mut rows = line.len();
    for column in columns.rev() {
        let row = loop {
            let Some(last) = rows.checked_sub(1) else { return };
            let open = exits[last / BITS * response.len() + column] << (BITS - 1 - last % BITS);
            if open != 0 {
                break last - open.leading_zeros() as usize;
            }
            rows = last - last % BITS;
        };
        let matched = line[row] == response[column];
        used[row] |= matched;
        rows = row + usize::from(!matched);
    }
}

#[inline(always)]
fn advance(column: u64, matches: u64, carry: &mut bool) -> u64 {
    let sum;
    (sum, *carry) = column.carrying_add(column & matches, *carry);
    sum | (column & !matches)
}

fn mark(positions: &mut [u64], block: &[u32]) {
    block.iter().enumerate().for_each(|(bit, &id)| positions[id as usize] |= 1 << bit);
}

fn unmark(positions: &mut [u64], block: &[u32]) {
    block.iter().for_each(|&id| positions[id as usize] = 0);
}
