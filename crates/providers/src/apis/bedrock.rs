//! Amazon Bedrock's Converse API.

use std::borrow::Cow;

use evalpipe_core::Env;
use evalpipe_net::{AwsSigner, SignIn, aws_region};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;
use serde_json::{Value as Json, json};

use super::wire::{
    arguments, as_list, declare_strictly, items, parts, push_turn, said, split_system, text,
    to_bytes,
};
use super::{Answer, Api, Caching, ChatApi, SignInApi, Target, Verdict, anthropic};
use crate::error::{FaultKind, RowFault, Severities};
use crate::failure::Failure;
use crate::message::{Echo, Message, PDF, Part, Reply};
use crate::parameters::{self, Parameters};
use crate::tokens::{Tokens, count};

pub(super) const API: Api = Api {
    url_variable: "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
    public_url: |region| Some(format!("https://bedrock-runtime.{}.amazonaws.com", region?)),
    is_official: |host| region_of(host).is_some(),
    region: Some(|url, env| {
        url.and_then(Url::host_str)
            .and_then(region_of)
            .map(str::to_owned)
            .or_else(|| aws_region(env))
    }),
    key_variables: &["AWS_BEARER_TOKEN_BEDROCK"],
    sign_in: Some(SignInApi {
        find: signer,
        advice: "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
    }),
    limits_each_model: true,
    seller: "bedrock",
    chat: |_| Some(&CONVERSE),
    ..Api::BLANK
};

const CONVERSE: ChatApi = ChatApi {
    url,
    lacks: &[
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
    ],
    prepare: |_, _| {},
    media: &[
        "image/png",
        "image/jpeg",
        "image/gif",
        "image/webp",
        PDF,
        "audio/wav",
        "audio/mp3",
        "audio/flac",
        "audio/ogg",
        "audio/aac",
    ],
    can_stream: false,
    batch_path: "",
    body,
    read,
};

/// The request's own fields. Any other parameter goes to the model as it is.
const OWN_FIELDS: [&str; 5] =
    ["guardrailConfig", "performanceConfig", "serviceTier", "requestMetadata", "promptVariables"];
/// What AWS's clients escape in a path. A model's id has colons, and an ARN a slash.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// The region of one of Bedrock's own hosts. Anyone can have other hosts under `amazonaws.com`.
fn region_of(host: &str) -> Option<&str> {
    match Vec::from_iter(host.strip_suffix(".amazonaws.com")?.split('.'))[..] {
        ["bedrock-runtime" | "bedrock-runtime-fips", region]
        | [_, "bedrock-runtime", region, "vpce"] => Some(region),
        _ => None,
    }
}

fn signer(_: &Url, region: Option<&str>, env: &Env) -> Result<Option<SignIn>, String> {
    let found = AwsSigner::find("bedrock", region.unwrap_or_default(), env)?;
    if found.is_some() && region.is_none() {
        return Err("AWS signs for one region: give `region`, or set AWS_REGION".into());
    }
    Ok(found.map(SignIn::Aws))
}

fn url(target: &Target) -> Url {
    let mut url = target.root.clone();
    let (root, model) =
        (target.root.path().trim_end_matches('/'), utf8_percent_encode(target.model, ESCAPED));
    url.set_path(&format!("{root}/model/{model}/converse"));
    url
}

fn body(
    target: &Target,
    mut messages: Cow<'_, [Message]>,
    parameters: Parameters,
) -> Result<Vec<u8>, String> {
    let schema = parameters::schema(&parameters).cloned();
    if schema.is_none() {
        parameters::ask_for_json(&mut messages, &parameters);
    }
    let (system, others) = split_system(&messages);
    let (mut turns, mut documents) = (Vec::new(), 0);
    for message in &others {
        let role = if message.role == "assistant" { "assistant" } else { "user" };
        push_turn(&mut turns, role, "content", blocks(message, &mut documents)?);
    }
    let mut body = json!({"messages": turns});
    if let Some(system) = system {
        let takes_marks = target.listing.is_some_and(|listing| listing.takes_cache_marks);
        let mark = (takes_marks && target.caching == Caching::SystemText)
            .then(|| json!({"cachePoint": {"type": "default"}}));
        body["system"] = [json!({"text": system})].into_iter().chain(mark).collect();
    }
    if let Some(mut schema) = schema {
        anthropic::restrict(&mut schema);
        let structure = json!({"jsonSchema": {"name": "reply", "schema": schema.to_string()}});
        body["outputConfig"]["textFormat"] = json!({"type": "json_schema", "structure": structure});
    }
    for (name, value) in parameters {
        match name.as_str() {
            "response_format" => {}
            "max_tokens" | "max_completion_tokens" => body["inferenceConfig"]["maxTokens"] = value,
            "temperature" => body["inferenceConfig"]["temperature"] = value,
            "top_p" => body["inferenceConfig"]["topP"] = value,
            "stop" => body["inferenceConfig"]["stopSequences"] = as_list(value),
            "reasoning_effort" => body["outputConfig"]["effort"] = value,
            "tools" => body["toolConfig"]["tools"] = items(&value).iter().map(tool).collect(),
            "tool_choice" => body["toolConfig"]["toolChoice"] = tool_choice(value)?,
            name if OWN_FIELDS.contains(&name) => body[name] = value,
            name => body["additionalModelRequestFields"][name] = value,
        }
    }
    Ok(to_bytes(&body))
}

