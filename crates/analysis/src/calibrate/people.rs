//! People's scores for a run's rows, from columns of its data or from review queues.

use std::collections::{BTreeMap, HashMap, HashSet};

use evalpipe_core::{Cell, Description, Error, Result, Scale, count, excerpt, nearest};
use evalpipe_store::{Form, Label, RESPONSES_SETTING, Run, Store, Summary};
use indexmap::IndexMap;
use rayon::prelude::*;

use crate::scored_run::ScoredRun;

const ROWS_AT_ONCE: usize = 4096;

#[derive(Default)]
pub struct People {
    /// For each reviewer, their label by row number.
    pub(super) reviewers: IndexMap<String, BTreeMap<usize, f64>>,
    /// The rows that were drawn at random; `None` when all are taken to be.
    pub(super) random: Option<HashSet<usize>>,
    pub comments: HashMap<usize, Vec<String>>,
    pub(super) notes: Vec<String>,
}

impl People {
    /// Each column is one reviewer, or several if its cells are lists.
    pub fn from_columns(side: &ScoredRun, columns: &[String]) -> Result<People> {
        let of_rows = |start: usize| {
            let rows = start..side.table.rows().min(start + ROWS_AT_ONCE);
            let mut found = Vec::new();
            for (at, row) in rows.clone().zip(side.run.rows(&side.table, rows)?) {
                for column in columns {
                    let Some(cell) = row.path(column) else { continue };
                    let labels = labels_in(column, &cell).ok_or_else(|| {
                        Error::Input(format!(
                            "row {} (id {}) has `{}` in `{column}`. A label is a number such as 4 \
                             or 3.5, yes or no, or empty",
                            at + 1,
                            excerpt(side.table.ids.value(at), 40),
                            excerpt(cell.as_str(), 40)
                        ))
                    })?;
                    found.extend(labels.into_iter().map(|(who, value)| (who, at, value)));
                }
            }
            Ok(found)
        };
        let starts = (0..side.table.rows()).into_par_iter().step_by(ROWS_AT_ONCE);
        let mut people = People::default();
        for found in starts.map(of_rows).collect::<Vec<Result<_>>>() {
            for (reviewer, row, value) in found? {
                people.reviewers.entry(reviewer).or_default().insert(row, value);
            }
        }
        let is_used = |column: &String| {
            let list = format!("{column}[");
            people.reviewers.keys().any(|key| key == column || key.starts_with(&list))
        };
        if let Some(column) = columns.iter().find(|column| !is_used(column)) {
            let known = &side.run.summary.data.columns;
            let hint = nearest(column, known.iter().map(String::as_str))
                .filter(|meant| meant != column)
                .map(|meant| format!(" Did you mean `{meant}`?"));
            return Err(Error::Input(format!(
                "no row has a label in `{column}`. The run's columns are {}.{}",
                excerpt(&known.join(", "), 400),
                hint.unwrap_or_default()
            )));
        }
        people.notes.push(format!(
            "the labelled rows of `{}` are taken to be a random sample; if they were picked, the \
             corrected mean does not hold",
            columns.join("`, `")
        ));
        people.notes.extend(side.run.summary.variant.as_ref().map(|variant| {
            format!("the labels are taken to be of the responses of `{variant}`; labels of other responses say nothing of these")
        }));
        Ok(people)
    }

    /// From the queues of every run that has these responses.
    pub fn from_store(store: &Store, side: &ScoredRun, metric: &str) -> Result<People> {
        let (labels, listed) = (store.labels()?, store.groups()?.concat());
        let source = |id: &String| {
            let run = Run::open(&listed.iter().find(|entry| entry.id == *id)?.folder).ok()?;
            run.summary.origin.settings.get(RESPONSES_SETTING).cloned()
        };
        let first = |id: &String| std::iter::successors(Some(id.clone()), source).last();
        let Summary { id, origin, .. } = &side.run.summary;
        let responses_of = first(origin.settings.get(RESPONSES_SETTING).unwrap_or(id));
        let mut history = Vec::new();
        for run in labels.runs()?.iter().filter(|run| *run == id || first(run) == responses_of) {
            history.extend(labels.history(Some(run))?);
        }
        history.sort_by_key(|label| label.at);
        People::from_queues(side, metric, history)
    }

