//! Keeping secrets out of what is stored, and out of what a judge is sent.

use std::borrow::Cow;

use evalpipe_core::Secrets;

use crate::message::{Reply, Request};

fn redact(text: &mut String, secrets: &Secrets) {
    if let Cow::Owned(redacted) = secrets.redact_data(text) {
        *text = redacted;
    }
}

impl Request {
    pub fn redacted(&self, secrets: &Secrets) -> Request {
        let mut redacted = self.clone();
        for message in &mut redacted.messages {
            for text in message.texts_mut() {
                redact(text, secrets);
            }
            for call in &mut message.tool_calls {
                secrets.redact_json(call);
            }
        }
        redacted
    }
}

impl Reply {
    pub fn redact(&mut self, secrets: &Secrets) {
        for text in [&mut self.text, &mut self.reasoning, &mut self.model] {
            redact(text, secrets);
        }
        for call in &mut self.tool_calls {
            secrets.redact_json(call);
        }
        self.echo = None;
        // The tokens spell the secret out.
        if self.text.contains(Secrets::REMOVED) {
            self.logprobs.clear();
        }
    }
}
