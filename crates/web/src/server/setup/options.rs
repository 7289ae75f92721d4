//! The fields for a metric's options. They are those of its example, which is only ever a hint.

use std::path::Path;

use evalpipe_config::catalog::Entry;
use evalpipe_core::{Error, Result};
use serde::Serialize;
use toml::{Table, Value};

use super::answers::{Answers, literal};
use crate::server::files::{Files, is_plain};

/// Options whose text may name a file or a folder.
const PATHS: [&str; 2] = ["schema", "model"];

#[derive(Serialize)]
pub struct Field {
    /// Its name in the form.
    name: String,
    key: String,
    help: String,
    kind: Kind,
    example: String,
    value: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Text,
    /// One item a line.
    List,
    Number,
    Boolean,
}

pub fn fields(entry: &Entry, answers: &Answers) -> Vec<Field> {
    let mut parsed: Table =
        toml::from_str(&format!("example = {}", entry.example)).unwrap_or_default();
    let Some(Value::Table(example)) = parsed.remove("example") else { return Vec::new() };
    let help = entry.option_help();
    let field = |(key, example): (String, Value)| {
        let text = |value: &Value| {
            value.as_str().map_or_else(|| serde_json::json!(value).to_string(), str::to_owned)
        };
        let (kind, example) = match &example {
            Value::Array(items) => (Kind::List, Vec::from_iter(items.iter().map(text)).join(", ")),
            Value::Integer(_) | Value::Float(_) => (Kind::Number, text(&example)),
            Value::Boolean(_) => (Kind::Boolean, text(&example)),
            _ => (Kind::Text, text(&example)),
        };
        let name = format!("option.{}.{key}", entry.name);
        let help = help.iter().find(|option| option.name == key).map(|option| option.help.clone());
        Field {
            value: answers.get(&name).to_owned(),
            help: help.unwrap_or_default(),
            name,
            key,
            kind,
            example,
        }
    };
    example.into_iter().map(field).collect()
}

/// The options that were filled in.
pub fn table(entry: &Entry, answers: &Answers, files: &Files) -> Result<Table> {
    let mut table = Table::new();
    for Field { key, kind, value, .. } in fields(entry, answers) {
        let (text, path) = (value.trim(), Path::new(value.trim()));
        if text.is_empty() {
            continue;
        }
        let is_elsewhere = !is_plain(path)
            || (path.exists() && !path.is_dir() && !files.holds(path))
            || path.is_symlink();
        if PATHS.contains(&key.as_str()) && !text.starts_with('{') && is_elsewhere {
            return Err(Error::Input(format!("{}: the project has no file {text}", entry.name)));
        }
        let option = match kind {
            Kind::List => Value::from(Vec::from_iter(
                text.lines().map(str::trim).filter(|item| !item.is_empty()).map(literal),
            )),
            Kind::Boolean => (text == "true").into(),
            Kind::Number => (text.parse().map(Value::Integer).ok())
                .or(text.parse().map(Value::Float).ok())
                .ok_or_else(|| Error::Input(format!("{}: `{key}` is a number", entry.name)))?,
            // No variable is expanded in a pattern, and its spaces count.
            Kind::Text if key == "pattern" => value.into(),
            Kind::Text => literal(text),
        };
        table.insert(key, option);
    }
    Ok(table)
}

/// Whether a metric that needs options has been given none.
pub fn are_missing(entry: &Entry, answers: &Answers) -> bool {
    entry.needs_options()
        && fields(entry, answers).iter().all(|field| field.value.trim().is_empty())
}
