//! A run's rows as test cases, each of which passes or fails by the `must_pass` gates.

use evalpipe_config::{GateConfig, Rules};
use evalpipe_core::{Cell, Error, Result, Role, Row, excerpt, round};
use evalpipe_prompt::Expr;
use evalpipe_store::{Case, GateOutcome, ScoreColumn, State, StoredTry, Summary};
use serde::Deserialize;

use crate::scored_run::{ScoredRun, in_slice};

const ROWS_AT_ONCE: usize = 1024;
const LONGEST_TEXT: usize = 2000;
/// Columns in which people say what a case is about.
const NAME_COLUMNS: [&str; 2] = ["description", "name"];

/// One score, as a `must_pass` gate reads it.
pub(crate) struct Verdicts<'a> {
    side: &'a ScoredRun,
    column: &'a str,
    scores: ScoreColumn,
    /// For each row. `None` where the gate does not cover it.
    pub outcomes: Vec<Option<GateOutcome>>,
}

impl<'a> Verdicts<'a> {
    /// `None` if the run has no such score.
    pub fn of(side: &'a ScoredRun, column: &'a str, gate: &GateConfig) -> Result<Option<Self>> {
        let Some((metric, stored)) = side.metric(column) else { return Ok(None) };
        let (scores, is_in) = (stored.scores()?, in_slice(&side.table, gate));
        let outcome = |row: usize| match scores
            .get(row)
            .and_then(|score| metric.description.case_passes(score))
        {
            _ if !is_in(row) || scores.states[row] == State::Skipped => None,
            Some(true) => Some(GateOutcome::Passed),
            Some(false) => Some(GateOutcome::Failed),
            None => Some(GateOutcome::Undecided),
        };
        let mut outcomes = Vec::from_iter((0..side.table.rows()).map(outcome));
        if let Some(source) = gate.picks() {
            let picks = Expr::compile(source).map_err(Error::Input)?;
            let covered =
                Vec::from_iter((0..outcomes.len()).filter(|&row| outcomes[row].is_some()));
            each_row(side, &covered, |at, row| match picks.holds(row) {
                Ok(true) => {}
                Ok(false) => outcomes[at] = None,
                // A row that may be meant is not let off.
                Err(_) if outcomes[at] == Some(GateOutcome::Passed) => {}
                Err(_) => outcomes[at] = Some(GateOutcome::Undecided),
            })?;
        }
        Ok(Some(Verdicts { side, column, scores, outcomes }))
    }

    pub fn rows_with(&self, outcome: GateOutcome) -> Vec<usize> {
        (0..self.outcomes.len()).filter(|&row| self.outcomes[row] == Some(outcome)).collect()
    }

    /// Where a row that failed has several tries, the response of the first that failed.
    fn failed_try(&self, at: usize, row: &Row) -> Option<String> {
        self.outcomes[at].filter(|outcome| *outcome == GateOutcome::Failed)?;
        let description = &self.side.run.summary.metrics[self.column].description;
        let passes =
            |stored: &StoredTry| description.case_passes(stored.scores.get(self.column)?.as_f64()?);
        let failed =
            StoredTry::of_row(row).into_iter().find(|stored| passes(stored) == Some(false))?;
        Some(Cell::from_json(failed.columns.get(Role::Response.name())?)?.as_str().to_owned())
    }

    /// Why the row did not pass, a line for each fault.
    fn faults(&self, at: usize, row: &Row) -> Vec<String> {
        let (column, metric) = (self.column, &self.side.run.summary.metrics[self.column]);
        let beside = |kind| row.get(&format!("{column}_{kind}")).map(Cell::as_str);
        let passes =
            self.scores.get(at).map(|score| (round(score), metric.description.case_passes(score)));
        let fault = match (passes, beside("reason")) {
            _ if self.outcomes[at].is_none_or(|outcome| outcome == GateOutcome::Passed) => {
                return Vec::new();
            }
            (None, _) => {
                format!("{column} has no score: {}", beside("error").unwrap_or("it gave no number"))
            }
            (Some((score, None)), _) => {
                format!("{column} gave {score}, which is no pass or failure. Give it a `threshold`")
            }
            (Some(_), _) if self.outcomes[at] == Some(GateOutcome::Undecided) => {
                format!(
                    "{column} failed, but the expression of `must_pass` cannot be evaluated on this row"
                )
            }
            (Some(_), Some(reason)) if metric.description.kind() == "checks" => {
                return reason.lines().map(str::to_owned).collect();
            }
            (Some((score, _)), Some(reason)) => format!("{column} → scored {score}: {reason}"),
            (Some((score, _)), None) => format!("{column} → scored {score}"),
        };
        vec![excerpt(&fault, LONGEST_TEXT)]
    }
}

