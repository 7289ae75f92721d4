//! The vendors' shapes of a conversation. Each is one file with a [`Dialect`], and one line below.

mod anthropic;
mod azure;
mod bedrock;
mod gemini;
mod langchain;
mod openai;
mod otel;
mod responses;
mod sharegpt;

use serde_json::Value as Json;

use super::read::Read;
use super::{Message, Part, ToolDefinition, Transcript};

/// The first that recognises a value reads it, so the plain `role` and `content` of OpenAI come last.
pub(super) static DIALECTS: [Dialect; 9] = [
    responses::DIALECT,
    anthropic::DIALECT,
    gemini::DIALECT,
    bedrock::DIALECT,
    azure::DIALECT,
    otel::DIALECT,
    langchain::DIALECT,
    sharegpt::DIALECT,
    openai::DIALECT,
];

/// Readers that give `None` for a value which is not in their vendor's shape.
pub(super) struct Dialect {
    /// An object that is a message or a reply has at least one of these.
    pub keys: &'static [&'static str],
    pub message: fn(&Json) -> Option<Read<Message>>,
    pub part: fn(&Json) -> Option<Read<Vec<Part>>>,
    /// The whole body that the vendor's API answers with, or a line of its batch results.
    pub reply: fn(&Json) -> Option<Read<Transcript>>,
    /// One entry of a list of tools.
    pub definitions: fn(&Json) -> Option<Read<Vec<ToolDefinition>>>,
}

impl Dialect {
    /// Recognises nothing. A dialect fills in the rest from it.
    const BLANK: Dialect = Dialect {
        keys: &[],
        message: |_| None,
        part: |_| None,
        reply: |_| None,
        definitions: |_| None,
    };
}
