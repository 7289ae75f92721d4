//! Gemini's contents and parts, in the REST API's camelCase or the Python SDK's snake_case.

use serde_json::{Value as Json, json};

use super::Dialect;
use crate::transcript::read::{Fields, Read, field, list, one, text};
use crate::transcript::{
    Media, Message, Part, Speaker, ToolCall, ToolDefinition, ToolResult, Transcript, read,
};

pub(super) const DIALECT: Dialect = Dialect {
    keys: &["parts", "candidates", "promptFeedback", "prompt_feedback", "error", "request"],
    message,
    part,
    reply,
    definitions,
};

const BLOCKED: [&str; 8] = [
    "SAFETY",
    "RECITATION",
    "PROHIBITED_CONTENT",
    "SPII",
    "BLOCKLIST",
    "IMAGE_SAFETY",
    "IMAGE_PROHIBITED_CONTENT",
    "IMAGE_RECITATION",
];
/// What a part of text may have. With any other key, an object is more likely a chunk or an answer.
const TEXT_KEYS: [&str; 4] = ["text", "thought", "thoughtSignature", "thought_signature"];

/// A content without a role is the user's. One with a role is read as OpenAI's.
fn message(value: &Json) -> Option<Read<Message>> {
    let parts = value.at("parts").as_array().filter(|_| value.at("role").is_null())?;
    let is_content = parts.first().and_then(part).is_some();
    is_content.then(|| Ok(Message::new(Speaker::User, read::parts(parts)?)))
}

fn part(value: &Json) -> Option<Read<Vec<Part>>> {
    if let Some(call) =
        field(value, &["functionCall", "function_call"]).filter(|_| value.at("role").is_null())
    {
        let call =
            ToolCall::new(call.at("id").as_str(), call.at("name").as_str()?, Some(call.at("args")));
        return one(Part::ToolCall(call));
    }
    if let Some(result) = field(value, &["functionResponse", "function_response"]) {
        let response = result.at("response");
        // The API takes only an object, so a plain value is wrapped in one.
        let wrapped = field(response, &["output", "result", "content", "error"])
            .filter(|_| response.as_object().is_some_and(|object| object.len() == 1));
        let read =
            ToolResult::read(result.at("id"), result.at("name"), wrapped.unwrap_or(response));
        return one(read.failed_if(!response.at("error").is_null()));
    }
    if let Some(blob) = field(value, &["inlineData", "inline_data"]) {
        // The Python SDK writes bytes in the URL-safe alphabet.
        let data = blob.at("data").as_str()?.replace('-', "+").replace('_', "/");
        return one(Part::Media(Media::inline(text(blob, &["mimeType", "mime_type"])?, &data)));
    }
    if let Some(file) = field(value, &["fileData", "file_data"]).filter(|file| file.is_object()) {
        let media_type = text(file, &["mimeType", "mime_type"]).unwrap_or_default();
        return one(Part::Media(Media::at(media_type, text(file, &["fileUri", "file_uri"])?)));
    }
    if let Some(code) = field(value, &["executableCode", "executable_code"]) {
        return one(Part::ToolCall(ToolCall::new(
            None,
            "code_execution",
            Some(&json!({"code": code.at("code")})),
        )));
    }
    if let Some(result) = field(value, &["codeExecutionResult", "code_execution_result"]) {
        let read = ToolResult::read(&Json::Null, &"code_execution".into(), result.at("output"));
        return one(read.failed_if(result.at("outcome") != "OUTCOME_OK"));
    }
    let is_text = value
        .as_object()?
        .iter()
        .all(|(key, field)| field.is_null() || TEXT_KEYS.contains(&key.as_str()));
    match value.at("text").as_str() {
        _ if !is_text => None,
        Some(text) if value.at("thought") == true => one(Part::Reasoning(text.into())),
        Some(text) => one(Part::Text(text.into())),
        None => field(value, &TEXT_KEYS[2..]).map(|_| Ok(Vec::new())),
    }
}

