//! The two runs, and the score whose drop is to be explained.

use std::collections::{BTreeSet, HashSet};

use evalpipe_analysis::{ScoredRun, nothing_in_common};
use evalpipe_core::{Cell, Error, Result, Role, Row};
use evalpipe_stats::{Paired, Scores, compare};
use evalpipe_store::{ChangeKind, Fall, GateOutcome, State, Summary, Suspect, partners};

use crate::effect::{Moments, is_clearly_above};
use crate::sample::{Pair, Sample};
use crate::search::Side;

const MOST_EXAMPLES: usize = 10;

/// A run and its baseline, with their rows matched.
pub(crate) struct Runs {
    pub baseline: ScoredRun,
    pub candidate: ScoredRun,
    /// For each of the candidate's rows, the baseline's.
    partners: Vec<Option<u32>>,
}

/// One score, and how its values are put on a scale on which higher is better.
#[derive(Clone)]
pub(crate) struct Measure {
    pub column: String,
    /// 1, or -1 where lower is better.
    pub sign: f64,
    pub worst: f64,
    /// The rows that lost their score in one of the runs. That is a fall too, so they count as worst.
    pub failing: HashSet<usize>,
}

/// One score in both runs.
pub(crate) struct Case {
    pub measure: Measure,
    /// By the candidate's row.
    pub before: Vec<Option<f64>>,
    after: Vec<Option<f64>>,
    /// The baseline's scores in the rows that the candidate lacks.
    removed: Vec<f64>,
}

impl Runs {
    pub fn new(baseline: ScoredRun, candidate: ScoredRun) -> Result<Runs> {
        let partners = partners(&baseline.table.ids, &candidate.table.ids);
        if partners.iter().all(Option::is_none) {
            return Err(Error::Input(nothing_in_common(
                &baseline,
                &candidate.table.ids,
                &candidate.run.summary.data,
            )));
        }
        Ok(Runs { baseline, candidate, partners })
    }

    pub fn of(&self, side: Side) -> &ScoredRun {
        if side == Side::Baseline { &self.baseline } else { &self.candidate }
    }

    pub fn summary(&self, side: Side) -> &Summary {
        &self.of(side).run.summary
    }

    /// The candidate's rows that the baseline has too.
    pub fn shared(&self) -> impl Iterator<Item = usize> {
        (0..self.partners.len()).filter(|&row| self.partners[row].is_some())
    }

    /// Some of the shared rows as one run stored them, without their scores.
    pub fn rows(&self, side: Side, rows: &[usize]) -> Result<Vec<Row<'static>>> {
        let own = |&row: &usize| {
            if side == Side::Baseline { self.partners[row].unwrap_or(0) as usize } else { row }
        };
        // The store is quickest in its own order.
        let mut order = Vec::from_iter(rows.iter().map(own).enumerate());
        order.sort_by_key(|(_, row)| *row);
        let ScoredRun { run, table } = self.of(side);
        let mut found = vec![Row::default(); rows.len()];
        for ((place, _), row) in
            order.iter().zip(run.rows(table, order.iter().map(|(_, row)| *row))?)
        {
            found[*place] = narrowed(&row, &run.summary, |name| Some(name));
        }
        Ok(found)
    }

    /// The same rows as the application got them, without what it gave.
    pub fn inputs(&self, side: Side, rows: &[usize]) -> Result<Vec<Row<'static>>> {
        let summary = self.summary(side);
        let is_given = |name: &str| summary.data.given.iter().any(|given| given == name);
        let input = |row: Row| {
            narrowed(&row, summary, |name| match name.strip_prefix("input.") {
                // It gave way to a column of the results.
                Some(own) if is_given(own) || summary.metrics.contains_key(own) => Some(own),
                _ => Some(name).filter(|name| !is_given(name)),
            })
        };
        Ok(self.rows(side, rows)?.into_iter().map(input).collect())
    }

    /// For each of these rows, the columns of the data that were edited between the runs.
    pub fn edits(&self, rows: &[usize]) -> Result<Vec<BTreeSet<String>>> {
        if self.summary(Side::Baseline).data.digest == self.summary(Side::Candidate).data.digest {
            return Ok(vec![BTreeSet::new(); rows.len()]);
        }
        let edited = |(old, new): (Row, Row)| {
            let names = old.columns().chain(new.columns()).map(|(name, _)| name);
            let differs =
                |name: &&str| old.get(name).map(Cell::as_str) != new.get(name).map(Cell::as_str);
            names.filter(differs).map(str::to_owned).collect()
        };
        Ok(self
            .inputs(Side::Baseline, rows)?
            .into_iter()
            .zip(self.inputs(Side::Candidate, rows)?)
            .map(edited)
            .collect())
    }
}

