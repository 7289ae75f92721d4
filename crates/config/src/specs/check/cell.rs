//! Cutting a row's `checks` cell into its checks, whether it is a list or a spreadsheet's text.

use evalpipe_core::{Cell, parse_lenient};
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::short_form::ShortForm;

/// Each check as JSON text: a table, or the name of a metric.
pub fn split_checks(cell: &Cell) -> Result<Vec<String>, String> {
    let text = cell.as_str().trim();
    match cell {
        Cell::Json(_) => of_json(text),
        Cell::Text(_)
            if text.starts_with("- ")
                || (text.starts_with(['[', '{']) && !has_tables_by_line(text)) =>
        {
            of_json(&to_json(text)?)
        }
        Cell::Text(_) => of_text(text),
    }
}

fn has_tables_by_line(text: &str) -> bool {
    text.lines().next().is_some_and(|first| {
        first.len() < text.len() && first.trim_end().ends_with('}') && first.starts_with('{')
    })
}

/// From JSON, from the way Python prints it, or from YAML.
fn to_json(text: &str) -> Result<String, String> {
    if serde_json::from_str::<&RawValue>(text).is_ok() {
        return Ok(text.to_owned());
    }
    parse_lenient(text)
        .map_or_else(|| evalpipe_ingest::yaml_to_json(text), |value| Ok(value.to_string()))
}

fn of_json(json: &str) -> Result<Vec<String>, String> {
    let items = match serde_json::from_str::<Vec<&RawValue>>(json) {
        Ok(items) => Vec::from_iter(items.into_iter().map(RawValue::get)),
        Err(_) => vec![json],
    };
    let each = items.into_iter().map(|item| match Cell::from_raw(item) {
        Some(Cell::Text(text)) => of_line(&text),
        _ => Ok(item.to_owned()),
    });
    each.collect()
}

/// One check a line. A `;` or `|` also parts two, where a short form follows it.
fn of_text(text: &str) -> Result<Vec<String>, String> {
    let starts_form = |rest: &str| {
        rest.split_once(':').is_some_and(|(key, _)| ShortForm::named(key.trim()).is_some())
    };
    let mut checks = Vec::new();
    for line in text.split(['\n', '\r']).filter(|line| !line.trim().is_empty()) {
        let marks = line.match_indices([';', '|']).map(|(at, _)| at);
        let ends =
            marks.filter(|&at| starts_form(&line[at + 1..line.floor_char_boundary(at + 40)]));
        let mut start = 0;
        for end in ends.chain([line.len()]) {
            checks.push(of_line(&line[start..end])?);
            start = end + 1;
        }
    }
    Ok(checks)
}

/// `contains: 30 days`, `length: {max: 80}`, a table in braces, or a name.
fn of_line(line: &str) -> Result<String, String> {
    let line = line.trim();
    if line.starts_with('{') {
        return to_json(line);
    }
    let Some((key, value)) = line.split_once(':') else { return Ok(Json::from(line).to_string()) };
    let (key, value) = (key.trim(), value.trim());
    let form = ShortForm::named(key);
    let is_structure = match form {
        Some(form) => {
            form.takes_list() && value.starts_with('[') && value.contains([',', '"', '\''])
        }
        None => value.starts_with('{') && key != "expr",
    };
    let unquoted = [('"', '"'), ('\'', '\''), ('“', '”')].into_iter().find_map(|(open, close)| {
        value
            .strip_prefix(open)?
            .strip_suffix(close)
            .filter(|inside| !inside.contains([open, close]))
    });
    let value = if is_structure {
        to_json(value)?
    } else {
        Json::from(unquoted.unwrap_or(value)).to_string()
    };
    Ok(format!("{{{}:{value}}}", Json::from(key)))
}
