//! People's scores for a run's rows, from columns of its data or from review queues.

use std::collections::{BTreeMap, HashMap, HashSet};

use evalpipe_core::{Cell, Description, Error, Result, Scale, count, excerpt, nearest};
use evalpipe_store::{Form, Label, Queue, Store};
use indexmap::IndexMap;
use rayon::prelude::*;

use super::reviews::{Reviews, counted};
use crate::scored_run::ScoredRun;

const ROWS_AT_ONCE: usize = 4096;

#[derive(Default)]
pub struct People {
    /// For each reviewer, their label by row number.
    pub(super) reviewers: IndexMap<String, BTreeMap<usize, f64>>,
    /// The rows that were drawn at random; `None` when all are taken to be.
    pub(super) random: Option<HashSet<usize>>,
    /// By row number, each after its reviewer.
    comments: HashMap<usize, Vec<(String, String)>>,
    pub(super) notes: Vec<String>,
    /// Whether the labels are words such as yes and no, so that 1 is their top.
    pub(super) are_words: bool,
}

/// A label as it was typed in a cell.
#[derive(Clone, Copy)]
enum Typed {
    Number(f64),
    Word(bool),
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
                             or 3.5, yes or no, good or bad, or empty",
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
            for (reviewer, row, typed) in found? {
                let value = match typed {
                    Typed::Number(number) => number,
                    Typed::Word(is_good) => f64::from(is_good),
                };
                people.are_words |= matches!(typed, Typed::Word(_));
                people.reviewers.entry(reviewer).or_default().insert(row, value);
            }
        }
        let mut labels = people.reviewers.values().flatten();
        if people.are_words
            && let Some((row, rating)) = labels.find(|(_, label)| !(0.0..=1.0).contains(*label))
        {
            return Err(Error::Input(format!(
                "some labels are words such as yes or good, but row {} has {rating}. Use words or ratings throughout",
                row + 1
            )));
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
                "no row has a label in `{column}`. The run's columns are {}.{} A run keeps its rows \
                 as they were. If you labelled them since, first score them again with `--responses {}`",
                excerpt(&known.join(", "), 400),
                hint.unwrap_or_default(),
                side.run.summary.id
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
        People::from_reviews(side, metric, &Reviews::of(store, &side.run.summary)?)
    }

    /// Each reviewer's label for the metric on each row.
    pub fn from_reviews(side: &ScoredRun, metric: &str, reviews: &Reviews) -> Result<People> {
        let description = &side.require_metric(metric)?.0.description;
        let mut current = reviews.current(metric);
        let mut places: HashMap<_, _> =
            current.iter().map(|(label, _)| (&*label.row, None)).collect();
        for (row, id) in side.table.ids.iter().flatten().enumerate() {
            places.entry(id).and_modify(|place| *place = Some(row));
        }
        let rows: HashMap<_, _> =
            places.into_iter().filter_map(|(id, row)| Some((id, row?))).collect();
        current.retain(|(label, _)| rows.contains_key(&*label.row));
        if current.is_empty() {
            return Err(no_labels(side, metric, reviews));
        }

        let (mut people, mut random) = (People::default(), HashSet::new());
        for (label, _) in &current {
            let row = rows[&*label.row];
            random.extend(label.is_random.then_some(row));
            let comment = label.comment.clone().map(|comment| (label.reviewer.clone(), comment));
            people.comments.entry(row).or_default().extend(comment);
        }
        let counted = counted(&current);
        for (label, queue) in &counted {
            let reviewer = people.reviewers.entry(label.reviewer.clone()).or_default();
            reviewer.insert(rows[&*label.row], in_units_of(description, label, queue));
        }
        let picked = rows.len() - random.len();
        people.notes.extend((picked > 0).then(|| {
            format!(
                "the corrected mean leaves out the labels of {} that no random queue drew",
                count(picked, "row")
            )
        }));
        people.notes.extend(notes_on_queues(description, &counted, current.len()));
        Ok(People { random: Some(random), ..people })
    }

    /// A row's comments, each after its reviewer.
    pub fn comments_on(&self, row: usize) -> impl Iterator<Item = &(String, String)> {
        self.comments.get(&row).into_iter().flatten()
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
fn labels_in(column: &str, cell: &Cell) -> Option<Vec<(String, Typed)>> {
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

fn label(cell: &Cell) -> Option<Option<Typed>> {
    match cell.as_str().trim().to_lowercase().as_str() {
        "" | "n/a" | "nan" => Some(None),
        "true" | "yes" | "y" | "pass" | "good" | "correct" => Some(Some(Typed::Word(true))),
        "false" | "no" | "n" | "fail" | "bad" | "incorrect" => Some(Some(Typed::Word(false))),
        // A decimal comma, unless it could be a thousands separator.
        number if number.split_once(',').is_some_and(|(_, part)| part.len() < 3) => {
            number.replace(',', ".").parse().ok().map(Typed::Number).map(Some)
        }
        number => number
            .parse()
            .ok()
            .filter(|number: &f64| number.abs() < 1e100)
            .map(Typed::Number)
            .map(Some),
    }
}

/// Names any score that has labels and that the run lacks, as a renamed judge's.
fn no_labels(side: &ScoredRun, metric: &str, reviews: &Reviews) -> Error {
    let labelled = reviews.history.iter().filter(|label| label.queue.is_some());
    let other = labelled.map(|label| &label.name).rfind(|name| side.metric(name).is_none());
    let hint = other.map(|name| {
        format!(
            ". These responses have labels for `{name}`: to use those, give the metric that key"
        )
    });
    Error::Input(format!(
        "run {} has no labels for `{metric}`. Label some rows under Review in `evalpipe serve`, \
         or name a column with --labels{}",
        side.run.summary.id,
        hint.unwrap_or_default()
    ))
}

/// How the `counted` labels were chosen among the `given` ones, and converted.
fn notes_on_queues(
    description: &Description,
    counted: &[(&Label, &Queue)],
    given: usize,
) -> Vec<String> {
    let mut notes = Vec::new();
    let queues = HashSet::<_>::from_iter(counted.iter().map(|(_, queue)| &queue.id)).len();
    if queues > 1 {
        notes.push(format!("the labels of {queues} queues are pooled"));
    }
    if given > counted.len() {
        notes.push(format!(
            "{} gave way to the same reviewer's in another queue. A blind label counts first, \
             then a rating before a thumb, then the latest",
            count(given - counted.len(), "label")
        ));
    }
    let swayed = counted.iter().filter(|(_, queue)| !queue.is_blind).count();
    if swayed > 0 {
        notes.push(format!("the reviewer saw the judge's score for {}", count(swayed, "label")));
    }
    if let Some(Scale(low, high)) = description.scale {
        if counted.iter().any(|(label, _)| label.form != Form::Score) {
            notes.push(format!(
                "thumbs and ratings from 1 to 5 are spread over the scale of {low} to {high}"
            ));
        }
        let mut former = counted.iter().filter_map(|(_, queue)| former_scale(description, queue));
        notes.extend(former.next().map(|Scale(from, to)| {
            format!("labels given from {from} to {to} are spread over the present scale of {low} to {high}")
        }));
    }
    notes
}

/// The scale on which a queue asked for the metric's own score, if the metric now has another.
fn former_scale(description: &Description, queue: &Queue) -> Option<Scale> {
    let asked = Scale(*queue.choices.first()? as f64, *queue.choices.last()? as f64);
    (queue.form == Form::Score && asked != description.scale?).then_some(asked)
}

/// The best thumb or rating is the metric's best score.
fn in_units_of(description: &Description, label: &Label, queue: &Queue) -> f64 {
    if let Some((former, scale)) = former_scale(description, queue).zip(description.scale) {
        return scale.0 + (label.value - former.0) / former.width() * scale.width();
    }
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
