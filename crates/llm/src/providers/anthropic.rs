//! Anthropic's Messages API.

use std::borrow::Cow;

use serde_json::{Value as Json, json};

use super::{
    arguments, as_list, declare, inline_image, items, parts, push_turn, split_system, text,
    tool_call,
};
use crate::adapt::{self, Parameters};
use crate::failure::Failure;
use crate::ledger::{Tokens, count};
use crate::send::{Answer, Verdict};
use crate::{FaultKind, Finish, Message, Part, Reply, RowFault};

pub(super) const LACKS: [&str; 10] = [
    "seed",
    "logprobs",
    "top_logprobs",
    "logit_bias",
    "frequency_penalty",
    "presence_penalty",
    "parallel_tool_calls",
    "n",
    "store",
    "user",
];

/// The API requires a limit, and every model takes this one.
const DEFAULT_LIMIT: u64 = 4096;

/// Keywords that structured output rejects.
const BOUNDS: [&str; 9] = [
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
];

pub(super) fn body(model: &str, mut messages: Cow<'_, [Message]>, parameters: Parameters) -> Json {
    let limit = adapt::limit(&parameters).unwrap_or(DEFAULT_LIMIT);
    let schema = adapt::schema(&parameters).cloned();
    if schema.is_none() {
        adapt::ask_for_json(&mut messages, &parameters);
    }
    let (system, others) = split_system(&messages);
    let mut turns = Vec::new();
    for message in &others {
        let role = if message.role == "assistant" { "assistant" } else { "user" };
        push_turn(&mut turns, role, "content", blocks(message));
    }

    let mut body = json!({"model": model, "max_tokens": limit, "messages": turns});
    if let Some(system) = system {
        body["system"] = system.into();
    }
    let mut output = Parameters::new();
    for (name, value) in parameters {
        match name.as_str() {
            "max_tokens" | "max_completion_tokens" | "response_format" => {}
            "stop" => body["stop_sequences"] = as_list(value),
            "reasoning_effort" => drop(output.insert("effort".into(), value)),
            "output_config" => output.extend(value.as_object().cloned().unwrap_or_default()),
            "tools" => {
                let tools = items(&value).iter();
                body["tools"] = tools
                    .map(|tool| declare(tool, "input_schema").unwrap_or(tool.clone()))
                    .collect();
            }
            "tool_choice" => {
                body["tool_choice"] = match (value.as_str(), value["function"].get("name")) {
                    (Some("required"), _) => json!({"type": "any"}),
                    (Some(mode), _) => json!({"type": mode}),
                    (None, Some(name)) => json!({"type": "tool", "name": name}),
                    (None, None) => value,
                };
            }
            _ => body[name] = value,
        }
    }
    if let Some(mut schema) = schema {
        restrict(&mut schema);
        output.insert("format".into(), json!({"type": "json_schema", "schema": schema}));
    }
    if !output.is_empty() {
        body["output_config"] = output.into();
    }
    body
}

fn blocks(message: &Message) -> Vec<Json> {
    if let Some(id) = message.tool_call_id.as_ref().filter(|_| message.role == "tool") {
        return vec![
            json!({"type": "tool_result", "tool_use_id": id, "content": message.content.text()}),
        ];
    }
    let content = parts(&message.content).into_iter().map(|part| match part {
        Part::Text { text } => json!({"type": "text", "text": text}),
        Part::Image { image_url } => {
            let source = match inline_image(&image_url.url) {
                Some((media, data)) => json!({"type": "base64", "media_type": media, "data": data}),
                None => json!({"type": "url", "url": image_url.url}),
            };
            json!({"type": "image", "source": source})
        }
    });
    let calls = message.tool_calls.iter().map(|call| {
        json!({"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": arguments(call)})
    });
    content.chain(calls).collect()
}

/// Closes every object, and moves bounds into the description, where the model still reads them.
fn restrict(schema: &mut Json) {
    let Some(schema) = schema.as_object_mut() else { return };
    let bounds: Vec<_> = BOUNDS
        .iter()
        .filter_map(|key| Some(format!("{key}: {}", schema.shift_remove(*key)?)))
        .collect();
    if !bounds.is_empty() {
        let description = schema.get("description").map_or("", text);
        let description = format!("{description} ({})", bounds.join(", "));
        schema.insert("description".into(), description.trim().into());
    }
    if schema.get("type").is_some_and(|kind| kind == "object") || schema.contains_key("properties")
    {
        schema.insert("additionalProperties".into(), false.into());
    }
    for (key, value) in schema {
        match (key.as_str(), value) {
            ("properties" | "$defs" | "definitions", Json::Object(named)) => {
                named.values_mut().for_each(restrict)
            }
            ("anyOf" | "allOf" | "oneOf", Json::Array(list)) => list.iter_mut().for_each(restrict),
            ("items", inner) => restrict(inner),
            _ => {}
        }
    }
}

pub(super) fn read(body: &Json) -> Result<Answer<Reply>, Failure> {
    let content =
        body["content"].as_array().ok_or_else(|| Failure::malformed("`content`", body))?;
    let tokens = body.get("usage").map(|usage| {
        let cached_input = count(&usage["cache_read_input_tokens"]);
        let fresh = count(&usage["input_tokens"]) + count(&usage["cache_creation_input_tokens"]);
        Tokens { input: fresh + cached_input, cached_input, output: count(&usage["output_tokens"]) }
    });
    let of_type = |kind: &'static str| content.iter().filter(move |block| block["type"] == kind);
    let reply = Reply {
        text: of_type("text").map(|block| text(&block["text"])).collect(),
        tool_calls: of_type("tool_use")
            .map(|call| tool_call(text(&call["id"]), &call["name"], &call["input"]))
            .collect(),
        model: text(&body["model"]).to_owned(),
        ..Reply::default()
    };
    let verdict = match text(&body["stop_reason"]) {
        "refusal" => Verdict::Fault(RowFault::new(
            FaultKind::Refused,
            format!("stop_reason is refusal. {}", reply.text),
        )),
        reason @ "schema_enforcement_failed" => {
            Verdict::Fault(RowFault::new(FaultKind::Other, reason))
        }
        "max_tokens" | "model_context_window_exceeded" => {
            Verdict::Done(Reply { finish: Finish::Length, ..reply })
        }
        "tool_use" => Verdict::Done(Reply { finish: Finish::ToolCalls, ..reply }),
        _ => Verdict::Done(reply),
    };
    Ok(Answer { tokens, verdict })
}
