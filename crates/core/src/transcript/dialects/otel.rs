//! The parts of OpenTelemetry's GenAI conventions.

use serde_json::Value as Json;

use super::Dialect;
use crate::transcript::read::{Fields, Read, field, one, text};
use crate::transcript::{Media, Part, ToolCall, ToolResult};

pub(super) const DIALECT: Dialect = Dialect { part, ..Dialect::BLANK };

fn part(value: &Json) -> Option<Read<Vec<Part>>> {
    let media_type = || text(value, &["mime_type", "modality"]);
    match value.at("type").as_str()? {
        "text" => one(Part::Text(value.at("content").as_str()?.into())),
        "reasoning" => one(Part::Reasoning(value.at("content").as_str()?.into())),
        "server_tool_call" => {
            let call = ToolCall::new(
                value.at("id").as_str(),
                value.at("name").as_str()?,
                field(value, &["server_tool_call", "args"]),
            );
            one(Part::ToolCall(call))
        }
        "tool_call_response" | "server_tool_call_response" => {
            let response = field(value, &["response", "result", "server_tool_call_response"]);
            one(ToolResult::read(value.at("id"), value.at("name"), response.unwrap_or(&Json::Null))
                .failed_if(false))
        }
        "blob" => one(Part::Media(Media::inline(media_type()?, value.at("content").as_str()?))),
        "uri" | "file" => {
            one(Part::Media(Media::at(media_type()?, text(value, &["uri", "file_id"])?)))
        }
        _ => None,
    }
}
