//! `.env` files, and `${VAR}` in the pipeline's strings.

use std::path::Path;

use evalpipe_core::{Env, Error, Result};
use evalpipe_llm::is_secret_header;
use serde_json::Value as Json;

use super::Checker;

/// Keys whose text is an expression, a template or a pattern, where `$` is its own.
const LITERAL_KEYS: [&str; 8] =
    ["expr", "filter", "when", "must_pass", "template", "pattern", "patterns", "regex"];

/// The real environment, over a `.env` in `folder`, over one in the working directory.
pub fn load_env(folder: &Path) -> Result<Env> {
    let mut pairs = Vec::new();
    for path in [Path::new(".env"), &folder.join(".env")].into_iter().filter(|path| path.is_file())
    {
        let text = evalpipe_ingest::read_text(path)
            .map_err(|cause| Error::Input(format!("cannot read {}: {cause}", path.display())))?;
        let text = text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " ");
        let text: String = text.split_inclusive('\n').map(with_literal_dollars).collect();
        for pair in dotenvy::from_read_iter(text.as_bytes()) {
            match pair {
                Ok(pair) => pairs.push(pair),
                Err(error) => pairs.push(unquoted_pair(&error, &text, path)?),
            }
        }
    }
    let real = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    Ok(Env::new(pairs.into_iter().chain(real)))
}

/// As in Python's dotenv, only `${NAME}` expands. The library would cut a password at its `$`.
fn with_literal_dollars(line: &str) -> String {
    match line.split_once('=') {
        Some((_, value)) if value.trim_start().starts_with('\'') => line.to_owned(),
        _ => line.replace("\\$", "$").replace('$', "\\$").replace("\\${", "${"),
    }
}

/// Python's dotenv takes `NAME=two words` and `DIR=C:\path`, so files that hold them must load.
/// The library's own error quotes the line, which may be a key.
fn unquoted_pair(error: &dotenvy::Error, text: &str, path: &Path) -> Result<(String, String)> {
    let fragment = match error {
        dotenvy::Error::LineParse(fragment, _) => fragment.lines().next().unwrap_or_default(),
        _ => "",
    };
    let found = text
        .lines()
        .enumerate()
        .find(|(_, line)| !line.starts_with('#') && line.contains(fragment));
    let (index, line) = found.unwrap_or_default();
    match line.trim().trim_start_matches("export ").split_once('=') {
        Some((name, value)) if !name.trim().contains(' ') && !value.contains(['"', '\'']) => Ok((
            name.trim().to_owned(),
            value.split(" #").next().unwrap_or(value).trim().replace("\\$", "$"),
        )),
        _ => Err(Error::Input(format!(
            "{}, line {}: expected NAME=value, with any quotes closed",
            path.display(),
            index + 1
        ))),
    }
}

pub(crate) fn expand_all(
    value: &mut Json,
    path: &mut Vec<String>,
    env: &Env,
    checker: &mut Checker,
) {
    let within = |key: &str| path.iter().skip(2).any(|step| step == key);
    let children: Vec<(String, &mut Json)> = match value {
        Json::String(text) if text.contains("${") && !(within("body") && text.contains("{{")) => {
            match expand(text, env, within("headers")) {
                Ok(expanded) => *text = expanded,
                Err(message) => {
                    checker.report(&path.iter().map(String::as_str).collect::<Vec<_>>(), message)
                }
            }
            return;
        }
        // Rows are data, wherever they stand.
        Json::Array(_) if *path == ["data", "rows"] => return,
        Json::Array(items) => {
            items.iter_mut().enumerate().map(|(at, item)| (at.to_string(), item)).collect()
        }
        Json::Object(table) => {
            let is_literal =
                |key: &str, value: &Json| LITERAL_KEYS.contains(&key) && !value.is_object();
            table
                .iter_mut()
                .filter(|(key, value)| !is_literal(key, value))
                .map(|(key, v)| (key.clone(), v))
                .collect()
        }
        _ => return,
    };
    for (step, child) in children {
        path.push(step);
        expand_all(child, path, env, checker);
        path.pop();
    }
}

/// Adds the secrets in a pipeline's value at `key`, once its variables are expanded.
pub(crate) fn learn_secrets(key: &str, value: &Json, env: &Env) {
    match value {
        Json::Array(_) if key == "rows" => {}
        Json::Array(words) if key == "command" => {
            env.secrets
                .learn(key, &Vec::from_iter(words.iter().filter_map(Json::as_str)).join(" "));
        }
        Json::Array(items) => {
            for item in items {
                learn_secrets(key, item, env);
            }
        }
        Json::Object(table) => {
            for (name, value) in table {
                match value.as_str() {
                    Some(header) if key == "headers" && is_secret_header(name) => {
                        env.secrets.add(name, header)
                    }
                    _ => learn_secrets(name, value, env),
                }
            }
        }
        Json::String(name) if key == "api_key_env" => env.mark_secret(name),
        Json::String(text) if !LITERAL_KEYS.contains(&key) => env.secrets.learn(key, text),
        _ => {}
    }
}

/// `$${` stands for a literal `${`.
fn expand(mut rest: &str, env: &Env, is_secret: bool) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (inside, after) = after
            .split_once('}')
            .ok_or("`${` is never closed. Write `$${` for the characters themselves")?;
        let (name, default) =
            inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        if is_secret {
            env.mark_secret(name);
        }
        let unset = || {
            format!(
                "the variable {name} is not set. Set it, put it in `.env`, or write `${{{name}:-default}}`"
            )
        };
        expanded.extend([before, env.get(name).or(default).ok_or_else(unset)?]);
        rest = after;
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_expand_once_with_defaults() {
        let env = Env::new([("A".to_owned(), "${B}".to_owned())]);
        assert_eq!(expand("${A}/${B:-http://x}/$${C}", &env, false).unwrap(), "${B}/http://x/${C}");
        assert!(expand("${B}", &env, false).unwrap_err().contains("B is not set"));
    }
}
