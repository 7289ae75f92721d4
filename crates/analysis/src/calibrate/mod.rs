//! A metric's scores against people's labels.

mod people;
mod reviews;

use std::collections::BTreeMap;
use std::path::PathBuf;

use evalpipe_core::{Description, Error, Result, round};
use evalpipe_stats::{Agreement, Estimate, Kind, agreement, corrected_mean, estimate};
use serde::Serialize;

use crate::scored_run::ScoredRun;

pub use self::people::People;
pub use self::reviews::Reviews;

/// The most rows or columns of the confusion table.
const MOST_CLASSES: usize = 11;
const BINS: usize = 5;
/// Every pair is compared, so a longer list is cut.
const MOST_REVIEWERS: usize = 20;

#[derive(Debug, Serialize)]
pub struct Calibration {
    pub run: String,
    pub metric: String,
    #[serde(flatten)]
    pub agreement: Agreement,
    /// The metric's own mean over all rows.
    pub judge_mean: Option<f64>,
    /// The mean that people would give all rows. `None` without labels that were drawn at random.
    pub corrected: Option<Estimate>,
    pub reviewers: Vec<ReviewerPair>,
    pub confusion: Confusion,
    pub disagreements: Vec<Disagreement>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct ReviewerPair {
    pub reviewers: [String; 2],
    #[serde(flatten)]
    pub agreement: Agreement,
}

#[derive(Debug, Serialize)]
pub struct Confusion {
    pub human: Vec<String>,
    pub judge: Vec<String>,
    /// By people's class, then the judge's.
    pub counts: Vec<Vec<usize>>,
}

#[derive(Debug, Serialize)]
pub struct Disagreement {
    pub id: String,
    /// From 0.
    pub row: usize,
    pub human: f64,
    pub judge: f64,
    pub query: Option<String>,
    pub response: Option<String>,
    pub reason: Option<String>,
    pub comments: Vec<String>,
    pub labels: Vec<ReviewerLabel>,
}

/// What one reviewer made of a row, in the metric's units.
#[derive(Debug, Serialize)]
pub struct ReviewerLabel {
    pub reviewer: String,
    pub value: f64,
    pub comments: Vec<String>,
}

/// A judge's new prompt, and how it did on labels that it did not see.
#[derive(Debug, Serialize)]
pub struct Improvement {
    pub prompt: PathBuf,
    pub criteria: Vec<String>,
    /// The ids of the rows that the model studied, of which the first few are the examples.
    pub studied: Vec<String>,
    /// The ids of the held-out rows that both prompts scored.
    pub tested: Vec<String>,
    /// Held-out rows that the new prompt gave no score.
    pub errors: usize,
    pub before: Agreement,
    pub after: Agreement,
    /// Of a paired test on the distances from people's labels.
    pub p: Option<f64>,
    /// Kappa rose, the distances fell by more than chance explains, and hardly a row failed.
    pub is_better: bool,
}

/// A row that has both a label and a score.
#[derive(Clone, Copy)]
pub struct Pair {
    pub row: usize,
    pub human: f64,
    pub judge: f64,
}

/// `listed` is how many of the largest disagreements to give.
pub fn calibrate(
    side: &ScoredRun,
    metric: &str,
    people: &People,
    listed: usize,
) -> Result<Calibration> {
    let (about, column) = side.require_metric(metric)?;
    let (summary, mut notes) = (&side.run.summary, people.notes.clone());
    let (human, judge) =
        (people.means(side.table.rows()), Vec::from_iter(column.scores()?.values()));
    let found = agreement(&human, &judge, summary.data.seed).ok_or_else(|| {
        Error::Input(format!("no row has both a label and a numeric score for `{metric}`"))
    })?;
    let is_random = |row| people.random.as_ref().is_none_or(|random| random.contains(&row));
    let drawn = human.iter().enumerate().map(|(row, label)| label.filter(|_| is_random(row)));
    let corrected = corrected(&about.description, Vec::from_iter(drawn), &judge);

    let mut pairs = pairs(&human, &judge);
    let humans = Vec::from_iter(pairs.iter().map(|pair| pair.human));
    let judges = Vec::from_iter(pairs.iter().map(|pair| pair.judge));
    let confusion = confusion(&humans, &judges);
    let share_units = match about.description.scale {
        Some(scale) if people.are_words => scale.contains(0.0) && scale.width() == 1.0,
        Some(scale) => humans.iter().all(|&label| scale.contains(label)),
        None => people.random.is_none(),
    };
    if !share_units {
        notes.push(format!(
            "the labels are not on the scale of `{metric}`, so read the rank correlations, not kappa"
        ));
    }
    if let Some(column) = &summary.data.cluster_by {
        notes.push(format!("these intervals treat rows as independent, whatever their `{column}`"));
    }
    let units = |values: &[f64]| if share_units { (0.0, 1.0) } else { standard_units(values) };
    let ((human_mean, human_spread), (judge_mean, judge_spread)) = (units(&humans), units(&judges));
    let gap = |pair: &Pair| {
        ((pair.human - human_mean) / human_spread - (pair.judge - judge_mean) / judge_spread).abs()
    };
    pairs.retain(|pair| gap(pair) > 1e-9);
    pairs.sort_by(|a, b| gap(b).total_cmp(&gap(a)));
    pairs.truncate(listed);
    let rows = side.run.rows(&side.table, pairs.iter().map(|pair| pair.row))?;
    let disagreements = pairs.iter().zip(&rows).map(|(pair, row)| Disagreement {
        id: side.table.ids.value(pair.row).to_owned(),
        row: pair.row,
        human: pair.human,
        judge: pair.judge,
        query: row.exchange().0,
        response: row.exchange().1,
        reason: row.get(&format!("{metric}_reason")).map(|cell| cell.as_str().to_owned()),
        comments: people.comments_on(pair.row).map(|(_, comment)| comment.clone()).collect(),
        labels: labels_of(people, pair.row),
    });
    Ok(Calibration {
        run: summary.id.clone(),
        metric: metric.to_owned(),
        agreement: found,
        judge_mean: about.figures.mean,
        corrected,
        reviewers: between_reviewers(people, summary.data.seed),
        confusion,
        disagreements: disagreements.collect(),
        notes,
    })
}

/// Equal labels have no spread to make an interval from, so theirs is that of a mean on the scale.
fn corrected(
    description: &Description,
    human: Vec<Option<f64>>,
    judge: &[Option<f64>],
) -> Option<Estimate> {
    let mut found = corrected_mean(&human, judge)?;
    if found.ci.is_some_and(|ci| ci.0 == ci.1) {
        let kind = Kind::infer(human.iter().flatten().copied(), crate::scale(description));
        found.ci = estimate(&human, kind, None).and_then(|plain| plain.ci).filter(|ci| ci.0 < ci.1);
    }
    Some(found)
}

fn labels_of(people: &People, row: usize) -> Vec<ReviewerLabel> {
    let label = |(reviewer, labels): (&String, &BTreeMap<usize, f64>)| {
        let comments = people.comments_on(row).filter(|(author, _)| author == reviewer);
        Some(ReviewerLabel {
            reviewer: reviewer.clone(),
            value: *labels.get(&row)?,
            comments: comments.map(|(_, comment)| comment.clone()).collect(),
        })
    };
    people.reviewers.iter().filter_map(label).collect()
}

pub fn pairs(human: &[Option<f64>], judge: &[Option<f64>]) -> Vec<Pair> {
    let pair = |row: usize| Some(Pair { row, human: human[row]?, judge: judge[row]? });
    (0..human.len()).filter_map(pair).collect()
}

/// The mean, and a standard deviation that is safe to divide by.
fn standard_units(values: &[f64]) -> (f64, f64) {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    (mean, (squares / values.len() as f64).sqrt().max(1e-9))
}

fn between_reviewers(people: &People, seed: u64) -> Vec<ReviewerPair> {
    let reviewers = Vec::from_iter(people.reviewers.iter().take(MOST_REVIEWERS));
    let mut pairs = Vec::new();
    for (position, (name, labels)) in reviewers.iter().enumerate() {
        for (other, others) in &reviewers[position + 1..] {
            let both = labels.iter().map(|(row, rating)| (Some(*rating), others.get(row).copied()));
            let (ours, theirs): (Vec<_>, Vec<_>) = both.unzip();
            let reviewers = [name.to_string(), other.to_string()];
            let found = agreement(&ours, &theirs, seed);
            pairs.extend(found.map(|agreement| ReviewerPair { reviewers, agreement }));
        }
    }
    pairs
}

fn confusion(humans: &[f64], judges: &[f64]) -> Confusion {
    let ((human, rows), (judge, columns)) = (classes(humans), classes(judges));
    let mut counts = vec![vec![0; judge.len()]; human.len()];
    rows.into_iter().zip(columns).for_each(|(row, column)| counts[row][column] += 1);
    Confusion { human, judge, counts }
}

/// The classes' names, and each value's class: itself, its nearest rating, or one of equal ranges.
fn classes(values: &[f64]) -> (Vec<String>, Vec<usize>) {
    let mut distinct = values.to_vec();
    distinct.sort_by(f64::total_cmp);
    distinct.dedup();
    let (low, high) = (distinct[0], distinct[distinct.len() - 1]);
    let steps = high.round() - low.round();
    if (2.0..MOST_CLASSES as f64).contains(&steps) {
        let names = (0..=steps as usize).map(|step| round(low.round() + step as f64));
        let class = |value: &f64| (value.round() - low.round()) as usize;
        (names.collect(), values.iter().map(class).collect())
    } else if distinct.len() <= MOST_CLASSES {
        let class = |value: &f64| distinct.partition_point(|known| known < value);
        (distinct.iter().copied().map(round).collect(), values.iter().map(class).collect())
    } else {
        let width = (high - low) / BINS as f64;
        let names = (0..BINS).map(|bin| format!("{}+", round(low + bin as f64 * width)));
        let class = |value: &f64| (((value - low) / width) as usize).min(BINS - 1);
        (names.collect(), values.iter().map(class).collect())
    }
}
