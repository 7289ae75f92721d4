use std::path::Path;

use evalpipe_core::{OptionError, parse_options, schema_of, within_nesting};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use super::{GROUP, PASS_FAIL, RESPONSE, json_document};
use crate::json::{compile, violation};
use crate::metric::{Entry, metric, pass_fail, verdict};

pub const JSON_SCHEMA: Entry = Entry {
    name: "json_schema",
    aliases: &[],
    group: GROUP,
    inputs: RESPONSE,
    range: PASS_FAIL,
    docs: "Whether the response is JSON that satisfies a JSON Schema.\n\n\
           The draft is the one that `$schema` names, else 2020-12. A `$ref` must point within the \
           schema: other files and URLs are never fetched.",
    example: r#"{ schema = { type = "object", required = ["answer"] } }"#,
    options: schema_of::<Settings>,
    build: |options, folder| {
        let mut settings: Settings = parse_options(options)?;
        let at_schema = |message| OptionError::at("schema", message);
        let schema = settings.schema.load(folder).map_err(at_schema)?;
        let validator = compile(&schema, settings.check_formats).map_err(at_schema)?;
        // The signature follows the schema's content, not its path.
        settings.schema = Source::Path(schema.to_string());
        metric(pass_fail("json_schema", &settings, RESPONSE).parsing(), move |row, _| {
            let text = match json_document(row, settings.allow_fence) {
                Ok(text) => text,
                Err(fault) => return verdict(Some(fault)),
            };
            within_nesting(text)?;
            verdict(match serde_json::from_str(text) {
                Ok(value) => violation(&validator, &value),
                Err(error) => Some(format!("not usable JSON: {error}")),
            })
        })
    },
};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Settings {
    /// The path of a JSON file, or the schema itself as a table or as JSON text.
    schema: Source,
    /// Also check `format` keywords such as `date` and `email`.
    #[serde(default)]
    check_formats: bool,
    /// Accept a response that is one Markdown code block, and check what is inside it.
    #[serde(default)]
    allow_fence: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected the path of a schema file, or a table")]
enum Source {
    Path(String),
    Table(Map<String, Json>),
}

impl Source {
    fn load(&self, folder: &Path) -> Result<Json, String> {
        let (name, text) = match self {
            Source::Table(table) => return Ok(table.clone().into()),
            Source::Path(text) if text.trim_start().starts_with('{') => {
                ("the schema", text.clone())
            }
            Source::Path(name) => {
                let path = folder.join(name);
                let text = std::fs::read_to_string(&path);
                (&**name, text.map_err(|error| format!("cannot read {}: {error}", path.display()))?)
            }
        };
        serde_json::from_str(text.trim_start_matches('\u{FEFF}'))
            .map_err(|error| format!("{name} is not valid JSON: {error}"))
    }
}