fn reply(value: &Json) -> Option<Read<Transcript>> {
    batch_line(value).or_else(|| generated(value))
}

/// Gemini's has a `key`, and Vertex's its request and a `status` that is empty unless it failed.
fn batch_line(value: &Json) -> Option<Read<Transcript>> {
    let is_vertex = value.at("request").at("contents").is_array();
    let failure = match value.at("status") {
        status if is_vertex && status.as_str().is_some_and(|text| !text.is_empty()) => Some(status),
        _ => Some(value.at("error")).filter(|error| {
            value.at("key").is_string()
                && error.at("code").is_number()
                && error.at("message").is_string()
        }),
    };
    generated(value.at("response")).or_else(|| Some(Err(read::failed_request(failure?))))
}

fn generated(value: &Json) -> Option<Read<Transcript>> {
    let feedback = field(value, &["promptFeedback", "prompt_feedback"]);
    if feedback.and_then(|feedback| field(feedback, &["blockReason", "block_reason"])).is_some() {
        return Some(Ok(Transcript::filtered()));
    }
    let candidate = list(value.at("candidates")).first()?;
    let (ending, parts) =
        (text(candidate, &["finishReason", "finish_reason"]), candidate.at("content").at("parts"));
    match ending {
        None if !parts.is_array() => None,
        Some(ending) if BLOCKED.contains(&ending) => Some(Ok(Transcript::filtered())),
        None | Some("STOP" | "MAX_TOKENS") => Some(
            read::content(parts)
                .map(|parts| Transcript::of_reply(parts, ending == Some("MAX_TOKENS"))),
        ),
        Some(ending) => Some(Err(format!("the reply ended with {ending}"))),
    }
}

fn definitions(value: &Json) -> Option<Read<Vec<ToolDefinition>>> {
    let Some(declared) = field(value, &["functionDeclarations", "function_declarations"]) else {
        // A built-in tool, such as `{"googleSearch": {}}`, is never the subject of a call.
        let built_in = [
            "googleSearch",
            "google_search",
            "codeExecution",
            "code_execution",
            "urlContext",
            "url_context",
        ];
        return field(value, &built_in).map(|_| Ok(Vec::new()));
    };
    let read = |declaration| {
        let mut tool = ToolDefinition::read_plain(declaration)?;
        if let Some(schema) = &mut tool.parameters {
            to_json_schema(schema);
        }
        Ok(tool)
    };
    Some(list(declared).iter().map(read).collect())
}

/// Gemini's schemas are OpenAPI's: types in capitals, and `nullable`. The SDK adds nulls and snake_case.
fn to_json_schema(schema: &mut Json) {
    let Some(keywords) = schema.as_object_mut() else { return };
    let is_nullable = keywords.shift_remove("nullable") == Some(Json::Bool(true));
    for (key, mut value) in
        std::mem::take(keywords).into_iter().filter(|(_, value)| !value.is_null())
    {
        let key = camel_case(&key);
        match (key.as_str(), &mut value) {
            ("type", Json::String(name)) if is_nullable => {
                value = json!([name.to_lowercase(), "null"])
            }
            ("type", Json::String(name)) => *name = name.to_lowercase(),
            ("properties", Json::Object(properties)) => {
                properties.values_mut().for_each(to_json_schema)
            }
            ("anyOf", Json::Array(choices)) => choices.iter_mut().for_each(to_json_schema),
            ("items", items) => to_json_schema(items),
            // 64-bit numbers travel as text.
            ("minItems" | "maxItems" | "minLength" | "maxLength", Json::String(count)) => {
                value = count.parse::<u64>().map_or(Json::Null, Json::from);
            }
            _ => {}
        }
        keywords.insert(key, value);
    }
}

fn camel_case(key: &str) -> String {
    let mut words = key.split('_');
    let mut camel = words.next().unwrap_or_default().to_owned();
    for word in words {
        let mut letters = word.chars();
        camel.extend(
            letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters),
        );
    }
    camel
}
