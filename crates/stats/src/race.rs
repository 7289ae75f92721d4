//! Finding the best of several entrants, dropping each as soon as another is clearly better.

use statrs::distribution::{ContinuousCDF, Normal};

use crate::gate::{MAX_MISSING, too_many_missing};

const FIRST_LOOK: usize = 10;
/// Each look has this many times the units of the one before.
const GROWTH: f64 = 1.15;
/// Each entrant is held against this many of the best.
const RIVALS: usize = 5;
/// Under a budget, each stage starts with at most this share of the last one's entrants.
const KEPT: f64 = 2.0 / 3.0;

/// A race on units that come in random order. Higher scores are better.
pub struct Race {
    /// For each entrant, its score on each unit until it left.
    scores: Vec<Vec<Option<f64>>>,
    exits: Vec<Option<Exit>>,
    units: usize,
    seen: usize,
    next_look: usize,
    threshold: f64,
}

/// Why an entrant left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Another is clearly better.
    Beaten,
    /// It was behind when the budget called for fewer entrants.
    Cut,
}

impl Race {
    /// `alpha` is the chance that the best entrant is ever found to be beaten.
    pub fn new(entrants: usize, units: usize, alpha: f64) -> Race {
        let looks = std::iter::successors(Some(FIRST_LOOK), |&look| Some(after(look)));
        // Neighbouring looks see nearly the same units, so two count as one.
        let tests =
            entrants as f64 * (looks.take_while(|&look| look < units).count() as f64 / 2.0 + 1.0);
        Race {
            scores: vec![Vec::new(); entrants],
            exits: vec![None; entrants],
            threshold: Normal::standard().inverse_cdf(1.0 - alpha / tests),
            next_look: FIRST_LOOK,
            seen: 0,
            units,
        }
    }

    /// Takes each entrant's score on the next unit.
    pub fn push(&mut self, scores: &[Option<f64>]) {
        for (entrant, score) in
            scores.iter().enumerate().filter(|(entrant, _)| self.exits[*entrant].is_none())
        {
            self.scores[entrant].push(*score);
        }
        self.seen += 1;
        if self.seen == self.next_look || self.seen == self.units {
            self.look();
            self.next_look = after(self.next_look);
        }
    }

    /// Keeps only the best `most`.
    pub fn cut(&mut self, most: usize) {
        self.look();
        for entrant in self.standings().into_iter().skip(most) {
            self.exits[entrant] = Some(Exit::Cut);
        }
    }

    /// How many entrants each stage under a budget starts with, from `entrants` down to two.
    pub fn stages(entrants: usize) -> impl Iterator<Item = usize> {
        let fewer = |&left: &usize| {
            (left > 2).then(|| ((left as f64 * KEPT).ceil() as usize).clamp(2, left - 1))
        };
        std::iter::successors(Some(entrants), fewer)
    }

    pub fn exit(&self, entrant: usize) -> Option<Exit> {
        self.exits[entrant]
    }

    pub fn entrants_left(&self) -> usize {
        self.exits.iter().filter(|exit| exit.is_none()).count()
    }

    /// Those that are left, best first. One that lacks many scores comes last, since they may be its worst.
    pub fn standings(&self) -> Vec<usize> {
        let standing = |entrant: usize| {
            let scores = self.scores[entrant].iter().flatten();
            let mean = scores.clone().sum::<f64>() / scores.count().max(1) as f64;
            (entrant, self.lacks_scores(entrant), mean)
        };
        let mut left = Vec::from_iter(
            (0..self.exits.len()).filter(|&entrant| self.exits[entrant].is_none()).map(standing),
        );
        left.sort_by(|a, b| a.1.cmp(&b.1).then(b.2.total_cmp(&a.2)));
        left.into_iter().map(|(entrant, ..)| entrant).collect()
    }

    /// Whether any entrant has a score.
    pub fn has_scores(&self) -> bool {
        self.scores.iter().flatten().any(Option::is_some)
    }

    fn look(&mut self) {
        let standings = self.standings();
        let rivals = Vec::from_iter(
            standings.iter().copied().take(RIVALS).filter(|&rival| !self.lacks_scores(rival)),
        );
        for (place, &entrant) in standings.iter().enumerate() {
            if rivals.iter().take(place).any(|&rival| self.lead(rival, entrant) > self.threshold) {
                self.exits[entrant] = Some(Exit::Beaten);
            }
        }
    }

    /// The sum of the paired differences over the root of the sum of their squares. No estimate of
    /// their spread can make a few lucky units look certain.
    fn lead(&self, ahead: usize, behind: usize) -> f64 {
        let pairs = self.scores[ahead].iter().zip(&self.scores[behind]);
        let differences = pairs.filter_map(|(first, second)| Some((*first)? - (*second)?));
        let (sum, squares) =
            differences.fold((0.0, 0.0), |(sum, squares), gap| (sum + gap, squares + gap * gap));
        if squares > 0.0 { sum / f64::sqrt(squares) } else { 0.0 }
    }

    /// Units that nobody scored, as where the metric does not apply, are not missed.
    pub fn lacks_scores(&self, entrant: usize) -> bool {
        let scored = |scores: &Vec<Option<f64>>| scores.iter().flatten().count();
        let most = self.scores.iter().map(scored).max().unwrap_or(0);
        let ours = scored(&self.scores[entrant]);
        ours == 0 || too_many_missing(most - ours, most, MAX_MISSING)
    }
}

fn after(look: usize) -> usize {
    (look as f64 * GROWTH).ceil() as usize
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::random::generator;

    fn raced(rates: &[f64], units: usize, seed: u64) -> Race {
        let (mut race, mut random) = (Race::new(rates.len(), units, 0.05), generator(seed));
        while race.seen < units && race.entrants_left() > 1 {
            race.push(&Vec::from_iter(
                rates.iter().map(|&rate| Some(random.random_bool(rate).into())),
            ));
        }
        race
    }

    #[test]
    fn equal_entrants_are_seldom_told_apart() {
        for entrants in [2, 3, 10] {
            let races =
                Vec::from_iter((0..1000).map(|seed| raced(&vec![0.6; entrants], 400, seed)));
            assert!(races.iter().filter(|race| race.entrants_left() == 1).count() <= 50);
            assert!(races.iter().filter(|race| race.exit(0).is_some()).count() <= 50);
        }
    }

    #[test]
    fn a_clear_winner_is_found_on_a_fraction_of_the_units() {
        for seed in 0..50 {
            let race = raced(&[0.5, 0.8, 0.55], 5000, seed);
            assert_eq!(race.standings(), [1]);
            assert!(race.seen < 500);
        }
    }

    #[test]
    fn an_entrant_that_fails_on_its_hard_units_does_not_win() {
        let mut race = Race::new(2, 200, 0.05);
        for unit in 0..200 {
            race.push(&[(unit % 2 == 0).then_some(1.0), Some(f64::from(unit % 4 != 0))]);
        }
        assert_eq!(race.standings(), [1, 0]);
    }
}
