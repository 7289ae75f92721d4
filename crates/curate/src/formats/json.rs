//! JSON Lines, and lists of rows in JSON.

use std::collections::HashMap;

use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::{Growth, Insertion};

pub(super) fn insertion(text: &str, is_list: bool, growth: &Growth) -> Result<Insertion, String> {
    let rows = Vec::from_iter(growth.records.iter().cloned().map(Json::from));
    let list = match &growth.layout.rows {
        Some(path) => list_at(text, path)
            .ok_or_else(|| format!("`{path}` is not one list, so rows cannot be added to it"))?,
        None if text.trim().is_empty() && is_list => {
            return Ok(Insertion { at: 0, text: format!("{:#}\n", Json::from(rows)) });
        }
        None if text.trim_start().starts_with('[') => text.trim(),
        None => {
            return Ok(Insertion::of_lines(
                text,
                text.len(),
                &String::from_iter(rows.iter().map(|row| format!("{row}\n"))),
            ));
        }
    };

    // The new items are laid out like the first.
    let items = list.strip_suffix(']').unwrap_or(list).trim_end();
    let first = items[1..].trim_start();
    let lead = items[1..items.len() - first.len()].replace('\r', "");
    let is_spread =
        lead.contains('\n') && first.lines().next().is_some_and(|line| line.trim() == "{");
    let mut added = String::new();
    for row in rows {
        let follows_item = !added.is_empty() || !items.ends_with(['[', ',']);
        let row = if is_spread { format!("{row:#}").replace('\n', &lead) } else { row.to_string() };
        added.extend([if follows_item { "," } else { "" }, &lead, &row]);
    }
    Ok(Insertion { at: list.as_ptr().addr() - text.as_ptr().addr() + items.len(), text: added })
}

/// The text of the list at a dotted path.
fn list_at<'t>(text: &'t str, path: &str) -> Option<&'t str> {
    let mut value: &RawValue = serde_json::from_str(text).ok()?;
    for step in path.trim_start_matches("$.").split('.') {
        value = match serde_json::from_str::<Vec<&RawValue>>(value.get()) {
            Ok(items) => *items.get(step.parse::<usize>().ok()?)?,
            Err(_) => {
                *serde_json::from_str::<HashMap<String, &RawValue>>(value.get()).ok()?.get(step)?
            }
        };
    }
    Some(value.get()).filter(|list| list.starts_with('['))
}
