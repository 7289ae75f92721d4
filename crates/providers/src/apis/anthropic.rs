//! Anthropic's Messages API.

use std::borrow::Cow;

use serde_json::{Value as Json, json};

use super::wire::{
    arguments, as_list, declare_strictly, is_under, items, join, parts, push_turn, said, set_root,
    split_system, text, to_bytes, without_nulls,
};
use super::{Answer, Api, BatchApi, Caching, ChatApi, Target, Verdict};
use crate::error::{FaultKind, RowFault};
use crate::failure::Failure;
use crate::message::{Echo, Message, PDF, Part, Reply};
use crate::parameters::{self, Parameters};
use crate::tokens::{Tokens, count};

pub(super) const API: Api = Api {
    url_variable: "ANTHROPIC_BASE_URL",
    public_url: |_| Some("https://api.anthropic.com".into()),
    is_official: |host| is_under(host, &["api.anthropic.com"]),
    locate: |url, given| Ok(set_root(url, &format!("{}/v1", given.path.trim_end_matches("/v1")))),
    key_variables: &["ANTHROPIC_API_KEY"],
    key_header: "x-api-key",
    token_variable: Some("ANTHROPIC_AUTH_TOKEN"),
    headers: |version, _, _| vec![("anthropic-version", version.unwrap_or("2023-06-01").into())],
    seller: "anthropic",
    chat: |_| Some(&MESSAGES),
    batches: Some(BatchApi::Inline),
    ..Api::BLANK
};

pub(super) const MESSAGES: ChatApi = ChatApi {
    url: |target| join(target.model_root, &["messages"]),
    lacks: &LACKS,
    prepare,
    media: &["image/png", "image/jpeg", "image/gif", "image/webp", PDF],
    can_stream: true,
    batch_path: "",
    body: |target, messages, parameters| {
        let mut body = body(target, messages, parameters);
        body["model"] = target.model.into();
        Ok(to_bytes(&body))
    },
    read,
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
/// Thinking counts against the limit.
const THINKING_LIMIT: u64 = 16_384;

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
fn prepare(parameters: &mut Parameters, target: &Target) {
    if parameters::limit(parameters).is_none() {
        let reasons = target.listing.is_some_and(|listing| listing.reasons);
        parameters.insert(
            "max_tokens".into(),
            if reasons { THINKING_LIMIT } else { DEFAULT_LIMIT }.into(),
        );
    }
}

/// Without the model's name, which the clouds take in the address.
pub(super) fn body(
    target: &Target,
    mut messages: Cow<'_, [Message]>,
    parameters: Parameters,
) -> Json {
    let limit = parameters::limit(&parameters);
    let is_serial = parameters.get("parallel_tool_calls").is_some_and(|wanted| *wanted == false);
    let schema = parameters::schema(&parameters).cloned();
    if schema.is_none() {
        parameters::ask_for_json(&mut messages, &parameters);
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

    let mut body = json!({"max_tokens": limit, "messages": turns});
    if let Some(system) = system {
        body["system"] = match target.caching {
            Caching::SystemText => {
                json!([{"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}])
            }
            Caching::Usual | Caching::Nothing => system.into(),
        };
    }
    if target.streams {
        body["stream"] = true.into();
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
                    .map(|tool| declare_strictly(tool, "input_schema").unwrap_or(tool.clone()))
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
pub(super) fn restrict(schema: &mut Json) {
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
    if schema.get("type").is_some_and(|kind| kind == "object" || kind[0] == "object")
        || schema.contains_key("properties")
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
    let tokens = body.get("usage").filter(|usage| usage["input_tokens"].is_number()).map(|usage| {
        let cache_read = count(&usage["cache_read_input_tokens"]);
        let cache_write = count(&usage["cache_creation_input_tokens"]);
        let input = count(&usage["input_tokens"]) + cache_read + cache_write;
        Tokens {
            cache_read,
            cache_write,
            output: count(&usage["output_tokens"]),
            ..Tokens::of_input(input)
        }
    });
    let mut verdict = match text(&body["stop_reason"]) {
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
    // Why it refused is kept with the reasoning, which is shown and never scored.
    let details = ["category", "explanation"]
        .into_iter()
        .filter_map(|key| body["stop_details"][key].as_str());
    let details = Vec::from_iter(details).join(": ");
    if let Verdict::Done(reply) = &mut verdict
        && !details.is_empty()
    {
        reply.reasoning = format!("{}\n\n{details}", reply.reasoning).trim_start().to_owned();
    }
    Ok(Answer { tokens, verdict })
}
