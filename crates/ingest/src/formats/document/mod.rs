//! Rows in a YAML or TOML document, which people write by hand. Both are read into one tree that keeps their lines.

mod toml;
mod yaml;

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use evalpipe_core::{Role, excerpt, same_name};

use super::json_row::add_row;
use super::{BATCH_BYTES, BATCH_ROWS, Job, Jobs, jobs};
use crate::batch::quote;
use crate::bytes::Bytes;
use crate::{BatchBuilder, DataError};

/// A document is held in memory, also with its aliases written out.
const MAX_BYTES: usize = 256 << 20;

#[derive(Clone, Copy)]
pub(super) enum Syntax {
    Yaml,
    Toml,
}

/// A value with its line. Clones share their content, as YAML's aliases do.
#[derive(Clone)]
struct Node {
    line: u64,
    /// About the length of its JSON.
    bytes: usize,
    depth: usize,
    value: Arc<Value>,
}

enum Value {
    /// In JSON's spelling.
    Scalar(String),
    List(Vec<Node>),
    Table(Vec<(String, Node)>),
}

/// What is wrong with a document, and on which line.
struct Fault(Option<u64>, String);

impl Syntax {
    pub fn of_extension(extension: &str) -> Option<Syntax> {
        match extension {
            "yaml" | "yml" => Some(Syntax::Yaml),
            "toml" => Some(Syntax::Toml),
            _ => None,
        }
    }

    fn parse(self, text: &str) -> Result<Node, Fault> {
        // Text that was pasted from a web page is indented with no-break spaces.
        let mend = |line: &str| {
            let content = line.trim_start_matches([' ', '\u{a0}']);
            line[..line.len() - content.len()].replace('\u{a0}', " ") + content
        };
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let text: String = text.split_inclusive('\n').map(mend).collect();
        match self {
            Syntax::Yaml => yaml::parse(&text),
            Syntax::Toml => toml::parse(&text),
        }
    }
}

impl Node {
    fn new(line: u64, value: Value) -> Result<Node, Fault> {
        let measure = |(bytes, depth): (usize, usize), (key, inner): (&str, &Node)| {
            (bytes + key.len() + inner.bytes + 4, depth.max(inner.depth + 1))
        };
        let (bytes, depth) = match &value {
            Value::Scalar(json) => (json.len(), 0),
            Value::List(items) => items.iter().map(|item| ("", item)).fold((2, 1), measure),
            Value::Table(fields) => {
                fields.iter().map(|(key, node)| (&**key, node)).fold((2, 1), measure)
            }
        };
        if depth > evalpipe_core::MAX_NESTING {
            return Err(Fault(Some(line), evalpipe_core::too_deep()));
        }
        if bytes > 2 * MAX_BYTES {
            let limit = (2 * MAX_BYTES) >> 20;
            return Err(Fault(
                Some(line),
                format!("with its aliases written out, this is over the limit of {limit} MiB"),
            ));
        }
        Ok(Node { line, bytes, depth, value: Arc::new(value) })
    }

    fn fields(&self) -> Option<&[(String, Node)]> {
        if let Value::Table(fields) = &*self.value { Some(fields) } else { None }
    }

    fn items(&self) -> Option<&[Node]> {
        if let Value::List(items) = &*self.value { Some(items) } else { None }
    }

    fn is_null(&self) -> bool {
        matches!(&*self.value, Value::Scalar(json) if json == "null")
    }

    fn to_json(&self) -> String {
        let mut json = String::with_capacity(self.bytes);
        self.write(&mut json);
        json
    }

    fn write(&self, json: &mut String) {
        match &*self.value {
            Value::Scalar(scalar) => json.push_str(scalar),
            Value::List(items) => {
                json.push('[');
                for (position, item) in items.iter().enumerate() {
                    json.extend((position > 0).then_some(','));
                    item.write(json);
                }
                json.push(']');
            }
            Value::Table(fields) => {
                json.push('{');
                for (position, (key, value)) in fields.iter().enumerate() {
                    json.extend((position > 0).then_some(','));
                    json.extend([&quote(key), ":"]);
                    value.write(json);
                }
                json.push('}');
            }
        }
    }

    /// What one step of a path leads to: a field, an item, or with `*` every item.
    fn children(&self, step: &str) -> Option<&[Node]> {
        let child = match &*self.value {
            Value::List(items) if step == "*" => return Some(items),
            Value::List(items) => items.get(step.parse::<usize>().ok()?)?,
            _ => &self.fields()?.iter().find(|(key, _)| key == step)?.1,
        };
        Some(std::slice::from_ref(child))
    }

    fn keys(&self) -> String {
        let keys = self.fields().unwrap_or_default().iter().map(|(key, _)| key.as_str());
        excerpt(&Vec::from_iter(keys).join("`, `"), 200)
    }

