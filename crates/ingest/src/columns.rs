//! The columns of a whole table, and the one Arrow type that fits each.

use std::sync::Arc;

use arrow_array::builder::{ListBuilder, StringBuilder};
use arrow_array::{
    Array, ArrayRef, BooleanArray, Float64Array, Int64Array, StringArray, new_null_array,
};
use arrow_schema::extension::Json;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use evalpipe_core::Cell;
use serde::{Deserialize, Serialize};

use crate::batch::quote;
use crate::{Batch, Column};

/// Column names in order of first appearance, with what their cells have been.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Columns(Vec<(String, Kind)>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Kind {
    #[default]
    Empty,
    Text,
    Boolean,
    Whole,
    /// Whole numbers that a float would round.
    LongWhole,
    Float,
    TextList,
    Json,
}

impl Kind {
    fn of(raw: &str) -> Kind {
        match raw.as_bytes().first() {
            None | Some(b'n') => Kind::Empty,
            Some(b'"') => Kind::Text,
            Some(b't' | b'f') => Kind::Boolean,
            Some(b'[') if serde_json::from_str::<Vec<String>>(raw).is_ok() => Kind::TextList,
            Some(b'[' | b'{') => Kind::Json,
            _ if raw.contains(['.', 'e', 'E']) => Kind::Float,
            _ => match raw.parse::<i64>() {
                Ok(whole) if whole.unsigned_abs() <= 1 << 53 => Kind::Whole,
                Ok(_) => Kind::LongWhole,
                Err(_) => Kind::Json,
            },
        }
    }

    fn of_column(column: &Column) -> Kind {
        if !column.is_json {
            return if column.values.null_count() < column.values.len() {
                Kind::Text
            } else {
                Kind::Empty
            };
        }
        let widen =
            |kind: Kind, raw| if kind == Kind::Json { kind } else { kind.or(Kind::of(raw)) };
        column.values.iter().flatten().fold(Kind::Empty, widen)
    }

    fn or(self, other: Kind) -> Kind {
        match (self, other) {
            (kind, Kind::Empty) | (Kind::Empty, kind) => kind,
            (Kind::Whole, wider @ (Kind::Float | Kind::LongWhole))
            | (wider @ (Kind::Float | Kind::LongWhole), Kind::Whole) => wider,
            _ if self == other => self,
            _ => Kind::Json,
        }
    }

    fn field(self, name: &str) -> Field {
        let field = |data_type| Field::new(name, data_type, true);
        match self {
            Kind::Empty | Kind::Text => field(DataType::Utf8),
            Kind::Boolean => field(DataType::Boolean),
            Kind::Whole | Kind::LongWhole => field(DataType::Int64),
            Kind::Float => field(DataType::Float64),
            Kind::TextList => field(DataType::new_list(DataType::Utf8, true)),
            Kind::Json => field(DataType::Utf8).with_extension_type(Json::default()),
        }
    }

    fn array(self, column: &Column) -> ArrayRef {
        let cells = (0..column.values.len()).map(|row| column.cell(row));
        fn parsed<T: std::str::FromStr>(cell: Option<Cell>) -> Option<T> {
            cell?.as_str().parse().ok()
        }
        match self {
            Kind::Empty | Kind::Text if !column.is_json => Arc::new(column.values.clone()),
            Kind::Empty | Kind::Text => {
                Arc::new(cells.map(|cell| Some(cell?.as_str().to_owned())).collect::<StringArray>())
            }
            Kind::Boolean => Arc::new(cells.map(parsed::<bool>).collect::<BooleanArray>()),
            Kind::Whole | Kind::LongWhole => {
                Arc::new(cells.map(parsed::<i64>).collect::<Int64Array>())
            }
            Kind::Float => Arc::new(cells.map(parsed::<f64>).collect::<Float64Array>()),
            Kind::TextList => {
                let mut lists = ListBuilder::new(StringBuilder::new());
                for cell in cells {
                    let texts = cell
                        .and_then(|cell| serde_json::from_str::<Vec<String>>(cell.as_str()).ok());
                    lists.append_option(texts.map(|texts| texts.into_iter().map(Some)));
                }
                Arc::new(lists.finish())
            }
            Kind::Json => {
                let spell = |cell| match cell {
                    Cell::Text(text) => quote(&text),
                    Cell::Json(raw) => raw.into_owned(),
                };
                Arc::new(cells.map(|cell| cell.map(spell)).collect::<StringArray>())
            }
        }
    }
}

impl Columns {
    pub fn of(batch: &Batch) -> Self {
        Columns(
            batch
                .columns
                .iter()
                .map(|column| (column.name.clone(), Kind::of_column(column)))
                .collect(),
        )
    }

    pub fn merge(&mut self, other: Columns) {
        for (position, (name, kind)) in other.0.into_iter().enumerate() {
            let same_place =
                self.0.get(position).is_some_and(|(known, _)| *known == name).then_some(position);
            match same_place.or_else(|| self.0.iter().position(|(known, _)| *known == name)) {
                Some(known) => self.0[known].1 = self.0[known].1.or(kind),
                None => self.0.push((name, kind)),
            }
        }
    }

    pub fn add_text(&mut self, name: &str) {
        self.merge(Columns(vec![(name.to_owned(), Kind::Text)]));
    }

    pub fn add_numbers(&mut self, name: &str, whole: bool) {
        self.merge(Columns(vec![(name.to_owned(), if whole { Kind::Whole } else { Kind::Float })]));
    }

    pub fn rename(&mut self, old: &str, new: &str) {
        self.0
            .iter_mut()
            .filter(|(name, _)| name == old)
            .for_each(|(name, _)| *name = new.to_owned());
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|(known, _)| known != name);
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    pub fn contains(&self, name: &str) -> bool {
        self.names().any(|other| other == name)
    }

    pub(crate) fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(
            self.0.iter().map(|(name, kind)| kind.field(name)).collect::<Vec<_>>(),
        ))
    }

    /// A batch's columns in the order and types of [`Columns::schema`].
    pub(crate) fn arrays(&self, batch: &Batch) -> impl Iterator<Item = ArrayRef> {
        self.0.iter().map(|(name, kind)| match batch.column(name) {
            Some(column) => kind.array(column),
            None => new_null_array(kind.field(name).data_type(), batch.len()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_gets_the_narrowest_type_that_loses_nothing() {
        let kind =
            |cells: &[&str]| cells.iter().fold(Kind::Empty, |kind, raw| kind.or(Kind::of(raw)));
        assert_eq!(kind(&["1", "null", "2.5"]), Kind::Float);
        assert_eq!(kind(&["1", "9007199254740993"]), Kind::LongWhole);
        assert_eq!(kind(&["0.5", "9007199254740993"]), Kind::Json);
        assert_eq!(kind(&["98765432109876543210"]), Kind::Json);
        assert_eq!(kind(&["[]", "[\"a\"]"]), Kind::TextList);
        assert_eq!(kind(&["1", "\"1\""]), Kind::Json);
    }
}
