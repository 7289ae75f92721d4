//! One value of a row, kept as the user wrote it.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::Value as Json;

use crate::MAX_NESTING;

/// Keys under which an object holds its text, as in a retrieved chunk or a message part.
const TEXT_KEYS: [&str; 3] = ["text", "content", "page_content"];

/// A present value. An absent or null one is `None` wherever a cell is expected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cell<'a> {
    Text(Cow<'a, str>),
    /// A number, boolean, list or object in its JSON spelling, so that no digit is lost.
    Json(Cow<'a, str>),
}

impl<'a> Cell<'a> {
    /// The cell for a value in valid JSON spelling; `None` for `null`.
    pub fn from_raw(raw: &'a str) -> Option<Self> {
        match raw.as_bytes().first() {
            None | Some(b'n') => None,
            Some(b'"') if !raw.contains('\\') => Some(Cell::Text(raw[1..raw.len() - 1].into())),
            Some(b'"') => Some(match serde_json::from_str::<String>(raw) {
                Ok(text) => Cell::Text(text.into()),
                // Half of a surrogate pair has no character, so it stays as it was spelled.
                Err(_) => Cell::Text(raw[1..raw.len() - 1].into()),
            }),
            Some(_) => Some(Cell::Json(raw.into())),
        }
    }

    pub fn from_json(value: &Json) -> Option<Cell<'static>> {
        match value {
            Json::Null => None,
            Json::String(text) => Some(Cell::Text(text.clone().into())),
            other => Some(Cell::Json(serde_json::to_string(other).ok()?.into())),
        }
    }

    /// The items as a JSON list.
    pub fn of_list(items: impl ExactSizeIterator<Item = impl Serialize>) -> Cell<'static> {
        Cell::of_items(items, |item, json| serde_json::to_writer(json, &item))
    }

    /// The same, where `write` appends an item's JSON.
    pub fn of_items<T>(
        items: impl ExactSizeIterator<Item = T>,
        write: impl Fn(T, &mut Vec<u8>) -> serde_json::Result<()>,
    ) -> Cell<'static> {
        const USUAL_ITEM_BYTES: usize = 320;
        let mut json = Vec::with_capacity(2 + USUAL_ITEM_BYTES * items.len());
        json.push(b'[');
        for (position, item) in items.enumerate() {
            if position > 0 {
                json.push(b',');
            }
            write(item, &mut json).expect("the items' keys are texts");
        }
        json.push(b']');
        Cell::Json(String::from_utf8(json).expect("JSON is UTF-8").into())
    }

    /// The text, or the JSON spelling of anything else.
    pub fn as_str(&self) -> &str {
        match self {
            Cell::Text(text) | Cell::Json(text) => text,
        }
    }

    /// The value with its own type. Text stays text, and so does a whole number too long for 64 bits.
    pub fn to_json(&self) -> Json {
        let as_text = || Json::String(self.as_str().to_owned());
        match self {
            Cell::Text(_) => as_text(),
            Cell::Json(raw) => match serde_json::from_str(raw) {
                Ok(Json::Number(n)) if n.is_f64() && !raw.contains(['.', 'e', 'E']) => as_text(),
                Ok(value) => value,
                Err(_) => as_text(),
            },
        }
    }

    /// The list or object that the cell is, or that its text spells.
    pub fn structure(&self) -> Option<Json> {
        self.may_be_structure().then(|| parse_lenient(self.as_str().trim())).flatten()
    }

    pub(crate) fn may_be_structure(&self) -> bool {
        let text = self.as_str().trim_start();
        text.starts_with(['[', '{', '(']) || text.starts_with("array(")
    }

    /// The items of a list, or the cell's text alone: acceptable answers, or chunks of context.
    pub fn texts(&self) -> Vec<Cow<'_, str>> {
        let whole = || vec![Cow::Borrowed(self.as_str())];
        let items = match self.structure() {
            Some(Json::Array(items)) => items,
            Some(chunk) if matches!(self, Cell::Json(_)) && own_text(&chunk).is_some() => {
                vec![chunk]
            }
            _ => return whole(),
        };
        // The text "[1, 2]" is far more often an answer than a choice of two.
        let lists_texts = items.iter().all(|item| item.is_null() || own_text(item).is_some());
        if matches!(self, Cell::Text(_)) && !lists_texts {
            return whole();
        }
        let text_of = |item: &Json| own_text(item).map_or_else(|| item.to_string(), str::to_owned);
        items.iter().filter(|item| !item.is_null()).map(|item| text_of(item).into()).collect()
    }

    pub fn borrowed(&self) -> Cell<'_> {
        match self {
            Cell::Text(text) => Cell::Text(Cow::Borrowed(text)),
            Cell::Json(raw) => Cell::Json(Cow::Borrowed(raw)),
        }
    }

    pub fn into_owned(self) -> Cell<'static> {
        match self {
            Cell::Text(text) => Cell::Text(text.into_owned().into()),
            Cell::Json(raw) => Cell::Json(raw.into_owned().into()),
        }
    }
}

