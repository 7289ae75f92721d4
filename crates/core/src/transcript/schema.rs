//! A tool's parameters as JSON Schema, from the looser ways in which datasets and SDKs describe them.

use serde_json::{Map, Value as Json, json};

/// Python's names for types, as BFCL, xLAM and Cohere have them.
const TYPES: [(&str, &str); 9] = [
    ("str", "string"),
    ("int", "integer"),
    ("float", "number"),
    ("double", "number"),
    ("bool", "boolean"),
    ("dict", "object"),
    ("list", "array"),
    ("tuple", "array"),
    ("set", "array"),
];

/// A schema stays as it is. A map from each parameter's name to its description becomes one.
pub(super) fn of_parameters(mut parameters: Json) -> Json {
    if let Some(each) = parameters.as_object().filter(|fields| is_by_name(fields)) {
        let required = each
            .iter()
            .filter(|(_, parameter)| parameter["required"] == true)
            .map(|(name, _)| name);
        parameters =
            json!({"type": "object", "properties": each, "required": Vec::from_iter(required)});
    }
    translate_types(&mut parameters);
    parameters
}

fn is_by_name(parameters: &Map<String, Json>) -> bool {
    let describes_one =
        |parameter: &Json| parameter["type"].is_string() || parameter["anyOf"].is_array();
    parameters.values().all(Json::is_object) && parameters.values().any(describes_one)
}

fn translate_types(schema: &mut Json) {
    let Some(keys) = schema.as_object_mut() else { return };
    keys.retain(|key, value| key != "required" || !value.is_boolean());
    if let Some(named) = keys.get("type").and_then(Json::as_str) {
        // As in `List[int]` and `str, optional`.
        let base = named.split(['[', ',']).next().unwrap_or(named).trim().to_ascii_lowercase();
        let known = TYPES.iter().find(|(python, json)| base == *python || base == *json);
        match known {
            Some((_, json)) => keys["type"] = (*json).into(),
            None if base == "any" => keys.retain(|key, _| key != "type"),
            None => {}
        }
    }
    for (key, value) in keys {
        match (key.as_str(), value) {
            ("properties", Json::Object(each)) => each.values_mut().for_each(translate_types),
            ("items", items) => translate_types(items),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loose_descriptions_become_the_schema_that_they_mean() {
        let properties = json!({"city": {"type": "string"}, "days": {"type": "array"}});
        let schema = json!({"type": "object", "properties": properties, "required": ["city"]});
        for loose in [
            schema.clone(),
            json!({"city": {"type": "str", "required": true}, "days": {"type": "List[int], optional"}}),
            json!({"type": "dict", "properties": {"city": {"type": "string"}, "days": {"type": "tuple"}}, "required": ["city"]}),
        ] {
            assert_eq!(of_parameters(loose), schema);
        }
    }
}
