//! OpenAI's Responses API, which lists reasoning, text, calls and results as items of their own.

use serde_json::{Map, Value as Json};

use super::Dialect;
use crate::transcript::read::{Fields, Read, field, list, one, text};
use crate::transcript::{
    Media, MediaKind, Message, Part, Speaker, ToolCall, ToolResult, Transcript, read,
};

pub(super) const DIALECT: Dialect =
    Dialect { keys: &["type", "output"], message, part, reply, ..Dialect::BLANK };

/// The tools that OpenAI runs itself. An item of type `NAME_call` is one call.
const HOSTED_TOOLS: [&str; 8] = [
    "web_search",
    "file_search",
    "code_interpreter",
    "image_generation",
    "computer",
    "local_shell",
    "shell",
    "apply_patch",
];

fn message(value: &Json) -> Option<Read<Message>> {
    let kind = value.at("type").as_str()?;
    let call = |name: &str, arguments: Option<&Json>| {
        Part::ToolCall(ToolCall::new(text(value, &["call_id", "id"]), name, arguments))
    };
    let result = |id: &str| ToolResult::read(&value[id], value.at("name"), value.at("output"));
    let has_failed = value.at("status") == "failed";
    let parts = match kind {
        // Anthropic's replies have this type too, and a `stop_reason`.
        "message" if value.get("stop_reason").is_none() && value.get("context").is_none() => {
            let speaker = Speaker::named(value.at("role").as_str()?)?;
            let parts = read::content(value.at("content"));
            return Some(parts.map(|parts| {
                Message::new(speaker, parts.into_iter().map(|part| in_phase(value, part)).collect())
            }));
        }
        "reasoning" if value.at("summary").is_array() => {
            let texts = list(value.at("summary")).iter().chain(list(value.at("content")));
            vec![Part::Reasoning(
                Vec::from_iter(texts.filter_map(|other| other.at("text").as_str())).join("\n\n"),
            )]
        }
        "function_call" | "custom_tool_call" => {
            vec![call(value.at("name").as_str()?, field(value, &["arguments", "input"]))]
        }
        "mcp_call" => vec![
            call(value.at("name").as_str()?, field(value, &["arguments"])),
            result("id").failed_if(has_failed || !value.at("error").is_null()),
        ],
        // It only lists the tools that the model could call.
        "mcp_list_tools" => vec![Part::Reasoning(String::new())],
        _ if kind.ends_with("_call_output") => vec![result("call_id").failed_if(has_failed)],
        _ => {
            let tool = kind.strip_suffix("_call").filter(|tool| HOSTED_TOOLS.contains(tool))?;
            let arguments = match field(value, &["action", "operation"]) {
                Some(action) => action.clone(),
                None => Json::Object(Map::from_iter(
                    ["queries", "code"]
                        .into_iter()
                        .filter_map(|key| Some((key.into(), value.get(key)?.clone()))),
                )),
            };
            let mut parts = vec![call(tool, Some(&arguments))];
            // Without a result, the answer that follows would join the call.
            if value.get("call_id").is_none() {
                let results = field(value, &["results", "outputs"]).unwrap_or(&Json::Null);
                parts.push(
                    ToolResult::read(value.at("id"), &Json::Null, results).failed_if(has_failed),
                );
            }
            parts
        }
    };
    Some(Ok(Message::new(Speaker::Assistant, parts)))
}

/// Commentary tells the user what the model is about to do. Like reasoning, it is no answer.
fn in_phase(item: &Json, part: Part) -> Part {
    match part {
        Part::Text(text) if item.at("phase") == "commentary" => Part::Reasoning(text),
        other => other,
    }
}

fn part(value: &Json) -> Option<Read<Vec<Part>>> {
    let media =
        |kind, keys: &[&str]| one(Part::Media(Media { kind, source: text(value, keys)?.into() }));
    match value.at("type").as_str()? {
        "input_text" | "output_text" => one(Part::Text(value.at("text").as_str()?.into())),
        "input_image" => media(MediaKind::Image, &["image_url", "file_id"]),
        "input_file" => media(MediaKind::Document, &["file_data", "file_url", "file_id"]),
        // LangChain keeps these items among a message's parts.
        "text" if value.at("phase").is_string() => {
            one(in_phase(value, Part::Text(value.at("text").as_str()?.into())))
        }
        "reasoning" => Some(message(value)?.map(|message| message.parts)),
        _ => None,
    }
}

fn reply(value: &Json) -> Option<Read<Transcript>> {
    let items = value.at("output").as_array()?;
    let reason = value.at("incomplete_details").at("reason").as_str();
    let is_cut_off = reason == Some("max_output_tokens");
    if value.at("object") == "response" {
        if let Some(error) = field(value, &["error"]) {
            return Some(Err(read::failed_request(error)));
        }
        if let Some(error) = read::failed_ending(value.at("status")) {
            return Some(Err(error));
        }
        if reason == Some("content_filter") {
            return Some(Ok(Transcript::filtered()));
        }
        if items.is_empty() && is_cut_off {
            return Some(Ok(Transcript::of_reply(Vec::new(), true)));
        }
    }
    Some(Transcript::read_messages(items)?.map(|reply| Transcript { is_cut_off, ..reply }))
}
