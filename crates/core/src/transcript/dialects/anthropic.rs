//! Anthropic's Messages API: typed blocks, with tool results in the user's message.

use serde_json::Value as Json;

use super::Dialect;
use crate::transcript::read::{Fields, Read, list, one, text};
use crate::transcript::{Media, MediaKind, Part, REFUSED, ToolCall, ToolResult, Transcript, read};

pub(super) const DIALECT: Dialect =
    Dialect { keys: &["type", "custom_id", "stop_reason"], part, reply, ..Dialect::BLANK };

fn part(value: &Json) -> Option<Read<Vec<Part>>> {
    match value.at("type").as_str()? {
        "thinking" => {
            // Mistral has a list of texts here.
            let listed =
                list(value.at("thinking")).iter().filter_map(|block| block.at("text").as_str());
            one(Part::Reasoning(value.at("thinking").as_str().into_iter().chain(listed).collect()))
        }
        "redacted_thinking" => one(Part::Reasoning(String::new())),
        "tool_use" | "server_tool_use" | "mcp_tool_use" => {
            let call = ToolCall::new(
                value.at("id").as_str(),
                value.at("name").as_str()?,
                value.get("input"),
            );
            one(Part::ToolCall(call))
        }
        kind if kind.ends_with("tool_result") && value.at("tool_use_id").is_string() => {
            let result =
                ToolResult::read(value.at("tool_use_id"), &Json::Null, value.at("content"));
            // A tool that Anthropic runs reports its failure as the content's type.
            let has_failed = kind != "tool_result"
                && text(value.at("content"), &["type"])
                    .is_some_and(|kind| kind.ends_with("_error"));
            one(result.failed_if(value.at("is_error") == true || has_failed))
        }
        "search_result" => Some(read::content(value.at("content"))),
        kind @ ("image" | "document") => {
            let source = value.at("source");
            let kind = if kind == "image" { MediaKind::Image } else { MediaKind::Document };
            match source.at("type").as_str()? {
                "base64" => one(Part::Media(Media::inline(
                    source.at("media_type").as_str()?,
                    source.at("data").as_str()?,
                ))),
                "text" => one(Part::Text(source.at("data").as_str()?.into())),
                "content" => Some(read::content(source.at("content"))),
                _ => one(Part::Media(Media {
                    kind,
                    source: text(source, &["url", "file_id"])?.into(),
                })),
            }
        }
        _ => None,
    }
}

fn reply(value: &Json) -> Option<Read<Transcript>> {
    // A line of a batch's results, or the `result` within it.
    let result = value.at("custom_id").as_str().and_then(|_| value.get("result")).unwrap_or(value);
    match result.at("type").as_str() {
        Some("succeeded") => return reply(result.get("message")?),
        Some("errored" | "error") => return Some(Err(read::failed_request(result.get("error")?))),
        Some("expired" | "canceled") if value.at("custom_id").is_string() => {
            return Some(Err(read::failed_request(result)));
        }
        _ => {}
    }
    let (ending, blocks) = (value.get("stop_reason")?.as_str(), value.at("content").as_array()?);
    if let Some(error) = read::failed_ending(value.at("stop_reason")) {
        return Some(Err(error));
    }
    Some(read::parts(blocks).map(|mut parts| {
        if ending == Some("refusal") {
            let has_text =
                parts.iter().any(|part| matches!(part, Part::Text(text) if !text.is_empty()));
            parts.push(Part::Refusal(if has_text { String::new() } else { REFUSED.to_owned() }));
        }
        Transcript::of_reply(
            parts,
            matches!(ending, Some("max_tokens" | "model_context_window_exceeded")),
        )
    }))
}
