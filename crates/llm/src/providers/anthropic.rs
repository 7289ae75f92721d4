//! Anthropic's Messages API.

use std::borrow::Cow;

use serde_json::{Value as Json, json};

use super::wire::without_nulls;
use super::wire::{
    arguments, as_list, declare, items, parts, push_turn, said, set_root, split_system, text,
    to_bytes,
};
use super::{Api, BatchApi, ChatApi};
use crate::Echo;
use crate::adapt::{self, Parameters};
use crate::failure::Failure;
use crate::http::join;
use crate::ledger::{Tokens, count};
use crate::message::PDF;
use crate::send::{Answer, Verdict};
use crate::{FaultKind, Message, Part, Reply, RowFault};

pub(super) const API: Api = Api {
    url_variable: "ANTHROPIC_BASE_URL",
    public_url: Some("https://api.anthropic.com"),
    domains: &["api.anthropic.com"],
    locate: |url, given| set_root(url, &format!("{}/v1", given.path.trim_end_matches("/v1"))),
    key_variables: &["ANTHROPIC_API_KEY"],
    key_header: "x-api-key",
    headers: |settings, _, _| {
        vec![("anthropic-version", settings.api_version.as_deref().unwrap_or("2023-06-01").into())]
    },
    chat: Some(ChatApi {
        url: |root, _| join(root, &["messages"]),
        lacks: &LACKS,
        prepare,
        media: &["image/png", "image/jpeg", "image/gif", "image/webp", PDF],
        body: |model, messages, parameters| to_bytes(&body(model, messages, parameters)),
        read,
    }),
    batches: Some(BatchApi::Inline),
    ..Api::BLANK
};

const LACKS: [&str; 9] = [
    "seed",
    "logprobs",
    "top_logprobs",
    "logit_bias",
    "frequency_penalty",
    "presence_penalty",
    "n",
    "store",
    "user",
];

/// The API requires a limit, and every model takes this one.
const DEFAULT_LIMIT: u64 = 4096;

/// The keywords that structured output takes, and its formats of text.
const KEYWORDS: [&str; 14] = [
    "type",
    "title",
    "description",
    "enum",
    "const",
    "properties",
    "required",
    "additionalProperties",
    "items",
    "anyOf",
    "allOf",
    "$ref",
    "$defs",
    "definitions",
];
const FORMATS: [&str; 10] =
    ["date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"];

/// The limit is set here, so that it can be raised like the user's own if thinking uses it up.
fn prepare(parameters: &mut Parameters, _is_official: bool) {
    if adapt::limit(parameters).is_none() {
        parameters.insert("max_tokens".into(), DEFAULT_LIMIT.into());
    }
}

fn body(model: &str, mut messages: Cow<'_, [Message]>, parameters: Parameters) -> Json {
    let limit = adapt::limit(&parameters);
    let is_serial = parameters.get("parallel_tool_calls").is_some_and(|wanted| *wanted == false);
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
    // The start of an answer may not end in white space.
    if let Some(turn) = turns.last_mut().filter(|turn| turn["role"] == "assistant")
        && let Some(block) = turn["content"].as_array_mut().and_then(|blocks| blocks.last_mut())
        && let Some(Json::String(start)) = block.get_mut("text")
    {
        start.truncate(start.trim_end().len());
    }

    let mut body = json!({"model": model, "max_tokens": limit, "messages": turns});
    if let Some(system) = system {
        body["system"] = system.into();
    }
    let mut output = Parameters::new();
    for (name, value) in parameters {
        match name.as_str() {
            "max_tokens" | "max_completion_tokens" | "response_format" | "parallel_tool_calls" => {}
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
    if is_serial
        && body.get("tools").is_some()
        && let Some(body) = body.as_object_mut()
        && let Json::Object(choice) = body.entry("tool_choice").or_insert(json!({"type": "auto"}))
        && choice.get("type").is_some_and(|mode| mode != "none")
    {
        choice.insert("disable_parallel_tool_use".into(), true.into());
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
    if let Some(Echo::Anthropic(blocks)) = &message.echo {
        let is_blank =
            |block: &&Json| block["type"] == "text" && text(&block["text"]).trim().is_empty();
        return blocks.iter().filter(|block| !is_blank(block)).map(without_nulls).collect();
    }
    let content = parts(&message.content).into_iter().map(|part| {
        let source = part
            .inline()
            .map(|(media, data)| json!({"type": "base64", "media_type": media, "data": data}));
        match part {
            Part::Text { text } => json!({"type": "text", "text": text}),
            Part::Image { image_url } => {
                let source = source.unwrap_or_else(|| json!({"type": "url", "url": image_url.url}));
                json!({"type": "image", "source": source})
            }
            Part::File { .. } | Part::Audio { .. } => json!({"type": "document", "source": source}),
        }
    });
    let calls = message.tool_calls.iter().map(|call| {
        json!({"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": arguments(call)})
    });
    content.chain(calls).collect()
}

/// Closes every object, and moves other keywords into the description, where the model reads them.
fn restrict(schema: &mut Json) {
    let Some(schema) = schema.as_object_mut() else { return };
    if let Some(choices) = schema.shift_remove("oneOf") {
        schema.insert("anyOf".into(), choices);
    }
    let mut bounds = Vec::new();
    schema.retain(|key, value| {
        let is_taken =
            KEYWORDS.contains(&key.as_str()) || (key == "format" && FORMATS.contains(&text(value)));
        bounds.extend((!is_taken).then(|| format!("{key}: {value}")));
        is_taken
    });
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
            ("anyOf" | "allOf", Json::Array(list)) => list.iter_mut().for_each(restrict),
            ("items", inner) => restrict(inner),
            _ => {}
        }
    }
}

fn read(body: &Json) -> Result<Answer<Reply>, Failure> {
    if !body["content"].is_array() {
        return Err(Failure::malformed("`content`", body));
    }
    let tokens = body.get("usage").map(|usage| {
        let cached_input = count(&usage["cache_read_input_tokens"]);
        let fresh = count(&usage["input_tokens"]) + count(&usage["cache_creation_input_tokens"]);
        Tokens { input: fresh + cached_input, cached_input, output: count(&usage["output_tokens"]) }
    });
    let verdict = match text(&body["stop_reason"]) {
        // A paused turn is half of an answer.
        reason @ ("schema_enforcement_failed" | "pause_turn") => Verdict::Fault(RowFault::new(
            FaultKind::Other,
            format!("the reply ended with {reason}"),
        )),
        _ => {
            let message = json!({"stop_reason": body["stop_reason"], "content": body["content"]});
            let rest = Reply { model: text(&body["model"]).to_owned(), ..Reply::default() };
            said(&message, rest, || Some(Echo::Anthropic(items(&body["content"]).to_vec())))
        }
    };
    Ok(Answer { tokens, verdict })
}