    /// Each reviewer's latest label for the metric. `history` is the run's, oldest first.
    pub fn from_queues(side: &ScoredRun, metric: &str, mut history: Vec<Label>) -> Result<People> {
        let description = &side.require_metric(metric)?.0.description;
        history.retain(|label| label.queue.is_some() && label.name == metric);
        let mut rows: HashMap<_, _> = history.iter().map(|label| (&*label.row, None)).collect();
        for (row, id) in side.table.ids.iter().flatten().enumerate() {
            rows.entry(id).and_modify(|place| *place = Some(row));
        }
        let mut people = People::default();
        let current = Label::current(&history);
        for label in &current {
            let Some(row) = rows[&*label.row] else { continue };
            let reviewer = people.reviewers.entry(label.reviewer.clone()).or_default();
            reviewer.insert(row, in_units_of(description, label));
            people.comments.entry(row).or_default().extend(label.comment.clone());
        }
        if people.reviewers.is_empty() {
            return Err(Error::Input(format!(
                "run {} has no labels for `{metric}`. Label some rows under Review in \
                 `evalpipe serve`, or name a column with --labels",
                side.run.summary.id
            )));
        }
        let drawn = history.iter().filter(|label| label.is_random);
        let random: HashSet<_> = drawn.filter_map(|label| rows[&*label.row]).collect();
        let picked = rows.values().flatten().count() - random.len();
        people.notes.extend((picked > 0).then(|| {
            format!(
                "the corrected mean leaves out the labels of {} that no random queue drew",
                count(picked, "row")
            )
        }));
        let is_converted = current.iter().any(|label| label.form != Form::Score);
        people.notes.extend(description.scale.filter(|_| is_converted).map(|Scale(low, high)| {
            format!("thumbs and ratings from 1 to 5 are spread over the scale of {low} to {high}")
        }));
        Ok(People { random: Some(random), ..people })
    }

    /// For each row, the mean of its labels.
    pub fn means(&self, rows: usize) -> Vec<Option<f64>> {
        let mut sums = vec![(0.0, 0); rows];
        for (&row, value) in self.reviewers.values().flatten() {
            sums[row] = (sums[row].0 + value, sums[row].1 + 1);
        }
        sums.into_iter().map(|(sum, n)| (n > 0).then(|| sum / f64::from(n))).collect()
    }
}

/// Each label of a cell with its reviewer; `None` if the cell holds something else.
fn labels_in(column: &str, cell: &Cell) -> Option<Vec<(String, f64)>> {
    let Some(serde_json::Value::Array(items)) = cell.structure() else {
        return Some(Vec::from_iter(label(cell)?.map(|value| (column.to_owned(), value))));
    };
    let mut labels = Vec::new();
    for (position, item) in items.iter().enumerate() {
        let value = Cell::from_json(item).map_or(Some(None), |cell| label(&cell))?;
        labels.extend(value.map(|value| (format!("{column}[{position}]"), value)));
    }
    Some(labels)
}

fn label(cell: &Cell) -> Option<Option<f64>> {
    match cell.as_str().trim().to_lowercase().as_str() {
        "" | "n/a" | "nan" => Some(None),
        "true" | "yes" | "pass" => Some(Some(1.0)),
        "false" | "no" | "fail" => Some(Some(0.0)),
        // A decimal comma, unless it could be a thousands separator.
        number if number.split_once(',').is_some_and(|(_, part)| part.len() < 3) => {
            number.replace(',', ".").parse().ok().map(Some)
        }
        number => number.parse().ok().filter(|number: &f64| number.abs() < 1e100).map(Some),
    }
}

/// The best thumb or rating is the metric's best score.
fn in_units_of(description: &Description, label: &Label) -> f64 {
    let goodness = match label.form {
        Form::Score => return label.value,
        Form::Thumbs => label.value,
        Form::Stars => (label.value - 1.0) / 4.0,
    };
    let share = if description.higher_is_better { goodness } else { 1.0 - goodness };
    match (description.scale, label.form) {
        (Some(scale), _) => scale.0 + share * scale.width(),
        (None, Form::Stars) => 1.0 + 4.0 * share,
        (None, _) => share,
    }
}
