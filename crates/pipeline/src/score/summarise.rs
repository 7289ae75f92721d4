//! A run's figures, from its scores.

use evalpipe_core::{Description, Shape};
use evalpipe_stats::{self as stats, Interval, Kind};
use evalpipe_store::{Figures, ScoreColumn, ScoreTable, Slice, State, Summary};

use crate::count;

/// A large run's counts are summed into this many random blocks before they are resampled.
const BLOCKS: usize = 2000;

/// Fills in every figure, and adds the problems and notes that the counts show.
pub(crate) fn summarise(summary: &mut Summary, table: &ScoreTable, max_error_rate: f64) {
    let (seed, all) = (summary.data.seed, (0..table.rows()).collect::<Vec<_>>());
    summary.rows = table.rows();
    for column in &table.columns {
        let Some(metric) = summary.metrics.get_mut(&column.name) else { continue };
        let description = &mut metric.description;
        if description.shape == Shape::Unknown && column.states.contains(&State::Number) {
            description.shape =
                match Kind::infer(&column.values().collect::<Vec<_>>(), scale(description)) {
                    Kind::PassFail => Shape::PassFail,
                    Kind::Rating(_) => Shape::Rating,
                    Kind::Continuous => Shape::Continuous,
                };
        }
        metric.figures = figures(table, column, description, &all, seed);
        let (name, Figures { n, errors, skipped, .. }) = (&column.name, metric.figures.clone());
        match &metric.metric {
            Some(key) if metric.is_detail && name.ends_with("truncated") => {
                summary
                    .notes
                    .push(format!("`{key}`: {} had to be cut to fit the model", count(n, "row")));
            }
            Some(_) if metric.is_detail => {}
            Some(_) if errors as f64 > max_error_rate * (n + errors) as f64 => {
                summary.problems.push(format!(
                    "`{name}` failed on {errors} of {} (max_error_rate = {max_error_rate})",
                    count(n + errors, "row")
                ));
            }
            Some(_) if n + errors == 0 && skipped > 0 => {
                summary.notes.push(format!(
                    "`{name}` skipped every row: none had all that it reads, or it returned nothing"
                ));
            }
            _ => {}
        }
    }
    summary.slices.clear();
    for slice in &table.slices {
        let of_value = |(value, rows): (&str, Vec<usize>)| {
            let of_column = |column: &ScoreColumn| {
                let metric =
                    summary.metrics.get(&column.name).filter(|metric| !metric.is_detail)?;
                Some((
                    column.name.clone(),
                    figures(table, column, &metric.description, &rows, seed),
                ))
            };
            (
                value.to_owned(),
                Slice {
                    rows: rows.len(),
                    metrics: table.columns.iter().filter_map(of_column).collect(),
                },
            )
        };
        let values = slice.members().into_iter().map(of_value).collect();
        summary.slices.insert(slice.column.clone(), values);
    }
}

/// Whether [`summarise`] found this problem, as opposed to a cause that cut the run short.
pub(crate) fn is_about_error_rate(problem: &str) -> bool {
    problem.starts_with('`') && problem.contains(" (max_error_rate = ")
}

pub(crate) fn scale(description: &Description) -> Option<stats::Scale> {
    description.scale.map(|scale| stats::Scale(scale.0, scale.1))
}

/// Whether a score is at least as good as the metric's threshold; `None` without one.
pub(crate) fn passes(description: &Description, score: f64) -> Option<bool> {
    description.threshold.map(|threshold| {
        if description.higher_is_better { score >= threshold } else { score <= threshold }
    })
}

