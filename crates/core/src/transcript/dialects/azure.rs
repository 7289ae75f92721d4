//! The messages of Azure's agents and its evaluation SDK, and of OpenAI's Assistants.

use serde_json::Value as Json;

use super::Dialect;
use crate::transcript::read::{Fields, Read, one, text};
use crate::transcript::{Media, MediaKind, Part, ToolCall, ToolResult};

pub(super) const DIALECT: Dialect = Dialect { part, ..Dialect::BLANK };

fn part(value: &Json) -> Option<Read<Vec<Part>>> {
    match value.at("type").as_str()? {
        "text" => {
            one(Part::Text(text(value, &["value"]).or(text(value.at("text"), &["value"]))?.into()))
        }
        // OpenTelemetry and LangChain write a call in the same way.
        "tool_call" => {
            let call = ToolCall::read_plain(value.get("tool_call").unwrap_or(value));
            Some(call.map(|call| vec![Part::ToolCall(call)]))
        }
        "tool_result" => {
            let result = ToolResult::read(
                value.at("tool_call_id"),
                value.at("name"),
                value.get("tool_result")?,
            );
            one(result.failed_if(false))
        }
        "image_file" => {
            let source = value.at("image_file").at("file_id").as_str()?.into();
            one(Part::Media(Media { kind: MediaKind::Image, source }))
        }
        _ => None,
    }
}
