//! Amazon Bedrock's Converse API, whose blocks are objects with one key. Its text blocks are like Gemini's.

use serde_json::Value as Json;

use super::Dialect;
use crate::transcript::read::{Fields, Read, field, list, one, text};
use crate::transcript::{Media, Part, ToolCall, ToolDefinition, ToolResult, Transcript, read};

pub(super) const DIALECT: Dialect = Dialect {
    keys: &["output", "modelOutput", "modelInput"],
    part,
    reply,
    definitions,
    ..Dialect::BLANK
};

fn part(value: &Json) -> Option<Read<Vec<Part>>> {
    let (key, block) = value.as_object().filter(|object| object.len() == 1)?.iter().next()?;
    match key.as_str() {
        "toolUse" => {
            let call = ToolCall::new(
                block.at("toolUseId").as_str(),
                block.at("name").as_str()?,
                block.get("input"),
            );
            one(Part::ToolCall(call))
        }
        "toolResult" => {
            let content = match list(block.at("content")) {
                [only] => only.get("json").unwrap_or(block.at("content")),
                _ => block.at("content"),
            };
            one(ToolResult::read(block.at("toolUseId"), &Json::Null, content)
                .failed_if(block.at("status") == "error"))
        }
        "reasoningContent" => one(Part::Reasoning(
            text(block.at("reasoningText"), &["text"]).unwrap_or_default().into(),
        )),
        "citationsContent" => Some(read::content(block.at("content"))),
        "guardContent" => one(Part::Text(block.at("text").at("text").as_str()?.into())),
        "cachePoint" => Some(Ok(Vec::new())),
        "image" | "video" | "audio" | "document" => {
            let family = if key == "document" { "application" } else { key };
            let (media_type, source) =
                (format!("{family}/{}", block.at("format").as_str()?), block.at("source"));
            one(Part::Media(match source.at("bytes").as_str() {
                Some(bytes) => Media::inline(&media_type, bytes),
                None => Media::at(&media_type, source.at("s3Location").at("uri").as_str()?),
            }))
        }
        _ => None,
    }
}

fn reply(value: &Json) -> Option<Read<Transcript>> {
    if let Some(output) = field(value, &["modelOutput"]) {
        return Transcript::read_reply(output);
    }
    if let Some(error) = field(value, &["modelInput"]).and(field(value, &["error"])) {
        return Some(Err(read::failed_request(error)));
    }
    let blocks = value.at("output").at("message").at("content").as_array()?;
    if let Some(error) = read::failed_ending(value.at("stopReason")) {
        return Some(Err(error));
    }
    let ending = value.at("stopReason").as_str().unwrap_or_default();
    Some(read::parts(blocks).map(|mut parts| match ending {
        "content_filtered" => Transcript::filtered(),
        "guardrail_intervened" => {
            // The text is the guardrail's own message.
            parts.push(Part::Refusal(String::new()));
            Transcript::of_reply(parts, false)
        }
        _ => Transcript::of_reply(
            parts,
            matches!(ending, "max_tokens" | "model_context_window_exceeded"),
        ),
    }))
}

fn definitions(value: &Json) -> Option<Read<Vec<ToolDefinition>>> {
    if value.get("cachePoint").is_some() {
        return Some(Ok(Vec::new()));
    }
    let spec = value.get("toolSpec")?;
    let parameters = spec.at("inputSchema").get("json").cloned();
    Some(ToolDefinition::read_plain(spec).map(|tool| vec![ToolDefinition { parameters, ..tool }]))
}