pub(crate) fn figures(
    table: &ScoreTable,
    column: &ScoreColumn,
    description: &Description,
    rows: &[usize],
    seed: u64,
) -> Figures {
    let in_state = |state| rows.iter().filter(|&&row| column.states[row] == state).count();
    let groups: Option<Vec<u32>> =
        table.groups().map(|groups| rows.iter().map(|&row| groups[row]).collect());
    let estimate = |kind, value: &dyn Fn(f64) -> Option<f64>| {
        let values: Vec<_> = rows.iter().map(|&row| value(column.get(row)?)).collect();
        split(stats::estimate(&values, kind, groups.as_deref()))
    };
    let kind = match (description.shape, scale(description)) {
        (Shape::PassFail, _) => Kind::PassFail,
        (Shape::Rating, Some(scale)) => Kind::Rating(scale),
        _ => Kind::Continuous,
    };
    let (mean, ci) = estimate(kind, &Some);
    let rate = |of: &dyn Fn(f64) -> Option<bool>| {
        of(0.0)
            .map_or((None, None), |_| estimate(Kind::PassFail, &|score| of(score).map(f64::from)))
    };
    let (pass_rate, pass_rate_ci) = rate(&|score| passes(description, score));
    let (defect_rate, defect_rate_ci) =
        rate(&|score| description.defect_at.map(|severity| score >= severity));
    let (corpus, corpus_ci) = split(description.pooling.as_ref().and_then(|pooling| {
        let formula = |counts: &[f64]| evalpipe_metrics::corpus_score(pooling, counts);
        if rows.len() > 8 * BLOCKS {
            return stats::corpus_estimate(
                &Counts::in_blocks(column, rows, groups.as_deref()).rows(),
                &formula,
                None,
                seed,
            );
        }
        stats::corpus_estimate(
            &Counts::of(column, rows.iter().copied().map(Some)).rows(),
            &formula,
            groups.as_deref(),
            seed,
        )
    }));
    // The rows of a metric such as precision have a mean, but it is not the precision.
    let (mean, ci) = if description.pooling.as_ref().is_some_and(|pooling| pooling.leads) {
        (corpus, corpus_ci)
    } else {
        (mean, ci)
    };
    let (n, errors, skipped) = match (in_state(State::Number), in_state(State::Label)) {
        (0, labels) => (labels, in_state(State::Failed), in_state(State::Skipped)),
        // Beside numbers, a label such as "n/a" is a row that the mean leaves out.
        (numbers, labels) => (numbers, in_state(State::Failed), in_state(State::Skipped) + labels),
    };
    Figures {
        mean,
        ci,
        n,
        errors,
        skipped,
        corpus,
        corpus_ci,
        pass_rate,
        pass_rate_ci,
        defect_rate,
        defect_rate_ci,
    }
}

fn split(estimate: Option<stats::Estimate>) -> (Option<f64>, Option<[f64; 2]>) {
    (
        estimate.as_ref().map(|estimate| estimate.mean),
        estimate.and_then(|estimate| estimate.ci).map(|Interval(low, high)| [low, high]),
    )
}

/// Some rows' additive counts, as the statistics take them.
pub(crate) struct Counts {
    flat: Vec<f64>,
    is_present: Vec<bool>,
    width: usize,
}

impl Counts {
    pub fn of(column: &ScoreColumn, rows: impl Iterator<Item = Option<usize>>) -> Counts {
        let mut counts = Counts { flat: Vec::new(), is_present: Vec::new(), width: column.width() };
        for row in rows {
            let scored = row.filter(|&row| column.get(row).is_some() && counts.width > 0);
            counts.flat.extend(
                scored.iter().flat_map(|&row| column.counts(row)).map(|&count| f64::from(count)),
            );
            counts.is_present.push(scored.is_some());
            counts.flat.resize(counts.is_present.len() * counts.width, 0.0);
        }
        counts
    }

    /// Sums over random blocks of rows or whole groups, which resample as the rows would.
    fn in_blocks(column: &ScoreColumn, rows: &[usize], groups: Option<&[u32]>) -> Counts {
        let width = column.width();
        let mut counts =
            Counts { flat: vec![0.0; BLOCKS * width], is_present: vec![false; BLOCKS], width };
        let units = groups
            .map_or(rows.len(), |groups| groups.iter().max().map_or(0, |&last| last as usize + 1));
        let shuffled = stats::shuffled(units, 0);
        for (place, &row) in
            rows.iter().enumerate().filter(|(_, row)| column.get(**row).is_some() && width > 0)
        {
            let block = shuffled[groups.map_or(place, |groups| groups[place] as usize)] % BLOCKS;
            counts.is_present[block] = true;
            counts.flat[block * width..]
                .iter_mut()
                .zip(column.counts(row))
                .for_each(|(sum, &count)| *sum += f64::from(count));
        }
        counts
    }

    pub fn rows(&self) -> Vec<Option<&[f64]>> {
        let row = |(row, is_present): (usize, &bool)| {
            is_present.then(|| &self.flat[row * self.width..][..self.width])
        };
        self.is_present.iter().enumerate().map(row).collect()
    }
}
