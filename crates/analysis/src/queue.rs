//! Choosing the rows of a review queue.

use evalpipe_core::{Description, Error, Result, Scale};
use evalpipe_store::{Form, Order, Queue, StoredColumn, new_id};
use jiff::Timestamp;
use serde::Deserialize;

use crate::scored_run::ScoredRun;

const MOST_ROWS: usize = 10_000;

#[derive(Debug, Deserialize)]
pub struct QueueOptions {
    pub metric: String,
    pub order: Order,
    pub size: usize,
    /// By default the metric's own scale, if that is a few whole numbers, and otherwise 1 to 5.
    pub form: Option<Form>,
    #[serde(default)]
    pub rubric: String,
    #[serde(default)]
    pub shows_scores: bool,
}

impl ScoredRun {
    /// A queue over the rows that the metric scored.
    pub fn queue(&self, options: QueueOptions) -> Result<Queue> {
        let QueueOptions { metric, order, size, form, rubric, shows_scores } = options;
        let (about, stored) = self.require_metric(&metric)?;
        let column = stored.scores()?;
        if !(1..=MOST_ROWS).contains(&size) {
            return Err(Error::Input(format!("a queue holds from 1 to {MOST_ROWS} rows")));
        }
        let id = new_id();
        // Shuffled first, so that rows which tie come in no particular order either.
        let seed = u64::from_str_radix(&id, 16).unwrap_or_default();
        let mut rows = evalpipe_stats::shuffled(self.table.rows(), seed);
        rows.retain(|&row| column.get(row).is_some());
        if rows.is_empty() {
            return Err(Error::Input(format!("`{metric}` has no numeric scores to check")));
        }
        let sign = if about.description.higher_is_better { -1.0 } else { 1.0 };
        let urgency = match order {
            Order::Random => None,
            Order::Worst => {
                Some(column.values().map(|value| sign * value.unwrap_or(0.0)).collect())
            }
            Order::Disagreement => Some(self.disagreement(&metric)?),
        };
        if let Some::<Vec<f64>>(urgency) = urgency {
            rows.sort_by(|&a, &b| urgency[b].total_cmp(&urgency[a]));
        }
        rows.truncate(size);

        let rated = ratings(&about.description);
        let form = form.unwrap_or(if rated.is_some() { Form::Score } else { Form::Stars });
        let choices = match form {
            Form::Thumbs => vec![0, 1],
            Form::Stars => (1..=5).collect(),
            Form::Score => rated.ok_or_else(|| {
                Error::Input(format!("`{metric}` is not a rating. Use thumbs, or 1 to 5"))
            })?,
        };
        let (run, created) = (self.run.summary.id.clone(), Timestamp::now());
        let is_blind = !shows_scores;
        Ok(Queue { id, run, metric, order, form, choices, rubric, is_blind, rows, created })
    }

    /// For each row, the spread of a panel's or several samples' scores, or else of all judges'.
    fn disagreement(&self, metric: &str) -> Result<Vec<f64>> {
        if let Some((_, spread)) = self.metric(&format!("{metric}_spread")) {
            return Ok(spread.scores()?.values().map(Option::unwrap_or_default).collect());
        }
        let judge = |name: &String| -> Option<(&Description, Scale, &StoredColumn)> {
            let (about, column) = self.metric(name).filter(|(about, _)| about.is_judged)?;
            Some((&about.description, about.description.scale?, column))
        };
        let judges: Vec<_> = self.run.summary.metrics.keys().filter_map(judge).collect();
        if judges.len() < 2 {
            return Err(Error::Input(format!(
                "judges can disagree only where there are several. Give `{metric}` a panel of \
                 `models` or several `samples`, or add another judge"
            )));
        }
        let mut ends = vec![(1.0_f64, 0.0_f64); self.table.rows()];
        for (description, scale, column) in judges {
            for ((low, high), score) in ends.iter_mut().zip(column.scores()?.values()) {
                let Some(share) = score.map(|score| (score - scale.0) / scale.width()) else {
                    continue;
                };
                let share = if description.higher_is_better { share } else { 1.0 - share };
                (*low, *high) = (low.min(share), high.max(share));
            }
        }
        Ok(ends.into_iter().map(|(low, high)| high - low).collect())
    }
}

/// The metric's scale as whole numbers, if a person could be asked for one of them.
fn ratings(description: &Description) -> Option<Vec<i64>> {
    let Scale(low, high) = description.scale?;
    let is_whole = low.fract() == 0.0 && high.fract() == 0.0;
    let fewest = if description.shape == evalpipe_core::Shape::Continuous { 2.0 } else { 1.0 };
    (is_whole && (fewest..=10.0).contains(&(high - low)))
        .then(|| (low as i64..=high as i64).collect())
}
