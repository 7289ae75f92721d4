//! Gemini's `generateContent`.

use reqwest::Url;
use serde_json::{Value as Json, json};

use super::{
    arguments, as_list, declare, inline_image, items, parts, push_turn, split_system, text,
    tool_call,
};
use crate::adapt::{self, Parameters};
use crate::failure::Failure;
use crate::http::join;
use crate::ledger::{Tokens, count};
use crate::send::{Answer, Verdict};
use crate::{FaultKind, Finish, Message, Part, Reply, RowFault, Severities, TokenLogprob};

pub(super) const LACKS: [&str; 5] = ["logit_bias", "parallel_tool_calls", "n", "store", "user"];

const RENAMED: [(&str, &str); 8] = [
    ("max_tokens", "maxOutputTokens"),
    ("max_completion_tokens", "maxOutputTokens"),
    ("top_p", "topP"),
    ("top_k", "topK"),
    ("frequency_penalty", "frequencyPenalty"),
    ("presence_penalty", "presencePenalty"),
    ("logprobs", "responseLogprobs"),
    ("top_logprobs", "logprobs"),
];

const BLOCKED: [&str; 6] =
    ["SAFETY", "RECITATION", "PROHIBITED_CONTENT", "SPII", "BLOCKLIST", "IMAGE_SAFETY"];

pub(crate) fn model_url(root: &Url, model: &str, method: &str) -> Url {
    join(root, &["models", &format!("{}:{method}", model.trim_start_matches("models/"))])
}

pub(super) fn body(messages: &[Message], parameters: Parameters) -> Json {
    let (system, others) = split_system(messages);
    let mut turns = Vec::new();
    for message in &others {
        let role = if message.role == "assistant" { "model" } else { "user" };
        push_turn(&mut turns, role, "parts", message_parts(message, messages));
    }
    let mut body = json!({"contents": turns});
    if let Some(system) = system {
        body["systemInstruction"] = json!({"parts": [{"text": system}]});
    }

    let mut config = json!({});
    if adapt::wants_json(&parameters) {
        config["responseMimeType"] = "application/json".into();
    }
    if let Some(schema) = adapt::schema(&parameters) {
        config["responseJsonSchema"] = schema.clone();
    }
    for (name, value) in parameters {
        match name.as_str() {
            "response_format" => {}
            "stop" => config["stopSequences"] = as_list(value),
            "reasoning_effort" if value == "none" => {
                config["thinkingConfig"] = json!({"thinkingBudget": 0})
            }
            "reasoning_effort" => config["thinkingConfig"] = json!({"thinkingLevel": value}),
            "safety_settings" | "safetySettings" => body["safetySettings"] = value,
            "tools" => {
                let declared = |tool| declare(tool, "parametersJsonSchema");
                let functions: Vec<_> = items(&value).iter().filter_map(declared).collect();
                let functions =
                    (!functions.is_empty()).then(|| json!({"functionDeclarations": functions}));
                let others = items(&value).iter().filter(|tool| tool.get("function").is_none());
                body["tools"] = functions.into_iter().chain(others.cloned()).collect();
            }
            "tool_choice" => {
                let choice = match value.as_str() {
                    Some("required") => json!({"mode": "ANY"}),
                    Some(mode) => json!({"mode": mode.to_uppercase()}),
                    None => {
                        json!({"mode": "ANY", "allowedFunctionNames": [value["function"]["name"]]})
                    }
                };
                body["toolConfig"] = json!({"functionCallingConfig": choice});
            }
            name => {
                let renamed = RENAMED.iter().find(|(from, _)| *from == name);
                config[renamed.map_or(name, |(_, to)| to)] = value;
            }
        }
    }
    body["generationConfig"] = config;
    body
}

fn message_parts(message: &Message, chat: &[Message]) -> Vec<Json> {
    if message.role == "tool" {
        // Results are matched to calls by the function's name, not by an id.
        let mut calls = chat.iter().flat_map(|message| &message.tool_calls);
        let call = calls.find(|call| call["id"].as_str() == message.tool_call_id.as_deref());
        let name = call.map(|call| text(&call["function"]["name"])).or(message.name.as_deref());
        return vec![
            json!({"functionResponse": {"name": name, "response": {"output": message.content.text()}}}),
        ];
    }
    let content = parts(&message.content).into_iter().map(|part| match part {
        Part::Text { text } => json!({"text": text}),
        Part::Image { image_url } => match inline_image(&image_url.url) {
            Some((media, data)) => json!({"inlineData": {"mimeType": media, "data": data}}),
            None => json!({"fileData": {"fileUri": image_url.url}}),
        },
    });
    let calls = message.tool_calls.iter().map(
        |call| json!({"functionCall": {"name": call["function"]["name"], "args": arguments(call)}}),
    );
    content.chain(calls).collect()
}

pub(super) fn read(body: &Json) -> Result<Answer<Reply>, Failure> {
    let tokens = body.get("usageMetadata").map(|usage| Tokens {
        input: count(&usage["promptTokenCount"]),
        cached_input: count(&usage["cachedContentTokenCount"]),
        output: count(&usage["candidatesTokenCount"]) + count(&usage["thoughtsTokenCount"]),
    });
    let candidate = &body["candidates"][0];
    let ending = text(&candidate["finishReason"]);
    let blocked = body["promptFeedback"]["blockReason"].as_str();
    let verdict = if let Some(reason) = blocked.or(BLOCKED.contains(&ending).then_some(ending)) {
        // Gemini rates how likely harm is, which says nothing of how severe it is.
        let kind = FaultKind::Filtered { severities: Severities::default() };
        Verdict::Fault(RowFault::new(kind, reason))
    } else if !candidate.is_object() {
        return Err(Failure::malformed("`candidates`", body));
    } else if matches!(ending, "STOP" | "MAX_TOKENS" | "") {
        Verdict::Done(Reply { model: text(&body["modelVersion"]).to_owned(), ..reply(candidate) })
    } else {
        Verdict::Fault(RowFault::new(FaultKind::Other, format!("the reply ended with {ending}")))
    };
    Ok(Answer { tokens, verdict })
}

fn reply(candidate: &Json) -> Reply {
    let spoken =
        || items(&candidate["content"]["parts"]).iter().filter(|part| part["thought"] != true);
    let tool_calls: Vec<_> = (spoken().filter_map(|part| part.get("functionCall")).enumerate())
        .map(|(index, call)| {
            let id = call["id"].as_str().map_or_else(|| format!("call_{index}"), str::to_owned);
            tool_call(&id, &call["name"], &call["args"])
        })
        .collect();

    // The API leaves out a field at its default, so a missing log-probability is 0.
    let token = |entry: &Json| TokenLogprob {
        token: text(&entry["token"]).to_owned(),
        logprob: entry["logProbability"].as_f64().unwrap_or(0.0),
        top_logprobs: Vec::new(),
    };
    let result = &candidate["logprobsResult"];
    let logprobs = items(&result["chosenCandidates"]).iter().enumerate().map(|(index, chosen)| {
        let top_logprobs = items(&result["topCandidates"][index]["candidates"]).iter().map(token);
        TokenLogprob { top_logprobs: top_logprobs.collect(), ..token(chosen) }
    });
    Reply {
        text: spoken().map(|part| text(&part["text"])).collect(),
        finish: match text(&candidate["finishReason"]) {
            "MAX_TOKENS" => Finish::Length,
            _ if tool_calls.is_empty() => Finish::Stop,
            _ => Finish::ToolCalls,
        },
        tool_calls,
        logprobs: logprobs.collect(),
        ..Reply::default()
    }
}
