//! Rows by runs: the answers of several variants side by side, filtered to where they differ.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use axum::response::Response;
use evalpipe_analysis::{Pairing, ScoredRun};
use evalpipe_core::{Cell, Error, Result, Role, Row};
use evalpipe_report::html::name_among;
use evalpipe_report::view::{self, RunView};
use evalpipe_store::{RowText, Run, ScoreColumn, State, Status};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::app::{App, query_string};
use super::memo::stamp;
use super::runs::quality_scores;
use super::selection::Page;

const PAGE: usize = 20;
/// Each cell links to the whole row.
const LONGEST_TEXT: usize = 400;
const ROWS_AT_ONCE: usize = 4096;

#[derive(Deserialize)]
pub struct Choice {
    #[serde(default)]
    metric: String,
    #[serde(default)]
    show: Show,
    /// The id of the run that the others are held against. By default, the first.
    #[serde(default)]
    baseline: String,
    /// The id of the one other run to show. By default, all of the experiment's.
    #[serde(default)]
    candidate: String,
    page: Option<usize>,
}

/// The rows to list, by how some run stands to the baseline in them.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Show {
    #[default]
    All,
    Answers,
    Scores,
    Worse,
    Better,
    Failed,
}

/// The baseline first. A row's number is the one that it has there.
struct Grid<'a> {
    runs: Vec<Pairing<'a>>,
    metric: &'a str,
}

pub fn of_experiment(app: &App, id: &str, choice: Choice) -> Result<Response> {
    let group = app.group(id)?;
    let variants = Vec::from_iter(
        group.iter().map(|run| json!({"id": run.summary.id, "name": run.summary.variant})),
    );
    let baseline = group.iter().find(|run| run.summary.id == choice.baseline).unwrap_or(&group[0]);
    let others = group.iter().filter(|run| {
        run.summary.id != baseline.summary.id
            && (choice.candidate.is_empty() || run.summary.id == choice.candidate)
    });
    let mut context =
        context(app, [baseline].into_iter().chain(others).cloned().collect(), &choice)?;
    context["variants"] = variants.into();
    app.page("grid.html", context)
}

pub fn of_pair(app: &App, _: &str, choice: Choice) -> Result<Response> {
    let runs = vec![app.run(&choice.baseline)?, app.run(&choice.candidate)?];
    app.page("grid.html", context(app, runs, &choice)?)
}

fn context(app: &App, runs: Vec<Run>, choice: &Choice) -> Result<Json> {
    let sides = runs.into_par_iter().map(|run| app.load(run)).collect::<Result<Vec<_>>>()?;
    let (first, last) = (&sides[0], &sides[sides.len() - 1].run.summary);
    let metric = match choice.metric.as_str() {
        "" => quality_scores(last)
            .next()
            .ok_or_else(|| Error::Input("the runs have no scores".to_owned()))?,
        name => name,
    };
    let grid =
        Grid { runs: sides.par_iter().map(|side| Pairing::new(side, first)).collect(), metric };
    let matching = grid.matching(app, choice.show)?;
    let page = Page::new(choice.page, PAGE, matching.len());
    let rows = &matching[page.places.clone()];

    let summaries = Vec::from_iter(sides.iter().map(|side| &side.run.summary));
    let head = |side: &Arc<ScoredRun>| {
        let run = &side.run.summary;
        let mean = run.metrics.get(metric).and_then(|metric| metric.figures.mean);
        json!({"id": run.id, "name": name_among(run, &summaries), "mean": mean})
    };
    let questions = first.run.rows(&first.table, rows.iter().copied())?;
    let question = |(&at, row): (&usize, &Row)| {
        let cut = |text: String| view::shortened(&text, LONGEST_TEXT);
        let reference = cut(row.texts(Role::GroundTruth).join("\n"));
        json!({"id": first.table.ids.value(at), "query": row.exchange().0.map(cut), "reference": reference})
    };
    let show = json!(choice.show);
    let filters = [("metric", metric), ("show", show.as_str().unwrap_or_default())];
    let pair = [("baseline", &*first.run.summary.id), ("candidate", &*choice.candidate)];
    Ok(json!({
        "run": RunView::new(last),
        "heads": Vec::from_iter(sides.iter().map(head)),
        "rows": Vec::from_iter(rows.iter().zip(&questions).map(question)),
        "columns": grid.runs.par_iter().map(|run| grid.cells(run, rows)).collect::<Result<Vec<_>>>()?,
        "sign": grid.sign(),
        "metric": metric,
        "candidate": choice.candidate,
        "query": query_string(filters.into_iter().chain(pair)),
        "show": show,
        "page": page,
    }))
}

