//! One of a row's own checks, lowered. It is data, so it never names code to run or a file to read.

mod cell;
mod short_form;

use evalpipe_core::{Cell, OptionError, Options, excerpt, nearest, parse_options};
use indexmap::IndexMap;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use self::short_form::{ShortForm, as_texts};
use super::metric::COMMON_KEYS;
use super::{MetricSource, MetricSpec, PromptSource};
use crate::catalog::{self, Family};
use crate::{CommonOptions, ExprOptions, in_toml_terms};

pub use self::cell::split_checks;

/// The keys that name a program or a file.
const REFUSED_KEYS: [&str; 5] = ["python", "node", "command", "javascript", "prompt"];

pub struct CheckSpec {
    /// As the row has it, on one line.
    pub title: String,
    pub test: CheckTest,
    /// Whether it passes where its metric fails.
    pub is_negated: bool,
}

pub enum CheckTest {
    /// A metric of the check's own, and what stands for the row's reference in it.
    Own { spec: Box<MetricSpec>, reference: Option<Cell<'static>> },
    /// A score of the pipeline's metrics.
    Named { name: String, threshold: Option<f64> },
}

type Table<'j> = IndexMap<String, &'j RawValue>;

impl CheckSpec {
    /// `json` is one item of [`split_checks`]. A table of several short forms gives several checks.
    /// `metrics` are the names of the pipeline's scores.
    pub fn lower(json: &str, metrics: &[String]) -> Result<Vec<CheckSpec>, String> {
        let mut table: Table = match Cell::from_raw(json) {
            Some(Cell::Text(name)) => {
                let table = Options::from_iter([("type".to_owned(), name.as_ref().into())]);
                return Ok(vec![lower_table(name.into_owned(), table, metrics)?]);
            }
            _ => serde_json::from_str(json).map_err(|_| {
                format!("a check is a table such as `{{contains: text}}`, or a metric's name; found `{}`", excerpt(json, 60))
            })?,
        };
        // Parquet gives each check the keys of all the others.
        let blank =
            table.iter().find(|(_, value)| value.get() == "null").map(|(key, _)| key.clone());
        table.retain(|_, value| value.get() != "null");
        if table.is_empty() {
            return Err(format!(
                "`{}` has no value. In YAML, a text that starts with `#` needs quotes",
                blank.as_deref().unwrap_or("the check")
            ));
        }
        if let Some(key) = REFUSED_KEYS.into_iter().find(|key| {
            table.contains_key(*key) || table.get("type").is_some_and(|kind| as_texts(kind) == *key)
        }) {
            return Err(format!(
                "data never names code or a file, so `{key}` is refused here. Define the metric under [metrics], and give its key as the check"
            ));
        }
        if table.len() > 1 && table.keys().all(|key| ShortForm::named(key).is_some()) {
            let single = |(key, value)| Table::from_iter([(key, value)]);
            return table
                .into_iter()
                .map(single)
                .map(|table| lower_written(table, metrics))
                .collect();
        }
        Ok(vec![lower_written(table, metrics)?])
    }
}

fn lower_written(mut table: Table, metrics: &[String]) -> Result<CheckSpec, String> {
    let title = title(&table);
    let kind = table.get("type").map(|kind| as_texts(kind));
    let is_plain = kind.is_none()
        && ["metric", "expr", "template"].iter().all(|key| !table.contains_key(*key));
    let parsed = |value: &RawValue| {
        serde_json::from_str::<Json>(value.get()).map_err(|error| error.to_string())
    };

    let mut options = Options::new();
    if let Some(form) = kind.as_ref().and_then(Json::as_str).and_then(ShortForm::named)
        && let Some(value) = table.shift_remove("value")
    {
        table.shift_remove("type");
        options = form.spelled_out(value);
    } else if is_plain {
        let at = table.keys().position(|key| ShortForm::named(key).is_some());
        let (key, value) = table.shift_remove_index(at.unwrap_or(0)).ok_or("the check is empty")?;
        match (ShortForm::named(&key).filter(|form| !form.is_options(value)), parsed(value)?) {
            (Some(form), _) => options = form.spelled_out(value),
            // As under [metrics], the key may be the metric's name.
            (None, Json::Object(own)) => {
                options.insert("type".to_owned(), key.into());
                options.extend(own);
            }
            (None, _) => return Err(unknown_form(&key)),
        }
    }
    for (key, value) in table {
        let is_text = match key.as_str() {
            "reference" => !value.get().starts_with(['[', '{']),
            // Without quotes, YAML reads a keyword such as 2024 as a number.
            "required" | "any_of" | "forbidden" => !matches!(value.get(), "true" | "false"),
            _ => false,
        };
        let value = if is_text { as_texts(value) } else { parsed(value)? };
        options.insert(if key == "metric" { "type".to_owned() } else { key }, value);
    }
    lower_table(title, options, metrics)
}

fn unknown_form(key: &str) -> String {
    let hint = match nearest(key, short_form::NAMES.into_iter().chain(["type", "expr"])) {
        Some(meant) => format!("Did you mean `{meant}`?"),
        None => {
            "A check has a `type`, an `expr`, or one of `contains`, `equals`, `regex` and `rubric`"
                .to_owned()
        }
    };
    format!("unknown key `{}`. {hint}", excerpt(key, 40))
}

fn title(table: &Table) -> String {
    let entry = |(key, value): (&String, &&RawValue)| {
        let value = Cell::from_raw(value.get());
        let value = value.as_ref().map_or("", Cell::as_str);
        if key == "type" || key == "metric" { value.to_owned() } else { format!("{key}: {value}") }
    };
    excerpt(&Vec::from_iter(table.iter().map(entry)).join(", "), 200)
}

fn lower_table(title: String, mut table: Options, metrics: &[String]) -> Result<CheckSpec, String> {
    let is_negated = match table.shift_remove("not") {
        None => false,
        Some(value) => value.as_bool().ok_or("`not` is true or false")?,
    };
    let name = table.get("type").and_then(Json::as_str).unwrap_or_default().to_owned();
    let is_named = |metric: &String| {
        name.strip_prefix(metric).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    let extra = table.keys().find(|key| !["type", "threshold"].contains(&key.as_str()));
    match extra.filter(|_| metrics.iter().any(is_named)) {
        None if metrics.iter().any(is_named) => {
            let threshold = common(table)?.threshold;
            return Ok(CheckSpec { title, is_negated, test: CheckTest::Named { name, threshold } });
        }
        Some(key) if catalog::find(&name).is_err() => {
            return Err(format!(
                "`{name}` is the pipeline's metric, so its options stand there. Remove `{key}`"
            ));
        }
        _ => {}
    }

    let reference = table.shift_remove("reference").and_then(|value| Cell::from_json(&value));
    let (shared, mut options): (Options, Options) =
        table.into_iter().partition(|(key, _)| COMMON_KEYS.contains(&key.as_str()));
    let common = common(shared)?;
    if options
        .get("schema")
        .and_then(Json::as_str)
        .is_some_and(|schema| !schema.trim_start().starts_with('{'))
    {
        return Err("a check's `schema` must be the schema itself. For a file, define the metric under [metrics]".to_owned());
    }
    let source = match (&common.kind, options.shift_remove("template")) {
        (None, Some(Json::String(text))) => {
            MetricSource::Judge { prompt: PromptSource::Inline(text), options }
        }
        (_, Some(_)) => {
            return Err(
                "`template` is a judge's prompt as text, and stands without `type`".to_owned()
            );
        }
        (None, None) => {
            MetricSource::Expr(parse_options::<ExprOptions>(&options).map_err(explain)?.expr)
        }
        (Some(kind), None) => {
            let entry = catalog::find(kind).map_err(|message| {
                let known = metrics.iter().map(String::as_str).chain(short_form::NAMES);
                nearest(kind, known).map_or(message, |meant| {
                    format!("there is no metric `{kind}`. Did you mean `{meant}`?")
                })
            })?;
            match entry.family {
                Family::Checks => return Err("a check cannot hold further checks".to_owned()),
                _ => MetricSource::Builtin { entry, options },
            }
        }
    };
    let key = common.kind.clone().unwrap_or_else(|| "check".to_owned());
    let spec = Box::new(MetricSpec { key, common, source });
    Ok(CheckSpec { title, is_negated, test: CheckTest::Own { spec, reference } })
}

fn common(options: Options) -> Result<CommonOptions, String> {
    parse_options(&options).map_err(explain)
}

fn explain(error: OptionError) -> String {
    let message = in_toml_terms(&error.message);
    error.key.map_or(message.clone(), |key| format!("`{key}`: {message}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each check in a few words, or the first error.
    fn lowered(cell: Json) -> String {
        let told = |check: CheckSpec| {
            let test = match check.test {
                CheckTest::Named { name, .. } => format!("={name}"),
                CheckTest::Own { spec, reference } => match spec.source {
                    MetricSource::Builtin { entry, mut options } => {
                        options.retain(|key, value| key != "substrings" && *value != false);
                        format!(
                            "{}{}{}",
                            entry.name,
                            json!(options),
                            reference.as_ref().map_or("", Cell::as_str)
                        )
                    }
                    MetricSource::Expr(expr) => expr,
                    _ => "judge".to_owned(),
                },
            };
            if check.is_negated { format!("!{test}") } else { test }
        };
        let lower = |items: Vec<String>| {
            items
                .iter()
                .map(|item| CheckSpec::lower(item, &["own".to_owned()]))
                .collect::<Result<Vec<_>, _>>()
        };
        match split_checks(&Cell::from_json(&cell).unwrap()).and_then(lower) {
            Ok(checks) => Vec::from_iter(checks.into_iter().flatten().map(told)).join(" & "),
            Err(message) => message,
        }
    }

    #[test]
    fn every_way_to_write_two_checks_gives_the_same() {
        for cell in [
            json!([{"contains": "a: b"}, {"not_regex": "x|y;"}]),
            json!([{"type": "contains", "value": "a: b"}, {"type": "not-regex", "value": "x|y;"}]),
            json!([{"keywords": {"required": "a: b"}}, {"type": "regex", "pattern": "x|y;", "forbidden": true}]),
            json!([{"contains": "a: b", "not_regex": null}, {"contains": null, "not_regex": "x|y;"}]),
            json!({"contains": "a: b", "not_regex": "x|y;"}),
            json!(["contains: a: b", "not_regex: x|y;"]),
            json!("Contains: “a: b”\r\n\r\nnot regex: x|y;\n"),
            json!("contains: a: b; not_regex: x|y;"),
            json!("[{'contains': 'a: b'}, {'not_regex': 'x|y;'}]"),
            json!("- contains: 'a: b'\n- not_regex: x|y;"),
            json!("{contains: 'a: b'}\n{not_regex: x|y;}"),
        ] {
            let expected =
                r#"keywords{"required":"a: b"} & regex{"pattern":"x|y;","forbidden":true}"#;
            assert_eq!(lowered(cell.clone()), expected, "{cell}");
        }
    }

    #[test]
    fn other_forms_and_mistakes() {
        for (cell, expected) in [
            (json!("[{\"not_equals\": 19.90}]"), "!exact_match{}19.90"),
            (json!([{"equals": {"a": 1}}]), r#"json_equal{}{"a":1}"#),
            (
                json!("not_contains: [a, 2]\ncontains: [1]"),
                r#"keywords{"forbidden":["a","2"]} & keywords{"required":"[1]"}"#,
            ),
            (
                json!("own\njson_valid\nlength: {max: 3}\nexpr: response == 'a'"),
                r#"=own & json_valid{} & length{"max":3} & response == 'a'"#,
            ),
            (json!([{"metric": "own.tone", "threshold": 4, "not": true}]), "!=own.tone"),
            (json!([{"type": "keywords", "required": [2024]}]), r#"keywords{"required":["2024"]}"#),
            (json!([{"contain": "a"}]), "unknown key `contain`. Did you mean `contains`?"),
            (json!([{"contains": null}]), "`contains` has no value"),
            (json!([{"python": "a.py:f"}]), "data never names code"),
            (json!([{"type": "javascript", "value": "1"}]), "data never names code"),
            (json!([{"type": "json_schema", "schema": "../a.json"}]), "a check's `schema` must be"),
            (json!([{"type": "own", "args": {}}]), "`own` is the pipeline's metric"),
            (json!(["checks"]), "a check cannot hold"),
            (json!([3]), "a check is a table"),
        ] {
            let found = lowered(cell);
            assert!(found.starts_with(expected), "{found}");
        }
    }
}
