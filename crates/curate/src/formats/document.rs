//! YAML and TOML, which people write by hand. Their comments and layout stay.

use serde_json::Value as Json;

use super::{Growth, Insertion};

/// The rows go at the end of the list that has the file's last row.
pub(super) fn in_yaml(text: &str, growth: &Growth) -> Result<Insertion, String> {
    let lines = Vec::from_iter(text.split_inclusive('\n'));
    let indent_of = |line: &str| line.len() - line.trim_start_matches(' ').len();
    let (mut indent, mut end) = (0, lines.len());
    if let Some(last) = growth.last_line {
        let is_item = |line: &&str| line.trim() == "-" || line.trim_start().starts_with("- ");
        let start = lines.iter().take(last as usize).rposition(is_item);
        let start =
            start.ok_or("rows can be added only to a list whose rows each start with `-`")?;
        indent = indent_of(lines[start]);
        end = start + 1;
        for (at, line) in
            lines.iter().enumerate().skip(start + 1).filter(|(_, line)| !line.trim().is_empty())
        {
            if indent_of(line) > indent {
                end = at + 1;
            } else if !line.trim_start().starts_with('#') {
                break;
            }
        }
    }

    let mut added = String::new();
    for record in growth.records {
        for (position, (name, value)) in record.iter().enumerate() {
            let key = if is_bare(name) { name.clone() } else { in_flow(&name.as_str().into()) };
            added += &format!(
                "{:indent$}{} {key}: {}\n",
                "",
                if position == 0 { '-' } else { ' ' },
                in_flow(value)
            );
        }
    }
    Ok(Insertion::of_lines(text, lines[..end].iter().map(|line| line.len()).sum(), &added))
}

/// JSON is YAML too, once the characters that YAML forbids or takes for line breaks are escaped.
fn in_flow(value: &Json) -> String {
    let escape = |c: char| match c {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(c))
        }
        _ => c.to_string(),
    };
    value.to_string().chars().map(escape).collect()
}

/// The rows go at the end of the file, under the heading that its last row has.
pub(super) fn in_toml(text: &str, growth: &Growth) -> Result<Insertion, String> {
    let heading = match growth.last_line {
        None => "[[rows]]",
        Some(last) => {
            let headings = text
                .lines()
                .take(last as usize)
                .map(str::trim)
                .filter(|line| line.starts_with("[["));
            let heading = headings.last().and_then(|line| line.split_inclusive("]]").next());
            heading.ok_or("rows can be added only where each has a heading such as [[rows]]")?
        }
    };
    let mut added = String::new();
    for record in growth.records {
        added += &format!("\n{heading}\n");
        for (name, value) in record {
            let key =
                if is_bare(name) { name.clone() } else { Json::from(name.as_str()).to_string() };
            added += &match to_toml(value) {
                Some(value) => format!("{key} = {value}\n"),
                None => format!("# {key} = \"\"\n"),
            };
        }
    }
    Ok(Insertion::of_lines(
        text,
        text.len(),
        if text.is_empty() { added.trim_start() } else { &added },
    ))
}

/// TOML has no null, so those are left out.
fn to_toml(value: &Json) -> Option<toml::Value> {
    Some(match value {
        Json::Array(items) => toml::Value::Array(items.iter().filter_map(to_toml).collect()),
        Json::Object(fields) => toml::Value::Table(
            fields.iter().filter_map(|(key, value)| Some((key.clone(), to_toml(value)?))).collect(),
        ),
        Json::Null => return None,
        Json::Bool(truth) => toml::Value::Boolean(*truth),
        Json::String(text) => toml::Value::String(text.clone()),
        Json::Number(number) => {
            number.as_i64().map(toml::Value::Integer).or(number.as_f64().map(toml::Value::Float))?
        }
    })
}

fn is_bare(key: &str) -> bool {
    key.starts_with(|c: char| c.is_ascii_alphabetic())
        && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