impl Grid<'_> {
    fn matching(&self, app: &App, show: Show) -> Result<Vec<usize>> {
        let baseline = self.runs[0].baseline;
        let rows = 0..baseline.table.rows();
        if show == Show::All {
            return Ok(rows.collect());
        }
        let of_run = |run: &Pairing| -> Result<Vec<bool>> {
            let (ours, theirs) = (self.unasked(baseline)?, self.unasked(run.baseline)?);
            let partner =
                |row: usize| run.rows(row).0.filter(|&other| !ours[row] && !theirs[other]);
            if show == Show::Answers {
                let [ours, theirs] = [answers(app, baseline)?, answers(app, run.baseline)?];
                return Ok(rows
                    .clone()
                    .map(|row| partner(row).is_some_and(|other| theirs[other] != ours[row]))
                    .collect());
            }
            let (Some(ours), Some(theirs)) =
                (baseline.metric(self.metric), run.baseline.metric(self.metric))
            else {
                return Ok(Vec::new());
            };
            let scores = [ours.1.scores()?, theirs.1.scores()?];
            let sign = self.sign();
            Ok(rows
                .clone()
                .map(|row| {
                    partner(row).is_some_and(|other| show.holds(&scores, [row, other], sign))
                })
                .collect())
        };
        let mut is_shown = vec![false; rows.len()];
        for found in self.runs[1..].par_iter().map(of_run).collect::<Result<Vec<_>>>()? {
            for (is_shown, found) in is_shown.iter_mut().zip(found) {
                *is_shown |= found;
            }
        }
        Ok(rows.filter(|&row| is_shown[row]).collect())
    }

    /// For each of the run's rows, whether a race or an early stop left it out. That is no difference.
    fn unasked(&self, side: &ScoredRun) -> Result<Vec<bool>> {
        match side.table.column(self.metric) {
            Some(column) if side.run.summary.status == Status::StoppedEarly => {
                Ok(column.scores()?.states.iter().map(|state| *state == State::Skipped).collect())
            }
            _ => Ok(vec![false; side.table.rows()]),
        }
    }

    /// 1 if higher scores are better, and -1 if lower ones are.
    fn sign(&self) -> f64 {
        let metric =
            self.runs.iter().find_map(|run| run.baseline.run.summary.metrics.get(self.metric));
        if metric.is_none_or(|metric| metric.description.higher_is_better) { 1.0 } else { -1.0 }
    }

    /// One run's answer and score in each of these rows, or null where it lacks the row.
    fn cells(&self, run: &Pairing, rows: &[usize]) -> Result<Vec<Json>> {
        let side = run.baseline;
        let places = Vec::from_iter(rows.iter().map(|&row| run.rows(row).0));
        let mut found = side.run.rows(&side.table, places.iter().flatten().copied())?.into_iter();
        let about = side.run.summary.metrics.get(self.metric);
        let cell = |at: Option<usize>| {
            let (at, row) = (at?, found.next()?);
            let answer = row.exchange().1.map(|text| view::shortened(&text, LONGEST_TEXT));
            let score = about.map(|about| view::score(self.metric, about, &row, LONGEST_TEXT));
            Some(json!({"at": at, "answer": answer, "score": score}))
        };
        Ok(places.into_iter().map(cell).map(Option::unwrap_or_default).collect())
    }
}

impl Show {
    /// For the baseline's scores and another run's, at these rows.
    fn holds(self, [ours, theirs]: &[ScoreColumn; 2], [row, other]: [usize; 2], sign: f64) -> bool {
        let gain =
            ours.get(row).zip(theirs.get(other)).map(|(before, after)| sign * (after - before));
        match self {
            Show::All | Show::Answers => true,
            Show::Scores => {
                ours.states[row] != theirs.states[other] || gain.is_some_and(|gain| gain != 0.0)
            }
            Show::Worse => gain.is_some_and(|gain| gain < 0.0),
            Show::Better => gain.is_some_and(|gain| gain > 0.0),
            Show::Failed => {
                ours.states[row] == State::Failed || theirs.states[other] == State::Failed
            }
        }
    }
}

/// A hash of each row's response.
fn answers(app: &App, side: &ScoredRun) -> Result<Arc<Vec<u32>>> {
    let hash = |text: Option<&str>| {
        let mut hasher = DefaultHasher::new();
        text.hash(&mut hasher);
        hasher.finish() as u32
    };
    let data = &side.run.summary.data;
    let column = data.roles.get(&Role::Response).filter(|path| data.columns.contains(path));
    app.memos.answers.get(stamp(&side.run.summary), || {
        let parts: Result<Vec<Vec<u32>>> = match (&side.table.text, column) {
            // A column is read without putting its rows together.
            (RowText::Objects(results), Some(name)) => (0..results.parts().len())
                .into_par_iter()
                .map(|part| {
                    let batch = results.texts(part)?;
                    let column = batch.column(name);
                    let cell = |row| column.and_then(|column| column.cell(row));
                    Ok((0..batch.len())
                        .map(|row| hash(cell(row).as_ref().map(Cell::as_str)))
                        .collect())
                })
                .collect(),
            _ => (0..side.table.rows())
                .into_par_iter()
                .chunks(ROWS_AT_ONCE)
                .map(|rows| {
                    let rows = side.run.rows(&side.table, rows)?;
                    Ok(rows.iter().map(|row| hash(row.exchange().1.as_deref())).collect())
                })
                .collect(),
        };
        Ok(parts?.concat())
    })
}