/// The row's columns of data, each under the name that `rename` gives it, if it gives one.
fn narrowed(row: &Row, run: &Summary, rename: impl Fn(&str) -> Option<&str>) -> Row<'static> {
    let of_data =
        row.columns().filter(|(name, _)| run.data.columns.iter().any(|column| column == name));
    let kept = of_data.filter_map(|(name, cell)| {
        Some((rename(name)?.to_owned().into(), cell.cloned().map(Cell::into_owned)))
    });
    let mut narrowed = Row::new(kept.collect());
    for role in Role::ALL {
        let Some(path) = run.data.roles.get(&role) else { continue };
        // Where the application gave a role, the data may have had it too, under any of its names.
        let cell = match rename(path) {
            Some(path) => narrowed.path(path),
            None => role.column_names().find_map(|name| narrowed.path(name)),
        };
        narrowed.set_role(role, cell.map(Cell::into_owned));
    }
    narrowed
}

impl Case {
    /// The score that is `wanted`, or else that of a failed gate, or else the one that fell most clearly.
    pub fn choose(runs: &Runs, wanted: Option<&str>) -> Result<Case> {
        let summary = runs.summary(Side::Candidate);
        let is_pairwise = |name: &str| {
            let inputs =
                summary.metrics.get(name).into_iter().flat_map(|metric| &metric.description.inputs);
            inputs.into_iter().any(|input| input.name() == evalpipe_judge::BASELINE_RESPONSE)
        };
        let gated = |outcome| {
            summary
                .gates
                .iter()
                .filter(move |gate| gate.outcome == outcome)
                .map(|gate| gate.metric.as_str())
        };
        let of_quality = summary.metrics.iter().filter(|(_, metric)| {
            metric.metric.is_some() && !metric.is_detail && metric.labels.is_empty()
        });
        let choices: [Vec<&str>; 3] = [
            gated(GateOutcome::Failed).collect(),
            gated(GateOutcome::Undecided).collect(),
            of_quality.map(|(name, _)| name.as_str()).collect(),
        ];
        let usable = |names: Vec<_>| {
            Vec::from_iter(
                names
                    .into_iter()
                    .filter(|name| summary.metrics.contains_key(*name) && !is_pairwise(name)),
            )
        };
        let names = match wanted {
            Some(name) if is_pairwise(name) => {
                return Err(Error::Input(format!(
                    "`{name}` compares two responses, so neither run has a score of its own. Name another"
                )));
            }
            Some(name) => vec![name],
            None => {
                choices.into_iter().map(usable).find(|names| !names.is_empty()).unwrap_or_default()
            }
        };
        let mut ranked = Vec::new();
        for name in names {
            let case = Case::new(runs, name)?;
            let Fall { baseline, candidate, p, .. } = case.fall(runs);
            let has_fallen = case.measure.sign * (baseline - candidate) > 0.0;
            ranked.push((
                if has_fallen {
                    p
                } else if case.other_rows(runs).is_some() {
                    1.5
                } else {
                    2.0
                },
                case,
            ));
        }
        let clearest = ranked.into_iter().min_by(|a, b| a.0.total_cmp(&b.0));
        clearest.map(|(_, case)| case).ok_or_else(|| {
            Error::Input(format!("run {} has no score that is a number", summary.id))
        })
    }

    fn new(runs: &Runs, column: &str) -> Result<Case> {
        let (metric, new) = runs.candidate.require_metric(column)?;
        let new = new.scores()?;
        let old = runs.baseline.table.column(column).map(|old| old.scores()).transpose()?;
        let sign = if metric.description.higher_is_better { 1.0 } else { -1.0 };
        let seen = || new.values().chain(old.iter().flat_map(|old| old.values())).flatten();
        let worst = match metric.description.scale {
            Some(scale) => (sign * scale.0).min(sign * scale.1),
            None => seen().map(|score| sign * score).fold(f64::INFINITY, f64::min),
        };
        let mut case = Case {
            measure: Measure { column: column.to_owned(), sign, worst, failing: HashSet::new() },
            before: vec![None; runs.partners.len()],
            after: new.values().map(|score| Some(sign * score?)).collect(),
            removed: Vec::new(),
        };
        let Some(old) = old else { return Ok(case) };
        let mut unmatched = Vec::from_iter(old.values());
        for (row, partner) in runs.partners.iter().enumerate() {
            let Some(partner) = partner.map(|partner| partner as usize) else { continue };
            case.before[row] = unmatched[partner].take().map(|score| sign * score);
            let lost = match (old.states[partner], new.states[row]) {
                (State::Number, State::Failed | State::Withheld) => &mut case.after[row],
                (State::Failed | State::Withheld, State::Number) => &mut case.before[row],
                _ => continue,
            };
            *lost = Some(worst);
            case.measure.failing.insert(row);
        }
        case.removed = unmatched.into_iter().flatten().map(|score| sign * score).collect();
        Ok(case)
    }

