//! Python's spelling of a value, which is what pandas writes into a cell that holds a list or a dict.

use serde_json::{Map, Value as Json};

use crate::MAX_NESTING;

/// The value that Python or NumPy printed as this text. Objects such as `Document(page_content='…')`
/// become dicts, with their class as `type` unless they have one.
pub(crate) fn parse(text: &str) -> Option<Json> {
    let mut parser = Parser { rest: text, depth: 0 };
    let value = parser.value()?;
    parser.rest.trim().is_empty().then_some(value)
}

/// An SDK's object that was printed whole, as `repr` gives a `ChatCompletion` and `str` an `AIMessage`.
pub(crate) fn parse_object(text: &str) -> Option<Json> {
    if text.starts_with("content=") && text.contains(" additional_kwargs=") {
        return parse(&format!("AIMessage({text})"));
    }
    let is_call = text.ends_with(')') && text.starts_with(|c: char| c.is_ascii_uppercase());
    is_call.then(|| parse(text)).flatten()
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn value(&mut self) -> Option<Json> {
        self.rest = self.rest.trim_start();
        if self.eat('[') {
            self.items(']').map(|(items, _)| items.into())
        } else if self.eat('(') {
            // Without a comma, parentheses make no tuple.
            let (items, has_comma) = self.items(')')?;
            (has_comma || items.is_empty()).then(|| items.into())
        } else if self.eat('{') {
            self.dict()
        } else if self.rest.starts_with(['\'', '"']) {
            self.string().map(Json::from)
        } else if self.eat('<') {
            self.enum_value()
        } else {
            self.word()
        }
    }

    /// The rest of `<FinishReason.STOP: 'STOP'>`.
    fn enum_value(&mut self) -> Option<Json> {
        (self.name().contains('.') && self.eat(':')).then_some(())?;
        self.rest = self.rest.trim_start();
        let value = self
            .string()
            .map(Json::from)
            .or_else(|| self.name().parse::<i64>().ok().map(Json::from))?;
        self.eat('>').then_some(value)
    }

    /// The values up to `end`, and whether commas parted them. NumPy parts them with spaces.
    fn items(&mut self, end: char) -> Option<(Vec<Json>, bool)> {
        let (mut items, mut has_comma) = (Vec::new(), false);
        self.sequence(end, |parser| {
            items.push(parser.value()?);
            has_comma |= parser.rest.trim_start().starts_with(',');
            Some(())
        })?;
        Some((items, has_comma))
    }

    /// A dict, or a set as a list.
    fn dict(&mut self) -> Option<Json> {
        let (mut entries, mut members) = (Map::new(), Vec::new());
        self.sequence('}', |parser| {
            let key = parser.value()?;
            if parser.eat(':') {
                entries.insert(
                    key.as_str().map_or_else(|| key.to_string(), str::to_owned),
                    parser.value()?,
                );
            } else {
                members.push(key);
            }
            Some(())
        })?;
        match (entries.is_empty(), members.is_empty()) {
            (_, true) => Some(entries.into()),
            (true, false) => Some(members.into()),
            (false, false) => None,
        }
    }

    fn sequence(&mut self, end: char, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return None;
        }
        while !self.eat(end) {
            item(self)?;
            let is_spaced = self.rest.starts_with(char::is_whitespace);
            if !self.eat(',') && !is_spaced && !self.rest.starts_with(end) {
                return None;
            }
        }
        self.depth -= 1;
        Some(())
    }

    /// A number, a constant, or a call such as `np.str_('a')`.
    fn word(&mut self) -> Option<Json> {
        match self.name() {
            "" => None,
            "True" | "true" => Some(true.into()),
            "False" | "false" => Some(false.into()),
            "None" | "null" | "nan" | "NaN" => Some(Json::Null),
            name if self.rest.starts_with('(') => self.call(name),
            "UTC" | "datetime.timezone.utc" if self.depth > 1 => Some(Json::Null),
            number => {
                serde_json::from_str(number.trim_end_matches('.')).ok().filter(Json::is_number)
            }
        }
    }

    fn call(&mut self, name: &str) -> Option<Json> {
        let (mut positional, mut named) = (Vec::new(), Map::new());
        self.eat('(');
        self.sequence(')', |parser| {
            let before = parser.rest;
            let key = parser.name();
            if key.is_empty() || !parser.eat('=') {
                parser.rest = before;
                positional.push(parser.value()?);
            } else if key == "dtype" {
                parser.string().map(drop).or_else(|| (!parser.name().is_empty()).then_some(()))?;
            } else {
                named.insert(key.to_owned(), parser.value()?);
            }
            Some(())
        })?;
        let is_wrapper = ["array", "list", "tensor"].contains(&name) || name.starts_with("np.");
        if is_wrapper {
            return positional.into_iter().next();
        }
        if name.starts_with("datetime.") || name == "TzInfo" {
            return Some(Json::Null);
        }
        named.entry("type").or_insert(name.into());
        (positional.is_empty() && name.starts_with(char::is_uppercase)).then(|| named.into())
    }

    fn name(&mut self) -> &'a str {
        let rest = self.rest.trim_start();
        let length = rest.find(|c: char| !c.is_ascii_alphanumeric() && !"_.+-".contains(c));
        let name;
        (name, self.rest) = rest.split_at(length.unwrap_or(rest.len()));
        name
    }

    fn string(&mut self) -> Option<String> {
        let mut characters = self.rest.chars();
        let quote = characters.next().filter(|c| matches!(c, '\'' | '"'))?;
        let mut text = String::new();
        loop {
            match characters.next()? {
                c if c == quote => break,
                '\\' => text.push(unescape(&mut characters)?),
                c => text.push(c),
            }
        }
        self.rest = characters.as_str();
        Some(text)
    }

    fn eat(&mut self, wanted: char) -> bool {
        let rest = self.rest.trim_start().strip_prefix(wanted);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }
}

