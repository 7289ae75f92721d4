//! A run's figures, from its scores.

use evalpipe_config::Figure;
use evalpipe_core::{Description, Result, Scale, Shape, count};
use evalpipe_stats as stats;
use evalpipe_stats::{Interval, Kind};
use evalpipe_store::{
    FailedTries, Figures, ScoreColumn, ScoreTable, Shortfall, Slice, State, Status, Summary,
    is_whole,
};

use crate::figure::{FigureValues, formula, scale};
use crate::passes::{Tasks, chance_description};

/// Fills in every figure, and the status, problems and notes that the counts show.
pub fn summarise(summary: &mut Summary, table: &ScoreTable, max_error_rate: f64) -> Result<()> {
    let (seed, all) = (summary.data.seed, (0..table.rows()).collect::<Vec<_>>());
    summary.rows = table.rows();
    let endings = [
        (summary.cut_off_rows, "cut off at a token limit"),
        (summary.refused_rows, "refused by the model or its provider's filter"),
    ];
    for (rows, how) in endings.into_iter().filter(|(rows, _)| *rows > 0) {
        summary.notes.push(format!(
            "in {rows} of {}, the response was {how}, and is scored as it stands",
            count(table.rows(), "row")
        ));
    }
    let members: Vec<_> =
        table.slices.iter().map(|slice| (&slice.column, slice.members())).collect();
    let unscored = |(value, rows): &(&str, Vec<usize>)| {
        ((*value).to_owned(), Slice { rows: rows.len(), metrics: Default::default() })
    };
    summary.slices = (members.iter())
        .map(|(by, values)| ((*by).clone(), values.iter().map(unscored).collect()))
        .collect();
    for stored in &table.columns {
        let Some(metric) = summary.metrics.get_mut(&stored.name) else { continue };
        let (name, column) = (&stored.name, &stored.scores_and_counts()?);
        let description = &mut metric.description;
        let has_tries = (summary.data.has_trials || column.width() == 2)
            && metric.metric.is_some()
            && !metric.is_detail;
        let tasks = has_tries
            .then(|| Tasks::new(table, summary.data.has_trials, column, description))
            .flatten();
        if description.shape == Shape::Unknown && tasks.is_some() && description.threshold.is_none()
        {
            description.shape = Shape::PassFail;
        }
        if description.shape == Shape::Unknown && column.states.contains(&State::Number) {
            description.shape = match Kind::infer(column.values().flatten(), scale(description)) {
                Kind::PassFail => Shape::PassFail,
                Kind::Rating(_) => Shape::Rating,
                Kind::Continuous => Shape::Continuous,
            };
        }
        metric.figures = figures(table, column, description, &all, seed);
        for (by, values) in members.iter().filter(|_| !metric.is_detail) {
            for (slice, (_, rows)) in summary.slices[*by].values_mut().zip(values) {
                slice.metrics.insert(name.clone(), figures(table, column, description, rows, seed));
            }
        }
        for (figure, chances) in tasks.iter().flat_map(|tasks| {
            tasks.figures().into_iter().map(|figure| (figure, tasks.column(figure)))
        }) {
            let add = |to: &mut Figures, rows: &[usize]| {
                let Figures { mean, ci, .. } =
                    figures(table, &chances, &chance_description(), rows, seed);
                to.passes.0.extend(mean.map(|mean| (figure, (mean, ci))));
            };
            add(&mut metric.figures, &all);
            for (by, values) in &members {
                for (slice, (_, rows)) in summary.slices[*by].values_mut().zip(values) {
                    add(&mut slice.metrics[name], rows);
                }
            }
        }
        let (worst, sign) =
            (description.worst(), if description.higher_is_better { 1.0 } else { -1.0 });
        let has_worst =
            summary.failed_tries.scored_worst > 0 && metric.metric.is_some() && !metric.is_detail;
        if has_worst
            && description.pooling.is_none()
            && column.values().flatten().any(|score| sign * (score - worst) < 0.0)
        {
            summary.problems.push(format!(
        "`{name}` has scores worse than the {worst} that its failed tries got. Give it a `scale`"
    ));
        }
        let Figures { n, errors, skipped, .. } = metric.figures;
        match &metric.metric {
            Some(key) if metric.counts_cut_rows(name) => {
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
                let inputs =
                    Vec::from_iter(metric.description.inputs.iter().map(|input| input.name()));
                let reads = if inputs.is_empty() {
                    String::new()
                } else {
                    format!(". It reads `{}`", inputs.join("`, `"))
                };
                summary.notes.push(format!("`{name}` skipped every row: none had all that it reads, or it returned nothing{reads}"));
            }
            _ => {}
        }
    }
    note_failed_tries(summary, max_error_rate);
    summary.shortfall = (!summary.problems.is_empty()).then_some(Shortfall::RowErrors);
    summary.status =
        if summary.shortfall.is_some() { Status::Incomplete } else { Status::Finished };
    Ok(())
}