    /// The rows at `path`. Without one, the document is their list, or has one such list, or is one row.
    fn rows(&self, path: Option<&str>) -> Result<Vec<Node>, Fault> {
        let Some(path) = path else { return self.usual_rows() };
        let mut lists = vec![self];
        for step in path.trim_start_matches("$.").split('.') {
            let mut within = Vec::new();
            for node in lists {
                within.extend(node.children(step).ok_or_else(|| {
                    Fault(
                        None,
                        format!(
                            "has no `{step}` for `rows = \"{path}\"`. The keys there are `{}`",
                            node.keys()
                        ),
                    )
                })?);
            }
            lists = within;
        }
        let items = |list: &Node| {
            let not_a_list = || Fault(Some(list.line), format!("`{path}` is not a list of rows"));
            list.items().map(<[Node]>::to_vec).ok_or_else(not_a_list)
        };
        Ok(lists.into_iter().map(items).collect::<Result<Vec<_>, _>>()?.concat())
    }

    fn usual_rows(&self) -> Result<Vec<Node>, Fault> {
        let is_column = |(key, _): &(String, Node)| {
            Role::named(key).is_some_and(|role| role != Role::Id) || key == "checks"
        };
        let Some(fields) = self.fields().filter(|fields| !fields.iter().any(is_column)) else {
            return Ok(self.items().unwrap_or(std::slice::from_ref(self)).to_vec());
        };
        let lists_tables = |(_, node): &&(String, Node)| {
            node.items().and_then(<[Node]>::first).is_some_and(|first| first.fields().is_some())
        };
        match Vec::from_iter(fields.iter().filter(lists_tables))[..] {
            [] => Ok(vec![self.clone()]),
            [(_, only)] => only.usual_rows(),
            [(first, _), .., (last, _)] => Err(Fault(
                None,
                format!(
                    "both `{first}` and `{last}` could be the rows. Say which, as in `rows = \"{last}\"` under [data]"
                ),
            )),
        }
    }

    /// The table with this column that starts on this line.
    fn column_at(&self, line: u64, column: &str) -> Option<&Node> {
        let own = self.fields().filter(|_| self.line == line).and_then(|fields| {
            fields.iter().find(|(key, _)| same_name(key, column)).map(|(_, cell)| cell)
        });
        let fields = self.fields().unwrap_or_default().iter().map(|(_, node)| node);
        let mut inner = self.items().unwrap_or_default().iter().chain(fields);
        own.or_else(|| inner.find_map(|node| node.column_at(line, column)))
    }
}

pub(super) fn open(
    file: Arc<str>,
    text: Bytes,
    syntax: Syntax,
    path: Option<&str>,
) -> Result<Jobs, DataError> {
    let mut bytes = Vec::new();
    let read = text.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
    if read.map_err(|error| DataError::unreadable(&file, error))? > MAX_BYTES {
        let message = format!(
            "is over the limit of {} MiB for YAML and TOML. Save it as JSON Lines",
            MAX_BYTES >> 20
        );
        return Err(DataError::in_file(&file, message));
    }
    let text = str::from_utf8(&bytes).map_err(|error| {
        let lines = memchr::memchr_iter(b'\n', &bytes[..error.valid_up_to()]).count();
        DataError::not_utf8(&file, lines as u64 + 1)
    })?;
    let rows = syntax.parse(text).and_then(|document| document.rows(path));
    let mut rows =
        rows.map_err(|Fault(line, message)| DataError { file: file.to_string(), line, message })?;
    rows.retain(|row| !row.is_null());
    if let Some(stray) = rows.iter().find(|row| row.fields().is_none()) {
        let found = excerpt(&stray.to_json(), 40);
        let message =
            format!("each row must name its columns, as in `query: ...`; found `{found}`");
        return Err(DataError::at(&file, stray.line, message));
    }
    if let Some(large) = rows.iter().find(|row| row.bytes > crate::MAX_ROW_BYTES) {
        return Err(DataError::row_too_large(&file, large.line));
    }
    Ok(of_rows(file, rows.into_iter().map(|row| (row.line, row.to_json()))))
}

/// Jobs for rows that are each a line's number and a JSON object.
pub(super) fn of_rows(
    file: Arc<str>,
    mut rows: impl Iterator<Item = (u64, String)> + 'static,
) -> Jobs {
    jobs(move || {
        let (mut chunk, mut bytes, file) = (Vec::new(), 0, file.clone());
        while bytes < BATCH_BYTES
            && chunk.len() < BATCH_ROWS
            && let Some(row) = rows.next()
        {
            bytes += row.1.len();
            chunk.push(row);
        }
        let is_filled = !chunk.is_empty();
        let job: Job = Box::new(move || {
            let mut builder = BatchBuilder::default();
            for (line, json) in chunk {
                add_row(&mut builder, &json, line)
                    .map_err(|message| DataError::at(&file, line, message))?;
            }
            Ok(builder.finish(file, false))
        });
        Ok(is_filled.then_some(job))
    })
}

/// The JSON for a YAML text, such as a cell may hold.
pub fn yaml_to_json(text: &str) -> Result<String, String> {
    Syntax::Yaml.parse(text).map(|node| node.to_json()).map_err(|Fault(_, message)| message)
}

