//! A transcript written out: for code, for a judge, and for a person.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Map, Value as Json, json};

use super::{Media, MediaKind, Message, Part, Speaker, ToolCall, ToolDefinition};
use crate::Cell;

/// A message in the shape of OpenAI's chat API.
#[derive(Serialize)]
struct OpenAiMessage<'a> {
    role: &'static str,
    content: Json,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<OpenAiCall<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    #[serde(flatten)]
    extra: &'a Map<String, Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<&'static str>,
}

#[derive(Serialize)]
struct OpenAiCall<'a> {
    id: Cow<'a, str>,
    r#type: &'static str,
    function: OpenAiFunction<'a>,
}

#[derive(Serialize)]
struct OpenAiFunction<'a> {
    name: &'a str,
    arguments: String,
}

impl Message {
    /// In the shape of OpenAI's chat API, which is what templates and functions get.
    pub fn to_openai(&self) -> Json {
        json!(self.as_openai())
    }

    /// As [`Message::to_openai`], with all that must be kept to read it back.
    pub fn to_stored(&self) -> Json {
        json!(self.as_stored())
    }

    /// A list of what [`Message::to_stored`] gives.
    pub fn to_cell(messages: &[Message]) -> Cell<'static> {
        Cell::of_list(messages.iter().map(Message::as_stored))
    }

    fn as_openai(&self) -> OpenAiMessage<'_> {
        let tool_calls = Vec::from_iter(self.tool_calls().map(ToolCall::as_openai));
        let text = self.text();
        let content = if self.media().next().is_some() {
            self.parts.iter().flat_map(Part::to_openai).collect()
        } else if text.is_empty() && !tool_calls.is_empty() {
            Json::Null
        } else {
            text.into()
        };
        let name = self.tool_result().and_then(|result| result.name.as_deref());
        let id = self.tool_result().and_then(|result| result.id.as_deref());
        OpenAiMessage {
            role: self.speaker.name(),
            content,
            tool_calls,
            tool_call_id: id.map(Cow::from).or_else(|| name.map(made_up_id)),
            name,
            extra: &self.extra,
            reasoning: None,
            status: None,
        }
    }

    fn as_stored(&self) -> OpenAiMessage<'_> {
        let reasoning = Vec::from_iter(self.reasoning());
        OpenAiMessage {
            reasoning: (!reasoning.is_empty()).then(|| reasoning.join("\n\n")),
            status: self.tool_result().is_some_and(|result| result.is_error).then_some("error"),
            ..self.as_openai()
        }
    }

    /// As a judge is shown it: the same in every dialect, so without ids or reasoning.
    /// Its media are added to `attached`, and the text names each by its number there.
    pub fn to_outline(&self, attached: &mut Vec<Media>) -> Json {
        let mut content = self.text();
        for media in self.media() {
            attached.push(media.clone());
            let separator = if content.is_empty() { "" } else { "\n" };
            content += &format!("{separator}[{} {}]", media.kind.name(), attached.len());
        }
        let mut message = json!({"role": self.speaker.name(), "content": content});
        let calls = Vec::from_iter(self.tool_calls().map(ToolCall::to_outline));
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
        }
        if let Some(name) = self.tool_result().and_then(|result| result.name.as_deref()) {
            message["name"] = name.into();
        }
        message
    }
}

/// One line or more for a person to read, such as `user: Hello`.
impl std::fmt::Display for Message {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut lines = Vec::from_iter(Some(self.text()).filter(|text| !text.is_empty()));
        lines.extend(self.media().map(|media| format!("[{}]", media.kind.name())));
        lines.extend(
            self.tool_calls().map(|call| format!("calls {}({})", call.name, call.arguments_text())),
        );
        let speaker = match self.tool_result().and_then(|result| result.name.as_deref()) {
            Some(name) => name,
            None => Speaker::name(self.speaker),
        };
        write!(f, "{speaker}: {}", lines.join("\n"))
    }
}

impl Part {
    fn to_openai(&self) -> Vec<Json> {
        let of_text = |text: &str| json!({"type": "text", "text": text});
        match self {
            Part::Text(text) | Part::Refusal(text) => vec![of_text(text)],
            Part::Media(media) => vec![media.to_openai()],
            Part::ToolResult(result) => std::iter::once(of_text(&result.text))
                .chain(result.media.iter().map(Media::to_openai))
                .collect(),
            Part::Reasoning(_) | Part::ToolCall(_) => Vec::new(),
        }
    }
}

impl Media {
    /// The media type and the base64, if the source is a `data:` URL.
    pub fn data(&self) -> Option<(&str, &str)> {
        self.source.strip_prefix("data:")?.split_once(";base64,")
    }

    /// As a part of a message in OpenAI's chat API.
    pub fn to_openai(&self) -> Json {
        match (self.kind, self.data()) {
            (MediaKind::Image, _) => {
                json!({"type": "image_url", "image_url": {"url": self.source}})
            }
            (MediaKind::Audio, Some((media_type, data))) => {
                let format = media_type.trim_start_matches("audio/").replace("mpeg", "mp3");
                json!({"type": "input_audio", "input_audio": {"data": data, "format": format}})
            }
            (_, Some(_)) => json!({"type": "file", "file": {"file_data": self.source}}),
            (_, None) => json!({"type": "file", "file": {"file_id": self.source}}),
        }
    }
}

impl ToolCall {
    pub fn to_openai(&self) -> Json {
        json!(self.as_openai())
    }

    /// A list of what [`ToolCall::to_openai`] gives.
    pub fn to_cell(calls: &[ToolCall]) -> Cell<'static> {
        Cell::of_list(calls.iter().map(ToolCall::as_openai))
    }

    fn as_openai(&self) -> OpenAiCall<'_> {
        OpenAiCall {
            id: self.id.as_deref().map_or_else(|| made_up_id(&self.name), Cow::from),
            r#type: "function",
            function: OpenAiFunction { name: &self.name, arguments: self.arguments_text() },
        }
    }

    /// As a judge is shown it.
    pub fn to_outline(&self) -> Json {
        json!({"name": self.name, "arguments": self.arguments.clone().unwrap_or(json!({}))})
    }

    pub fn arguments_text(&self) -> String {
        match &self.arguments {
            None => "{}".to_owned(),
            Some(Json::String(text)) => text.clone(),
            Some(value) => serde_json::to_string(value).unwrap_or_default(),
        }
    }
}

impl ToolDefinition {
    /// What OpenAI's chat API has under `function`.
    pub fn to_json(&self) -> Json {
        let mut tool = json!({"name": self.name});
        if let Some(description) = &self.description {
            tool["description"] = description.as_str().into();
        }
        if let Some(parameters) = &self.parameters {
            tool["parameters"] = parameters.clone();
        }
        tool
    }
}

/// OpenAI's shape needs an id, which Gemini's calls lack.
fn made_up_id(name: &str) -> Cow<'static, str> {
    format!("call_{name}").into()
}
