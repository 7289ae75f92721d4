//! A judge's scores against people's labels.

use serde::{Deserialize, Serialize};

use crate::basics::{Interval, Units, add, covariance, mean, variance};
use crate::bootstrap::Bootstrap;
use crate::estimate::Estimate;

/// Over the rows that have both scores. A measure is `None` where it is undefined.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Agreement {
    pub n: usize,
    pub spearman: Option<f64>,
    /// Kendall's tau-b.
    pub kendall: Option<f64>,
    /// Quadratic weighted kappa.
    pub kappa: Option<f64>,
    pub kappa_ci: Option<Interval>,
    /// The judge's mean less the people's.
    pub mean_difference: f64,
}

/// `None` when no row has both scores. It also serves to compare two people.
pub fn agreement(human: &[Option<f64>], judge: &[Option<f64>], seed: u64) -> Option<Agreement> {
    let (human, judge) = labelled(human, judge);
    // Moments about a value that occurs lose no digits, and are exact for equal scores.
    let origin = *human.first()?;
    let mut totals = [0.0; 5];
    let mut bootstrap = Bootstrap::new(&Units::new(0..human.len(), None), totals.len(), seed);
    for (row, (y, f)) in human.iter().zip(&judge).enumerate() {
        let (y, f) = (y - origin, f - origin);
        let moments = [1.0, y, f, y * y + f * f, (y - f).powi(2)];
        add(&mut totals, &moments);
        add(bootstrap.sums_of(row), &moments);
    }
    let (human_ranks, judge_ranks) = (ranks(&human), ranks(&judge));
    let spreads = (variance(&human_ranks) * variance(&judge_ranks)).sqrt();
    Some(Agreement {
        n: human.len(),
        spearman: correlation(covariance(&human_ranks, &judge_ranks), spreads),
        kendall: kendall(&human_ranks, &judge_ranks),
        kappa: kappa(&totals),
        // Without a disagreement every resample is alike, which is no certainty.
        kappa_ci: bootstrap.interval(kappa).filter(|ci| ci.0 < ci.1),
        mean_difference: mean(&judge) - mean(&human),
    })
}

/// PPI++: the mean that people would give all rows, from their labels on a random sample and the
/// judge's scores on all. Rows that the judge did not score are left out. `n` counts the labels.
pub fn corrected_mean(human: &[Option<f64>], judge: &[Option<f64>]) -> Option<Estimate> {
    let unlabelled = human.iter().zip(judge).filter(|(label, _)| label.is_none());
    let others: Vec<f64> = unlabelled.filter_map(|(_, score)| *score).collect();
    let (labels, scores) = labelled(human, judge);
    let n = labels.len();
    if n == 0 {
        return None;
    }
    let pooled = variance(&[&scores[..], &others].concat());
    let (mut weight, mut shift, mut shift_variance) = (0.0, 0.0, 0.0);
    if n > 1 && others.len() > 1 && pooled > 0.0 {
        let ratio = n as f64 / others.len() as f64;
        weight = (covariance(&labels, &scores) / ((1.0 + ratio) * pooled)).clamp(0.0, 1.0);
        shift = weight * (mean(&others) - mean(&scores));
        shift_variance = weight * weight * variance(&others) / others.len() as f64;
    }
    let residuals: Vec<f64> = labels.iter().zip(&scores).map(|(y, f)| y - weight * f).collect();
    let center = mean(&labels) + shift;
    let ci = Interval::student(center, variance(&residuals) / n as f64 + shift_variance, n);
    Some(Estimate { mean: center, ci, n })
}

fn labelled(human: &[Option<f64>], judge: &[Option<f64>]) -> (Vec<f64>, Vec<f64>) {
    human.iter().zip(judge).filter_map(|(human, judge)| human.zip(*judge)).unzip()
}

fn correlation(numerator: f64, denominator: f64) -> Option<f64> {
    (denominator > 0.0).then(|| (numerator / denominator).clamp(-1.0, 1.0))
}

fn kappa(moments: &[f64]) -> Option<f64> {
    let &[rows, human, judge, squares, disagreement] = moments else { return None };
    let by_chance = squares - 2.0 * human * judge / rows;
    (by_chance > 1e-12 * squares).then(|| 1.0 - disagreement / by_chance)
}

/// Equal values share their average rank.
fn ranks(values: &[f64]) -> Vec<f64> {
    let mut order: Vec<usize> = (0..values.len()).collect();
    order.sort_unstable_by(|&left, &right| values[left].total_cmp(&values[right]));
    let (mut ranks, mut below) = (vec![0.0; values.len()], 0);
    for ties in order.chunk_by(|&left, &right| values[left] == values[right]) {
        let rank = below as f64 + (ties.len() + 1) as f64 / 2.0;
        ties.iter().for_each(|&row| ranks[row] = rank);
        below += ties.len();
    }
    ranks
}

/// Knight's method: once rows are sorted by one score, discordant pairs are the other's inversions.
fn kendall(left: &[f64], right: &[f64]) -> Option<f64> {
    let mut rows: Vec<(f64, f64)> = left.iter().copied().zip(right.iter().copied()).collect();
    rows.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
    let (left, mut right): (Vec<f64>, Vec<f64>) = rows.iter().copied().unzip();
    let discordant = sort_counting_inversions(&mut right, &mut Vec::new()) as f64;
    let untied_left = pairs(rows.len()) - tied_pairs(&left);
    let untied_right = pairs(rows.len()) - tied_pairs(&right);
    let untied = untied_left - tied_pairs(&right) + tied_pairs(&rows);
    correlation(untied - 2.0 * discordant, (untied_left * untied_right).sqrt())
}

fn pairs(count: usize) -> f64 {
    count as f64 * (count as f64 - 1.0) / 2.0
}

fn tied_pairs<T: PartialEq>(sorted: &[T]) -> f64 {
    sorted.chunk_by(T::eq).map(|ties| pairs(ties.len())).sum()
}

fn sort_counting_inversions(values: &mut [f64], merged: &mut Vec<f64>) -> u64 {
    if values.len() < 2 {
        return 0;
    }
    let (left, right) = values.split_at_mut(values.len() / 2);
    let mut inversions =
        sort_counting_inversions(left, merged) + sort_counting_inversions(right, merged);
    merged.clear();
    let mut passed = 0;
    for &value in &*left {
        while passed < right.len() && right[passed] < value {
            merged.push(right[passed]);
            passed += 1;
        }
        inversions += passed as u64;
        merged.push(value);
    }
    // What is left of the right half is already in place.
    values[..merged.len()].copy_from_slice(merged);
    inversions
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constant_scores_leave_correlations_undefined() {
        let found = agreement(&[Some(0.1); 7], &[Some(0.1); 7], 0).unwrap();
        assert_eq!([found.spearman, found.kendall, found.kappa], [None; 3]);
        assert_eq!(found.kappa_ci, None);
        assert_eq!(agreement(&[Some(1.0), None], &[None, Some(1.0)], 0), None);
    }

    #[test]
    fn a_constant_judge_or_no_other_rows_leave_the_labels_alone() {
        let labels = [Some(1.0), Some(2.0), Some(4.0), None, None];
        let alone = crate::estimate(&labels.to_vec(), crate::Kind::Continuous, None);
        assert_eq!(corrected_mean(&labels, &[Some(0.3); 5]), alone);
        assert_eq!(corrected_mean(&labels, &labels), alone);
    }
}
