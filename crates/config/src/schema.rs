//! The JSON Schema that editors use to complete and check pipeline files.

use std::sync::LazyLock;

use evalpipe_core::schema_of;
use serde_json::{Map, Value as Json, json};

use super::{CodeOptions, CommonOptions, Config, ExprOptions, GateConfig, PromptOptions};
use crate::catalog;

pub fn json_schema() -> Json {
    let mut definitions = Map::new();
    let (mut by_key, mut by_type) = (Map::new(), Vec::new());
    let requiring = |required: &str| json!({"required": [required]});
    let custom = [
        json!({"allOf": [requiring("expr"), metric(&[schema_of::<ExprOptions>()])]}),
        json!({"anyOf": [requiring("python"), requiring("node"), requiring("command")], "allOf": [metric(&[schema_of::<CodeOptions>()])]}),
        json!({
            "anyOf": [requiring("prompt"), requiring("template")],
            "allOf": [metric(&[schema_of::<PromptOptions>(), evalpipe_judge::custom_options()])],
        }),
    ];
    for entry in catalog::entries() {
        let names: Vec<_> = entry.names().collect();
        let mut options = metric(&[entry.options()]);
        options["description"] = entry.summary().into();
        options["properties"]["type"] = json!({"enum": names});
        definitions.insert(entry.name.to_owned(), options);
        let reference = json!({"$ref": format!("#/definitions/{}", entry.name)});
        by_type.push(json!({"required": ["type"], "allOf": [reference]}));
        for name in names {
            by_key.insert(
                name.to_owned(),
                json!({"anyOf": [reference, {"$ref": "#/definitions/any-metric"}]}),
            );
        }
    }
    by_type.extend(custom);
    definitions.insert("any-metric".into(), json!({"anyOf": by_type}));

    let mut schema =
        json!({"$schema": "http://json-schema.org/draft-07/schema#", "title": "evalpipe pipeline"});
    let mut config = schema_of::<Config>();
    let gate = schema_of::<GateConfig>();
    let tables = &mut config["properties"];
    tables["gates"]["additionalProperties"] =
        json!({"anyOf": [gate, {"type": "array", "items": gate}]});
    tables["metrics"]["properties"] = by_key.into();
    tables["metrics"]["additionalProperties"] = json!({"$ref": "#/definitions/any-metric"});
    for (key, value) in config.as_object().into_iter().flatten() {
        schema[key] = value.clone();
    }
    schema["definitions"] = definitions.into();
    schema
}

/// A metric's table: the keys of each part, and those that every metric takes.
fn metric(parts: &[Json]) -> Json {
    static COMMON: LazyLock<Json> = LazyLock::new(schema_of::<CommonOptions>);
    let keys =
        parts.iter().chain([&*COMMON]).filter_map(|part| part["properties"].as_object()).flatten();
    let properties: Map<_, _> = keys.map(|(key, schema)| (key.clone(), schema.clone())).collect();
    json!({"type": "object", "additionalProperties": false, "properties": properties})
}