impl<'a> From<&'a str> for Cell<'a> {
    fn from(text: &'a str) -> Self {
        Cell::Text(text.into())
    }
}

impl From<String> for Cell<'_> {
    fn from(text: String) -> Self {
        Cell::Text(text.into())
    }
}

/// A string, or the text that an object carries under one of the usual keys.
pub(crate) fn own_text(value: &Json) -> Option<&str> {
    value.as_str().or_else(|| TEXT_KEYS.iter().find_map(|key| value.get(key)?.as_str()))
}

/// Reads JSON, also as Python prints it, and with the trailing commas and bare keys that models write.
pub fn parse_lenient(text: &str) -> Option<Json> {
    serde_json::from_str(text).ok().or_else(|| crate::literal::parse(text)).or_else(|| {
        // Brackets are counted even inside strings: the lenient parser has no depth limit of its
        // own, and quoting is exactly what is uncertain here.
        let openings = text.bytes().filter(|byte| matches!(byte, b'[' | b'{')).count();
        (openings <= 4 * MAX_NESTING).then(|| json5::from_str(text).ok()).flatten()
    })
}

/// Refuses a JSON text that nests past [`MAX_NESTING`].
pub fn within_nesting(json: &str) -> Result<(), String> {
    // Counting brackets is vectorised, and settles nearly every text.
    let openings = json.bytes().filter(|byte| matches!(byte, b'[' | b'{')).count();
    if openings > MAX_NESTING && nesting(json) > MAX_NESTING { Err(too_deep()) } else { Ok(()) }
}

pub fn too_deep() -> String {
    format!("a value nests deeper than the limit of {MAX_NESTING} levels")
}

/// How deeply the lists and objects of a JSON text nest.
fn nesting(json: &str) -> usize {
    let (mut depth, mut deepest, mut in_string, mut escaped) = (0usize, 0, false, false);
    for byte in json.bytes() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = in_string,
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => {
                depth += 1;
                deepest = deepest.max(depth);
            }
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    deepest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_whole_numbers_keep_their_digits() {
        let cell = Cell::from_raw("98765432109876543210").unwrap();
        assert_eq!(cell.to_json(), Json::from("98765432109876543210"));
        assert_eq!(Cell::from_raw("42").unwrap().to_json(), Json::from(42));
    }

    #[test]
    fn lists_are_read_from_json_and_from_text() {
        assert_eq!(Cell::from("['a b' 'c'\n \"d' 'e\"]").texts(), ["a b", "c", "d' 'e"]);
        assert_eq!(Cell::from(r#"["a", "b"]"#).texts(), ["a", "b"]);
        assert_eq!(Cell::from(r#"['a', "it's"]"#).texts(), ["a", "it's"]);
        assert_eq!(Cell::from_raw(r#"[{"text":"a"},2,null]"#).unwrap().texts(), ["a", "2"]);
    }

    #[test]
    fn text_that_only_looks_like_a_list_stays_whole() {
        assert_eq!(Cell::from("[1, 2]").texts(), ["[1, 2]"]);
        assert_eq!(Cell::from("[citation needed]").texts(), ["[citation needed]"]);
        assert_eq!(Cell::from("[".repeat(100_000)).texts().len(), 1);
    }

    #[test]
    fn nesting_ignores_brackets_in_strings() {
        assert_eq!(nesting(r#"{"a":["[[\"[",{}]}"#), 3);
    }
}
