//! Several samples, or several models' scores, as one.

use evalpipe_core::{Name, Score, Value};
use evalpipe_llm::{CallError, RowFault};

use super::ask::row_fault;

/// One answer's scores. Empty where the judge found nothing to score.
pub(super) type Scores = Vec<Score>;

/// One model's usable samples. Without most of them, the rest would be a biased few.
pub(super) fn usable(samples: Vec<Result<Scores, RowFault>>) -> Result<Vec<Scores>, CallError> {
    let failed = samples.iter().filter(|sample| sample.is_err()).count();
    match samples.iter().find_map(|sample| sample.as_ref().err()) {
        Some(fault) if 2 * failed >= samples.len() => Err(fault.clone().into()),
        _ => Ok(samples.into_iter().flatten().collect()),
    }
}

/// Each score's mean or commonest label, with every model weighing the same, and its spread.
pub(super) fn combine(panel: &[Vec<Scores>]) -> Result<Scores, CallError> {
    let weighted = panel.iter().flat_map(|samples| {
        let scored = samples.iter().filter(|scores| !scores.is_empty());
        let weight = 1.0 / scored.clone().count() as f64;
        scored.flatten().map(move |score| (score, weight))
    });
    let mut names: Vec<&Name> = Vec::new();
    for (score, _) in weighted.clone() {
        if !names.contains(&&score.name) {
            names.push(&score.name);
        }
    }
    let (mut scores, mut details) = (Vec::new(), Vec::new());
    for name in names {
        let votes = Vec::from_iter(weighted.clone().filter(|(score, _)| score.name == *name));
        let (score, suffix, detail) = match mean(&votes) {
            Some((score, spread)) => (score, "spread", spread),
            None => {
                let (score, share) = commonest(&votes)?;
                (score, "agreement", Some(share))
            }
        };
        let suffix = match name {
            Name::Key => Some(suffix.to_owned()),
            Name::Own(name) | Name::Field(name) => Some(format!("{name}_{suffix}")),
            Name::Detail(_) => None,
        };
        details.extend(
            suffix.zip(detail).map(|(suffix, n)| Score::new(n).named(Name::Detail(suffix))),
        );
        scores.push(score);
    }
    scores.extend(details);
    Ok(scores)
}

/// The mean with the reason of the vote nearest to it, and the votes' standard deviation.
fn mean(votes: &[(&Score, f64)]) -> Option<(Score, Option<f64>)> {
    let numbers: Vec<f64> =
        votes.iter().map(|(score, _)| score.value.number()).collect::<Option<_>>()?;
    let (first, count) = (*numbers.first()?, numbers.len() as f64);
    let total: f64 = votes.iter().map(|(_, weight)| weight).sum();
    let sum: f64 = numbers.iter().zip(votes).map(|(n, (_, weight))| (n - first) * weight).sum();
    // Rounding error must not move a mean across a threshold, or off the scale.
    let mean = ((first + sum / total) * 1e12).round() / 1e12;
    let distance = |at: &usize| (numbers[*at] - mean).abs();
    let nearest = (0..votes.len()).min_by(|a, b| distance(a).total_cmp(&distance(b)))?;
    let squares: f64 = numbers.iter().map(|number| (number - mean).powi(2)).sum();
    let spread = (votes.len() > 1).then(|| (squares / (count - 1.0)).sqrt());
    Some((Score { value: mean.into(), ..votes[nearest].0.clone() }, spread))
}

/// The label with the most weight, and its share.
fn commonest(votes: &[(&Score, f64)]) -> Result<(Score, f64), CallError> {
    let support = |value: &Value| -> f64 {
        votes.iter().filter(|(score, _)| score.value == *value).map(|(_, weight)| weight).sum()
    };
    let most = votes.iter().map(|(score, _)| support(&score.value)).fold(0.0, f64::max);
    let mut leaders = votes.iter().filter(|(score, _)| support(&score.value) > most - 1e-9);
    match leaders.next() {
        Some((first, _)) if leaders.all(|(other, _)| other.value == first.value) => {
            Ok(((*first).clone(), most / votes.iter().map(|(_, weight)| weight).sum::<f64>()))
        }
        _ => Err(row_fault("the judge's answers are split evenly between labels")),
    }
}
