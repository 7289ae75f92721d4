//! The runs that make up one gate's baseline, and how a run that passed changes them.
//!
//! A baseline that moved with every pass would hide a slow decline, and one that moved with every
//! better run would end on a lucky one. So it stays still, takes in the next few runs to average
//! out its own luck, and moves only on a gain that is beyond doubt.

use serde::{Deserialize, Serialize};

use super::drop::LARGE_DROP;
use super::evidence::{Cells, DropGate, Evidence};
use super::permutation::adjusted_p;
use crate::basics::Groups;

const MOST_POOLED: usize = 8;
/// A large dataset has little luck to average out, and each pooled run is read in every later one.
const MOST_POOLED_ROWS: usize = 200_000;
/// A run that is worse with a smaller p is no second sample of the baseline.
const DROP_P: f64 = 0.01;
/// A run that is better with a smaller p may be the start of a gain.
const RISING_P: f64 = 0.1;
/// So many better runs in a row are a gain.
const RISING_RUNS: usize = 4;
/// So is a p this small, divided by the number of runs pooled, since a full pool meets many runs.
const GAIN_P: f64 = 0.002;
/// So is this p where no row varied but by getting better: three rows once, or two rows twice.
const CONSISTENT_GAIN_P: f64 = 0.14;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pool<Id> {
    /// Oldest first.
    pub runs: Vec<Id>,
    /// The latest runs, if each looked better than the pool. They are not part of the baseline.
    #[serde(default = "Vec::new", skip_serializing_if = "Vec::is_empty")]
    pub rising: Vec<Id>,
    /// The latest run, if it was worse wherever it changed. It joins once the next shows that to be a fluke.
    #[serde(default = "Option::default", skip_serializing_if = "Option::is_none")]
    pub falling: Option<Id>,
}

/// How some runs differ from a pool.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shift {
    /// The worsening as a share of the scale. Negative for a gain.
    drop: f64,
    /// One-sided, in the direction of the change.
    p: f64,
    is_consistent: bool,
    has_lasting_loss: bool,
}

impl Shift {
    /// `None` when too few rows pair.
    pub fn of(gate: &DropGate, groups: Groups, seed: u64) -> Option<Shift> {
        let mut evidence = Evidence::gather(gate, groups, seed);
        let drop = evidence.drop.filter(|_| !evidence.has_too_many_unpaired())?;
        let has_lasting_loss = evidence.has_lasting_loss();
        if drop < 0.0 {
            for loss in evidence.cells.values_mut().flatten() {
                *loss = -*loss;
            }
        }
        let p_of =
            |cells: &Cells| adjusted_p(&[cells], &[drop != 0.0], 1.0, seed)[0].unwrap_or(1.0);
        let mut p = p_of(&evidence.cells);
        // A gain must hold across rows too, or each reshuffle would move the baseline.
        if drop < 0.0 && p <= RISING_P && evidence.has_clear_gain() {
            p = p.max(p_of(&evidence.averaged_cells()));
        }
        let drop = if drop == 0.0 { 0.0 } else { drop / evidence.span };
        Some(Shift { drop, p, is_consistent: evidence.is_consistent(), has_lasting_loss })
    }
}

impl<Id: Clone> Pool<Id> {
    pub fn of(run: Id) -> Self {
        Pool { runs: vec![run], rising: Vec::new(), falling: None }
    }

    /// How many runs of this size a pool takes.
    pub fn capacity(rows: usize) -> usize {
        (MOST_POOLED_ROWS / rows.max(1)).clamp(1, MOST_POOLED)
    }

    /// The size to give [`crate::Policy::for_night`], for a pool of this many runs of these rows.
    pub fn size_while_growing(runs: usize, rows: usize) -> Option<usize> {
        (Self::capacity(rows) == MOST_POOLED).then_some(runs.min(MOST_POOLED))
    }

    /// Takes in a run that passed, and says whether the baseline moved to it.
    ///
    /// `shift` compares the pool with the run, together with the earlier runs that it is given.
    /// `has_room` says whether the run may join the pool.
    pub fn advance<E>(
        &mut self,
        run: Id,
        mut has_room: bool,
        mut shift: impl FnMut(&[Id]) -> Result<Option<Shift>, E>,
    ) -> Result<bool, E> {
        let mut rising = std::mem::take(&mut self.rising);
        let Some(alone) = shift(&[])? else { return Ok(false) };
        let fluke = match self.falling.take() {
            Some(earlier) => shift(std::slice::from_ref(&earlier))?
                .filter(|both| !both.has_lasting_loss)
                .map(|_| earlier),
            None => None,
        };
        if let Some(earlier) = fluke.filter(|_| has_room && self.runs.len() < MOST_POOLED) {
            self.runs.push(earlier);
            has_room = self.runs.len() < MOST_POOLED;
        }
        if alone.drop >= 0.0 || !(alone.p <= RISING_P || alone.is_consistent) {
            let is_worse = alone.drop >= LARGE_DROP || (alone.drop > 0.0 && alone.p <= DROP_P);
            match (has_room && !is_worse, alone.drop > 0.0 && alone.is_consistent) {
                (true, true) => self.falling = Some(run),
                (true, false) => self.runs.push(run),
                (false, _) => {}
            }
            return Ok(false);
        }
        let together = if rising.is_empty() { Some(alone) } else { shift(&rising)? };
        let is_proven = together.is_some_and(|shift| {
            shift.p <= GAIN_P / self.runs.len() as f64
                || (shift.is_consistent && shift.p <= CONSISTENT_GAIN_P)
        });
        rising.push(run);
        if is_proven || rising.len() >= RISING_RUNS {
            self.runs = rising;
            return Ok(true);
        }
        self.rising = rising;
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(shifts: &[(f64, f64)]) -> Pool<usize> {
        let mut pool = Pool::of(0);
        for (run, &(drop, p)) in (1..).zip(shifts) {
            let shift = |_: &[usize]| {
                Ok::<_, ()>(Some(Shift { drop, p, is_consistent: false, has_lasting_loss: true }))
            };
            pool.advance(run, pool.runs.len() < 3, shift).unwrap();
        }
        pool
    }

    #[test]
    fn like_runs_join_until_it_is_full_and_worse_ones_never() {
        assert_eq!(
            after(&[(0.0, 1.0), (0.05, 0.001), (0.3, 0.2), (0.01, 0.3), (0.0, 1.0)]).runs,
            [0, 1, 4]
        );
    }

    #[test]
    fn it_moves_on_a_proven_gain_or_a_lasting_one_but_not_on_a_lucky_run() {
        assert_eq!(after(&[(-0.2, 0.0001)]).runs, [1]);
        assert_eq!(after(&[(-0.05, 0.05); 4]).runs, [1, 2, 3, 4]);
        assert_eq!(
            after(&[(-0.05, 0.05), (0.0, 1.0)]),
            Pool { runs: vec![0, 2], rising: vec![], falling: None }
        );
    }
}
