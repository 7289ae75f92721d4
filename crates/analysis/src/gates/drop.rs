//! `max_drop` gates: each side's tries laid out on the candidate's rows, tested and explained.

use evalpipe_config::{Figure, GateConfig};
use evalpipe_core::{Description, Result, count, round};
use evalpipe_stats::{
    DropGate, DropGates, DropReason, DropResult, Look, Policy, Shift, Statistic, Values,
};
use evalpipe_store::{GateOutcome, ScoreColumn, State};

use super::{Against, Decision, outcome};
use crate::baseline::Member;
use crate::compare::trifling_change;
use crate::figure::{FigureValues, direction_and_scale, formula, leading_figure, read_column};
use crate::scored_run::{ScoredRun, in_slice};

/// One try of the candidate's rows.
#[derive(Clone, Copy)]
struct Try<'a> {
    side: &'a ScoredRun,
    /// For each of the candidate's rows, this run's. `None` if they are the same.
    partners: Option<&'a [Option<u32>]>,
}

impl<'a> Try<'a> {
    fn aligned(side: &'a ScoredRun) -> Self {
        Try { side, partners: None }
    }

    fn of(member: &&'a Member) -> Self {
        Try { side: &member.side, partners: Some(&member.partners) }
    }

    fn row(self, row: usize) -> Option<usize> {
        self.partners.map_or(Some(row), |partners| partners[row].map(|row| row as usize))
    }
}

/// The tries that have the column, each with its scores.
fn read<'a>(
    tries: &[Try<'a>],
    column: &str,
    figure: Figure,
    description: &Description,
) -> Result<Vec<(Try<'a>, ScoreColumn)>> {
    let stored =
        tries.iter().filter_map(|&attempt| Some((attempt, attempt.side.table.column(column)?)));
    stored
        .map(|(attempt, stored)| {
            Ok((attempt, read_column(figure, attempt.side, stored, description)?))
        })
        .collect()
}

/// Gives `then` the gate as the statistics take it. The first of `after` is the run itself.
fn with_gate<T>(
    before: &[Try],
    after: &[Try],
    column: &str,
    gate: &GateConfig,
    then: impl FnOnce(&DropGate) -> T,
) -> Result<Option<T>> {
    let side = after[0].side;
    let Some((metric, _)) = side.metric(column) else { return Ok(None) };
    let description = &metric.description;
    let figure = gate.of.unwrap_or(leading_figure(description));
    let (before, after) = rayon::join(
        || read(before, column, figure, description),
        || read(after, column, figure, description),
    );
    let (before, after, rows) = (before?, after?, side.table.rows());
    let formula = formula(description);
    let statistic = match (figure, &formula) {
        (Figure::Corpus, Some(formula)) => Statistic::Corpus(formula),
        (Figure::Corpus, None) => return Ok(None),
        (Figure::P50, _) => Statistic::Quantile(0.5),
        (Figure::P95, _) => Statistic::Quantile(0.95),
        (Figure::Mean | Figure::PassRate | Figure::DefectRate | Figure::Pass(_), _) => {
            Statistic::Mean
        }
    };
    let (higher_is_better, scale) = direction_and_scale(figure, description);
    // A row that the baseline lacks or skipped is new. One that it scored must be scored again.
    let is_in = in_slice(&side.table, gate);
    let is_included = |row: usize| {
        let mut states =
            before.iter().filter_map(|(attempt, scores)| Some(scores.states[attempt.row(row)?]));
        let is_scored = after[0].1.states[row] == State::Number;
        is_in(row)
            && states.any(|state| state == State::Number || (state == State::Failed && is_scored))
    };
    let included: Vec<_> = (0..rows).map(is_included).collect();
    let values = [&before, &after].map(|tries| {
        let values = tries.iter().map(|(attempt, column)| FigureValues {
            column,
            description,
            figure,
            rows,
            row_at: |row| attempt.row(row),
        });
        values.collect::<Vec<_>>()
    });
    let [baseline, candidate] = values
        .each_ref()
        .map(|tries| Vec::from_iter(tries.iter().map(|attempt| attempt as &dyn Values)));
    let max_drop = match gate.max_drop.unwrap_or(0.0) {
        0.0 => trifling_change(column, metric, metric.figures.mean.unwrap_or(0.0)),
        limit => limit,
    };
    let included = Some(&included[..]);
    Ok(Some(then(&DropGate {
        baseline: &baseline,
        candidate: &candidate,
        statistic,
        higher_is_better,
        scale,
        included,
        max_drop,
    })))
}

