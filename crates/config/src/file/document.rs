//! The pipeline's text as a JSON value, remembering where each key stood.

use std::collections::HashMap;
use std::ops::Range;

use evalpipe_core::{Error, Problem, Problems, Result, secrets_in};
use serde_json::{Map, Value as Json};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

#[derive(Clone, Default)]
pub(crate) struct Document {
    /// Empty when there is no file.
    pub name: String,
    /// With secrets masked, so that it can be shown and stored.
    pub text: String,
    pub root: Json,
    pub secrets: Vec<String>,
    /// By path: where the key is, and where its value is.
    places: HashMap<Vec<String>, [Range<usize>; 2]>,
    overridden: Vec<Vec<String>>,
}

impl Document {
    pub fn parse(name: &str, text: &str) -> Result<Document, Problems> {
        // Text pasted from a web page has no-break spaces, which TOML refuses outside strings.
        let text = &pasted_spaces_mended(&text.replace("\r\n", "\n").replace('\r', "\n"));
        let mut document = Document { name: name.to_owned(), ..Default::default() };
        document.text = document.mask(text);
        let (table, errors) = DeTable::parse_recoverable(text);
        if !errors.is_empty() {
            let problem = |error: &toml::de::Error| {
                let hint = match error.message().contains("escape") {
                    true => ". Write a Windows path or a pattern in single quotes",
                    false => "",
                };
                Problem {
                    path: String::new(),
                    span: error.span(),
                    message: format!("{}{hint}", error.message()),
                }
            };
            let mut problems =
                Problems::new(name, &document.text, errors.iter().map(problem).collect());
            // The parser recovers by guessing, so only a line's first error is trustworthy.
            let lines: Vec<_> =
                problems.list.iter().map(|problem| problems.line(problem)).collect();
            let mut is_first = (0..lines.len()).map(|at| at == 0 || lines[at] != lines[at - 1]);
            problems.list.retain(|_| is_first.next().unwrap_or(false));
            return Err(problems);
        }
        document.root = document.table(table.get_ref(), &mut Vec::new());
        Ok(document)
    }

    pub fn from_value(root: Json) -> Document {
        Document { root, ..Default::default() }
    }

    /// Applies `a.b=value`. The value is TOML if it can be, and otherwise text.
    pub fn set(&mut self, setting: &str) -> Result<()> {
        let shown = self.mask(setting);
        let malformed =
            || Error::Input(format!("`--set {shown}` should look like `--set data.sample=100`"));
        let (key, text) = setting.split_once('=').ok_or_else(malformed)?;
        let nested = Document::parse("", &format!("{key} = 0")).map_err(|_| malformed())?;
        let path = nested.places.into_keys().max_by_key(Vec::len).ok_or_else(malformed)?;
        let typed = Document::parse("", &format!("value = {text}"))
            .map(|mut parsed| parsed.root["value"].take());

        let mut slot = &mut self.root;
        for step in &path {
            let table = slot.as_object_mut().ok_or_else(malformed)?;
            slot = table.entry(step).or_insert_with(|| Map::new().into());
        }
        *slot = typed.unwrap_or_else(|_| text.into());
        self.overridden.push(path);
        Ok(())
    }

    pub fn is_overridden(&self, path: &[&str]) -> bool {
        self.overridden
            .iter()
            .any(|set| set.iter().zip(path).all(|(a, b)| a == b) && set.len() <= path.len())
    }

    /// The place of a key or its value, or else of the nearest table around it.
    pub fn span(&self, path: &[&str], of_key: bool) -> Option<Range<usize>> {
        let owned: Vec<_> = path.iter().map(|step| (*step).to_owned()).collect();
        let place = |length: usize| {
            let [key, value] = self.places.get(&owned[..length])?;
            Some(if of_key || length < path.len() { key.clone() } else { value.clone() })
        };
        (!self.is_overridden(path)).then(|| (1..=path.len()).rev().find_map(place)).flatten()
    }