fn tool(tool: &Json) -> Json {
    let Some(mut spec) = declare_strictly(tool, "inputSchema") else { return tool.clone() };
    spec["inputSchema"] = json!({"json": spec["inputSchema"]});
    // An empty description is refused.
    if let Some(fields) = spec.as_object_mut() {
        fields.retain(|_, value| *value != "" && !value.is_null());
    }
    json!({"toolSpec": spec})
}

fn tool_choice(choice: Json) -> Result<Json, String> {
    match (choice.as_str(), choice["function"].get("name")) {
        (Some("auto"), _) => Ok(json!({"auto": {}})),
        (Some("required"), _) => Ok(json!({"any": {}})),
        (Some(_), _) => Err(format!("Bedrock has no `tool_choice` {choice}")),
        (None, Some(name)) => Ok(json!({"tool": {"name": name}})),
        (None, None) => Ok(choice),
    }
}

/// `documents` counts those so far, since each needs a name of its own.
fn blocks(message: &Message, documents: &mut usize) -> Result<Vec<Json>, String> {
    if let Some(id) = message.tool_call_id.as_ref().filter(|_| message.role == "tool") {
        let content = json!([{"text": message.content.text()}]);
        return Ok(vec![json!({"toolResult": {"toolUseId": id, "content": content}})]);
    }
    if let Some(Echo::Bedrock(blocks)) = &message.echo {
        let is_blank =
            |block: &&Json| block["text"].as_str().is_some_and(|text| text.trim().is_empty());
        return Ok(blocks.iter().filter(|block| !is_blank(block)).cloned().collect());
    }
    let mut blocks = Vec::new();
    for part in parts(&message.content) {
        if let Part::Text { text } = &part {
            blocks.push(json!({"text": text}));
            continue;
        }
        let (media_type, data) =
            part.inline().ok_or("Bedrock takes an image as a file, not as an address")?;
        let (family, format) = media_type.split_once('/').unwrap_or_default();
        let mut block = json!({"format": format, "source": {"bytes": data}});
        if media_type == PDF {
            *documents += 1;
            block["name"] = format!("document {documents}").into();
        }
        blocks.push(json!({if media_type == PDF { "document" } else { family }: block}));
    }
    blocks.extend(message.tool_calls.iter().map(|call| {
        json!({"toolUse": {"toolUseId": call["id"], "name": call["function"]["name"], "input": arguments(call)}})
    }));
    Ok(blocks)
}

fn read(body: &Json) -> Result<Answer<Reply>, Failure> {
    let blocks = body["output"]["message"]["content"]
        .as_array()
        .ok_or_else(|| Failure::malformed("`output`", body))?;
    let tokens = body.get("usage").map(|usage| {
        let cache_read = count(&usage["cacheReadInputTokens"]);
        let cache_write = count(&usage["cacheWriteInputTokens"]);
        let input = count(&usage["inputTokens"]) + cache_read + cache_write;
        Tokens {
            cache_read,
            cache_write,
            output: count(&usage["outputTokens"]),
            ..Tokens::of_input(input)
        }
    });
    let verdict = match text(&body["stopReason"]) {
        "content_filtered" => {
            let kind = FaultKind::Filtered { severities: Severities::default() };
            Verdict::Fault(RowFault::new(kind, "the reply was withheld"))
        }
        reason @ ("malformed_model_output" | "malformed_tool_use") => Verdict::Fault(
            RowFault::new(FaultKind::Other, format!("the reply ended with {reason}")),
        ),
        _ => said(body, Reply::default(), || Some(Echo::Bedrock(blocks.clone()))),
    };
    Ok(Answer { tokens, verdict })
}