pub(super) fn check(
    gates: &[(&String, &GateConfig)],
    tries: &[ScoredRun],
    against: Against,
    policy: Policy,
    look: Look,
) -> Result<Vec<Decision>> {
    let (side, after) = (&tries[0], Vec::from_iter(tries.iter().map(Try::aligned)));
    let summary = &side.run.summary;
    let mut together = DropGates::new(side.table.groups(), summary.data.seed);
    let mut untested = Vec::new();
    for &(column, gate) in gates {
        let undecided = |reason: &str| Some(Decision::new(GateOutcome::Undecided, reason));
        let members;
        let before: Vec<_> = match against {
            Against::Nothing(reason) => {
                untested.push(Some(Decision::new(GateOutcome::Passed, reason)));
                continue;
            }
            Against::Unavailable(cause) => {
                untested.push(undecided(cause));
                continue;
            }
            Against::Variant(tries) => tries.iter().map(Try::aligned).collect(),
            Against::Stored(stored) => {
                members = stored.tries(column, gate);
                members
                    .iter()
                    .filter(|member| member.is_current(column, summary))
                    .map(|member| Try::of(&member))
                    .collect()
            }
        };
        untested.push(if before.iter().all(|attempt| attempt.side.metric(column).is_none()) {
            undecided("the baseline has no such score, or the metric has changed since. To start afresh from this run, `evalpipe accept` it")
        } else if let Some(reason) = too_few_in_common(&before, side) {
            undecided(&reason)
        } else {
            let added = with_gate(&before, &after, column, gate, |gate| together.add(gate))?;
            added.map_or_else(|| undecided("the metric has no such figure"), |()| None)
        });
    }
    let mut tested = together.decide(policy, look).into_iter();
    let decide = |(&(column, gate), untested): (&(&String, &GateConfig), Option<Decision>)| {
        untested.or_else(|| {
            let test = tested.next()?;
            let figure = gate.of.unwrap_or(leading_figure(&summary.metrics[column].description));
            let explanation =
                Explanation { test, figure, max_drop: gate.max_drop?, tries: tries.len(), against };
            Some(Decision {
                outcome: outcome(test.reason.outcome()),
                reason: explanation.text(),
                test: Some(test),
            })
        })
    };
    Ok(gates.iter().zip(untested).filter_map(decide).collect())
}

/// Rows may come and go. But where most of both sides lack a partner, the dataset has been replaced
/// or its queries reworded, and the few that are left do not speak for it.
fn too_few_in_common(before: &[Try], side: &ScoredRun) -> Option<String> {
    let (ours, theirs) = (side.table.rows(), before.first()?.side.table.rows());
    let is_known = |&row: &usize| before.iter().any(|attempt| attempt.row(row).is_some());
    let common = (0..ours).filter(is_known).count();
    (common > 0 && 2 * common < ours.min(theirs)).then(|| {
        format!(
            "the baseline has only {common} of these {}. Rows pair by their `id`, or without one by their query. \
             To start afresh from this run, `evalpipe accept` it",
            count(ours, "row")
        )
    })
}

/// How a run, with the `rising` ones before it, differs from a gate's pool.
pub fn shift(
    pool: &[&Member],
    rising: &[&Member],
    side: &ScoredRun,
    column: &str,
    gate: &GateConfig,
) -> Result<Option<Shift>> {
    let before = Vec::from_iter(pool.iter().map(Try::of));
    let after = Vec::from_iter([Try::aligned(side)].into_iter().chain(rising.iter().map(Try::of)));
    let (groups, seed) = (side.table.groups(), side.run.summary.data.seed);
    Ok(with_gate(&before, &after, column, gate, |gate| Shift::of(gate, groups, seed))?.flatten())
}

