//! Chat completions, as OpenAI, Azure and the compatible servers speak them.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{items, text};
use crate::adapt::Parameters;
use crate::failure::{Failure, filter_severities};
use crate::ledger::{Tokens, count};
use crate::send::{Answer, Verdict};
use crate::{FaultKind, Finish, Message, Reply, RowFault};

#[derive(Serialize)]
pub(super) struct Body<'a> {
    pub model: &'a str,
    pub messages: &'a [Message],
    #[serde(flatten)]
    pub parameters: Parameters,
}

pub(super) fn read(body: &Json) -> Result<Answer<Reply>, Failure> {
    let choice = &body["choices"][0];
    let (message, ending) = (&choice["message"], text(&choice["finish_reason"]));
    let tokens = body.get("usage").filter(|usage| usage.is_object()).map(|usage| Tokens {
        input: count(&usage["prompt_tokens"]),
        cached_input: count(&usage["prompt_tokens_details"]["cached_tokens"]),
        output: count(&usage["completion_tokens"]),
    });

    let verdict = if ending == "content_filter" {
        let severities = filter_severities(&choice["content_filter_results"]);
        Verdict::Fault(RowFault::new(FaultKind::Filtered { severities }, "the reply was withheld"))
    } else if !message.is_object() || ending == "error" {
        return Err(Failure::malformed("complete message", body));
    } else if !text(&message["refusal"]).is_empty() {
        Verdict::Fault(RowFault::new(FaultKind::Refused, text(&message["refusal"])))
    } else {
        let tool_calls = items(&message["tool_calls"]).to_vec();
        let logprobs =
            choice["logprobs"].get("content").and_then(|list| Vec::deserialize(list).ok());
        Verdict::Done(Reply {
            text: match &message["content"] {
                Json::Array(parts) => parts.iter().map(|part| text(&part["text"])).collect(),
                content => text(content).to_owned(),
            },
            finish: match ending {
                "length" | "model_length" => Finish::Length,
                _ if tool_calls.is_empty() => Finish::Stop,
                _ => Finish::ToolCalls,
            },
            tool_calls,
            logprobs: logprobs.unwrap_or_default(),
            model: text(&body["model"]).to_owned(),
            ..Reply::default()
        })
    };
    Ok(Answer { tokens, verdict })
}