fn unescape(characters: &mut std::str::Chars) -> Option<char> {
    let digits = match characters.next()? {
        'n' => return Some('\n'),
        't' => return Some('\t'),
        'r' => return Some('\r'),
        'x' => 2,
        'u' => 4,
        'U' => 8,
        other => return Some(other),
    };
    let code: String = characters.take(digits).collect();
    char::from_u32(u32::from_str_radix(&code, 16).ok()?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::parse;

    #[test]
    fn what_python_prints_is_read() {
        for (text, expected) in [
            ("[7 3]", json!([7, 3])),
            ("[ 1.  -2.5]", json!([1, -2.5])),
            ("['a b' 'c'\n \"d' 'e\"]", json!(["a b", "c", "d' 'e"])),
            ("[np.str_('d1'), np.int64(2)]", json!(["d1", 2])),
            ("('d1', 'it\\'s\\xa0')", json!(["d1", "it's\u{a0}"])),
            ("{'a': None, 1: (True,), 's': {'x'}}", json!({"a": null, "1": [true], "s": ["x"]})),
            ("{'text': array(['a'], dtype=object)}", json!({"text": ["a"]})),
            (
                "{'end': <Reason.STOP: 'STOP'>, 'at': datetime.datetime(2026, 1, 2)}",
                json!({"end": "STOP", "at": null}),
            ),
            ("[Document(page_content='a')]", json!([{"page_content": "a", "type": "Document"}])),
        ] {
            assert_eq!(parse(text), Some(expected), "{text}");
        }
    }

    #[test]
    fn prose_and_shortened_arrays_are_not() {
        for text in [
            "(A)",
            "('a')",
            "(3)",
            "[1 2 ... 9]",
            "[citation needed]",
            "[1] Smith",
            "[f(x)]",
            "['a''b']",
        ] {
            assert_eq!(parse(text), None, "{text}");
        }
        assert_eq!(parse(&"[".repeat(100_000)), None);
    }
}
