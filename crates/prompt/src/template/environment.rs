//! The Jinja dialect of every template and expression.

use minijinja::value::{Kwargs, Serde, from_args};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, Value};
use minijinja_contrib::{filters, pycompat};
use serde_json::Value as Json;

use super::MAX_STEPS;

/// Jinja as Python users know it: Python's methods and printing, and no HTML escaping. It has no
/// loader, so no template can open a file.
pub fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    minijinja_contrib::add_to_environment(&mut environment);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_unknown_method_callback(python_method);
    environment.set_fuel(Some(MAX_STEPS as u64));
    environment.set_debug(false);
    environment.add_filter("truncate", truncate);
    environment.add_filter("wordcount", wordcount);
    environment.add_filter("tagged", tagged);
    environment.add_filter("numbered_steps", numbered_steps);
    environment.add_filter("fromjson", fromjson);
    environment
}

/// A value as Python's `str` would give it.
pub(super) fn python_text(value: &Json) -> String {
    match value {
        Json::String(text) => text.clone(),
        other => Value::from(Serde(other)).to_string(),
    }
}

fn python_method(
    state: &mut State,
    value: &Value,
    method: &str,
    arguments: &[Value],
) -> Result<Value, Error> {
    match (value.as_str(), method) {
        (Some(text), "casefold") => Ok(text.to_lowercase().replace('ß', "ss").into()),
        (Some(text), "removeprefix") => {
            let (prefix,): (&str,) = from_args(arguments)?;
            Ok(text.strip_prefix(prefix).unwrap_or(text).into())
        }
        (Some(text), "removesuffix") => {
            let (suffix,): (&str,) = from_args(arguments)?;
            Ok(text.strip_suffix(suffix).unwrap_or(text).into())
        }
        (Some(text), "partition" | "rpartition") => {
            let (separator,): (&str,) = from_args(arguments)?;
            let around = |(head, tail)| [head, separator, tail];
            let parts = match method {
                "partition" => text.split_once(separator).map_or([text, "", ""], around),
                _ => text.rsplit_once(separator).map_or(["", "", text], around),
            };
            Ok(parts.into_iter().map(Value::from).collect())
        }
        _ => pycompat::unknown_method_callback(state, value, method, arguments),
    }
}

/// The library's filter, which also takes Jinja's positional arguments.
fn truncate(
    state: &mut State,
    value: &Value,
    length: Option<usize>,
    killwords: Option<bool>,
    named: Kwargs,
) -> Result<Value, Error> {
    let mut arguments = Vec::new();
    arguments.extend(length.map(|length| ("length", Value::from(length))));
    arguments.extend(killwords.map(|killwords| ("killwords", Value::from(killwords))));
    for name in named.args() {
        arguments.push((name, named.get(name)?));
    }
    filters::truncate(state, value, Kwargs::from_iter(arguments))
}

fn wordcount(value: &Value) -> usize {
    let text = value.to_string();
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty()).count()
}

fn tagged(value: &Value, tag: &str) -> Result<String, Error> {
    match value.as_str() {
        Some(text) => Ok(super::tagged(tag, &text.into())),
        None => Ok(super::tagged(tag, &serde_json::to_value(value).map_err(invalid)?)),
    }
}

/// Messages as lines of JSON, in which the agent's own have the numbers that `steps` gives them.
fn numbered_steps(messages: &Value) -> Result<String, Error> {
    let (mut lines, mut step) = (Vec::new(), 0);
    for message in messages.try_iter()? {
        let mut message = serde_json::to_value(message).map_err(invalid)?;
        if let (Some("assistant" | "tool"), Some(fields)) =
            (message["role"].as_str(), message.as_object())
        {
            step += 1;
            message = std::iter::once(("step".to_owned(), Json::from(step)))
                .chain(fields.clone())
                .collect();
        }
        lines.push(message.to_string());
    }
    Ok(lines.join("\n"))
}

fn fromjson(value: &Value) -> Result<Value, Error> {
    let Some(text) = value.as_str() else { return Ok(value.clone()) };
    Ok(Serde(serde_json::from_str::<Json>(text).map_err(invalid)?).into())
}

fn invalid(error: serde_json::Error) -> Error {
    Error::new(ErrorKind::InvalidOperation, format!("not valid JSON: {error}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn templates_behave_as_in_python() {
        let inputs = json!({"text": " One two, three ", "data": {"b": [1.0, null], "a": "it's"}});
        for (template, expected) in [
            ("{{ data }}", r#"{'b': [1.0, None], 'a': "it's"}"#),
            ("{{ text.strip().lower().split()[0] }}", "one"),
            ("{{ text.strip().removeprefix('One ').partition(',')[0] }}", "two"),
            ("{{ text | wordcount }}", "3"),
            ("{{ text | trim | truncate(6, true, leeway=0) }}", "One..."),
            ("{{ ('[1, 2]' | fromjson)[1] }} {{ '<b>' }}", "2 <b>"),
        ] {
            assert_eq!(environment().render_str(template, Serde(&inputs)).unwrap(), expected);
        }
    }

    #[test]
    fn a_runaway_loop_ends() {
        let template =
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
        assert_eq!(
            environment().render_str(template, ()).unwrap_err().kind(),
            ErrorKind::OutOfFuel
        );
    }
}