    pub fn pairs(&self) -> Vec<Pair> {
        let pair =
            |row: usize| Some(Pair { row, before: self.before[row]?, after: self.after[row]? });
        (0..self.after.len()).filter_map(pair).collect()
    }

    pub fn sample(&self, runs: &Runs) -> Sample {
        Sample::new(&self.pairs(), self.measure.worst, runs.summary(Side::Candidate).data.seed)
    }

    /// The mean drop over the shared rows.
    pub fn paired_drop(&self) -> f64 {
        Moments::of(&Vec::from_iter(self.pairs().into_iter().map(Pair::fall))).mean
    }

    pub fn fall(&self, runs: &Runs) -> Fall {
        let scores = Scores { baseline: &self.before, candidate: &self.after, formula: None };
        let (table, seed) = (&runs.candidate.table, runs.summary(Side::Candidate).data.seed);
        let metric = self.measure.column.clone();
        let Some(test) =
            compare(&Paired { scores, higher_is_better: true, scale: None }, table.groups(), seed)
        else {
            return Fall { metric, p: 1.0, ..Default::default() };
        };
        let mut fallen = self.pairs();
        fallen.retain(|pair| pair.fall() > 1e-9);
        fallen.sort_by(|a, b| b.fall().total_cmp(&a.fall()));
        Fall {
            metric,
            baseline: self.measure.sign * test.baseline,
            candidate: self.measure.sign * test.candidate,
            p: test.p,
            rows: test.n,
            worse: test.worse,
            better: test.better,
            failed: self.measure.failing.len(),
            examples: fallen
                .iter()
                .take(MOST_EXAMPLES)
                .map(|pair| table.ids.value(pair.row).to_owned())
                .collect(),
        }
    }

    /// What harder new rows, or the loss of easy ones, took off the mean, if that is beyond chance.
    pub fn other_rows(&self, runs: &Runs) -> Option<(Suspect, f64)> {
        let new = runs.partners.iter().zip(&self.after).filter(|(partner, _)| partner.is_none());
        let added = Vec::from_iter(new.filter_map(|(_, score)| *score));
        let (before, after): (Vec<_>, Vec<_>) =
            self.pairs().into_iter().map(|pair| (pair.before, pair.after)).unzip();
        let mean = |shared: &[f64], own: &[f64]| Moments::of(&[shared, own].concat()).mean;
        let drop = mean(&before, &self.removed) - mean(&after, &added) - self.paired_drop();
        // New rows may also share the fault that felled old ones, so they must lie below both runs.
        let is_harder = is_clearly_above(&after, &added) && is_clearly_above(&before, &added);
        let path = runs.summary(Side::Candidate).data.path.clone();
        (drop > 0.0 && (is_harder || is_clearly_above(&self.removed, &before))).then_some((
            Suspect::OtherRows { path, added: added.len(), removed: self.removed.len() },
            drop,
        ))
    }

    /// Whether the baseline's stored scores would hide the drop: it lacks them, they are on another
    /// scale, or the run scored it again and saw a larger drop than they show.
    pub fn needs_rescoring(&self, runs: &Runs) -> bool {
        let (old, new, column) =
            (runs.summary(Side::Baseline), runs.summary(Side::Candidate), &self.measure.column);
        let now = &new.metrics[column].description;
        let Some(then) = old.metrics.get(column).map(|metric| &metric.description) else {
            return true;
        };
        let is_changed =
            then.signature != now.signature || old.judged_by(column) != new.judged_by(column);
        let comparison = new.comparison.as_ref().filter(|comparison| {
            comparison.baseline == old.id
                && comparison.changes.iter().all(|change| change.kind != ChangeKind::Metric)
        });
        let seen = comparison
            .and_then(|comparison| comparison.metrics.get(column))
            .map(|found| -self.measure.sign * found.delta);
        (then.scale, then.higher_is_better) != (now.scale, now.higher_is_better)
            || (is_changed && seen.is_some_and(|seen| seen > self.paired_drop() + 1e-9))
    }

    /// Takes new scores for the baseline's shared rows.
    pub fn rescored(&mut self, scores: impl Iterator<Item = (usize, Option<f64>)>) {
        self.removed.clear();
        scores.for_each(|(row, score)| self.before[row] = score);
    }
}
