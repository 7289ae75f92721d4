//! Keeping secrets out of what is stored, and out of what a judge is sent.

use std::borrow::Cow;

use evalpipe_core::Secrets;

use crate::message::{Content, Message, Reply, Request};

fn redact(text: &mut String, secrets: &Secrets) {
    if let Cow::Owned(redacted) = secrets.redact_data(text) {
        *text = redacted;
    }
}

impl Request {
    pub fn redacted(&self, secrets: &Secrets) -> Cow<'_, Request> {
        let is_clean = |message: &Message| match &message.content {
            Content::Text(text) => {
                message.tool_calls.is_empty() && !secrets.may_occur_in(text.as_bytes())
            }
            Content::Parts(_) => false,
        };
        if self.messages.iter().all(is_clean) {
            return Cow::Borrowed(self);
        }
        let mut redacted = self.clone();
        for message in &mut redacted.messages {
            for text in message.texts_mut() {
                redact(text, secrets);
            }
            for call in &mut message.tool_calls {
                secrets.redact_json(call);
            }
        }
        Cow::Owned(redacted)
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
