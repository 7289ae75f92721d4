//! One row of a run's results.

use std::borrow::Cow;

use evalpipe_analysis::ScoredRun;
use evalpipe_core::{Cell, Description, Role, Row, Shape, Transcript};
use evalpipe_store::MetricSummary;
use serde_json::{Value as Json, json};

use super::conversation::{is_in_chat, tries};

/// `at` is the row's number, from 0. No text is longer than `longest` characters.
pub fn row(side: &ScoredRun, at: usize, row: &Row, longest: usize) -> Json {
    let summary = &side.run.summary;
    let cut = |text: &str| shortened(text, longest);
    let scores = summary.metrics.iter().map(|(name, metric)| score(name, metric, row, longest));
    let role_of = |name: &String| {
        summary.data.roles.iter().find(|(_, column)| *column == name).map(|(role, _)| *role)
    };
    let others = summary.data.columns.iter().filter_map(|name| {
        let (role, cell) = (role_of(name), row.get(name)?);
        let text = match role {
            Some(Role::Id | Role::Query | Role::Response) => return None,
            Some(Role::Messages) => transcript(cell).unwrap_or_else(|| readable(cell).into_owned()),
            Some(Role::Context | Role::GroundTruth) => cell.texts().join("\n\n"),
            _ => readable(cell).into_owned(),
        };
        Some(json!({"name": name, "text": cut(&text), "role": role}))
    });
    let (query, response) = row.exchange();
    let slices =
        side.table.slices.iter().map(|slice| format!("{}={}", slice.column, slice.value(at)));
    let mut shown = json!({
        "at": at,
        "id": cut(side.table.ids.value(at)),
        "query": query.as_deref().map(cut),
        "response": response.as_deref().map(cut),
        "slices": Vec::from_iter(slices),
    });
    // `json!` would copy them.
    (shown["scores"], shown["others"]) = (scores.collect(), others.collect());
    shown
}

/// The row with each of its tries as a conversation, and without the columns that those show.
pub fn whole_row(side: &ScoredRun, at: usize, cells: &Row, longest: usize) -> Json {
    let (data, mut shown) = (&side.run.summary.data, row(side, at, cells, longest));
    if let Some(others) = shown["others"].as_array_mut() {
        others.retain(|other| !is_in_chat(data, cells, other["name"].as_str().unwrap_or_default()));
    }
    shown["tries"] = json!(tries(data, cells, longest));
    shown
}

/// One score of a row, with its reason or its error.
pub fn score(name: &str, metric: &MetricSummary, row: &Row, longest: usize) -> Json {
    let cut = |text: &str| shortened(text, longest);
    let text = |name: &str| row.get(name).map(|cell| cut(cell.as_str()));
    let (value, label) = match row.get(name) {
        Some(Cell::Json(number)) => (number.parse().ok(), None),
        label => (None, label.map(|label| cut(label.as_str()))),
    };
    // Where the metric has no errors, a column of that name is the input's.
    let error = text(&format!("{name}_error")).filter(|_| metric.first_error.is_some());
    let state = match (value.is_some() || label.is_some(), &error) {
        (true, _) => "scored",
        (false, Some(_)) => "failed",
        (false, None) => "skipped",
    };
    json!({
        "name": name,
        "value": value,
        "label": label,
        "state": state,
        "is_poor": value.is_some_and(|value| is_poor(&metric.description, value)),
        "is_detail": metric.is_detail,
        "is_quality": metric.metric.is_some(),
        "reason": text(&format!("{name}_reason")),
        "error": error,
    })
}

pub fn shortened(text: &str, longest: usize) -> String {
    match (text.len() > longest).then(|| text.char_indices().nth(longest)).flatten() {
        Some((end, _)) => format!("{}… [cut]", &text[..end]),
        None => text.to_owned(),
    }
}

/// The cell's text. Python writes `Ü` within a list as `\u00dc`, which nobody can read.
pub fn readable<'a>(cell: &'a Cell) -> Cow<'a, str> {
    let decoded = cell.as_str().contains("\\u").then(|| cell.structure()).flatten();
    decoded.map_or(cell.as_str().into(), |value| value.to_string().into())
}

/// A defect, or on the wrong side of the threshold.
fn is_poor(description: &Description, value: f64) -> bool {
    let threshold = description.threshold.or((description.shape == Shape::PassFail).then_some(0.5));
    let fails = |bound| if description.higher_is_better { value < bound } else { value > bound };
    threshold.is_some_and(fails) || description.defect_at.is_some_and(|severity| value >= severity)
}

fn transcript(cell: &Cell) -> Option<String> {
    let chat = Transcript::read_cell(cell)?.ok()?;
    Some(Vec::from_iter(chat.messages.iter().map(ToString::to_string)).join("\n\n"))
}
