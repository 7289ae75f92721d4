//! OpenAI's Responses API, without stored state: each request carries the whole conversation.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::wire::{declare, items, join, parts, said, text, to_bytes, without_nulls};
use super::{Answer, ChatApi, Target, Verdict, openai};
use crate::error::{FaultKind, RowFault, Severities};
use crate::failure::Failure;
use crate::message::{Content, Echo, Message, PDF, Part, Reply, TokenLogprob};
use crate::parameters::Parameters;

pub(super) const RESPONSES: ChatApi = ChatApi {
    url: |target| join(target.root, &["responses"]),
    lacks: &["seed", "stop", "n", "logit_bias", "frequency_penalty", "presence_penalty"],
    // This API keeps users' data unless it is told not to.
    prepare: |parameters, _| {
        parameters.entry("store").or_insert(false.into());
    },
    media: &["image/", PDF],
    can_stream: true,
    batch_path: "/v1/responses",
    body,
    read,
};

fn body(
    target: &Target,
    messages: Cow<'_, [Message]>,
    mut parameters: Parameters,
) -> Result<Vec<u8>, String> {
    let marked = openai::mark_cache(target, &messages, &mut parameters, "input_text");
    let rest = messages[usize::from(marked.is_some())..].iter().flat_map(input_items);
    let mut body = json!({"model": target.model});
    body["input"] = marked.into_iter().chain(rest).collect();
    // The API's own tables come first, so that the other names add to them.
    for name in ["reasoning", "text", "include"] {
        match parameters.shift_remove(name) {
            Some(value) if value.is_object() != (name == "include") => body[name] = value,
            Some(value) => return Err(format!("`{name}` cannot be {value}")),
            None => {}
        }
    }
    for (name, value) in parameters {
        match name.as_str() {
            "max_tokens" | "max_completion_tokens" => body["max_output_tokens"] = value,
            "reasoning_effort" => body["reasoning"]["effort"] = value,
            "verbosity" => body["text"]["verbosity"] = value,
            "response_format" => body["text"]["format"] = flattened(value, "json_schema"),
            "tools" => body["tools"] = items(&value).iter().map(tool).collect(),
            "tool_choice" => body["tool_choice"] = flattened(value, "function"),
            "logprobs" if value == true => {
                let wanted = items(&body["include"]).iter().cloned();
                body["include"] = wanted.chain(["message.output_text.logprobs".into()]).collect();
            }
            "logprobs" => {}
            _ => body[name] = value,
        }
    }
    if target.streams {
        body["stream"] = true.into();
    }
    Ok(to_bytes(&body))
}

/// Chat's `{"type": KIND, KIND: {...}}`, with the inner fields beside `type`.
fn flattened(mut value: Json, kind: &str) -> Json {
    match value.get_mut(kind).filter(|inner| inner.is_object()).map(Json::take) {
        Some(mut inner) => {
            inner["type"] = kind.into();
            inner
        }
        None => value,
    }
}

fn tool(tool: &Json) -> Json {
    let Some(mut function) = declare(tool, "parameters") else { return tool.clone() };
    function["type"] = "function".into();
    // Unlike chat, this API makes a function strict unless it is told not to.
    function["strict"] = (tool["function"]["strict"] == true).into();
    function
}

fn input_items(message: &Message) -> Vec<Json> {
    if message.role == "tool" {
        let (id, output) = (&message.tool_call_id, message.content.text());
        return vec![json!({"type": "function_call_output", "call_id": id, "output": output})];
    }
    // Reasoning that is not encrypted could only be looked up in stored state.
    let can_return =
        |item: &Json| item["type"] != "reasoning" || !text(&item["encrypted_content"]).is_empty();
    if let Some(Echo::Responses(output)) = &message.echo
        && output.iter().all(can_return)
    {
        return output.iter().map(without_nulls).collect();
    }
    let content = match &message.content {
        Content::Parts(_) if message.role != "assistant" => {
            parts(&message.content).into_iter().map(input_part).collect()
        }
        content => Json::from(content.text()),
    };
    let says_something = content != "" || message.tool_calls.is_empty();
    let said = says_something.then(|| json!({"role": message.role, "content": content}));
    let calls = message.tool_calls.iter().map(|call| {
        let (name, arguments) = (&call["function"]["name"], &call["function"]["arguments"]);
        json!({"type": "function_call", "call_id": call["id"], "name": name, "arguments": arguments})
    });
    said.into_iter().chain(calls).collect()
}

fn input_part(part: Part) -> Json {
    match part {
        Part::Text { text } => json!({"type": "input_text", "text": text}),
        Part::Image { image_url } => {
            let detail = image_url.detail.as_deref().unwrap_or("auto");
            json!({"type": "input_image", "image_url": image_url.url, "detail": detail})
        }
        Part::File { file } => {
            json!({"type": "input_file", "filename": file.filename, "file_data": file.file_data})
        }
        audio @ Part::Audio { .. } => json!(audio),
    }
}

fn read(body: &Json) -> Result<Answer<Reply>, Failure> {
    let (status, reason) = (text(&body["status"]), text(&body["incomplete_details"]["reason"]));
    let output =
        body["output"].as_array().filter(|_| matches!(status, "completed" | "incomplete" | ""));
    let output = output.ok_or_else(|| Failure::malformed("complete `output`", body))?;
    let model = text(&body["model"]).to_owned();
    let verdict = match (status, reason) {
        (_, "content_filter") => {
            let kind = FaultKind::Filtered { severities: Severities::default() };
            Verdict::Fault(RowFault::new(kind, "the reply was withheld"))
        }
        ("incomplete", reason) if reason != "max_output_tokens" => Verdict::Fault(RowFault::new(
            FaultKind::Other,
            format!("the reply is incomplete: {reason}"),
        )),
        ("completed", _) if output.is_empty() => Verdict::Done(Reply { model, ..Reply::default() }),
        _ => {
            let rest = Reply { model, logprobs: logprobs(output), ..Reply::default() };
            said(body, rest, || Some(Echo::Responses(output.clone())))
        }
    };
    Ok(Answer { tokens: openai::tokens(&body["usage"], "input_tokens", "output_tokens"), verdict })
}

/// Those of the last message, which is the answer.
fn logprobs(output: &[Json]) -> Vec<TokenLogprob> {
    let answer = output.iter().rfind(|item| item["type"] == "message");
    let tokens = answer
        .into_iter()
        .flat_map(|item| items(&item["content"]))
        .flat_map(|part| items(&part["logprobs"]));
    tokens.map(TokenLogprob::deserialize).collect::<Result<_, _>>().unwrap_or_default()
}
