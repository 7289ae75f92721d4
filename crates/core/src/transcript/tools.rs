//! Tool calls, their results, and the definitions of tools.

use serde_json::{Value as Json, json};

use super::dialects::DIALECTS;
use super::read::{Fields, Read, field, shown, text};
use super::{Media, Part, Transcript, plain, read};
use crate::{Cell, excerpt};

const NAME_KEYS: [&str; 5] = ["name", "tool_name", "tool", "function_name", "toolName"];
const ARGUMENT_KEYS: [&str; 9] = [
    "arguments",
    "args",
    "input",
    "parameters",
    "input_parameters",
    "inputParameters",
    "kwargs",
    "params",
    "tool_input",
];
/// Keys of a call that say nothing about its arguments.
const OTHER_CALL_KEYS: [&str; 13] = [
    "id",
    "type",
    "index",
    "call_id",
    "tool_call_id",
    "toolCallId",
    "toolUseId",
    "status",
    "description",
    "reasoning",
    "output",
    "result",
    "caller",
];
const SCHEMA_KEYS: [&str; 8] = [
    "parameters",
    "input_schema",
    "inputSchema",
    "parametersJsonSchema",
    "parameters_json_schema",
    "args_schema",
    "parameter_definitions",
    "args",
];

#[derive(Clone, Debug, PartialEq)]
pub struct ToolCall {
    pub id: Option<String>,
    pub name: String,
    /// `None` if the call is only a name. Text that is not JSON stays text.
    pub arguments: Option<Json>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ToolResult {
    /// The id of its call.
    pub id: Option<String>,
    /// The name of its tool.
    pub name: Option<String>,
    pub text: String,
    pub media: Vec<Media>,
    pub is_error: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolDefinition {
    pub name: String,
    pub description: Option<String>,
    /// The JSON Schema of its arguments.
    pub parameters: Option<Json>,
}

impl ToolCall {
    /// The arguments of a call whose span does not have them.
    pub const UNRECORDED: &str = "(not recorded)";

    pub fn has_unrecorded_arguments(&self) -> bool {
        self.arguments.as_ref().is_some_and(|arguments| arguments == ToolCall::UNRECORDED)
    }

    /// The calls in a cell: a list of calls or names, one call, names between commas, or messages.
    pub fn read_all(cell: &Cell) -> Read<Vec<ToolCall>> {
        if let Some(calls) = plain::calls(cell.as_str()) {
            return Ok(calls);
        }
        let items = items(cell)?;
        if let Some(chat) = Transcript::read_messages(&items) {
            let messages = chat?.messages;
            return Ok(messages.iter().flat_map(|message| message.tool_calls()).cloned().collect());
        }
        items.iter().map(ToolCall::read).collect()
    }

    /// A tool's name, or a call in any dialect.
    pub fn read(value: &Json) -> Read<ToolCall> {
        if let Some(name) = value.as_str() {
            return Ok(ToolCall { id: None, name: name.trim().to_owned(), arguments: None });
        }
        match read::known_part(value).transpose()?.as_deref() {
            Some([Part::ToolCall(call), ..]) => Ok(call.clone()),
            _ => ToolCall::read_plain(value),
        }
    }

    /// A call that has its name and arguments under keys of its own, or under `function`.
    pub(super) fn read_plain(value: &Json) -> Read<ToolCall> {
        let inner =
            ["function", "custom"].iter().map(|key| value.at(key)).find(|inner| inner.is_object());
        let call = inner.unwrap_or(value);
        let name = text(call, &NAME_KEYS).or(call.at("function").as_str());
        let name =
            name.ok_or_else(|| format!("a tool call needs a `name`; found {}", shown(value)))?;
        let arguments = field(call, &ARGUMENT_KEYS);
        let is_known = |key: &str| {
            [&NAME_KEYS[..], &ARGUMENT_KEYS, &OTHER_CALL_KEYS, &["function"]]
                .concat()
                .contains(&key)
        };
        let mut entries = call.as_object().into_iter().flatten();
        if arguments.is_none()
            && let Some((key, _)) = entries.find(|(key, field)| !field.is_null() && !is_known(key))
        {
            return Err(format!(
                "the call of `{}` has `{key}` and no `arguments`. Put its arguments under that key",
                excerpt(name, 60)
            ));
        }
        let ids = ["call_id", "tool_call_id", "toolCallId", "toolUseId", "id"];
        Ok(ToolCall::new(text(value, &ids), name, arguments))
    }

    pub fn new(id: Option<&str>, name: &str, arguments: Option<&Json>) -> ToolCall {
        ToolCall::of(id, name, arguments.cloned())
    }

    pub(super) fn of(id: Option<&str>, name: &str, arguments: Option<Json>) -> ToolCall {
        let arguments = arguments.map(|given| match given.as_str().map(str::trim) {
            Some("") => json!({}),
            Some(text) => serde_json::from_str(text).unwrap_or(given),
            None if given.is_null() => json!({}),
            None => given,
        });
        ToolCall { id: id.map(str::to_owned), name: name.trim().to_owned(), arguments }
    }
}

impl ToolResult {
    /// `content` is text, a list of parts, or any value that a tool returned.
    pub(super) fn read(id: &Json, name: &Json, content: &Json) -> ToolResult {
        let non_empty =
            |value: &Json| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let mut result =
            ToolResult { id: non_empty(id), name: non_empty(name), ..Default::default() };
        let parts = content.as_array().filter(|items| items.iter().all(Json::is_object));
        match (content, parts.and_then(|items| read::parts(items).ok())) {
            (Json::Null, _) => {}
            (Json::String(text), _) => result.text.clone_from(text),
            (_, Some(parts)) if !parts.is_empty() => {
                let mut texts = Vec::new();
                for part in parts {
                    match part {
                        Part::Text(text) => texts.push(text),
                        Part::Media(media) => result.media.push(media),
                        _ => {}
                    }
                }
                result.text = texts.join("\n");
            }
            (value, _) => result.text = value.to_string(),
        }
        result
    }

    pub(super) fn failed_if(self, is_error: bool) -> Part {
        Part::ToolResult(ToolResult { is_error, ..self })
    }
}

impl ToolDefinition {
    /// The tools in a cell: a list of definitions or names, in any dialect.
    pub fn read_all(cell: &Cell) -> Read<Vec<ToolDefinition>> {
        let mut definitions = Vec::new();
        for item in items(cell)? {
            ToolDefinition::collect(&item, &mut definitions)?;
        }
        Ok(definitions)
    }

    fn collect(value: &Json, definitions: &mut Vec<ToolDefinition>) -> Read<()> {
        if let Some(tools) = value.at("tools").as_array() {
            return tools.iter().try_for_each(|tool| ToolDefinition::collect(tool, definitions));
        }
        match DIALECTS.iter().find_map(|dialect| (dialect.definitions)(value)) {
            Some(read) => definitions.extend(read?),
            None => definitions.push(ToolDefinition::read_plain(value)?),
        }
        Ok(())
    }

    /// A name, or a definition that has its name and schema under keys of its own.
    pub(super) fn read_plain(value: &Json) -> Read<ToolDefinition> {
        // A provider's built-in tool, such as `{"type": "web_search"}`, is known by its type.
        let built_in =
            value.at("type").as_str().filter(|kind| !matches!(*kind, "function" | "object"));
        let name = value.as_str().or(value.at("name").as_str()).or(built_in);
        let name = name
            .ok_or_else(|| format!("a tool's definition needs a `name`; found {}", shown(value)))?;
        let schema = field(value, &SCHEMA_KEYS);
        let parameters = schema
            .map(|schema| match schema.as_str() {
                Some(text) => serde_json::from_str(text).unwrap_or_else(|_| schema.clone()),
                None => schema.clone(),
            })
            .map(super::schema::of_parameters);
        let mut entries = value.as_object().into_iter().flatten();
        if parameters.is_none()
            && let Some((key, _)) = entries.find(|(_, field)| field.get("properties").is_some())
        {
            return Err(format!(
                "the tool `{name}` has its schema under `{key}`. Name it `parameters`"
            ));
        }
        let description = value.at("description").as_str().map(str::to_owned);
        Ok(ToolDefinition { name: name.trim().to_owned(), description, parameters })
    }
}

/// The items of a list, one object, or names with commas between them.
fn items(cell: &Cell) -> Read<Vec<Json>> {
    let names = cell.as_str().split(',').map(str::trim).filter(|name| !name.is_empty());
    let is_name = |name: &str| name.chars().all(|c| c.is_alphanumeric() || "_-./:".contains(c));
    match cell.structure() {
        Some(Json::Array(items)) => Ok(items),
        Some(item) => Ok(vec![item]),
        None if names.clone().all(is_name) => Ok(names.map(Json::from).collect()),
        None => Err(format!("expected a list of tools; found `{}`", excerpt(cell.as_str(), 60))),
    }
}