fn each_row(side: &ScoredRun, rows: &[usize], mut take: impl FnMut(usize, &Row)) -> Result<()> {
    for chunk in rows.chunks(ROWS_AT_ONCE) {
        for (&at, row) in chunk.iter().zip(side.run.rows(&side.table, chunk.iter().copied())?) {
            take(at, &row);
        }
    }
    Ok(())
}

/// What to call a row as a test: its own id, or its description, or its query.
pub fn case_name(id: &str, row: &Row) -> String {
    let described =
        || NAME_COLUMNS.iter().find_map(|name| row.get(name)).map(|cell| cell.as_str().to_owned());
    let name =
        if row.role(Role::Id).is_some() { None } else { described().or_else(|| row.exchange().0) };
    excerpt(name.as_deref().filter(|name| !name.trim().is_empty()).unwrap_or(id), 100)
}

/// These rows, by all the scores together. Only a case that did not pass has its texts.
pub(crate) fn describe(
    side: &ScoredRun,
    verdicts: &[Verdicts],
    rows: &[usize],
) -> Result<Vec<Case>> {
    let mut cases = Vec::with_capacity(rows.len());
    each_row(side, rows, |at, row| {
        let id = side.table.ids.value(at).to_owned();
        let mut faults =
            Vec::from_iter(verdicts.iter().flat_map(|verdicts| verdicts.faults(at, row)));
        faults.dedup();
        let (query, response) = if faults.is_empty() { (None, None) } else { row.exchange() };
        let response =
            verdicts.iter().find_map(|verdicts| verdicts.failed_try(at, row)).or(response);
        cases.push(Case {
            name: case_name(&id, row),
            id,
            outcome: verdicts.iter().filter_map(|verdicts| verdicts.outcomes[at]).max(),
            query: query
                .or_else(|| inputs(&side.run.summary, row).filter(|_| !faults.is_empty()))
                .map(shortened),
            response: response.map(shortened),
            faults,
        });
    })?;
    Ok(cases)
}

/// For a row without a query: the columns that the variant was given.
fn inputs(run: &Summary, row: &Row) -> Option<String> {
    let is_input = |name: &&String| match &run.origin.reads {
        Some(reads) => reads.contains(*name),
        None => {
            !run.data.given.contains(name)
                && !name.starts_with("input.")
                && !run.data.roles.values().any(|column| column == *name)
        }
    };
    let cells = run.data.columns.iter().filter(is_input);
    let shown = cells.filter_map(|name| Some(format!("{name}: {}", row.get(name)?.as_str())));
    shown.reduce(|all, next| format!("{all}, {next}"))
}

fn shortened(mut text: String) -> String {
    if let Some((end, _)) = text.char_indices().nth(LONGEST_TEXT) {
        text.replace_range(end.., "…");
    }
    text
}

impl ScoredRun {
    fn must_pass_gates(&self) -> Vec<(String, GateConfig)> {
        let rules = Rules::deserialize(&self.run.summary.origin.rules).unwrap_or_default();
        rules.gates.into_iter().filter(|(_, gate)| gate.must_pass.is_some()).collect()
    }

    fn verdicts<'a>(&'a self, gates: &'a [(String, GateConfig)]) -> Result<Vec<Verdicts<'a>>> {
        gates
            .iter()
            .filter_map(|(column, gate)| Verdicts::of(self, column, gate).transpose())
            .collect()
    }

    /// Every row as a case of the run's `must_pass` gates.
    pub fn cases(&self) -> Result<Vec<Case>> {
        let gates = self.must_pass_gates();
        describe(self, &self.verdicts(&gates)?, &Vec::from_iter(0..self.table.rows()))
    }

    /// The ids of the rows that did not pass a `must_pass` gate or, without one, any score that has a verdict.
    pub fn failed_ids(&self) -> Result<Vec<&str>> {
        let mut gates = self.must_pass_gates();
        if gates.is_empty() {
            let metrics = self.run.summary.metrics.iter();
            let deciding =
                metrics.filter(|(_, metric)| !metric.is_detail && metric.description.has_verdict());
            gates.extend(deciding.map(|(name, _)| (name.clone(), GateConfig::default())));
        }
        let verdicts = self.verdicts(&gates)?;
        let has_failed = |&row: &usize| {
            verdicts.iter().any(|verdicts| verdicts.outcomes[row] > Some(GateOutcome::Passed))
        };
        Ok((0..self.table.rows()).filter(has_failed).map(|row| self.table.ids.value(row)).collect())
    }
}
