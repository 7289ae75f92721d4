//! `min` and `max` gates.

use evalpipe_config::{Figure, GateConfig};
use evalpipe_core::{Result, count, round};
use evalpipe_stats as stats;
use evalpipe_stats::{Bound, BoundGate, BoundReason, MAX_MISSING};
use evalpipe_store::{Figures, MetricSummary, State};

use super::{Decision, outcome};
use crate::figure::{leading_figure, read_column, scale};
use crate::passes::chance_description;
use crate::scored_run::{ScoredRun, in_slice};
use crate::summarise::figures;

/// The column's figures over the gate's rows. `None` if the run has no such column.
pub(super) fn figures_of<'s>(
    side: &'s ScoredRun,
    column: &str,
    gate: &GateConfig,
) -> Result<Option<(&'s MetricSummary, Figures)>> {
    let Some((metric, stored)) = side.metric(column) else { return Ok(None) };
    let (description, seed) = (&metric.description, side.run.summary.data.seed);
    let figure = gate.of.unwrap_or(leading_figure(description));
    let is_pass = matches!(figure, Figure::Pass(_));
    if gate.slice.is_empty() && !is_pass {
        return Ok(Some((metric, metric.figures.clone())));
    }
    let scores = read_column(figure, side, stored, description)?;
    let is_in = in_slice(&side.table, gate);
    let mut rows: Vec<_> = (0..side.table.rows()).filter(|&row| is_in(row)).collect();
    if is_pass {
        // A task's later rows are no tasks of their own.
        rows.retain(|&row| scores.states[row] != State::Skipped);
        return Ok(Some((
            metric,
            figures(&side.table, &scores, &chance_description(), &rows, seed),
        )));
    }
    Ok(Some((metric, figures(&side.table, &scores, description, &rows, seed))))
}

pub(super) fn check(
    metric: &MetricSummary,
    figures: &Figures,
    gate: &GateConfig,
    bound: Bound,
) -> Decision {
    let figure = gate.of.unwrap_or(leading_figure(&metric.description));
    let rate = Some(stats::Scale(0.0, 1.0));
    let (value, scale) = match figure {
        Figure::Mean => (figures.mean, scale(&metric.description)),
        Figure::Corpus => (figures.corpus, None),
        Figure::PassRate => (figures.pass_rate, rate),
        Figure::DefectRate => (figures.defect_rate, rate),
        Figure::Pass(_) => (figures.mean, rate),
        Figure::P50 => (figures.p50, None),
        Figure::P95 => (figures.p95, None),
    };
    let unscored = figures.errors + figures.withheld;
    let assume_worst = metric.description.defect_at.is_some();
    let found = BoundGate {
        bound,
        value,
        scored: figures.n,
        unscored,
        max_unscored: MAX_MISSING,
        scale,
        assume_worst,
    }
    .check();
    let stated = format!("the {figure} is {}", round(value.unwrap_or(0.0)));
    let gaps = count(unscored, "unscored row");
    let beyond = match bound {
        Bound::Min(limit) => format!("below {limit}"),
        Bound::Max(limit) => format!("above {limit}"),
    };
    let mut reason = match found {
        BoundReason::Within => format!("{stated}, not {beyond}"),
        BoundReason::Beyond => format!("{stated}, {beyond}"),
        BoundReason::BeyondDespiteUnscored { at_best } => {
            format!("{stated}, and at best {} with its {gaps}: {beyond}", round(at_best))
        }
        BoundReason::UnscoredCouldBreach { at_worst } => {
            format!("{stated}, but its {gaps} could make it {}, {beyond}", round(at_worst))
        }
        BoundReason::TooManyUnscored => {
            format!("{unscored} of {} have no score", count(figures.n + unscored, "row"))
        }
        BoundReason::NoScore if metric.labels.is_empty() => {
            format!("no row gives a {figure}")
        }
        BoundReason::NoScore => "it gives labels, not numbers".to_owned(),
    };
    if let (stats::Outcome::Undecided, Figure::Pass(pass)) = (found.outcome(), figure) {
        reason += &format!(
            ". It needs a pass/fail score or a `threshold`, and {} scored tries of each task",
            pass.tries()
        );
    } else if found.outcome() == stats::Outcome::Undecided && figures.withheld > 0 {
        reason += &format!(
            ". On {} the variant did not give what the metric reads, or the metric returned no number. If it does not \
             apply to them, say so with `when`",
            count(figures.withheld, "row")
        );
    }
    let is_meant_as_rate = gate.of.is_none()
        && metric.description.defect_at.is_some_and(|severity| severity > 1.0)
        && matches!(bound, Bound::Max(limit) if limit < 1.0);
    if is_meant_as_rate && found.outcome() != stats::Outcome::Passed {
        reason += ". To bound the share of defects, use `max_defect_rate`";
    }
    Decision::new(outcome(found.outcome()), reason)
}
