//! TOML, whose rows are an array of tables such as `[[case]]`.

use serde_json::value::RawValue;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Fault, Node, Value};
use crate::batch::quote;

/// Where each line of the text ends.
struct Lines(Vec<usize>);

pub(super) fn parse(text: &str) -> Result<Node, Fault> {
    let lines = Lines(memchr::memchr_iter(b'\n', text.as_bytes()).collect());
    let root = DeTable::parse(text).map_err(|error| {
        let line = error.span().map(|span| lines.at(span.start));
        Fault(line, format!("invalid TOML: {}", error.message()))
    })?;
    Node::new(1, lines.table(root.get_ref())?)
}

impl Lines {
    fn at(&self, offset: usize) -> u64 {
        self.0.partition_point(|&end| end < offset) as u64 + 1
    }

    fn table(&self, table: &DeTable) -> Result<Value, Fault> {
        let mut entries = Vec::from_iter(table.iter());
        entries.sort_by_key(|(key, _)| key.span().start);
        let fields = entries
            .into_iter()
            .map(|(key, value)| Ok((key.get_ref().to_string(), self.node(value)?)));
        fields.collect::<Result<_, _>>().map(Value::Table)
    }

    fn node(&self, value: &Spanned<DeValue>) -> Result<Node, Fault> {
        let number = |spelled: &str| match serde_json::from_str::<&RawValue>(
            spelled.trim_start_matches('+'),
        ) {
            Ok(raw) => raw.get().to_owned(),
            Err(_) => quote(spelled),
        };
        let converted = match value.get_ref() {
            DeValue::String(text) => Value::Scalar(quote(text)),
            DeValue::Integer(whole) => Value::Scalar(
                i64::from_str_radix(whole.as_str(), whole.radix())
                    .map_or_else(|_| number(whole.as_str()), |whole| whole.to_string()),
            ),
            DeValue::Float(float) => Value::Scalar(number(float.as_str())),
            DeValue::Boolean(truth) => Value::Scalar(truth.to_string()),
            DeValue::Datetime(moment) => Value::Scalar(quote(&moment.to_string())),
            DeValue::Array(items) => {
                Value::List(items.iter().map(|item| self.node(item)).collect::<Result<_, _>>()?)
            }
            DeValue::Table(table) => self.table(table)?,
        };
        Node::new(self.at(value.span().start), converted)
    }
}
