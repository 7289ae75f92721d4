//! Which attribute holds which fact, in OpenTelemetry's GenAI conventions, OpenInference and MLflow's.

use std::sync::LazyLock;

use foldhash::HashMap;
use serde_json::Value as Json;

use crate::raw::{Attributes, Key};

/// What OpenInference puts in place of a value that it was told to hide.
pub(crate) const HIDDEN: &str = "__REDACTED__";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fact {
    Kind,
    Input,
    Output,
    InputType,
    OutputType,
    InputMessages,
    OutputMessages,
    Instructions,
    OfferedTools,
    Tool,
    CallId,
    Arguments,
    ToolResult,
    Documents,
    Model,
    InputTokens,
    OutputTokens,
    Usage,
    Cost,
    FinishReason,
    Choices,
    ErrorType,
    Session,
}

/// Real traces mix the conventions, so each fact has one list of the attributes that may hold it, the best first.
const HOLDERS: &[(Fact, &[&str])] = &[
    (
        Fact::Kind,
        &[
            "openinference.span.kind",
            "mlflow.spanType",
            "gen_ai.operation.name",
            "llm.request.type",
            "traceloop.span.kind",
        ],
    ),
    (
        Fact::Input,
        &[
            "mlflow.spanInputs",
            "input.value",
            "traceloop.entity.input",
            "gen_ai.retrieval.query.text",
        ],
    ),
    (
        Fact::Output,
        &["mlflow.spanOutputs", "output.value", "traceloop.entity.output", "gen_ai.output"],
    ),
    (Fact::InputType, &["input.mime_type"]),
    (Fact::OutputType, &["output.mime_type"]),
    (Fact::InputMessages, &["gen_ai.input.messages"]),
    (Fact::OutputMessages, &["gen_ai.output.messages"]),
    (Fact::Instructions, &["gen_ai.system_instructions"]),
    (Fact::OfferedTools, &["gen_ai.tool.definitions", "mlflow.chat.tools"]),
    (Fact::Tool, &["gen_ai.tool.name", "tool.name", "traceloop.entity.name"]),
    (Fact::CallId, &["gen_ai.tool.call.id", "tool_call.id", "tool.id"]),
    (
        Fact::Arguments,
        &["gen_ai.tool.call.arguments", "gen_ai.tool.args", "gcp.vertex.agent.tool_call_args"],
    ),
    (Fact::ToolResult, &["gen_ai.tool.call.result", "gcp.vertex.agent.tool_response"]),
    (Fact::Documents, &["gen_ai.retrieval.documents"]),
    (
        Fact::Model,
        &[
            "gen_ai.response.model",
            "llm.model_name",
            "mlflow.llm.model",
            "gen_ai.request.model",
            "embedding.model_name",
        ],
    ),
    (
        Fact::InputTokens,
        &["gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"],
    ),
    (
        Fact::OutputTokens,
        &[
            "gen_ai.usage.output_tokens",
            "gen_ai.usage.completion_tokens",
            "llm.token_count.completion",
        ],
    ),
    (Fact::Usage, &["mlflow.chat.tokenUsage"]),
    (Fact::Cost, &["llm.cost.total", "gen_ai.usage.cost", "mlflow.llm.cost"]),
    (Fact::FinishReason, &["gen_ai.response.finish_reasons", "llm.finish_reason"]),
    (Fact::Choices, &["gen_ai.request.choice.count"]),
    (Fact::ErrorType, &["error.type"]),
    (Fact::Session, &["gen_ai.conversation.id", "session.id"]),
];

static MARKS: LazyLock<HashMap<&[u8], (&str, Mark)>> = LazyLock::new(|| {
    let of_fact = |&(fact, names): &(Fact, &'static [&'static str])| {
        names
            .iter()
            .zip(0..)
            .map(move |(name, rank)| (name.as_bytes(), (*name, Mark::Holds { fact, rank })))
    };
    HOLDERS.iter().flat_map(of_fact).collect()
});

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Holds { fact: Fact, rank: u8 },
    Other,
    Taken,
}

/// `None` if the name is not UTF-8.
pub(crate) fn key_of(name: &[u8]) -> Option<Key> {
    let known = MARKS.get(name).map(|(name, _)| Key::from(*name));
    known.or_else(|| Some(str::from_utf8(name).ok()?.to_owned().into()))
}

/// A span's attributes, from which facts are taken.
pub(crate) struct Facts {
    attributes: Vec<(Key, Json)>,
    /// One for each attribute.
    marks: Vec<Mark>,
}

impl Facts {
    pub fn new(Attributes(attributes): Attributes) -> Facts {
        let mark = |(key, _): &(Key, Json)| {
            MARKS.get(key.as_bytes()).map_or(Mark::Other, |(_, mark)| *mark)
        };
        Facts { marks: attributes.iter().map(mark).collect(), attributes }
    }

    pub fn has_attribute(&self, name: &str) -> bool {
        self.attributes.iter().any(|(key, _)| key == name)
    }

    /// Takes every attribute that holds the fact, and gives the best that has a value.
    pub fn take(&mut self, wanted: Fact) -> Option<Json> {
        let mut best: Option<(u8, &mut Json)> = None;
        for (mark, (_, value)) in self.marks.iter_mut().zip(&mut self.attributes) {
            if let Mark::Holds { fact, rank } = *mark
                && fact == wanted
            {
                *mark = Mark::Taken;
                if !value.is_null()
                    && value != HIDDEN
                    && best.as_ref().is_none_or(|(other, _)| rank < *other)
                {
                    best = Some((rank, value));
                }
            }
        }
        best.map(|(_, value)| value.take())
    }

    /// Whether any attribute holds no fact by itself.
    pub fn has_others(&self) -> bool {
        self.marks.contains(&Mark::Other)
    }

    /// Takes those of the other attributes that have such a key.
    pub fn take_others(
        &mut self,
        is_wanted: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = (&str, Json)> {
        self.marks.iter_mut().zip(&mut self.attributes).filter_map(move |(mark, (key, value))| {
            (*mark == Mark::Other && is_wanted(key)).then(|| {
                *mark = Mark::Taken;
                (&**key, value.take())
            })
        })
    }

    /// The attributes that were not taken.
    pub fn rest(&mut self) -> impl Iterator<Item = (Key, Json)> {
        let kept =
            self.attributes.iter_mut().zip(&self.marks).filter(|(_, mark)| **mark != Mark::Taken);
        kept.map(|(attribute, _)| std::mem::take(attribute))
    }
}