/// In a YAML or TOML file, the line of one item of the list that a row has in `column`.
pub fn line_of_item(file: &Path, row_line: u64, column: &str, item: usize) -> Option<u64> {
    let syntax = Syntax::of_extension(&file.extension()?.to_str()?.to_lowercase())?;
    let document = syntax.parse(&crate::read_text(file).ok()?).ok()?;
    let cell = document.column_at(row_line, column)?;
    Some(cell.items().and_then(|items| items.get(item)).unwrap_or(cell).line)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value as Json, json};

    use super::*;

    /// Each row as `LINE JSON`, or the error as `LINE MESSAGE`.
    fn read(syntax: Syntax, text: &str, path: Option<&str>) -> String {
        match syntax.parse(text).and_then(|document| document.rows(path)) {
            Ok(rows) => {
                Vec::from_iter(rows.iter().map(|row| format!("{} {}", row.line, row.to_json())))
                    .join(" ")
            }
            Err(Fault(line, message)) => format!("{} {message}", line.unwrap_or(0)),
        }
    }

    #[test]
    fn yaml_rows_keep_their_lines_and_their_spelling() {
        for (text, expected) in [
            ("# a\n- a: no\n\n- a: 007\r\n  b: 1.10", r#"2 {"a":"no"} 4 {"a":"007","b":1.10}"#),
            (
                "- {a: True, b: ~, c: '1', d: !!str 2, 3: 2024-01-01}",
                r#"1 {"a":true,"b":null,"c":"1","d":"2","3":"2024-01-01"}"#,
            ),
            ("a: 1\n---\na: 2\n---\n- a: 3\n", r#"1 {"a":1} 3 {"a":2} 5 {"a":3}"#),
            ("base: &b {a: 1, b: 2}\ncases:\n  - b: 3\n    <<: *b\n", r#"3 {"b":3,"a":1}"#),
            ("query: q\nchecks: [{a: 1}]", r#"1 {"query":"q","checks":[{"a":1}]}"#),
            ("- a: |\n\u{a0}\u{a0}  x\n    y\n", r#"1 {"a":"x\ny\n"}"#),
        ] {
            assert_eq!(read(Syntax::Yaml, text, None), expected);
        }
        assert_eq!(
            read(Syntax::Yaml, "x:\n- r: [{a: 1}]\n- r: [{a: 2}]", Some("x.*.r")),
            r#"2 {"a":1} 3 {"a":2}"#
        );
    }

    #[test]
    fn toml_rows_keep_their_lines_and_their_order() {
        let text = "# a\n[[case]]\nz = 1_000\na = 2024-01-01\n\n[[case]]\nz = 1.50\n[[case.checks]]\nb = 'x'";
        let expected = r#"2 {"z":1000,"a":"2024-01-01"} 6 {"z":1.50,"checks":[{"b":"x"}]}"#;
        assert_eq!(read(Syntax::Toml, text, None), expected);
    }

    #[test]
    fn mistakes_have_their_line() {
        let bomb: String =
            (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
        for (syntax, text, expected) in [
            (Syntax::Yaml, "- a: 1\n  a: 2", "2 the key `a` appears twice"),
            (Syntax::Yaml, "- a: 1\n- a: Note: this", "2 invalid YAML"),
            (Syntax::Yaml, "- a: 1\n\tb: 2", "2 invalid YAML"),
            (Syntax::Yaml, "- a: {{name}}", "1 a key must be a name"),
            (Syntax::Yaml, "- a: !include x.txt", "1 the tag `!include`"),
            (Syntax::Yaml, "a: [{b: 1}]\nc: [{b: 1}]", "0 both `a` and `c`"),
            (Syntax::Yaml, &format!("a0: &a0 x\n{bomb}"), "with its aliases written out"),
            (Syntax::Yaml, &"- ".repeat(5000), "1 a value nests deeper"),
            (Syntax::Toml, "[[case]]\na = \n", "2 invalid TOML"),
        ] {
            let found = read(syntax, text, None);
            assert!(found.contains(expected), "{found}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(22),
            ..Default::default()
        })]

        #[test]
        fn json_reads_as_itself(key in "[a-z ]{1,5}", text in "[ -~\n\té😀]{0,30}", number: i64) {
            let value = json!([{key: [text, number, null, {}]}]);
            let read = yaml_to_json(&value.to_string()).unwrap();
            prop_assert_eq!(serde_json::from_str::<Json>(&read).unwrap(), value);
        }

        #[test]
        fn any_text_gives_valid_json_or_an_error(text in r#"(- |a|: |\n|  |\[|\]|\{|\}|&x |\*x|<<|"|=|,|---|1|é){0,25}"#) {
            for document in [Syntax::Yaml, Syntax::Toml].into_iter().filter_map(|syntax| syntax.parse(&text).ok()) {
                prop_assert!(serde_json::from_str::<&serde_json::value::RawValue>(&document.to_json()).is_ok());
            }
        }
    }
}
