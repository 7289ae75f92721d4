//! One row's share of the calls.

use std::sync::Mutex;
use std::time::Duration;

use evalpipe_core::Usage;
use evalpipe_providers::parameters::Parameters;
use serde::{Deserialize, Serialize};

use crate::{Message, Reply, Request, RowFault, lock};

/// Collects what one row's calls cost, and the exact prompts and replies behind its score.
#[derive(Debug, Default)]
pub struct Meter {
    usage: Mutex<Usage>,
    exchanges: Mutex<Vec<Exchange>>,
    /// The whole text of the last exchange's last message.
    last_prompt: Mutex<String>,
}

/// A prompt that repeats this many bytes of the one before is stored without them. Judging each
/// turn of a long chat would otherwise store the chat once for every turn.
const LONG_REPEAT: usize = 2048;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    /// As they were sent, after any change that the model needed.
    pub messages: Vec<Message>,
    #[serde(default, skip_serializing_if = "Parameters::is_empty")]
    pub parameters: Parameters,
    pub reply: String,
    /// Those that the reply asks for, in OpenAI's shape.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<serde_json::Value>,
    /// As the provider reports it.
    pub model: String,
    pub latency: Duration,
    /// Why there is no reply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Meter {
    pub fn usage(&self) -> Usage {
        *lock(&self.usage)
    }

    /// Takes the exchanges so far, in the order in which they ended.
    pub fn take_exchanges(&self) -> Vec<Exchange> {
        std::mem::take(&mut lock(&self.exchanges))
    }

    pub fn add(&self, usage: Usage) {
        *lock(&self.usage) += usage;
    }

    /// Keeps the prompt also of a call that cost its row. Other errors end the run, or sent nothing.
    pub(crate) fn record(&self, sent: Request, outcome: Result<&Reply, &RowFault>) {
        let no_reply = Reply::default();
        let (reply, error) =
            (outcome.unwrap_or(&no_reply), outcome.err().map(|fault| fault.message.clone()));
        let Request { mut messages, parameters } = sent;
        messages.iter_mut().for_each(Message::outline_media);
        let mut exchanges = lock(&self.exchanges);
        if let Some(prompt) =
            messages.last_mut().and_then(|last| last.texts_mut().into_iter().next())
        {
            let previous = std::mem::replace(&mut *lock(&self.last_prompt), prompt.clone());
            let shared = previous.bytes().zip(prompt.bytes()).take_while(|(a, b)| a == b).count();
            if shared >= LONG_REPEAT {
                let shared = prompt.floor_char_boundary(shared);
                *prompt = format!(
                    "[the first {shared} bytes are those of the previous prompt]\n{}",
                    &prompt[shared..]
                );
            }
        }
        exchanges.push(Exchange {
            messages,
            parameters,
            reply: reply.text.clone(),
            tool_calls: reply.tool_calls.clone(),
            model: reply.model.clone(),
            latency: reply.latency,
            error,
        });
    }
}
