//! Declared inputs, outputs and tools, in the spellings of every Prompty dialect.

use serde_json::{Map, Value as Json, json};

/// Keys that make an object a declaration and not a bare default.
const DECLARING_KEYS: [&str; 7] =
    ["type", "kind", "default", "description", "sample", "example", "required"];

#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    /// Always an object.
    declaration: Json,
}

impl Field {
    /// From a list of declarations with a `name`, or a map from names to declarations or defaults.
    pub fn all(section: &Json) -> Vec<Field> {
        let field = |name: &str, value: &Json| Field {
            name: name.to_owned(),
            declaration: match DECLARING_KEYS.iter().any(|key| value.get(key).is_some()) {
                true => value.clone(),
                false => json!({ "default": value }),
            },
        };
        let listed = |item: &Json| match item {
            Json::String(name) => Some(field(name, &Json::Null)),
            _ => Some(Field { name: item["name"].as_str()?.to_owned(), declaration: item.clone() }),
        };
        match section {
            Json::Array(items) => items.iter().filter_map(listed).collect(),
            Json::Object(map) => match map.get("properties") {
                Some(inner) if map.len() == 1 || section["type"] == "object" => Field::all(inner),
                _ => map.iter().map(|(name, value)| field(name, value)).collect(),
            },
            _ => Vec::new(),
        }
    }

    fn first(&self, keys: &[&str]) -> Option<&Json> {
        keys.iter().map(|key| &self.declaration[key]).find(|value| !value.is_null())
    }

    /// A JSON Schema type, `thread` or `image`.
    pub fn kind(&self) -> &'static str {
        let declared = self.first(&["kind", "type"]).and_then(Json::as_str).unwrap_or_default();
        match declared.to_ascii_lowercase().as_str() {
            "int" | "integer" => "integer",
            "float" | "double" | "number" => "number",
            "bool" | "boolean" => "boolean",
            "list" | "array" => "array",
            "dict" | "object" => "object",
            "thread" => "thread",
            "image" => "image",
            _ => "string",
        }
    }

    /// Whether it is declared with `type`, as before Prompty 2.
    pub fn is_legacy(&self) -> bool {
        self.first(&["type"]).is_some()
    }

    pub fn default(&self) -> Option<&Json> {
        self.first(&["default"])
    }

    pub fn example(&self) -> Option<&Json> {
        self.first(&["example", "sample"])
    }

    pub fn is_optional(&self) -> bool {
        self.declaration["required"] == false
    }

    /// The only values that it may take; empty if any will do.
    pub fn choices(&self) -> &[Json] {
        self.first(&["enumValues", "enum"]).and_then(Json::as_array).map_or(&[], Vec::as_slice)
    }

    fn schema(&self, strict: bool) -> Json {
        let mut schema = match self.kind() {
            "object" => object_schema(&Field::all(&self.declaration["properties"]), strict),
            "array" => {
                let declaration = match &self.declaration["items"] {
                    Json::Object(items) => items.clone().into(),
                    kind => json!({ "kind": kind }),
                };
                let items = Field { name: String::new(), declaration };
                json!({"type": "array", "items": items.schema(strict)})
            }
            "thread" | "image" => json!({"type": "string"}),
            kind => json!({ "type": kind }),
        };
        if let Some(description) = self.first(&["description"]) {
            schema["description"] = description.clone();
        }
        if !self.choices().is_empty() {
            schema["enum"] = self.choices().into();
        }
        schema
    }
}

fn object_schema(fields: &[Field], strict: bool) -> Json {
    let properties = fields.iter().map(|field| (field.name.clone(), field.schema(strict)));
    if strict {
        // Every property must be there, so one that is optional may be null. Where none is marked, all are meant.
        let marks_required = fields.iter().any(|field| field.declaration["required"] == true);
        return closed_object(properties.zip(fields).map(|((name, mut schema), field)| {
            if field.is_optional() || (marks_required && field.declaration["required"] != true) {
                schema["type"] = json!([schema["type"], "null"]);
                if let Some(Json::Array(choices)) = schema.get_mut("enum") {
                    choices.push(Json::Null);
                }
            }
            (name, schema)
        }));
    }
    let required = fields.iter().filter(|field| field.declaration["required"] == true);
    json!({
        "type": "object",
        "properties": Map::from_iter(properties),
        "required": Vec::from_iter(required.map(|field| &field.name)),
    })
}

/// Strict structured output wants every property required, and no others allowed.
pub fn closed_object(properties: impl IntoIterator<Item = (String, Json)>) -> Json {
    let properties = Map::from_iter(properties);
    let required = Vec::from_iter(properties.keys());
    json!({
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": false,
    })
}

pub fn response_format(schema: Json) -> Json {
    json!({"type": "json_schema", "json_schema": {"name": "reply", "strict": true, "schema": schema}})
}

pub(super) fn outputs_format(outputs: &[Field]) -> Json {
    response_format(object_schema(outputs, true))
}

/// A declared tool in OpenAI's shape. `None` for kinds that need a runtime to call them.
pub(super) fn function_tool(tool: &Field) -> Option<Json> {
    let declared = &tool.declaration;
    if tool.first(&["kind", "type"]).is_some_and(|kind| kind != "function") {
        return None;
    }
    // A bound parameter is filled from an input, so the model never sees it.
    let bound = Field::all(&declared["bindings"]);
    let mut parameters = Field::all(&declared["parameters"]);
    parameters.retain(|parameter| bound.iter().all(|binding| binding.name != parameter.name));
    let strict = declared["strict"] == true;
    let mut function = json!({"name": tool.name, "parameters": object_schema(&parameters, strict)});
    for key in ["description", "strict"].into_iter().filter(|key| !declared[key].is_null()) {
        function[key] = declared[key].clone();
    }
    Some(json!({"type": "function", "function": function}))
}