    pub fn source(&self) -> String {
        if !self.name.is_empty() {
            return self.text.clone();
        }
        Document::default().mask(&toml::to_string(&self.root).unwrap_or_default())
    }

    /// Keeps every offset, so that spans still fit.
    fn mask(&mut self, text: &str) -> String {
        let mut masked = text.to_owned();
        for place in secrets_in(text).into_iter().chain(super::unattended::typed_webhooks(text)) {
            masked.replace_range(place.clone(), &"*".repeat(place.len()));
            self.secrets.push(text[place].to_owned());
        }
        masked
    }

    fn table(&mut self, table: &DeTable, path: &mut Vec<String>) -> Json {
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        let convert = |(key, value): (&Spanned<_>, _)| {
            let name = ToString::to_string(key.get_ref());
            (name.clone(), self.value(name, key.span(), value, path))
        };
        Json::Object(entries.into_iter().map(convert).collect())
    }

    fn value(
        &mut self,
        step: String,
        key: Range<usize>,
        value: &Spanned<DeValue>,
        path: &mut Vec<String>,
    ) -> Json {
        path.push(step);
        self.places.insert(path.clone(), [key, value.span()]);
        let converted = match value.get_ref() {
            DeValue::String(text) => text.as_ref().into(),
            DeValue::Integer(whole) => i64::from_str_radix(whole.as_str(), whole.radix())
                .map_or_else(|_| whole.as_str().into(), Json::from),
            DeValue::Float(number) => match number.as_str().parse::<f64>() {
                Ok(number) if number.is_finite() => number.into(),
                _ => number.as_str().into(),
            },
            DeValue::Boolean(truth) => (*truth).into(),
            DeValue::Datetime(moment) => moment.to_string().into(),
            DeValue::Array(items) => items
                .iter()
                .enumerate()
                .map(|(at, item)| self.value(at.to_string(), item.span(), item, path))
                .collect(),
            DeValue::Table(table) => self.table(table, path),
        };
        path.pop();
        converted
    }
}

/// A word of the command line, with stars in place of any key or webhook in it.
pub fn mask_setting(text: &str) -> String {
    Document::default().mask(text)
}

fn pasted_spaces_mended(text: &str) -> String {
    let mend = |line: &str| match line.find(['"', '\'']) {
        _ if !line.contains('=') => line.to_owned(),
        Some(quote) => line[..quote].replace('\u{a0}', " ") + &line[quote..],
        None => line.replace('\u{a0}', " "),
    };
    if text.contains('\u{a0}') && DeTable::parse(text).is_err() {
        text.split_inclusive('\n').map(mend).collect()
    } else {
        text.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn typed_secrets_are_masked_and_variables_are_not() {
        let text = "api_key = \"sk-abcdefghij\"\nuri = \"http://al:hunter2@host\"\napi_key_env = \"MY_LONG_KEY\"\n\
                    h = { Authorization = \"Bearer ${THE_TOKEN}\" }";
        let document = Document::parse("p.toml", text).unwrap();
        assert_eq!(document.secrets, ["hunter2", "sk-abcdefghij"]);
        assert_eq!(
            document.text,
            text.replace("sk-abcdefghij", "*************").replace("hunter2", "*******")
        );
    }

    #[test]
    fn settings_are_toml_or_text() {
        let mut document = Document::from_value(json!({"data": {"path": "a"}}));
        for setting in ["data.sample=10", "data.path=b c.csv", "metrics.\"a.b\"={ stem = true }"] {
            document.set(setting).unwrap();
        }
        let expected =
            json!({"data": {"path": "b c.csv", "sample": 10}, "metrics": {"a.b": {"stem": true}}});
        assert_eq!(document.root, expected);
        assert!(document.set("data.path.deeper=1").is_err());
    }

    proptest::proptest! {
        #[test]
        fn every_error_has_a_place_in_the_text(text in "[a-z=\\[\\]{}\"'.,é \n]{0,40}") {
            if let Err(problems) = Document::parse("p.toml", &text) {
                assert!(problems.to_string().contains("p.toml, line "));
            }
        }
    }
}
