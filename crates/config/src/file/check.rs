//! Finding as many of a pipeline's mistakes as one reading can.

use evalpipe_core::{
    Env, Error, OptionError, Problem, Problems, Result, is_secret_name, nearest, schema_of,
};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use serde_path_to_error::Segment;

use super::Config;
use super::document::Document;

pub struct Checker<'a> {
    document: &'a Document,
    problems: Vec<Problem>,
}

impl<'a> Checker<'a> {
    pub(crate) fn new(document: &'a Document, problems: Vec<Problem>) -> Self {
        Checker { document, problems }
    }

    /// A mistake in the value at `path`.
    pub fn report(&mut self, path: &[&str], message: impl Into<String>) {
        self.add(path, false, message.into());
    }

    /// A mistake in the key at `path`.
    pub fn report_key(&mut self, path: &[&str], message: impl Into<String>) {
        self.add(path, true, message.into());
    }

    /// The value, or `None` once its error is reported within the table at `path`.
    pub fn accept<T>(&mut self, path: &[&str], result: Result<T, OptionError>) -> Option<T> {
        let report = |error: OptionError| {
            let within = error
                .key
                .iter()
                .flat_map(|key| key.split(['.', '[', ']']))
                .filter(|step| !step.is_empty());
            self.add(
                &path.iter().copied().chain(within).collect::<Vec<_>>(),
                error.key.is_none(),
                error.message,
            );
        };
        result.map_err(report).ok()
    }

    /// Reads a table. Each unknown key and wrong value is reported and left out, to find the next.
    pub fn parse<T: DeserializeOwned + JsonSchema>(
        &mut self,
        path: &[&str],
        mut value: Json,
    ) -> Option<T> {
        // Building a schema costs more than reading a table that is right.
        if let Ok(parsed) = T::deserialize(&value) {
            return Some(parsed);
        }
        self.drop_unknown_keys(path, &mut value, &schema_of::<T>(), &[]);
        let mut removed = Vec::new();
        loop {
            let error = match serde_path_to_error::deserialize(&value) {
                Ok(parsed) => return Some(parsed),
                Err(error) => error,
            };
            let step = |segment: &Segment| match segment {
                Segment::Seq { index } => Some(index.to_string()),
                Segment::Map { key } => Some(key.clone()),
                Segment::Enum { .. } | Segment::Unknown => None,
            };
            let steps: Vec<String> = error.path().iter().map_while(step).collect();
            let message = in_toml_terms(&error.inner().to_string());
            if !removed.iter().any(|key| message == format!("missing key `{key}`")) {
                self.report(
                    &path
                        .iter()
                        .copied()
                        .chain(steps.iter().map(String::as_str))
                        .collect::<Vec<_>>(),
                    message,
                );
            }
            let (last, parents) = steps.split_last()?;
            let parent = parents.iter().try_fold(&mut value, |value, step| value.get_mut(step))?;
            parent.as_object_mut()?.shift_remove(last)?;
            removed.push(last.clone());
        }
    }

    /// Reports the keys that `schema` does not have. One that is nearly right is put right, so that
    /// its value is checked too. `others` are further names to suggest.
    pub fn drop_unknown_keys(
        &mut self,
        path: &[&str],
        value: &mut Json,
        schema: &Json,
        others: &[&str],
    ) {
        let Some(table) = value.as_object_mut() else { return };
        let mut choices = schema["anyOf"].as_array().into_iter().flatten();
        let schema = choices.find(|choice| choice["type"] == "object").unwrap_or(schema);
        let known: Vec<&str> = schema["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, _)| key.as_str())
            .collect();
        for key in table.keys().cloned().collect::<Vec<_>>() {
            let path = [path, &[&key]].concat();
            let property =
                schema["properties"].get(&key).unwrap_or(&schema["additionalProperties"]);
            if *property != false {
                self.drop_unknown_keys(&path, &mut table[&key], property, &[]);
                continue;
            }
            let names: Vec<_> = known.iter().chain(others).copied().collect();
            let meant = nearest(&key, names.iter().copied());
            self.report_key(&path, unknown_key(&key, meant, &names, path.len() > 1));
            let value = table.shift_remove(&key).unwrap_or_default();
            if let Some(meant) =
                meant.filter(|meant| known.contains(meant) && !is_secret_name(&key))
            {
                table.entry(meant).or_insert(value);
            }
        }
    }

    pub fn is_clean(&self) -> bool {
        self.problems.is_empty()
    }

    pub fn finish(self, env: &Env) -> Result<()> {
        if self.is_clean() { Ok(()) } else { Err(self.into_error(env)) }
    }

    pub fn into_error(mut self, env: &Env) -> Error {
        for problem in &mut self.problems {
            problem.message = env.redact(&problem.message).into_owned();
        }
        Problems::new(&self.document.name, &self.document.text, self.problems).into()
    }

    pub(crate) fn into_problems(self) -> Vec<Problem> {
        self.problems
    }

    fn add(&mut self, path: &[&str], of_key: bool, message: String) {
        self.problems.push(Problem {
            path: path.join("."),
            span: self.document.span(path, of_key),
            message,
        });
    }
}

fn unknown_key(key: &str, meant: Option<&str>, known: &[&str], is_nested: bool) -> String {
    let top_level = schema_of::<Config>();
    let is_scalar = |schema: &Json| schema["type"] != "object";
    let remedy = match meant {
        _ if is_secret_name(key) && known.contains(&"api_key_env") => {
            "Keys never stand in the file: put it in a variable or `.env`, and name that with `api_key_env`".to_owned()
        }
        _ if is_nested && top_level["properties"].get(key).is_some_and(is_scalar) => {
            "It belongs at the top of the file, above the first table".to_owned()
        }
        Some(meant) => format!("Did you mean `{meant}`?"),
        None => format!("The keys here are {}", known.join(", ")),
    };
    format!("unknown key `{key}`. {remedy}")
}

/// serde speaks of Rust's types.
pub fn in_toml_terms(message: &str) -> String {
    let is_serde = ["invalid type", "invalid value", "invalid length", "unknown variant"]
        .iter()
        .any(|start| message.starts_with(start));
    let (found, expected) =
        message.rsplit_once(", expected ").filter(|_| is_serde).unwrap_or((message, ""));
    let expected = match expected {
        "" => return message.replace("missing field", "missing key"),
        "f64" | "f32" => "a number",
        "usize" | "u64" | "u32" | "u8" => "a whole number, not negative",
        "a sequence" => "a list in [brackets]",
        "a boolean" => "true or false",
        "tuple struct Scale" | "tuple struct Scale with 2 elements" => "[low, high]",
        table if table == "a map" || table.starts_with("struct ") => "a table in {braces}",
        other => other,
    };
    let found = found.trim_start_matches("invalid type: ").trim_start_matches("invalid value: ");
    let found = found
        .replace("unknown variant ", "")
        .replace("sequence", "a list")
        .replace("floating point", "number");
    format!("expected {expected}, found {}", if found == "map" { "a table" } else { &found })
}
