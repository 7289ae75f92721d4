//! The catalogue entry of a built-in metric.

use std::path::Path;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json};

use crate::Role;

/// A metric's table in the pipeline file, without the keys that every metric takes.
pub type Options = Map<String, Json>;

/// How to list, document and build one built-in metric of the family `M`.
pub struct Builtin<M> {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    /// The heading that it is listed under, such as "Text overlap".
    pub group: &'static str,
    /// The roles that it needs with default options.
    pub inputs: &'static [Role],
    /// Its values in a few words, such as "0 to 100" or "0 upwards, lower is better".
    pub range: &'static str,
    /// Markdown: one sentence on what it measures, then pitfalls and the reference implementation.
    pub docs: &'static str,
    /// Options that show typical use, as an inline TOML table such as `{ stem = true }`.
    pub example: &'static str,
    /// The JSON Schema of its options, usually [`schema_of`].
    pub options: fn() -> Json,
    /// Builds it without contacting anything. Paths in the options are relative to the folder given.
    pub build: fn(&Options, &Path) -> Result<M, OptionError>,
}

/// A mistake in a table of options. The pipeline turns `key` into a line of the file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct OptionError {
    /// A key or dotted path within the table; `None` for the table as a whole.
    pub key: Option<String>,
    /// The cause and the remedy.
    pub message: String,
}

impl OptionError {
    pub fn at(key: &str, message: impl Into<String>) -> Self {
        OptionError { key: Some(key.to_owned()), message: message.into() }
    }

    pub fn general(message: impl Into<String>) -> Self {
        OptionError { key: None, message: message.into() }
    }
}

pub fn parse_options<T: DeserializeOwned>(options: &Options) -> Result<T, OptionError> {
    serde_path_to_error::deserialize(Json::Object(options.clone())).map_err(|error| OptionError {
        key: error.path().iter().next().map(|_| error.path().to_string()),
        message: error.inner().to_string(),
    })
}

/// The self-contained JSON Schema of `T`, with its doc comments as descriptions.
pub fn schema_of<T: JsonSchema>() -> Json {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.to_value()
}
