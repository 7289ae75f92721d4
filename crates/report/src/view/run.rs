//! One run, without its rows.

use evalpipe_core::{Result, Usage, count, excerpt};
use evalpipe_store::{Run, ScoreTable, Summary};
use rayon::prelude::*;
use serde::Serialize;

use super::ScoreView;
use super::histogram::histogram;

/// The most values of a slice that a table lists.
const MOST_LISTED: usize = 30;
/// The most values of a slice that the rows' filter offers.
const MOST_OFFERED: usize = 200;

#[derive(Serialize)]
pub struct RunView {
    /// Without its comparison, and with only the first values of each slice.
    #[serde(flatten)]
    pub summary: Summary,
    pub title: String,
    pub cards: Vec<ScoreView>,
    /// The names of the scores that get a column.
    pub scores: Vec<String>,
    pub slicing: Vec<Slicing>,
    pub pinned: bool,
    pub has_results: bool,
}

/// A `slice_by` column.
#[derive(Serialize)]
pub struct Slicing {
    pub column: String,
    pub offered: Vec<String>,
    /// How many values it has in all.
    pub size: usize,
}

impl RunView {
    pub fn new(run: &Summary) -> RunView {
        let slicing = run.slices.iter().map(|(column, values)| Slicing {
            column: column.clone(),
            offered: values.keys().take(MOST_OFFERED).cloned().collect(),
            size: values.len(),
        });
        let shown = run
            .metrics
            .iter()
            .filter(|(name, metric)| !metric.counts_cut_rows(name) && !metric.is_excerpt(name));
        let variant = run.variant.as_ref().map(|name| format!(" / {name}")).unwrap_or_default();
        let title = format!(
            "{}{variant}: {}, {} (run {})",
            run.experiment,
            count(run.rows, "row"),
            run.status,
            run.id
        );
        let mut summary = Summary { comparison: None, ..run.clone() };
        for values in summary.slices.values_mut() {
            values.truncate(MOST_LISTED);
        }
        RunView {
            title: excerpt(&title, 200),
            cards: shown.map(|(name, metric)| ScoreView::new(name, metric)).collect(),
            scores: score_names(run).map(str::to_owned).collect(),
            slicing: slicing.collect(),
            pinned: false,
            has_results: run.has_results(),
            summary,
        }
    }

    pub fn of_stored(run: &Run) -> RunView {
        RunView { pinned: run.is_pinned(), ..RunView::new(&run.summary) }
    }

    /// With each score's distribution.
    pub fn with_charts(run: &Run, table: &ScoreTable) -> Result<RunView> {
        let mut view = RunView::of_stored(run);
        view.cards.par_iter_mut().filter(|card| !card.is_detail).try_for_each(
            |card| -> Result<()> {
                if let Some(column) = table.column(&card.name) {
                    card.chart = histogram(&run.summary.metrics[&card.name], &column.scores()?);
                }
                Ok(())
            },
        )?;
        Ok(view)
    }
}

/// The scores that get a card and a column.
pub fn score_names(run: &Summary) -> impl Iterator<Item = &str> {
    run.metrics.iter().filter(|(_, metric)| !metric.is_detail).map(|(name, _)| &**name)
}

/// What its model calls took, in words. `None` if it made none.
pub fn usage(usage: Usage) -> Option<String> {
    let Usage { requests, cached, input_tokens, output_tokens, .. } = usage;
    let cost = usage.cost_in_words().map(|cost| format!(", {cost}")).unwrap_or_default();
    let calls = count(requests as usize, "model call");
    (requests + cached > 0).then(|| format!("{calls} and {cached} from the cache; {input_tokens} tokens in, {output_tokens} out{cost}"))
}