/// The tries that answered are the lucky ones, so the others count as failed rows do.
fn note_failed_tries(summary: &mut Summary, max_error_rate: f64) {
    let FailedTries { left_out, in_failed_rows, scored_worst, of, .. } = summary.failed_tries;
    let failed = left_out + in_failed_rows;
    let words = format!("{failed} of {of} tries failed, and their rows are scored on the others");
    if left_out > 0 && failed as f64 > max_error_rate * of as f64 {
        let remedy =
            "To score the application's own failures, set `on_error = \"fail\"` and ask it again";
        summary.problems.push(format!("{words} (max_error_rate = {max_error_rate}). {remedy}"));
    } else if left_out > 0 {
        summary.notes.push(words);
    }
    if scored_worst > 0 {
        summary
            .notes
            .push(format!("{scored_worst} of {of} tries failed, and got the worst scores"));
    }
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
    let row_at = |place: usize| Some(rows[place]);
    let values = |figure| FigureValues { column, description, figure, rows: rows.len(), row_at };
    let estimate = |kind, figure| split(stats::estimate(&values(figure), kind, groups.as_deref()));
    let kind = match (description.shape, scale(description)) {
        (Shape::PassFail, _) => Kind::PassFail,
        (Shape::Rating, Some(scale)) => Kind::Rating(scale),
        _ => Kind::Continuous,
    };
    let (mean, ci) = estimate(kind, Figure::Mean);
    let mut scores = Vec::from_iter(rows.iter().filter_map(|&row| column.get(row)));
    let ci = ci.map(|ci| within_scale(ci, description, &scores));
    let rate =
        |at: Option<f64>, figure| at.map_or((None, None), |_| estimate(Kind::PassFail, figure));
    let (pass_rate, pass_rate_ci) = rate(description.threshold, Figure::PassRate);
    let (defect_rate, defect_rate_ci) = rate(description.defect_at, Figure::DefectRate);
    let (corpus, corpus_ci) = split(formula(description).and_then(|formula| {
        stats::corpus_estimate(&values(Figure::Corpus), &formula, groups.as_deref(), seed)
    }));
    // The rows of a metric such as precision have a mean, but it is not the precision.
    let (mean, ci) = if description.pooling.as_ref().is_some_and(|pooling| pooling.leads) {
        (corpus, corpus_ci)
    } else {
        (mean, ci)
    };
    let (n, withheld) = match (in_state(State::Number), in_state(State::Label)) {
        (0, labels) => (labels, in_state(State::Withheld)),
        // Beside numbers, a label such as "n/a" is a row that the mean leaves out.
        (numbers, labels) => (numbers, in_state(State::Withheld) + labels),
    };
    let (errors, skipped) = (in_state(State::Failed), in_state(State::Skipped) + withheld);
    let [p50, p95] = [0.5, 0.95].map(|level| stats::quantile(&mut scores, level));
    Figures {
        mean,
        ci,
        n,
        errors,
        skipped,
        withheld,
        p50,
        p95,
        corpus,
        corpus_ci,
        pass_rate,
        pass_rate_ci,
        defect_rate,
        defect_rate_ci,
        passes: Default::default(),
    }
}

/// Clips an interval to the scale. Equal scores give one of no width, which is widened to allow for
/// the share of other scores that so many rows could have missed.
fn within_scale([from, to]: [f64; 2], description: &Description, scores: &[f64]) -> [f64; 2] {
    let Some(Scale(low, high)) = description.scale else {
        let is_count = scores.iter().all(|&score| score >= 0.0 && is_whole(score));
        // Times, costs and counts are never negative.
        let has_floor = is_count || description.kind() == "variant";
        return if has_floor { [from.max(0.0), to] } else { [from, to] };
    };
    if scores.iter().all(|&score| score == scores[0]) && (high - low).is_finite() {
        let (score, unseen) = (scores[0], stats::wilson(0.0, scores.len()).1);
        let from = from.min(score - unseen * (score - low));
        return [from.max(low), to.max(score + unseen * (high - score)).min(high)];
    }
    [from.max(low), to.min(high)]
}

fn split(estimate: Option<stats::Estimate>) -> (Option<f64>, Option<[f64; 2]>) {
    (
        estimate.as_ref().map(|estimate| estimate.mean),
        estimate.and_then(|estimate| estimate.ci).map(|Interval(low, high)| [low, high]),
    )
}