/// Whether the run scored a row that no run of the pool did.
pub fn has_new_rows(pool: &[&Member], side: &ScoredRun, column: &str) -> Result<bool> {
    let before = read(
        &Vec::from_iter(pool.iter().map(Try::of)),
        column,
        Figure::Mean,
        &Description::default(),
    )?;
    let Some(after) = side.table.column(column).map(|stored| stored.scores()).transpose()? else {
        return Ok(false);
    };
    let is_known = |row| {
        before
            .iter()
            .any(|(attempt, scores)| attempt.row(row).and_then(|row| scores.get(row)).is_some())
    };
    Ok((0..side.table.rows()).any(|row| after.get(row).is_some() && !is_known(row)))
}

struct Explanation<'a> {
    test: DropResult,
    figure: Figure,
    max_drop: f64,
    tries: usize,
    against: Against<'a>,
}

impl Explanation<'_> {
    fn text(&self) -> String {
        let (moved, max_drop) = (self.movement(), self.max_drop);
        let unpaired = format!(
            "{} of {} lack a score in one of the runs",
            self.test.unpaired,
            count(self.test.rows, "row")
        );
        let finding = match self.test.reason {
            DropReason::Identical => "every score is the same as in the baseline".to_owned(),
            DropReason::WithinMaxDrop => format!("{moved}: no drop of more than {max_drop}"),
            DropReason::BelowMinimum { minimum } => {
                format!(
                    "{moved}: worse, but by less than a scheduled run's minimum of {}",
                    round(minimum)
                )
            }
            DropReason::NotSignificant => format!("{moved}: not enough evidence that it is worse"),
            DropReason::Regression => format!("{moved}: worse by more than {max_drop}"),
            DropReason::NeedsMoreTries | DropReason::TooFewRows => {
                let remedy = match self.against {
                    Against::Stored(stored) if stored.record.is_some() => {
                        "More rows would tell, as would more runs of the unchanged application. If the change is meant, `evalpipe accept` the run"
                    }
                    _ => "More rows would tell",
                };
                format!(
                    "{moved}: too large to pass, but there are too few scores to tell it from chance. {remedy}"
                )
            }
            DropReason::RegressionDespiteUnpaired { at_least } => {
                return format!(
                    "{moved}. {unpaired}, but it is worse by at least {} whatever they are",
                    round(at_least)
                );
            }
            DropReason::TooManyUnpaired => {
                return format!(
                    "{unpaired}, which is over 5%. The comparison counts the failed rows on each side; `evalpipe show` has their errors"
                );
            }
            DropReason::NoScore => return "no row has a score in both runs".to_owned(),
        };
        finding + &self.sensitivity()
    }

    fn movement(&self) -> String {
        let (from, to) = self.test.figures.unwrap_or_default();
        let tries =
            if self.tries > 1 { format!(" over {} tries", self.tries) } else { String::new() };
        let p = match self.test.adjusted_p {
            Some(p) if p <= 1e-4 => " (p < 0.0001)".to_owned(),
            Some(p) => format!(" (p = {})", round(p)),
            None => String::new(),
        };
        format!("the {} went from {} to {}{tries}{p}", self.figure, round(from), round(to))
    }

    fn sensitivity(&self) -> String {
        let Some(detectable) = self.test.detectable else { return String::new() };
        let paired = self.test.rows - self.test.unpaired;
        let needed = self
            .test
            .rows_needed
            .map(|rows| format!("; a drop of {} needs {}", self.max_drop, count(rows, "row")));
        format!(
            ". With {} it can catch a drop of {}{}",
            count(paired, "row"),
            round(detectable),
            needed.unwrap_or_default()
        )
    }
}
