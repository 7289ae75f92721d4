//! The tokens of one call, as a server counts them or as they are estimated.

use serde_json::Value as Json;

use crate::message::{Content, Part, Request};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tokens {
    pub input: u64,
    /// The parts of `input` that have rates of their own.
    pub cache_read: u64,
    pub cache_write: u64,
    pub audio_input: u64,
    /// Includes hidden reasoning.
    pub output: u64,
}

/// A count that a server reported, kept small enough to be summed safely.
pub fn count(number: &Json) -> u64 {
    number.as_u64().unwrap_or(0).min(u32::MAX.into())
}

impl Tokens {
    const MEDIA: u64 = 1000;
    pub const USUAL_OUTPUT: u64 = 256;

    /// About four ASCII characters to a token, and one token for any other character.
    pub fn in_text(text: &str) -> u64 {
        let ascii = text.bytes().filter(u8::is_ascii).count();
        (ascii.div_ceil(4) + text.chars().count() - ascii) as u64
    }

    pub fn of_input(input: u64) -> Tokens {
        Tokens { input, ..Tokens::default() }
    }

    pub fn estimate(request: &Request, limit: Option<u64>) -> Tokens {
        let part = |part: &Part| match part {
            Part::Text { text } => Tokens::in_text(text),
            _ => Tokens::MEDIA,
        };
        let messages = request.messages.iter().map(|message| match &message.content {
            Content::Text(text) => 4 + Tokens::in_text(text),
            Content::Parts(parts) => 4 + parts.iter().map(part).sum::<u64>(),
        });
        let tools =
            request.parameters.get("tools").map(|tools| Tokens::in_text(&tools.to_string()));
        Tokens {
            output: limit.unwrap_or(Tokens::USUAL_OUTPUT),
            ..Tokens::of_input(messages.chain(tools).sum())
        }
    }

    pub fn total(self) -> u64 {
        self.input + self.output
    }
}
